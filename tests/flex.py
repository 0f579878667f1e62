"""Flex ops for tests, and the cases that are held both against numpy and against TensorFlow itself."""

from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from service.formats import tflite
from service.formats.tflite import custom_options
from service.formats.tflite.extras import OpExtras
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Buffer, DType
from service.verify.checks.definitions import DEFINITIONS
from tests.graphs import GraphMaker, kinds, rewritten, run

_FIELDS = {str: "s", bool: "b", int: "i"}


def custom_op(g, name, operands, like, options=b""):
    output = g.unchecked(Kind.CUSTOM, operands, like, name)
    output.producer.extras = OpExtras(Kind.CUSTOM.value, custom_options=Buffer(options))
    return output


def flex_op(g, name, operands, like, **attributes):
    def value(given):
        if isinstance(given, list):
            return {"list": {"i": given}}
        return {_FIELDS[type(given)]: given.encode() if isinstance(given, str) else given}

    entries = [{"key": key.encode(), "value": value(given)} for key, given in attributes.items()]
    node = custom_options._node_type()(attr=entries).SerializeToString()
    # TensorFlow stores the node's bytes as a string, and the Python builder takes only text for one.
    blank = "~" * len(node)
    options = bytes(flexbuffers.Dumps([name, blank])).replace(blank.encode(), node, 1)
    return custom_op(g, f"Flex{name}", operands, like, options)


class Case(NamedTuple):
    """One op. An operand that is a tuple is an input of that shape, and any other is a constant."""

    name: str
    operands: list
    attributes: dict = {}  # noqa: RUF012

    def arrays(self):
        random = np.random.default_rng(0)
        drawn = (3 * random.standard_normal(each) if isinstance(each, tuple) else each for each in self.operands)
        return [GraphMaker().constant(each).data for each in drawn]

    def inputs(self):
        return [array for array, each in zip(self.arrays(), self.operands, strict=True) if isinstance(each, tuple)]

    def expected(self):
        g = GraphMaker()
        op = flex_op(g, self.name, self.arrays(), Value(DType.FLOAT32), **self.attributes).producer
        return np.asarray(DEFINITIONS[op.custom_name](op, *self.arrays()))

    def file(self):
        g = GraphMaker()
        operands = [g.input(*each) if isinstance(each, tuple) else each for each in self.operands]
        return g.file(flex_op(g, self.name, operands, Value(DType.FLOAT32, self.expected().shape), **self.attributes))


def translated(rules, data, inputs, expected, tolerance=2e-5, **context):
    """The kinds of ops after the rules, once both of LiteRT's sets of kernels have given the expected output."""
    model, journal = rewritten(data, rules, **context)
    assert not model.custom_ops(), [*journal.warnings, *(miss.reason for miss in journal.near_misses.values())]
    for xnnpack in (False, True):
        outputs = run(tflite.write_bytes(model), [inputs], xnnpack)
        assert isinstance(outputs, list), outputs
        np.testing.assert_allclose(outputs[0][0], expected, rtol=1e-5, atol=tolerance)
        assert outputs[0][0].shape == expected.shape
    return kinds(model)


def assert_translated(rule, case):
    translated(rule, case.file(), case.inputs(), case.expected())


def _filters(*shape):
    return np.random.default_rng(1).standard_normal(shape) / 3


def _window(strides, padding="SAME", **more):
    return {"strides": strides, "padding": padding, **more}


_HIGH = (2, 3, 2, 1, 2, 3, 2)
ARITHMETIC = [
    *(Case(name, [_HIGH, (3, 2, 1, 1, 1, 2)]) for name in ("AddV2", "Sub", "Mul", "Maximum", "Minimum")),
    Case("RealDiv", [_HIGH, 3.0]),
    Case("BiasAdd", [(2, 3, 4, 5), [1.0, 2.0, 3.0]], {"data_format": "NCHW"}),
    Case("BiasAdd", [(2, 4, 3), [1.0, 2.0, 3.0]]),
    Case("ClipByValue", [(4, 5), -1.0, 2.0]),
]
MOVEMENT = [
    Case("Transpose", [_HIGH, [6, 4, 2, 0, 5, 3, 1]]),
    Case("Slice", [_HIGH, [1, 0, 0, 0, 1, 1, 0], [1, 2, -1, 1, 1, 2, 1]]),
    Case("Pad", [(2, 1, 2, 2, 1, 2), [[0, 1], [0, 0], [1, 0], [0, 0], [2, 1], [1, 0]]]),
    Case("ConcatV2", [_HIGH, _HIGH, -2]),
    Case("StridedSlice", [_HIGH, [0, 2, 0], [1, 0, 2], [1, -1, 1]], {"end_mask": 2, "shrink_axis_mask": 1}),
    Case("StridedSlice", [_HIGH, [0, 0, 1], [0, 0, 2], [1, 1, 1]], {"ellipsis_mask": 1, "new_axis_mask": 2}),
]
ROLL = [Case("Roll", [(2, 5, 4), [2, -1], [1, -1]]), Case("Roll", [_HIGH, 4, 5]), Case("Roll", [(3, 2), 3, 0])]
FUNCTIONS = [Case(name, [(40, 9)]) for name in ("Erf", "Softsign", "Softplus", "Selu")]
BAND = [Case("MatrixBandPart", [(2, 4, 5), lower, upper]) for lower, upper in ((-1, 0), (1, 2))]
SCATTER = [
    Case("TensorScatterAdd", [(4, 3), [[1], [3], [1]], (3, 3)]),
    Case("TensorScatterUpdate", [(4, 3, 2), [[1, 2], [3, 0]], (2, 2)]),
]
CONVOLUTION = [
    Case("Conv2D", [(1, 7, 6, 4), _filters(3, 2, 2, 6)], _window([1, 2, 1, 1])),
    Case("Conv2D", [(2, 3, 7, 8), _filters(2, 3, 3, 4)], _window([1, 1, 1, 2], "VALID", data_format="NCHW")),
    Case("Conv2D", [(1, 7, 6, 2), _filters(3, 3, 2, 2)], _window([1] * 4, dilations=[1, 2, 1, 1])),
    Case(
        "Conv2D",
        [(1, 5, 5, 2), _filters(3, 3, 2, 2)],
        _window([1] * 4, "EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 3, 0, 0]),
    ),
    Case("DepthwiseConv2dNative", [(1, 7, 6, 3), _filters(3, 3, 3, 2)], _window([1, 2, 2, 1])),
]
POOL = [
    Case(name, [(2, 5, 6, 7, 3)], _window([1, 2, 1, 2, 1], padding, ksize=[1, 3, 2, 3, 1]))
    for name in ("MaxPool3D", "AvgPool3D")
    for padding in ("SAME", "VALID")
]
PATCHES = [
    Case("ExtractImagePatches", [(2, 7, 8, 3)], _window([1, 2, 1, 1], padding, ksizes=[1, 3, 2, 1], rates=[1, 1, 2, 1]))
    for padding in ("SAME", "VALID")
]
CASES = [*ARITHMETIC, *MOVEMENT, *ROLL, *FUNCTIONS, *BAND, *SCATTER, *CONVOLUTION, *POOL, *PATCHES]
