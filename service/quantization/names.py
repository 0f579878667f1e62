"""Short names that tell layers apart, and the caller's patterns for them."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from service.errors import InvalidOption
from service.ir.graph import Model, Op
from service.ir.text import printable
from service.quantization.layers import Layer
from service.quantization.precision import Precision

_LONGEST, _LOOK_AHEAD, _MOST_LISTED = 80, 3, 5
# PyTorch's exporter writes each module of a path as `package.Class_attribute`.
_CLASS = re.compile(r"^(?:\w+\.)+[A-Za-z0-9]+(?:_|$)")


def _own_name(op: Op) -> str:
    """A result that a rewrite named after its op's kind says nothing, so the next tensor's name serves."""
    first = op
    for _ in range(_LOOK_AHEAD):
        if op.output.name and not re.fullmatch(rf"{op.kind.name.lower()}_\d+", op.output.name):
            return op.output.name
        op = op.output.sole_user or op
        if not op.outputs:
            break
    return first.output.name or first.kind.name.lower()


def short_name(op: Op) -> str:
    """Converters join the names of fused ops with semicolons. The last path names the layer, or its scope."""
    name = printable(_own_name(op))
    paths = [path for path in name.split(";") if path and not path.isdigit()] or [name]
    path = paths[-1] if _CLASS.match(paths[-1].partition("/")[0]) else paths[0]
    return ("/".join(filter(None, (_CLASS.sub("", step) for step in path.split("/")))) or path)[-_LONGEST:]


def of_layers(layers: Sequence[Layer]) -> dict[Layer, str]:
    """Layers that would share a name are numbered in the order in which they run."""
    names = {layer: short_name(layer.op) for layer in layers}
    counts, taken = Counter(names.values()), set(names.values())
    turns: Counter[str] = Counter()
    for layer, name in names.items():
        while counts[name] > 1 and names[layer] in taken:
            turns[name] += 1
            names[layer] = f"{name}#{turns[name]}"
        taken.add(names[layer])
    return names


class Pins(NamedTuple):
    layers: dict[Layer, Precision]
    ops: dict[Op, Precision]
    """For ops without weights, which either compute on integers or stay float."""


def pinned(patterns: Sequence[str], model: Model, names: dict[Layer, str]) -> Pins:
    """What the option `precision` fixes. A later pattern overrules an earlier one."""
    pins = Pins({}, {})
    weighted = {reader.op for layer in names if layer.has_weights for reader in layer.readers}
    for given in patterns:
        pattern, _, precision = given.rpartition(":")
        layers = [layer for layer, name in names.items() if _fits(pattern, [each.op for each in layer.readers], name)]
        ops = [op for op in model.ops() if op.outputs and op not in weighted and _fits(pattern, [op], short_name(op))]
        if not layers and not ops:
            listed = ", ".join(repr(name) for layer, name in list(names.items())[:_MOST_LISTED])
            raise InvalidOption(f"precision={given} matches no layer or op. Layers have names such as {listed}.")
        pins.layers.update(dict.fromkeys(layers, Precision(precision)))
        pins.ops.update(dict.fromkeys(ops, Precision(precision)))
    return pins


def _fits(pattern: str, ops: Sequence[Op], short: str) -> bool:
    names = [short, *(op.kind.name for op in ops), *(op.output.name for op in ops)]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
