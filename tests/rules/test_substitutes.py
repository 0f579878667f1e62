import pytest

from service.ir.graph import Value
from service.ir.types import DType, Quant
from service.rules.lower.substitutes import (
    bilinear_by_convolution,
    depth_by_transpose,
    expand_squared_difference,
    explicit_bias,
    fully_connected_as_convolution,
    lookup_table,
    mean_as_pool,
    sub_as_add,
)
from tests.graphs import FLOAT, int8

INT16 = Value(DType.INT16, quant=Quant.of(0.001))
UINT8 = Value(DType.UINT8, quant=Quant.of(0.05, 120))


def test_squared_difference(g):
    y = g.squared_difference(g.input(2, 3), g.input(3))
    assert g.ops_after(expand_squared_difference, y) == ["SUB", "MUL"]


def test_quantized_squared_difference_stays(g):
    y = g.squared_difference(g.input(3, like=int8()), g.input(3, like=int8()))
    assert "scale" in g.refusal(expand_squared_difference, y)


@pytest.mark.parametrize(
    ("source", "result", "ops"),
    [
        (FLOAT, FLOAT, ["AVERAGE_POOL_2D"]),
        (int8(0.05, 3), int8(0.05, 3), ["AVERAGE_POOL_2D"]),
        (int8(0.05, 3), int8(0.04, -9), ["AVERAGE_POOL_2D", "QUANTIZE"]),
        (int8(0.05, 3), int8(0.005, -9), ["DEQUANTIZE", "AVERAGE_POOL_2D", "QUANTIZE"]),
    ],
)
def test_mean_as_pool(g, source, result, ops):
    assert (
        g.ops_after(mean_as_pool, g.mean(g.input(1, 5, 7, 4, like=source), [1, 2], like=result, keep_dims=True)) == ops
    )


def test_mean_of_a_last_axis_as_pool(g):
    assert g.ops_after(mean_as_pool, g.mean(g.input(2, 5, 7), [-1])) == ["RESHAPE", "AVERAGE_POOL_2D", "RESHAPE"]


def test_mean_of_separate_axes_stays(g):
    assert "between" in g.refusal(mean_as_pool, g.mean(g.input(2, 5, 7), [0, 2]))


@pytest.mark.parametrize("like", [FLOAT, int8(0.05, -128), int8(0.03, 17), UINT8])
def test_sub_as_add(g, like):
    y = g.sub(g.input(4, 50, like=like), g.input(50, like=like), fused_activation_function=1)
    assert g.ops_after(sub_as_add, y) == ["MUL", "ADD"]


def test_sub_of_a_quantized_constant(g):
    constant = g.build.constant([-128, 0, 127], DType.INT8, Quant.of(0.01, 5))
    assert g.ops_after(sub_as_add, g.sub(g.input(9, 3, like=int8()), constant)) == ["ADD"]


def test_sub_of_int16_stays(g):
    assert "16-bit" in g.refusal(sub_as_add, g.sub(g.input(3, like=INT16), g.input(3, like=INT16)))


def test_fully_connected_as_convolution(g):
    x, weights = g.input(2, 3, 8, like=int8()), g.int8_weights(5, 8)
    results = g.dense(g.input(3, 8), 4), g.fully_connected(x, weights, None, keep_num_dims=True)
    assert g.ops_after(fully_connected_as_convolution, *results) == ["RESHAPE", "CONV_2D", "RESHAPE"] * 2


def test_computed_weights_are_no_convolution(g):
    g.assert_stays(
        fully_connected_as_convolution,
        g.fully_connected(g.input(3, 8), g.input(4, 8), None),
        unlike=lambda g: g.fully_connected(g.input(3, 8), g.weights(4, 8), None),
    )


def test_explicit_bias(g):
    up = g.transpose_conv([1, 4, 4, 2], g.weights(2, 3, 3, 3), g.input(1, 4, 4, 3))
    model = g.after(explicit_bias, up, g.dense(g.input(3, 8), 4, bias=False))
    assert [op.inputs[-1].data.tolist() for op in model.graphs[0].schedule()] == [[0] * 2, [0] * 4]


def test_a_bias_stays(g):
    g.assert_stays(explicit_bias, g.dense(g.input(3, 8), 4), unlike=lambda g: g.dense(g.input(3, 8), 4, bias=False))


def test_depth_by_transpose(g):
    results = g.depth_to_space(g.input(2, 3, 5, 8), block_size=2), g.space_to_depth(g.input(2, 6, 9, 2), block_size=3)
    assert g.ops_after(depth_by_transpose, *results) == ["RESHAPE", "TRANSPOSE", "RESHAPE"] * 2


def test_dynamic_depth_to_space_stays(g):
    g.assert_stays(
        depth_by_transpose,
        g.depth_to_space(g.input(1, None, None, 8), block_size=2),
        unlike=lambda g: g.depth_to_space(g.input(1, 2, 2, 8), block_size=2),
    )


def test_lookup_table(g):
    y = g.gelu(g.input(4, 200, like=int8(0.03, 11)), like=int8(0.015, -110))
    assert g.ops_after(lookup_table, y) == ["CAST", "ADD", "GATHER"]


def test_no_table_for_floats(g):
    g.assert_stays(lookup_table, g.gelu(g.input(4)), unlike=lambda g: g.gelu(g.input(4, like=int8())))


@pytest.mark.parametrize(("like", "factor"), [(FLOAT, 2), (FLOAT, 8), (int8(0.05, 9), 4)])
def test_bilinear_by_convolution(g, like, factor):
    y = g.resize_bilinear(g.input(1, 3, 5, 2, like=like), [3 * factor, 5 * factor], half_pixel_centers=True)
    assert g.ops_after(bilinear_by_convolution, y)[::7] == ["RESIZE_NEAREST_NEIGHBOR", "DEPTHWISE_CONV_2D"]


def test_an_uneven_enlargement_stays(g):
    y = g.resize_bilinear(g.input(1, 3, 5, 2), [6, 20], half_pixel_centers=True)
    assert "both axes" in g.refusal(bilinear_by_convolution, y)
