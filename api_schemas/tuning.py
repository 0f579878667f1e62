from typing import Any

from pydantic import ConfigDict, Field

from api_schemas._base import Schema


class Choice(Schema):
    """Ops of one form are rewritten by this rule."""

    model_config = ConfigDict(frozen=True)

    rule: str
    setting: str = Field(default="", description="For a rule with variants, such as the size of Winograd's tiles.")
    form: str = Field(description="A digest of the op's kind, options and shapes. Its weights do not count.")


class TuningRecipe(Schema):
    """What tuning and quantizing decided. Send it as the file `recipe` to get the same bytes, without a search."""

    options: dict[str, Any] = Field(description="Those of the first request. The new request's own replace them.")
    choices: list[Choice] = Field(max_length=1000)
    banned: list[tuple[str, int]] = Field(
        max_length=100_000, description="Rules that are left out, each with a tensor's id, or -1 for everywhere."
    )
    precisions: dict[str, str] = Field(
        default={}, max_length=100_000, description="With `quantize`: each layer's, by name. Send the same samples too."
    )
