from typing import Literal

from pydantic import Field

from api_schemas._base import Schema

Severity = Literal["error", "caution", "notice"]
Grade = Literal["error", "caution", "notice", "ok"]


class Finding(Schema):
    """Something to know before shipping a result."""

    code: str = Field(description="It keeps its meaning. Later releases add more.", examples=["placeholder-size"])
    severity: Severity = Field(
        description="`error`: the result was seen not to work. `caution`: it would stop a careful engineer from "
        "shipping. `notice`: you asked for it, or it is slight."
    )
    subject: str = Field(default="", description="The tensor, device or model of a bundle that it is about, if one.")
    sentence: str
    cure: str = Field(default="", description="What you could do about it.")

    @property
    def text(self) -> str:
        return f"{self.sentence} {self.cure}".rstrip()
