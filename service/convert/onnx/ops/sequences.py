"""Sequences whose lengths and positions are constant. They are lists here, and leave no trace in the graph."""

from service.convert.onnx import shaping
from service.convert.onnx.emit import INT64, tensor
from service.convert.onnx.node import Node, Tensors, translates
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.types import DType


def _sequence(items: list[Value]) -> Tensors:
    return Tensors(DType.VARIANT, items=items)


def _items(node: Node) -> list[Value]:
    if not isinstance(node.x, Tensors):
        raise CannotBuild("its sequence's length is known only at run time")
    return list(node.x.items)


def _position(node: Node, index: int, default: int) -> int:
    return int(node.constant(index, "position").item()) if node.optional(index) else default


translates("SequenceEmpty", "SequenceConstruct")(lambda node: _sequence(list(filter(None, node.inputs))))
translates("SequenceAt")(lambda node: _items(node)[_position(node, 1, 0)])
translates("SequenceLength")(lambda node: tensor(len(_items(node)), INT64))


@translates("SequenceInsert")
def insert(node: Node) -> Value:
    items = _items(node)
    items.insert(_position(node, 2, len(items)), node.input(1))
    return _sequence(items)


@translates("SequenceErase")
def erase(node: Node) -> Value:
    items = _items(node)
    del items[_position(node, 1, -1)]
    return _sequence(items)


@translates("ConcatFromSequence")
def join(node: Node) -> Value:
    return (shaping.stack if node["new_axis"] else shaping.concatenate)(_items(node), node["axis"])


@translates("SplitToSequence")
def split(node: Node) -> Value:
    given = node.optional(1)
    if given and given.rank:
        return _sequence(shaping.split(node.x, node.axis, shaping.entries(given)))
    [whole] = shaping.fixed([node.x.shape[node.axis]], "the size that it splits")
    step = int(node.constant(1, "split").item()) if given else 1
    parts = shaping.split(node.x, node.axis, [min(step, whole - start) for start in range(0, whole, step)])
    return _sequence(parts if given or node["keepdims"] else [shaping.squeeze(part, [node.axis]) for part in parts])
