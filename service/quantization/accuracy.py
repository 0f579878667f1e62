"""What quantizing costs: the error of each output, and each layer's part in it."""

from collections.abc import Mapping, Sequence

import numpy as np

from service.analysis import linear_layers
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.ir.builder import Builder
from service.ir.graph import Model, Op, Value, redirect_producer
from service.ir.kinds import Kind
from service.ir.text import printable
from service.ir.types import Array, Buffer
from service.quantization import layers
from service.quantization.carried import Ranges
from service.runtimes import protocol
from service.runtimes.litert import PLAIN, XNNPACK
from service.runtimes.protocol import Call, Outputs
from service.sandbox import Failed
from service.verify import measure
from service.verify.feeds import Feed, translated
from service.verify.harness import Harness

Errors = Mapping[str, float]
"""The mean relative error of each output, by the output's name."""
_TOTAL_LOSS = 1000.0


def _output_names(model: Model, call: Call) -> list[str]:
    if call.signature is not None:
        return [f"{call.signature}/{name}" for name in call.output_names]
    main = model.graphs[0]
    names = {value: name for each in model.signatures if each.graph is main for name, value in each.outputs}
    return [names.get(value) or value.name or f"output {at}" for at, value in enumerate(main.outputs)]


class FloatReference:
    """It runs a float model once on some feeds, and then measures how far other forms of the model are from it."""

    def __init__(self, harness: Harness, file: ModelFile, feeds: Sequence[Feed]) -> None:
        self._harness, self._model = harness, file.model
        self._calls = harness.inputs.calls(file.model, feeds)
        for self._runtime in (XNNPACK, PLAIN):
            self._expected = harness.run(self._runtime, file, self._calls)
            if not isinstance(self._expected, Failed):
                break

    @property
    def failure(self) -> Failed | None:
        """Why the float model does not run, if it does not."""
        return self._expected if isinstance(self._expected, Failed) else None

    def errors(self, file: ModelFile) -> Errors | Failed:
        """The file's inputs and outputs may be integers, where the float model's are not."""
        run = self._harness.run(
            self._runtime, file, [translated(call, self._model, file.model) for call in self._calls]
        )
        return run if isinstance(run, Failed) else self._errors(file.model, run.outputs)

    def error_of_layer(self, layer: Op, mode: str, ranges: Ranges) -> float:
        """The error of the worst output if this layer of the float model alone is rounded."""
        path = self._harness.scratch / "rounded.tflite"

        def run_rounded() -> Outputs:
            # This changes only the sandbox's copy of the model.
            _round(self._model, layer, mode, ranges)
            tflite.write(self._model, path)
            session = self._runtime.load(path)
            return [protocol.run(session, call) for call in self._calls]

        outcome = self._harness.runner.call(self._runtime.name, run_rounded, self._harness.seconds_for(self._calls))
        return worst(outcome if isinstance(outcome, Failed) else self._errors(self._model, outcome.value))

    def _errors(self, model: Model, actual: Outputs) -> Errors | Failed:
        if isinstance(self._expected, Failed):
            return self._expected
        errors: dict[str, list[float]] = {}
        for call, wanted, got in zip(self._calls, self._expected.outputs, actual, strict=True):
            wanted, got = _real(self._model, call, wanted), _real(model, call, got)
            for name, want, have in zip(_output_names(self._model, call), wanted, got, strict=True):
                errors.setdefault(printable(name), []).append(min(measure.relative_norm(want, have), _TOTAL_LOSS))
        return {name: float(np.mean(each)) for name, each in errors.items()}


def _real(model: Model, call: Call, outputs: list[Array]) -> list[Array]:
    pairs = zip(call.output_values(model), outputs, strict=True)
    return [value.quant.real(array).astype(np.float32) if value.quant else array for value, array in pairs]


def worst(errors: Errors | Failed) -> float:
    return _TOTAL_LOSS if isinstance(errors, Failed) else max(errors.values(), default=0)


def _rounded_weights(layer: Op, value: Value, mode: str) -> Array:
    data = value.data
    assert data is not None
    if mode == "fp16":
        return data.astype(np.float16).astype(np.float32) if value in layers.halvable(layer) else data
    is_kernel = layer.kind in layers.WITH_WEIGHTS
    if is_kernel and value is not layer.inputs[1]:
        return data
    axis = (
        -1 if not is_kernel else data.ndim - 1 if layer.kind is Kind.BATCH_MATMUL else linear_layers.channel_axis(layer)
    )
    steps = 127 if is_kernel else 2 ** (layers.STATIC_BITS[mode] - 1) - 1
    step = np.abs(data).max(tuple(a for a in range(data.ndim) if a != axis), keepdims=True, initial=1e-30) / steps
    return np.asarray(np.round(data / step) * step, np.float32)


def _round(model: Model, layer: Op, mode: str, ranges: Ranges) -> None:
    """Have a float layer round its weights, operands and result as its quantized form would."""
    graph = next(graph for graph in model.graphs if layer in graph.ops)
    for value in layers.weights(layer):
        value.buffer = Buffer.of(_rounded_weights(layer, value, mode))
    if mode not in layers.STATIC_BITS:
        return

    def fake_quant(source: Value, like: Value, result: Value | None = None) -> Value:
        low, high = ranges[like]
        grid = {"min": min(low, 0), "max": max(high, 1e-9), "num_bits": layers.STATIC_BITS[mode]}
        op = Builder().several(Kind.FAKE_QUANT, [source], [source], grid)
        op.output.id = model.new_id()
        op.outputs, op.id, op.position = (result or op.output,), model.new_id(), layer.position
        graph.add(op)
        return op.output

    graph.remove(layer)
    layer.inputs = tuple(fake_quant(value, value) if value in ranges else value for value in layer.inputs)
    graph.add(layer)
    result = layer.output
    redirect_producer(result, unrounded := Value(result.dtype, result.shape, id=model.new_id()))
    fake_quant(unrounded, result, result)
