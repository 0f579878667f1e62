"""Choosing a device for each op."""
