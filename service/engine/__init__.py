"""The engine: a validated request, frozen recipes, one function that builds a candidate, and the steps between."""
