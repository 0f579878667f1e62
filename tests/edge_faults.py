"""Rewrites that are right on comfortable inputs only, each with a graph to act on and an input that shows the fault."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.ir import dims
from service.ir.kinds import Kind
from service.rewrite import Rule
from tests.graphs import FLOAT, INT, typed

LONG = typed("int64")


class Fault(NamedTuple):
    root: Kind
    graph: Callable
    """It builds the graph and gives its float output."""
    wrong: Callable
    witness: list

    def planted(self, model):
        """The fault as a rule that fires on the first op of its kind."""
        site = next(op for op in model.graphs[0].schedule() if op.kind is self.root)

        def on_op(op, build):
            return self.wrong(op, build) if op.id == site.id else None

        return Rule("planted", "planted", "A wrong rewrite.", frozenset([self.root]), on_op, guards_results=True)


def floats(*shape):
    return np.random.default_rng(0).normal(0, 1, shape).astype(np.float32)


def count(build, x):
    """The size of the first axis, as a float."""
    size = build.op(Kind.GATHER, build.shape_of(x), build.ints(0), axis=0)
    return build.op(Kind.CAST, size, like=FLOAT)


def first_branch(op, build):
    """The first branch of an IF, whatever the condition."""
    graph = op.graphs[0]
    values = dict(zip(graph.inputs, op.inputs[1:], strict=True))
    for inner in graph.schedule():
        operands = [values[each] if each.buffer is None else build.sharing(each, each.shape) for each in inner.inputs]
        values[inner.output] = build.copy(inner, operands)
    return values[graph.outputs[0]]


def best_of_a_selection(g):
    scores = g.input(40)
    places = g.unchecked(Kind.WHERE, [g.greater(scores, 0.3)], typed("int64", dims.unknown(), 1))
    chosen = g.gather_nd(scores, places)
    has_any = g.greater(g.reduce_max(scores, [0]), 0.3)
    return g.branch(has_any, lambda g, x: [g.gather(x, 0, axis=0)], lambda g, x: [g.sum(x, [0])], chosen)[0]


def by_sign(g):
    x = g.input(64)
    is_positive = g.greater(g.reduce_max(x, [0]), 0.0)
    return g.branch(is_positive, lambda g, x: [g.sin(x)], lambda g, x: [g.cos(x)], x)[0]


def repeated_scaling(g):
    def body(g, turn, trips, x):
        return g.add(turn, 1), trips, g.mul(x, 1.5)

    trips = g.sum(g.input(16, like=INT), [0])
    return g.loop(lambda g, turn, trips, x: [g.less(turn, g.abs(trips))], body, 0, g.mul(trips, 1), g.input(4))[2]


def at_least_one_trip(op, build):
    return build.op(Kind.MAXIMUM, build.op(Kind.ABS, op.input), build.ints(1))


def histogram(g):
    ids = g.input(4, like=INT)
    rows = g.gather(g.constant(np.eye(1000, dtype=np.float32)), ids, axis=0)
    return g.sum(rows, [0])


def resampled_length(g):
    size = g.cast(g.gather(g.shape(g.input(None), like=INT, out_type=2), 0, axis=0), like=LONG)
    return g.cast(g.mul(size, g.build.constant(16_000, LONG.dtype)), like=FLOAT)


def in_32_bits(op, build):
    narrow = build.op(Kind.CAST, op.input, like=INT)
    return build.op(Kind.CAST, build.op(Kind.MUL, narrow, build.ints(16_000)), like=LONG)


def times_and_over_count(op, build):
    rows = count(build, op.input)
    return build.op(Kind.DIV, build.op(Kind.MUL, build.copy(op), rows), rows)


def against_first_shape(op, build):
    first, second = op.inputs
    reshaped = build.op(Kind.RESHAPE, second, build.shape_of(first))
    return build.op(Kind.SUB, build.copy(op), build.op(Kind.SUB, reshaped, reshaped))


def as_mean_times_rows(op, build):
    return build.op(Kind.MUL, build.op(Kind.MEAN, *op.inputs, **op.options), count(build, op.input))


FAULTS = {
    "guard dropped": Fault(Kind.IF, best_of_a_selection, first_branch, [-np.abs(floats(40))]),
    "branch never taken": Fault(Kind.IF, by_sign, first_branch, [-np.abs(floats(64))]),
    "loop of no trips": Fault(Kind.MUL, repeated_scaling, at_least_one_trip, [np.zeros(16, np.int32), floats(4)]),
    "empty input": Fault(
        Kind.SUM,
        lambda g: g.sum(g.input(None, 3), [0]),
        times_and_over_count,
        [floats(0, 3)],
    ),
    "unequal sizes": Fault(Kind.SUM, lambda g: g.sum(g.input(None, None), [1]), as_mean_times_rows, [floats(2, 9)]),
    "size of 1 broadcast": Fault(
        Kind.ADD,
        lambda g: g.add(g.input(None, 3), g.input(None, 3)),
        against_first_shape,
        [floats(4, 3), floats(1, 3)],
    ),
    "large size": Fault(Kind.MUL, resampled_length, in_32_bits, [floats(441_000)]),
    "undeclared size": Fault(
        Kind.MEAN,
        lambda g: g.mean(g.input(1, 16, 16, 3), [1, 2]),
        lambda op, build: build.op(Kind.DIV, build.op(Kind.SUM, *op.inputs, **op.options), build.number(256)),
        [floats(1, 10, 10, 3)],
    ),
    "repeated indices": Fault(
        Kind.SUM,
        histogram,
        lambda op, build: build.op(Kind.REDUCE_MAX, *op.inputs, **op.options),
        [np.full(4, 7, np.int32)],
    ),
    "negative integers": Fault(
        Kind.FLOOR_DIV,
        lambda g: g.cast(g.floor_div(g.input(8, like=INT), 2), like=FLOAT),
        lambda op, build: build.op(Kind.DIV, *op.inputs),
        [np.full(8, -3, np.int32)],
    ),
    "faint output": Fault(
        Kind.MUL,
        lambda g: g.mul(g.logistic(g.input(16)), 1e-6),
        lambda op, build: build.copy(op, [op.input, build.number(1.05e-6)]),
        [floats(16)],
    ),
}
