"""The gateway: holds and books the model calls of any program that takes a base URL."""
