"""The user's project: its settings, targets, files and devices."""
