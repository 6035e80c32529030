"""Expected failures: reading them, applying them to results, and `--accept`."""
