"""Computing a run of ops one stripe of rows after another, so that its large inner tensors never exist whole."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from service.analysis import axes
from service.ir import dims, shapes
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Padding

_HOLD_THEIR_SIZES = (Kind.BROADCAST_TO, Kind.TILE, Kind.TRANSPOSE_CONV, *axes.RESIZES)


class Stage(NamedTuple):
    """The ops from one to another in the schedule, by the ids of their results."""

    first: int
    last: int
    axis: int
    """That of the last result."""
    stripes: int


class Striped(NamedTuple):
    """One op of a stage. Each list has an entry for each stripe."""

    op: Op
    axis: int
    operands: dict[int, int]
    """For each operand that is cut, by its index, the axis."""
    wanted: list[range]
    read: list[range]
    made: list[range]
    """It includes the wanted rows. Others come from padding where there should be neighbours, and are dropped."""


def backward(ops: Sequence[Op], axis: int, count: int) -> Iterator[Striped]:
    """From the last op on, for as long as each can be part of the stage."""
    ends = [dims.example(ops[-1].output.shape)[axis] * turn // count for turn in range(count + 1)]
    needs = {ops[-1].output: (axis, list(itertools.starmap(range, itertools.pairwise(ends))))}
    inside: set[Op] = set()
    whole: set[Value] = set()
    for op in reversed(ops):
        if len(op.outputs) != 1 or op.output not in needs or op.output in whole:
            return
        if inside and (op.output.is_output or not inside.issuperset(op.output.users)):
            return
        axis, wanted = needs[op.output]
        operands = _cut_operands(op, axis)
        if not operands or any(needs.get(op.inputs[index], (at,))[0] != at for index, at in operands.items()):
            return
        read, made = map(list, zip(*(_rows(op, axis, rows) for rows in wanted), strict=True))
        for index, at in operands.items():
            earlier = needs.get(op.inputs[index], (at, read))[1]
            needs[op.inputs[index]] = at, list(map(hull, earlier, read))
        whole.update(value for index, value in enumerate(op.inputs) if index not in operands)
        inside.add(op)
        yield Striped(op, axis, operands, wanted, read, made)


def hull(a: range, b: range) -> range:
    return range(min(a.start, b.start), max(a.stop, b.stop))


def _cut_operands(op: Op, axis: int) -> dict[int, int] | None:
    # A stripe reads a layer's weights and bias as they are, however oddly the file describes them.
    is_layer = op.has(Trait.LINEAR) and not (op.defect or op.ordered or op.input.exotic or op.output.exotic)
    if not (op.plain or is_layer) or op.graphs or not all(value.is_static for value in (*op.inputs, op.output)):
        return None
    if op.has(Trait.SLICES) or op.kind in _HOLD_THEIR_SIZES:
        return None
    try:
        found = _reshaped(op, axis) if op.has(Trait.RESHAPES) else axes.sources(op, axis)
    except shapes.Unknown:
        return None
    slides = op.kind in (*axes.POOLS, *axes.CONVOLUTIONS) and 0 < axis < op.output.rank - 1
    if found is None and (slides or op.kind in (Kind.PAD, Kind.PADV2)):
        found = {0: axis}
    is_computed = all(op.inputs[index] is not ABSENT and not op.inputs[index].is_weight for index in found or ())
    return found if is_computed else None


def _reshaped(op: Op, axis: int) -> dict[int, int] | None:
    before, size, shape = dims.product(op.output.shape[:axis]), op.output.shape[axis], op.input.shape
    return next(({0: at} for at in range(len(shape)) if (dims.product(shape[:at]), shape[at]) == (before, size)), None)


def _rows(op: Op, axis: int, wanted: range) -> tuple[range, range]:
    """The rows to read for the wanted ones, and all that the op makes of them."""
    if op.kind in (Kind.PAD, Kind.PADV2):
        before, size = shapes.pairs(op.inputs[1], op.input.rank)[axis][0], dims.example(op.input.shape)[axis]
        start = min(max(wanted.start - before, 0), size - 1)
        read = range(start, max(min(wanted.stop - before, size), start + 1))
        return read, hull(wanted, range(read.start + before, read.stop + before))
    if op.kind not in (*axes.POOLS, *axes.CONVOLUTIONS) or not 0 < axis < op.output.rank - 1:
        return wanted, wanted
    letter, taps = axes.window_of_axis(op, axis)
    extent, stride = shapes.window_extent(op, letter, taps), int(op.options[f"stride_{letter}"])
    if op.options["padding"] == Padding.VALID:
        return range(wanted.start * stride, (wanted.stop - 1) * stride + extent), wanted
    return _with_same_padding(dims.example(op.input.shape)[axis], extent, stride, wanted)


@cache
def _with_same_padding(size: int, extent: int, stride: int, wanted: range) -> tuple[range, range]:
    """The op keeps its padding, which spares a padded copy. Its windows must then fall where they did."""

    def margin(rows: int) -> int:
        return max((math.ceil(rows / stride) - 1) * stride + extent - rows, 0) // 2

    low = max(wanted.start * stride - margin(size), 0)
    high = min((wanted.stop - 1) * stride - margin(size) + extent, size)
    for above, below in sorted(itertools.product(range(stride + 1), repeat=2), key=sum):
        read = range(max(low - above, 0), min(high + below, size))
        first, offbeat = divmod(read.start - margin(len(read)) + margin(size), stride)
        made = range(first, first + math.ceil(len(read) / stride))
        if not offbeat and hull(made, wanted) == made:
            return read, made
    return range(size), range(math.ceil(size / stride))
