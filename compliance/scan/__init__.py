"""Calls that are made up: `compliance scan`, and `compliance init` for one op."""
