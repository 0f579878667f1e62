"""Models that ONNX Runtime's own quantizer made."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from service.ir.kinds import Kind
from service.ir.types import DType
from tests.graphs import kinds
from tests.onnx.models import assert_agrees, model, normal

RESIDUAL = model(
    """(float[1, 3, 8, 8] image) => (float[1, 5] scores) {
        wide = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, first, bias)
        active = Relu (wide)
        mixed = Conv <pads = [1, 1, 1, 1], group = 8> (active, second)
        joined = Add (mixed, active)
        small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (joined)
        mean = GlobalAveragePool (small)
        flat = Flatten (mean)
        scores = Gemm (flat, last, shift)
    }""",
    first=normal(8, 3, 3, 3),
    bias=normal(8),
    second=normal(8, 1, 3, 3),
    last=normal(8, 5),
    shift=normal(5),
)
IMAGES = normal(8, 1, 3, 8, 8)


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter(IMAGES)

    def get_next(self):
        return next(({"image": each} for each in self.left), None)


@pytest.fixture
def quantized(tmp_path):
    def made(**settings):
        path = tmp_path / "quantized.onnx"
        quantization.quantize_static(onnx.load_model_from_string(RESIDUAL), path, Images(), **settings)
        return path.read_bytes()

    return made


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activation_type", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_pairs_of_quantize_and_dequantize_become_an_integer_graph(
    quantized, result_of, made, tmp_path, activation_type, per_channel
):
    data = quantized(activation_type=activation_type, per_channel=per_channel)
    result_of(data, {"image": IMAGES}, require="verified")
    assert [kinds(made()).count(name) for name in ("QUANTIZE", "DEQUANTIZE")] == [1, 1]
    computing = [op for op in made().ops() if op.kind not in (Kind.DEQUANTIZE, Kind.TRANSPOSE)]
    assert {op.output.dtype for op in computing} == {DType.INT8}
    assert_agrees(data, (tmp_path / "out.tflite").read_bytes(), *map(list, IMAGES[:, None]), within=0.03)


def test_weights_with_a_zero_point_stay_in_a_float_layer(quantized, result_of, tmp_path):
    unsigned = quantization.QuantType.QUInt8
    data = quantized(activation_type=unsigned, weight_type=unsigned)
    result_of(data, {"image": IMAGES})
    assert_agrees(data, (tmp_path / "out.tflite").read_bytes(), *map(list, IMAGES[:, None]), within=0.03)


def test_an_integer_interface_keeps_its_type(result_of, tmp_path):
    data = model(
        """(uint8[1, 2, 4, 4] x) => (uint8[1, 3, 4, 4] y) {
            y = QLinearConv (x, step, middle, w, step, zero, large_step, middle)
        }""",
        step=0.02,
        large_step=0.1,
        middle=np.uint8(120),
        zero=np.int8(0),
        w=np.int8(normal(3, 2, 1, 1) * 40),
    )
    result_of(data)
    pixels = np.uint8(np.arange(32).reshape(1, 2, 4, 4) * 8)
    assert_agrees(data, (tmp_path / "out.tflite").read_bytes(), [pixels], within=1 / 128)
