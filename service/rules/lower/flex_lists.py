"""Tensor lists, which Keras's recurrent layers leave in loops, as dense tensors."""

from service.analysis import tensor_lists
from service.ir import dims
from service.ir.builder import Builder
from service.ir.graph import Declared, Model, Op, Value
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.rewrite import model_rule
from service.rewrite.edit import Edit
from service.rewrite.journal import Rewrite


def _reserved(build: Builder, op: Op) -> Value:
    """A dynamic axis of the items starts at the size that the op gives for it, or else at 1."""
    (given, count), item = op.inputs, op.output.shape[1:]
    sizes = build.ints([size if isinstance(size, int) else 1 for size in item])
    if dims.static(item) is None and given.shape == sizes.shape and given.same_elements(sizes):
        sizes = build.op(Kind.MAXIMUM, given, sizes)
    shape = build.concatenate([build.reshape(count, (1,)), *([sizes] if item else [])], 0)
    return build.op(Kind.FILL, shape, build.constant(0, op.output.dtype), like=op.output)


def _updated(build: Builder, op: Op) -> Value:
    held, index, item = op.inputs
    entry = build.op(Kind.EXPAND_DIMS, item, build.ints(0))
    is_first_axis = build.ints([1, *[0] * item.rank])
    if dims.static(held.shape[1:]) is None:
        length = build.op(Kind.MUL, build.shape_of(held), is_first_axis)
        shape = build.op(Kind.MAXIMUM, length, build.shape_of(entry))
        held = build.op(Kind.BROADCAST_TO, held, shape, like=held)
    return build.op(Kind.DYNAMIC_UPDATE_SLICE, held, entry, build.op(Kind.MUL, index, is_first_axis))


def _on_dense(build: Builder, op: Op) -> Value:
    match op.custom_name:
        case tensor_lists.RESERVE:
            return _reserved(build, op)
        case tensor_lists.SET_ITEM:
            return _updated(build, op)
        case tensor_lists.GET_ITEM:
            return build.op(Kind.GATHER, *op.inputs[:2], axis=0)
        case tensor_lists.LENGTH:
            return build.op(Kind.GATHER, build.shape_of(op.inputs[0]), build.ints(0), axis=0)
    return build.copied(op.inputs[0])


@model_rule
def flex_list_as_tensor(model: Model) -> str | None:
    """A Flex tensor list whose items have one shape becomes a tensor with one more axis."""
    found = tensor_lists.dense_lists(model)
    for dense in found:
        for value in dense.states:
            value.dtype, value.shape, value.ranked = dense.dtype, dense.shape, True
            value.declared, value.extras = Declared.of(dense.shape), None
    replaced = {op for dense in found for op in dense.ops}
    for graph in model.graphs:
        for op in (op for op in graph.schedule() if op in replaced):
            Edit(graph, op, {op.output: _on_dense(Builder(), op)}).commit(model, Rewrite(flex_list_as_tensor))
    if not found:
        return None
    infer(model)
    return f"{len(replaced)} Flex ops on tensor lists became builtin ops."
