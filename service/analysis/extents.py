"""What becomes of an axis that follows an input, at an op that works along it."""

from typing import NamedTuple

from service.analysis import axes, factors
from service.analysis.factors import Axis, Boundary, Followed, InputAxis
from service.ir import dims, shapes
from service.ir.dims import Dim
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.text import printable, type_text
from service.ir.types import Padding

Results = list[tuple[Value, int, Axis]]
"""Each is a result, one of its axes, and what that is made of."""
Seen = dict[tuple[InputAxis, Dim], Dim]
"""The new size of each old one that an input's axis has had so far."""

SEQUENCE_OPS = (
    *(Kind.UNIDIRECTIONAL_SEQUENCE_LSTM, Kind.BIDIRECTIONAL_SEQUENCE_LSTM),
    *(Kind.UNIDIRECTIONAL_SEQUENCE_RNN, Kind.BIDIRECTIONAL_SEQUENCE_RNN),
)
_KEEP_THE_AXIS = (*axes.ALONG_LAST_AXIS, Kind.CUMSUM, Kind.REVERSE_V2)
_LONGEST_NAME = 80


class Undetermined(Exception):
    """The file does not tell what an op should do at another size. The text says so, without a full stop."""

    def __init__(self, op: Op, cause: str, tensor: Value | None = None, at_any_size: bool = True) -> None:
        about = f", {_shown(tensor)} ({type_text(tensor)})" if tensor else ""
        super().__init__(f"{title(op)} {cause}{about}")
        self.at_any_size = at_any_size


def _shown(value: Value) -> str:
    name = printable(value.name)
    return repr(name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}") if name else f"%{value.id}"


def title(op: Op) -> str:
    return f"the {printable(op.label)}" + (f" that makes {_shown(op.output)}" if op.outputs else "")


def along(op: Op, index: int, at: int, axis: Axis, seen: Seen) -> Results:
    """`axis` is the one at `at` in the operand with this index."""
    kind = op.kind
    if kind in SEQUENCE_OPS and (index, at) == (0, 0 if op.options["time_major"] else 1):
        return [(value, at, axis) for value in op.outputs]
    if index not in range(len(op.inputs))[op.spec.data] or kind in SEQUENCE_OPS:
        raise Undetermined(op, "takes only one size of an operand", op.inputs[index])
    if kind in _KEEP_THE_AXIS:
        return [(op.output, at, axis)]
    if op.has(Trait.REDUCES) or kind in (Kind.ARG_MAX, Kind.ARG_MIN, Kind.TOPK_V2):
        _require_sound_reduction(op, axis)
        return []
    if op.has(Trait.PADS):
        before, after = shapes.pairs(op.inputs[1], op.input.rank)[at]
        return [(op.output, at, factors.joined([*factors.fixed((before,)), axis, *factors.fixed((after,))]))]
    if kind is Kind.TILE:
        return [(op.output, at, (shapes.numbers(op.inputs[1])[at], *axis))]
    if op.has(Trait.SLICES) or op.has(Trait.SPLITS):
        return [
            (value, part.result, part.axis) for value in op.outputs if (part := cut(op, value, at, axis)).result >= 0
        ]
    if kind is Kind.GATHER and op.inputs[1].data is None:
        return []
    if 0 < at < op.input.rank - 1 and (size := _spatial_size(op, at, axis, seen)) is not None:
        old = dims.example(op.output.shape)[at]
        return [] if is_global(op, at) else [(op.output, at, _plain(op, axis, old, size))]
    if op.has(Trait.LINEAR):
        raise Undetermined(op, f"has weights for exactly {factors.stored_size(axis)} places", op.inputs[1])
    raise Undetermined(op, "works along the axis in a way that holds for one size only")


def _plain(op: Op, axis: Axis, old: int, new: Dim) -> Axis:
    """An exporter drops or merges axes of size 1, so nothing after them can be followed."""
    if old == 1 and new != 1:
        raise Undetermined(op, "leaves one place of the axis, after which the file has lost it", at_any_size=False)
    return (Followed(old, new, next(factors.followed(axis)).source),) if old > 1 else ()


def _require_sound_reduction(op: Op, axis: Axis) -> None:
    count = factors.new_size(axis)
    if op.kind is Kind.TOPK_V2 and isinstance(count, int) and count < dims.example(op.output.shape)[-1]:
        raise Undetermined(op, f"picks {op.output.shape[-1]} of what would be {count} places", at_any_size=False)
    if op.has(Trait.REDUCES) or not factors.follows(axis[1:]):
        return
    indices = [op.outputs[-1]]
    for value in indices:
        for user in value.users:
            if user.kind in (Kind.DIV, Kind.FLOOR_DIV, Kind.FLOOR_MOD, Kind.MUL):
                raise Undetermined(user, "turns an index into rows and columns by a stored width")
            if value in user.data_inputs and (user.has(Trait.MOVES) or user.kind is Kind.CAST):
                indices += user.outputs


def is_global(op: Op, at: int) -> bool:
    """Whether it pools the whole axis."""
    return op.kind in axes.POOLS and op.output.shape[at] == 1 and axes.window_of_axis(op, at)[1] == op.input.shape[at]


def _spatial_size(op: Op, at: int, axis: Axis, seen: Seen) -> Dim | None:
    kind, old, new = op.kind, factors.stored_size(axis), factors.new_size(axis)
    result = dims.example(op.output.shape)[at]
    if kind in (*axes.POOLS, *axes.CONVOLUTIONS):
        letter, taps = axes.window_of_axis(op, at)
        stride = int(op.options[f"stride_{letter}"])
        lost = 0 if op.options["padding"] == Padding.SAME else shapes.window_extent(op, letter, taps) - 1
        return (new + (stride - 1 - lost)) // stride
    if kind is Kind.TRANSPOSE_CONV:
        stride = int(op.options["stride_h" if at == 1 else "stride_w"])
        return new * stride + (result - old * stride)
    if kind is Kind.DEPTH_TO_SPACE:
        return new * (result // old)
    if kind in axes.RESIZES and (earlier := seen.get((next(factors.followed(axis)).source, result))) is not None:
        return earlier
    if kind in axes.RESIZES and result % old == 0:
        return new * (result // old)
    if kind not in (*axes.RESIZES, Kind.SPACE_TO_DEPTH) or old % result:
        return None
    if isinstance(new, int) and new % (old // result):
        raise Undetermined(op, f"divides {new} places into groups of {old // result}", at_any_size=False)
    return new // (old // result)


class Cut(NamedTuple):
    """What a slice or one result of a split takes along an axis, at the new size."""

    start: Boundary
    stop: Boundary
    step: int
    axis: Axis
    result: int
    """The result's axis, or -1 if it is dropped."""


def cut(op: Op, value: Value, at: int, axis: Axis) -> Cut:
    """A bound near an end of the axis keeps its distance from that end."""
    taken, result = _taken(op, value, at)
    size = factors.stored_size(axis)
    stop = size if taken.step > 1 and taken[-1] + taken.step >= size else taken[-1] + 1
    start, end = factors.boundary(axis, taken.start), factors.boundary(axis, stop)
    keeps_its_size = all(each.new == each.old for each in factors.followed(axis))
    if keeps_its_size and taken.step > 0 and (start is None or end is None):
        return Cut(
            Boundary(0, taken.start), Boundary(0, stop), taken.step, _plain(op, axis, len(taken), len(taken)), result
        )
    if taken.step < 0 or start is None or end is None:
        raise Undetermined(op, f"takes the places {taken[0]} to {taken[-1]} of {size}, which may stand for any share")
    new_size = factors.new_size(axis)
    if isinstance(new_size, int) and not all(0 <= dims.example([sum(each)])[0] <= new_size for each in (start, end)):
        raise Undetermined(op, f"takes places beyond the {new_size} that would be there", at_any_size=False)
    whole_parts = factors.between(axis, taken.start, stop) if taken.step == 1 else None
    if whole_parts is not None:
        return Cut(start, end, 1, whole_parts, result)
    if start.anchor == end.anchor:
        return Cut(start, end, taken.step, factors.fixed((len(taken),))[0], result)
    length = (end.anchor - start.anchor + (end.offset - start.offset + taken.step - 1)) // taken.step
    return Cut(start, end, taken.step, _plain(op, axis, len(taken), length), result)


def _taken(op: Op, value: Value, at: int) -> tuple[range, int]:
    size = dims.example(op.input.shape)[at]
    if op.has(Trait.SLICES):
        entry, result = axes.sliced_axes(op)[at]
        taken = range(entry % size, entry % size + 1) if isinstance(entry, int) else range(size)[entry]
    elif op.kind is Kind.UNPACK:
        raise Undetermined(op, f"has a result for each of exactly {size} places")
    else:
        lengths = [dims.example(each.shape)[at] for each in op.outputs[: op.outputs.index(value) + 1]]
        taken, result = range(sum(lengths[:-1]), sum(lengths)), at
    if not taken:
        raise Undetermined(op, "takes nothing of the axis")
    return taken, -1 if result is None else result
