import numpy as np
import pytest

from service.formats import tflite
from service.ir import dims
from service.ir.resizing import assume_any_sizes, assume_declared_sizes
from tests.graphs import assert_same_results, kinds

HALVING = {"stride_h": 2, "stride_w": 2}
BORDER = [(0, 0), (1, 1), (1, 1), (0, 0)]


def assumed(g, *outputs):
    model = tflite.read_bytes(g.file(*outputs))
    assume_any_sizes(model)
    return model


def input_shapes(g, *outputs):
    return " ".join(dims.shape_text(value.shape) for value in assumed(g, *outputs).graphs[0].inputs)


@pytest.mark.parametrize(
    ("head", "free"),
    [
        (lambda g, x: g.conv(x, 4), "[?,?,?,3]"),
        (lambda g, x: g.dense(g.mean(x, [1, 2]), 4), "[?,?,?,3]"),
        (lambda g, x: g.reshape(x, [2, 192]), "[2,8,8,3]"),
        (lambda g, x: g.reshape(g.mean(x, [1]), [2, 24]), "[2,?,8,3]"),
        (lambda g, x: g.add(x, g.weights(8, 1, 1)), "[?,8,?,?]"),
        (lambda g, x: g.unpack(x, 2)[0], "[?,?,8,?]"),
        (lambda g, x: g.concatenation(x, g.weights(2, 1, 8, 3), axis=1), "[2,?,8,3]"),
    ],
)
def test_what_the_graph_fixes(g, head, free):
    assert input_shapes(g, head(g, g.input(2, 8, 8, 3))) == free


def test_a_stride_leaves_a_range_of_sizes(g):
    halved = g.conv(g.input(1, 8, 8, 3), 2, **HALVING)
    (image,) = assumed(g, g.reshape(halved, [32])).graphs[0].inputs
    assert image.shape[1].symbols[0].limits == (7, 8)
    assert next(iter(image.users)).output.shape == (1, 4, 4, 2)


def test_a_crop_leaves_every_larger_size(g):
    cropped = g.strided_slice(g.input(8), [0], [8], [2])
    (line,) = assumed(g, g.reshape(cropped, [2, 2])).graphs[0].inputs
    assert line.shape[0].symbols[0].limits == (7, 2**31 - 1)


def test_sizes_that_must_be_equal_are_one_symbol_and_ones_may_broadcast(g):
    a, b = assumed(g, g.add(g.input(1, 5), g.input(1, 5))).graphs[0].inputs
    assert (a.shape[0] == b.shape[0], a.shape[1] == b.shape[1]) == (False, True)


def test_a_pad_and_a_window_give_the_size_back(g):
    x = g.input(1, None, None, 3)
    assert g.conv(g.pad(x, BORDER), 3, padding=1).shape == x.shape


def test_weights_that_are_an_input_may_have_any_number_of_rows(g):
    assert input_shapes(g, g.fully_connected(g.input(2, 5), g.input(3, 5))) == "[?,5] [?,5]"


def test_what_a_custom_op_declares_holds_only_for_the_declared_input(g):
    (result,) = assumed(g, g.custom("Unknown", g.input(None, 6))).graphs[0].outputs
    assert dims.shape_text(result.shape) == "[?,?]"


def test_the_declared_sizes_come_back(g):
    model = assumed(g, g.exp(g.input(None, 6)))
    assume_declared_sizes(model)
    assert dims.shape_text(model.graphs[0].outputs[0].shape) == "[?,6]"


def stem(g, x):
    features = g.padv2(g.relu(g.conv(x, 8)), BORDER, -3e38)
    return g.mean(g.max_pool_2d(features, padding=1, **HALVING), [1, 2])


def strided_window(g, x):
    return g.relu(g.conv(g.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)]), 4, padding=1, **HALVING))


def by_batches(g, x):
    blocks = g.conv(g.space_to_batch_nd(x, [2, 2], [(2, 2), (2, 2)]), 4, padding=1)
    return g.batch_to_space_nd(blocks, [2, 2], [(0, 0), (0, 0)])


NETWORKS = {
    "a padded pool": (stem, 15),
    "a strided window": (strided_window, 15),
    "a dilation": (by_batches, 12),
    "a channel": (lambda g, x: g.exp(g.unpack(g.relu(g.conv(x, 2)), 3)[1]), 15),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_the_result_takes_another_image_size(g, network, result_of, tmp_path):
    layers, size = NETWORKS[network]
    before = g.file(layers(g, g.input(1, 16, 16, 3)))
    assert result_of(before, verify=False).diff.changes
    feeds = [[np.float32(g.random.standard_normal(shape))] for shape in ((1, size, 20, 3), (2, 16, size, 3))]
    assert_same_results(before, (tmp_path / "out.tflite").read_bytes(), feeds)


def test_static_frees_the_rules(g, result_of, made):
    result_of(g.file(strided_window(g, g.input(1, 16, 16, 3))), static=True, verify=False)
    assert kinds(made()) == ["CONV_2D"]
