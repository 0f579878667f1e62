"""Slices, splits and concatenations."""

from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.rewrite import Outcome, RuleBuilder, rule
from service.rules._window import Window, window_of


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
