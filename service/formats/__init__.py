"""Bytes to IR and back."""
