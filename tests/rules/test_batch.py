import numpy as np
import pytest

from service.formats import tflite
from service.ir.pin import pin
from service.rewrite import Context, driver
from service.rules.batch import assume_any_batch, assume_declared_batch
from service.targets.cpu import CPU
from tests.graphs import INT, GraphMaker, assert_same_results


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
def test_the_result_takes_any_batch_and_declares_the_same(g, head):
    before = g.file(HEADS[head](g, g.input(1, 4, 4, 3)))
    model = tflite.read_bytes(before)
    assert driver.run(model, CPU.pipeline, Context()).rewrites
    after = tflite.write_bytes(model)
    assert_same_results(before, after, [at_batch(1), at_batch(2)])
    assert not any(value.declared.signature for value in tflite.read_bytes(after).graphs[0].values())


def is_dynamic_after(file, *rules, pinned=False):
    model = tflite.read_bytes(file)
    pin(model, {}, everything=pinned)
    driver.run(model, [[rule] for rule in rules], Context())
    return not model.graphs[0].outputs[0].is_static


def reshaped(batch, target):
    g = GraphMaker()
    x = g.input(batch, 6)
    return g.file(g.exp(x), g.reshape(x, target))


def test_a_model_that_fixes_its_batch_itself():
    assert is_dynamic_after(reshaped(1, [-1, 2, 3]), assume_any_batch)
    assert not is_dynamic_after(reshaped(1, [1, 2, 3]), assume_any_batch)


def test_a_batch_that_the_caller_pinned():
    assert is_dynamic_after(reshaped(1, [-1, 2, 3]), assume_any_batch, pinned=True)
    assert not is_dynamic_after(reshaped(None, [-1, 2, 3]), assume_any_batch, pinned=True)


def test_the_declared_batch_comes_back():
    assert is_dynamic_after(reshaped(1, [-1, 2, 3]), assume_any_batch)
    assert not is_dynamic_after(reshaped(1, [-1, 2, 3]), assume_any_batch, assume_declared_batch)


def test_a_batch_that_the_file_declares_as_dynamic_stays_so():
    assert is_dynamic_after(reshaped(None, [-1, 2, 3]), assume_any_batch, assume_declared_batch)
    assert is_dynamic_after(reshaped(1, [-1, 2, 3]), assume_any_batch)
