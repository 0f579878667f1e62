"""Refusing the query parameters that a route would otherwise pass over."""

from collections.abc import Awaitable, Callable

from fastapi import Request

from service import queries
from service.errors import InvalidOption


async def once_each(request: Request) -> None:
    queries.single_values(request.query_params.multi_items())


def only(*names: str, cure: str) -> Callable[[Request], Awaitable[None]]:
    async def check(request: Request) -> None:
        if strange := [name for name in request.query_params if name not in names]:
            raise InvalidOption(f"This route has no option {strange[0]!r}. {cure}")

    return check
