import numpy as np
import pytest

from service.formats import tflite
from service.ir import cost
from service.ir.kinds import Kind
from service.rules.simplify.unread import compute_what_is_gathered, compute_what_is_sliced
from tests.graphs import INT, int8, kinds, rewritten

TOKENS, WIDTH = 24, 32


def dense(g, x, units=WIDTH):
    return g.fully_connected(
        x, g.random.standard_normal((units, x.shape[-1])) / 6, g.weights(units), keep_num_dims=True
    )


def normed(g, x):
    centred = g.sub(x, g.mean(x, [-1], keep_dims=True))
    return g.mul(
        g.mul(centred, g.rsqrt(g.add(g.mean(g.square(centred), [-1], keep_dims=True), 1e-5))), g.weights(WIDTH)
    )


def block(g, x):
    """A transformer's block with two heads and a causal mask."""
    query, key, value = (g.transpose(g.reshape(dense(g, x), [1, TOKENS, 2, -1]), [0, 2, 1, 3]) for _ in range(3))
    scores = g.add(g.mul(g.batch_matmul(query, key, adj_y=True), 0.05), np.triu(np.full((TOKENS, TOKENS), -1e4), 1))
    mixed = g.reshape(g.transpose(g.batch_matmul(g.softmax(scores), value), [0, 2, 1, 3]), [1, TOKENS, WIDTH])
    x = g.add(x, dense(g, mixed))
    return normed(g, g.add(x, dense(g, g.gelu(dense(g, normed(g, x), 4 * WIDTH)))))


def rows_of_layers(model):
    layers = [op for op in model.ops() if op.kind is Kind.FULLY_CONNECTED]
    return sorted(op.output.size // op.output.shape[-1] for op in layers)


def work(model):
    return sum(map(cost.multiply_adds, model.ops()))


def test_a_block_runs_for_the_class_token_alone(g):
    y = g.slice(block(g, g.input(1, TOKENS, WIDTH)), [0, 0, 0], [1, 1, WIDTH])
    # Keys and values are needed for every token.
    assert rows_of_layers(g.after(compute_what_is_sliced, y)) == [1, 1, 1, 1, TOKENS, TOKENS]


def test_a_block_runs_for_a_computed_position_alone(g):
    y = g.gather(block(g, g.input(1, TOKENS, WIDTH)), g.input(1, like=INT), axis=1)
    assert rows_of_layers(g.after(compute_what_is_gathered, y)) == [1, 1, 1, 1, TOKENS, TOKENS]


def test_the_last_of_any_number_of_tokens(g):
    logits = dense(g, normed(g, g.input(1, None, WIDTH)), 500)
    y = g.strided_slice(logits, [0, -1, 0], [0, 0, 0], [1, 1, 1], begin_mask=5, end_mask=7)
    assert g.ops_after(compute_what_is_sliced, y)[-1] == "FULLY_CONNECTED"


def test_channels_that_nothing_reads_go_with_their_weights(g):
    features = g.relu(g.conv(g.input(1, 16, 16, 8), 32))
    spread = g.depthwise_conv_2d(features, g.weights(1, 3, 3, 32), g.weights(32))
    first, second, _, _ = g.split(g.mul(spread, g.weights(32)), 4, 3)
    model = g.after(compute_what_is_sliced, first, second)
    assert [op.inputs[1].shape for op in model.ops() if cost.multiply_adds(op)] == [(16, 3, 3, 8), (1, 3, 3, 16)]


def test_integer_channels_keep_their_scales(g):
    y = g.int8_conv(g.input(1, 16, 16, 8, like=int8()), 32, int8(0.2))
    model = g.after(compute_what_is_gathered, g.gather(y, [7, 30, 2], axis=3))
    assert [(op.kind, len(op.inputs[1].quant.scales)) for op in model.ops()] == [(Kind.CONV_2D, 3)]


def test_half_precision_channels_stay_so(g):
    y = g.fully_connected(g.input(8, 64), g.half_weights(64, 64), None)
    assert g.ops_after(compute_what_is_sliced, g.slice(y, [0, 8], [8, 4])) == ["DEQUANTIZE", "FULLY_CONNECTED"]


@pytest.mark.parametrize(
    "mixing",
    [
        lambda g, x: g.cumsum(x, 1),
        lambda g, x: g.reverse_v2(x, [1]),
        lambda g, x: g.pad(x, [(0, 0), (1, 0), (0, 0), (0, 0)]),
        lambda g, x: g.max_pool_2d(x),
        lambda g, x: g.conv(x, 8),
        lambda g, x: g.conv(x, 8, size=1, stride_h=2),
    ],
)
def test_an_op_that_mixes_rows_is_computed_whole(g, mixing):
    def row(g, layer):
        return g.slice(layer(g, g.conv(g.input(1, 32, 32, 8), 8, size=1)), [0, 3, 0, 0], [1, 1, -1, -1])

    g.assert_stays(compute_what_is_sliced, row(g, mixing), unlike=lambda g: row(g, lambda g, x: g.tanh(x)))


def test_a_softmax_needs_all_of_its_channels(g):
    def picked(g, axis):
        return g.gather(g.softmax(dense(g, g.input(256, WIDTH), 256)), [3], axis=axis)

    g.assert_stays(compute_what_is_gathered, picked(g, 1), unlike=lambda g: picked(g, 0))


def test_a_tensor_that_is_also_read_whole_is_computed_once(g):
    hidden = dense(g, g.input(1, TOKENS, WIDTH), 256)
    outputs = g.slice(dense(g, hidden, 256), [0, 5, 0], [1, 2, 256]), g.tanh(hidden)
    before, after = tflite.read_bytes(g.file(*outputs)), g.after(compute_what_is_sliced, *outputs)
    assert rows_of_layers(after) == [2, TOKENS]
    assert work(after) < work(before)


def test_a_slice_and_a_gather_on_a_dynamic_axis_settle(g):
    y = g.strided_slice(g.gather(g.input(None, 6), [0], axis=0), [0, 0], [0, 1], [1, 1], begin_mask=3, end_mask=1)
    model, journal = rewritten(g.file(y), [compute_what_is_gathered, compute_what_is_sliced])
    assert (journal.warnings, kinds(model)) == ([], ["STRIDED_SLICE", "GATHER"])


def test_a_slice_that_may_be_empty_stays_after_the_layer(g):
    layer = g.conv(g.input(1, None, 4, WIDTH), WIDTH, size=1)
    rest = g.strided_slice(layer, [0, 30], [0, 0], [1, 1], end_mask=3)
    assert "may be empty" in g.refusal(compute_what_is_sliced, rest)
