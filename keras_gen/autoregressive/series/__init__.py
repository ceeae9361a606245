"""Time series in every form that users pass, as one `Panel`. NumPy and pandas only."""
