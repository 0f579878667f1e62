import pytest

from tests.conftest import need_extra
from tests.graphs import int8, kinds
from tests.interface.sources import decoder, exported


@pytest.fixture(autouse=True)
def _extra():
    need_extra("micro")


def arenas(result):
    figure = result.accelerator.figures["arena_bytes"]
    return figure.before, figure.after


def test_order_and_plan_shrink_the_measured_arena(g, result_of):
    x = g.input(1, 8)
    wide = [g.tanh(g.dense(x, 4000 + 16 * n)) for n in range(4)]
    result = result_of(g.file(g.add_n(*(g.dense(each, 4) for each in wide))), target="micro")
    before, after = arenas(result)
    assert (result.accelerator.verdict, result.verification.status) == ("right", "verified")
    assert after < 0.5 * before
    assert result.accelerator.op_resolver == ["AddAddN()", "AddFullyConnected()", "AddTanh()"]


def test_tflite_micro_follows_the_offline_plan(g, result_of):
    y = g.reduce_max(g.reshape(g.conv(g.input(1, 16, 16, 1), 32), [64, 128]), [1])
    result = result_of(g.file(y), target="micro", passes="plan_memory")
    before, after = arenas(result)
    assert result.accelerator.verdict == "right"
    assert after < 0.6 * before


def test_missing_kernels_are_lowered(g, result_of, made):
    results = [
        g.gelu(g.input(2, 50, like=int8(0.03)), like=int8(0.02, -100)),
        g.gelu(g.tile(g.input(2, 3), [1, 7])),
        g.fully_connected(g.input(1, 16), g.half_weights(4, 16), None),
        g.fully_connected(g.input(1, 16), g.int8_weights(4, 16), None),
    ]
    result = result_of(g.file(*results), target="micro", require="full")
    assert arenas(result)[0] is None
    assert not {"GELU", "TILE", "DEQUANTIZE"} & set(kinds(made()))


def test_an_op_without_a_kernel_is_named(g, result_of):
    found = result_of(g.file(g.atan2(g.input(3), g.input(3))), target="micro").accelerator
    assert (found.verdict, [(fault.op.kind, fault.reason) for fault in found.ops]) == (
        "fails",
        [("ATAN2", "TFLite Micro has no such op")],
    )


@pytest.mark.parametrize(
    "name",
    [
        *("tf_mobilenetv3_int8", "tf_unet_int16x8", "tf_vit_int8", "tf_wavenet_int8", "dtln_micro_int8"),
        *("micro_speech", "hello_world_int8", "mlperf_anomaly_int8", "mlperf_kws_int8", "mww_vad_v2"),
        *("person_detect", "lyra_soundstream_encoder"),
    ],
)
def test_shared_models_agree_in_no_larger_arena(shared, result_of, name):
    result = result_of(shared(name).read_bytes(), target="micro", require="full")
    before, after = arenas(result)
    assert after <= (before or after)
    assert not result.verification.dropped


def test_a_shared_model_with_a_saturated_output_is_not_called_right(shared, result_of):
    report = result_of(shared("keyword_scrambled").read_bytes(), target="micro").accelerator
    assert (report.verdict, "saturated" in report.sentence, report.ops) == ("unasked", True, [])


def test_a_shared_model_that_cannot_run_is_told_why(shared, result_of):
    fault = result_of(shared("movenet_lightning_int8").read_bytes(), target="micro").accelerator.ops[0]
    assert (fault.op.kind, "uint8" in fault.reason, "int8 in place of uint8" in fault.advice) == ("CAST", True, True)


def test_a_streamed_decoder_runs(result_of):
    result = result_of(exported(decoder, 1, 12, 4, 2), target="micro", stream="input_ids:1", require="full")
    assert result.accelerator.verdict == "right"
