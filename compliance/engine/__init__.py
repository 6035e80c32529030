"""Runs an op's samples, plain and wrapped, and turns what happens into findings."""
