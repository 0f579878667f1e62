"""io=narrow, flatten and quantize: the same numbers at the interface, in another type or rank."""

from collections.abc import Callable, Mapping

import numpy as np

from service.errors import InvalidOption
from service.interface.change import Adapter, Change, Run, Tensors, retyped
from service.interface.editor import Editor, as_it_was, editors
from service.ir import dims
from service.ir.graph import Model, Value, redirect_producer, redirect_users
from service.ir.kinds import Kind
from service.ir.origin import Origin
from service.ir.text import printable
from service.ir.types import Array, DType

_RANK = 4

Conversion = Callable[[Editor, Value, Value], Value]
"""It makes, from a tensor, one that is like another."""
Ends = dict[Value, Value]
"""The inputs and outputs that have changed, each with what it was."""


def narrow(model: Model) -> Change | None:
    def outer(value: Value) -> Value | None:
        return Value(DType.INT32, value.shape) if value.dtype is DType.INT64 and value.quant is None else None

    return of_ends(reformed(model, outer, lambda edit, value, like: edit.op(Kind.CAST, value, like=like)))


def flatten(model: Model) -> Change | None:
    def outer(value: Value) -> Value | None:
        shape = (dims.product(value.shape[: 1 - _RANK]), *value.shape[1 - _RANK :])
        return Value(value.dtype, shape, value.quant) if value.rank > _RANK else None

    def origin(value: Value) -> Origin:
        axes = range(value.rank)
        return Origin.rearranged(value.rank, [axes[: 1 - _RANK], *([axis] for axis in axes[1 - _RANK :])])

    ends = reformed(model, outer, lambda edit, value, like: edit.reshape_op(value, like.shape))
    return of_ends(ends, origins={old.id: origin(old) for old in ends.values()})


def quantize(model: Model) -> Change | None:
    ends: Ends = {}
    for graph in model.entries():
        for value in dict.fromkeys(graph.inputs + graph.outputs):
            op = value.sole_user if value.producer is None else value.made_by(Kind.DEQUANTIZE)
            if op is None or value.dtype is not DType.FLOAT32 or op.kind not in (Kind.QUANTIZE, Kind.DEQUANTIZE):
                continue
            is_input = value.producer is None
            inner = op.output if is_input else op.input
            if inner.quant is None or inner.is_output or inner.producer is None or (value.users and not is_input):
                continue
            ends[value] = as_it_was(value)
            graph.remove(op)
            value.dtype, value.quant, value.extras = inner.dtype, inner.quant, None
            redirect_users(inner, value)
            if not is_input:
                redirect_producer(inner, value)
            model.edited = True
    left = (value for graph in model.entries() for value in graph.inputs + graph.outputs)
    floats = dict.fromkeys(repr(printable(value.name)) for value in left if value.dtype.is_float)
    if floats and not ends:
        raise InvalidOption(
            f"io=quantize finds no integer graph behind {', '.join(floats)}. For a float model, add quantize=int8 and "
            "send samples; otherwise leave it out."
        )
    return of_ends(ends, *(f"{name} stays float, since no integer graph lies behind it alone." for name in floats))


def reformed(model: Model, outer: Callable[[Value], Value | None], convert: Conversion) -> Ends:
    """Give each input and output the form that `outer` returns for it, if any, by the ops that `convert` makes."""

    def reform(edit: Editor, value: Value, form: Value) -> None:
        ends[value] = old = as_it_was(value)
        if value.producer is None:
            edit.reform_input(value, form, lambda given: convert(edit, given, old))
        else:
            edit.reform_output(value, lambda inner: convert(edit, inner, form))

    ends: Ends = {}
    for edit in editors(model):
        for value in dict.fromkeys(edit.graph.inputs + edit.graph.outputs):
            if value.ranked and value.buffer is None and (form := outer(value)):
                reform(edit, value, form)
    return ends


def in_form(array: Array, old: Value, new: Value) -> Array:
    """The contents of `old` in the element type and the rank of `new`."""
    if not old.same_elements(new):
        array = np.asarray(quantized(old.quant.real(array) if old.quant else array, new), new.dtype.numpy)
    if old.rank != new.rank:
        array = array.reshape([dim if isinstance(dim, int) else -1 for dim in new.shape])
    return array


def quantized(array: Array, value: Value) -> Array:
    """Real numbers in the steps of a quantized tensor. Anything else stays as it is."""
    dtype = value.dtype.numpy
    if value.quant is None or dtype is None or array.dtype.kind != "f":
        return array
    steps = np.round(array / value.quant.scales[0]) + value.quant.zero_points[0]
    return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def of_ends(
    ends: Ends,
    *remarks: str,
    as_before: Callable[[Array, Value, Value], Array] = in_form,
    origins: Mapping[int, Origin] = {},
) -> Change | None:
    """`as_before` makes the contents of a changed tensor those of what it was. Outputs are compared in that form."""
    if not ends:
        return None
    forms = {new.id: (new, old) for new, old in ends.items()}

    def restored(tensors: Tensors) -> Tensors:
        return {key: as_before(array, *forms[key]) if key in forms else array for key, array in tensors.items()}

    def old(run: Run) -> Run:
        return lambda entry, given: run(entry, restored(given))

    def new(run: Run) -> Run:
        return lambda entry, given: restored(run(entry, given))

    sentences = [retyped("Output" if was.producer else "Input", was.name, was, now) for now, was in ends.items()]
    adapter = Adapter(old=old, new=new, measured_as={was.id: was for was in ends.values()})
    return Change([*sentences, *remarks], [adapter], origins=origins)
