from pydantic import Field

from api_schemas._base import Schema


class TensorInfo(Schema):
    id: int
    name: str
    type: str = Field(description="Element type, shape (`?` is dynamic) and quantization.", examples=["float32[?,8]"])
    constant: bool = False
    value: str | None = Field(default=None, description="The contents of a small constant.")


class OpInfo(Schema):
    id: int
    kind: str
    options: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class ChangedOp(Schema):
    before: OpInfo
    after: OpInfo


class Change(Schema):
    """One rewrite. It may remove ops that an earlier one added."""

    rule: str | None = Field(description="Null where two uploaded models are compared.")
    sentence: str
    subgraph: int
    removed: list[OpInfo]
    added: list[OpInfo]
    changed: list[ChangedOp]
    results: list[int] = Field(default=[], description="The ids of the tensors that the rest of the graph reads.")
    note: str = ""
    text: str = Field(default="", description="For a TensorFlow pass: a unified diff of the MLIR.")
    op_counts: dict[str, int] = Field(default={}, description="For a TensorFlow pass: how many of each op it added.")
    checked: bool | None = Field(
        default=None, description="Whether a comparison on LiteRT could have seen it go wrong."
    )


class Totals(Schema):
    ops: int
    ops_by_kind: dict[str, int]
    bytes: int = Field(
        description="Before a conversion, those of your own model, unzipped and with its external data. The other "
        "totals are then those of the conversion before any rewrite."
    )
    multiply_adds: int = Field(
        description="For one run of each signature, with every turn of a loop. Dynamic dimensions count at the size "
        "that they were pinned to, or else at their stored size."
    )
    uncounted_ops: int = Field(
        default=0,
        description="Ops whose work `multiply_adds` lacks, such as custom ops, LSTMs and loops of unknown length. "
        "Two counts compare only if this is the same for both.",
    )
    peak_activation_bytes: int = Field(description="The most bytes of computed tensors alive at once in a subgraph.")
    oldest_runtime: str = Field(
        description="The oldest LiteRT (TensorFlow Lite) release that has every op version. "
        "Empty for tf-dialect MLIR, of which only ops and bytes are counted."
    )


class GraphNode(Schema):
    """An op, an input or an output. A node that is in both graphs has one id."""

    id: str = Field(description="For an op, `op` and the id that it has in the changes.", examples=["op12"])
    was: str | None = Field(default=None, description="For an op that was changed: its id in the graph before.")
    kind: str
    name: str = Field(description="Its first result's.")
    tensor: int | None = Field(default=None, description="For an op with one result: that tensor's id.")
    options: str = ""
    subgraph: int
    position: int = Field(description="Sorting by it gives about the order of execution.")
    sources: dict[str, str] = Field(description="The nodes that it reads, each with the tensor's type.")
    border: bool = Field(default=False, description="It is an input or an output.")
    weights: bool = Field(default=False, description="It only unpacks constants.")
    device: str | None = Field(default=None, description="Where it is expected to run, if there is a choice.")
    refusal: str | None = Field(default=None, description="Why the target does not run it.")


class Diff(Schema):
    before: Totals
    after: Totals
    changes: list[Change]
    notes: list[str] = Field(default=[], description="For two uploaded models: what differs outside the graphs.")
    graph_before: list[GraphNode] = Field(default=[], description="Every node of every subgraph.")
    graph_after: list[GraphNode] = Field(default=[], description="Every node of every subgraph.")
