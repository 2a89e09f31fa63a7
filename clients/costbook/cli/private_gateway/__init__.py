"""The gateway inside `costbook run`, which caps the programs that are not Python."""
