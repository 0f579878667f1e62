"""What a worker can be asked to do. These are stored, so later releases only add to them."""

import hashlib
import json
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field

from api_schemas import InspectOptions, ModelEvent, OptimizeOptions

DiffFormat = Literal["json", "text", "dot", "html"]
InspectFormat = Literal["json", "text"]
_UNORDERED = ("disable", "require", "io")


class _Task(BaseModel):
    files: dict[str, str] = {}
    """The SHA-256 of each blob that it reads."""
    is_quick: ClassVar[bool] = False
    """Whether it only reads models, for a caller who waits. It then does not queue behind jobs."""

    def identity(self) -> str:
        """Equal for tasks that would give the same outcome."""
        canonical = self.model_dump()
        if isinstance(options := canonical.get("options"), dict):
            options |= {name: sorted(set(options[name])) for name in _UNORDERED if name in options}
        return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()


class Optimize(_Task):
    kind: Literal["optimize"] = "optimize"
    options: OptimizeOptions
    stated: list[str] = []
    """Beside a recipe, the options that the request named: even a default then replaces the recipe's value."""
    owner: str | None = None
    """The caller, where results are private. Each then has its own runs and results, and learns of no others."""


class Inspect(_Task):
    kind: Literal["inspect"] = "inspect"
    is_quick: ClassVar[bool] = True
    options: InspectOptions
    format: InspectFormat


class Compare(_Task):
    kind: Literal["diff"] = "diff"
    is_quick: ClassVar[bool] = True
    format: DiffFormat


class MakeKit(_Task):
    kind: Literal["kit"] = "kit"
    options: InspectOptions
    for_browser: bool


class MlflowVersion(_Task):
    kind: Literal["mlflow"] = "mlflow"
    job: str
    name: str
    version: str
    workspace: str | None = None
    options: list[OptimizeOptions]


class GenericEvent(_Task):
    kind: Literal["generic"] = "generic"
    job: str
    event: ModelEvent


class Announce(_Task):
    """Tell a registry how its job ended. A task of its own, so that it also follows a job that died."""

    kind: Literal["announce"] = "announce"
    subject: Annotated[MlflowVersion | GenericEvent, Field(discriminator="kind")]


Task = Annotated[
    Optimize | Inspect | Compare | MakeKit | MlflowVersion | GenericEvent | Announce, Field(discriminator="kind")
]
