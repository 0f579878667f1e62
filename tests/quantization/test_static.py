"""Integer activations: their ranges, and what stays float."""

import numpy as np
import pytest

from service.errors import RequirementNotMet
from service.formats import tflite
from service.ir.types import DType
from service.quantization.accuracy import worst
from service.verify.inputs.feeds import Feed, Inputs
from tests.graphs import FLOAT, int8, interface, kinds, run
from tests.quantization import models
from tests.quantization.models import layer, layer_norm, named, normal, true_error, weight_types


@pytest.fixture
def network(g):
    return models.convolutional(g)


def test_an_integer_interface_on_request(network, result_of, made):
    result = result_of(network, {"image": normal(8, 8, 8, 3)}, quantize="int8", io="quantize")
    assert {value.dtype for value in made().graphs[0].values()} == {DType.INT8, DType.INT32}
    assert len(result.interface_changes) == 2
    assert worst(result.quantization.measures) < 0.05


def test_the_error_is_measured_on_samples_that_did_not_calibrate(network, result_of):
    samples = normal(8, 8, 8, 3)
    samples[1::4] *= 10
    assert worst(result_of(network, {"image": samples}, quantize="int8").quantization.measures) > 0.5


@pytest.mark.parametrize("style", ["fake_quant", "quantize_dequantize"])
def test_carried_ranges_make_an_integer_graph_without_samples(g, result_of, made, style):
    def marked(value, limit):
        if style == "fake_quant":
            return g.fake_quant(value, min=-limit, max=limit, num_bits=8)
        return g.dequantize(g.quantize(value, like=int8(2 * limit / 255)), like=FLOAT)

    x = marked(g.input(1, 6, 6, 3), 4.0)
    branches = [marked(g.conv_2d(x, marked(g.weights(4, 3, 3, 3), 4.0), g.weights(4)), limit) for limit in (20.0, 24.0)]
    result = result_of(g.file(g.reshape(g.pack(branches, 1), [2, -1])), quantize="int8", disable="copies")
    assert kinds(made()) == ["QUANTIZE", "CONV_2D", "CONV_2D", "PACK", "RESHAPE", "DEQUANTIZE"]
    first, conv, _, pack, reshape, _ = made().graphs[0].schedule()
    assert first.output.quant.scales[0] == pytest.approx(8 / 255)
    assert (len(conv.inputs[1].quant.scales), conv.inputs[2].dtype) == (4, DType.INT32)
    assert len({value.quant for value in (*pack.inputs, reshape.output)}) == 1
    assert result.quantization.carried_ranges == 3
    assert worst(result.quantization.measures) < 0.03


@pytest.mark.parametrize("name", ["mp_face_detection_sparse", "text_sentiment_regex"])
def test_sparse_weights_metadata_and_packed_files(shared, result_of, made, name):
    original = tflite.read(shared(name))
    [value] = original.graphs[0].inputs
    samples = np.abs(normal(4, *value.shape) * 5).astype(value.dtype.numpy)
    assert result_of(shared(name).read_bytes(), {value.name: samples}, quantize="int8").quantization.quantized_layers
    assert interface(made()) == interface(original)
    assert [entry for entry, _ in made().metadata] == [entry for entry, _ in original.metadata]
    assert bool(made().extras.packed_files) == bool(original.extras.packed_files)


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_awkward_graphs(g, result_of, made, mode):
    """An output that an op reads, a repeated operand, a tensor of zeros, and a product with constant weights."""
    x = g.input(4, 8)
    x.name = "x"
    hidden, wave = g.dense(x, 8), g.sin(x)
    dead = g.add(g.abs(x), -100.0, fused_activation_function=3)
    model = g.file(
        hidden, g.tanh(hidden), g.mul(wave, wave), dead, g.batch_matmul(x, g.weights(3, 4), adj_x=True, adj_y=True)
    )
    found = result_of(model, {"x": normal(16, 4, 8)}, quantize=mode).quantization
    assert interface(made()) == interface(tflite.read_bytes(model))
    assert worst(found.measures) < 0.1


BETWEEN_LAYERS = {
    "ADD": lambda g, x: g.add(x, g.tanh(x)),
    "SUB": lambda g, x: g.sub(g.weights(8), g.logistic(x)),
    "MUL": lambda g, x: g.mul(x, g.softmax(g.tanh(x))),
    "MEAN": lambda g, x: g.mean(x, [1], keep_dims=True),
    "SUM": lambda g, x: g.sum(x, [2], keep_dims=True),
    "MAXIMUM": lambda g, x: g.maximum(x, g.tanh(x)),
    "MINIMUM": lambda g, x: g.minimum(x, g.weights(8)),
    "GELU": lambda g, x: g.gelu(x),
    "HARD_SWISH": lambda g, x: g.hard_swish(x),
    "SQUARE": lambda g, x: g.square(g.tanh(x)),
    "PAD": lambda g, x: g.max_pool_2d(g.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]])),
    "RESIZE_BILINEAR": lambda g, x: g.resize_bilinear(g.average_pool_2d(x), [9, 9]),
    "DEPTHWISE_CONV_2D": lambda g, x: g.depthwise_conv_2d(x, g.weights(1, 3, 3, 8), g.weights(8)),
    "TRANSPOSE_CONV": lambda g, x: g.transpose_conv([1, 12, 12, 8], g.weights(8, 3, 3, 8), x, stride_h=2, stride_w=2),
}


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("case", BETWEEN_LAYERS)
def test_each_op_between_two_layers(g, result_of, tmp_path, case, mode):
    first = g.conv_2d(named(g.input(1, 6, 6, 4), "x"), normal(8, 3, 3, 4) / 6, normal(8) / 4)
    network = g.file(g.conv(BETWEEN_LAYERS[case](g, first), 8))
    result = result_of(network, {"x": normal(16, 6, 6, 4)}, quantize=mode, precision=[f"*CONV_2D:{mode}"], verify=False)
    assert set(result.quantization.precisions) == {mode}
    assert true_error(network, (tmp_path / "out.tflite").read_bytes(), normal(1, 6, 6, 4, seed=1) / 2) < 0.1


def in_float(model):
    return {op.kind.name for op in model.ops() if op.output.dtype is DType.FLOAT32}


def test_a_norm_stays_float_and_keeps_its_epsilon(g, result_of, made, tmp_path):
    x = named(g.input(4, 64), "x")
    network = g.file(layer(g, layer_norm(g, g.fully_connected(x, normal(64, 64), None)), 32))
    found = result_of(network, {"x": normal(16, 4, 64)}, quantize="int8").quantization
    assert weight_types(made()) == [(DType.INT8, DType.INT8)] * 2
    assert {"MEAN", "SQUARE", "RSQRT"} <= in_float(made())
    assert "inside a norm" in found.notes[0]
    assert true_error(network, (tmp_path / "out.tflite").read_bytes(), np.zeros((4, 64), np.float32)) < 0.1


def test_a_mask_stays_float(g, result_of, made):
    scores = layer(g, named(g.input(8, 32), "x"), 32)
    network = g.file(g.softmax(g.add(scores, -1e4 * (np.arange(32) > 20))))
    found = result_of(network, {"x": normal(16, 8, 32)}, quantize="int8", disable=["linear"]).quantization
    assert {"ADD", "SOFTMAX"} <= in_float(made())
    assert worst(found.measures) < 0.05


def test_a_layer_whose_input_has_outliers_keeps_float_activations(g, result_of):
    x = named(g.input(4, 256), "x")
    spiked = g.add(g.sin(x), 200.0 * (np.arange(256) == 0))
    first = named(g.fully_connected(spiked, normal(64, 256) * (np.arange(256) > 0) / 16, None), "spiked")
    network = g.file(layer(g, g.tanh(first), 32, "calm"))
    result = result_of(network, {"x": normal(32, 4, 256)}, quantize="int8", disable=["linear"])
    assert result.recipe.precisions["spiked"] == "dynamic"
    assert result.recipe.precisions["calm"] == "int8"
    assert worst(result.quantization.measures) < 0.1


def test_an_embedding_table_is_quantized(g, result_of, made):
    result_of(models.language_model(g), {"ids": models.tokens(16)}, quantize="int8")
    assert weight_types(made(), "EMBEDDING_LOOKUP") == [(DType.INT8, DType.FLOAT32)]


def score_error(before, after):
    [[want]], [[got]] = run(before, [[normal(1, 50, 32, seed=1)]]), run(after, [[normal(1, 50, 32, seed=1)]])
    return np.linalg.norm((want - got)[..., 4:]) / np.linalg.norm(want[..., 4:])


def test_boxes_and_scores_keep_their_own_scales(g, result_of, tmp_path):
    network = models.detector(g)
    result = result_of(network, {"x": normal(16, 50, 32)}, quantize="int8", max_error=0.02)
    assert score_error(network, (tmp_path / "out.tflite").read_bytes()) < 0.02
    assert result.quantization.precisions == {"int8": 3}
    assert [each.part for each in result.quantization.measures] == ["", "[:,:,0:4]", "[:,:,4:10]"]
    assert "parts of different ranges" in result.quantization.notes[0]


def test_scores_that_one_scale_must_lose_fail_the_budget_or_lead_the_report(g, result_of):
    network, samples = models.detector(g), {"x": normal(16, 50, 32)}
    with pytest.raises(RequirementNotMet, match=r"detections\[:,:,4:10\] is off by"):
        result_of(network, samples, quantize="int8", io="quantize", max_error=0.02)
    result = result_of(network, samples, quantize="int8", io="quantize")
    assert "grossly" in result.cautions[0]
    assert "detections[:,:,4:10]" in result.cautions[0]
    assert len(result.interface_changes) == 2


def test_an_npu_without_floats_gets_its_norms_on_integers_and_is_told_so(g, result_of, made):
    network = g.file(layer(g, layer_norm(g, layer(g, named(g.input(4, 64), "x"), 64)), 32))
    result = result_of(network, {"x": normal(16, 4, 64)}, quantize="int8", io="quantize", target="ethos-u")
    assert not in_float(made())
    assert "on integers all the same" in result.quantization.notes[0]


def test_a_tensor_that_cannot_be_read_after_a_run_stops_no_calibration(shared, result_of):
    original = tflite.read(shared("dynamic_shapes"))
    inputs = Inputs(original)
    samples = {
        v.name: np.stack([inputs.array(v, Feed(seed=seed)) for seed in range(4)]) for v in original.graphs[0].inputs
    }
    assert result_of(shared("dynamic_shapes").read_bytes(), samples, quantize="int8").quantization.measures
