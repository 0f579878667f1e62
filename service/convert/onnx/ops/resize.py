"""Resize: LiteRT's own op where it samples at the same places, and else a gather or a product for each axis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import FLOAT, INT32, LARGEST_INT32, cast, equal, mul, op, tensor, where
from service.convert.onnx.node import Node, translates
from service.convert.onnx.ops.products import dense
from service.convert.onnx.shaping import Size, move_axis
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
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}
_COORDINATES = "coordinate_transformation_mode"


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float

    def places(self, mode: str) -> Array:
        """Where each new element lies among the old ones."""
        steps = np.arange(self.new, dtype=np.float64)
        if mode == "align_corners" or (mode == "pytorch_half_pixel" and self.new == 1):
            return steps * (self.old - 1) / max(self.new - 1, 1)
        if mode in ("asymmetric", "tf_half_pixel_for_nn"):
            return (steps + 0.5 * (mode != "asymmetric")) / self.scale
        if "half_pixel" not in mode:
            raise CannotBuild(f"LiteRT has no form of {mode}")
        shift = (self.old - self.new / self.scale) / 2 if mode == "half_pixel_symmetric" else 0
        return shift + (steps + 0.5) / self.scale - 0.5

    def nearest(self, mode: str, rounding: str) -> Array:
        return np.asarray(np.clip(_ROUNDINGS[rounding](np.round(self.places(mode), 9)), 0, self.old - 1), np.int32)

    def is_sampled_by(self, node: Node, mode: str) -> bool:
        """Whether LiteRT's op, in this mode, gives what the node does."""
        native = self._replace(scale=self.new / self.old)
        if node["mode"] == "nearest":
            rounding = "floor" if mode == "asymmetric" else "round_prefer_ceil"
            wanted = self.nearest(node[_COORDINATES], node["nearest_mode"])
            return self.new % self.old == 0 and np.array_equal(native.nearest(mode, rounding), wanted)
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


def _targets(node: Node) -> dict[int, tuple[Size, float | None]]:
    """Each axis that changes, with its new size and the scale that the node gives for it."""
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
        axis: (size, scale)
        for axis, size, scale in zip(axes, new, scales, strict=True)
        if scale != 1 and (scale or shaping.as_shape([size])[0] != x.shape[axis])
    }


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    if scale != int(scale):
        raise CannotBuild("unless its scales are whole, its sizes must be fixed, which shape= may do")
    grown: Size = mul(size, int(scale))
    return grown


def _natively(node: Node, x: Value, new: list[Size], mode: str) -> Value:
    """`new` has the sizes of the spatial axes, which are one or two."""
    plane = move_axis(x, 1, -1) if x.rank == 4 else shaping.unsqueeze(move_axis(x, 1, -1), [1])
    kind, parts = Kind.RESIZE_NEAREST_NEIGHBOR if node["mode"] == "nearest" else Kind.RESIZE_BILINEAR, [1, *new][-2:]
    shape = (plane.shape[0], *shaping.as_shape(parts), plane.shape[3])
    y = op(kind, plane, shaping.vector(parts), dtype=None, shape=shape, **_OPTIONS[mode])
    return move_axis(y if x.rank == 4 else shaping.squeeze(y, [1]), -1, 1)


def _native_mode(node: Node) -> str:
    """For dynamic sizes, where the places cannot be compared."""
    mode = node[_COORDINATES].removeprefix("pytorch_")
    if node["mode"] == "linear" and mode in _OPTIONS and not node["antialias"]:
        return str(mode)
    if (node["mode"], mode, node["nearest_mode"]) == ("nearest", "asymmetric", "floor"):
        return "asymmetric"
    raise CannotBuild("in this mode its sizes must be fixed, which shape= may do")


@translates("Resize")
def resize(node: Node) -> Value:
    x, targets = node.x if node["mode"] == "nearest" else cast(node.x, FLOAT), _targets(node)
    # Sizes that come from a shape list the batch and the channels too, as they are.
    is_kept = {axis: isinstance(size, Value) and size.known is not None for axis, (size, _) in targets.items()}
    targets = {axis: each for axis, each in targets.items() if axis > 1 or not is_kept[axis]}
    spatial = [targets[axis][0] if axis in targets else shaping.size(x, axis) for axis in range(2, x.rank)]
    is_image = x.rank in (3, 4) and x.dtype is FLOAT and min(targets, default=0) > 1
    if is_image and not all(isinstance(size, int) for size in (*spatial, *x.shape[2:])):
        for axis, (size, scale) in targets.items():
            if scale is None and node[_COORDINATES] == "pytorch_half_pixel":
                # In this mode a single element is the first, not the middle one.
                [stop] = shaping.entries(where(equal(size, 1), 1, LARGEST_INT32, INT32))
                x = shaping.cut(x, axis, 0, stop)
        return cast(_natively(node, x, spatial, _native_mode(node)), node.x.dtype)
    axes = {}
    for axis, (size, scale) in targets.items():
        old, new = shaping.fixed([x.shape[axis], size], "its sizes")
        axes[axis] = _Axis(old, new, scale or new / old)
    for mode in _OPTIONS if is_image else ():
        if all(each.is_sampled_by(node, mode) for each in axes.values()):
            return cast(_natively(node, x, spatial, mode), node.x.dtype)
    for axis, each in axes.items():
        if node["mode"] == "nearest":
            x = shaping.gather(x, each.nearest(node[_COORDINATES], node["nearest_mode"]), axis)
        else:
            x = move_axis(dense(move_axis(x, axis, -1), tensor(each.matrix(node), FLOAT)), -1, axis)
    return cast(x, node.x.dtype)
