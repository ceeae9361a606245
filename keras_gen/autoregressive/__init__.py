"""Forecasting models built on causal convolutions."""
