"""Reads and edits Python source, with libcst."""
