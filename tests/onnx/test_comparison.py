"""What the comparison with ONNX Runtime sees, and what it lets pass."""

import numpy as np
import onnx
import pytest

from service.convert.onnx import unsigned
from service.convert.onnx.ops import TRANSLATIONS
from service.errors import CannotConvert
from tests.onnx.models import model, on_onnx_runtime


def codes(result):
    return [each.code for each in result.findings]


def test_a_translation_that_is_wrong_at_unequal_sizes_is_refused(result_of, monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "Transpose", TRANSLATIONS["Identity"])
    data = model(
        """(float[N, M] x) => (int64[2] y) {
            turned = Transpose (x)
            y = Shape (turned)
        }"""
    )
    with pytest.raises(CannotConvert, match=r"for inputs of \[\d+,\d+\].* is the Shape 'y'"):
        result_of(data)


def test_another_answer_for_a_constant_input_is_a_caution(result_of, monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "Greater", TRANSLATIONS["GreaterOrEqual"])
    data = model(
        """(float[6] x) => (float[1] y) {
            above = Greater (x, level)
            chosen = Compress (x, above)
            y = ReduceSum (chosen)
        }""",
        level=1.0,
    )
    result = result_of(data)
    assert "conversion-gap" in codes(result)
    assert "for ones in inputs of [6]" in result.conversion.gap


def test_a_model_that_magnifies_rounding_is_not_refused(result_of, monkeypatch):
    # For small numbers these two differ by no more than rounding might.
    monkeypatch.setitem(TRANSLATIONS, "Sin", TRANSLATIONS["Tanh"])
    data = model(
        """(float[4, 64] x) => (float[4, 64] y) {
            bounded = Tanh (x)
            small = Mul (bounded, factor)
            sine = Sin (small)
            y = Sub (sine, small)
        }""",
        factor=0.01,
    )
    result = result_of(data)
    assert "conversion-uncompared" in codes(result)
    assert "Each node agrees on its own, and the Sub 'y' magnifies" in result.conversion.sentence


@pytest.mark.parametrize("source", [np.uint8, np.int8])
def test_unsigned_products_give_the_same_numbers(source):
    name, random = np.dtype(source).name, np.random.default_rng(0)
    data = model(
        f"""({name}[3, 16] x) => ({name}[3, 4] y, int32[3, 4] sums) {{
            y = QLinearMatMul (x, scale, zero, weights, scale, none, wide, zero)
            sums = MatMulInteger (x, weights)
        }}""",
        scale=0.1,
        wide=2.0,
        zero=source(3),
        none=np.int8(0),
        weights=random.integers(-60, 60, (16, 4)).astype(np.int8),
    )
    shifted = onnx.load_model_from_string(data)
    unsigned.make_unsigned(shifted)
    types = {
        each.name: each.type.tensor_type.elem_type
        for each in onnx.shape_inference.infer_shapes(shifted).graph.value_info
    }
    products = [node for node in shifted.graph.node if "MatMul" in node.op_type]
    assert [types[node.input[3 if node.op_type == "QLinearMatMul" else 1]] for node in products] == [
        onnx.TensorProto.UINT8
    ] * 2
    inputs = [random.integers(np.iinfo(source).min, np.iinfo(source).max, (3, 16)).astype(source)]
    for want, got in zip(
        on_onnx_runtime(data, inputs), on_onnx_runtime(shifted.SerializeToString(), inputs), strict=True
    ):
        np.testing.assert_array_equal(got, want)


def test_scores_near_zero_are_not_held_against_onnx_runtime_s_rough_sigmoid(result_of):
    data = model("(float[64] x) => (float[64] y) { a = Tanh (x) b = Sub (a, far) y = Sigmoid (b) }", far=np.float32(16))
    assert result_of(data).conversion.largest_error < 1e-4
