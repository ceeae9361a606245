"""The mathematics of flow matching, on arrays and tensors."""
