"""The parts of `WaveNet`: a model of the next value, and an outlook that steers its paths."""
