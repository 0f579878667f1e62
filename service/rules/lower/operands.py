"""The same op, with its operands in the one form that a back end reads correctly."""

import numpy as np

from service.analysis.matching import before_reshapes, is_float
from service.analysis.windows import window_of
from service.ir import dims, shapes
from service.ir.builder import Builder
from service.ir.graph import Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.rewrite import Outcome, RuleBuilder, lowering, model_rule

LANES = 4


@lowering(Kind.TRANSPOSE, Kind.CUMSUM, Kind.STRIDED_SLICE)
def count_from_the_front(op: Op, build: RuleBuilder) -> Outcome:
    """Axes and indices count from the front, and stay inside the tensor."""
    if op.kind is Kind.STRIDED_SLICE:
        window = window_of(op.output)
        return None if window is None else build.reshape(build.slice(op.input, window.ranges), op.output.shape)
    if min(shapes.numbers(op.inputs[1]), default=0) >= 0:
        return None
    return build.copy(op, [op.input, build.ints(op.axis if op.kind is Kind.CUMSUM else shapes.permutation(op))])


@lowering(Trait.BROADCASTS, Kind.BATCH_MATMUL)
def distinct_operands(op: Op, build: RuleBuilder) -> Outcome:
    """An op that reads one tensor twice reads it once and a copy of it once."""
    first, second = op.inputs[-2:]
    return build.copy(op, [*op.inputs[:-1], build.reshape_op(second, second.shape)]) if first is second else None


@lowering(Trait.BROADCASTS, Kind.BATCH_MATMUL, Kind.CONCATENATION)
def computed_twin(op: Op, build: RuleBuilder) -> Outcome:
    """An op that reads a tensor and a reshape of it gets that one multiplied by 1, so that no back end merges them."""
    twin = next((each for each in op.inputs if each.made_by(Kind.RESHAPE) and before_reshapes(each) in op.inputs), None)
    if twin is None or not is_float(twin):
        return None
    product = build.op(Kind.MUL, twin, build.number(1))
    return build.copy(op, [product if each is twin else each for each in op.inputs])


@lowering(Kind.MUL)
def full_factor_first(op: Op, build: RuleBuilder) -> Outcome:
    """A product's first factor has the product's shape: the factors change places, or else one is repeated."""
    shape = dims.static(op.output.shape)
    first, second = sorted(op.inputs, key=lambda value: (value.is_weight, value.shape != shape))
    if shape is None or op.input.shape == shape or (second.is_weight and shape in (first.shape, second.shape)):
        return None
    if first.shape != shape:
        padded = shapes.padded(first.shape, len(shape))
        counts = [size if own == 1 else 1 for own, size in zip(padded, shape, strict=True)]
        first = build.op(Kind.TILE, build.reshape(first, padded), build.ints(counts))
    return build.copy(op, [first, second])


@lowering(Trait.BROADCASTS)
def constant_of_full_rank(op: Op, build: RuleBuilder) -> Outcome:
    """A constant operand gets the leading axes that broadcasting would give it or, if it is one number, none."""
    rank = op.output.rank
    operands = [
        build.reshape(value, shapes.padded(value.shape, rank) if value.size > 1 else ()) if value.is_weight else value
        for value in op.inputs
    ]
    if tuple(operands) == op.inputs or max(value.rank for value in operands) < rank:
        return None
    return build.copy(op, operands)


@lowering(Kind.SELECT)
def broadcasting_select(op: Op, build: RuleBuilder) -> Outcome:
    """A SELECT becomes a SELECT_V2, which can work in other shapes. A list of conditions picks along the first axis."""
    condition = op.inputs[0]
    aligned = build.reshape(condition, (*condition.shape, *[1] * (op.output.rank - condition.rank)))
    return build.op(Kind.SELECT_V2, aligned, *op.data_inputs, like=op.output)


@lowering(Kind.ARG_MAX, Kind.TOPK_V2)
def fill_up_channels(op: Op, build: RuleBuilder) -> Outcome:
    """ARG_MAX and TOPK_V2 get a multiple of four channels, the added ones such that they are never picked."""
    x, shape = op.input, dims.static(op.input.shape)
    if not shape or not shape[-1] % LANES or (op.kind is Kind.ARG_MAX and op.axis != x.rank - 1):
        return None
    missing = -shape[-1] % LANES
    if op.kind is Kind.ARG_MAX:
        # Of equal elements the first wins, so repeats of it do not.
        filled = build.op(Kind.GATHER, x, build.ints([*range(shape[-1]), *[0] * missing]), axis=x.rank - 1)
    elif is_float(x):
        filled = build.concatenate([x, build.constant(np.full((*shape[:-1], missing), -np.inf), x.dtype)], x.rank - 1)
    else:
        return None
    return build.copy_op(op, [filled, op.inputs[1]]).outputs


@lowering(Kind.DEPTHWISE_CONV_2D)
def true_depth_multiplier(op: Op, build: RuleBuilder) -> Outcome:
    """A depthwise convolution states the multiplier that its shapes give, which LiteRT's own kernel goes by."""
    multiplier = dims.quotient(op.output.shape[3], op.input.shape[3])
    if not isinstance(multiplier, int) or multiplier == op.options["depth_multiplier"]:
        return None
    return build.copy(op, depth_multiplier=multiplier)


@lowering(Kind.RESHAPE)
def scalar_by_squeeze(op: Op, build: RuleBuilder) -> Outcome:
    """A RESHAPE to or from a scalar becomes a SQUEEZE or an EXPAND_DIMS, which a delegate can leave to the CPU."""
    if bool(op.input.rank) == bool(op.output.rank):
        return None
    if op.input.rank:
        return build.op(Kind.SQUEEZE, op.input)
    return build.reshape(build.op(Kind.EXPAND_DIMS, op.input, build.ints(0)), op.output.shape)


@model_rule
def own_tensor_for_each_output(model: Model) -> str | None:
    """An output that is also an input, or has two names in a signature, gets a copy."""
    count = 0
    for graph in model.entries():
        outputs: list[Value] = []
        for value in graph.outputs:
            is_shared = _has_several_names(model, value) if value in outputs else value in graph.inputs
            needs_copy = is_shared and value.is_static and value.dtype.numpy is not None
            outputs.append(_copied_output(model, graph, value, value in outputs) if needs_copy else value)
            count += needs_copy
        graph.set_outputs(outputs)
    return f"{count} of the outputs now have a tensor of their own." if count else None


def _has_several_names(model: Model, output: Value) -> bool:
    """LiteRT's compiled models find outputs by name, and cannot run two tensors under one."""
    return len({name for each in model.signatures for name, value in each.outputs if value is output}) > 1


def _copied_output(model: Model, graph: Graph, value: Value, is_repeated: bool) -> Value:
    copy = Builder().reshape_op(value, value.shape)
    op = copy.producer
    assert op is not None
    copy.name, copy.declared, copy.extras = value.name, value.declared, value.extras
    for fresh in (copy, *op.inputs[1:]):
        fresh.id = model.new_id()
    op.id, op.position = model.new_id(), len(graph.ops)
    graph.add(op)
    for signature in (each for each in model.signatures if each.graph is graph):
        places = [at for at, (_, named) in enumerate(signature.outputs) if named is value]
        for at in places[is_repeated:][:1]:
            signature.outputs[at] = signature.outputs[at][0], copy
    return copy
