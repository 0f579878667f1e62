import struct

import pytest

from service.formats import tflite
from service.rules.lower.flex_windows import flex_convolution, flex_patches, flex_pool, mediapipe_convolution
from tests import flex
from tests.flex import custom_op, flex_op
from tests.graphs import random_inputs, run, typed

_CASES = {flex_convolution: flex.CONVOLUTION, flex_pool: flex.POOL, flex_patches: flex.PATCHES}


@pytest.mark.parametrize(
    ("rule", "case"), [pytest.param(rule, case, id=case.name) for rule, cases in _CASES.items() for case in cases]
)
def test_a_flex_op_becomes_builtin_ops(rule, case):
    flex.assert_translated(rule, case)


def test_options_that_are_no_node(g):
    x = g.input(1, 4, 4, 2)
    assert "NodeDef" in g.refusal(flex_convolution, custom_op(g, "FlexConv2D", [x, g.weights(1, 1, 2, 2)], x, b"?"))


def test_a_pool_across_channels(g):
    x = g.input(1, 2, 2, 2, 4)
    pooled = flex_op(g, "MaxPool3D", [x], x, ksize=[1, 1, 1, 1, 2], strides=[1] * 5, padding="SAME")
    assert "channels" in g.refusal(flex_pool, pooled)


def test_patches_of_an_image_of_any_size(g):
    x, ones = g.input(1, None, 4, 2), [1] * 4
    patches = flex_op(g, "ExtractImagePatches", [x], x, ksizes=ones, strides=ones, rates=ones, padding="SAME")
    assert "dynamic" in g.refusal(flex_patches, patches)


def upsampled(g, padding, taps, size):
    operands = [g.input(1, 5, 5, 3), g.weights(2, taps, taps, 3), g.weights(2)]
    options = struct.pack("<3i", padding, 2, 2)
    return custom_op(g, "Convolution2DTransposeBias", operands, typed("float32", 1, size, size, 2), options)


@pytest.mark.parametrize(("padding", "taps", "size"), [(1, 2, 9), (1, 3, 9), (2, 3, 11)])
def test_mediapipe_convolution_agrees_with_its_definition(g, result_of, made, padding, taps, size):
    result = result_of(g.file(upsampled(g, padding, taps, size)), custom_ops="builtin", require=["verified"])
    assert result.diff.changes[0].rule == mediapipe_convolution.name
    assert not made().custom_ops()


def test_mediapipe_convolution_agrees_with_xnnpack_on_a_real_model(shared):
    data = shared("mp_selfie_segmentation").read_bytes()
    inputs = random_inputs(tflite.read_bytes(data), 0)
    expected = run(data, [inputs], xnnpack=True)[0][0]
    flex.translated(mediapipe_convolution, data, inputs, expected, 2e-4, replaces_registered_ops=True)


def test_an_op_that_the_app_registers_stays_unless_asked(g):
    assert "registers" in g.refusal(mediapipe_convolution, upsampled(g, 2, 3, 11))
