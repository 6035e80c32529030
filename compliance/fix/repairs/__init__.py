"""A module for each repair. It proposes edits, and never judges them."""
