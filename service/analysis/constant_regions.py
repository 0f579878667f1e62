"""The ops that read no input, and which of them to compute ahead so that the file is smallest."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from service.analysis.min_cut import Choice
from service.ir import fold
from service.ir.builder import Builder, CannotBuild
from service.ir.cost import BYTES_PER_OP
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, DType

_LARGEST_TENSOR_BYTES = 128 << 20


def _is_constant(value: Value) -> bool:
    return value is ABSENT or value.data is not None


def _can_be_computed(op: Op) -> bool:
    is_small = all(value.is_static and value.nbytes <= _LARGEST_TENSOR_BYTES for value in op.outputs)
    return op.plain and not op.ordered and op.spec.evaluate is not None and is_small


def regions(graph: Graph) -> dict[Op, list[Op]]:
    """For each op that depends on constants alone, all such ops that are connected to it, producers first."""
    constant: dict[Op, None] = {}
    for op in graph.schedule():
        if all(_is_constant(value) or value.producer in constant for value in op.inputs) and _can_be_computed(op):
            constant[op] = None
    found: dict[Op, list[Op]] = {}
    for op in constant:
        pending, region = [op], found.get(op, [])
        while pending:
            if (other := pending.pop()) in constant and other not in found:
                found[other] = region
                pending += _neighbours(other)
        region.append(op)
    return found


def _neighbours(op: Op) -> list[Op]:
    # Ops that share a table free it only together. Sharing a small constant, such as an axis, ties nothing.
    ties = [value for value in op.inputs + op.outputs if value.producer or value.nbytes > BYTES_PER_OP]
    return [other for value in ties for other in (value.producer, *value.users) if other]


def worth_folding(region: list[Op]) -> list[Op]:
    """The ops of a region whose folding leaves the fewest bytes, by a minimum cut."""
    choice, inside = Choice(), set(region)
    for op in region:
        choice.charge_if_any_stays([op], BYTES_PER_OP)
    for value in dict.fromkeys(value for op in region for value in op.inputs + op.outputs):
        if not value.is_output and inside.issuperset(value.users):
            choice.charge_if_any_stays(value.users, value.nbytes)
        # With the charge above, a result costs its bytes more if it is folded and one of its readers is not.
        if value.producer in inside:
            choice.charge_if_any_moves([value.producer], value.nbytes)
            for reader in inside.intersection(value.users):
                choice.moves_only_with(reader, [value.producer])
    folded = choice.best()
    return [op for op in region if op in folded]


def results(build: Builder, ops: list[Op]) -> Mapping[Value, Value]:
    """A constant for each result of these ops that is read elsewhere.

    Elements that only a kernel can tell, such as all that follows from the LOG of 0, may arise on the way, if a
    selection then leaves them out.
    """
    inside, made, unsure = set(ops), dict[Value, Value](), dict[Value, Array]()
    last_reader = {value: op for op in ops for value in op.inputs}
    for op in ops:
        known = build.copy_op(op, [made.get(value, value) for value in op.inputs])
        arrays, mask = fold.evaluate(known), _inherited(op, known, unsure)
        if arrays is None and (numbers := _despite_errors(known)) is not None:
            arrays, mask = [np.where(np.isfinite(numbers), numbers, 1)], mask | ~np.isfinite(numbers)
        leaves = any(value.is_output or not inside.issuperset(value.users) for value in op.outputs)
        if arrays is None or any(array.dtype == object for array in arrays) or (leaves and mask.any()):
            raise CannotBuild(f"only LiteRT's own kernel can tell what its {op.kind.name} gives")
        for array, value in zip(arrays, op.outputs, strict=True):
            made[value] = build.constant(array, quant=value.quant)
        if mask.any():
            unsure[op.output] = np.broadcast_to(mask, arrays[0].shape)
        for value in op.inputs:
            if last_reader[value] is op and not value.is_output and inside.issuperset(value.users):
                made.pop(value, None)
    return made


def _despite_errors(op: Op) -> Array | None:
    is_float = all(value.dtype is DType.FLOAT32 for value in op.inputs + op.outputs)
    if not (is_float and op.has(Trait.ELEMENTWISE) and op.spec.evaluate) or op.activation:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(op.spec.evaluate(op, *(value.data for value in op.inputs)), np.float32)


def _inherited(op: Op, known: Op, unsure: Mapping[Value, Array]) -> Array:
    """The elements of the op's result that rest on unsure elements of its operands."""
    masks = [unsure.get(value, np.array(False)) for value in op.inputs]
    if not any(mask.any() for mask in masks):
        return np.array(False)
    if op.kind is Kind.SELECT_V2 or (op.kind is Kind.SELECT and op.inputs[0].shape == op.output.shape):
        return np.asarray(masks[0] | np.where(np.asarray(known.inputs[0].data), masks[1], masks[2]))
    if not op.has(Trait.ELEMENTWISE) or op.kind is Kind.SELECT:
        raise CannotBuild(f"only LiteRT's own kernels can tell what its {op.kind.name} reads")
    return reduce(np.logical_or, masks)
