"""Errors as application/problem+json (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from api_schemas import Problem
from service import errors
from service.web import proxies

MEDIA_TYPE = "application/problem+json"
_METHODS = ("GET", "POST", "DELETE")


class Recorded(Exception):
    """The error that a job ended with."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def _answer(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def answer_for(error: errors.GraphoptError) -> Response:
    if isinstance(error, errors.Unavailable):
        return _answer(error.problem(), {"Retry-After": str(error.seconds)})
    if isinstance(error, errors.UploadStalled):
        return _answer(error.problem(), {"Connection": "close"})
    return _answer(error.problem(), {"WWW-Authenticate": "Bearer"} if isinstance(error, errors.Unauthorized) else None)


def _plain(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    phrase = HTTPStatus(status).phrase
    named = {"type": errors.PROBLEM_PREFIX + phrase.lower().replace(" ", "-"), "title": phrase, "status": status}
    return _answer(errors.GraphoptError(detail).problem().model_copy(update=named), headers)


def documented(*kinds: type[errors.GraphoptError]) -> dict[int | str, dict[str, Any]]:
    """A route's errors, for OpenAPI."""
    by_status: dict[int, list[type[errors.GraphoptError]]] = {}
    for kind in kinds:
        by_status.setdefault(kind.status, []).append(kind)
    return {
        status: {
            "description": " ".join(f"`{kind.slug}`: {kind.title}." for kind in found),
            "content": {
                MEDIA_TYPE: {
                    "schema": Problem.model_json_schema(),
                    "examples": {kind.slug: {"value": kind(kind.example).problem().model_dump()} for kind in found},
                }
            },
        }
        for status, found in by_status.items()
    }


def install(app: FastAPI) -> None:
    @app.exception_handler(errors.GraphoptError)
    async def known(request: Request, error: errors.GraphoptError) -> Response:
        return answer_for(error)

    @app.exception_handler(Recorded)
    async def recorded(request: Request, error: Recorded) -> Response:
        return _answer(error.problem, {"Retry-After": "5"} if error.problem.status == 503 else None)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return answer_for(errors.InvalidOption.from_validation(error.errors()))

    @app.exception_handler(HTTPException)
    async def plain(request: Request, error: HTTPException) -> Response:
        headers = error.headers
        if error.status_code == 405:
            # Starlette would name only the methods of the first route with this path.
            scopes = [dict(request.scope, method=method) for method in _METHODS]
            taken = [scope for scope in scopes if any(route.matches(scope)[0] == Match.FULL for route in app.routes)]
            headers = {"Allow": ", ".join(scope["method"] for scope in taken)}
        detail = (
            f"{error.detail}: {request.method} {request.scope['path']}. {proxies.public('/docs')} describes the API."
        )
        return _plain(error.status_code, detail, headers)

    @app.exception_handler(ClientDisconnect)
    async def gone(request: Request, error: ClientDisconnect) -> Response:
        return answer_for(errors.BadRequest("The upload broke off."))
