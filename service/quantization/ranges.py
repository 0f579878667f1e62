"""The range that each float tensor is quantized to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from service.analysis.matching import CLAMP_OPS, Interval, overlap
from service.ir.graph import Graph, Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array
from service.quantization.carried import Ranges
from service.quantization.followers import keeps_scale
from service.runtimes import protocol
from service.runtimes.litert import InterpreterSession
from service.runtimes.protocol import Call

_BINS = 1024
_STEPS = 255
_LEAST_RANGE = 2e-4
_SHRINKS = np.linspace(1, 0.4, 13)
_FIXED = {Kind.SOFTMAX: (0.0, 255 / 256), Kind.LOGISTIC: (0.0, 255 / 256), Kind.TANH: (-1.0, 127 / 128)}


def _observed(path: Path, calls: Sequence[tuple[int, Call]], names: set[str]) -> Iterator[tuple[str, Array]]:
    """The named tensors after every call. Each call comes with the number of its subgraph."""
    session = InterpreterSession(path, xnnpack=False, keeps_tensors=True)
    interpreter = session.interpreter
    details: dict[int, list[dict[str, Any]]] = {}
    for subgraph, call in calls:
        protocol.run(session, call)
        for detail in details.get(subgraph) or details.setdefault(subgraph, interpreter.get_tensor_details(subgraph)):
            if detail["name"] in names:
                try:
                    array = interpreter.get_tensor(detail["index"], subgraph)
                except ValueError:
                    # A loop's results have no memory after it, so they get no range and stay float.
                    continue
                if array.size:
                    yield detail["name"], array


def _least_squared_error(counts: Array, limits: Interval) -> Interval:
    """Clipping rare extremes buys finer steps for the rest."""
    edges = np.linspace(*limits, _BINS + 1)
    centres = (edges[:-1] + edges[1:]) / 2
    low, high = min(limits[0], 0) * _SHRINKS[:, None, None], max(limits[1], 0) * _SHRINKS[None, :, None]
    clipping = (centres - np.clip(centres, low, high)) ** 2
    errors = (np.where(clipping > 0, clipping, ((high - low) / _STEPS) ** 2 / 12) * counts).sum(-1)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(low[row, 0, 0]), float(high[0, column, 0])


def _usable(low: float, high: float) -> Interval:
    """Kernels overflow on the scale of a tensor that is all but zero."""
    largest = max(-low, high)
    return (low, high) if largest >= _LEAST_RANGE else (low, _LEAST_RANGE if largest else 1.0)


def calibrate(path: Path, calls: Sequence[tuple[int, Call]], names: set[str]) -> list[dict[str, Interval]]:
    """Two choices of ranges, by name: the extremes, and clipped ones. It runs LiteRT, so it belongs in the sandbox."""
    extremes: dict[str, Interval] = {}
    for name, array in _observed(path, calls, names):
        low, high = extremes.get(name, (np.inf, -np.inf))
        extremes[name] = float(np.minimum(low, array.min())), float(np.maximum(high, array.max()))
    extremes = {name: _usable(*limits) for name, limits in extremes.items() if np.isfinite(limits).all()}
    spread = {name for name, (low, high) in extremes.items() if high - low > 1e-3 * max(abs(low), abs(high), 1e-9)}
    counts = {name: np.zeros(_BINS) for name in spread}
    for name, array in _observed(path, calls, spread):
        # Zero is always exact, so the zeros behind a RELU have no say.
        counts[name] += np.histogram(array[array != 0], _BINS, extremes[name])[0]
    return [extremes, extremes | {name: _least_squared_error(counts[name], extremes[name]) for name in spread}]


def completed(graph: Graph, known: Ranges) -> Ranges:
    """With the ranges that follow from these, and one range for all tensors that share a scale."""
    ranges = dict(known)
    order = [op for op in graph.schedule() if op.plain and op.inputs and not op.graphs]
    _forwards(order, ranges)
    for op in reversed(order):
        joins = op.kind in (Kind.CONCATENATION, Kind.PACK, Kind.TRANSPOSE) or op.has(Trait.RESHAPES)
        if joins and op.output in ranges:
            ranges |= {value: ranges[op.output] for value in op.data_inputs if value.sole_user and value.buffer is None}
    _forwards(order, ranges)
    return ranges


def _forwards(order: Sequence[Op], ranges: Ranges) -> None:
    for op in order:
        if op.kind in _FIXED:
            ranges[op.output] = _FIXED[op.kind]
        elif (keeps_scale(op) or op.kind in CLAMP_OPS) and all(
            v in ranges or v.data is not None for v in op.data_inputs
        ):
            given = [
                ranges[v] if v.data is None else (v.data.min(initial=0), v.data.max(initial=0)) for v in op.data_inputs
            ]
            union = float(min(low for low, _ in given)), float(max(high for _, high in given))
            if keeps_scale(op) and len(given) == 1:
                ranges |= dict.fromkeys(op.outputs, union)
            else:
                ranges.setdefault(op.output, overlap(union, CLAMP_OPS.get(op.kind, union)))
