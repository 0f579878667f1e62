"""A batch that an app can resize, although the file declares it as fixed.

Between these two rules the batch is a dynamic dimension, so every rewrite holds for a batch of any size.
"""

from service.ir import dims
from service.ir.graph import Model, Op
from service.ir.infer import infer
from service.ir.table import Trait
from service.rewrite import model_rule


def _fixes_the_batch(op: Op) -> bool:
    return op.plain and op.has(Trait.RESHAPES) and op.output.is_static and not op.input.is_static


@model_rule
def assume_any_batch(model: Model) -> None:
    """If the model would run with another batch size, the rewrites that follow keep it that way.

    This is decided once, on the model as it came. One whose shapes the caller has pinned is left as it is.
    """
    if model.edited:
        return
    for graph in model.entries():
        batched = [value for value in graph.inputs if value.rank > 1 and value.shape[0] != 0]
        if batched and isinstance(size := batched[0].shape[0], int):
            batch = dims.unknown(size)
            model.assumed |= {value: (batch, *value.shape[1:]) for value in batched if value.shape[0] == size}
    if not model.assumed:
        return
    before = {op: (op.plain, op.defect) for op in model.ops()}
    infer(model)
    is_ignored = all(value.is_static for graph in model.entries() for value in graph.outputs)
    if is_ignored or any((op.plain, op.defect) != state or _fixes_the_batch(op) for op, state in before.items()):
        for op, (_, defect) in before.items():
            op.defect = defect
        _forget_assumptions(model)


@model_rule
def assume_declared_batch(model: Model) -> None:
    """The rewrites that follow may count on the batch size that the file declares, where that gains more."""
    if model.assumed:
        _forget_assumptions(model)


def _forget_assumptions(model: Model) -> None:
    model.assumed = {}
    infer(model)
