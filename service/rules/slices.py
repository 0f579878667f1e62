"""Slices, splits and concatenations."""

import math
from bisect import bisect_right
from itertools import accumulate, pairwise, permutations, product
from typing import TypeGuard

import numpy as np

from service.ir import dims, shapes
from service.ir.builder import new_ops
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, RuleBuilder, rule
from service.rules._permutation import Permutation, Plan
from service.rules._window import Window, window_of

_SPLIT_TYPES = (DType.FLOAT32, DType.INT32, DType.INT16, DType.INT8, DType.UINT8)
_LEAST_SHARE_USED = 0.75


def _continues(first: Window, second: Window, axis: int) -> bool:
    if first.source is not second.source or first.apart_from(axis) != second.apart_from(axis):
        return False
    a, b = first.along(axis), second.along(axis)
    return a.step == b.step == 1 and a.stop == b.start


@rule(Kind.CONCATENATION)
def adjacent_slices(op: Op, build: RuleBuilder) -> Outcome:
    """Concatenated slices that lie side by side in one tensor are one slice, or the tensor itself."""
    axis = op.axis
    runs: list[tuple[Window | None, list[Value]]] = []
    for value in op.inputs:
        window = window_of(value)
        window = window if window is not None and window.shape == value.shape else None
        earlier = runs[-1][0] if runs else None
        if window is not None and earlier is not None and _continues(earlier, window, axis):
            joined = range(earlier.along(axis).start, window.along(axis).stop)
            runs[-1] = Window(window.source, window.ranges | {axis: joined}), [*runs[-1][1], value]
        else:
            runs.append((window, [value]))
    parts: list[Value] = []
    for window, values in runs:
        # A new slice pays only if it stands in for the concatenation or for slices that then go.
        pays = len(runs) == 1 or all(
            value.sole_user and len(value.producer.outputs) == 1 for value in values if value.producer
        )
        if window is not None and len(values) > 1 and (pays or window.shape == window.source.shape):
            parts.append(build.slice(window.source, window.ranges))
        else:
            parts += values
    return None if len(parts) == len(op.inputs) else build.concatenate(parts, axis)


def _is_kept_whole(window: Window | None, value: Value) -> TypeGuard[Window]:
    return window is not None and window.shape == value.shape


@rule(Trait.SLICES)
def slice_of_slice(op: Op, build: RuleBuilder) -> Outcome:
    """A slice of a slice is one slice."""
    outer = window_of(op.output)
    inner = window_of(op.input) if op.input.made_by(Trait.SLICES) else None
    if not _is_kept_whole(outer, op.output) or not _is_kept_whole(inner, op.input):
        return None
    ranges = dict(inner.ranges)
    for axis, part in outer.ranges.items():
        taken = inner.along(axis)
        ranges[axis] = range(taken[part[0]], taken[part[-1]] + taken.step * part.step, taken.step * part.step)
    # A reader of every element is cheaper on the smaller tensor, if that is there anyway.
    strided = any(part.step != 1 for part in inner.ranges.values()) and all(p.step == 1 for p in outer.ranges.values())
    return None if strided and not op.input.sole_user else build.slice(inner.source, ranges)


@rule(Trait.SLICES, Trait.SPLITS)
def slice_of_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A slice that lies within one operand of a CONCATENATION or PACK is taken from that operand."""
    joined = op.input.made_by(Kind.CONCATENATION, Kind.PACK)
    if joined is None:
        return None
    axis, packs = joined.axis, joined.kind is Kind.PACK
    lengths = dims.static(1 if packs else value.shape[axis] for value in joined.inputs)
    if lengths is None:
        return None
    starts = [0, *accumulate(lengths)]
    results = []
    for value in op.outputs:
        window = window_of(value)
        if window is None:
            return None
        part = window.along(axis)
        turn = bisect_right(starts, part[0]) - 1
        if part.step != 1 or part[-1] >= starts[turn + 1]:
            return None
        ranges = {other - (packs and other > axis): taken for other, taken in window.apart_from(axis).items()}
        ranges |= {} if packs else {axis: range(part.start - starts[turn], part.stop - starts[turn])}
        results.append(build.reshape(build.slice(joined.inputs[turn], ranges), value.shape))
    return results if len(new_ops(results)) <= 1 + bool(op.input.sole_user) else None


@rule(Kind.CONCATENATION)
def nested_concatenation(op: Op, build: RuleBuilder) -> Outcome:
    """A CONCATENATION takes in the operands of another on the same axis, and drops empty ones."""
    operands: list[Value] = []
    for value in op.inputs:
        inner = value.made_only_for_its_user_by(Kind.CONCATENATION)
        if inner is not None and inner.axis == op.axis and op.inputs.count(value) == 1:
            operands += inner.inputs
        elif value.shape[op.axis] != 0:
            operands.append(value)
    return build.concatenate(operands, op.axis) if operands and tuple(operands) != op.inputs else None


@rule(Trait.SLICES)
def sibling_slices(op: Op, build: RuleBuilder) -> Outcome:
    """Slices that cut one tensor into parts along one axis become a SPLIT, SPLIT_V or UNPACK."""
    source, own = op.input, window_of(op.output)
    if own is None or len(own.ranges) != 1 or len(source.users) < 2 or source.dtype not in _SPLIT_TYPES:
        return None
    (axis,) = own.ranges
    drops = op.output.shape == shapes.spliced(source.shape, axis)
    if (tried := (sibling_slices, source, axis, drops, len(source.users))) in build.memo:
        return None
    build.memo[tried] = None
    parts: dict[range, Value] = {}
    for user in source.users:
        window = window_of(user.output) if user.has(Trait.SLICES) and user.input is source else None
        if window is not None and list(window.ranges) == [axis] and window.along(axis).step == 1:
            if user.output.shape == (shapes.spliced(source.shape, axis) if drops else window.shape):
                parts[window.along(axis)] = user.output
    size = len(Window(source, {}).along(axis))
    cuts = range(size + 1) if drops else sorted({0, size, *(end for part in parts for end in (part.start, part.stop))})
    pieces = [range(start, stop) for start, stop in pairwise(cuts)]
    if len(parts) < 2 or not set(parts) <= set(pieces) or sum(map(len, parts)) < _LEAST_SHARE_USED * size:
        return None
    made = build.unpack(source, axis) if drops else build.split(source, axis, [len(piece) for piece in pieces])
    return {parts[piece]: value for piece, value in zip(pieces, made, strict=True) if piece in parts}


@rule(Trait.SPLITS)
def once_before_split(op: Op, build: RuleBuilder) -> Outcome:
    """An op that every part of a split goes through, such as an unrolled RNN's input product, runs once before it."""
    users = [user for value in op.outputs if (user := value.sole_user) and user.plain and user.inputs[0] is value]
    if len(users) != len(op.outputs) or len(users) < 2:
        return None
    first = users[0]
    for user in users:
        same = (user.kind, user.options, user.inputs[1:]) == (first.kind, first.options, first.inputs[1:])
        if not same or not user.output.same_elements(first.output):
            return None
    changes = {}
    if first.kind is Kind.FULLY_CONNECTED:
        if op.axis == op.input.rank - 1 or first.input.shape[:-1] != first.output.shape[:-1] or first.input.rank < 2:
            return None
        changes = {"keep_num_dims": op.input.rank > 2}
    elif not first.has(Trait.ELEMENTWISE) or len(first.inputs) > 1 or not first.output.same_elements(op.input):
        return None
    whole = build.copy(first, [op.input, *first.inputs[1:]], None, **changes)
    operands = [whole if value is op.input else value for value in op.inputs]
    parts = build.copy_op(op, operands, [whole] * len(users)).outputs
    return {user.output: part for user, part in zip(users, parts, strict=True)}


@rule(Kind.CONCATENATION)
def interleaved_slices(op: Op, build: RuleBuilder) -> Outcome:
    """Strided slices that together take every element once, joined along the last axis, are a transposition."""
    windows = [window for value in op.inputs if _is_kept_whole(window := window_of(value), value)]
    if len(windows) < max(len(op.inputs), 2) or op.axis != op.output.rank - 1 or op.axis in windows[0].ranges:
        return None
    source, steps = windows[0].source, {axis: part.step for axis, part in windows[0].ranges.items()}
    sizes = {axis: len(Window(source, {}).along(axis)) for axis in steps}
    if not steps or math.prod(steps.values()) != len(windows) or any(sizes[a] % s or s < 2 for a, s in steps.items()):
        return None
    for axes in permutations(steps):
        wanted = [
            Window(source, {axis: range(at, sizes[axis], steps[axis]) for axis, at in zip(axes, phase, strict=True)})
            for phase in product(*(range(steps[axis]) for axis in axes))
        ]
        if windows == wanted:
            factors = {
                (axis, inner): size
                for axis, dim in enumerate(source.shape)
                for inner, size in enumerate((dim // steps.get(axis, 1), steps.get(axis, 1)))
            }
            names = list(factors)
            order = [*((axis, 0) for axis in range(op.axis)), *((axis, 1) for axis in axes)]
            order += [name for name in names if name not in order]
            movement = Permutation.identity(source.shape).transposed(
                tuple(factors.values()), tuple(map(names.index, order))
            )
            return movement and Plan.of(source.shape, movement, op.output.shape).carry_out(build, source)
    return None


@rule(Kind.PAD)
def merge_pads(op: Op, build: RuleBuilder) -> Outcome:
    """Two PAD ops in a row are one."""
    first = op.input.made_only_for_its_user_by(Kind.PAD)
    if first is None or op.optional(2) or first.optional(2):
        return None
    widths = np.add(*(shapes.pairs(pad.inputs[1], op.input.rank) for pad in (first, op)))
    return build.pad(first.input, widths.tolist())
