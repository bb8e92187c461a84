"""Reads each family's config and weights, and refuses what it cannot run."""
