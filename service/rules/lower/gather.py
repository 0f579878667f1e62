"""Gathers as other ops, and other ops as gathers."""

import math

import numpy as np

from service.analysis.bounds import LARGEST_FP16, bounds, within
from service.analysis.matching import before_reshapes, is_float, stored
from service.analysis.whole_numbers import flags, matches
from service.analysis.windows import window_of
from service.ir import dims, shapes
from service.ir.builder import new_ops
from service.ir.fold import SIZE_TYPES
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering, rule
from service.rules.lower.integers import narrowed_index
from service.rules.lower.rank import along

_MOST_ROWS_MULTIPLIED = 1024


def _along_one_axis(op: Op, build: RuleBuilder) -> tuple[Value, int, Array] | None:
    """The operand, with the axes that the op indexes made one; that axis; and the indices along it."""
    indices = op.inputs[1].data
    if indices is None or not indices.size or op.options["batch_dims"] or op.input.is_weight:
        return None
    axis, depth = (op.axis, 1) if op.kind is Kind.GATHER else (0, indices.shape[-1])
    places, indexed = indices.reshape(-1, depth), dims.static(op.input.shape[axis : axis + depth])
    if not indexed or np.any((places < 0) | (places >= indexed)):
        return None
    merged = (*op.input.shape[:axis], math.prod(indexed), *op.input.shape[axis + depth :])
    return build.reshape(op.input, merged), axis, np.asarray(np.ravel_multi_index(tuple(places.T), indexed))


def _as_slice(op: Op, build: RuleBuilder) -> Value | None:
    found = _along_one_axis(op, build)
    if found is None:
        return None
    source, axis, indices = found
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step < 1 or np.any(np.diff(indices) != step):
        return None
    return build.reshape(build.slice(source, {axis: range(indices[0], indices[-1] + 1, step)}), op.output.shape)


@rule(Kind.GATHER, Kind.GATHER_ND)
def gather_as_slice(op: Op, build: RuleBuilder) -> Outcome:
    """A gather of evenly spaced, constant indices is a slice."""
    result = _as_slice(op, build)
    return result if result is not None and len(new_ops([result])) <= 1 else None


@lowering(Kind.GATHER, Kind.GATHER_ND)
def gather_as_movement(op: Op, build: RuleBuilder) -> Outcome:
    """A gather of constant indices becomes a slice or, if it shuffles channels, a transpose, between reshapes."""
    found, result = _along_one_axis(op, build), _as_slice(op, build)
    if found is None or result is not None:
        return result
    source, axis, indices = found
    count = len(indices)
    inner = int(indices[1])
    if count != source.shape[axis] or inner < 2 or count % inner:
        return None
    if not np.array_equal(indices, np.arange(count).reshape(-1, inner).T.ravel()):
        return None
    blocks = (dims.product(source.shape[:axis]), count // inner, inner, dims.product(source.shape[axis + 1 :]))
    return build.reshape(build.transpose(build.reshape(source, blocks), (0, 2, 1, 3)), op.output.shape)


def _gathered(build: RuleBuilder, table: Value, axis: int, indices: Value) -> Value:
    flat = build.reshape(indices, (dims.product(indices.shape),))
    if table.rank <= 4:
        return build.op(Kind.GATHER, table, flat, axis=axis)
    return along(build, table, axis, lambda x, at: build.op(Kind.GATHER, x, flat, axis=at))


@lowering(Kind.GATHER, Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP)
def flat_gather(op: Op, build: RuleBuilder) -> Outcome:
    """Any gather becomes a GATHER with one list of indices, from a tensor whose indexed axes are made one."""
    table, indices = op.inputs[::-1] if op.kind is Kind.EMBEDDING_LOOKUP else op.inputs
    shape, places = dims.static(table.shape), dims.static(indices.shape)
    if shape is None or places is None or indices.dtype not in SIZE_TYPES or not table.same_elements(op.output):
        return None
    if not (table.size and indices.size):
        return None
    indices = indices if indices.dtype is DType.INT32 else narrowed_index(build, indices)
    batch = op.options["batch_dims"] + len(places) * (op.options["batch_dims"] < 0)
    axis = op.axis if op.kind is Kind.GATHER else 0
    if op.kind is Kind.GATHER_ND:
        depth = places[-1]
        if depth > 1:
            strides = [[math.prod(shape[after:depth]) for after in range(1, depth + 1)]]
            steps = build.op(Kind.MUL, build.reshape(indices, (math.prod(places[:-1]), depth)), build.ints(strides))
            indices = build.op(Kind.SUM, steps, build.ints([1]))
        table = build.reshape(table, (math.prod(shape[:depth]), *shape[depth:]))
    elif batch:
        if math.prod(shape[batch:axis]) != 1:
            return None
        count = math.prod(shape[:batch])
        starts = build.ints(np.arange(count)[:, None] * shape[axis])
        indices = build.op(Kind.ADD, build.reshape(indices, (count, indices.size // count)), starts)
        table, axis = build.reshape(table, (count * shape[axis], *shape[axis + 1 :])), 0
    gathered = _gathered(build, table, axis, indices)
    if op.kind is Kind.EMBEDDING_LOOKUP and gathered.producer and build.context.rejects(gathered.producer):
        return None
    return build.reshape(gathered, op.output.shape)


def _rows_of_a_constant(op: Op, build: RuleBuilder) -> tuple[Value, Value] | None:
    """The float table that the op takes whole rows of, as a matrix, and the indices of those rows."""
    table, indices = op.inputs[::-1] if op.kind is Kind.EMBEDDING_LOOKUP else op.inputs
    if op.kind is Kind.GATHER and (op.axis or op.options["batch_dims"]):
        return None
    if not is_float(table) or stored(table).data is None or indices.dtype is not DType.INT32 or not table.size:
        return None
    return build.reshape(table, (table.shape[0], dims.product(table.shape[1:]))), indices


@lowering(Kind.GATHER, Kind.EMBEDDING_LOOKUP)
def lookup_as_product(op: Op, build: RuleBuilder) -> Outcome:
    """Rows of a small constant table are picked by a product with zeros and ones."""
    found = _rows_of_a_constant(op, build)
    if found is None:
        return None
    table, rows = found
    count = dims.example(table.shape)[0]
    if count > _MOST_ROWS_MULTIPLIED:
        return Refusal("the table is too long to multiply by")
    if not within(bounds(table), (-LARGEST_FP16, LARGEST_FP16)):
        return Refusal("zero times an infinite entry of the table would be NaN")
    picks = flags(build, matches(build, before_reshapes(rows), count))
    return build.reshape(build.dense(picks, build.transpose(table, (1, 0))), op.output.shape)


@lowering(Kind.GATHER)
def gather_as_lookup(op: Op, build: RuleBuilder) -> Outcome:
    """A GATHER of rows of a constant table becomes an EMBEDDING_LOOKUP, which a delegate can leave to the CPU."""
    found = _rows_of_a_constant(op, build)
    if found is None:
        return None
    table, rows = found
    lookup = build.op(Kind.EMBEDDING_LOOKUP, build.reshape(rows, (dims.product(rows.shape),)), table)
    return build.reshape(lookup, op.output.shape)


def _sources(op: Op, axis: int, size: int) -> Array:
    """For each index of the result along an axis, the operand's index that it copies."""
    steps = np.arange(size)
    if op.kind is Kind.REVERSE_V2:
        return steps[::-1] if axis in op.axes else steps
    if op.kind is Kind.TILE:
        return np.tile(steps, shapes.numbers(op.inputs[1])[axis])
    if op.kind is Kind.MIRROR_PAD:
        widths = shapes.pairs(op.inputs[1], op.input.rank)[axis]
        return np.pad(steps, widths, "symmetric") if op.options["mode"] else np.pad(steps, widths, "reflect")
    window = window_of(op.output)
    if window is None:
        raise shapes.Unknown
    return np.array(window.along(axis))


@lowering(Kind.REVERSE_V2, Kind.TILE, Kind.MIRROR_PAD, Trait.SLICES)
def movement_by_gather(op: Op, build: RuleBuilder) -> Outcome:
    """A reversal, a mirrored pad, a tile or a backward slice becomes a GATHER for each axis that it changes."""
    value, shape = op.input, dims.static(op.input.shape)
    if shape is None or value.is_weight or not (value.size and op.output.size):
        return None
    for axis, size in enumerate(shape):
        if not np.array_equal(sources := _sources(op, axis, size), np.arange(size)):
            value = _gathered(build, value, axis, build.ints(sources))
    # A rejected GATHER would be lowered to the slice again.
    gathers = (made for made in new_ops([value]) if made.kind is Kind.GATHER)
    if op.has(Trait.SLICES) and any(map(build.context.rejects, gathers)):
        return None
    return build.reshape(value, op.output.shape)


@lowering(Kind.GATHER)
def gather_from_numbers(op: Op, build: RuleBuilder) -> Outcome:
    """Rows of a table of flags are gathered as int8, and rows of small integers as floats, and then converted back."""
    table = op.input.data
    if table is None or op.input.quant or op.input.dtype not in (DType.BOOL, DType.INT32):
        return None
    if op.input.dtype is DType.BOOL:
        rows = build.copy(op, [numbers := build.constant(table, DType.INT8), op.inputs[1]], like=numbers)
        return build.op(
            Kind.GREATER, build.op(Kind.CAST, rows, like=Value(DType.FLOAT32)), build.number(0), like=op.output
        )
    if np.any(table.astype(np.float32).astype(np.int64) != table):
        return Refusal("a float cannot hold all of the table's integers")
    rows = build.copy(op, [numbers := build.constant(table, DType.FLOAT32), op.inputs[1]], like=numbers)
    return build.op(Kind.CAST, rows, like=op.output)
