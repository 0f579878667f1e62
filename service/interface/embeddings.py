"""The options `pool` and `normalize`: one embedding for a whole text, of length 1."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from service.errors import InvalidOption
from service.interface.change import Adapter, Change, Run, Tensors, retyped
from service.interface.editor import Editor, as_it_was, editors
from service.interface.names import named_outputs, output_names
from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.kinds import Kind
from service.ir.origin import Origin
from service.ir.text import printable, type_text
from service.ir.types import Array, DType

_FLOAT = Value(DType.FLOAT32)
# LiteRT's L2_NORMALIZATION divides by no less.
_LEAST_LENGTH = 1e-6

_Definition = Callable[[Array, Tensors], Array]
"""What becomes of an output's real numbers, given the inputs."""


def pool(option: str, mask_name: str | None, model: Model) -> Change:
    name, _, mode = option.rpartition(":")
    made = _Made(model)
    for edit, value in _chosen(model, "pool", name, lambda each: each.rank == 3):
        if mode == "first":
            made.add(edit, value, partial(_first, edit), lambda rows, _: rows[:, 0], "It is the first position.")
            continue
        mask = _mask(edit, value, mask_name)
        counted = (
            f"the positions where {printable(model.input_names(edit.graph, mask)[0])!r} is not 0"
            if mask
            else "all positions"
        )
        made.add(edit, value, partial(_mean, edit, mask), partial(_defined_mean, mask), f"It is the mean of {counted}.")
    # Which place is left does not matter to the metadata, only that the axis is gone.
    origin = Origin.cut([slice(None), "pooled", slice(None)])
    return replace(made.change(), origins=dict.fromkeys(made.definitions, origin))


def normalize(pooled: str | None, model: Model) -> Change:
    """It is about the output that `pool` names, or else the only one of real numbers."""
    made = _Made(model)
    name, rank = (pooled.rpartition(":")[0], 2) if pooled else ("", None)
    for edit, value in _chosen(model, "normalize", name, lambda each: each.rank == (rank or each.rank) > 0):
        scaled = partial(edit.op, Kind.L2_NORMALIZATION)
        made.add(edit, value, scaled, _defined_unit, "It has length 1 along its last axis.")
    return made.change()


def _chosen(model: Model, option: str, name: str, fits: Callable[[Value], bool]) -> Iterator[tuple[Editor, Value]]:
    named = [value for _, value in named_outputs(model, option, name)] if name else None
    for edit in editors(model):
        outputs = [value for value in dict.fromkeys(edit.graph.outputs) if named is None or value in named]
        found = [
            value
            for value in outputs
            if fits(value) and value.producer and (value.dtype is DType.FLOAT32 or value.quant)
        ]
        if len(found) != 1 and outputs:
            listed = ", ".join(
                f"{printable(output_names(model, edit.graph, each)[0])!r} is {type_text(each)}" for each in outputs
            )
            wanted = "of real numbers" + ", with a batch, positions and features" * (option == "pool")
            raise InvalidOption(
                f"{option} needs one output {wanted}: {listed}. Name it, as in pool=NAME:mean, or drop the others."
            )
        yield from ((edit, value) for value in found)


def _mask(edit: Editor, rows: Value, name: str | None) -> Value | None:
    model, graph = edit.model, edit.graph
    alike = {
        value: model.input_names(graph, value)
        for value in graph.inputs
        if dims.may_be_equal(value.shape, rows.shape[:2])
    }
    found = [
        value
        for value, names in alike.items()
        if (name in names if name else any("mask" in each.lower() for each in names))
    ]
    if len(found) == 1:
        return found[0]
    if name is None and len(alike) < 2:
        return None
    listed = ", ".join(repr(printable(names[0])) for names in alike.values()) or "none"
    raise InvalidOption(
        f"pool cannot tell which input marks the padding. Give mask=NAME. Those of its shape: {listed}."
    )


def _first(edit: Editor, rows: Value) -> Value:
    return edit.squeeze(edit.strided_slice(rows, {1: slice(0, 1, 1)}), 1)


def _mean(edit: Editor, mask: Value | None, rows: Value) -> Value:
    """The weights are divided before the sum, which then cannot overflow in fp16."""
    if mask is None:
        return edit.op(Kind.MEAN, rows, edit.ints([1]))
    given = (
        mask
        if mask.dtype is DType.FLOAT32
        else edit.op(Kind.DEQUANTIZE if mask.quant else Kind.CAST, mask, like=_FLOAT)
    )
    kept = edit.op(Kind.CAST, edit.op(Kind.NOT_EQUAL, given, edit.number(0), like=Value(DType.BOOL)), like=_FLOAT)
    count = edit.op(Kind.MAXIMUM, edit.reduce(Kind.SUM, kept, [1]), edit.number(1))
    weights = edit.expand_dims(edit.op(Kind.DIV, kept, count), 2)
    return edit.op(Kind.SUM, edit.op(Kind.MUL, rows, weights), edit.ints([1]))


def _defined_mean(mask: Value | None, rows: Array, given: Tensors) -> Array:
    kept = np.ones(rows.shape[:2]) if mask is None else _real(given[mask.id], mask) != 0
    return np.asarray((rows * kept[..., None]).sum(1) / np.maximum(kept.sum(1, keepdims=True), 1))


def _defined_unit(rows: Array, _: Tensors) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), _LEAST_LENGTH))


def _real(array: Array, value: Value) -> Array:
    return value.quant.real(array) if value.quant else array


class _Made:
    """The outputs that were changed. A quantized one becomes float."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sentences: list[str] = []
        self.definitions: dict[int, tuple[Value, _Definition]] = {}

    def add(
        self, edit: Editor, value: Value, make: Callable[[Value], Value], definition: _Definition, words: str
    ) -> None:
        old, name = as_it_was(value), output_names(self._model, edit.graph, value)[0]
        edit.reform_output(
            value, lambda inner: make(edit.op(Kind.DEQUANTIZE, inner, like=_FLOAT) if inner.quant else inner)
        )
        self.definitions[value.id] = old, definition
        is_retyped = type_text(old) != type_text(value)
        opening = retyped("Output", name, old, value) if is_retyped else f"Output {printable(name)!r} has changed."
        self._sentences.append(f"{opening} {words}")

    def change(self) -> Change:
        def by_definition(run: Run) -> Run:
            def call(entry: int, given: Tensors) -> Tensors:
                outputs = run(entry, given)
                for key in self.definitions.keys() & outputs.keys():
                    old, definition = self.definitions[key]
                    outputs[key] = definition(_real(outputs[key], old), given).astype(np.float32)
                return outputs

            return call

        return Change(
            self._sentences, [Adapter("against the same step in numpy", old=by_definition)], is_same_work=False
        )
