"""Calibration: splitting the samples, and running the float model on them for histograms and rows of inputs."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from service.analysis.linear_layers import is_grouped
from service.analysis.matching import Interval
from service.ir import dims
from service.ir.graph import Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.types import Array, Padding
from service.runtimes.litert import PLAIN, XNNPACK, Cpu, InterpreterSession
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import regions
from service.verify.budget import affordable
from service.verify.harness import Harness
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style

_MADE_UP = (Style.NORMAL, Style.POSITIVE)
_MOST_FITTING, _MOST_CHOOSING, _MOST_PROBING = 64, 32, 4
# This many bytes of outputs are enough to tell the errors of different layers apart.
_PROBED_BYTES = 1 << 20
_LEAST_AFFORDED = 8
_OUTPUT_BYTES = 256 << 20
# A float's sign, exponent and first three bits number its bin, so counting needs no range beforehand.
_DROPPED_BITS = 20
_BINS = 1 << (32 - _DROPPED_BITS)
_INFINITE_BIN = int(np.float32(np.inf).view(np.uint32)) >> _DROPPED_BITS
_MOST_COUNTED = 1 << 20
_STEPS = 255
_SHRINKS = np.linspace(1, 0.4, 13)
_USUAL_SHARE = 0.99
# Kernels overflow on the scale of a tensor that is all but zero.
_LEAST_RANGE = 2e-4
_TENSOR_BYTES_AT_ONCE, _ROW_BYTES = 384 << 20, 384 << 20
_MOST_ROWS, _MOST_JUDGING_ROWS = 4096, 384


@dataclass(frozen=True)
class SampleSplit:
    fitting: Sequence[Feed]
    """Rounding is fitted to these."""
    choosing: Sequence[Feed]
    """Precisions are chosen on these."""
    confirming: Sequence[Feed]
    """The chosen plan must hold on these too, which are the first of those that fit."""
    held_out: Sequence[Feed]
    """The report's figures come from these. Nothing that shapes the model may depend on them."""
    probing: Sequence[Feed]
    """Sensitivities are estimated on these, which are the first of those that choose."""
    ranging: Sequence[Feed] = ()
    """More samples, which only widen the ranges of integer activations."""

    @staticmethod
    def of(harness: Harness, is_static: bool) -> "SampleSplit":
        """Of every four samples the second is held out and the fourth chooses. The work allowed caps each group."""
        samples = harness.inputs.sample_feeds
        output_bytes = sum(value.nbytes for graph in harness.original.model.entries() for value in graph.outputs)
        probes = min(1 + _PROBED_BYTES // max(output_bytes, 1), _MOST_PROBING)
        if not samples:
            return SampleSplit([], _made_up(seed=1), _made_up(seed=2), _made_up(seed=0), _made_up(seed=1)[:probes])
        affords = affordable(samples, harness.budget, harness.work.fast, _LEAST_AFFORDED)
        stores = affordable(samples, _OUTPUT_BYTES, output_bytes, least=2)
        held_out = samples[1::4] or samples
        rest = [feed for feed in samples if feed not in held_out]
        fitting = samples[::2][: min(_MOST_FITTING, affords)] if rest else []
        choosing = samples[3::4][: min(_MOST_CHOOSING, affords // 2, stores)] or fitting or _made_up(seed=1)
        confirming = fitting[: min(_MOST_CHOOSING, stores)] or _made_up(seed=2)
        ranging = [feed for feed in rest if feed not in fitting and feed not in choosing] if is_static else []
        return SampleSplit(fitting, choosing, confirming, held_out[: min(affords, stores)], choosing[:probes], ranging)

    @property
    def calibration_count(self) -> int:
        return len({feed for feed in (*self.fitting, *self.choosing, *self.ranging) if feed.sample is not None})

    @property
    def held_out_count(self) -> int:
        return sum(feed.sample is not None for feed in self.held_out)


def _made_up(seed: int) -> list[Feed]:
    return [Feed(style, seed=seed) for style in _MADE_UP]


def padding_mask(model: Model, inputs: Mapping[Value, Array]) -> Array | None:
    """True at the positions that count, by the input of one call that is a mask, if there is one."""
    for value, array in inputs.items():
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.any() or not np.isin(array, (0, 1)).all():
            continue
        names = " ".join(name for graph in model.entries() for name in model.input_names(graph, value)).lower()
        keeps = array != 0
        # Some models take a mask that is true at the padding, so only a known name or ones that lead will do.
        ones_lead = bool(np.all(keeps[:, :-1] >= keeps[:, 1:])) and not keeps.all()
        if "attention_mask" in names or (ones_lead and ("mask" in names or len(inputs) > 1)):
            return np.asarray(keeps)
    return None


@dataclass
class Histogram:
    low: float = np.inf
    high: float = -np.inf
    counts: Array = field(default_factory=lambda: np.zeros(_BINS))

    def add(self, array: Array) -> None:
        if array.size:
            self.low, self.high = float(np.minimum(self.low, array.min())), float(np.maximum(self.high, array.max()))
            # An odd stride meets every channel.
            counted = np.ascontiguousarray(array.ravel()[:: array.size // _MOST_COUNTED | 1])
            self.counts += np.bincount(counted.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite((self.low, self.high)).all())

    @property
    def extremes(self) -> Interval:
        largest = max(-self.low, self.high)
        return (self.low, self.high) if largest >= _LEAST_RANGE else (self.low, _LEAST_RANGE if largest else 1.0)

    @property
    def clipped(self) -> Interval:
        """The range of least squared error in int8. Clipping rare extremes buys finer steps for the rest."""
        centres, counts = self._bins()
        least, most = self.extremes
        low, high = min(least, 0) * _SHRINKS[:, None, None], max(most, 0) * _SHRINKS[None, :, None]
        clipping = (centres - np.clip(centres, low, high)) ** 2
        errors = (np.maximum(clipping, ((high - low) / _STEPS) ** 2 / 12) * counts).sum(-1)
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return (float(low[row, 0, 0]), float(high[0, column, 0])) if counts.size else self.extremes

    @property
    def usual_size(self) -> float:
        """The root mean square of the numbers, in which the largest hundredth counts no more than the next."""
        centres, counts = self._bins()
        if not counts.size:
            return np.inf
        sizes = np.abs(centres)
        cap = np.quantile(sizes, _USUAL_SHARE, weights=counts, method="inverted_cdf")
        return float(np.sqrt(np.average(np.minimum(sizes, cap) ** 2, weights=counts)))

    def _bins(self) -> tuple[Array, Array]:
        """The centres and counts of the finite bins in use. Zero is exact in any range, so it has no say."""
        used = np.flatnonzero(self.counts).astype(np.uint32)
        used = used[(used % (_BINS // 2) > 0) & (used % (_BINS // 2) < _INFINITE_BIN)]
        centres = (used << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float32).astype(np.float64)
        return np.clip(centres, self.low, self.high), self.counts[used]


class Window(NamedTuple):
    """How a layer cuts its input into the rows that it multiplies. Layers that read the same rows share one."""

    tensor: int
    depth: int
    taps: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    is_padded: bool = False
    is_depthwise: bool = False
    """Each channel then reads only its own columns, so a few rows tell enough."""

    @staticmethod
    def of(op: Op) -> "Window | None":
        shape = dims.example(op.inputs[1].shape)
        if op.kind is Kind.FULLY_CONNECTED:
            return Window(op.input.id, shape[1])
        is_depthwise = op.kind is Kind.DEPTHWISE_CONV_2D and op.input.shape[-1] == shape[-1]
        if not is_depthwise and (op.kind is not Kind.CONV_2D or is_grouped(op)):
            return None
        dilations = op.options["dilation_h_factor"] or 1, op.options["dilation_w_factor"] or 1
        depth = op.inputs[1].size // shape[0]
        return Window(op.input.id, depth, shape[1:3], dilations, op.options["padding"] == Padding.SAME, is_depthwise)

    @property
    def share(self) -> float:
        """Of the usual number of rows, that which it gets."""
        return 1 / 8 if self.is_depthwise else 1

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
    histograms: dict[int, Histogram] = field(default_factory=dict)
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
    """These count only for the histograms."""


def observe(
    harness: Harness, model: Model, feeds: Feeds, tensors: Collection[Value], products: Iterable[Op]
) -> Observations:
    """Run a form of the harness's original with these tensors, and the inputs of these products, as its outputs."""
    found = Observations()
    windows = {window: op.input for op in products if (window := Window.of(op))}
    most_rows = min(_MOST_ROWS, _ROW_BYTES // int(4 * sum(window.depth * window.share for window in windows) or 1))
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
            found.histograms |= outcome.value.histograms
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
    found = Observations({value.id: Histogram() for value in tensors})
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
                if value.id in found.histograms:
                    found.histograms[value.id].add(array)
                for window in (window for window in drawn if window.tensor == value.id):
                    drawn[window].append(window.rows(array, mask, math.ceil(most * window.share / len(group)), random))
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
