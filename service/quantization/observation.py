"""What a float model computes on some inputs: how each tensor's numbers spread, and rows of each layer's input."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from service.analysis.linear_layers import is_grouped
from service.ir import dims
from service.ir.graph import Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, Padding
from service.quantization.padding import padding_mask
from service.quantization.spread import Spread
from service.runtimes.litert import PLAIN, XNNPACK, Cpu, InterpreterSession
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import regions
from service.verify.harness import Harness
from service.verify.inputs.feeds import Feed

_TENSOR_BYTES_AT_ONCE, _ROW_BYTES = 384 << 20, 384 << 20
_MOST_ROWS, _MOST_JUDGING_ROWS = 4096, 384


class Window(NamedTuple):
    """How a layer cuts its input into the rows that it multiplies. Layers that read the same rows share one."""

    tensor: int
    depth: int
    taps: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    is_padded: bool = False

    @staticmethod
    def of(op: Op) -> "Window | None":
        shape = dims.example(op.inputs[1].shape)
        if op.kind is Kind.FULLY_CONNECTED:
            return Window(op.input.id, shape[1])
        if op.kind is not Kind.CONV_2D or is_grouped(op):
            return None
        dilations = op.options["dilation_h_factor"] or 1, op.options["dilation_w_factor"] or 1
        depth = op.inputs[1].size // shape[0]
        return Window(op.input.id, depth, shape[1:3], dilations, op.options["padding"] == Padding.SAME)

    def rows(self, array: Array, mask: Array | None, most: int, random: np.random.Generator) -> Array:
        """Up to `most` rows, drawn at random from the positions that are not padding."""
        if self.taps:
            reach = [(taps - 1) * step for taps, step in zip(self.taps, self.dilations, strict=True)]
            margins = [(each // 2, each - each // 2) if self.is_padded else (0, 0) for each in reach]
            padded = np.pad(array, [(0, 0), *margins, (0, 0)])
            windows = sliding_window_view(padded, [each + 1 for each in reach], (1, 2))
            array = np.moveaxis(windows[..., :: self.dilations[0], :: self.dilations[1]], 3, -1)
            places = array.shape[:3]
        else:
            array = array.reshape(-1, self.depth)
            array = array[mask.ravel()] if mask is not None and mask.size == len(array) else array
            places = array.shape[:1]
        drawn = random.permutation(int(np.prod(places)))[:most]
        rows = array[np.unravel_index(drawn, places)].reshape(len(drawn), self.depth)
        return np.asarray(rows[np.isfinite(rows).all(1)])


@dataclass
class Observations:
    spreads: dict[int, Spread] = field(default_factory=dict)
    """By the tensor's id."""
    fitting: dict[Window, Array] = field(default_factory=dict)
    """The rows that rounding is fitted to."""
    judging: dict[Window, Array] = field(default_factory=dict)
    """Rows from other inputs, on which its error is estimated."""
    failure: Failed | None = None


class Feeds(NamedTuple):
    fitting: Sequence[Feed]
    judging: Sequence[Feed]
    others: Sequence[Feed] = ()
    """These count only for the spreads."""


def observe(
    harness: Harness, model: Model, feeds: Feeds, tensors: Collection[Value], products: Iterable[Op]
) -> Observations:
    """Run a form of the harness's original with these tensors, and the inputs of these products, as its outputs."""
    found = Observations()
    windows = {window: op.input for op in products if (window := Window.of(op))}
    most_rows = min(_MOST_ROWS, _ROW_BYTES // (4 * sum(window.depth for window in windows) or 1))
    for graph in model.entries():
        wanted = {*tensors, *windows.values()}
        computed = [value for value in graph.values() if value in wanted and value.buffer is None]
        for batch in regions.batches(computed, lambda value: value.nbytes, _TENSOR_BYTES_AT_ONCE):
            own = [window for window, value in windows.items() if value in batch]
            for runtime in (XNNPACK, PLAIN):
                work = partial(_observed, harness, runtime, model, graph, batch, own, feeds, most_rows)
                outcome = harness.runner.call(runtime.name, work, harness.seconds * (sum(map(len, feeds)) + 1))
                if not isinstance(outcome, Failed) or outcome.hit_limit:
                    break
            if isinstance(outcome, Failed):
                return Observations(failure=outcome)
            found.spreads |= outcome.value.spreads
            found.fitting |= outcome.value.fitting
            found.judging |= outcome.value.judging
    return found


def _observed(
    harness: Harness,
    runtime: Cpu,
    model: Model,
    graph: Graph,
    tensors: Sequence[Value],
    windows: Sequence[Window],
    feeds: Feeds,
    most_rows: int,
) -> Observations:
    inner = [value for value in tensors if value not in graph.inputs]
    file = harness.write(regions.region(graph, inner or graph.outputs, None))
    session, random = runtime.load(file.path), np.random.default_rng(0)
    found = Observations({value.id: Spread() for value in tensors})
    for group, most, rows in (
        (feeds.fitting, most_rows, found.fitting),
        (feeds.judging, _MOST_JUDGING_ROWS, found.judging),
        (feeds.others, 0, {}),
    ):
        drawn: dict[Window, list[Array]] = {window: [] for window in windows if group and most}
        for feed in group:
            given = {value: harness.inputs.array(value, feed) for value in graph.inputs}
            session.feed(Call(list(given.values())))
            session.invoke()
            mask = padding_mask(model, given)
            for value, array in chain(given.items(), _results(session, inner)):
                if value.id in found.spreads:
                    found.spreads[value.id].add(array)
                for window in (window for window in drawn if window.tensor == value.id):
                    drawn[window].append(window.rows(array, mask, -(-most // len(group)), random))
        rows |= {window: np.concatenate(own) for window, own in drawn.items() if any(map(len, own))}
    return found


def _results(session: InterpreterSession, outputs: Sequence[Value]) -> Iterator[tuple[Value, Array]]:
    """One at a time. An empty tensor, or a loop's result that nothing needs, has no memory to read."""
    for value, detail in zip(outputs, session.interpreter.get_output_details(), strict=False):
        try:
            array = session.interpreter.get_tensor(detail["index"])
        except ValueError:
            continue
        yield value, array
