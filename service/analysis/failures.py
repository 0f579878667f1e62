"""The ops that run without an error on every input, and so may be run where the original did not run them."""

from service.analysis.matching import is_float, real
from service.ir import dims, shapes
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import TOTAL, TOTAL_ON_FLOATS, Trait

_DIVISIONS = (Kind.DIV, Kind.FLOOR_DIV, Kind.FLOOR_MOD)


def cannot_fail(op: Op) -> bool:
    return op.plain and takes_any_contents(op) and _takes_any_sizes(op)


def takes_any_contents(op: Op) -> bool:
    if op.kind in TOTAL_ON_FLOATS and is_float(op.input):
        return True
    if op.kind in _DIVISIONS:
        divisor = real(op.inputs[1])
        return op.output.quant is None and divisor is not None and bool((divisor > 0).all())
    if op.has(Trait.MOVES) or op.has(Trait.REDUCES) or op.spec.axis != "":
        # Inference has checked constant indices, axes and sizes.
        are_checked = all(value.data is not None for value in op.inputs if value not in op.data_inputs)
        return op.kind in TOTAL and are_checked
    return op.kind in TOTAL


def _takes_any_sizes(op: Op) -> bool:
    if op.has(Trait.ELEMENTWISE):
        result = op.output.shape
        operands = (shapes.padded(value.shape, len(result)) for value in op.inputs)
        return all(size in (1, whole) for shape in operands for size, whole in zip(shape, result, strict=True))
    if op.kind in (Kind.SHAPE, Kind.RANK, Kind.TRANSPOSE):
        return True
    if op.has(Trait.RESHAPES):
        return dims.product(op.input.shape) == dims.product(op.output.shape)
    return all(value.is_static and value.size for value in op.inputs + op.outputs)
