"""The keras-gen command: arguments in, files out."""
