"""Time series: every form that users pass as one `Panel`, and the parts of its models."""
