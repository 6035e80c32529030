"""Compares values, and judges derivatives against finite differences."""
