"""An ONNX node as its translation sees it, and the table of translations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from onnx import TensorProto

from service.convert.onnx import shaping
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.types import Array, DType

_ELEMENT_TYPES = {
    1: DType.FLOAT32,
    2: DType.UINT8,
    3: DType.INT8,
    4: DType.UINT16,
    5: DType.INT16,
    6: DType.INT32,
    7: DType.INT64,
    9: DType.BOOL,
    10: DType.FLOAT16,
    11: DType.FLOAT64,
    12: DType.UINT32,
    13: DType.UINT64,
}


def element_type(number: int) -> DType:
    """From the number of one of ONNX's types."""
    if number not in _ELEMENT_TYPES:
        raise CannotBuild(f"LiteRT cannot compute with {TensorProto.DataType.Name(number).lower()}")
    return _ELEMENT_TYPES[number]


def working_type(number: int) -> DType:
    """What is float16 in ONNX is computed in float32, as LiteRT's CPU kernels do it."""
    return DType.FLOAT32 if element_type(number) is DType.FLOAT16 else element_type(number)


class Misfit(CannotBuild):
    """A part of the model that would fail on ONNX Runtime too, if it ran."""


@dataclass(eq=False, slots=True, repr=False)
class Tensors(Value):
    """A sequence whose length is known before the model runs. It never becomes a tensor."""

    items: Sequence[Value] = ()


@dataclass(frozen=True)
class Shared:
    """What all translations of one model share."""

    most_unrolled: int
    """A recurrence of more steps becomes a loop."""
    is_for_a_cpu: bool
    """Only there LiteRT has hybrid kernels."""
    takes_higher_rank: bool = False
    """Which branch of an If stays, if their ranks differ."""
    on_integers: dict[Value, Value] = field(default_factory=dict)
    """For each result of a QuantizeLinear, the tensor that LiteRT's integer kernels read in its place."""
    as_floats: dict[Value, Value] = field(default_factory=dict)
    """For integers that were computed as floats, those floats. A CAST there and back would split XNNPACK's work."""
    open_branches: list[str] = field(default_factory=list)
    """The Ifs around the node that is being translated."""
    notes: list[str] = field(default_factory=list)
    """Each says in what the result is narrower than the model."""


@dataclass(frozen=True)
class Node:
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    """With the schema's defaults. A tensor is a `Value`, and a subgraph a function from its inputs to its outputs."""
    outputs: Sequence[str]
    """One that is left out has no name."""
    opset: int
    shared: Shared
    follows_selection: bool
    """Whether an input comes from an op that selects by the data, so that it may be empty on ordinary inputs."""
    title: str = ""

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)

    @property
    def x(self) -> Value:
        return self.input(0)

    @property
    def axis(self) -> int:
        return shapes.from_front(self["axis"], self.x.rank)

    def like(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> "Node":
        """A node for another translation, which this one's builds on."""
        return replace(self, inputs=inputs, attributes=attributes)

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise CannotBuild(f"it lacks input {index}")
        return value

    def constant(self, index: int, what: str) -> Array:
        data = self.input(index).data
        if data is None:
            raise CannotBuild(f"its {what} must be constant")
        return data

    def listed(self, index: int, name: str) -> list[shaping.Size] | None:
        """A list that older opsets have as an attribute, and newer ones as an input."""
        value = self.optional(index)
        return self[name] if value is None else shaping.entries(value)

    def numbers(self, index: int, name: str) -> list[int] | None:
        """As `listed`, for a list that must be constant."""
        return self[name] if self.optional(index) is None else self.constant(index, name).ravel().tolist()

    def setting(self, name: str, default: Any) -> Any:
        """For an op outside ONNX's own domains, whose defaults no schema gives."""
        return self.attributes.get(name, default)

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])


Translation = Callable[[Node], Value | Sequence[Value]]
"""It raises `CannotBuild`, with the reason, for a node that it has no faithful form of."""
TRANSLATIONS: dict[str, Translation] = {}
_T = TypeVar("_T", bound=Translation)


def translates(*op_types: str) -> Callable[[_T], _T]:
    def enter(translation: _T) -> _T:
        TRANSLATIONS.update(dict.fromkeys(op_types, translation))
        return translation

    return enter
