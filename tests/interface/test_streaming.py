"""The options `stream` and `chunk`, called as an app would and held against the original."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from service import sandbox
from service.errors import InvalidOption
from service.formats import tflite
from service.ir.kinds import Kind
from service.ir.types import Padding
from service.runtimes.gpu import GPU_FLOAT32
from service.runtimes.litert import warm_up
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from tests.conftest import ROOT
from tests.graphs import FLOAT, INT, MEMORY_BYTES, SECONDS, GraphMaker, int8
from tests.interface import sources
from tests.interface.calls import called, close, normal
from tests.interface.sources import exported
from tests.interface.test_recurrent import bidirectional_lstm, sequence_lstm

LENGTH = 12
VALID = {"padding": Padding.VALID}


def streamed(path, arrays, chunks):
    """The outputs, joined along axis 1, or why LiteRT fails. Inputs that stream have their time on axis 1."""
    model = tflite.read(path)
    names = [name for each in model.signatures for name, _ in each.inputs if not name.startswith("state_")]
    feed = dict(zip(dict.fromkeys(names), arrays, strict=True))

    def run():
        interpreter, states, parts, at = warm_up().Interpreter(str(path)), {}, [], 0
        if "start" in interpreter.get_signature_list():
            start = interpreter.get_signature_runner("start")
            states = start(**{name: feed[name] for name in start.get_input_details()})
        for chunk in chunks:
            step, given = interpreter.get_signature_runner(f"step_{chunk}"), {}
            for name, wanted in step.get_input_details().items():
                if name in feed:
                    given[name] = feed[name].take(range(at, at + chunk), 1, mode="wrap")
                else:
                    given[name] = states.get(name, np.zeros(wanted["shape"], wanted["dtype"]))
            outputs, at = step(**given), at + chunk
            states = {name: outputs.pop(name) for name in given if name not in feed}
            parts.append(outputs.values())
        return [np.concatenate(each, 1) for each in zip(*parts, strict=True)]

    outcome = Runner(MEMORY_BYTES).call("streaming", run, SECONDS)
    return outcome.value if isinstance(outcome, sandbox.Done) else outcome.reason


def tokens(batch=1):
    ids = np.random.default_rng(0).integers(0, 16, (batch, LENGTH), np.int32)
    return [ids, (np.arange(LENGTH) != np.full((batch, 1), 4)).astype(np.int32)]


def frames(g, like=FLOAT):
    return g.input(1, LENGTH, 3, 2, like=like)


def before(g, x, count, behind=0):
    return g.pad(x, [[0, 0], [count, behind], [0, 0], [0, 0]])


def conv(g, x, taps, **options):
    return g.conv_2d(x, g.weights(2, taps, 1, 2), g.weights(2), **VALID | options)


def part(g, x, start, count):
    return g.slice(x, [0, start, 0, 0], [1, count, *x.shape[2:]])


def attention(g, x, masked, keys=None):
    x = g.reshape(x, [1, LENGTH, 6])
    keys = x if keys is None else keys
    return g.batch_matmul(masked(g.batch_matmul(x, g.dense(keys, 6, keep_num_dims=True), adj_y=True)), keys)


def added_mask(g, number, allowed=None):
    allowed = np.tri(LENGTH) if allowed is None else allowed
    return lambda scores: g.softmax(g.add(scores, np.where(allowed, 0.0, number)))


def spelt_softmax(g, scores):
    masked = g.select_v2(np.tri(LENGTH, dtype=bool), scores, -1e9)
    powers = g.exp(g.sub(masked, g.reduce_max(masked, [2], keep_dims=True)))
    return g.div(powers, g.sum(powers, [2], keep_dims=True))


def upsampled(g, x):
    wide = g.transpose_conv([1, 2 * LENGTH + 3, 3, 2], g.weights(2, 5, 1, 2), x, stride_h=2, **VALID)
    return part(g, wide, 0, 2 * LENGTH)


CAUSAL = {
    "dilated": lambda g, x: g.add(x, conv(g, before(g, x, 8), 3, dilation_h_factor=4)),
    "padded on both sides and cut": lambda g, x: part(
        g, conv(g, before(g, x, 6, 6), 3, dilation_h_factor=3), 0, LENGTH
    ),
    "padded once for two": lambda g, x: conv(g, g.tanh(conv(g, before(g, x, 3), 2)), 3),
    "padded along another axis too": lambda g, x: g.conv(g.pad(x, [[0, 0], [2, 0], [1, 1], [0, 0]]), 2, **VALID),
    "strided and resized": lambda g, x: g.resize_nearest_neighbor(conv(g, before(g, x, 1), 3, stride_h=2), [LENGTH, 3]),
    "transposed": upsampled,
    "shifted": lambda g, x: g.sub(x, part(g, g.concatenation(np.full((1, 1, 3, 2), 0.5), x, axis=1), 0, LENGTH)),
    "pooled": lambda g, x: g.max_pool_2d(g.padv2(x, [[0, 0], [2, 0], [0, 0], [0, 0]], -9.0), **VALID),
    "summed": lambda g, x: g.div(g.cumsum(x, 1, exclusive=True), np.arange(1.0, LENGTH + 1).reshape(-1, 1, 1)),
    "mask of -1e4": lambda g, x: attention(g, x, added_mask(g, -1e4)),
    "sliding window": lambda g, x: attention(g, x, added_mask(g, -np.inf, np.tri(LENGTH) - np.tri(LENGTH, k=-3))),
    "softmax in steps": lambda g, x: attention(g, x, lambda scores: spelt_softmax(g, scores)),
    "linear attention": lambda g, x: attention(g, x, lambda scores: g.mul(scores, np.tri(LENGTH))),
}
LOOKS_AHEAD = {
    "CONV_2D": lambda g, x: g.conv(x, 2),
    "CONV_2D ": lambda g, x: conv(g, before(g, x, 1, 1), 3),
    "SLICE": lambda g, x: part(g, before(g, x, 0, 1), 1, LENGTH),
    "MEAN": lambda g, x: g.sub(x, g.mean(x, [1], keep_dims=True)),
    "CUMSUM": lambda g, x: g.cumsum(x, 1, reverse=True),
    "REVERSE_V2": lambda g, x: g.reverse_v2(x, [1]),
    "SOFTMAX": lambda g, x: attention(g, x, g.softmax),
    "SOFTMAX ": lambda g, x: attention(g, x, added_mask(g, -1e9, np.tri(LENGTH, k=1))),
    "SOFTMAX  ": lambda g, x: attention(g, x, added_mask(g, -20.0)),
    "BATCH_MATMUL": lambda g, x: attention(g, x, g.logistic),
}


@pytest.mark.parametrize("case", CAUSAL)
def test_a_causal_graph_gives_the_same_in_steps(g, case, result_of, saved, tmp_path):
    data = g.file(CAUSAL[case](g, frames(g)))
    result, x = result_of(data, stream="1", chunk=[2, 4]), normal(1, LENGTH, 3, 2)
    assert result.verification.status == "verified"
    assert close(streamed(tmp_path / "out.tflite", [x], [4, 2, 4, 2]), called(saved(data), x), 1e-3)


@pytest.mark.parametrize("case", LOOKS_AHEAD)
def test_the_op_that_looks_ahead_is_named(g, case, result_of):
    with pytest.raises(InvalidOption, match=f"the {case.strip()} that makes .* ahead"):
        result_of(g.file(LOOKS_AHEAD[case](g, frames(g))), stream="1")


@pytest.mark.parametrize("seed", range(12))
def test_random_stacks_of_causal_layers(seed, result_of, saved, tmp_path):
    g = GraphMaker(seed)
    x = frames(g)
    for case in g.random.choice([name for name in CAUSAL if name not in ("transposed", "pooled")], 3):
        x = g.tanh(g.reshape(CAUSAL[case](g, x), x.shape))
    result_of(data := g.file(x), stream="1", chunk=[2, 6], verify=False)
    x = normal(*x.shape)
    assert close(streamed(tmp_path / "out.tflite", [x], [2, 6, 2, 2]), called(saved(data), x), 1e-2)


@pytest.mark.parametrize(("batch", "heads", "groups"), [(1, 2, 2), (1, 4, 2), (3, 4, 1)])
def test_keys_and_values_are_cached_before_their_heads_are_repeated(batch, heads, groups, result_of, saved, tmp_path):
    data = exported(sources.decoder, batch, LENGTH, heads, groups)
    found = result_of(data, stream="input_ids:1", chunk=[1, 5]).stream
    assert found.state_bytes == 4 * (1 + batch * LENGTH + 2 * batch * groups * LENGTH * 4)
    assert (found.longest, found.inputs, found.start_inputs) == (LENGTH, ["input_ids", "attention_mask"], None)
    assert [step.signature for step in found.steps if step.ms] == ["step_1", "step_5"]
    assert close(streamed(tmp_path / "out.tflite", tokens(batch), [5, 1, 1, 5]), called(saved(data), *tokens(batch)))


def test_a_step_past_the_end_fails(result_of, tmp_path):
    result_of(exported(sources.decoder, 1, LENGTH), stream="input_ids:1", chunk=[1, 5])
    for chunks in ([5, 5, 5], [5, 5, 1, 1, 1]):
        assert "out of bounds" in streamed(tmp_path / "out.tflite", tokens(), chunks)


def test_windows_set_the_sequence_no_end(g, result_of, saved, tmp_path):
    def network(g, length):
        x = g.input(1, length, 3, 2)
        return [g.add(conv(g, before(g, x, 2), 3), np.ones((length, 1, 2)))]

    assert result_of(exported(network, LENGTH), stream="1", chunk=[5]).stream.longest is None
    x = normal(1, 30, 3, 2)
    assert close(streamed(tmp_path / "out.tflite", [x], [5] * 6), called(saved(exported(network, 30)), x))


def test_start_gives_a_quantized_window_its_zero_point(g, result_of, saved, tmp_path):
    x = g.pad(frames(g, int8(0.05, -40)), [[0, 0], [2, 0], [1, 1], [0, 0]])
    data = g.file(g.int8_conv(x, 2, int8(0.05, 3), **VALID))
    assert [state.from_start for state in result_of(data, stream="1").stream.states] == [True]
    x = (normal(1, LENGTH, 3, 2) * 30).astype(np.int8)
    assert np.array_equal(streamed(tmp_path / "out.tflite", [x], [1] * LENGTH), called(saved(data), x))


def test_start_computes_what_does_not_stream(g, result_of, made, saved, tmp_path):
    x, memory = frames(g), g.input(1, 7, 6)
    data = g.file(attention(g, attention(g, x, added_mask(g, -1e9)), g.softmax, keys=g.tanh(memory)))
    found = result_of(data, stream=f"{x.name}:1", chunk=[3]).stream
    assert (found.inputs, found.start_inputs) == ([x.name], [memory.name])
    assert Kind.TANH not in {op.kind for op in made().graphs[0].ops}
    arrays = [normal(1, LENGTH, 3, 2), normal(1, 7, 6)]
    assert close(streamed(tmp_path / "out.tflite", arrays, [3] * 4), called(saved(data), *arrays), 1e-3)


def test_an_lstm_hands_its_cell_on(g, result_of, saved, tmp_path):
    data = g.file(*sequence_lstm(g, LENGTH))
    assert result_of(data, stream="1", chunk=[1, 5]).verification.status == "verified"
    x = normal(*g.inputs[0].shape)
    assert close(streamed(tmp_path / "out.tflite", [x], [5, 1, 5, 1]), called(saved(data), x))


def test_a_bidirectional_lstm_looks_ahead(g, result_of):
    with pytest.raises(InvalidOption, match=r"BIDIRECTIONAL_SEQUENCE_LSTM .* looks ahead"):
        result_of(g.file(*bidirectional_lstm(g)), stream="0" if g.ops[0].options["time_major"] else "1")


def test_weights_are_stored_once(g, result_of):
    x = g.dense(g.input(1, LENGTH, 64), 512, keep_num_dims=True)
    result = result_of(g.file(g.cumsum(g.mul(x, 3.0), 1)), stream="1", chunk=[1, 2, 3, 4])
    assert result.model.bytes < 1.1 * result.input.bytes


def test_take_applies_to_each_step(result_of, saved, tmp_path):
    data = exported(sources.decoder, 1, LENGTH)
    name = tflite.read_bytes(data).signatures[0].outputs[0][0]
    result_of(data, stream="input_ids:1", chunk=[1, 5], take=[f"{name}[:,-1:]"])
    [whole] = called(saved(data), *tokens())
    assert close(streamed(tmp_path / "out.tflite", tokens(), [5, 5, 1]), [whole[:, [4, 9, 10]]])


@pytest.mark.parametrize("options", [{"quantize": "dynamic"}, {"quantize": "int8", "io": ["quantize"]}])
def test_quantizing_is_measured_on_streamed_runs(g, options, result_of, saved, tmp_path):
    x = g.input(1, LENGTH, 1, 32)
    data = g.file(g.conv_2d(before(g, x, 2), g.weights(32, 3, 1, 32), g.weights(32), **VALID))
    samples = normal(16, *x.shape)
    result = result_of(data, {x.name: samples}, stream="1", chunk=[1, 4], **options)
    assert 0 < result.quantization.measures[0].error < 0.05
    assert result.stream.state_bytes == 2 * 32 * (1 if "io" in options else 4)
    assert "samples-unused" not in {each.code for each in result.findings}


def test_the_check_sees_a_wrong_state(g, result_of, monkeypatch):
    monkeypatch.setattr("service.analysis.timeline.uniform", lambda value: 0.0)
    with pytest.raises(InvalidOption, match="stream changes this model's results"):
        result_of(g.file(CAUSAL["shifted"](g, frames(g))), stream="1")


def test_a_gpu_takes_all_steps_and_shows_one_past_the_end(gpu, result_of, tmp_path):
    result = result_of(exported(sources.decoder, 1, LENGTH, 4, 2), stream="input_ids:1", chunk=[1, 4], target="gpu")
    assert result.accelerator.verdict == "right"
    model = tflite.read(tmp_path / "out.tflite")
    step = model.signatures[0]

    def at(position):
        arrays = [
            np.full(value.shape, position if "position" in name else 1, value.dtype.numpy)
            for name, value in step.inputs
        ]
        templates = [np.empty(value.shape, value.dtype.numpy) for _, value in step.outputs]
        return replace(Call.of(step, arrays), output_templates=templates)

    inside, beyond = (
        Runner(MEMORY_BYTES).run(GPU_FLOAT32, tmp_path / "out.tflite", [at(LENGTH - 1), at(LENGTH)], 120).outputs
    )
    assert np.isfinite(inside[0]).all()
    assert np.isnan(beyond[0]).all()


def test_only_a_decoder_gets_the_hint(g, result_of):
    assert "stream=input_ids:1" in [hint.option for hint in result_of(exported(sources.decoder, 1, LENGTH)).hints]
    rows = g.reshape(g.gather(g.weights(16, 6), g.input(1, LENGTH, like=INT)), [1, LENGTH, 3, 2])
    encoder = g.file(attention(g, rows, added_mask(g, -1e9, 1 - np.eye(LENGTH))))
    assert not any(hint.option.startswith("stream") for hint in result_of(encoder).hints)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"chunk": [4]}, "Add stream="),
        ({"stream": "ids:1"}, "Its inputs: 'input_ids'"),
        ({"stream": "input_ids:0"}, "an axis with several positions"),
        ({"stream": "input_ids:2"}, "an axis with several positions"),
        ({"stream": "input_ids:1", "chunk": [5]}, "12 positions at most"),
        ({"stream": "input_ids:1", "chunk": [1, 13]}, "12 positions at most"),
        ({"stream": "input_ids:1", "chunk": [1, 2], "target": "micro"}, "one number"),
        ({"stream": "input_ids:1", "shape": ["input_ids:1x?"]}, "needs numbers"),
    ],
)
def test_options_that_do_not_fit(options, words, result_of):
    with pytest.raises(InvalidOption, match=words):
        result_of(exported(sources.decoder, 1, LENGTH), **options)


def test_a_stride_asks_for_a_multiple(g, result_of):
    with pytest.raises(InvalidOption, match="multiple of 2"):
        result_of(g.file(CAUSAL["strided and resized"](g, frames(g))), stream="1", chunk=[3])


def test_the_example_generates_what_the_original_would(result_of, saved, tmp_path):
    result_of(data := exported(sources.decoder, 1, LENGTH), stream="input_ids:1", chunk=[1, 4])
    command = [sys.executable, ROOT / "examples/generate.py", tmp_path / "out.tflite", "3 1 4 1 5", "--count", "7"]
    answer = subprocess.run(command, capture_output=True, check=True, timeout=SECONDS).stdout.split()
    ids = np.int32([[3, 1, 4, 1, 5, *map(int, answer)]])
    [logits] = called(saved(data), ids, np.ones_like(ids))
    assert logits[0, 4:-1].argmax(-1).tolist() == ids[0, 5:].tolist()
