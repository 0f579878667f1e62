"""A few random models. `python -m tests.onnx.differential` runs any number of them."""

import pytest

from service.convert.onnx import emit
from service.convert.onnx.ops import TRANSLATIONS
from service.convert.onnx.ops.quantized import dequantize
from tests.onnx.differential import RIGHT, is_fault, verdicts


@pytest.mark.parametrize("first", [0, 20])
def test_random_models_agree_with_onnx_runtime(first):
    found = verdicts(range(first, first + 20))
    assert {seed: verdict for seed, verdict in found.items() if is_fault(verdict)} == {}
    assert list(found.values()).count(RIGHT) >= 15


def test_a_wrong_translation_is_found(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "DequantizeLinear", lambda node: emit.mul(dequantize(node), 2))
    assert "of the translation is off by" in verdicts([9])[9]
