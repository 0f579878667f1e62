"""Changing frozen sizes: first the lengths and picture sizes, by following them, and then the batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from service.analysis.extents import Undetermined
from service.analysis.factors import InputAxis
from service.analysis.following import follow
from service.errors import InvalidOption
from service.formats.tflite import copies
from service.interface import preparing
from service.interface.change import Adapter, Change, Samples, Wrap, retyped, unchanged
from service.interface.editor import Editor, as_it_was, editors, settle
from service.interface.names import output_names
from service.interface.pin import Shapes
from service.interface.sizes import adapters
from service.interface.sizes.batch import with_batch
from service.interface.sizes.stretch import PICTURE_RANK, Stretched
from service.interface.sizes.wanted import Wanted, wanted_of
from service.ir import dims
from service.ir.dims import Dim
from service.ir.graph import Declared, Graph, Model, Op, Value
from service.ir.releases import DEFAULT_RUNTIME, implied_runtime
from service.ir.text import printable

_Sizes = Mapping[InputAxis, Dim]
_MOST_TRIED = 64
_PROBE_BATCH = 3


def resize(shapes: Shapes, model: Model) -> Change | None:
    if not any(wanted_of(model, graph, shapes) for graph in model.entries()):
        return None
    if model.untouchable:
        raise InvalidOption(f"shape cannot change this model. {model.untouchable[0]}.")
    preparing.to_follow_axes(model)
    prepared, entries = copies.copy(model), _resized(model, shapes)
    return Change(
        [sentence for entry in entries for sentence in entry.sentences],
        [adapter for entry in entries for adapter in entry.adapters],
        partial(_through_a_free_size, prepared, shapes, entries),
        samples=partial(_samples, entries),
        is_same_work=False,
    )


@dataclass
class _Entry:
    """What became of one graph that an app calls."""

    before: dict[int, Value]
    after: dict[int, Value]
    batched: set[int]
    sentences: list[str]
    adapters: list[Adapter]


def _resized(model: Model, shapes: Shapes) -> list[_Entry]:
    found = [(edit, wanted_of(model, edit.graph, shapes)) for edit in editors(model)]
    return [_of_graph(edit, wanted) for edit, wanted in found if wanted]


def _of_graph(edit: Editor, wanted: Wanted) -> _Entry:
    model, graph = edit.model, edit.graph
    before, batched = _ends(graph), {value.id for value in wanted.batched}
    stretched = _stretched(edit, wanted)
    ways = list(_ways_to_compare(stretched, wanted, batched))
    limits = [
        (printable(model.input_names(graph, each.value)[0]), each.axis, most)
        for each, most in stretched.longest.items()
    ]
    edit.substitute(stretched.made)
    _declare(edit)
    if batched:
        runtime = max(DEFAULT_RUNTIME, implied_runtime(model.ops()))
        preparing.to_add_a_batch(model)
        try:
            # The adapters share this set.
            batched |= with_batch(
                Editor(model, graph), [value for value in graph.inputs if value.id in batched], wanted.batch
            )
        except Undetermined as error:
            raise InvalidOption(f"shape cannot give this model a batch: {error}. Only a batch of 1 works.") from error
        _declare(edit)
        preparing.within_runtime(model, runtime)
    after = _ends(graph)
    sentences = list(_sentences(edit, before))
    if not all(value.is_static for value in graph.inputs):
        sentences += [f"Axis {at} of {name!r} takes at most {most}. LiteRT fails on more." for name, at, most in limits]
    return _Entry(before, after, batched, sentences, ways)


def _ends(graph: Graph) -> dict[int, Value]:
    return {value.id: as_it_was(value) for value in graph.inputs + graph.outputs}


def _declare(edit: Editor) -> None:
    """The file cannot say that two inputs share a free size, but inference may know it meanwhile."""
    edit.prune()
    edit.model.assumed |= {value: value.shape for value in edit.graph.inputs if value.ranked}
    for value in (value for value in edit.graph.values() if value.ranked and value.buffer is None):
        value.declared = Declared.of(value.shape)
    settle(edit.model, "shape")


def _sentences(edit: Editor, before: Mapping[int, Value]) -> Iterator[str]:
    model, graph = edit.model, edit.graph
    for side, values, names in (
        ("Input", graph.inputs, model.input_names),
        ("Output", graph.outputs, partial(output_names, model)),
    ):
        for value in (
            value for value in values if dims.shape_text(value.shape) != dims.shape_text(before[value.id].shape)
        ):
            yield retyped(side, names(graph, value)[0], before[value.id], value)


def _attempt(edit: Editor, sizes: _Sizes, kept: Sequence[Value], inner: Sequence[Op] = ()) -> Stretched:
    return Stretched(Editor(edit.model, edit.graph), follow(edit.graph, sizes, kept, inner))


def _works(edit: Editor, sizes: _Sizes, kept: Sequence[Value], inner: Sequence[Op] = ()) -> Stretched | None:
    try:
        return _attempt(edit, sizes, kept, inner)
    except Undetermined:
        return None


def _stretched(edit: Editor, wanted: Wanted) -> Stretched:
    try:
        stretched = _attempt(edit, wanted.sizes, wanted.named)
        for op in sorted(stretched.found.splits, key=lambda op: op.position):
            if _works(edit, wanted.sizes, wanted.named, [op]):
                raise Undetermined(op, "splits the axis in two, and either part may be the one that grows")
    except Undetermined as error:
        raise InvalidOption(
            f"The file does not tell how to change that size: {error}. {_cure(edit, wanted, error)}"
        ) from error
    return stretched


def _cure(edit: Editor, wanted: Wanted, error: Undetermined) -> str:
    """Each axis is tried alone, together with those that have its size in the other inputs."""

    def largest(source: InputAxis) -> Dim:
        old, asked = source.value.shape[source.axis], wanted.sizes[source]
        if error.at_any_size or not isinstance(asked, int):
            return old
        alike = [each for each, size in wanted.sizes.items() if size == asked and each.value.shape[each.axis] == old]
        tried = range(asked, max(asked - _MOST_TRIED, 0), -1)
        return next((size for size in tried if size == old or _works(edit, dict.fromkeys(alike, size), ())), old)

    value = next(iter(wanted.sizes)).value
    sizes = [
        largest(each) if (each := InputAxis(value, at)) in wanted.sizes else size for at, size in enumerate(value.shape)
    ]
    name = printable(edit.model.input_names(edit.graph, value)[0])
    option = f"shape={name}:{dims.shape_text(tuple(sizes))[1:-1].replace(',', 'x')}"
    if error.at_any_size:
        return f"Only the file's own size works, {option}, unless outputs= cuts the model before that op."
    return f"The largest size that works, up to that one, is {option}."


def _ways_to_compare(stretched: Stretched, wanted: Wanted, batched: set[int]) -> Iterator[Adapter]:
    """A free size is compared at the old one, and at another that works."""
    sizes, edit = stretched.found.sizes, stretched.edit
    free = {source for source, size in sizes.items() if not isinstance(size, int)}
    rows = _PROBE_BATCH if not isinstance(wanted.batch, int) else wanted.batch
    if not free:
        yield from _at_fixed_sizes(stretched, batched, rows)
        return
    stored = {source: dims.example([size])[0] for source, size in sizes.items()}
    fixed = {source: size for source, size in stored.items() if source not in free}
    if at_old := _works(edit, fixed, ()):
        yield from (
            replace(each, how=f"at the old size, {each.how}") for each in _at_fixed_sizes(at_old, batched, rows)
        )
    for share in (0.5, 0.75, 2):
        if other := _works(edit, fixed | {source: max(int(stored[source] * share), 1) for source in free}, ()):
            yield from _at_fixed_sizes(other, batched, rows)
            return


def _at_fixed_sizes(stretched: Stretched, batched: set[int], rows: int) -> Iterator[Adapter]:
    found, graph = stretched.found, stretched.edit.graph
    in_rows: Wrap = adapters.by_rows(batched) if batched else unchanged
    by_rows = "row by row, " * bool(batched)

    def shapes(of: Callable[[Value], Value]) -> dict[int, tuple[int, ...]]:
        own = {value.id: dims.example(of(value).shape) for value in graph.inputs}
        return {key: (rows, *shape[1:]) if key in batched else shape for key, shape in own.items()}

    new = shapes(lambda value: stretched.made.get(value, value))
    grows = {
        dims.example([size])[0] > dims.example(source.value.shape)[source.axis] for source, size in found.sizes.items()
    }
    if not stretched.has_stored_sizes:
        how = "against LiteRT's own resizing of the original" if found.sizes else "against the original"
        yield Adapter(by_rows + how, old=in_rows, shapes=new)
        return
    if any(source.axis and source.value.rank >= PICTURE_RANK for source in found.sizes):
        return
    layouts = {value.id: layout for value, layout in found.layouts.items() if value in graph.inputs or value.is_output}
    zeros, others = (adapters.padded(layouts, with_zeros) for with_zeros in (True, False))
    if grows == {False}:
        one, other = (
            Adapter(by_rows + "against the original on padded inputs", _nested(in_rows, pad), shapes=new)
            for pad in (zeros, others)
        )
        yield replace(one, control=other)
    elif grows == {True} and not batched:
        old = shapes(lambda value: value)
        one, other = (
            Adapter("padded, against the original", new=pad, takes_old_calls=True, shapes=old)
            for pad in (zeros, others)
        )
        yield replace(one, control=other)


def _nested(outer: Wrap, inner: Wrap) -> Wrap:
    return lambda run: outer(inner(run))


def _through_a_free_size(prepared: Model, shapes: Shapes, entries: Sequence[_Entry]) -> list[Adapter]:
    """One graph with those sizes left free is held against the original at the old size, and the result at the new."""
    changed = {
        key: pair for entry in entries for key in entry.before if (pair := (entry.before[key], entry.after[key]))
    }
    free: dict[str, tuple[int | None, ...]] = {}
    for graph in prepared.entries():
        for value in (value for value in graph.inputs if value.id in changed):
            pairs = zip(*(dims.example(each.shape) for each in changed[value.id]), strict=True)
            free[prepared.input_names(graph, value)[0]] = tuple(old if old == new else None for old, new in pairs)
    try:
        _resized(twin := copies.copy(prepared), free)
    except InvalidOption:
        return []
    return [
        Adapter("at the old size, of a form that leaves the size free", stand_ins=(None, twin), takes_old_calls=True),
        Adapter("at the new size, against LiteRT's resizing of that form", stand_ins=(twin, None)),
    ]


def _samples(entries: Sequence[_Entry], samples: Samples) -> Samples:
    """Sequences are cut short, and rows are put in batches. A picture of another size has to be sent."""
    made = dict(samples)
    for entry, key in ((each, key) for each in entries for key in each.before.keys() & samples.keys()):
        old, new = dims.example(entry.before[key].shape), dims.example(entry.after[key].shape)
        rows = new[0] if key in entry.batched else 1
        sizes = (1, *new[1:]) if key in entry.batched else new
        if sizes != old and (len(old) >= PICTURE_RANK or any(a > b for a, b in zip(sizes, old, strict=True))):
            return {}
        cut = [array[tuple(map(slice, sizes))] for array in samples[key]]
        starts = range(0, max(len(cut) - rows, 0) + 1, rows)
        made[key] = [np.concatenate([cut[(start + row) % len(cut)] for row in range(rows)]) for start in starts]
    return made
