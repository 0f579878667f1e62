"""Chains of reshapes and transposes, and the single ops that they spell."""

from service.analysis import chains
from service.analysis.permutations import Permutation, Plan
from service.ir import dims
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite import Outcome, RuleBuilder, rule

_BLOCK_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT32, DType.INT64)


@rule(Trait.RESHAPES, Kind.TRANSPOSE)
def movement_chain(last: Op, build: RuleBuilder) -> Outcome:
    """A chain of reshapes and transposes becomes the shortest one that moves the data the same way."""
    if last.input.buffer is not None:
        return None
    chain = chains.before(last.output)
    saved = chains.private_part(chain)
    for start, first in enumerate(chain):
        if (movement := chains.composed(chain[start:], Permutation.identity(first.input.shape))) is None:
            continue
        plan = Plan.of(first.input.shape, movement, last.output.shape)
        if len(plan.order) > build.context.max_rank:
            continue
        new, old = chains.plan_cost(plan, last.output), chains.cost(saved[max(len(saved) - len(chain) + start, 0) :])
        if new < old or (new == old and start < len(chain) - len(saved) and not plan.order):
            return plan.carry_out(build, first.input)
    return None


@rule(Kind.SQUEEZE, Kind.EXPAND_DIMS, Kind.PACK, Kind.UNPACK)
def plain_reshape(op: Op, build: RuleBuilder) -> Outcome:
    """SQUEEZE, EXPAND_DIMS, and PACK or UNPACK of a single tensor are a RESHAPE, which every back end takes."""
    if len(op.data_inputs) > 1 or len(op.outputs) > 1:
        return None
    return build.reshape(op.input, op.output.shape)


@rule(Kind.RESHAPE)
def pixel_shuffle(last: Op, build: RuleBuilder) -> Outcome:
    """Reshapes and a transpose that trade depth for space are a DEPTH_TO_SPACE or a SPACE_TO_DEPTH."""
    chain = chains.private_part(chains.before(last.output))
    if len(chain) < 2 or chain[0].input.rank != 4 or last.output.rank != 4 or last.output.dtype not in _BLOCK_TYPES:
        return None
    source = chain[0].input
    movement = chains.composed(chain, Permutation.identity(source.shape))
    for kind, small, large in (
        (Kind.DEPTH_TO_SPACE, source.shape, last.output.shape),
        (Kind.SPACE_TO_DEPTH, last.output.shape, source.shape),
    ):
        (batch, height, width, depth), block = small, dims.quotient(large[1], small[1])
        if not isinstance(block, int) or block < 2 or large[::2] != (batch, width * block):
            continue
        split = (batch, height, width, block, block, depth // block**2)
        to_space = Permutation.identity(small).transposed(split, (0, 1, 3, 2, 4, 5))
        if to_space is not None and movement == (to_space if kind is Kind.DEPTH_TO_SPACE else to_space.inverse()):
            return build.op(kind, source, block_size=block)
    return None


@rule(Kind.RESHAPE)
def nearest_resize(last: Op, build: RuleBuilder) -> Outcome:
    """Repeating each row and each column with TILE is a RESIZE_NEAREST_NEIGHBOR."""
    if last.output.rank != 4 or last.output.dtype not in _BLOCK_TYPES[:3]:
        return None
    value, tiles = last.output, []
    while len(chain := chains.before(value)) == 1 and chain[0].has(Trait.RESHAPES):
        source = chain[0].input
        if (tile := source.made_only_for_its_user_by(Kind.TILE)) is None:
            break
        tiles.append(tile)
        value = tile.input
    if not tiles or not (chain := chains.before(value)) or not chain[-1].has(Trait.RESHAPES):
        return None
    image = chain[-1].input
    size = dims.static(last.output.shape[1:3])
    if image.rank != 4 or size is None or image.shape[::3] != last.output.shape[::3]:
        return None
    batch, height, width, depth = image.shape
    # Each repeat copies blocks of some size, which must be one pixel or one row of the image as it then is.
    for tile in reversed(tiles):
        for axis in reversed(range(tile.input.rank)):
            count = dims.quotient(tile.output.shape[axis], tile.input.shape[axis])
            block = tile.input.shape[axis] * dims.product(tile.output.shape[axis + 1 :])
            if count == 1:
                continue
            if count is None or block not in (depth, width * depth):
                return None
            if block == depth and width * count == size[1]:
                width = width * count
            else:
                height = height * count if block == width * depth else 0
    if (batch, height, width, depth) != last.output.shape:
        return None
    return build.op(Kind.RESIZE_NEAREST_NEIGHBOR, image, build.ints(size), half_pixel_centers=True)


def _enlarges_evenly(resize: Op) -> bool:
    sizes = zip(resize.output.shape[1:3], resize.input.shape[1:3], strict=True)
    factors = [dims.quotient(new, old) for new, old in sizes]
    # At other factors the kernel's float arithmetic can land on a neighbour.
    exact = all(
        isinstance(n, int) and n > 0 and (resize.options["half_pixel_centers"] or n & (n - 1) == 0) for n in factors
    )
    return exact and not resize.options["align_corners"]


@rule(Kind.RESIZE_NEAREST_NEIGHBOR)
def merge_resizes(op: Op, build: RuleBuilder) -> Outcome:
    """Two nearest-neighbour resizes by whole factors are one."""
    first = op.input.made_only_for_its_user_by(Kind.RESIZE_NEAREST_NEIGHBOR)
    if first is None or not (_enlarges_evenly(first) and _enlarges_evenly(op)):
        return None
    return build.copy(op, [first.input, op.inputs[1]], half_pixel_centers=True)
