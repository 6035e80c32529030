"""Report writers: one small module for each format."""
