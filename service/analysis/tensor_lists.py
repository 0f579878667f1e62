"""TensorFlow's tensor lists: which tensors are states of one list, and whether one dense tensor can hold it."""

from collections.abc import Iterator
from dataclasses import dataclass

from service.formats.tflite.custom_options import flex_attributes
from service.ir import dims
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.types import DType

RESERVE, FROM_TENSOR, SET_ITEM, GET_ITEM, STACK, LENGTH = (
    f"FlexTensorList{name}" for name in ("Reserve", "FromTensor", "SetItem", "GetItem", "Stack", "Length")
)
_OPERANDS = {RESERVE: 2, FROM_TENSOR: 2, SET_ITEM: 3, GET_ITEM: 3, STACK: 2, LENGTH: 1}
_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)


@dataclass(frozen=True)
class DenseList:
    states: list[Value]
    ops: list[Op]
    """The ops that make, write and read it, without the loops and branches that carry it."""
    dtype: DType
    shape: dims.Shape
    """The length, and then the shape of an item."""


def _carried_together(op: Op) -> Iterator[tuple[Value, ...]]:
    if op.custom_name == SET_ITEM:
        yield *op.inputs[:1], *op.outputs
    elif op.kind is Kind.WHILE and not op.defect:
        condition, body = op.graphs
        yield from zip(op.inputs, op.outputs, condition.inputs, body.inputs, body.outputs, strict=True)
    elif op.kind is Kind.IF and not op.defect:
        yield from zip(op.inputs[1:], *(branch.inputs for branch in op.graphs), strict=True)
        yield from zip(op.outputs, *(branch.outputs for branch in op.graphs), strict=True)


def _lists(model: Model) -> Iterator[list[Value]]:
    linked: dict[Value, list[Value]] = {
        value: [] for graph in model.graphs for value in graph.values() if value.dtype is DType.VARIANT
    }
    for group in (group for op in model.ops() for group in _carried_together(op)) if linked else ():
        for value in (value for value in group if value in linked):
            linked[value] += group
    while linked:
        states = [next(iter(linked))]
        for value in states:
            states += linked.pop(value, ())
        yield list(dict.fromkeys(states))


def _item_shapes(op: Op) -> Iterator[tuple[Value, dims.Shape]]:
    if op.custom_name == SET_ITEM:
        yield op.inputs[2], op.inputs[2].shape
    elif op.custom_name == FROM_TENSOR:
        yield op.inputs[0], op.inputs[0].shape[1:]


def _lengths(op: Op) -> Iterator[dims.Dim]:
    if op.custom_name == RESERVE:
        yield dims.unknown() if (count := op.inputs[1].data) is None else int(count.item())
    elif op.custom_name == FROM_TENSOR:
        yield from op.inputs[0].shape[:1]


def _shared(sizes: set[dims.Dim]) -> dims.Dim:
    size = next(iter(sizes))
    return size if len(sizes) == 1 and isinstance(size, int) else dims.unknown()


def _as_dense(states: list[Value]) -> DenseList | None:
    touching = dict.fromkeys(op for value in states for op in (value.producer, *value.users) if op)
    ops = [op for op in touching if op.kind not in (Kind.WHILE, Kind.IF) or op.defect]
    if any((len(op.inputs), len(op.outputs)) != (_OPERANDS.get(op.custom_name), 1) for op in ops):
        return None
    items, lengths = [each for op in ops for each in _item_shapes(op)], {n for op in ops for n in _lengths(op)}
    kinds = {(value.dtype, len(shape)) if value.ranked and not value.quant else None for value, shape in items}
    if len(kinds) != 1 or None in kinds or items[0][0].dtype not in _TYPES or not lengths:
        return None
    item = tuple(_shared(set(sizes)) for sizes in zip(*(shape for _, shape in items), strict=True))
    # Items may differ in size unless the list is stacked, and a list that may grow has no fixed length.
    is_ragged = dims.static(item) is None and {SET_ITEM, GET_ITEM} <= {op.custom_name for op in ops}
    if is_ragged or any(flex_attributes(op).get("resize_if_index_out_of_bounds") for op in ops):
        return None
    return DenseList(states, ops, items[0][0].dtype, (_shared(lengths), *item))


def dense_lists(model: Model) -> list[DenseList]:
    """The lists that stay inside the model, keep their length, and hold items of one shape."""
    outer = {value for graph in model.entries() for value in graph.inputs + graph.outputs}
    inner = (each for each in _lists(model) if outer.isdisjoint(each) and {v.dtype for v in each} == {DType.VARIANT})
    return list(filter(None, map(_as_dense, inner)))
