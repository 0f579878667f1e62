"""Arithmetic, logic and activations."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from service.analysis.bounds import bounds
from service.convert.onnx import shaping
from service.convert.onnx.emit import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    absolute,
    add,
    build,
    cast,
    clip,
    div,
    equal,
    exp,
    fits_int32,
    floor_div,
    greater,
    is_count,
    less,
    log,
    maximum,
    minimum,
    mul,
    negative,
    op,
    reduced,
    sqrt,
    sub,
    tensor,
    where,
)
from service.convert.onnx.node import TRANSLATIONS, Node, translates, working_type
from service.ir import dims, shapes
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import DType


def _atan2(y: Value, x: Value | float) -> Value:
    return op(Kind.ATAN2, y, x if isinstance(x, Value) else shaping.broadcast_to(tensor(x, FLOAT), shaping.sizes(y)))


def _other_leg(x: Value) -> Value:
    return sqrt(mul(sub(1, x), add(x, 1)))


def _erf(x: Value) -> Value:
    """The rules for TensorFlow's Erf find the GELU around it, or else spell it out."""
    made = build.several(Kind.CUSTOM, [x], [x], {})
    made.custom_name = "FlexErf"
    return made.output


def _softplus(x: Value) -> Value:
    softened: Value = add(op(Kind.RELU, x), log(add(exp(negative(absolute(x))), 1)))
    return softened


def _expm1(x: Value) -> Value:
    """Unlike exp(x) - 1, it keeps its digits near zero."""
    return op(Kind.MUL, op(Kind.TANH, mul(x, 0.5)), add(exp(x), 1))


def _log1p(x: Value) -> Value:
    series = mul(x, add(mul(x, sub(div(x, 3), 0.5)), 1))
    return where(less(absolute(x), 1e-2), series, where(equal(x, np.inf), x, log(add(x, 1))))


def _asinh(x: Value) -> Value:
    return op(Kind.MUL, _sign(x), log(add(absolute(x), sqrt(add(mul(x, x), 1)))))


def _sign(x: Value) -> Value:
    return op(Kind.SUB, cast(greater(x, 0), x.dtype), cast(less(x, 0), x.dtype))


def _is_minus_infinity(x: Value) -> Value:
    """LiteRT's plain ADD and REDUCE_MAX give the least float in its place, so their operands are asked too."""
    if largest := x.made_by(Kind.REDUCE_MAX):
        return reduced(Kind.REDUCE_ALL, _is_minus_infinity(largest.input), largest.axes, largest.options["keep_dims"])
    terms = total.inputs if (total := x.made_by(Kind.ADD)) else ()
    return reduce(partial(op, Kind.LOGICAL_OR), map(_is_minus_infinity, terms), equal(x, -np.inf))


def _same(x: Value, y: Value) -> Value:
    """A size is never negative, which decides the test for -1 that PyTorch writes before each Expand."""
    if x.known is not None and y.data is not None and np.all(y.data < 0):
        parts = shaping.entries(x)
        if all(isinstance(part, int) or is_count(part) for part in parts):
            least = np.reshape([part if isinstance(part, int) else 0 for part in parts], x.known.shape)
            return tensor(least == y.data, BOOL)
    if y.data is not None and y.size == 1 and y.data == -np.inf:
        return _is_minus_infinity(x)
    return equal(*(cast(each, INT32) if each.dtype is BOOL else each for each in (x, y)))


_AS_THEY_ARE = {
    "Add": Kind.ADD,
    "Sub": Kind.SUB,
    "Mul": Kind.MUL,
    "Neg": Kind.NEG,
    "Exp": Kind.EXP,
    "Log": Kind.LOG,
    "Sqrt": Kind.SQRT,
    "Sin": Kind.SIN,
    "Cos": Kind.COS,
    "Tanh": Kind.TANH,
    "Sigmoid": Kind.LOGISTIC,
    "Floor": Kind.FLOOR,
    "Ceil": Kind.CEIL,
    "Round": Kind.ROUND,
    "HardSwish": Kind.HARD_SWISH,
    "Less": Kind.LESS,
    "LessOrEqual": Kind.LESS_EQUAL,
    "Greater": Kind.GREATER,
    "Not": Kind.LOGICAL_NOT,
    "GreaterOrEqual": Kind.GREATER_EQUAL,
    "And": Kind.LOGICAL_AND,
    "Or": Kind.LOGICAL_OR,
}
_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: partial(op, kind) for name, kind in _AS_THEY_ARE.items()},
    "Abs": absolute,
    "Acos": lambda x: _atan2(_other_leg(x), x),
    "Acosh": lambda x: log(add(x, sqrt(mul(sub(x, 1), add(x, 1))))),
    "Asin": lambda x: _atan2(x, _other_leg(x)),
    "Asinh": _asinh,
    "Atan": lambda x: _atan2(x, 1),
    "Atanh": lambda x: mul(sub(_log1p(x), _log1p(negative(x))), 0.5),
    "Cosh": lambda x: mul(add(exp(x), exp(negative(x))), 0.5),
    "Equal": _same,
    "Erf": _erf,
    "Expm1": _expm1,
    "Identity": lambda x: x,
    "IsNaN": lambda x: op(Kind.NOT_EQUAL, x, x),
    "Log1p": _log1p,
    "Max": lambda *terms: reduce(partial(op, Kind.MAXIMUM), terms),
    "Mean": lambda *terms: div(reduce(add, terms), len(terms)),
    "Min": lambda *terms: reduce(partial(op, Kind.MINIMUM), terms),
    "Reciprocal": lambda x: div(1, x),
    "Relu": lambda x: op(Kind.RELU, x) if x.dtype is FLOAT else maximum(x, 0),
    "Sign": _sign,
    "Sinh": lambda x: mul(sub(_expm1(x), _expm1(negative(x))), 0.5),
    "Softplus": _softplus,
    "Softsign": lambda x: div(x, add(absolute(x), 1)),
    "Sum": lambda *terms: reduce(add, terms),
    "Tan": lambda x: div(op(Kind.SIN, x), op(Kind.COS, x)),
    "Xor": lambda x, y: op(Kind.LOGICAL_NOT, _same(x, y)),
}


def _of_the_inputs(formula: Callable[..., Value], node: Node) -> Value:
    return formula(*node.inputs)


TRANSLATIONS.update({name: partial(_of_the_inputs, formula) for name, formula in _FORMULAS.items()})


def _truncated_remainder(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        size = op(Kind.FLOOR_MOD, absolute(x), absolute(y))
        return where(less(x, 0), negative(size), size)
    floored = op(Kind.FLOOR_MOD, x, y)
    if is_count(x) and is_count(y):
        return floored
    # The least integer has no absolute value.
    has_other_sign = where(less(x, 0), greater(floored, 0), less(floored, 0))
    return where(has_other_sign, sub(floored, y), floored)


def quotient(x: Value, y: Value) -> Value:
    """That of integers is rounded towards zero."""
    if x.dtype in (INT64, DType.UINT32) and not (fits_int32(x) and fits_int32(y)):
        return cast(_long_division(cast(x, INT64), cast(y, INT64)), x.dtype)
    # Shape inference follows a FLOOR_DIV.
    return op(Kind.FLOOR_DIV if is_count(x) and is_count(y) else Kind.DIV, x, y)


def _long_division(x: Value, y: Value) -> Value:
    """LiteRT divides no int64. Each division of floats gives 21 more bits of the quotient, so three give all."""
    left, parts = op(Kind.SUB, x, _truncated_remainder(x, y)), []
    for _ in range(3):
        parts.append(cast(op(Kind.ROUND, div(cast(left, FLOAT), cast(y, FLOAT))), INT64))
        left = sub(left, mul(parts[-1], y))
    return reduce(partial(op, Kind.ADD), parts)


@translates("Div")
def divide(node: Node) -> Value:
    return quotient(node.x, node.input(1))


@translates("Mod")
def remainder(node: Node) -> Value:
    x, y = node.x, node.input(1)
    return _truncated_remainder(x, y) if node["fmod"] else op(Kind.FLOOR_MOD, x, y)


def _by_squaring(x: Value, exponent: Value) -> Value:
    """LiteRT's POW takes no int64 and no negative exponent. Beyond 63, only the powers of 0, 1 and -1 fit."""
    if exponent.data is not None and exponent.rank == 0 and 0 < exponent.data < 64:
        return reduce(partial(op, Kind.MUL), [x] * int(exponent.data))
    bits = cast(minimum(absolute(exponent), add(op(Kind.FLOOR_MOD, exponent, 2), 62)), INT32)
    square, factors = where(less(exponent, 0), where(equal(absolute(x), 1), x, 0), x), []
    for bit in range(6):
        factors.append(where(equal(op(Kind.FLOOR_MOD, floor_div(bits, 1 << bit), 2), 1), square, 1))
        square = mul(square, square)
    return reduce(partial(op, Kind.MUL), factors)


@translates("Pow")
def power(node: Node) -> Value:
    x, exponent = node.x, node.input(1)
    if exponent.dtype.is_float and not x.dtype.is_float:
        return cast(op(Kind.POW, cast(x, FLOAT), cast(exponent, FLOAT)), x.dtype)
    if x.dtype is INT64 or (x.dtype is INT32 and bounds(exponent)[0] < 0):
        return _by_squaring(x, cast(exponent, INT64))
    return op(Kind.POW, x, cast(exponent, x.dtype))


@translates("Where")
def select(node: Node) -> Value:
    condition, yes, no = node.x, node.input(1), node.input(2)
    if condition.data is not None:
        shape = shapes.broadcast(condition.shape, yes.shape, no.shape)
        for value, is_chosen in ((yes, condition.data.all()), (no, not condition.data.any())):
            if is_chosen and value.shape == shape:
                return value
        if not yes.dtype.is_float and condition.rank == 1 and condition.shape == yes.shape == no.shape:
            # Sizes stay known one by one.
            picked = (yes if is_set else no for is_set in condition.data)
            if yes.known is not None or no.known is not None:
                return shaping.concatenate([shaping.cut(each, 0, at, at + 1) for at, each in enumerate(picked)], 0)
    return where(condition, yes, no)


@translates("Cast", "CastLike")
def convert(node: Node) -> Value:
    dtype = working_type(node["to"]) if node["to"] else node.input(1).dtype
    if node.x.data is not None:
        with np.errstate(all="ignore"):
            return build.constant(node.x.data.astype(dtype.numpy))
    if DType.UINT64 in (dtype, node.x.dtype) and dtype is not node.x.dtype:
        raise CannotBuild("LiteRT has no CAST for uint64")
    return node.shared.as_floats[node.x] if dtype is FLOAT and node.x in node.shared.as_floats else cast(node.x, dtype)


@translates("Clip")
def clamp(node: Node) -> Value:
    x = node.x
    for kind, limit in ((Kind.MAXIMUM, node.optional(1)), (Kind.MINIMUM, node.optional(2))):
        x = op(kind, x, limit) if limit else x
    return x


@translates("Dropout")
def dropout(node: Node) -> list[Value]:
    is_training = node.optional(2) and node.constant(2, "training_mode").any()
    if is_training and (node.optional(1) is None or node.constant(1, "ratio").any()):
        raise CannotBuild("it is in training mode")
    return [node.x, shaping.broadcast_to(tensor(True, BOOL), shaping.sizes(node.x))]


@translates("Elu", "Selu")
def elu(node: Node) -> Value:
    x, alpha = node.x, node["alpha"]
    y = op(Kind.ELU, x) if alpha == 1 else add(op(Kind.RELU, x), mul(op(Kind.ELU, op(Kind.MINIMUM, x, 0)), alpha))
    scaled: Value = mul(y, node.attributes.get("gamma", 1))
    return scaled


translates("Celu")(lambda node: mul(op(Kind.ELU, div(node.x, node["alpha"])), node["alpha"]))


@translates("Shrink")
def shrink(node: Node) -> Value:
    return where(greater(absolute(node.x), node["lambd"]), sub(node.x, mul(_sign(node.x), node["bias"])), 0)


translates("ThresholdedRelu")(lambda node: where(greater(node.x, node["alpha"]), node.x, 0))


@translates("Gelu")
def gelu(node: Node) -> Value:
    return op(Kind.GELU, node.x, approximate=node["approximate"] == "tanh")


@translates("HardSigmoid")
def hard_sigmoid(node: Node) -> Value:
    if math.isclose(node["alpha"], 1 / 6, rel_tol=1e-6) and node["beta"] == 0.5:
        return op(Kind.MUL, op(Kind.RELU6, add(node.x, 3)), 1 / 6)
    return clip(add(mul(node.x, node["alpha"]), node["beta"]), 0, 1)


@translates("IsInf")
def is_infinite(node: Node) -> Value:
    ends = [equal(node.x, end) for end, name in ((np.inf, "positive"), (-np.inf, "negative")) if node[f"detect_{name}"]]
    return reduce(partial(op, Kind.LOGICAL_OR), ends or [less(node.x, -np.inf)])


@translates("LeakyRelu")
def leaky_relu(node: Node) -> Value:
    return op(Kind.LEAKY_RELU, node.x, alpha=node["alpha"])


@translates("PRelu")
def prelu(node: Node) -> Value:
    x, slope = node.x, node.input(1)
    keeps_shape = dims.may_be_equal(shapes.broadcast(x.shape, slope.shape), x.shape)
    return (
        op(Kind.PRELU, x, slope)
        if x.dtype is FLOAT and x.rank <= 4 and keeps_shape
        else where(less(x, 0), mul(x, slope), x)
    )
