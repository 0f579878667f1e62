"""Graphs in other formats, by their makers' own parsers and converters. `table` finds the folder for a format.

Those tools are imported only inside functions that run in the sandbox.
"""
