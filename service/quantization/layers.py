"""Layers, their short names, and the caller's patterns for them.

A layer is one float constant with the ops that read it, so tied weights get one precision.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import is_float
from service.errors import InvalidOption
from service.ir import dims
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.text import printable
from service.ir.types import Array
from service.quantization.precision import BLOCK, FOUR_BITS, STATIC, Precision

# A constant with fewer elements would save fewer bytes than the op that unpacks it takes.
LEAST_HALVED = 256
_LEAST_ROUNDED = 2048
LARGEST_HALF = float(np.finfo(np.float16).max)
# XNNPACK leaves a depthwise convolution with float inputs and int8 weights to the plain kernels.
_HYBRID = (Kind.FULLY_CONNECTED, Kind.CONV_2D)
_OF_WEIGHTS_ALONE = (*FOUR_BITS, Precision.DYNAMIC, Precision.WEIGHTS)
_LONGEST, _LOOK_AHEAD, _MOST_LISTED = 80, 3, 5
# PyTorch's exporter writes each module of a path as `package.Class_attribute`.
_CLASS = re.compile(r"^(?:\w+\.)+[A-Za-z0-9]+(?:_|$)")


class Role(Enum):
    PRODUCT = auto()
    """The constant is the weights of a convolution or a matrix product."""
    TABLE = auto()
    OPERAND = auto()
    """It is any other constant, such as position embeddings."""


class Reader(NamedTuple):
    op: Op
    operand: int
    role: Role

    @property
    def constant(self) -> Value:
        return self.op.inputs[self.operand]

    @property
    def axis(self) -> int:
        """The axis of the constant along which scales may differ."""
        op, shape = self.op, dims.example(self.constant.shape)
        if self.role is Role.PRODUCT:
            is_layer = op.has(Trait.LINEAR)
            return linear_layers.channel_axis(op) if is_layer else len(shape) - 1 - bool(op.options["adj_y"])
        return 0 if self.role is Role.TABLE else next((at for at, size in enumerate(shape[:-1]) if size > 1), 0)


@dataclass(frozen=True, eq=False)
class Layer:
    readers: tuple[Reader, ...]

    @property
    def op(self) -> Op:
        """The first op that reads the constant."""
        return self.readers[0].op

    @property
    def constant(self) -> Value:
        return self.readers[0].constant

    @property
    def axis(self) -> int:
        return self.readers[0].axis

    @property
    def has_weights(self) -> bool:
        return self.readers[0].role is not Role.OPERAND

    @property
    def products(self) -> list[Op]:
        return [reader.op for reader in self.readers if reader.role is Role.PRODUCT]

    @property
    def channels(self) -> int:
        return dims.example(self.constant.shape)[self.axis]

    @property
    def depth(self) -> int:
        return self.constant.size // self.channels

    @property
    def matrix(self) -> Array:
        """The constant with a row for each channel."""
        assert self.constant.data is not None
        return np.moveaxis(self.constant.data, self.axis, 0).reshape(self.channels, self.depth)

    def shaped(self, matrix: Array) -> Array:
        """An array like `matrix`, in the constant's own shape."""
        others = [size for axis, size in enumerate(dims.example(self.constant.shape)) if axis != self.axis]
        return np.moveaxis(matrix.reshape(self.channels, *others), 0, self.axis)

    @cached_property
    def largest(self) -> float:
        return largest(self.constant)

    @property
    def is_exact_in_fp16(self) -> bool:
        """It is, if the caller's model stores it so."""
        return self.largest <= LARGEST_HALF and np.array_equal(self.matrix.astype(np.float16), self.matrix)

    def can_have(self, precision: Precision) -> bool:
        """Whether LiteRT has kernels for the layer in this precision."""
        kinds = {reader.op.kind for reader in self.readers}
        if precision is Precision.FLOAT or not np.isfinite(self.largest):
            return precision is Precision.FLOAT
        if precision is Precision.FP16:
            return self.constant.size >= LEAST_HALVED and self.largest <= LARGEST_HALF
        if not self.has_weights:
            return precision is Precision.WEIGHTS and self.constant.size >= _LEAST_ROUNDED and self.depth >= BLOCK
        if precision is Precision.WEIGHTS:
            return self.constant.size >= LEAST_HALVED
        if not all(map(_has_constant_bias, self.products)):
            return False
        if precision in STATIC:
            return Kind.CONV_3D not in kinds
        if precision is Precision.DYNAMIC:
            return all(op.kind in _HYBRID and not linear_layers.is_grouped(op) for op in self.products)
        if precision is Precision.INT4_CHANNELS:
            is_even = dims.example(self.constant.shape)[-1] % 2 == 0
            return (
                kinds <= {*_HYBRID, Kind.EMBEDDING_LOOKUP}
                and is_even
                and not any(map(linear_layers.is_grouped, self.products))
            )
        is_matrix = kinds <= {Kind.FULLY_CONNECTED, Kind.EMBEDDING_LOOKUP} and self.constant.rank == 2
        return is_matrix and self.depth % BLOCK == 0 and self.largest <= LARGEST_HALF


Plan = Mapping[Layer, Precision]


def largest(value: Value) -> float:
    assert value.data is not None
    return float(np.maximum(value.data.max(initial=0), -value.data.min(initial=0)))


def _has_constant_bias(op: Op) -> bool:
    bias = linear_layers.bias_operand(op) if op.has(Trait.LINEAR) else None
    return bias is None or bias.data is not None


def _role(op: Op, operand: int) -> Role | None:
    """None for a bias, which goes with its layer's weights."""
    if op.has(Trait.LINEAR) or op.kind is Kind.BATCH_MATMUL:
        if operand == 1 and not op.options["weights_format"]:
            return Role.PRODUCT
        return Role.OPERAND if op.inputs[operand] is op.input else None
    takes_rows = op.kind is Kind.GATHER and not op.axis and not op.options["batch_dims"]
    return Role.TABLE if op.kind is Kind.EMBEDDING_LOOKUP or (takes_rows and op.input.rank > 1) else Role.OPERAND


def _can_be_rebuilt(op: Op) -> bool:
    return op.plain and not op.graphs and op.spec.shape is not None and op.kind is not Kind.QUANTIZE


def of_model(model: Model) -> list[Layer]:
    """The layers in the order of their first ops."""
    found: dict[object, list[Reader]] = {}
    for op in (op for graph in model.graphs for op in graph.schedule() if _can_be_rebuilt(op)):
        for operand, value in enumerate(op.inputs):
            is_weights = is_float(value) and value.data is not None and value.size and value.rank
            if not is_weights or (role := _role(op, operand)) is None:
                continue
            is_worthwhile = (
                value.size >= LEAST_HALVED and not value.is_output and all(map(_can_be_rebuilt, value.users))
            )
            if role is not Role.OPERAND or is_worthwhile:
                reader = Reader(op, operand, role)
                found.setdefault((value.buffer, value.shape, reader.axis, role is Role.OPERAND), []).append(reader)
    return [Layer(tuple(readers)) for readers in found.values()]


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


def layer_names(layers: Sequence[Layer]) -> dict[Layer, str]:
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


def pins_of(patterns: Sequence[str], model: Model, names: dict[Layer, str]) -> Pins:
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
        if not layers and precision in _OF_WEIGHTS_ALONE:
            raise InvalidOption(
                f"precision={given} is about weights, and the ops that it matches have none. They can be int8, "
                "int16x8 or float."
            )
        pins.layers.update(dict.fromkeys(layers, Precision(precision)))
        pins.ops.update(dict.fromkeys(ops, Precision(precision)))
    return pins


def _fits(pattern: str, ops: Sequence[Op], short: str) -> bool:
    names = [short, *(op.kind.name for op in ops), *(op.output.name for op in ops)]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
