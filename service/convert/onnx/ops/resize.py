"""Resize: LiteRT's own op where it samples at the same places, and else gathers or a product for each axis."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from service.convert.onnx import selections, shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    LARGEST_INT32,
    add,
    cast,
    clip,
    div,
    equal,
    greater,
    maximum,
    mul,
    op,
    sub,
    tensor,
    where,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.ops.products import dense
from service.convert.onnx.shaping import Size, iota, move_axis, scalar
from service.ir import shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Array

_OPTIONS: dict[str, dict[str, bool]] = {
    "asymmetric": {},
    "half_pixel": {"half_pixel_centers": True},
    "align_corners": {"align_corners": True},
}
_ROUNDS_UP_ABOVE = {"floor": 1.0, "ceil": 0.0, "round_prefer_floor": 0.5 + 1e-6, "round_prefer_ceil": 0.5 - 1e-6}
"""The fractions of a place. ONNX Runtime takes what is so near to a half for a tie."""
_COORDINATES = "coordinate_transformation_mode"


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float

    def places(self, mode: str, dtype: type[np.floating] = np.float64) -> Array:
        """Where each new element lies among the old ones."""
        steps: Array = np.arange(self.new, dtype=dtype)
        scale = float(dtype(self.scale))
        if mode == "align_corners" or (mode == "pytorch_half_pixel" and self.new == 1):
            return np.asarray(steps * (self.old - 1) / max(self.new - 1, 1))
        if mode in ("asymmetric", "tf_half_pixel_for_nn"):
            return (steps + 0.5 * (mode != "asymmetric")) / scale
        if "half_pixel" not in mode:
            raise CannotBuild(f"LiteRT has no form of {mode}")
        shift = (self.old - self.new / scale) / 2 if mode == "half_pixel_symmetric" else 0
        return shift + (steps + 0.5) / scale - 0.5

    def nearest(self, mode: str, rounding: str) -> Array:
        """In float32, as on ONNX Runtime. Where a place lies on a border, its last bit picks the element."""
        below, fraction = np.divmod(self.places(mode, np.float32), 1)
        return np.asarray(np.clip(below + (fraction > _ROUNDS_UP_ABOVE[rounding]), 0, self.old - 1), np.int32)

    def nearest_on_litert(self, mode: str) -> Array:
        """Its kernel multiplies by the inverse of the scale, which rounds otherwise."""
        ends = int(mode == "align_corners" and self.new > 1)
        inverse = np.float32(self.old - ends) / np.float32(self.new - ends)
        places = (np.arange(self.new, dtype=np.float32) + 0.5 * (mode == "half_pixel")) * inverse
        return np.asarray(places.astype(float) + 0.5 * (mode == "align_corners"), np.int32).clip(max=self.old - 1)

    def is_sampled_by(self, node: Node, mode: str) -> bool:
        """Whether LiteRT's op, in this mode, gives what the node does."""
        if node["mode"] == "nearest":
            wanted = self.nearest(node[_COORDINATES], node["nearest_mode"])
            return self.new % self.old == 0 and np.array_equal(self.nearest_on_litert(mode), wanted)
        native = self._replace(scale=self.new / self.old)
        is_plain = node["mode"] == "linear" and not (node["antialias"] and self.scale < 1)
        return is_plain and np.allclose(native.places(mode), self.places(node[_COORDINATES]))

    def matrix(self, node: Node) -> Array:
        """The weight of each old element in each new one."""
        stretch = min(self.scale, 1) if node["antialias"] else 1
        reach, places = int(np.ceil(2 / stretch)), self.places(node[_COORDINATES])[:, None]
        taps = np.floor(places).astype(int) + np.arange(1 - reach, reach + 1)
        far, a = np.abs(taps - places) * stretch, node["cubic_coeff_a"]
        inner, outer = ((a + 2) * far - a - 3) * far**2 + 1, a * (((far - 5) * far + 8) * far - 4)
        cubic = np.select([far <= 1, far < 2], [inner, outer])
        weights = cubic if node["mode"] == "cubic" else np.maximum(1 - far, 0)
        weights = weights * ((taps >= 0) & (taps < self.old)) if node["exclude_outside"] else weights
        found = np.zeros((self.new, self.old))
        rows = np.arange(self.new)[:, None]
        np.add.at(found, (rows, np.clip(taps, 0, self.old - 1)), weights / weights.sum(1, keepdims=True))
        return found


class _Target(NamedTuple):
    size: Size
    scale: float | None
    """The one that the node gives."""


def _targets(node: Node) -> dict[int, _Target]:
    """For each axis that changes."""
    x = node.x
    axes = [shapes.from_front(axis, x.rank) for axis in node["axes"] or range(x.rank)]
    old = [shaping.size(x, axis) for axis in axes]
    new: list[Size]
    scales: list[float | None]
    if (listed := node.optional(3)) and listed.size:
        new, scales = shaping.entries(listed), [None] * len(axes)
        if (policy := node["keep_aspect_ratio_policy"]) in ("not_larger", "not_smaller"):
            ratios = np.divide(shaping.fixed(new, "its sizes"), numbers := shaping.fixed(old, "its sizes"))
            scale = float(ratios.min() if policy == "not_larger" else ratios.max())
            new, scales = [int(scale * size + 0.5) for size in numbers], [scale] * len(axes)
    else:
        scales = list(given := node.constant(2, "scales").tolist())
        new = list(map(_scaled, old, given))
    return {
        axis: _Target(size, scale)
        for axis, size, scale in zip(axes, new, scales, strict=True)
        if scale != 1 and (scale or shaping.as_shape([size])[0] != x.shape[axis])
    }


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    grown: Size = mul(size, int(scale)) if scale == int(scale) else cast(mul(cast(size, FLOAT), scale), INT32)
    return grown


def _is_image(x: Value, targets: Mapping[int, _Target]) -> bool:
    return x.rank in (3, 4) and x.dtype is FLOAT and min(targets, default=0) > 1


def _natively(node: Node, x: Value, targets: Mapping[int, _Target], mode: str) -> Value:
    new = [targets[axis].size if axis in targets else shaping.size(x, axis) for axis in range(2, x.rank)]
    plane = move_axis(x, 1, -1) if x.rank == 4 else shaping.unsqueeze(move_axis(x, 1, -1), [1])
    kind, parts = Kind.RESIZE_NEAREST_NEIGHBOR if node["mode"] == "nearest" else Kind.RESIZE_BILINEAR, [1, *new][-2:]

    def resized(images: Value) -> Value:
        shape = (images.shape[0], *shaping.as_shape(parts), images.shape[3])
        return op(kind, images, shaping.vector(parts), dtype=None, shape=shape, **_OPTIONS[mode])

    y = selections.along(node, plane, 0, resized)
    return move_axis(y if x.rank == 4 else shaping.squeeze(y, [1]), -1, 1)


def _native_mode(node: Node, targets: Mapping[int, _Target]) -> str | None:
    """The mode in which LiteRT's op does the work at every size. It takes its scales from the sizes."""
    mode, scales = node[_COORDINATES].removeprefix("pytorch_"), [each.scale for each in targets.values()]
    if any(scale and scale != int(scale) for scale in scales):
        return None
    if node["mode"] == "linear" and mode in _OPTIONS and not node["antialias"]:
        return str(mode)
    if (node["mode"], mode, node["nearest_mode"]) != ("nearest", "asymmetric", "floor") or not all(scales):
        return None
    # It multiplies by the inverse of the scale. Where that is rounded down, it must keep off the elements' borders.
    is_rounded_down = any(scale and float(np.float32(1 / scale)) < 1 / scale for scale in scales)
    return "half_pixel" if is_rounded_down else "asymmetric"


def _computed_places(mode: str, old_size: Size, target: _Target) -> Value:
    """As `_Axis.places`, at run time."""
    old, new, steps = (cast(each, FLOAT) for each in (scalar(old_size), scalar(target.size), iota(target.size)))
    scale = target.scale or div(new, old)
    if mode == "align_corners":
        return op(Kind.DIV, mul(steps, sub(old, 1)), maximum(sub(new, 1), 1))
    if mode == "asymmetric":
        return op(Kind.DIV, steps, scale)
    if mode not in ("half_pixel", "pytorch_half_pixel"):
        raise CannotBuild(f"with {mode}, its sizes must be fixed, which shape= may do")
    places = op(Kind.SUB, div(add(steps, 0.5), scale), 0.5)
    return places if mode == "half_pixel" else where(equal(new, 1), 0, places)


def _gathered(node: Node, x: Value, axis: int, target: _Target) -> Value:
    """One axis resized, at sizes that are known only at run time."""
    if node["mode"] == "cubic" or node["antialias"]:
        raise CannotBuild("in this mode its sizes must be fixed, which shape= may do")
    last = cast(scalar(sub(shaping.size(x, axis), 1)), FLOAT)
    places = clip(_computed_places(node[_COORDINATES], shaping.size(x, axis), target), 0, last)

    def at(whole: Value) -> Value:
        return shaping.gather(x, cast(whole, INT32), axis)

    below = op(Kind.FLOOR, places)
    fraction = sub(places, below)
    if node["mode"] != "nearest":
        first = at(below)
        return op(Kind.ADD, first, mul(sub(at(op(Kind.CEIL, places)), first), shaping.along(fraction, axis, x.rank)))
    if node["nearest_mode"] == "floor":
        return at(below)
    return at(add(below, cast(greater(fraction, _ROUNDS_UP_ABOVE[node["nearest_mode"]]), FLOAT)))


def _at_any_size(node: Node, x: Value, targets: Mapping[int, _Target]) -> Value:
    mode = _native_mode(node, targets) if _is_image(x, targets) else None
    if mode is None:
        # With the channels last, a gather copies whole pixels.
        y = move_axis(x, 1, -1) if _is_image(x, targets) else x
        for axis, target in targets.items():
            y = _gathered(node, y, axis - _is_image(x, targets), target)
        return move_axis(y, -1, 1) if _is_image(x, targets) else y
    for axis, target in targets.items():
        if target.scale is None and node[_COORDINATES] == "pytorch_half_pixel":
            # In this mode a single element is the first, not the middle one.
            [stop] = shaping.entries(where(equal(target.size, 1), 1, LARGEST_INT32, INT32))
            x = shaping.cut(x, axis, 0, stop)
    return _natively(node, x, targets, mode)


def _at_fixed_sizes(node: Node, x: Value, targets: Mapping[int, _Target]) -> Value:
    axes = {}
    for axis, (size, scale) in targets.items():
        old, new = shaping.fixed([x.shape[axis], size], "its sizes")
        axes[axis] = _Axis(old, new, scale or new / old)
    for mode in _OPTIONS if _is_image(x, targets) else ():
        if all(each.is_sampled_by(node, mode) for each in axes.values()):
            return _natively(node, x, targets, mode)
    for axis, each in axes.items():
        if node["mode"] == "nearest":
            x = shaping.gather(x, each.nearest(node[_COORDINATES], node["nearest_mode"]), axis)
        else:
            x = move_axis(dense(move_axis(x, axis, -1), tensor(each.matrix(node), FLOAT)), -1, axis)
    return x


@translates("Resize")
def resize(node: Node) -> Value:
    x, targets = node.x if node["mode"] == "nearest" else cast(node.x, FLOAT), _targets(node)
    # The batch and the channels go apart, so that LiteRT's op can still do the other axes.
    for axes in (range(2), range(2, x.rank)):
        if own := {axis: targets[axis] for axis in axes if axis in targets}:
            is_fixed = all(isinstance(x.shape[axis], int) and isinstance(size, int) for axis, (size, _) in own.items())
            x = (_at_fixed_sizes if is_fixed else _at_any_size)(node, x, own)
    return cast(x, node.x.dtype)
