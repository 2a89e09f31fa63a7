"""What `costbook demo` shows."""
