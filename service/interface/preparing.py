"""Exact rewrites that put a graph in the forms which a change of interface knows.

The change is checked against the model before them, so they need no check of their own.
"""

from collections.abc import Callable, Sequence

from service.interface.editor import editors
from service.ir.graph import ABSENT, Model, Op
from service.ir.kinds import Kind
from service.ir.releases import Release
from service.ir.table import Trait
from service.rewrite import Context, Rule, driver
from service.rules.lower import gather, lstm, old_kernels
from service.rules.simplify import cleanup, control, convolution, fold, joins, matmul, movement, norms, pack, reductions


def _run(model: Model, rules: Sequence[Rule], is_in_the_way: Callable[[Op], bool]) -> None:
    def rejects(op: Op) -> str | None:
        return "its axes cannot be followed" if is_in_the_way(op) else None

    driver.run(model, [[cleanup.dead_code, *rules]], Context(rejects=rejects, trades_rejected=True))


def to_follow_axes(model: Model) -> None:
    """Constants are folded whole, so that a grid or a mask shows as one."""

    def is_in_the_way(op: Op) -> bool:
        if op.kind in (Kind.GATHER, Kind.GATHER_ND) and op.inputs[1].data is not None:
            return True
        is_constant = all(value.is_weight or value is ABSENT for value in op.inputs) and not op.has(Trait.UNPACKS)
        return is_constant or op.kind is Kind.STABLEHLO_COMPOSITE

    rules = [fold.fold_constants, fold.fold_at_any_size, gather.gather_as_movement, control.inline_composite]
    _run(model, [*rules, convolution.dilated_convolution], is_in_the_way)
    for edit in editors(model):
        edit.prune()


def to_stream(model: Model) -> None:
    """All sizes are fixed by now, so none need be computed."""
    _run(model, [fold.fold_constants, cleanup.settled_sizes, cleanup.no_op], lambda op: op.kind is Kind.SHAPE)
    # An LSTM is followed as one op, whose outputs must be joined again.
    fusing = [control.update_in_place, matmul.constant_matmul, lstm.fuse_lstm_loop, lstm.fuse_unrolled_lstm]
    joining = [
        cleanup.no_op,
        movement.movement_chain,
        joins.adjacent_slices,
        pack.pack_of_unpack,
        pack.concatenation_of_unpack,
    ]
    _run(model, [*fusing, *joining], lambda op: False)
    to_follow_axes(model)


def to_add_a_batch(model: Model) -> None:
    """Each reshape that is spared now is one that would need a computed shape, if the batch and a length are free."""
    rules = [cleanup.no_op, norms.centre_then_scale, reductions.keep_dims]
    _run(model, [*rules, gather.flat_gather], lambda op: op.kind is Kind.GATHER_ND and not op.input.is_weight)


def within_runtime(model: Model, runtime: Release) -> None:
    """An added axis may raise a rank above what that release's kernels take."""
    driver.run(model, [[old_kernels.within_old_ranks]], Context(runtime=runtime))
