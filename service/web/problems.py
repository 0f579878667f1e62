"""Errors as application/problem+json (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from api_schemas import Problem
from service import errors

MEDIA_TYPE = "application/problem+json"
_STATUS = {errors.TooLarge: 413, errors.NotFound: 404, errors.Unavailable: 503}


def _answer(status: int, slug: str, title: str, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    readable = detail.encode(errors="backslashreplace").decode()
    problem = Problem(type=f"urn:graphopt:problem:{slug}", title=title, status=status, detail=readable)
    return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)


def _of(error: errors.GraphoptError) -> Response:
    return _answer(_STATUS.get(type(error), 422), error.slug, error.title, str(error))


def documented(*kinds: type[errors.GraphoptError]) -> dict[int | str, dict[str, Any]]:
    """A route's errors, for OpenAPI."""
    lines: dict[int, list[str]] = {}
    for kind in kinds:
        lines.setdefault(_STATUS.get(kind, 422), []).append(f"`{kind.slug}`: {kind.title}.")
    content = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
    return {status: {"description": " ".join(found), "content": content} for status, found in lines.items()}


def install(app: FastAPI) -> None:
    @app.exception_handler(errors.GraphoptError)
    async def known(request: Request, error: errors.GraphoptError) -> Response:
        return _of(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return _of(errors.InvalidOption.from_validation(error.errors()))

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> Response:
        phrase = HTTPStatus(error.status_code).phrase
        detail = f"{error.detail}: {request.method} {request.url.path}. /docs describes the API."
        return _answer(error.status_code, phrase.lower().replace(" ", "-"), phrase, detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, error: ClientDisconnect) -> Response:
        return _answer(400, "bad-request", "Bad Request", "The upload broke off.")

    @app.exception_handler(Exception)
    async def bug(request: Request, error: Exception) -> Response:
        return _answer(500, "internal", "Internal Server Error", "This is a bug in graphopt. The server's log has it.")
