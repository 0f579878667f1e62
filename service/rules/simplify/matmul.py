"""Matrix products."""

import numpy as np

from service.analysis import chains, linear_layers
from service.analysis.affine import ZERO, Affine, affine_of, emit
from service.analysis.matching import before_reshapes, is_float, stored
from service.analysis.permutations import Permutation, Plan
from service.ir import dims
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, rule
from service.rules.simplify.broadcast import broadcast_source

_FLAGS = ("adj_x", "adj_y")
# Measured under XNNPACK: above this many results, splitting them again costs more than the calls that are saved.
_SMALL_RESULT = 1024
_MOST_MERGED = 4


def swap(rank: int) -> tuple[int, ...]:
    return *range(rank - 2), rank - 1, rank - 2


def _swapped(shape: dims.Shape) -> dims.Shape:
    return *shape[:-2], shape[-1], shape[-2]


def _with_operand(op: Op, index: int, value: Value) -> list[Value]:
    return [*op.inputs[:index], value, *op.inputs[index + 1 :]]


@rule(Kind.BATCH_MATMUL)
def constant_matmul(op: Op, build: RuleBuilder) -> Outcome:
    """A BATCH_MATMUL with one constant matrix is a FULLY_CONNECTED, which can take a bias and an activation."""
    source, weights = op.inputs
    kept = stored(weights)
    if kept.data is None or source.is_weight or op.options["adj_x"] or weights.rank > source.rank:
        return None
    if any(dim != 1 for dim in weights.shape[:-2]) or 0 in weights.shape:
        return None
    symmetric = weights.dtype is DType.INT8 and weights.quant is not None and not any(weights.quant.zero_points)
    if not (is_float(weights) or symmetric) or source.dtype not in (DType.FLOAT32, DType.INT8):
        return None
    if op.output.dtype is not source.dtype or (symmetric and kept.data.min() == -128):
        return None
    matrix = build.transpose(build.reshape(weights, weights.shape[-2:]), (0, 1) if op.options["adj_y"] else (1, 0))
    if matrix.quant is not None and matrix.quant.axis != 0:
        return Refusal("the weights have a scale for each input, and FULLY_CONNECTED takes one for each output")
    options = {"keep_num_dims": source.rank > 2, "asymmetric_quantize_inputs": op.options["asymmetric_quantize_inputs"]}
    return build.op(Kind.FULLY_CONNECTED, source, matrix, ABSENT, like=op.output, **options)


@rule(Kind.BATCH_MATMUL)
def adjoint_flag(op: Op, build: RuleBuilder) -> Outcome:
    """A BATCH_MATMUL reads an operand transposed by itself, where that spares moving it."""
    for index, (value, flag) in enumerate(zip(op.inputs, _FLAGS, strict=True)):
        if value.sole_user is op and op.inputs.count(value) == 1 and not value.is_weight:
            route = chains.cheapest(value, swap(value.rank), _swapped(value.shape))
            if route.cost < chains.saved_by(route, value):
                return build.copy(op, _with_operand(op, index, route.take(build)), None, **{flag: not op.options[flag]})
    return None


@rule(Kind.BATCH_MATMUL)
def transposed_product(op: Op, build: RuleBuilder) -> Outcome:
    """The transpose of a product is the product of the transposes, the other way round."""
    first = op.output.sole_user
    if first is None or not chains.is_movement(first) or op.inputs[0].dtype is not op.inputs[1].dtype:
        return None
    chain, shape = chains.onward(first), _swapped(op.output.shape)
    movement = Permutation.identity(shape).transposed(shape, swap(len(shape)))
    movement = movement and chains.composed(chain, movement)
    if movement is None or op.inputs[1].is_weight:
        return None
    plan = Plan.of(shape, movement, chain[-1].output.shape)
    if plan.order or chains.plan_cost(plan, op.output) >= chains.cost(chain):
        return None
    product = build.copy(op, op.inputs[::-1], adj_x=not op.options["adj_y"], adj_y=not op.options["adj_x"])
    return {chain[-1].output: plan.carry_out(build, product)}


@rule(Kind.BATCH_MATMUL)
def broadcast_batch(op: Op, build: RuleBuilder) -> Outcome:
    """A BATCH_MATMUL reads one copy of matrices that are repeated for it, as attention's keys are for each head."""
    for index, value in enumerate(op.inputs):
        source = broadcast_source(build, value)
        if source is not None and source.shape[-2:] == value.shape[-2:]:
            result = build.copy(op, _with_operand(op, index, source))
            if result.shape == op.output.shape:
                return result
    left, right = op.inputs
    repeated = before_reshapes(right)
    source = broadcast_source(build, repeated)
    if source is None or op.options["adj_x"] or left.shape[:-2] != right.shape[:-2] or repeated.rank < 3:
        return None
    *batch, copies, rows, columns = repeated.shape
    if source.shape != (*batch, 1, rows, columns) or (rows, columns) != right.shape[-2:]:
        return None
    # The matrices that meet copies of one matrix lie in a row, so they are one taller matrix.
    taller = build.reshape(left, (*batch, copies * left.shape[-2], left.shape[-1]))
    return build.reshape(build.copy(op, [taller, build.reshape(source, (*batch, rows, columns))]), op.output.shape)


def _scaling(value: Value) -> Affine | None:
    op = value.made_only_for_its_user_by(Kind.MUL, Kind.DIV) if is_float(value) else None
    affine = affine_of(op) if op is not None and not op.activation else None
    mild = affine is not None and affine.size == 1 and 2.0**-16 < abs(affine.scale.item()) < 2.0**16
    return affine if mild and affine is not None and affine.source.shape == value.shape else None


@rule(Kind.BATCH_MATMUL)
def one_scale_for_a_product(op: Op, build: RuleBuilder) -> Outcome:
    """Numbers that multiply a product's operands and its result become one, on the smallest of the three."""
    if not all(map(is_float, op.inputs)) or op.inputs[0] is op.inputs[1]:
        return None
    user = op.output.sole_user
    after = affine_of(user) if user is not None and user.plain and not user.activation else None
    if after is not None and (after.size > 1 or after.shift.any() or not 2.0**-16 < abs(after.scale.item()) < 2.0**16):
        after = None
    last = user.output if user is not None and after and user.output.shape == op.output.shape else op.output
    scalings = [*map(_scaling, op.inputs), None if last is op.output else after]
    places = [*op.inputs, op.output]
    smallest = min((place for place in places if not place.is_weight), key=lambda place: place.size, default=None)
    found = [(place, scaling) for place, scaling in zip(places, scalings, strict=True) if scaling]
    if smallest is None or not found or (len(found) == 1 and found[0][0].size <= smallest.size):
        return None
    factor = np.array(np.prod([scaling.scale.item() for _, scaling in found]))

    def scaled(place: Value, value: Value) -> Value:
        return emit(build, Affine(value, factor, ZERO)) if place is smallest else value

    operands = [scaled(old, new.source if new else old) for old, new in zip(op.inputs, scalings, strict=False)]
    return {last: scaled(op.output, build.copy(op, operands))}


@rule(Kind.FULLY_CONNECTED, Kind.BATCH_MATMUL)
def product_takes_any_rows(op: Op, build: RuleBuilder) -> Outcome:
    """A product with one matrix takes its rows in any shape, so the reshapes around it go."""
    if op.inputs[1].rank != 2 or op.options["adj_x"] or not op.input.rank:
        return None
    user = op.output.sole_user
    last = user.output if user is not None and chains.is_movement(user) and user.has(Trait.RESHAPES) else op.output
    first = op.input.made_only_for_its_user_by(Trait.RESHAPES)
    source = first.input if first is not None and first.input.shape[-1:] == op.input.shape[-1:] else op.input
    choices = dict.fromkeys([(source, last), (source, op.output), (op.input, last)])
    for start, end in choices:
        if (start is op.input and end is op.output) or start.rank < 2:
            continue
        if op.kind is Kind.BATCH_MATMUL:
            forms = [build.copy(op, [start, op.inputs[1]])]
        else:
            keeps = (False, True) if start.shape[-1] == op.inputs[1].shape[1] else (False,)
            forms = [build.copy(op, [start, *op.inputs[1:]], keep_num_dims=keep) for keep in keeps]
        if result := next((form for form in forms if form.shape == end.shape), None):
            return {end: result}
    if first is None or last is op.output or last.rank < 2 or last.shape[-1:] != op.output.shape[-1:]:
        return None
    if op.input.shape[:-1] != op.output.shape[:-1]:
        return None
    rows = build.reshape(first.input, (*last.shape[:-1], op.input.shape[-1]))
    keep = {"keep_num_dims": last.rank > 2} if op.kind is Kind.FULLY_CONNECTED else {}
    return {last: build.copy(op, [rows, *op.inputs[1:]], None, **keep)}


def _is_mergeable(op: Op, first: Op) -> bool:
    if op.kind is not Kind.FULLY_CONNECTED or not op.plain or op.input is not first.input:
        return False
    if not (op.output.users or op.output.is_output):
        return False
    weights, other = op.inputs[1], first.inputs[1]
    same = op.options == first.options and weights.dtype is other.dtype and weights.shape == other.shape
    bias = linear_layers.bias_operand(op)
    return same and weights.data is not None and len(weights.users) == 1 and (bias is None or bias.data is not None)


def mergeable_with(op: Op) -> list[Op]:
    """The FULLY_CONNECTED ops of one shape that read the op's input, if it is one of them."""
    if not is_float(op.input) or not 1 < len(op.input.users) <= 4 * _MOST_MERGED or op.options["weights_format"]:
        return []
    siblings = [user for user in op.input.users if _is_mergeable(user, op)][:_MOST_MERGED]
    return siblings if op in siblings else []


def merged(build: RuleBuilder, siblings: list[Op]) -> dict[Value, Value]:
    """Each sibling's result, as a part of the result of one FULLY_CONNECTED."""
    first = siblings[0]
    weights = linear_layers.stacked(build, [sibling.inputs[1] for sibling in siblings])
    bias = np.concatenate([linear_layers.real_bias(sibling) for sibling in siblings])
    whole = build.copy(first, linear_layers.operands_with(build, first, weights, bias))
    parts = build.split(whole, whole.rank - 1, [linear_layers.channels(first)] * len(siblings))
    return {sibling.output: part for sibling, part in zip(siblings, parts, strict=True)}


@rule(Kind.FULLY_CONNECTED)
def sibling_products(op: Op, build: RuleBuilder) -> Outcome:
    """FULLY_CONNECTED ops on one input, such as Q, K and V, become one and a SPLIT, where that is faster."""
    siblings = mergeable_with(op)
    if len(siblings) < 3:
        return None
    if op.output.size * len(siblings) > _SMALL_RESULT:
        return Refusal("splitting the results again would take longer than separate products do")
    return merged(build, siblings)
