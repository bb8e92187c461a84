"""Chooses, checks and times the devices that a model runs on."""
