"""Concatenations and pads."""

import math
from itertools import permutations, product

import numpy as np

from service.analysis.permutations import Permutation, Plan
from service.analysis.windows import Window, is_kept_whole, window_of
from service.ir import shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.rewrite import Outcome, RuleBuilder, rule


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


@rule(Kind.CONCATENATION)
def interleaved_slices(op: Op, build: RuleBuilder) -> Outcome:
    """Strided slices that together take every element once, joined along the last axis, are a transposition."""
    windows = [window for value in op.inputs if is_kept_whole(window := window_of(value), value)]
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
            return Plan.of(source.shape, movement, op.output.shape).carry_out(build, source) if movement else None
    return None


@rule(Kind.PAD)
def merge_pads(op: Op, build: RuleBuilder) -> Outcome:
    """Two PAD ops in a row are one."""
    first = op.input.made_only_for_its_user_by(Kind.PAD)
    if first is None or op.optional(2) or first.optional(2):
        return None
    widths = np.sum([shapes.pairs(pad.inputs[1], op.input.rank) for pad in (first, op)], 0)
    return build.pad(first.input, widths.tolist())
