"""Rewrite rules, one file for each family. A target's pipeline says which run, and in what order."""
