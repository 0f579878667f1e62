"""The modes that compress weights, and the options that go with every mode."""

import numpy as np
import pytest

from service.errors import InvalidOption, InvalidSamples, RequirementNotMet
from service.formats import tflite
from service.ir.types import DType
from service.quantization.accuracy import worst
from service.runtimes.timing import Timing
from service.targets.cpu import xnnpack
from service.verify.harness import Harness
from tests.conftest import slow
from tests.graphs import FLOAT, INT, int8, interface, kinds, run, typed
from tests.peers.old_runtime import RELEASES, error_on
from tests.quantization import models
from tests.quantization.models import layer, named, normal, tokens, true_error, weight_types

F32, F16, I8, I4, I16 = DType.FLOAT32, DType.FLOAT16, DType.INT8, DType.INT4, DType.INT16


@pytest.fixture
def out(tmp_path):
    return lambda: (tmp_path / "out.tflite").read_bytes()


@pytest.mark.parametrize(
    ("mode", "types"), [("weights", (I8, F32)), ("dynamic", (I8, F32)), ("int8", (I8, I8)), ("int16x8", (I8, I16))]
)
def test_each_mode_keeps_the_interface_and_reports_its_true_error(g, result_of, made, out, mode, types):
    network = models.convolutional(g)
    found = result_of(network, {"image": normal(16, 8, 8, 3)}, quantize=mode).quantization
    assert interface(made()) == interface(tflite.read_bytes(network))
    assert set(weight_types(made(), "CONV_2D")) == {types}
    assert (found.calibration_samples, found.test_samples) == (12, 4)
    assert "only 4 held-out samples" in found.sentence
    reported = worst(found.measures)
    fresh = true_error(network, out(), normal(3, 8, 8, 3, seed=1))
    assert fresh / 2 < reported < min(2 * fresh, 0.05)


@pytest.mark.parametrize(
    ("mode", "stored", "share", "error"),
    [("fp16", F16, 0.52, 0.002), ("weights", I8, 0.34, 0.02), ("dynamic", I8, 0.34, 0.03), ("int4", I4, 0.19, 0.2)],
)
def test_weight_modes_need_no_samples(g, result_of, made, out, mode, stored, share, error):
    network = models.perceptron(g)
    result = result_of(network, quantize=mode)
    assert weight_types(made()) == [(stored, F32)] * 4
    assert result.model.bytes < share * result.input.bytes
    assert "made-up inputs" in result.quantization.sentence
    assert [change.rule for change in result.diff.changes] == ["quantize"] * 4
    assert 1e-5 < true_error(network, out(), normal(8, 128)) < error
    [[plain]], [[delegated]] = (run(out(), [[normal(8, 128)]], xnnpack) for xnnpack in (False, True))
    np.testing.assert_allclose(plain, delegated, atol=0.05)


@pytest.mark.parametrize(("mode", "bytes_each"), [("fp16", 2), ("weights", 1), ("dynamic", 1), ("int4", 0.5)])
def test_a_tied_table_is_stored_once(g, result_of, made, mode, bytes_each):
    result_of(models.language_model(g), {"ids": tokens(16)}, quantize=mode)
    tables = {v.buffer for v in made().graphs[0].values() if v.buffer and v.shape == (models.VOCABULARY, models.WIDTH)}
    assert [len(table) for table in tables] == [bytes_each * models.VOCABULARY * models.WIDTH]


def test_samples_make_the_same_bits_far_more_accurate(g, result_of, out):
    """Without them, the outlier before the head spoils both its weights and its input."""
    network, fresh = models.language_model(g), tokens(1, seed=1)[0]

    def error(samples):
        result_of(network, samples, quantize="dynamic")
        [[want]], [[got]] = run(network, [[fresh]]), run(out(), [[fresh]], xnnpack=True)
        return np.std(want - got, 1).mean() / np.std(want, 1).mean()

    assert error({"ids": tokens(32)}) < error(None) / 3


@pytest.mark.parametrize("ids", [INT, typed("int64")])
def test_a_gathered_table_is_dequantized_only_where_it_is_read(g, result_of, made, out, ids):
    table = g.constant(normal(300, 64) * np.geomspace(0.01, 10, 300)[:, None])
    network = g.file(g.gather(table, g.input(None, None, like=ids), axis=0))
    result = result_of(network, quantize="weights")
    assert result.model.bytes < 0.3 * result.input.bytes
    assert not any(op.unpacks_weights for op in made().ops())
    assert true_error(network, out(), np.array([[0, 1, 2], [3, 4, 5]], ids.dtype.numpy)) < 0.01


def test_dynamic_leaves_no_depthwise_layer_to_the_plain_kernels(g, result_of, made):
    x = g.conv(g.input(1, 8, 8, 16), 32, size=1)
    result_of(g.file(g.depthwise_conv_2d(g.relu(x), g.weights(1, 3, 3, 32), g.weights(32))), quantize="dynamic")
    [depthwise] = (op for op in made().ops() if op.kind.name == "DEPTHWISE_CONV_2D")
    assert (depthwise.inputs[1].dtype, xnnpack.takes(depthwise)) == (F32, True)
    assert weight_types(made(), "DEPTHWISE_CONV_2D") == [(I8, F32)]


def test_weights_in_a_loop_are_compressed(g, result_of, made, out):
    def body(g, turn, x):
        return g.add(turn, 1), g.tanh(layer(g, x, 64))

    network = g.file(g.loop(lambda g, turn, x: [g.less(turn, 100)], body, 0, g.input(1, 64))[1])
    result = result_of(network, quantize="weights")
    assert result.model.bytes < 0.45 * result.input.bytes
    assert true_error(network, out(), normal(1, 64)) < 0.05


def test_a_model_that_does_not_run_is_compressed_with_a_caution(g, result_of):
    network = g.file(g.custom("Mystery", layer(g, g.input(1, 64), 64)))
    result = result_of(network, quantize="weights")
    assert result.quantization.precisions == {"weights": 1}
    assert "nothing is known of what quantizing changes" in result.cautions[0]
    with pytest.raises(InvalidOption, match="needs the model to run"):
        result_of(network, quantize="auto")


@pytest.mark.parametrize("number", [1e5, np.inf])
def test_weights_beyond_fp16_stay_float32(g, result_of, made, number):
    result_of(g.file(g.fully_connected(g.input(1, 64), np.full((8, 64), number), None)), quantize="fp16")
    assert kinds(made()) == ["FULLY_CONNECTED"]


def test_a_budget_goes_by_error_for_each_byte(g, result_of, made):
    """The table errs a little more than the layer, and is eight times as large."""
    rows = g.embedding_lookup(named(g.input(16, like=INT), "ids"), normal(512, 64) ** 3, like=FLOAT)
    network, samples = g.file(layer(g, named(rows, "table"), 64, "head")), {"ids": tokens(32)}
    free = result_of(network, samples, quantize="weights").quantization
    assert [each.name for each in free.layers] == ["table", "head"]
    budget = 1.09 * np.sqrt(0.2 * free.layers[1].error ** 2 + free.layers[0].error ** 2)
    bound = result_of(network, samples, quantize="weights", max_error=budget).quantization
    assert worst(bound.measures) <= budget
    assert {each.name: each.precision for each in bound.layers} == {"table": "weights", "head": "fp16"}


def test_precisions_are_fixed_by_pattern(g, result_of, made):
    result = result_of(models.perceptron(g), quantize="dynamic", precision=["block*:fp16", "block1/dense:float"])
    assert [stored for stored, _ in weight_types(made())] == [F16, F32, F16, I8]
    assert result.recipe.precisions == {
        "block0/dense": "fp16",
        "block1/dense": "float",
        "block2/dense": "fp16",
        "logits": "dynamic",
    }


def test_a_pattern_that_matches_nothing_is_refused_with_names(g, result_of):
    with pytest.raises(InvalidOption, match=r"matches no layer.*'block0/dense'"):
        result_of(models.perceptron(g), quantize="dynamic", precision=["blok*:fp16"])


def test_a_precision_of_weights_is_refused_for_ops_without_any(g, result_of):
    with pytest.raises(InvalidOption, match="TANH:int4 is about weights"):
        result_of(models.perceptron(g), quantize="dynamic", precision=["TANH:int4"])


def test_a_budget_that_pins_make_impossible_is_refused(g, result_of):
    with pytest.raises(RequirementNotMet, match=r"max_error=0.01 cannot be met: logits is off by"):
        result_of(models.perceptron(g), quantize="weights", precision=["block0/*:int4"], max_error=0.01)


def test_layers_with_one_long_name_are_told_apart(g, result_of):
    path = "pkg.models.Net_model/pkg.models.Attention_self/torch.nn.modules.linear.Linear_dense"
    x = g.input(1, 64)
    for turn in range(3):
        x = g.tanh(layer(g, x, 64, f"pkg.models.Net_model/pkg.ReLU_act;;{path};{turn}"))
    names = sorted(each.name for each in result_of(g.file(x), quantize="weights").quantization.layers)
    assert names == ["model/self/dense#1", "model/self/dense#2", "model/self/dense#3"]


def test_fp16_arithmetic_is_asked_for_in_the_metadata_and_measured(g, result_of, made):
    plain, half = result_of(models.perceptron(g), quantize="fp16", fp16_arithmetic=True).quantization.measures
    assert bytes(dict(made().metadata)["reduced_precision_support"].bytes) == b"fp16accfp16"
    assert (plain.fp16_arithmetic, half.fp16_arithmetic) == (False, True)
    assert 1.2 * plain.error < half.error < 0.05


def test_an_overflow_in_fp16_arithmetic_leads_the_report(g, result_of):
    network = g.file(g.sqrt(g.square(g.mul(layer(g, g.input(4, 64), 64), g.exp(g.add(g.abs(g.input(4, 1)), 8.0))))))
    assert "with fp16 arithmetic" in result_of(network, quantize="fp16", fp16_arithmetic=True).cautions[0]


@pytest.mark.parametrize("mode", ["weights", "dynamic", pytest.param("auto", marks=slow)])
@slow
def test_an_old_runtime_is_respected(g, result_of, tmp_path, mode):
    for release in RELEASES:
        result_of(models.language_model(g), {"ids": tokens(16)}, quantize=mode, runtime=release)
        assert error_on(release, tmp_path / "out.tflite") < 0.02


def test_int4_by_channels_is_right_on_the_oldest_release_that_it_names(g, result_of, made, tmp_path):
    result = result_of(models.perceptron(g), quantize="weights", precision=["*:int4_channels"])
    assert result.diff.after.oldest_runtime == "2.14.0"
    assert error_on("2.14", tmp_path / "out.tflite") < 0.05


def test_int4_names_the_runtime_that_it_needs(g, result_of):
    assert result_of(models.perceptron(g), quantize="int4").diff.after.oldest_runtime == "2.20.0"
    with pytest.raises(RequirementNotMet, match="blockwise weights"):
        result_of(models.perceptron(g), quantize="int4", runtime="2.14")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_agreement": 0.9}, "is about quantizing"),
        ({"precision": ["*:fp16"]}, "is about quantizing"),
        ({"fp16_arithmetic": True}, "is about quantizing"),
        ({"quantize": "int4", "prefer": "speed"}, "for quantize=auto"),
        ({"quantize": "auto", "prefer": "speed", "target": "gpu"}, "on the target cpu"),
        ({"quantize": "fp16", "fp16_arithmetic": True, "target": "gpu"}, "XNNPACK"),
        ({"quantize": "weights", "min_agreement": 0.9}, "no output holds any"),
    ],
)
def test_options_that_do_not_go_together(wasteful, result_of, options, words):
    with pytest.raises(InvalidOption, match=words):
        result_of(wasteful, **options)


@pytest.mark.parametrize("samples", [None, {"image": np.ones((1, 6, 6, 3))}, {"image": np.ones((8, 5, 5, 3))}])
def test_missing_or_misshapen_samples_name_the_input_and_its_shape(wasteful, result_of, samples):
    with pytest.raises(InvalidSamples, match=r"'image'.*float32\[\?,6,6,3\]"):
        result_of(wasteful, samples, quantize="int8")


def test_a_quantized_model_is_not_quantized_again(g, result_of):
    with pytest.raises(InvalidOption, match="takes a float model"):
        result_of(g.file(g.int8_conv(g.input(1, 4, 4, 2, like=int8()), 2, int8())), quantize="int8")


def test_a_slower_result_leads_the_report(g, result_of, monkeypatch):
    monkeypatch.setattr(Harness, "time", lambda *_: [Timing(1, 0), Timing(1.28, 0)])
    assert "takes 28% longer than yours" in result_of(models.perceptron(g), quantize="dynamic").cautions[-1]


@pytest.mark.parametrize("take", ["logits[-1:]", "logits[position]"])
@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "dynamic", "fp16_arithmetic": True},
        {"quantize": "int4"},
        {"quantize": "int8", "io": "quantize"},
        {"quantize": "weights", "min_agreement": 0.8},
    ],
    ids=lambda options: options["quantize"],
)
def test_take_spares_the_work_and_not_the_answers(g, result_of, made, take, options):
    samples, x = {"x": normal(16, 64, 128)}, g.add(named(g.input(64, 128), "x"), g.weights(64, 128))
    network = g.file(layer(g, g.tanh(layer(g, x, 128)), 256, "logits"))
    result = result_of(network, samples, take=[take], **options)
    cut, whole = result.quantization.measures[:2]
    assert (cut.output, cut.answers, whole.output, whole.answers) == ("logits", 0, "logits before take", 4 * 64)
    assert 0 < cut.error < 0.3
    assert [name for name, _ in made().signatures[0].outputs] == [value.name for value in made().graphs[0].outputs]
    assert len(made().graphs[0].outputs) == 1
    assert [op.output.size for op in made().ops() if op.kind.name == "FULLY_CONNECTED"] == [128, 256]


def test_the_classes_that_take_leaves_out_give_no_answers(g, result_of):
    result = result_of(models.perceptron(g), {"x": normal(16, 8, 128)}, take=["[:,:20]"], quantize="weights")
    assert [each.output for each in result.quantization.measures] == ["logits"]
