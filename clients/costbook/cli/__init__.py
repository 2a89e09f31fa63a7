"""The costbook command."""
