"""Judges derivatives against finite differences. It knows tensors, and nothing of checks."""
