"""The ops that read no input, and which of them to compute ahead so that the file is smallest."""

from collections.abc import Mapping

from service.analysis.min_cut import Choice
from service.ir import fold
from service.ir.builder import Builder, CannotBuild
from service.ir.cost import BYTES_PER_OP
from service.ir.graph import ABSENT, Graph, Op, Value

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
    """A constant for each result of these ops that is read elsewhere."""
    inside, made = set(ops), dict[Value, Value]()
    last_reader = {value: op for op in ops for value in op.inputs}
    for op in ops:
        arrays = fold.evaluate(build.copy_op(op, [made.get(value, value) for value in op.inputs]))
        if arrays is None or any(array.dtype == object for array in arrays):
            raise CannotBuild(f"only LiteRT's own kernel can tell what its {op.kind.name} gives")
        for array, value in zip(arrays, op.outputs, strict=True):
            made[value] = build.constant(array, quant=value.quant)
        for value in op.inputs:
            if last_reader[value] is op and not value.is_output and inside.issuperset(value.users):
                made.pop(value, None)
    return made
