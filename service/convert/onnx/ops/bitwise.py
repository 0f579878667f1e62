"""Bitwise ops by arithmetic, since LiteRT has no AND or OR, and gained its XOR late."""

from collections.abc import Callable
from functools import partial

import numpy as np

from service.convert.onnx.emit import INT32, add, cast, fits_int32, less, minimum, mul, op, sub, tensor
from service.convert.onnx.node import TRANSLATIONS, Node, translates
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind


def _narrow(x: Value) -> Value:
    if x.dtype.bits >= INT32.bits and not fits_int32(x):
        raise CannotBuild(f"LiteRT cannot take {x.dtype.label} apart into bits")
    return cast(x, INT32)


def _both(x: Value, y: Value, bits: int) -> Value:
    """The AND, bit by bit. A constant's zeros need no work."""
    x, y = (y, x) if x.data is not None else (x, y)
    wanted = -1 if y.data is None else int(np.bitwise_or.reduce(y.data, None))
    total: Value = mul(mul(cast(less(x, 0), INT32), cast(less(y, 0), INT32)), -(1 << min(bits, 31)))
    for weight in (1 << at for at in range(min(bits, 31)) if wanted >> at & 1):
        first, second = (op(Kind.FLOOR_MOD, op(Kind.FLOOR_DIV, each, weight), 2) for each in (x, y))
        total = add(total, mul(first, mul(second, weight)))
    return total


def _bitwise(from_and: Callable[[Value, Value, Value], Value], node: Node) -> Value:
    x, y = _narrow(node.x), _narrow(node.input(1))
    return cast(from_and(x, y, _both(x, y, node.x.dtype.bits)), node.x.dtype)


TRANSLATIONS["BitwiseAnd"] = partial(_bitwise, lambda x, y, both: both)
TRANSLATIONS["BitwiseOr"] = partial(_bitwise, lambda x, y, both: add(sub(x, both), y))
TRANSLATIONS["BitwiseXor"] = partial(_bitwise, lambda x, y, both: add(sub(x, both), sub(y, both)))


@translates("BitwiseNot")
def inverted(node: Node) -> Value:
    return op(Kind.SUB, tensor(~np.zeros((), node.x.dtype.numpy), node.x.dtype), node.x)


@translates("BitShift")
def shifted(node: Node) -> Value:
    bits = node.x.dtype.bits
    if bits >= INT32.bits or not node.x.dtype.label.startswith("u"):
        raise CannotBuild("only uint8 and uint16 can be shifted")
    x, powers = _narrow(node.x), 1 << np.arange(bits + 1)
    steps = minimum(_narrow(node.input(1)), bits)
    if node["direction"] == "RIGHT":
        return cast(op(Kind.FLOOR_DIV, x, op(Kind.GATHER, tensor(powers), steps)), node.x.dtype)
    kept = op(Kind.FLOOR_MOD, x, op(Kind.GATHER, tensor(powers[::-1]), steps))
    return cast(mul(kept, op(Kind.GATHER, tensor(powers), steps)), node.x.dtype)
