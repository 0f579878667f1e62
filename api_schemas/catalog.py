from typing import Literal

from pydantic import Field

from api_schemas._base import Schema


class TargetInfo(Schema):
    name: str
    description: str
    rules: list[str]


class RuleInfo(Schema):
    name: str
    family: str
    sentence: str
    targets: list[str]
    ops: list[str] = Field(default=[], description="The kinds of op that it starts from, if those are few.")


class Health(Schema):
    status: Literal["ok"]
    version: str


class Readiness(Schema):
    status: Literal["ready"]
    workers: int = Field(description="How many are alive. With none, jobs wait and the cache still answers.")
    jobs: int = Field(description="Queued or running.")


class Problem(Schema):
    """An error, as RFC 9457 describes."""

    type: str = Field(description="Stable, for programs.", examples=["urn:graphopt:problem:invalid-model"])
    title: str
    status: int
    detail: str = Field(description="The cause and the cure, for people.")
