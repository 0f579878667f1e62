"""What quantizing costs: the error of each output, and each layer's part in it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from service import sandbox
from service.formats import tflite
from service.ir.builder import Builder
from service.ir.graph import Graph, Model, Op, Value, redirect_producer
from service.ir.kinds import Kind
from service.ir.text import printable
from service.ir.types import Array, Buffer, DType
from service.quantization import layers
from service.quantization.carried import Ranges
from service.rules import _linear
from service.verify import compare, litert, samples
from service.verify.litert import Call

Feed = list[list[Array]]
"""For each graph that an app calls, its inputs."""
_TOTAL_LOSS = 1000.0


def calls(model: Model, feeds: Sequence[Feed]) -> list[tuple[Graph, Call]]:
    """Float samples are quantized for an integer input."""
    found = []
    for feed in feeds:
        for graph, arrays in zip(model.entries(), feed, strict=True):
            fed = {value: samples.quantized(array, value) for value, array in zip(graph.inputs, arrays, strict=True)}
            call = Call(list(fed.values()))
            if graph is not model.graphs[0]:
                signature = next(each for each in model.signatures if each.graph is graph)
                call = Call.of(signature, [fed[value] for _, value in signature.inputs])
            found.append((graph, call))
    return found


def _named_outputs(model: Model, graph: Graph) -> list[tuple[str, Value]]:
    signed = next((each.outputs for each in model.signatures if each.graph is graph), [])
    if graph is not model.graphs[0]:
        return [(f"{graph.name}/{name}", value) for name, value in signed]
    names = {value: name for name, value in signed}
    return [(names.get(value) or value.name or f"output {at}", value) for at, value in enumerate(graph.outputs)]


class Yardstick:
    """The float model's outputs on some inputs."""

    def __init__(self, model: Model, path: Path, feeds: Sequence[Feed], limits: sandbox.Limits) -> None:
        self.feeds = feeds
        self.limits = sandbox.Limits(limits.seconds * max(len(feeds) / 2, 1), limits.memory_bytes)
        self.hit_limit, self.xnnpack = False, True
        for self.xnnpack in (True, False):
            self.expected = self._outputs(partial(self._run, model, path))
            if not isinstance(self.expected, str):
                break

    def _run(self, model: Model, path: Path) -> list[tuple[str, Array]]:
        made = calls(model, self.feeds)
        results = litert.outputs(path, [call for _, call in made], self.xnnpack)
        return [
            (printable(name), value.quant.real(array).astype(np.float32) if value.quant else array)
            for (graph, _), arrays in zip(made, results, strict=True)
            for (name, value), array in zip(_named_outputs(model, graph), arrays, strict=True)
        ]

    def _outputs(self, run: partial[list[tuple[str, Array]]]) -> list[tuple[str, Array]] | str:
        outcome = sandbox.run(run, self.limits)
        self.hit_limit |= isinstance(outcome, sandbox.Failed) and outcome.hit_limit
        return outcome.reason if isinstance(outcome, sandbox.Failed) else outcome.value

    def _errors(self, actual: list[tuple[str, Array]] | str) -> dict[str, float] | str:
        if isinstance(self.expected, str) or isinstance(actual, str):
            return self.expected if isinstance(self.expected, str) else str(actual)
        errors: dict[str, list[float]] = {}
        for (name, want), (_, got) in zip(self.expected, actual, strict=True):
            errors.setdefault(name, []).append(min(compare.error(want, got, Value(DType.FLOAT32), True), _TOTAL_LOSS))
        return {name: float(np.mean(each)) for name, each in errors.items()}

    def errors(self, model: Model, path: Path) -> dict[str, float] | str:
        """Of each output, or why a model does not run."""
        return self._errors(self._outputs(partial(self._run, model, path)))

    def error_of_layer(self, model: Model, layer: Op, mode: str, ranges: Ranges, scratch: Path) -> float:
        def rounded_run() -> list[tuple[str, Array]]:
            # This changes only the sandbox's copy of the model.
            _round(model, layer, mode, ranges)
            tflite.write(model, scratch)
            return self._run(model, scratch)

        return worst(self._errors(self._outputs(partial(rounded_run))))


def worst(errors: Mapping[str, float] | str) -> float:
    return _TOTAL_LOSS if isinstance(errors, str) else max(errors.values(), default=0)


def _rounded_weights(layer: Op, value: Value, mode: str) -> Array:
    data = value.data
    assert data is not None
    if mode == "fp16":
        return data.astype(np.float16).astype(np.float32) if value in layers.halvable(layer) else data
    is_kernel = layer.kind in layers.WITH_WEIGHTS
    if is_kernel and value is not layer.inputs[1]:
        return data
    axis = -1 if not is_kernel else data.ndim - 1 if layer.kind is Kind.BATCH_MATMUL else _linear.channel_axis(layer)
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
