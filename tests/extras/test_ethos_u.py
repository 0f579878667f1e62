import pytest

from service.formats import tflite
from tests.conftest import need_extra
from tests.graphs import FLOAT, int8
from tests.quantization.models import normal


@pytest.fixture(autouse=True)
def _extra():
    need_extra("ethos-u")


def figures(result, name):
    figure = result.accelerator.figures[name]
    return figure.before, figure.after


def test_an_op_that_vela_leaves_on_the_cpu_is_lowered(g, result_of):
    y = g.space_to_depth(g.int8_conv(g.input(1, 8, 8, 4, like=int8()), 8, int8(0.1)), block_size=2)
    result = result_of(g.file(y), target="ethos-u", require=["full", "verified"])
    assert figures(result, "cpu_ops") == (1, 0)
    assert figures(result, "cycles")[1] > 0
    assert "not run" in result.accelerator.sentence


def test_what_stays_on_the_cpu_is_named_and_io_moves_it(g, result_of, made):
    y = g.int8_conv(g.quantize(g.input(1, 8, 8, 4), like=int8()), 8, int8(0.1))
    model = g.file(g.dequantize(y, like=FLOAT))
    found = result_of(model, target="ethos-u", strip=True).accelerator
    assert [(fault.op.kind, "io=quantize" in fault.advice) for fault in found.ops] == [
        ("QUANTIZE", True),
        ("DEQUANTIZE", True),
    ]
    result = result_of(model, target="ethos-u", io="quantize", npu="ethos-u85-256", require="full")
    assert "ethos-u85-256" in result.accelerator.adapter
    assert len(result.interface_changes) == 2
    assert [value.quant for value in made().graphs[0].inputs + made().graphs[0].outputs] == [
        int8().quant,
        int8(0.1).quant,
    ]


@pytest.mark.parametrize("name", ["tf_wavenet_int8", "tf_vit_int8", "tf_unet_int16x8"])
def test_shared_models_leave_no_op_on_the_cpu(shared, result_of, name):
    before, after = figures(result_of(shared(name).read_bytes(), target="ethos-u"), "cpu_ops")
    assert (before != 0, after) == (True, 0)


@pytest.mark.parametrize("name", ["tf_mobilenetv3_int8", "mlperf_kws_int8", "mww_vad_v2", "einsum_16x8"])
def test_no_shared_model_gets_worse(shared, result_of, name):
    result = result_of(shared(name).read_bytes(), target="ethos-u")
    before, after = zip(figures(result, "cpu_ops"), figures(result, "cycles"), strict=True)
    assert after <= before


def test_a_float_model_gets_wholly_onto_an_npu_in_one_request(shared, result_of):
    original = tflite.read(shared("tf_aspp"))
    [value] = original.graphs[0].inputs
    samples = {value.name: normal(4, *value.declared.shape)}
    result = result_of(shared("tf_aspp").read_bytes(), samples, quantize="int8", io="quantize", target="ethos-u")
    assert result.accelerator.figures["cpu_ops"].after == 0, result.accelerator.ops
    assert "affine_after_linear" in {change.rule for change in result.diff.changes}
