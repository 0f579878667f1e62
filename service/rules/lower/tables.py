"""Other forms of large constant matrices, such as a language model's vocabulary."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import is_float, stored
from service.ir import dims
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.releases import need_of
from service.ir.types import DType, Quant
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering
from service.rules.lower.operands import LANES

TABLE_READERS = (Kind.FULLY_CONNECTED, Kind.EMBEDDING_LOOKUP, Kind.GATHER)
# Vulkan and WebGPU promise 128 MiB for one buffer, which holds this many numbers in float32.
MOST_ENTRIES = 2**25
# The accelerator fills up a matrix's rows to a multiple of its kernel's block. This allows for large blocks.
_ROW_BLOCK = 64


def _table(op: Op) -> Value | None:
    """The constant float matrix that the op multiplies by, or takes whole rows of."""
    if op.kind is Kind.GATHER and (op.axis or op.options["batch_dims"]):
        return None
    table = op.inputs[0 if op.kind is Kind.GATHER else 1]
    return table if table.rank == 2 and is_float(table) and stored(table).data is not None and table.size else None


def _column_blocks(table: Value) -> list[range]:
    """The fewest blocks that each fit a buffer, and none if the rows alone are too many."""
    rows, columns = dims.example(table.shape)
    most_columns = MOST_ENTRIES // _rounded_up(rows, _ROW_BLOCK) // LANES * LANES
    if not most_columns:
        return []
    count = _rounded_up(columns, most_columns) // most_columns
    width = _rounded_up(columns, count * LANES) // count
    return [range(start, min(start + width, columns)) for start in range(0, columns, width)]


def _rounded_up(number: int, step: int) -> int:
    return number + -number % step


def exceeds_a_buffer(op: Op) -> bool:
    table = _table(op)
    return table is not None and len(_column_blocks(table)) != 1


def _is_plain(op: Op, table: Value) -> bool:
    """False for a product whose operand or weights are not laid out in the matrix's columns."""
    is_product = op.kind is Kind.FULLY_CONNECTED
    return not is_product or (op.input.shape[-1:] == table.shape[1:] and not op.options["weights_format"])


def _readers(build: RuleBuilder, source: Value) -> Iterator[tuple[Op, Value]]:
    """Each op that can read the stored matrix in blocks, with its own tensor for that matrix."""
    for op in build.graph.schedule():
        table = _table(op) if op.kind in TABLE_READERS and op.plain else None
        if table is not None and _is_plain(op, table):
            other = stored(table)
            if other.buffer is source.buffer and other.shape == source.shape and other.same_elements(source):
                yield op, table


def _in_blocks(build: RuleBuilder, op: Op, table: Value, blocks: dict[range, Value]) -> Value:
    parts = [linear_layers.restored(build, table, part) for part in blocks.values()]
    if op.kind is not Kind.FULLY_CONNECTED:
        lookups = [build.copy(op, [part if value is table else value for value in op.inputs]) for part in parts]
        return build.concatenate(lookups, op.output.rank - 1)
    biases = [linear_layers.bias_operand(op) or ABSENT, *[ABSENT] * (len(parts) - 1)]
    sums = [
        build.copy(op, [build.slice(op.input, {op.input.rank - 1: columns}), part, bias], fused_activation_function=0)
        for columns, part, bias in zip(blocks, parts, biases, strict=True)
    ]
    rest = reduce(lambda a, b: build.op(Kind.ADD, a, b), sums[:-1])
    return build.op(Kind.ADD, rest, sums[-1], fused_activation_function=op.activation)


@lowering(*TABLE_READERS)
def table_in_blocks(op: Op, build: RuleBuilder) -> Outcome:
    """A lookup or a product with a matrix that no GPU buffer holds is done for one block of its columns at a time.

    All ops that read the matrix change together, so a table that a model's embedding and head share is stored once.
    """
    table = _table(op)
    if table is None or not exceeds_a_buffer(op):
        return None
    source = stored(table)
    if not (cuts := _column_blocks(table)):
        return Refusal("the matrix has too many rows for even the narrowest block")
    if source.quant is not None and source.quant.per_axis and source.quant.axis:
        return Refusal("the matrix has a scale for each column")
    if not _is_plain(op, table):
        return Refusal("its rows lie across axes, or its weights are shuffled")
    assert source.data is not None
    blocks = {cut: build.constant(source.data[:, cut.start : cut.stop], quant=source.quant) for cut in cuts}
    return {reader.output: _in_blocks(build, reader, own, blocks) for reader, own in _readers(build, source)}


@lowering(Kind.EMBEDDING_LOOKUP)
def row_scales_afterwards(op: Op, build: RuleBuilder) -> Outcome:
    """A lookup in a table with a scale for each row looks up the integers and the scales, and multiplies them."""
    ids, table = op.inputs
    quant = table.quant
    if not (quant and quant.per_axis and table.dtype is DType.INT8 and is_float(op.output)):
        return None
    if quant.axis or any(quant.zero_points) or need_of(op).release <= build.context.runtime:
        return None
    steps = Value(DType.INT8, table.shape, Quant.of(1), table.buffer)
    scales = build.constant(np.reshape(quant.scales, (-1, *[1] * (table.rank - 1))), DType.FLOAT32)
    return build.op(Kind.MUL, *(build.op(op.kind, ids, each, like=op.output) for each in (steps, scales)))
