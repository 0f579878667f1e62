"""Whether a model and its samples suit a mode, which is known before any work."""

from pathlib import Path

import numpy as np

from service import extras
from service.errors import InvalidOption, InvalidSamples
from service.ir.graph import Model
from service.ir.text import printable, type_text
from service.quantization import carried, layers
from service.verify import inputs, samples

MOST_SAMPLES = 512


def load_samples(path: Path | None, model: Model) -> samples.Samples:
    """One array for an input with a dynamic batch is a sample in each row."""
    given = samples.load(path, model, MOST_SAMPLES) if path else {}
    for value in (value for graph in model.entries() for value in graph.inputs if len(given.get(value.id, ())) == 1):
        if value.rank > 1 and not isinstance(value.shape[0], int):
            given[value.id] = list(given[value.id][0][:MOST_SAMPLES, None])
    return given


def require(model: Model, mode: str, samples_file: Path | None) -> None:
    """It strips the model of its ranges."""
    if model.untouchable:
        raise InvalidOption(f"The model cannot be quantized. {model.untouchable[0]}.")
    if not inputs.can_feed_all([value for graph in model.entries() for value in graph.inputs]):
        raise InvalidOption("The model cannot be quantized: its inputs are too large, or of a type that cannot be fed.")
    if mode == "fp16":
        return
    carries_ranges = bool(carried.strip(model))
    tensors = (value for op in model.ops() for value in op.inputs + op.outputs)
    if found := next((v for v in tensors if v.quant or (v.exotic and not v.dtype.is_float)), None):
        raise InvalidOption(f"quantize takes a float model, and {printable(found.name)!r} is {type_text(found)}.")
    if mode in layers.STATIC_BITS and (samples_file or not carries_ranges):
        given = load_samples(samples_file, model)
        for graph, value in ((entry, value) for entry in model.entries() for value in entry.inputs):
            arrays, name = given.get(value.id, []), printable(model.input_names(graph, value)[0])
            if not arrays or max(map(len, given.values())) < 2:
                raise InvalidSamples(
                    f"quantize={mode} needs at least 2 samples of the input {name!r}, each {type_text(value)}. Stack "
                    "them along a first axis, save them with numpy.savez, and send the file as `samples`."
                )
            if value.dtype.is_float and not all(np.isfinite(array).all() for array in arrays):
                raise InvalidSamples(f"The samples of the input {name!r} hold NaN or infinity.")
    extras.require("quantize", f"quantize={mode}")
