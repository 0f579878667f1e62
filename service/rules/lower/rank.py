"""Any op in four dimensions, by merging the axes that it treats alike and working in steps where they alternate."""

from collections.abc import Callable, Iterator
from itertools import combinations, pairwise

from service.analysis.permutations import Permutation, Plan
from service.analysis.views import Group, Recipe, View, recipe
from service.analysis.windows import window_of
from service.ir import dims, shapes
from service.ir.builder import CannotBuild, new_ops
from service.ir.dims import Shape
from service.ir.graph import Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, Refusal, RuleBuilder, lowering

RANK = 4
_HIGHEST_SEARCHED = 10
_ALONG_AXES = (
    *(Trait.REDUCES, Trait.SLICES, Trait.PADS, Kind.TILE, Kind.CONCATENATION, Kind.REVERSE_V2, Kind.CUMSUM),
    *(Kind.SOFTMAX, Kind.ARG_MAX, Kind.FULLY_CONNECTED),
)


def _views(extent: tuple[int, ...]) -> Iterator[View]:
    """Every way to see these axes as four, with the most axes left and the shortest longest one first."""
    rank = len(extent)
    counts = range(min(rank, RANK)) if rank else ()
    splits = [list(pairwise((0, *cuts, rank))) for count in counts for cuts in combinations(range(1, rank), count)]
    splits.sort(key=lambda spans: (-len(spans), max(dims.example(dims.product(extent[a:b]) for a, b in spans))))
    for spans in splits or [[]]:
        groups = []
        for new_axis, (start, stop) in enumerate(spans, RANK - len(spans)):
            axes = tuple(axis for axis in range(start, stop) if extent[axis] != 1) or (stop - 1,)
            sizes = tuple(extent[axis] for axis in axes)
            groups.append(Group(axes, (new_axis,), *((sizes, (dims.product(sizes),)) if len(axes) > 1 else ())))
        yield View(rank, RANK, tuple(groups))


def _in_view(build: RuleBuilder, op: Op, view: View, found: Recipe) -> Value:
    viewed = {value: view.shape(value.shape) or () for value in found.operands}
    operands = {
        value: value if value.is_weight and value.size == 1 >= value.rank else build.reshape(value, shape)
        for value, shape in viewed.items()
    }
    return build.reshape(found.make(build, [operands[value] for value in found.operands])[0], op.output.shape)


@lowering(Trait.ELEMENTWISE, *_ALONG_AXES)
def in_four_dimensions(op: Op, build: RuleBuilder) -> Outcome:
    """An op works on its tensors reshaped to four dimensions, with the axes that it treats alike made one."""
    tensors = (*(op.inputs if op.has(Trait.ELEMENTWISE) else op.data_inputs), op.output)
    rank = max(value.rank for value in tensors)
    if rank > _HIGHEST_SEARCHED or not all(value.is_static for value in tensors):
        return None
    aligned = [dims.example(shapes.padded(v.shape, rank)) for v in tensors if v.rank == rank or v is not op.output]
    fallback = None
    for view in _views(tuple(map(max, zip(*aligned, strict=True)))):
        if found := recipe(op, view):
            result = _in_view(build, op, view, found)
            if not any(build.context.rejects(new) for new in new_ops([result]) if new.kind is op.kind):
                return result
            fallback = fallback or result
    return fallback if rank > RANK else None


def along(build: RuleBuilder, value: Value, axis: int, change: Callable[[Value, int], Value]) -> Value:
    """`change` of one axis, made in four dimensions. It gets the tensor, and where that axis is in it."""
    before, size, after = dims.product(value.shape[:axis]), value.shape[axis], dims.product(value.shape[axis + 1 :])
    shape, at = ((1, 1, before, size), 3) if after == 1 else ((1, before, size, after), 2)
    changed = change(build.reshape(value, shape), at)
    return build.reshape(changed, shapes.spliced(value.shape, axis, changed.shape[at]))


@lowering(Trait.REDUCES, Trait.SLICES, Trait.PADS, Kind.TILE)
def axis_by_axis(op: Op, build: RuleBuilder) -> Outcome:
    """A reduction, slice, pad or tile of axes that alternate with others takes one axis at a time."""
    value, window = op.input, window_of(op.output)
    rounds = not value.dtype.is_float if op.kind is Kind.MEAN else value.quant is not None
    if op.kind in (Kind.SUM, Kind.MEAN, Kind.REDUCE_PROD) and rounds and len(op.axes) > 1:
        return Refusal("each step would round")
    if not value.rank or (op.has(Trait.SLICES) and window is None):
        return None

    def step(x: Value, at: int) -> Value:
        if op.has(Trait.REDUCES):
            return build.copy(op, [x, build.ints([at])], keep_dims=True)
        if window is not None:
            return build.slice(x, {at: window.along(axis)})
        if op.kind is Kind.TILE:
            return build.copy(
                op, [x, build.ints([shapes.numbers(op.inputs[1])[axis] if a == at else 1 for a in range(RANK)])]
            )
        widths = shapes.pairs(op.inputs[1], op.input.rank)[axis]
        return build.copy(op, [x, build.ints([widths if a == at else (0, 0) for a in range(RANK)]), *op.inputs[2:]])

    changed = (axis for axis, (old, new) in enumerate(zip(value.shape, op.output.shape, strict=False)) if old != new)
    for axis in op.axes if op.has(Trait.REDUCES) else window.ranges if window else changed:
        value = along(build, value, axis, step)
    return build.reshape(value, op.output.shape)


def _block_swap(movement: Permutation) -> tuple[int, int, int]:
    """Where to cut the factors into A, B, C, D, so that A, C, B, D leaves the least to do."""
    count = len(movement.factors)
    return min(combinations(range(count + 1), 3), key=lambda cuts: len(_rest_after(movement, cuts).factors))


def _rest_after(movement: Permutation, cuts: tuple[int, int, int]) -> Permutation:
    a, b, c = cuts
    swapped = [*range(a), *range(b, c), *range(a, b), *range(c, len(movement.factors))]
    return Permutation(tuple(movement.factors[i] for i in swapped), tuple(map(swapped.index, movement.order))).merged()


def transposed(build: RuleBuilder, value: Value, viewed: Shape, order: tuple[int, ...], target: Shape) -> Value:
    """`value` seen as `viewed`, transposed and seen as `target`, with no TRANSPOSE above rank 4."""
    movement = Permutation.identity(viewed).transposed(viewed, order)
    if movement is None:
        raise CannotBuild("its axes cannot be merged")
    while len(movement.factors) > RANK:
        cuts = _block_swap(movement)
        blocks = [dims.product(movement.factors[a:b]) for a, b in pairwise((0, *cuts, len(movement.factors)))]
        value, movement = build.transpose(build.reshape(value, blocks), (0, 2, 1, 3)), _rest_after(movement, cuts)
    return Plan.of(value.shape, movement, target).carry_out(build, value)


@lowering(Kind.TRANSPOSE)
def transpose_by_blocks(op: Op, build: RuleBuilder) -> Outcome:
    """A TRANSPOSE of any rank moves merged axes, and swaps two blocks at a time while more than four are left."""
    return transposed(build, op.input, op.input.shape, shapes.permutation(op), op.output.shape)


@lowering(Trait.BROADCASTS)
def explicit_broadcast(op: Op, build: RuleBuilder) -> Outcome:
    """The operands that an op cannot broadcast by itself are repeated for it."""
    shape = dims.static(op.output.shape)
    short = [
        v for v in op.inputs if v.shape != shape and not (v.is_weight and v.size == 1 and v.dtype is not DType.BOOL)
    ]
    if shape is None or not short:
        return None
    # A computed tensor first, because repeating a constant takes room in the file.
    chosen = min(short, key=lambda value: (value.is_weight, -value.size))
    full = build.op(Kind.BROADCAST_TO, chosen, build.ints(shape))
    result = build.copy(op, [full if value is chosen else value for value in op.inputs])
    if len(short) > 1 and result.producer is not None and build.context.rejects(result.producer):
        repeated = {value: build.op(Kind.BROADCAST_TO, value, build.ints(shape)) for value in short}
        return build.copy(op, [repeated.get(value, value) for value in op.inputs])
    return result


@lowering(Kind.FULLY_CONNECTED)
def flat_rows(op: Op, build: RuleBuilder) -> Outcome:
    """A FULLY_CONNECTED reads a matrix whose rows are as long as its weights."""
    depth = op.inputs[1].shape[1]
    if op.input.shape[1:] == (depth,) or depth == 0:
        return None
    rows = build.reshape(op.input, (dims.product(op.input.shape) // depth, depth))
    return build.reshape(build.copy(op, [rows, *op.inputs[1:]], keep_num_dims=False), op.output.shape)


@lowering(Kind.BATCH_MATMUL)
def flat_batch(op: Op, build: RuleBuilder) -> Outcome:
    """A BATCH_MATMUL gets one batch axis, the same in both operands, and its constant on the right."""
    (left, right), shape = op.inputs, dims.static(op.output.shape)
    if shape is None or not (left.is_static and right.is_static):
        return None
    if left.is_weight and not right.is_weight:
        swapped = build.copy(op, [right, left], adj_x=not op.options["adj_y"], adj_y=not op.options["adj_x"])
        flat = build.reshape(swapped, (dims.product(shape[:-2]), shape[-1], shape[-2]))
        return build.reshape(build.transpose(flat, (0, 2, 1)), shape)
    batch, others = shape[:-2], shapes.padded(right.shape, len(shape))[:-2]
    if not op.options["adj_x"] and shapes.padded(left.shape, len(shape))[:-2] == batch:
        # Matrices that meet the same matrix, and lie in a row, are one taller matrix.
        kept = max((axis + 1 for axis, dim in enumerate(others) if dim != 1), default=0)
        if others[:kept] == batch[:kept]:
            count = () if dims.product(others) == 1 else (dims.product(others),)
            taller = build.reshape(left, (*count, dims.product(shape[kept:-1]), left.shape[-1]))
            return build.reshape(build.copy(op, [taller, build.reshape(right, (*count, *right.shape[-2:]))]), shape)

    def flattened(value: Value) -> Value:
        if dims.product(value.shape[:-2]) != dims.product(batch):
            value = build.op(Kind.BROADCAST_TO, value, build.ints((*batch, *dims.example(value.shape[-2:]))))
        return build.reshape(value, (dims.product(batch), *value.shape[-2:]))

    return build.reshape(build.copy(op, list(map(flattened, op.inputs))), shape)
