"""The one maker of inputs: the caller's samples, and seeded arrays that suit each input tensor."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

import numpy as np

from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.table import RANDOM, Trait
from service.ir.types import Array, DType
from service.runtimes.protocol import Call
from service.verify.samples import Samples, quantized

_SEED = 7
_LOOK_AHEAD = 4
_MAX_INPUT_BYTES = 512 << 20


class Style(Enum):
    NORMAL = 0
    POSITIVE = 1
    """These numbers keep logarithms and roots finite."""
    WIDE = 2
    """These numbers reach the clamps."""
    ONES = 3
    """This is the last resort, for models that reject other inputs or never finish on them."""


@dataclass(frozen=True)
class Feed:
    """A way to fill all inputs for one run of each signature."""

    style: Style = Style.NORMAL
    sample: int | None = None
    """The index of the caller's sample. An input that has no samples is filled in `style`."""
    grown: bool = False
    """Whether dynamic dimensions are larger than the sizes stored in the file."""


@dataclass(frozen=True)
class Inputs:
    """It makes the same arrays for a model, for its rewritten versions, and for regions of either.

    A tensor keeps its id through rewrites, so arrays are made for the original's tensor of that id.
    """

    original: Model
    samples: Samples = field(default_factory=dict)

    @property
    def sample_feeds(self) -> list[Feed]:
        return [Feed(sample=index) for index in range(max(map(len, self.samples.values()), default=0))]

    def array(self, value: Value, feed: Feed) -> Array:
        if feed.sample is not None and (given := self.samples.get(value.id)):
            return given[feed.sample % len(given)]
        return _generated(self._originals.get(value.id, value), feed)

    def calls(self, model: Model, feeds: Iterable[Feed], by_signature: bool = False) -> list[Call]:
        """One call of each entry point for each feed. The main graph is called by position unless `by_signature`."""
        main = model.graphs[0]
        by_position = not (by_signature and model.signatures)
        signatures = [each for each in model.signatures if not (by_position and each.graph is main)]
        calls = []
        for feed in feeds:
            calls += [Call([self.array(value, feed) for value in main.inputs])] if by_position else []
            calls += [Call.of(each, [self.array(value, feed) for _, value in each.inputs]) for each in signatures]
        return calls

    @cached_property
    def _originals(self) -> dict[int, Value]:
        return {value.id: value for graph in self.original.graphs for value in graph.values()}


def translated(call: Call, source: Model, destination: Model) -> Call:
    """A call of `source` as a call of `destination`, whose inputs may have other types or fewer axes."""
    sides = zip(call.inputs, call.input_values(source), call.input_values(destination), strict=False)
    arrays = [converted(array, old, new) for array, old, new in sides]
    return replace(call, inputs=arrays, input_names=call.input_names[: len(arrays)])


def converted(array: Array, old: Value, new: Value) -> Array:
    """The contents of the tensor `old`, in the element type and the rank of `new`."""
    if not old.same_elements(new):
        array = np.asarray(quantized(old.quant.real(array) if old.quant else array, new), new.dtype.numpy)
    if old.rank != new.rank:
        array = array.reshape([dim if isinstance(dim, int) else -1 for dim in new.shape])
    return array


def can_feed(value: Value) -> bool:
    return value.dtype.numpy is not None or value.dtype is DType.STRING


def can_feed_all(values: Collection[Value]) -> bool:
    return all(map(can_feed, values)) and sum(value.nbytes for value in values) <= _MAX_INPUT_BYTES


def why_not_fed(model: Model) -> str | None:
    """The reason why no inputs can be made for the model, if there is one."""
    if can_feed_all([value for graph in model.entries() for value in graph.inputs]):
        return None
    return "its inputs are too large, or of a type that cannot be made up"


def why_not_compared(model: Model) -> str | None:
    """The reason why the outputs of two runs of the model cannot be compared, if there is one."""
    return "it draws random numbers" if any(op.kind in RANDOM for op in model.ops()) else why_not_fed(model)


def _shape(value: Value, grown: bool) -> tuple[int, ...]:
    if value.ranked:
        return dims.example(value.shape, grown)
    return value.declared.shape if value.declared else ()


def _generated(value: Value, feed: Feed) -> Array:
    shape, dtype, style = _shape(value, feed.grown), value.dtype.numpy, feed.style
    random = np.random.default_rng([_SEED, value.id, style.value])
    if dtype is None:
        return np.full(shape, b"a few plain words")
    if style is Style.ONES:
        return np.ones(shape, dtype)
    if dtype.kind in "fc":
        if style is Style.POSITIVE:
            return np.asarray(random.random(shape, np.float32) + 0.05, dtype)
        return np.asarray(random.standard_normal(shape, np.float32) * (4 if style is Style.WIDE else 1), dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    limit = None if value.quant else _index_limit(value, _LOOK_AHEAD)
    if limit is None and dtype.itemsize <= 2:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    lowest = int(limit is None and style is Style.POSITIVE)
    return np.asarray(random.integers(lowest, min(limit or 2 + lowest, np.iinfo(dtype).max), shape, dtype))


def _index_limit(value: Value, depth: int) -> int | None:
    """The size of the smallest table that `value` indexes."""
    limits: list[int | None] = []
    for op in (op for op in value.users if op.plain):
        try:
            if op.kind is Kind.GATHER and value is op.inputs[1]:
                limits.append(dims.example(op.input.shape)[op.axis])
            elif op.kind in (Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP) and value is not op.input:
                indexed = dims.example(value.shape)[-1] if op.kind is Kind.GATHER_ND else 1
                limits += dims.example(op.input.shape)[:indexed]
            elif op.kind is Kind.ONE_HOT and value is op.inputs[0]:
                limits.append(dims.example(op.output.shape)[op.options["axis"]])
            elif depth and (op.has(Trait.MOVES) or op.kind is Kind.CAST) and value in op.data_inputs:
                limits += [_index_limit(output, depth - 1) for output in op.outputs]
        except (Unknown, ShapeError):
            continue
    return min(filter(None, limits), default=None)
