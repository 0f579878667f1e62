from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from api_schemas._base import Schema

_Amount = Annotated[float, Field(ge=0, le=1e300, allow_inf_nan=False)]
_Line = Annotated[str, Field(max_length=400)]
_Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Role = Literal["original", "result"]


class Trial(Schema):
    """One of the two models on one processor. It has either a `failure` or the figures."""

    model: Role
    processor: Literal["cpu", "gpu"]
    failure: _Line | None = Field(default=None, description="Why it did not run.")
    load_ms: _Amount | None = Field(default=None, description="Compiling it and its first run, with caches warm.")
    latency_ms: Annotated[_Amount, Field(ge=1e-6)] | None = Field(
        default=None, description="The median run, up to having its outputs on the CPU."
    )
    noise: _Amount | None = Field(default=None, description="Half the spread of the runs, over their median.")
    fully_accelerated: bool | None = Field(default=None, description="On the GPU: whether no op was left to the CPU.")
    error: _Amount | None = Field(
        default=None,
        description="The worst output's distance from the kit's, over its norm; for indices, the share that differs. "
        "Null if numbers were not finite.",
    )


class Measurement(Schema):
    """A result and its original on one device, as that device reported them."""

    device: str = Field(min_length=1, max_length=120, examples=["Pixel 10, Android 17"])
    kind: Literal["browser", "native"]
    runtime: _Line = Field(examples=["LiteRT.js 2.5.3 in Chrome 156"])
    adapter: _Line | None = Field(default=None, description="The GPU, in its driver's words.")
    trials: list[Trial] = Field(min_length=1, max_length=4)
    notes: list[_Line] = Field(default=[], max_length=12, description="How the models were adapted to run there.")
    received_at: datetime | None = Field(default=None, description="The server sets it.")


class MeasureLink(Schema):
    url: str = Field(description="The page that measures the result on the device that opens it.")
    qr_code: str = Field(description="The URL as an SVG picture, in a `data:` URL.")
    token: str | None = Field(
        description="On a server with keys. It stands in for a key, for this result's kit and measurements alone."
    )
    expires_at: datetime | None = Field(description="When the token does.")
    missing: str | None = Field(description="Why the page cannot measure, if the server lacks LiteRT.js.")


class KitTensor(Schema):
    name: str = Field(description="In the signature, or else the tensor's own.")
    dtype: str
    shape: list[int]
    sha256: _Sha256 = Field(description="That of a file with its elements, in row-major order and little-endian.")
    zero_point: int | None = Field(description="Null for indices and flags, which are compared by equality.")


class KitModel(Schema):
    """A model that is ready to run, with an input and the outputs that the server's CPU gives for it."""

    model: Role
    failure: str | None = Field(default=None, description="Why it cannot be measured. The other fields are then empty.")
    sha256: _Sha256 | None = None
    bytes: int = 0
    signature: str | None = None
    inputs: list[KitTensor] = Field(default=[])
    outputs: list[KitTensor] = Field(default=[])


class Kit(Schema):
    """What a device needs to measure a result. Each file is at `kit/{sha256}`."""

    models: list[KitModel]
    notes: list[str] = Field(description="How the models differ from the caller's files.")

    @property
    def files(self) -> set[str]:
        models = {model.sha256 for model in self.models if model.sha256}
        return models | {tensor.sha256 for model in self.models for tensor in model.inputs + model.outputs}
