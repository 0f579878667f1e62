"""io=uint8: a picture enters as the camera's bytes, and the model normalizes it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from service.errors import InvalidOption
from service.formats.tflite import app_metadata
from service.interface import forms
from service.interface.change import Change, Samples
from service.interface.editor import Editor
from service.ir.graph import Model, Value
from service.ir.kinds import Kind
from service.ir.origin import Origin
from service.ir.text import printable, type_text
from service.ir.types import Array, DType, Quant

_COLOURS = (1, 3, 4)
_FLOAT = Value(DType.FLOAT32)


def pixels(mean: Sequence[float], std: Sequence[float], model: Model) -> Change:
    """Without `mean` and `std`, the model's metadata must give them.

    The bytes have the scale 1, since GPUs and microcontrollers take a quantized input and no cast of integers.
    """
    pictures = [value for graph in model.entries() for value in graph.inputs if _channel_axis(value) is not None]
    if not pictures:
        raise InvalidOption("io=uint8 finds no picture among the inputs: one of real numbers, with 1, 3 or 4 channels.")
    norms = {value.id: _norm(model, value, mean, std) for value in pictures}

    def outer(value: Value) -> Value | None:
        return Value(DType.UINT8, value.shape, Quant.of(1)) if value in pictures else None

    def normalizing(edit: Editor, value: Value, like: Value) -> Value:
        made, (offsets, scales) = edit.op(Kind.DEQUANTIZE, value, like=_FLOAT), norms[value.id]
        made = edit.op(Kind.SUB, made, edit.constant(offsets, DType.FLOAT32))
        made = edit.op(Kind.MUL, made, edit.constant(1 / scales, DType.FLOAT32))
        return edit.op(Kind.QUANTIZE, made, like=like) if like.quant else made

    def normalized(array: Array, _: Value, old: Value) -> Array:
        offsets, scales = norms[old.id]
        return np.asarray(forms.quantized((array - offsets) / scales, old), old.dtype.numpy)

    def as_pixels(samples: Samples) -> Samples:
        made = dict(samples)
        for old in (old for old in ends.values() if old.id in samples):
            offsets, scales = norms[old.id]
            real = (old.quant.real(array) if old.quant else array for array in samples[old.id])
            made[old.id] = [np.clip(np.round(array * scales + offsets), 0, 255).astype(np.uint8) for array in real]
        return made

    ends = forms.reformed(model, outer, normalizing)
    origins = {old.id: Origin.plain(old, old)._replace(is_normalized=True) for old in ends.values()}
    change = forms.of_ends(ends, as_before=normalized, origins=origins)
    assert change is not None
    sentences = [f"{each} It takes pixels from 0 to 255, and normalizes them itself." for each in change.sentences]
    return replace(change, sentences=sentences, samples=as_pixels, is_same_work=False)


def _channel_axis(value: Value) -> int | None:
    if value.rank not in (3, 4) or not (value.dtype is DType.FLOAT32 or (value.quant and not value.quant.per_axis)):
        return None
    return next(
        (
            axis
            for axis in (value.rank - 1, value.rank - 3)
            if value.shape[axis] in _COLOURS and (value.rank == 4 or value.shape[axis] != 1)
        ),
        None,
    )


def _norm(model: Model, value: Value, mean: Sequence[float], std: Sequence[float]) -> tuple[Array, Array]:
    name, axis = printable(value.name), _channel_axis(value)
    assert axis is not None
    given = (mean or [0], std or [1]) if mean or std else app_metadata.normalization_of(model, value)
    if given is None:
        raise InvalidOption(
            f"io=uint8 needs to know what the network expects, and the file does not say that of {name!r}. Give mean "
            "and std: it sees (pixel - mean) / std. For numbers from 0 to 1, that is std=255."
        )
    if any(len(each) not in (1, value.shape[axis]) for each in given) or not all(given[1]):
        raise InvalidOption(
            f"mean and std need one number, or one for each channel of {name!r}, {type_text(value)}, and std no 0."
        )
    offsets, scales = (np.reshape(each, (-1, *[1] * (value.rank - 1 - axis))).astype(np.float32) for each in given)
    return offsets, scales
