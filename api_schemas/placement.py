from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from api_schemas._base import Schema

InferenceType = Literal["float", "int8", "uint8", "int16", "hybrid", "other"]
_Rate = Annotated[float, Field(ge=1e-6, le=1e15)]
_Time = Annotated[float, Field(ge=0, le=1e9)]


class DeviceCosts(Schema):
    """Estimates, in microseconds. The defaults describe a phone's NPU."""

    model_config = ConfigDict(extra="forbid")

    op_us: _Time = Field(default=2, description="To start an op.")
    multiply_adds_per_us: _Rate = 200_000
    bytes_per_us: _Rate = Field(default=20_000, description="Of operands and results.")
    transfer_us: _Time = Field(default=100, description="For each tensor that comes from the CPU or goes to it.")
    transfer_bytes_per_us: _Rate = 4_000
    requantized_per_us: _Rate | None = Field(
        default=None, description="For a device that computes in float: quantized elements converted at its border."
    )
    factors: dict[str, _Time] = Field(default={}, description="Multiplies the time of a kind of op or inference type.")


class DeviceProfile(Schema):
    """A device of the caller's own, sent as TOML or JSON in the file field `profile`."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(default="the device", min_length=1, max_length=60)
    ops: list[str] = Field(min_length=1, description="The built-in ops that it runs, and custom ops as `CUSTOM:Name`.")
    types: list[str] = Field(default=["float32", "int8", "uint8"], description="Of the tensors that it computes.")
    hybrid: bool = Field(default=False, description="Whether it runs float ops that have integer weights.")
    max_rank: int = Field(default=4, ge=1, le=32)
    explicit_bias: bool = Field(default=False, description="Whether every convolution and dense layer needs a bias.")
    max_partitions: int | None = Field(default=None, ge=1, description="How many parts of a subgraph it can take.")
    costs: DeviceCosts = Field(default_factory=DeviceCosts)


class PlacedOp(Schema):
    id: int
    kind: str
    name: str
    inference_type: InferenceType
    runs_on: list[str] = Field(description="The devices that can run it, as it now is.")


class Partition(Schema):
    """Ops that follow one another on one device."""

    subgraph: int
    device: str
    estimated_us: float = Field(description="Without transfers.")
    ops: list[PlacedOp]


class Split(Schema):
    partitions: int
    ops: int


class Placement(Schema):
    sentence: str
    devices: list[str]
    partitions: list[Partition] = Field(description="In the order of execution.")
    estimated_us: float = Field(description="Compute and transfers.")
    predicted: Split | None = Field(
        description="What LiteRT's delegate for the first device should take. It goes by support, not by cost."
    )
    actual: Split | None = Field(description="What the GPU accelerator took, if it was asked.")
