import re

import pytest

from service.errors import RequirementNotMet
from tests.conftest import need_extra
from tests.graphs import int8, kinds
from tests.interface.calls import normal
from tests.interface.sources import decoder, exported
from tests.rules.test_lstm import looped, stacked
from tests.rules.test_stripes import bottleneck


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


def test_a_model_that_only_micro_loads_counts_as_run(shared, result_of):
    result = result_of(shared("person_detect").read_bytes(), target="micro", arena="least")
    assert (result.accelerator.verdict, result.findings) == ("right", [])


def test_a_shared_model_with_a_saturated_output_is_not_called_right(shared, result_of):
    report = result_of(shared("keyword_scrambled").read_bytes(), target="micro").accelerator
    assert (report.verdict, "saturated" in report.sentence, report.ops) == ("unasked", True, [])


def test_a_shared_model_that_cannot_run_is_told_why(shared, result_of):
    fault = result_of(shared("movenet_lightning_int8").read_bytes(), target="micro").accelerator.ops[0]
    assert (fault.op.kind, "uint8" in fault.reason, "int8 in place of uint8" in fault.advice) == ("CAST", True, True)


def test_a_streamed_decoder_runs(result_of):
    result = result_of(exported(decoder, 1, 12, 4, 2), target="micro", stream="input_ids:1", require="full")
    assert result.accelerator.verdict == "right"


def test_the_least_arena_has_the_same_bits_for_a_little_more_work(g, result_of):
    plain = result_of(data := g.file(bottleneck(g)), target="micro")
    assert "arena=least" in [hint.option for hint in plain.hints]
    least = result_of(data, target="micro", arena="least", require="full,verified").arena
    assert least.bytes < 0.7 * plain.arena.bytes == 0.7 * least.without_stripes
    assert least.bytes == least.tensor_bytes + least.persistent_bytes
    assert 0 < least.extra_multiply_adds <= 0.15
    assert max(least.in_use) <= least.tensor_bytes


def test_a_budget_is_met_with_the_least_work_or_refused_with_the_least_that_can_be(g, result_of):
    data = g.file(bottleneck(g))
    with pytest.raises(RequirementNotMet, match="The least that can is") as refusal:
        result_of(data, target="micro", arena="2KB")
    least = int(re.findall(r"arena=(\d+)", str(refusal.value))[-1])
    tight, loose, ample = (result_of(data, target="micro", arena=size).arena for size in (least, least * 5 // 4, "1MB"))
    assert tight.bytes <= least
    assert loose.bytes <= least * 5 // 4
    assert 0 == ample.extra_multiply_adds < loose.extra_multiply_adds <= tight.extra_multiply_adds


def test_int8_leaves_no_floats_and_other_modes_say_that_they_are_of_no_use(g, result_of):
    x = g.input(1, 16, 16, 3)
    data, samples = g.file(g.conv(g.relu(g.conv(x, 16)), 4)), {x.name: normal(16, *x.shape)}
    for mode in ("int8", "auto"):
        assert result_of(data, samples, target="micro", quantize=mode, require="full").arena.tensor_bytes < 8000
    with pytest.raises(RequirementNotMet, match="fp16 is of no use"):
        result_of(data, target="micro", quantize="fp16", require="full")


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}])
def test_fused_lstms_run(g, options, result_of):
    data = g.file(stacked(g, looped))
    result = result_of(data, {g.inputs[0].name: normal(16, *g.inputs[0].shape)}, target="micro", **options)
    assert result.accelerator.verdict == "right"
    assert "AddUnidirectionalSequenceLSTM()" in result.accelerator.op_resolver
