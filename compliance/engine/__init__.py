"""Runs an op's samples, plain and converted, and turns what happens into findings."""
