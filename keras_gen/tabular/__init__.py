"""A flow over the mixed columns of a table."""
