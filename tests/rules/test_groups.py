import pytest

from service.ir.types import Padding
from service.rules.simplify.groups import join_groups


def upsampled(g, *, groups=9, width=1, made=1, taps=(4, 4), stride=2, padding=Padding.SAME, order=1, half=False):
    size = [5 * stride if padding == Padding.SAME else 4 * stride + count for count in taps]
    options = {"stride_h": stride, "stride_w": stride, "padding": padding, "fused_activation_function": 1}
    weights = g.half_weights if half else g.weights
    parts = [
        g.transpose_conv([2, *size, made], weights(made, *taps, width), part, g.weights(made), **options)
        for part in g.split(g.input(2, 5, 5, groups * width), groups, 3)
    ]
    return g.concatenation(*parts[::order], axis=3)


@pytest.mark.parametrize("padding", Padding)
@pytest.mark.parametrize(("taps", "stride"), [((4, 4), 2), ((3, 2), 2), ((5, 7), 3), ((3, 2), 1)])
def test_a_group_for_each_channel(g, taps, stride, padding):
    ops = g.ops_after(join_groups, upsampled(g, taps=taps, stride=stride, padding=padding))
    assert ops.count("DEPTHWISE_CONV_2D") == stride**2
    assert not {"TRANSPOSE_CONV", "SPLIT"} & set(ops)


@pytest.mark.parametrize(("width", "made", "kind"), [(1, 3, "DEPTHWISE_CONV_2D"), (2, 3, "CONV_2D")])
def test_groups_of_several_channels(g, width, made, kind):
    assert g.ops_after(join_groups, upsampled(g, width=width, made=made)).count(kind) == 4


def test_half_precision_groups_stay_so(g):
    assert g.ops_after(join_groups, upsampled(g, half=True)).count("DEQUANTIZE") == 4


def test_two_wide_groups_stay(g):
    assert "fast as they are" in g.refusal(join_groups, upsampled(g, groups=2, width=16, made=16))


def test_windows_with_gaps_between_them_stay(g):
    assert "do not cover" in g.refusal(join_groups, upsampled(g, taps=(1, 1)))


def test_groups_in_another_order_stay(g):
    g.assert_stays(join_groups, upsampled(g, order=-1), unlike=upsampled)
