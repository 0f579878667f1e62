"""Computing ahead of time what does not depend on the inputs' contents."""

import numpy as np

from service.analysis import constant_regions
from service.analysis.linear_layers import is_half_bias
from service.analysis.matching import is_float, real
from service.formats.tflite import sparse
from service.ir import dims, fold
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering, rule

_FREE_GROWTH = 4096


@rule(Trait.PURE)
def fold_constants(op: Op, build: RuleBuilder) -> Outcome:
    """An op whose operands are constants, or sizes that are fixed, becomes a constant."""
    if op.output.known is None:
        if not all(value.buffer is not None or value.known is not None or value is ABSENT for value in op.inputs):
            if op.kind not in (Kind.SHAPE, Kind.RANK):
                return None
        elif sum(value.nbytes for value in op.outputs) > 1.1 * sum(value.nbytes for value in op.inputs) + _FREE_GROWTH:
            return None if op.has(Trait.UNPACKS) else Refusal("the constant would be much larger than its operands")
    if op.has(Trait.UNPACKS) and (sum(dim != 1 for dim in op.output.shape) > 1 or is_half_bias(op.output)):
        return None
    results = fold.evaluate(op)
    if results is None or any(result.dtype == object for result in results):
        return None
    return [build.constant(result, quant=value.quant) for result, value in zip(results, op.outputs, strict=True)]


@rule(Trait.PURE)
def fold_subgraph(op: Op, build: RuleBuilder) -> Outcome:
    """Ops that read no input become constants as a whole, if those are no larger than the constants that they free."""
    if any(value.buffer is None and value is not ABSENT for value in op.inputs):
        return None
    if fold_subgraph not in build.memo:
        build.memo[fold_subgraph] = constant_regions.regions(build.graph)
    region = build.memo[fold_subgraph].get(op, [])
    # The first op speaks for its region. One that has changed since the sweep began waits for the next sweep.
    if len(region) < 2 or op is not region[0] or not all(each in build.graph.ops for each in region):
        return None
    ops = constant_regions.worth_folding(region)
    if not ops:
        return None if op.has(Trait.UNPACKS) else Refusal("the constants would be larger than those that they free")
    return constant_regions.results(build, ops)


@rule(Kind.RESHAPE)
def constant_reshape(op: Op, build: RuleBuilder) -> Outcome:
    """A RESHAPE whose computed shape has one dynamic dimension at most takes a constant shape, with -1 for it."""
    target = op.optional(1)
    if target is None or target.buffer is not None:
        return None
    shape = op.output.shape
    dynamic = [dim for dim in shape if isinstance(dim, dims.Dynamic)]
    if len(dynamic) > 1:
        return Refusal("more than one dimension is dynamic")
    return build.reshape_op(op.input, shape)


@lowering(Trait.PURE)
def fold_at_any_size(op: Op, build: RuleBuilder) -> Outcome:
    """An op on constants that the target refuses becomes a constant, even a larger one."""
    if sum(value.nbytes for value in op.outputs) > build.context.lowering_bytes or op.graphs:
        return None
    if op.kind is Kind.ZEROS_LIKE and op.output.is_static and op.output.quant is None:
        return build.constant(np.zeros(dims.example(op.output.shape)), op.output.dtype)
    if not all(value.is_weight or value is ABSENT for value in op.inputs):
        return None
    results = fold.evaluate(build.copy_op(op, [_unpacked(build, value, op) for value in op.inputs]))
    if results is None:
        return None
    return [build.constant(result, quant=value.quant) for result, value in zip(results, op.outputs, strict=True)]


def _unpacked(build: RuleBuilder, value: Value, reader: Op) -> Value:
    hybrid = value.quant is not None and is_float(reader.output) and not reader.has(Trait.UNPACKS)
    numbers = real(value) if value.producer or hybrid else None
    return value if numbers is None else build.constant(numbers, DType.FLOAT32)


@lowering(Trait.PURE)
def unpack_weights(op: Op, build: RuleBuilder) -> Outcome:
    """An op that the target refuses with fp16 or int8 weights gets them as float32."""
    operands = [_unpacked(build, value, op) if value.is_weight else value for value in op.inputs]
    if tuple(operands) == op.inputs or op.graphs:
        return None
    made = build.copy_op(op, operands)
    return None if build.context.rejects(made) else made.outputs


@lowering(Kind.DENSIFY, only_plain=False)
def store_densely(op: Op, build: RuleBuilder) -> Outcome:
    """Sparse weights are stored with their zeros, in the same type."""
    data = sparse.dense(op.input) if op.output.nbytes <= build.context.lowering_bytes else None
    return None if data is None else build.constant(data, quant=op.output.quant)
