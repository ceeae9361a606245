"""`CausalConvAR`: its regression, its two ways of fitting, its statistics and its paths."""
