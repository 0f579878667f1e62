import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from api_schemas import InspectOptions
from service.errors import InvalidOption, RequirementNotMet
from service.inspection import inspect
from service.ir.kinds import Kind
from service.ir.types import DType
from service.targets.gpu import support
from tests.conftest import ROOT, slow
from tests.graphs import FLOAT, INT, int8, run, typed
from tests.rules.test_kernels import grouped
from tests.servers import serving
from tests.soundness import SOUND, gpu_verdict, verdict

JSON = {"Accept": "application/json"}
AROUND = [(0, 0), (1, 1), (1, 1), (0, 0)]


def twice(function, x):
    return function(x, x)


def negative(g, *shape):
    return g.sub(-1.0, g.abs(g.input(*shape)))


def quantized(g, *shape):
    return g.input(*shape, like=int8(0.04, 3))


MISCOMPUTED = {
    "a constant for each row": lambda g: g.add(g.input(3, 4), g.weights(3, 1)),
    "a constant that gives the batch": lambda g: g.mul(g.input(1, 1, 5, 1), g.weights(2, 3, 1, 6)),
    "an integer constant of lower rank": lambda g: g.add(g.input(1, 6, like=INT), np.arange(6)),
    "quantized ranks": lambda g: g.mul(
        g.tanh(quantized(g, 1, 1, 8, 6), like=int8(1 / 128)),
        g.logistic(quantized(g, 1, 8, 6), like=int8(1 / 256, -128)),
        like=int8(1 / 128),
    ),
    "an even power": lambda g: g.pow(g.input(2, 6), 4.0),
    "a steep slope": lambda g: g.leaky_relu(g.input(2, 6), alpha=1.5),
    "two parts of a split": lambda g: g.sub(*g.split(g.input(1, 2, 3, 8), 2, 3)),
    "a pack of twins": lambda g: g.pack([g.input(6, 4, 1)] * 2, 1),
    "a product with itself": lambda g: twice(lambda a, b: g.batch_matmul(a, b, adj_y=True), g.input(1, 8, 12)),
    "a pad of rank 3": lambda g: g.pad(g.input(2, 4, 6), [(0, 0), (1, 2), (0, 0)]),
    "a pad of the batch": lambda g: g.pad(g.input(1, 3, 4, 2), [(2, 1), (0, 0), (0, 0), (0, 0)]),
    "a pad of integers": lambda g: g.pad(g.add(g.input(1, 2, 2, 1, like=INT), 3), AROUND),
    "a pad with infinity": lambda g: g.padv2(g.input(1, 2, 2, 3), AROUND, -np.inf),
    "a pad before a pool": lambda g: g.average_pool_2d(g.pad(g.input(1, 5, 5, 3), AROUND), padding=1),
    "dequantized weights": lambda g: g.fully_connected(
        g.input(2, 6), g.dequantize(g.int8_weights(4, 6), like=FLOAT), None
    ),
    "rows across axes": lambda g: g.fully_connected(g.input(2, 3, 6), g.weights(5, 18), None),
    "an odd transposed convolution": lambda g: g.transpose_conv(
        [1, 6, 6, 4], g.weights(4, 3, 3, 4), g.input(1, 3, 3, 4), g.weights(4), stride_h=2, stride_w=2
    ),
    "a 1x1 multiplier": lambda g: g.depthwise_conv_2d(
        g.input(1, 4, 4, 3), g.weights(1, 1, 1, 6), g.weights(6), depth_multiplier=2
    ),
    "8-bit groups": grouped,
    "a negative axis": lambda g: g.transpose(g.input(5, 6), [-1, 0]),
    "a reversed cumsum": lambda g: g.cumsum(g.input(2, 4, 6), 1, reverse=True),
    "a vector's softmax": lambda g: g.softmax(g.input(6)),
    "reversed channels": lambda g: g.reverse_v2(g.input(2, 6), [1]),
    "a table of rank 3": lambda g: g.embedding_lookup(g.input(5, like=INT), g.weights(7, 2, 3)),
    "a table beyond a buffer": lambda g: g.embedding_lookup(g.input(5, like=INT), g.weights(43690, 768)),
    "the largest of negative channels": lambda g: g.arg_max(negative(g, 3, 6), 1, like=INT, output_type=2),
    "the top of six channels": lambda g: g.several(Kind.TOPK_V2, [negative(g, 2, 6), 3], [FLOAT, INT])[1],
}


@pytest.mark.parametrize("case", MISCOMPUTED)
def test_what_the_accelerator_gets_wrong_is_right_at_the_first_attempt(gpu, g, saved, result_of, case):
    model = g.file(MISCOMPUTED[case](g))
    assert inspect(saved(model), InspectOptions(target="gpu")).accelerator.verdict in ("wrong", "fails")
    result = result_of(model, target="gpu")
    assert (result.accelerator.verdict, result.accelerator.attempts, result.verification.dropped) == ("right", 1, [])


def faulty_in_the_middle(g):
    x = g.tanh(g.dense(g.input(3, 4), 4))
    return g.file(g.exp(g.dense(g.mul(g.sin(x), g.weights(3, 1)), 2)))


def test_the_first_op_at_fault_is_named(gpu, g, saved):
    report = inspect(saved(faulty_in_the_middle(g)), InspectOptions(target="gpu")).accelerator
    assert (report.verdict, [fault.op.kind for fault in report.ops]) == ("wrong", ["MUL"])


@pytest.mark.parametrize("knows", [support.refuses, lambda op: None])
def test_repair_learns_what_no_static_rule_knows(gpu, g, result_of, change_target, knows):
    change_target("gpu", rejects=knows, refuses=knows, companion=None)
    x = g.mul(g.sin(g.input(3, 4)), g.weights(3, 1))
    report = result_of(g.file(g.log_softmax(x)), target="gpu").accelerator
    assert (report.verdict, report.attempts > 1) == ("right", True)


def with_int64_output(g):
    return g.file(g.arg_max(g.dense(g.input(None, 4), 8), 1, like=typed("int64"), output_type=DType.INT64))


def test_an_interface_in_the_way_leaves_one_op_and_advice(gpu, g, result_of):
    model = with_int64_output(g)
    (fault,) = result_of(model, target="gpu").accelerator.ops
    assert (fault.op.kind, "INT64" in fault.reason, "io=narrow" in fault.advice) == ("CAST", True, True)
    with pytest.raises(RequirementNotMet, match="io=narrow"):
        result_of(model, target="gpu", require="full")
    result = result_of(model, target="gpu", io="narrow", require="full")
    assert "int32[1], and was int64[1]" in result.interface_changes[0]


def test_flatten(gpu, g, result_of, tmp_path):
    model = g.file(g.sum(g.input(2, 3, 2, 4, 2), [3], keep_dims=True))
    assert len(result_of(model, target="gpu", io="flatten", require="full").interface_changes) == 2
    x = np.arange(96, dtype=np.float32).reshape(6, 2, 4, 2)
    assert np.array_equal(run((tmp_path / "out.tflite").read_bytes(), [[x]])[0][0], x.sum(2, keepdims=True))


def test_state_becomes_inputs_and_outputs(gpu, shared, result_of, tmp_path):
    original = shared("mww_vad_v2").read_bytes()
    result = result_of(original, target="gpu", io="state")
    assert result.accelerator.verdict == "right"
    frames = np.random.default_rng(0).integers(-128, 128, (40, 1, 3, 40), np.int8)
    new = inspect(tmp_path / "out.tflite", InspectOptions())
    fills = [int(note.split()[-5]) for note in result.interface_changes if note.startswith("Input")]
    shapes = [[int(size) for size in info.type.split("[")[1].split("]")[0].split(",")] for info in new.inputs[1:]]
    state = [np.full(shape, fill, np.int8) for shape, fill in zip(shapes, fills, strict=True)]
    for frame, (expected,) in zip(frames, run(original, [[frame] for frame in frames]), strict=True):
        ((got, *state),) = run((tmp_path / "out.tflite").read_bytes(), [[frame, *state]])
        assert np.array_equal(got, expected)


def test_overflow_in_fp16_is_placed(gpu, g, result_of):
    model = g.file(g.log(g.square(g.dense(g.mul(g.exp(g.input(2, 4)), 200.0), 4))))
    report = result_of(model, target="gpu").accelerator
    assert (report.verdict, [fault.op.kind for fault in report.fp16.overflows]) == ("right", ["SQUARE"])
    with pytest.raises(RequirementNotMet, match=r"In fp16.*numbers overflow"):
        result_of(model, target="gpu", require="full")


def test_a_mask_may_overflow_to_minus_infinity(gpu, g, result_of):
    model = g.file(g.softmax(g.add(g.input(1, 1, 4, 4), np.triu(np.full((4, 4), -1e9), 1))))
    assert result_of(model, target="gpu", require="full").accelerator.fp16.overflows == []


@pytest.mark.parametrize("like", [INT, FLOAT])
def test_a_mask_that_is_an_input_may_be_scaled_to_the_lowest_float(gpu, g, result_of, like):
    mask = g.mul(g.sub(1.0, g.cast(g.input(1, 1, 1, 8, like=like), like=FLOAT)), np.finfo(np.float32).min)
    model = g.file(g.softmax(g.add(g.input(1, 2, 8, 8), mask)))
    assert result_of(model, target="gpu", require="full").accelerator.fp16.overflows == []


@pytest.mark.parametrize(
    "graph",
    [
        lambda g: g.select_v2(np.tri(4, dtype=bool), g.input(2, 4, 4), g.input(2, 4, 4)),
        lambda g: g.batch_matmul(g.input(2, 3, 4, 5), g.weights(3, 5, 6)),
    ],
)
def test_the_forms_for_the_classic_delegate_are_right_on_the_accelerator(gpu, g, result_of, graph):
    assert result_of(g.file(graph(g)), target="gpu", require="full").accelerator.classic.verdict == "whole"


def test_scores_that_overflow_are_no_mask(gpu, g, result_of):
    model = g.file(g.softmax(g.mul(g.input(1, 2, 8, 8), 6e4)))
    assert [fault.op.kind for fault in result_of(model, target="gpu").accelerator.fp16.overflows] == ["MUL"]


def test_the_example_transformer_was_refused_and_is_whole(gpu, client):
    model = (ROOT / "examples/decoder.tflite").read_bytes()
    assert client.post("/v1/inspect?target=gpu", content=model).json()["accelerator"]["verdict"] == "partial"
    result = client.post("/v1/optimize?target=gpu&require=full,verified", content=model, headers=JSON).json()
    assert result["accelerator"]["verdict"] == "right"


def test_a_result_without_an_adapter_does_not_answer_for_one_with(gpu, wasteful, tmp_path, monkeypatch):
    def answer():
        with serving(tmp_path, workers=1) as client:
            return client.post("/v1/optimize?target=gpu", content=wasteful, headers=JSON)

    with monkeypatch.context() as patch:
        patch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
        assert answer().json()["accelerator"]["verdict"] == "unasked"
    assert answer().json()["accelerator"]["verdict"] == "right"


@pytest.mark.skipif(sys.platform != "linux", reason="only Vulkan can be switched off")
def test_the_command_says_when_it_could_not_ask(wasteful, saved, tmp_path):
    def command(*more):
        arguments = ["optimize", saved(wasteful), "-o", tmp_path / "out", "--target", "gpu", *more]
        environment = os.environ | {"VK_ICD_FILENAMES": str(tmp_path / "none.json")}
        return subprocess.run(
            [sys.executable, "-m", "service", *arguments], env=environment, capture_output=True, text=True
        )

    assert "was not asked" in command().stdout
    gate = command("--require", "full")
    assert (gate.returncode, "lavapipe" in gate.stderr) == (4, True)


def test_require_full_needs_an_accelerator(wasteful, result_of):
    with pytest.raises(InvalidOption, match="target=gpu"):
        result_of(wasteful, require="full")


@pytest.mark.parametrize("first", [0, 50])
@slow
def test_random_graphs_keep_their_results(first, tmp_path):
    verdicts = [verdict(seed, tmp_path, target="gpu") for seed in range(first, first + 50)]
    # Nothing is simplified after the last lowerings and safeguards, so a second request may save a RESHAPE.
    assert all(each == SOUND or each.startswith("optimizing again") for each in verdicts), verdicts
    assert verdicts.count(SOUND) >= 48


@pytest.mark.parametrize("first", [0, 15])
@slow
def test_random_graphs_that_are_called_right_are(gpu, first, tmp_path):
    verdicts = Counter(gpu_verdict(seed, tmp_path) for seed in range(first, first + 15))
    # An output that an activation saturates leaves the verdict open.
    assert set(verdicts) <= {"right", "partial", "unasked"}
    assert verdicts["right"] > verdicts["unasked"]
