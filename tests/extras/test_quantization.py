import numpy as np
import pytest

from service.formats import tflite
from service.ir.types import DType
from tests.conftest import need_extra
from tests.graphs import FLOAT, int8, interface, kinds, run


@pytest.fixture(autouse=True)
def _extra():
    need_extra("quantize")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def true_error(before, after, x):
    [[want]], [[got]] = run(before, [[x]]), run(after, [[x]], xnnpack=True)
    return np.linalg.norm(want - got) / np.linalg.norm(want)


@pytest.fixture
def network(g):
    x = g.input(None, 8, 8, 3)
    x.name = "image"
    left, right = g.split(g.relu(g.conv(x, 16)), 2, 3)
    joined = g.concatenation(left, g.leaky_relu(g.conv(right, 8), alpha=0.1), axis=3)
    return g.file(g.dense(g.mean(g.depth_to_space(joined, block_size=2), [1]), 10, keep_num_dims=True))


@pytest.mark.parametrize(
    ("mode", "computes"), [("dynamic", DType.FLOAT32), ("int8", DType.INT8), ("int16x8", DType.INT16)]
)
def test_each_mode_keeps_the_interface_and_reports_its_true_error(network, result_of, made, tmp_path, mode, computes):
    found = result_of(network, {"image": normal(16, 8, 8, 3)}, quantize=mode).quantization
    assert interface(made()) == interface(tflite.read_bytes(network))
    assert {(op.output.dtype, op.inputs[1].dtype) for op in made().ops() if op.kind.name == "CONV_2D"} == {
        (computes, DType.INT8)
    }
    assert (found.calibration_samples, found.test_samples) == ((0, 16) if mode == "dynamic" else (12, 4))
    [reported] = found.errors.values()
    fresh = true_error(network, (tmp_path / "out.tflite").read_bytes(), normal(3, 8, 8, 3, seed=1))
    assert fresh / 2 < reported < min(2 * fresh, 0.05)


def test_an_integer_interface_on_request(network, result_of, made):
    result = result_of(network, {"image": normal(8, 8, 8, 3)}, quantize="int8", io="quantize")
    assert {value.dtype for value in made().graphs[0].values()} == {DType.INT8, DType.INT32}
    assert len(result.interface_changes) == 2
    assert max(result.quantization.errors.values()) < 0.05


def test_the_error_is_measured_on_samples_that_did_not_calibrate(network, result_of):
    samples = normal(8, 8, 8, 3)
    samples[1::4] *= 10
    assert max(result_of(network, {"image": samples}, quantize="int8").quantization.errors.values()) > 0.5


def test_max_error_keeps_the_worst_layer_in_float(g, result_of, made):
    x = g.input(1, 32)
    x.name = "x"
    weights = normal(32, 32)
    weights[:, 0] = 300
    gate = np.ones((32, 32), np.float32) * np.eye(32) * (np.arange(32) > 0)
    lopsided = g.fully_connected(g.tanh(g.fully_connected(x, gate * 0.3, None)), weights, None)
    lopsided.name = "lopsided"
    model, samples = g.file(g.dense(g.tanh(g.mul(lopsided, 0.2)), 16)), {"x": normal(32, 32)}
    free = result_of(model, samples, quantize="int8", disable="linear").quantization
    assert (free.layers[0].name, max(free.errors.values()) > 0.2) == ("lopsided", True)
    bound = result_of(model, samples, quantize="int8", disable="linear", max_error=0.1).quantization
    assert max(bound.errors.values()) <= 0.1
    assert [layer.name for layer in bound.layers if layer.kept_float] == ["lopsided"]
    dense = [op.inputs[1].dtype for op in made().graphs[0].schedule() if op.kind.name == "FULLY_CONNECTED"]
    assert dense == [DType.INT8, DType.FLOAT32, DType.INT8]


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
    assert max(result.quantization.errors.values()) < 0.03


@pytest.mark.parametrize("name", ["mp_face_detection_sparse", "text_sentiment_regex"])
def test_sparse_weights_metadata_and_packed_files(shared, result_of, made, name):
    original = tflite.read(shared(name))
    [value] = original.graphs[0].inputs
    samples = np.abs(normal(4, *value.shape) * 5).astype(value.dtype.numpy)
    assert result_of(shared(name).read_bytes(), {value.name: samples}, quantize="int8").quantization.quantized_layers
    assert interface(made()) == interface(original)
    assert [entry for entry, _ in made().metadata] == [entry for entry, _ in original.metadata]
    assert bool(made().extras.packed_files) == bool(original.extras.packed_files)


def test_a_float_model_gets_wholly_onto_an_npu_in_one_request(shared, result_of):
    need_extra("ethos-u")
    original = tflite.read(shared("tf_aspp"))
    [value] = original.graphs[0].inputs
    samples = {value.name: normal(4, *value.declared.shape)}
    result = result_of(shared("tf_aspp").read_bytes(), samples, quantize="int8", io="quantize", target="ethos-u")
    assert result.accelerator.figures["cpu_ops"].after == 0, result.accelerator.ops
    assert "affine_after_linear" in {change.rule for change in result.diff.changes}


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_graphs_that_the_quantizer_alone_gets_wrong(g, result_of, made, mode):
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
    assert max(found.errors.values()) < 0.1
