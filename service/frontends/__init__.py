"""Graphs in other formats, by their makers' own parsers and converters.

The modules whose names begin with `mlir_` or `tf_` import those tools inside their functions, which run in the sandbox.
"""
