"""The one runner, and its worker processes."""
