"""Runs the project with some files replaced, in fresh processes, and records what it does."""
