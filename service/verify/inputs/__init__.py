"""The inputs of every comparison: the caller's samples, and those that are made up."""
