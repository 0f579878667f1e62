import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from api_schemas._base import Schema


def _split_commas(given: Any) -> Any:
    items = [given] if isinstance(given, str) else given
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return [part.strip() for item in items for part in item.split(",") if part.strip()]
    return given


def _check_shape(given: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8}){0,31}", given.rpartition(":")[2]):
        raise ValueError(f"{given!r} should look like name:1x224x224x3")
    return given


_COMMAS = BeforeValidator(_split_commas)


class InspectOptions(Schema):
    model_config = ConfigDict(extra="forbid", defer_build=False)

    target: str = Field(default="cpu", description="Where the model will run. See /v1/targets.")
    shape: list[Annotated[str, AfterValidator(_check_shape)]] = Field(
        default=[],
        description="Pin an input's dynamic dimensions: `name:1x224x224x3`. A model's only input needs no name.",
    )
    static: bool = Field(default=False, description="Pin all other dynamic dimensions to the sizes stored in the file.")
    disable: Annotated[list[str], _COMMAS] = Field(
        default=[], description="Rules or families to leave out. See /v1/rules."
    )


class OptimizeOptions(InspectOptions):
    verify: bool = Field(
        default=True, description="Run the model before and after on LiteRT, and drop rewrites that differ."
    )
    tolerance: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The relative error allowed. By default 1e-4, or 0.05 for a quantized model.",
    )
    require: Annotated[list[Literal["verified"]], _COMMAS] = Field(
        default=[], description="`verified`: answer 422 if any rewrite went unchecked."
    )
