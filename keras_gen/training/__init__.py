"""What all models share: default compiling, budgets, batches and saving."""
