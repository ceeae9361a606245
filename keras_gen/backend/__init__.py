"""The only place that names JAX, TensorFlow or PyTorch."""
