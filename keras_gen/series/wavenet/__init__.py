"""The parts of `WaveNet`: what it sees of a history, its network, its batches and its paths."""
