"""`compliance init`: a first descriptor for an op, and its place in pyproject.toml."""
