"""Small models with the traits that make real ones hard to quantize."""

import numpy as np

from service.ir.types import DType
from tests.graphs import FLOAT, INT, run

VOCABULARY, WIDTH, LENGTH = 512, 64, 16


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def named(value, name):
    value.name = name
    return value


def true_error(before, after, *inputs):
    """Of the first output, without the product's own measures."""
    [[want, *_]], [[got, *_]] = run(before, [inputs]), run(after, [inputs], xnnpack=True)
    return np.linalg.norm(want - got) / np.linalg.norm(want)


def weight_types(model, kind="FULLY_CONNECTED"):
    """Each op's type of weights in the file, and that of its result."""
    ops = (op for op in model.graphs[0].schedule() if op.kind.name == kind)
    stored = ((op.inputs[1].producer.input if op.inputs[1].producer else op.inputs[1], op.output) for op in ops)
    return [(weights.dtype, result.dtype) for weights, result in stored]


def layer(g, x, units, name=""):
    weights = g.random.standard_normal((units, x.shape[-1])) / np.sqrt(x.shape[-1])
    return named(g.fully_connected(x, weights, g.random.standard_normal(units) / 4, keep_num_dims=x.rank > 2), name)


def layer_norm(g, x):
    centred = g.sub(x, g.mean(x, [-1], keep_dims=True))
    return g.mul(centred, g.rsqrt(g.add(g.mean(g.square(centred), [-1], keep_dims=True), 1e-5)))


def convolutional(g):
    x = named(g.input(None, 8, 8, 3), "image")
    left, right = g.split(g.relu(g.conv(x, 16)), 2, 3)
    joined = g.concatenation(left, g.leaky_relu(g.conv(right, 8), alpha=0.1), axis=3)
    return g.file(g.dense(g.mean(g.depth_to_space(joined, block_size=2), [1]), 10, keep_num_dims=True))


def perceptron(g, depth=3, width=128):
    x = named(g.input(8, width), "x")
    for turn in range(depth):
        x = g.tanh(layer(g, x, width, f"block{turn}/dense"))
    return g.file(named(layer(g, x, 32), "logits"))


def language_model(g):
    """Its head shares the table, whose rows have a large common part. One channel before the head is an outlier."""
    ids = named(g.input(LENGTH, like=INT), "ids")
    table = g.constant(g.random.standard_normal((VOCABULARY, WIDTH)) + 2 * g.random.standard_normal(WIDTH))
    x = named(g.embedding_lookup(ids, table, like=FLOAT), "embeddings")
    x = g.add(x, layer(g, g.gelu(layer(g, layer_norm(g, x), 4 * WIDTH, "mlp/up")), WIDTH, "mlp/down"))
    shifted = g.add(g.mul(layer_norm(g, x), np.full(WIDTH, 0.1)), 40.0 * (np.arange(WIDTH) == 3))
    return g.file(named(g.fully_connected(shifted, table, None), "logits"))


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, (count, LENGTH)).astype(DType.INT32.numpy)


def detector(g):
    """One output joins boxes up to 640 with scores under 1."""
    features = g.relu(layer(g, named(g.input(1, 50, 32), "x"), 64))
    boxes = g.mul(g.logistic(layer(g, features, 4, "boxes")), 640.0)
    return g.file(named(g.concatenation(boxes, g.logistic(layer(g, features, 6, "scores")), axis=2), "detections"))
