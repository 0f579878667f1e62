"""The implementation of graphopt. Every module here is internal and may change in any release.

The public surface is the HTTP API, the `graphopt` command and the `api_schemas` package.
"""

__version__ = "0.1.0"
