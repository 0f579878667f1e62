"""The implementation of graphopt. Every module here but `client` is internal and may change in any release.

The public surface is the HTTP API, the `graphopt` command, `service.client` and the `api_schemas` package.
"""

__version__ = "0.1.0"
