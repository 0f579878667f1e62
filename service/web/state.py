"""What a route can reach from its request."""

from fastapi import Request

from service.jobs.jobs import Jobs
from service.settings import Settings
from service.web.access import Gate


def jobs_of(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


def settings_of(request: Request) -> Settings:
    return jobs_of(request).storage.settings


def gate_of(request: Request) -> Gate:
    gate: Gate = request.app.state.gate
    return gate


def caller_of(request: Request) -> str:
    caller: str = request.state.caller
    return caller
