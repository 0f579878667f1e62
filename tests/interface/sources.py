"""Networks as their source code has them: exporting one again at another size tells what a resized file must give."""

import numpy as np

from service.ir.kinds import Kind
from service.ir.types import Padding
from tests.graphs import BOOL, FLOAT, INT, GraphMaker, int8


def exported(network, *sizes):
    g = GraphMaker()
    return g.file(*network(g, *sizes))


def _ints(g, *shape):
    return g.input(*shape, like=INT)


def decoder(g, batch, length, heads=2, groups=1):
    """As PyTorch's exporter writes it: a batch of 1 is dropped or merged wherever it can be."""
    ids, mask = _ints(g, batch, length), _ints(g, batch, length)
    ids.name, mask.name = "input_ids", "attention_mask"
    rows = g.embedding_lookup(g.reshape(ids, [batch * length]), g.weights(16, 8))
    x = g.add(g.reshape(rows, [batch, length, 8]), g.random.standard_normal((1, 32, 8))[:, :length])
    allowed = g.logical_and(np.tri(length, dtype=bool), g.reshape(g.cast(mask, like=BOOL), [batch, 1, 1, length]))

    def split(count, order):
        made = g.transpose(
            g.reshape(g.dense(x, 4 * count, keep_num_dims=True), [batch, length, count, 4]), [0, 2, 1, 3]
        )
        if count < heads:
            made = g.broadcast_to(
                g.reshape(made, [batch, count, 1, length, 4]), [batch, count, heads // count, length, 4]
            )
        return g.transpose(g.reshape(made, [batch * heads, length, 4]), order)

    scores = g.batch_matmul(g.mul(split(heads, [0, 1, 2]), 0.05), split(groups, [0, 2, 1]))
    weights = g.softmax(g.add(g.reshape(scores, [batch, heads, length, length]), g.select_v2(allowed, 0.0, -1e30)))
    mixed = g.batch_matmul(g.reshape(weights, [batch * heads, length, length]), split(groups, [0, 1, 2]))
    merged = g.reshape(
        g.transpose(g.reshape(mixed, [batch, heads, length, 4]), [0, 2, 1, 3]), [batch, length, 4 * heads]
    )
    return [g.dense(g.add(x, g.dense(merged, 8, keep_num_dims=True)), 16, keep_num_dims=True)]


def _pooled(g, x, kind=Kind.AVERAGE_POOL_2D):
    _, height, width, _ = x.shape
    return g.op(kind, x, filter_height=height, filter_width=width, padding=Padding.VALID)


def classifier(g, batch, height, width):
    x = g.conv(g.input(batch, height, width, 3), 4, stride_h=2, stride_w=2)
    x = g.mul(x, g.logistic(g.conv(_pooled(g, x, Kind.MAX_POOL_2D), 4, size=1)))
    return [g.dense(g.reshape(_pooled(g, x), [batch, 4]), 5)]


def mean_as_a_sum(g, batch, height, width):
    x = g.conv(g.input(batch, height, width, 3), 4)
    return [g.dense(g.mul(g.sum(x, [1, 2]), 1 / (height * width)), 5)]


def segmenter(g, batch, height, width):
    near = g.conv(g.input(batch, height, width, 3), 2)
    far = g.conv(near, 2, stride_h=2, stride_w=2)
    context = g.resize_bilinear(g.mean(far, [1, 2], keep_dims=True), list(far.shape[1:3]))
    joined = g.concatenation(far, context, axis=3)
    larger = g.transpose_conv([batch, height, width, 2], g.weights(2, 2, 2, 4), joined, stride_h=2, stride_w=2)
    x = g.add(g.add(larger, near), g.resize_nearest_neighbor(far, [height, width]))
    return [g.depth_to_space(g.conv(g.slice(x, [0, 1, 1, 0], [batch, height - 2, width - 2, 2]), 4), block_size=2)]


def detector(g, batch, height, width, normalized=False):
    x, rows, anchors, strides = g.input(batch, height, width, 3), [], [], []
    for stride in (2, 4):
        x = g.conv(x, 4, stride_h=2, stride_w=2)
        _, down, across, _ = x.shape
        rows.append(g.reshape(x, [batch, down * across, 4]))
        grid = np.stack(np.meshgrid(np.arange(across), np.arange(down)), -1).reshape(-1, 2) + 0.5
        anchors.append(grid / (across, down) if normalized else grid)
        strides.append(np.full((down * across, 1), float(stride)))
    offsets, scores = g.split(g.concatenation(*rows, axis=1), 2, 2)
    return [g.mul(g.add(offsets, np.concatenate(anchors)), np.concatenate(strides)), g.logistic(scores)]


def normalized_detector(g, batch, height, width):
    return detector(g, batch, height, width, normalized=True)


def patches(g, batch, height, width):
    x = g.reshape(g.input(batch, height, width, 3), [batch, height // 2, 2, width // 2, 2, 3])
    x = g.dense(g.reshape(g.transpose(x, [0, 1, 3, 2, 4, 5]), [batch, height * width // 4, 12]), 4, keep_num_dims=True)
    token = g.broadcast_to(g.weights(1, 1, 4), [batch, 1, 4])
    x = g.softmax(g.concatenation(token, x, axis=1))
    return [g.add(g.slice(x, [0, 0, 0], [batch, 1, 4]), g.mean(x, [1], keep_dims=True))]


def integer_convolutions(g, batch, height, width):
    x = g.int8_conv(g.input(batch, height, width, 3, like=int8()), 4, int8(0.1), stride_h=2, stride_w=2)
    x = g.resize_nearest_neighbor(x, [height, width])
    return [g.dequantize(g.reshape(x, [batch, height * width, 4]), like=FLOAT)]


def time_major(g, batch, length):
    """With a batch of 1 the exporter writes these transposes as reshapes, and the state's batch is not first."""
    x = g.input(batch, length, 4)
    steps = g.reshape(x, [length, 1, 4]) if batch == 1 else g.transpose(x, [1, 0, 2])
    state, states = g.tanh(g.slice(steps, [0, 0, 0], [1, batch, 4])), []
    weights = g.weights(4, 4)
    for step in g.split(steps, length, 0):
        states.append(state := g.tanh(g.add(g.fully_connected(state, weights, None, keep_num_dims=True), step)))
    joined = g.cumsum(g.concatenation(*states, axis=0), 0)
    return [g.reshape(joined, [1, length, 4]) if batch == 1 else g.transpose(joined, [1, 0, 2])]
