"""io=nhwc: images enter and leave a model with their channels last."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from service.interface.change import Change
from service.interface.editor import Editor
from service.interface.forms import of_ends, reformed
from service.ir import shapes
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.origin import Origin
from service.ir.table import Trait

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_COLOURS = (1, 3, 4)


def channels_last(model: Model) -> Change | None:
    ends = (value for graph in model.entries() for value in graph.inputs + graph.outputs)
    images = {value for value in ends if value.rank == 4 and value.buffer is None and _has_channels_first(value)}

    def outer(value: Value) -> Value | None:
        if value not in images:
            return None
        return Value(value.dtype, tuple(value.shape[axis] for axis in _TO_LAST), value.quant)

    def transposed(edit: Editor, value: Value, like: Value) -> Value:
        return edit.transpose(value, _TO_FIRST if value in images else _TO_LAST)

    change = of_ends(
        reformed(model, outer, transposed),
        as_before=lambda array, *_: np.ascontiguousarray(array.transpose(_TO_FIRST)),
        origins={value.id: Origin.rearranged(4, ([axis] for axis in _TO_LAST)) for value in images},
    )
    return change and replace(change, sentences=[f"{each} Its channels are now last." for each in change.sentences])


def _has_channels_first(value: Value) -> bool:
    """By the ops next to it or, where those do not tell, by its sizes."""
    wanted = _TO_FIRST if value.producer else _TO_LAST
    neighbours = list(_beyond_layout_blind_ops(value))
    transposes = (op for op in neighbours if op.kind is Kind.TRANSPOSE and op.inputs[1].data is not None)
    if any(shapes.permutation(op) == wanted for op in transposes):
        return True
    is_convolved = any(op.has(Trait.WINDOWED) for op in neighbours)
    return value.shape[1] in _COLOURS and value.shape[3] not in _COLOURS and not is_convolved


def _beyond_layout_blind_ops(end: Value) -> Iterator[Op]:
    """The first ops, from an input on or from an output back, that care which axis is which."""
    values, seen = [end], set()
    for value in values:
        for op in ([value.producer] if value.producer else []) if end.producer else value.users:
            if op in seen or not op.plain:
                continue
            seen.add(op)
            if op.kind is Kind.CONCATENATION or any(map(op.has, (Trait.ELEMENTWISE, Trait.PADS, Trait.SLICES))):
                values += [each for each in (op.data_inputs if end.producer else op.outputs) if each.rank == 4]
            else:
                yield op
