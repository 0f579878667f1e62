import numpy as np
import pytest

from service.ir.kinds import Kind
from service.rewrite import rule
from tests.graphs import INT, assert_same_results


def flattened(g, x):
    batch = g.strided_slice(g.shape(x, like=INT, out_type=2), [0], [1], [1], shrink_axis_mask=1)
    return g.reshape(x, g.pack([batch, -1], axis=0))


HEADS = {
    "squeeze": lambda g, x: g.softmax(g.squeeze(g.conv(x, 5, size=4, padding=1), squeeze_dims=(1, 2))),
    "computed shape": lambda g, x: g.dense(flattened(g, x), 3),
    "reshapes": lambda g, x: g.exp(g.reshape(g.reshape(x, [-1, 16, 3]), [-1, 48])),
    "a mean over the batch": lambda g, x: g.sub(x, g.expand_dims(g.mean(x, [0]), 0)),
    "time first": lambda g, x: g.transpose(g.squeeze(g.mean(x, [2], keep_dims=True), squeeze_dims=(2,)), [1, 0, 2]),
}


def at_batch(size):
    return [np.random.default_rng(0).standard_normal((size, 4, 4, 3)).astype(np.float32)]


@pytest.mark.parametrize("head", HEADS)
def test_the_result_takes_any_batch_and_declares_the_same(g, head, result_of, made, tmp_path):
    before = g.file(HEADS[head](g, g.input(1, 4, 4, 3)))
    result = result_of(before)
    assert result.diff.changes
    assert "resizing-lost" not in [each.code for each in result.findings]
    assert_same_results(before, (tmp_path / "out.tflite").read_bytes(), [at_batch(1), at_batch(2)])
    assert not any(value.declared.signature for value in made().graphs[0].values())


@rule(Kind.SQUEEZE)
def fixed_reshape(op, build):
    """Right only for a batch of 1."""
    return build.op(Kind.RESHAPE, op.input, build.ints([1, 5]))


def test_a_rewrite_that_loses_the_batch_is_dropped_unless_sizes_are_fixed(g, result_of, change_target):
    change_target("cpu", pipeline=[[fixed_reshape]])
    model = g.file(HEADS["squeeze"](g, g.input(1, 4, 4, 3)))
    [dropped] = result_of(model).verification.dropped
    assert "for inputs of [2,4,4,3]" in dropped.reason
    asked_for = result_of(model, static=True)
    assert (asked_for.grade, [each.code for each in asked_for.findings]) == ("notice", ["resizing-lost"])
