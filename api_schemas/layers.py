from pydantic import Field

from api_schemas._base import Schema
from api_schemas.diff import TensorInfo


class LayerTime(Schema):
    """An op of the main graph, run alone under XNNPACK on one thread of the worker's CPU."""

    node: str = Field(description="Its id in the diff's graph.", examples=["op12"])
    kind: str
    name: str = Field(description="Its result's.")
    ms: float
    share: float = Field(description="Of the time of all that are listed.")


class PlaceToCut(Schema):
    tensors: list[TensorInfo]
    option: str = Field(description="What `inputs` and `outputs` take, to cut here.", examples=["backbone/relu_5"])
    work_before: float = Field(description="The share of the multiply-adds that lies before it.")
