"""The parts of `CausalConvAR`: its regression, batches, statistics and paths."""
