"""Turning a float model into a smaller one, at a measured cost."""
