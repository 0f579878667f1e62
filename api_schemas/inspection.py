from pydantic import Field

from api_schemas._base import Schema
from api_schemas.accelerator import AcceleratorReport
from api_schemas.diff import OpInfo, TensorInfo, Totals
from api_schemas.layers import LayerTime, PlaceToCut


class SignatureInfo(Schema):
    key: str
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]


class RefusedOp(Schema):
    subgraph: int
    op: OpInfo
    reason: str


class NearMiss(RefusedOp):
    rule: str


class Inspection(Schema):
    target: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    signatures: list[SignatureInfo]
    subgraphs: int
    metadata: list[str]
    packed_files: list[str]
    totals: Totals
    warnings: list[str]
    refused: list[RefusedOp] = Field(description="Ops that the target cannot run.")
    rewrites: dict[str, int] = Field(description="How often each rule would fire.")
    near_misses: list[NearMiss] = Field(description="Where a rule's pattern is there, and why it does not fire.")
    accelerator: AcceleratorReport | None = Field(default=None, description="Unless for `cpu`: of the model as it is.")
    cuts: list[PlaceToCut] = Field(default=[], description="Good places to cut the main graph, in its order.")
    layer_times: list[LayerTime] = Field(default=[], description="The slowest first.")
