"""What `fit` is made of: batches, plans, callbacks, and the state that is saved."""
