"""Measures of how good samples and forecasts are."""
