"""Keeping TFLITE_METADATA true when the interface changes. MediaPipe and the Task Library drive a model by it.

A tensor is known by its id, so those that come, go or move need no word from the change. One whose axes are cut or
rearranged needs its `Origin`.
"""

import copy
import itertools
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from service.errors import InvalidOption
from service.formats.tflite import app_schema
from service.formats.tflite.app_schema import Record
from service.formats.tflite.flat import Corrupt, Source
from service.ir.graph import Model, Value
from service.ir.origin import Origin
from service.ir.text import printable
from service.ir.types import Buffer

NAME = "TFLITE_METADATA"
_COLOURS = (1, 3, 4)


class _Change(NamedTuple):
    old: Value
    new: Value
    origin: Origin

    def keeps(self, axis: int) -> bool:
        """Whether the old axis is still there, whole and in its order."""
        at, size = self.origin.axis_of(axis), self.old.shape[axis]
        if at is None:
            return False
        if not isinstance(size, int):
            return self.origin.places[axis] in (slice(None), slice(0, None))
        return self.places(axis) == range(size)

    def places(self, axis: int) -> range | None:
        """The places that are left of an old axis, if they are known."""
        at, size, entry = self.origin.axis_of(axis), self.old.shape[axis], self.origin.places[axis]
        if not isinstance(size, int) or isinstance(entry, str):
            return None
        if isinstance(entry, int):
            return range(size)[entry : entry + 1 or None]
        left = range(size)[entry]
        return left if at is not None and self.new.shape[at] == len(left) else None

    def axis_with(self, *counts: int) -> int:
        """The old axis that a list of such a length speaks of. Without one of that size, it is the last."""
        return max((axis for axis, size in enumerate(self.old.shape) if size in counts), default=self.old.rank - 1)

    def per_channel(self, numbers: list[float]) -> list[float] | None:
        """The numbers of the channels that are left, if those are known. One number stands for all channels."""
        if len(numbers) < 2 or len(numbers) not in self.old.shape:
            return numbers
        places = self.places(self.axis_with(len(numbers)))
        return None if places is None else [numbers[place] for place in places]


class AppMetadata:
    """Make one before the model's interface is changed, and call `follow` afterwards."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._before = [
            (graph, [*map(copy.copy, graph.inputs)], [*map(copy.copy, graph.outputs)]) for graph in model.graphs
        ]
        self._uses: Counter[str] = Counter()
        self._sentences: list[str] = []

    def follow(self, origins: Mapping[int, Origin]) -> list[str]:
        """Rewrite the metadata and the packed files that it names. Returns what the app should know of that."""
        self._model.metadata = [
            (name, self._followed(buffer, origins) if name == NAME else buffer) for name, buffer in self._model.metadata
        ]
        return self._sentences

    def _followed(self, buffer: Buffer, origins: Mapping[int, Origin]) -> Buffer:
        try:
            record = app_schema.read(source := Source(buffer.bytes))
        except (Corrupt, struct.error):
            self._sentences.append(f"{NAME} cannot be read, and stays as it was.")
            return buffer
        self._uses, as_it_was = Counter(app_schema.file_names(record)), app_schema.write(record)
        for subgraph, (graph, inputs, outputs) in zip(record.get("subgraphs", ()), self._before, strict=False):
            self._follow_side(subgraph, "input", inputs, graph.inputs, origins)
            self._follow_side(subgraph, "output", outputs, graph.outputs, origins)
            for name in (printable(each.get("name", "")) for each in subgraph.get("custom", ())):
                self._sentences.append(f"The custom metadata {name!r} stays as it was, and may no longer fit.")
        if (written := app_schema.write(record)) == as_it_was:
            return buffer
        if source.newer:
            raise InvalidOption(
                f"The model's {NAME} has fields newer than graphopt knows, so it cannot be made to describe another "
                "interface. Leave the interface as it is, or send the model without that metadata."
            )
        return Buffer(written)

    def _follow_side(
        self,
        subgraph: Record,
        side: str,
        before: Sequence[Value],
        after: Sequence[Value],
        origins: Mapping[int, Origin],
    ) -> None:
        if len(tensors := subgraph.get(f"{side}s", [])) != len(before) or not tensors:
            # Nothing tells which tensor each entry means.
            return
        now = {value.id: value for value in after}
        # A detector's calibration has a line for each class, although it belongs to the scores of the boxes.
        by_class = any(file.get("type") == app_schema.VALUE_LABELS for t in tensors for file in t.get("files", ()))
        kept: dict[int, list[Record]] = {}
        changes: dict[str | None, _Change] = {}
        for old, tensor in zip(before, tensors, strict=True):
            if new := now.get(old.id):
                change = changes[tensor.get("name")] = _Change(old, new, origins.get(old.id) or Origin.plain(old, new))
                self._follow_tensor(tensor, change, by_class)
                kept.setdefault(old.id, []).append(tensor)
        subgraph[f"{side}s"] = [kept[v.id].pop(0) if kept.get(v.id) else {"name": v.name} for v in after]
        if groups := subgraph.get(f"{side}_groups"):
            gone = {tensor.get("name") for tensor in tensors} - changes.keys()
            for group in groups:
                group["tensor_names"] = [name for name in group.get("tensor_names", ()) if name not in gone]
            subgraph[f"{side}_groups"] = [group for group in groups if _holds_together(group, changes)]

    def _follow_tensor(self, tensor: Record, change: _Change, by_class: bool) -> None:
        if change.origin.is_normalized:
            _take_pixels(tensor)
        elif stats := tensor.get("stats"):
            _follow_stats(stats, change)
        if not change.old.rank:
            return
        if len(names := tensor.get("dimension_names", ())) == change.old.rank:
            tensor["dimension_names"] = ["_".join(names[axis] for axis in axes) for axes in change.origin.axes]
        if content := tensor.get("content"):
            _follow_content(content, change)
        for unit in _normalizations(tensor):
            unit["options"] = {name: change.per_channel(own) for name, own in unit.get("options", {}).items()}
            if None in unit["options"].values():
                tensor["units"].remove(unit)
                self._lose("normalization", change)
        by_place = (app_schema.AXIS_LABELS,) if by_class else (app_schema.AXIS_LABELS, app_schema.AXIS_CALIBRATION)
        for file in list(tensor.get("files", ())):
            if file.get("type") in by_place and not self._follow_lines(file, change):
                tensor["files"].remove(file)
                self._lose(f"file {printable(file.get('name', ''))!r}", change)

    def _lose(self, what: str, change: _Change) -> None:
        self._sentences.append(f"{NAME} no longer gives {printable(change.new.name)!r} its {what}, which does not fit.")

    def _follow_lines(self, file: Record, change: _Change) -> bool:
        """Cut a file with a line for each place of an axis. False if no lines can be true of what is left."""
        if all(map(change.keeps, range(change.old.rank))):
            return True
        name, packed = file.get("name", ""), self._model.extras.packed_files
        content = (packed.read(name) if packed else None) or b""
        lines = content.splitlines(keepends=True)
        counts = len(lines), len(content.rstrip().splitlines())
        if change.keeps(axis := change.axis_with(*counts)):
            return True
        places = change.places(axis)
        if places is None or change.origin.axis_of(axis) is None or change.old.shape[axis] not in counts:
            return False
        if self._uses[name] > 1:
            self._uses[name] -= 1
            file["name"] = _free_name(name, {entry.filename for entry in packed.entries})
        packed = packed.with_file(file["name"], b"".join(lines[place] for place in places))
        self._model.extras = replace(self._model.extras, packed_files=packed)
        self._sentences.append(
            f"The packed file {printable(file['name'])!r} has the lines of the {len(places):,} places that "
            f"{printable(change.new.name)!r} keeps."
        )
        return True


def normalization_of(model: Model, value: Value) -> tuple[list[float], list[float]] | None:
    """The mean and the deviation that the metadata gives for an input."""
    for buffer in (buffer for name, buffer in model.metadata if name == NAME):
        with suppress(Corrupt, struct.error):
            subgraphs = app_schema.read(Source(buffer.bytes)).get("subgraphs", ())
            pairs = (
                pair
                for own, graph in zip(subgraphs, model.graphs, strict=False)
                for pair in zip(own.get("inputs", ()), graph.inputs, strict=False)
            )
            for options in (
                unit.get("options", {}) for tensor, each in pairs if each is value for unit in _normalizations(tensor)
            ):
                return options.get("mean") or [0], options.get("std") or [1]
    return None


def _normalizations(tensor: Record) -> list[Record]:
    return [unit for unit in tensor.get("units", ()) if unit.get("options_type") == app_schema.NORMALIZATION]


def _take_pixels(tensor: Record) -> None:
    for unit in _normalizations(tensor):
        unit["options"] = {"mean": [0.0], "std": [1.0]}
    if tensor.get("stats"):
        tensor["stats"] = {"min": [0.0], "max": [255.0]}


def _free_name(name: str, taken: set[str]) -> str:
    suffix = PurePosixPath(name).suffix
    names = (f"{name.removesuffix(suffix)}_{number}{suffix}" for number in itertools.count(2))
    return next(each for each in names if each not in taken)


def _holds_together(group: Record, changes: Mapping[str | None, _Change]) -> bool:
    """A group's tensors list the same objects along their leading axes, so those must have been cut alike."""
    members = [changes[name] for name in group["tensor_names"] if name in changes]
    if not members:
        return bool(group["tensor_names"])
    leading = range(min(member.old.rank for member in members))
    cuts = [[None if each.keeps(axis) else each.origin.places[axis] for axis in leading] for each in members]
    return all(cut == cuts[0] for cut in cuts)


def _follow_stats(stats: Record, change: _Change) -> None:
    """They are in the numbers that the tensor stores, where a normalization is in real ones."""
    old, new = change.old, change.new
    for name, extreme in (("min", min), ("max", max)):
        if not stats.get(name):
            continue
        stats[name] = change.per_channel(stats[name]) or [extreme(stats[name])]
        if old.same_elements(new) or new.dtype.numpy is None or any(v.quant and v.quant.per_axis for v in (old, new)):
            continue
        numbers = old.quant.real(np.array(stats[name])) if old.quant else np.array(stats[name])
        if new.quant:
            numbers = np.round(numbers / new.quant.scales[0]) + new.quant.zero_points[0]
        if new.dtype.numpy.kind in "iu":
            numbers = np.clip(numbers, np.iinfo(new.dtype.numpy).min, np.iinfo(new.dtype.numpy).max)
        stats[name] = numbers.tolist()


def _follow_content(content: Record, change: _Change) -> None:
    kind, properties, rank = content.get("properties_type"), content.get("properties", {}), change.old.rank
    span = content.get("range")
    axes = range(span.get("min", 0), span.get("max", 0) + 1) if span is not None else range(rank)
    if kind == app_schema.IMAGE:
        still_is = _follow_image(properties, change, axes)
    elif kind == app_schema.BOUNDING_BOX:
        still_is = change.keeps(axes[-1] if axes and 0 <= axes[-1] < rank else rank - 1)
    elif kind == app_schema.AUDIO:
        still_is = all(change.keeps(axis) or _is_excerpt(properties, change, axis) for axis in range(1, rank) or [0])
    else:
        still_is = True
    if not still_is:
        content.update(properties_type=app_schema.FEATURE, properties={})
    if span is None or change.origin.axes == Origin.plain(change.old, change.old).axes:
        return
    moved = [at for at, sources in enumerate(change.origin.axes) if any(axis in axes for axis in sources)]
    if axes.start >= rank:
        # The usual writer gives a detector's scores the range of its boxes, which lies behind their last axis.
        span.update(min=axes.start + change.new.rank - rank, max=axes.stop - 1 + change.new.rank - rank)
    elif moved and moved[-1] - moved[0] < len(moved):
        span.update(min=moved[0], max=moved[-1] + max(axes.stop - rank, 0))
    else:
        del content["range"]


def _is_excerpt(audio: Record, change: _Change, axis: int) -> bool:
    entry = change.origin.places[axis]
    return audio.get("channels", 0) < 2 and isinstance(entry, slice) and entry.step in (None, 1)


def _follow_image(image: Record, change: _Change, axes: range) -> bool:
    """False if these axes of the tensor no longer hold such an image."""
    shape, rank = change.old.shape, change.old.rank
    if rank < 3:
        return change.new.rank == rank
    if shape[-3] in _COLOURS and shape[-1] not in _COLOURS:
        channels, height, width = range(rank - 3, rank)
    else:
        height, width, channels = range(rank - 3, rank)
    for name, axis in (("height", height), ("width", width)):
        at, entry = change.origin.axis_of(axis), change.origin.places[axis]
        if at is None or not isinstance(entry, slice):
            return False
        if (default := image.get("default_size")) and (size := change.new.shape[at]) != shape[axis]:
            default[name] = size if isinstance(size, int) else len(range(default.get(name, 0))[entry])
    return channels not in axes or change.keeps(channels)
