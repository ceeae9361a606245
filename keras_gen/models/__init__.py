"""The models, one to a file. Each reads: arguments, adapt, build, call, compute_loss, sampling."""
