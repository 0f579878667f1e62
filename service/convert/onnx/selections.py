"""Computing on what a model has selected, such as its detections, of which there may be none.

Some kernels stop on an empty operand. They get one with zeros in it, and their result is cut back to nothing.
"""

from collections.abc import Callable, Iterable, Mapping

from service.convert.onnx import shaping
from service.convert.onnx.emit import maximum, sub
from service.convert.onnx.node import Node
from service.convert.onnx.shaping import Size
from service.ir.graph import Value

SELECTING = ("NonZero", "NonMaxSuppression", "Compress")


def filled(x: Value, axes: Iterable[int]) -> Value:
    """With one element at least along these axes."""
    missing = {axis % x.rank: maximum(sub(1, shaping.size(x, axis)), 0) for axis in axes}
    return shaping.pad(x, [(0, missing.get(axis, 0)) for axis in range(x.rank)])


def trimmed(x: Value, sizes: Mapping[int, Size]) -> Value:
    """Unlike a slice, a gather lets shape inference see that the sizes are these."""
    for axis, size in sizes.items():
        if shaping.as_shape([size])[0] != x.shape[axis]:
            x = shaping.gather(x, shaping.iota(size), axis)
    return x


def along(node: Node, x: Value, axis: int, compute: Callable[[Value], Value]) -> Value:
    """For a computation that keeps the size of this axis."""
    if not node.follows_selection:
        return compute(x)
    return trimmed(compute(filled(x, [axis])), {axis: shaping.size(x, axis)})


def by_image(translation: Callable[[Node], Value]) -> Callable[[Node], Value]:
    """For a translation that treats each item of its first input's batch alone."""

    def guarded(node: Node) -> Value:
        return along(node, node.x, 0, lambda x: translation(node.like([x, *node.inputs[1:]], node.attributes)))

    return guarded


def multiplied(a: Value, b: Value, multiply: Callable[[Value, Value], Value]) -> Value:
    """For a product of batches of matrices. Zeros along the summed axis add nothing."""
    rank = max(a.rank, b.rank)
    left, right = ([*[1] * (rank - each.rank), *shaping.sizes(each)] for each in (a, b))
    sizes = [*map(shaping.broadcast_size, left[:-2], right[:-2]), left[-2], right[-1]]
    return trimmed(multiply(filled(a, range(a.rank)), filled(b, range(b.rank))), dict(enumerate(sizes)))
