"""What convolutions and pools share: their windows, and the channels-last form that LiteRT's kernels take."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from service.convert.onnx import shaping
from service.convert.onnx.node import Node
from service.ir.builder import CannotBuild
from service.ir.dims import Dim
from service.ir.graph import Value


class Window(NamedTuple):
    """Along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    is_same: bool = False
    """Whether its padding is what LiteRT calls SAME. For a dynamic size, the two widths may then be unknown."""

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    def padding_to_keep(self, size: Dim) -> int | None:
        """The total with which the result has size / stride elements, unless that depends on a dynamic size."""
        if not isinstance(size, int):
            return self.extent - 1 if self.stride == 1 else None
        return max((-(-size // self.stride) - 1) * self.stride + self.extent - size, 0)


def given(node: Node, taps: Sequence[int]) -> list[Window]:
    """As the node's attributes say, with no regard to `auto_pad`."""
    count = len(taps)
    pads, ones = node["pads"] or [0] * 2 * count, [1] * count
    return list(map(Window, taps, node["strides"] or ones, node["dilations"] or ones, pads[:count], pads[count:]))


def of(node: Node, taps: Sequence[int]) -> list[Window]:
    def padded(window: Window, size: Dim) -> Window:
        total, mode = window.padding_to_keep(size), node["auto_pad"]
        if total is None and mode == "SAME_LOWER":
            raise CannotBuild("with auto_pad=SAME_LOWER and a stride, its sizes must be fixed, which shape= may do")
        if total is None:
            return window._replace(is_same=mode == "SAME_UPPER")
        if mode in ("SAME_UPPER", "SAME_LOWER"):
            before = (total + (mode == "SAME_LOWER")) // 2
            window = window._replace(before=before, after=total - before)
        return window._replace(is_same=(window.before, window.after) == (total // 2, total - total // 2))

    return list(map(padded, given(node, taps), node.x.shape[2:]))


def padded(x: Value, windows: Sequence[Window], filler: float = 0) -> Value:
    """`x` has its channels last."""
    for window, size in zip(windows, x.shape[1:], strict=False):
        if window.is_same and window.padding_to_keep(size) is None:
            raise CannotBuild("with auto_pad and a stride, its sizes must be fixed, which shape= may do")
    return shaping.pad(x, [(0, 0), *((each.before, each.after) for each in windows), (0, 0)], filler)


def channels_last(x: Value, windows: list[Window], compute: Callable[[Value, list[Window]], Value]) -> Value:
    """Compute with the channels last, and with two spatial axes at least."""
    if len(windows) == 1:
        plane = shaping.unsqueeze(shaping.move_axis(x, 1, -1), [1])
        return shaping.move_axis(shaping.squeeze(compute(plane, [Window(is_same=True), *windows]), [1]), -1, 1)
    return shaping.move_axis(compute(shaping.move_axis(x, 1, -1), windows), -1, 1)


def strides(windows: Sequence[Window]) -> dict[str, int]:
    return {f"stride_{letter}": each.stride for letter, each in zip("whd", windows[::-1], strict=False)}
