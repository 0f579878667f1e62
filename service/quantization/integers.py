"""Integer weights and activations, by ai-edge-quantizer. It gets a copy of the model with numbered tensors."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from service.analysis.matching import Interval
from service.errors import InvalidOption
from service.formats import tflite
from service.ir.graph import Model, Op, Signature, Value
from service.ir.kinds import Kind
from service.ir.naming import NUMBERED, number_of, numbered
from service.ir.types import DType, Options
from service.ir.versions import lowest_version
from service.quantization import followers
from service.quantization.carried import Ranges
from service.quantization.layers import STATIC_BITS
from service.rewrite import Context, driver
from service.rules.simplify import cleanup
from service.sandbox import Failed
from service.verify.harness import Harness

_TOOL_SECONDS = 60


def _run(source: Path, destination: Path, mode: str, floats: list[str], ranges: dict[str, Interval]) -> None:
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

    kinds, nothing = qtyping.TFLOperationName, algorithm_manager.AlgorithmName.NO_QUANTIZE
    tool = quantizer.Quantizer(bytearray(source.read_bytes()))
    if mode in STATIC_BITS:
        tool.add_static_config(".*", kinds.ALL_SUPPORTED, STATIC_BITS[mode], 8)
        # Its integer kernel reads one scale, and gives zeros for weights that have several.
        whole = qtyping.QuantGranularity.TENSORWISE
        tool.add_static_config(".*", kinds.BATCH_MATMUL, STATIC_BITS[mode], 8, weight_granularity=whole)
    else:
        tool.add_dynamic_config(".*", kinds.ALL_SUPPORTED, 8)
    for border in (kinds.INPUT, kinds.OUTPUT):
        tool.update_quantization_recipe(".+", border, algorithm_key=nothing)
    if floats:
        tool.update_quantization_recipe(f"^({'|'.join(floats)});", kinds.ALL_SUPPORTED, algorithm_key=nothing)
    statistics = {
        name: {"min": np.array(limits[0], np.float32), "max": np.array(limits[1], np.float32)}
        for name, limits in ranges.items()
    }
    made = tool.quantize(statistics or None, enable_progress_report=False, enable_progress_bar=False)
    destination.write_bytes(made.quantized_model)


def quantize(
    model: Model,
    mode: str,
    chosen: Collection[Op],
    following: Collection[Op],
    ranges: Ranges,
    harness: Harness,
) -> Model:
    source, destination = harness.scratch / "numbered.tflite", harness.scratch / "integers.tflite"
    destination.unlink(missing_ok=True)
    with numbered(model) as values:
        # The quantizer expects a signature.
        sides = ([(value.name, value) for value in side] for side in (model.graphs[0].inputs, model.graphs[0].outputs))
        tflite.write(
            replace(model, signatures=model.signatures or [Signature("main", model.graphs[0], *sides)]), source
        )
    floats = [number_of(op.output) for op in model.ops() if op not in chosen and op.outputs]
    computed = (value for value in values.values() if value.buffer is None and mode in STATIC_BITS)
    statistics = {number_of(value): ranges.get(value, (0.0, 1.0)) for value in computed}
    work = partial(_run, source, destination, mode, floats, statistics)
    outcome = harness.runner.call("ai-edge-quantizer", work, _TOOL_SECONDS + 10 * harness.seconds)
    if isinstance(outcome, Failed):
        outcome.raise_for_limit("ai-edge-quantizer")
        raise InvalidOption(f"ai-edge-quantizer cannot make this model {mode}: {outcome.reason}. Try another mode.")
    made = tflite.read(destination)
    _mend_repeated_operands(made)
    dtype = DType.INT8 if mode == "int8" else DType.INT16
    followers.put_on_integers(made, {number_of(op.output): ranges[op.output] for op in following}, dtype)
    _restore(made, model, values)
    driver.run(made, [[cleanup.no_op]], Context())
    return made


def _mend_repeated_operands(made: Model) -> None:
    """Where an op reads one float tensor twice, the quantizer converts only the first."""
    for op in (op for op in made.ops() if len(op.inputs) == 2 and op.outputs and op.output.quant):
        first, second = op.inputs
        if first.producer and first.producer.kind is Kind.QUANTIZE and first.producer.input is second:
            op.inputs = first, first
            del second.users[op]


def _restore(made: Model, model: Model, values: dict[str, Value]) -> None:
    """The names, the interface and the metadata as they were, and op versions that fit the new types."""
    for new, old in zip(made.graphs, model.graphs, strict=True):
        border = dict(zip(new.inputs + new.outputs, old.inputs + old.outputs, strict=True))
        taken = {value.name for value in border.values()}
        for value in new.values():
            if value in border:
                value.name, value.declared = border[value].name, border[value].declared
                continue
            value.name = re.sub(NUMBERED, lambda number: values[number[0]].name, value.name)
            value.name += "_quantized" * (value.name in taken)
            if value.made_by(Kind.QUANTIZE, Kind.DEQUANTIZE):
                value.declared = None
    for op in (op for op in made.ops() if op.plain and op.inputs and not op.graphs):
        if op.kind in (Kind.ADD, Kind.SUB) and op.output.dtype is DType.INT16:
            # Otherwise scales that happen to be powers of two select a kernel that refuses most of them.
            op.options = Options(op.options, pot_scale_int16=False)
            op.extras = None
        op.version = max(op.version, lowest_version(op))
    made.signatures = made.signatures if model.signatures else []
    made.metadata, made.extras, made.edited = model.metadata, model.extras, True
