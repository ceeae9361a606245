"""Reading and writing users' files. Loads no framework."""
