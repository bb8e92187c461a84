"""Finds a model's files, in a folder or on the hub, and identifies them by content."""
