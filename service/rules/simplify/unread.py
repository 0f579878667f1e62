"""Rows and channels that nothing reads are not computed."""

from service.analysis.read_regions import ReadRegion
from service.analysis.selections import Selection
from service.analysis.windows import Window, window_of
from service.ir import dims, shapes
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, Refusal, RuleBuilder, rule


def _windows_read(source: Value) -> dict[Value, Window] | None:
    """Each part of `source` that is read, if only slices and splits read it."""
    windows = {}
    for user in source.users:
        if not (user.has(Trait.SLICES) or user.has(Trait.SPLITS)) or user.input is not source:
            return None
        for value in (value for value in user.outputs if value.users or value.is_output):
            if (window := window_of(value)) is None:
                return None
            windows[value] = window
    return windows


def _covering(parts: list[range]) -> range:
    """A range that holds all of these."""
    if len(set(parts)) == 1 and parts[0].step > 0:
        return parts[0]
    ends = [end for part in parts for end in (part[0], part[-1])]
    return range(min(ends), max(ends) + 1)


def _within(part: range, whole: range) -> range:
    if part == whole:
        return range(len(whole))
    return range(part.start - whole.start, part.stop - whole.start, part.step)


def _along_fixed_axis(build: RuleBuilder, source: Value, windows: dict[Value, Window], axis: int) -> Outcome:
    size, read = source.shape[axis], _covering([window.along(axis) for window in windows.values()])
    if len(read) == size:
        return None
    ops_after = sum(
        (window.along(axis) != read or len(window.ranges) > 1) + (window.shape != value.shape)
        for value, window in windows.items()
    )
    region = ReadRegion(build, source, axis, Selection(size, read), source.users)
    if not (ops := region.worth_narrowing(ops_after)):
        return None
    part = region.selected(ops)
    return {
        value: build.reshape(build.slice(part, window.ranges | {axis: _within(window.along(axis), read)}), value.shape)
        for value, window in windows.items()
    }


def _may_take_nothing(op: Op, entry: slice | int) -> bool:
    """Whether the op gives an empty result for some axis that has elements. An index out of range is an error."""
    if isinstance(entry, int):
        return False
    if entry.stop is None:
        return (entry.start or 0) > 0
    if op.kind is Kind.SLICE:
        return bool(entry.stop == entry.start)
    return bool(entry.start or entry.stop <= 0)


def _along_dynamic_axis(build: RuleBuilder, op: Op) -> Outcome:
    entries = [entry for entry in shapes.index(op) if entry is not None]
    cuts = [
        (axis, slice(entry, entry + 1 or None, 1) if isinstance(entry, int) else entry)
        for axis, (entry, size) in enumerate(zip(entries, op.input.shape, strict=True))
        if isinstance(entry, int) or entry.start or entry.step != 1 or entry.stop not in (None, size)
    ]
    if len(cuts) != 1:
        return None
    ((axis, part),) = cuts
    size = op.input.shape[axis]
    if isinstance(size, int) or part.step != 1:
        return None
    if _may_take_nothing(op, entries[axis]):
        return Refusal("the slice may be empty, which not every op before it takes")
    return _selected(build, op, axis, Selection(size, part), op.output.rank != op.input.rank or op.kind is Kind.SLICE)


def _selected(build: RuleBuilder, op: Op, axis: int, selection: Selection, ops_after: int) -> Outcome:
    if selection.other_part(op.input.nbytes) <= 0:
        return None
    region = ReadRegion(build, op.input, axis, selection, [op])
    ops = region.worth_narrowing(ops_after)
    return build.reshape(region.selected(ops), op.output.shape) if ops else None


@rule(Trait.SLICES, Trait.SPLITS)
def compute_what_is_sliced(op: Op, build: RuleBuilder) -> Outcome:
    """The ops before a slice compute only the rows or channels that it keeps, such as a class token."""
    source = op.input
    # All the slices of a tensor are settled together, so the first speaks for them.
    if source.producer is None or source.is_output or op is not next(iter(source.users)):
        return None
    windows = _windows_read(source)
    if not windows:
        return _along_dynamic_axis(build, op) if op.has(Trait.SLICES) and not source.is_static else None
    for axis in range(source.rank):
        is_cut = all(axis in window.ranges for window in windows.values())
        if is_cut and (outcome := _along_fixed_axis(build, source, windows, axis)):
            return outcome
    return None


@rule(Kind.GATHER)
def compute_what_is_gathered(op: Op, build: RuleBuilder) -> Outcome:
    """The ops before a GATHER compute only the rows that it picks, even if its indices are computed."""
    indices = op.inputs[1]
    if op.options["batch_dims"] or not op.input.sole_user or not indices.is_static or not indices.size:
        return None
    selection = Selection(op.input.shape[op.axis], build.reshape(indices, (dims.product(indices.shape),)))
    return _selected(build, op, op.axis, selection, 0 if indices.rank == 1 else 2)
