"""A batch that an app can resize, although the file declares its size as 1.

While the batch is assumed to be a dynamic dimension, every rewrite holds for a batch of any size.
"""

from service.ir import dims
from service.ir.graph import Model, Op
from service.ir.infer import infer
from service.ir.table import Trait


def _fixes_the_batch(op: Op) -> bool:
    return op.plain and op.has(Trait.RESHAPES) and op.output.is_static and not op.input.is_static


def assume_any_batch(model: Model) -> None:
    """Make the batch a dynamic dimension, if the model declares it as 1 and nothing in the graph fixes it."""
    for graph in model.entries():
        tensors = [value for value in graph.inputs if value.rank > 1]
        if tensors and tensors[0].shape[0] == 1 and all(value.is_static for value in graph.inputs):
            batch = dims.unknown()
            model.assumed |= {value: (batch, *value.shape[1:]) for value in tensors if value.shape[0] == 1}
    if not model.assumed:
        return
    before = {op: (op.plain, op.defect) for op in model.ops()}
    infer(model)
    is_ignored = all(value.is_static for graph in model.entries() for value in graph.outputs)
    if is_ignored or any((op.plain, op.defect) != state or _fixes_the_batch(op) for op, state in before.items()):
        for op, (_, defect) in before.items():
            op.defect = defect
        assume_declared_batch(model)


def assume_declared_batch(model: Model) -> None:
    """Give every tensor the batch size that the file declares again."""
    if model.assumed:
        model.assumed = {}
        infer(model)
