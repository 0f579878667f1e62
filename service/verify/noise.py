"""The same noise on both sides of a comparison: a table stands in for each op that draws random numbers."""

from functools import cache

import numpy as np

from service.formats.tflite import copies
from service.interface.editor import Editor
from service.ir.graph import Model, Op
from service.ir.kinds import Kind
from service.ir.types import Array, DType

# A prime, so that no two rows of a tensor get the same numbers.
_COUNT = 4099


@cache
def table(is_normal: bool) -> Array:
    random = np.random.default_rng(0)
    return (random.standard_normal if is_normal else random.random)(_COUNT, np.float32)


def can_stand_in_for(op: Op) -> bool:
    return (
        op.kind in (Kind.RANDOM_STANDARD_NORMAL, Kind.RANDOM_UNIFORM)
        and op.output.dtype is DType.FLOAT32
        and len(op.inputs) == 1
    )


def with_fixed_noise(given: Model) -> Model:
    """Element i of what was drawn is the table's at i, which repeats."""
    model = copies.copy(given)
    model.next_id = 1 + max(
        *(op.id for op in model.ops()), *(value.id for each in model.graphs for value in each.values())
    )
    for graph in model.graphs:
        edit = Editor(model, graph)
        for op in list(filter(can_stand_in_for, graph.ops)):
            shape = (
                op.inputs[0]
                if op.inputs[0].dtype is DType.INT32
                else edit.op(Kind.CAST, op.inputs[0], like=edit.ints(0))
            )
            count = edit.op(Kind.REDUCE_PROD, shape, edit.ints([0]))
            places = edit.op(Kind.FLOOR_MOD, edit.op(Kind.RANGE, edit.ints(0), count, edit.ints(1)), edit.ints(_COUNT))
            drawn = edit.op(Kind.GATHER, edit.constant(table(op.kind is Kind.RANDOM_STANDARD_NORMAL)), places)
            graph.remove(op)
            edit.connect(edit.several(Kind.RESHAPE, [drawn, shape], [op.output], {}).output, op.output)
    return model
