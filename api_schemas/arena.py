from pydantic import Field

from api_schemas._base import Schema
from api_schemas.diff import OpInfo


class StripedStage(Schema):
    ops: int = Field(description="How many ops of the model it holds.")
    stripes: int


class Arena(Schema):
    """Where a microcontroller's RAM goes."""

    bytes: int = Field(description="TFLite Micro's arena, or for `ethos-u` Vela's SRAM.")
    budget: int | None = None
    without_stripes: int | None = Field(default=None, description="If it has stripes: the same figure without them.")
    tensor_bytes: int | None = Field(description="For `micro`: the part that holds tensors and scratch buffers.")
    persistent_bytes: int | None = Field(description="For `micro`: the part that holds what each op keeps.")
    flash_bytes: int
    stages: list[StripedStage]
    extra_multiply_adds: float = Field(description="What the stripes add, as a share.", examples=[0.04])
    in_use: list[int] = Field(description="The bytes of tensors that are alive while each op runs, in their order.")
    peak: OpInfo | None = Field(description="The op at which the most are alive.")
    sentence: str
