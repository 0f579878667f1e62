"""The HTTP API. No graph logic."""
