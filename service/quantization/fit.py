"""Whether a model and its samples suit a mode, which is known before any work."""

import numpy as np

from service.errors import InvalidOption, InvalidSamples
from service.ir.graph import Model
from service.ir.text import printable, type_text
from service.quantization import carried
from service.quantization.precision import STATIC
from service.verify.inputs import feeds
from service.verify.inputs.samples import SampleFile, refuse_where

MOST_SAMPLES = 512


def require(model: Model, mode: str, samples: SampleFile | None) -> None:
    """It strips the model of its ranges."""
    if model.untouchable:
        raise InvalidOption(f"The model cannot be quantized. {model.untouchable[0]}.")
    if reason := feeds.why_not_fed(model):
        raise InvalidOption(f"The model cannot be quantized: {reason}.")
    if mode == "fp16":
        return
    carries_ranges = bool(carried.strip(model))
    tensors = (value for op in model.ops() for value in op.inputs + op.outputs if value.producer or value.buffer)
    if found := next((v for v in tensors if v.quant or (v.exotic and not v.dtype.is_float)), None):
        raise InvalidOption(f"quantize takes a float model, and {printable(found.name)!r} is {type_text(found)}.")
    if mode in STATIC and (samples or not carries_ranges):
        given = samples.fitted(model, MOST_SAMPLES) if samples else {}
        for graph, value in ((entry, value) for entry in model.entries() for value in entry.inputs):
            arrays, name = given.get(value.id, []), printable(model.input_names(graph, value)[0])
            if not arrays or max(map(len, given.values())) < 2:
                raise InvalidSamples(
                    f"quantize={mode} needs at least 2 samples of the input {name!r}, each {type_text(value)}. Stack "
                    "them along a first axis, save them with numpy.savez, and send the file as `samples`."
                )
            if value.dtype.is_float:
                refuse_where(np.isinf(arrays), name, f"minus infinity, which has no place in {mode},")
