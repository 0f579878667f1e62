"""Talking to model registries: their signatures, their files and their records."""
