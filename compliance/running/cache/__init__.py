"""Results that are reused while nothing that they depend on has changed."""
