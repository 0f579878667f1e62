"""Quantizing one float model: calibrate, rank its layers, and keep the worst in float if there is a budget."""

import bisect
import shutil
from functools import cache, cached_property, partial
from pathlib import Path

from api_schemas import LayerError, Quantization
from service import sandbox
from service.errors import InvalidOption, InvalidSamples
from service.formats import tflite
from service.ir import cost
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.naming import number_of, numbered
from service.ir.text import printable
from service.ir.types import Array, DType
from service.quantization import accuracy, carried, half, integers, layers, ranges
from service.quantization.accuracy import Feed, Yardstick, worst
from service.quantization.carried import Ranges
from service.quantization.fit import load_samples
from service.verify import inputs, litert
from service.verify.inputs import Style

_EVERY_NTH_HELD_OUT = 4
_RANKING_SAMPLES, _CHOOSING_SAMPLES = 2, 8
# Multiply-adds and bytes that ranking may go through. Past it, only the largest layers are tried.
_RANKING_WORK, _LEAST_RANKED, _MOST_RANKED = 1e11, 8, 400
_STYLES = (Style.NORMAL, Style.POSITIVE)
_MOST_LISTED = 20
_TOOL_SECONDS = 60


class Quantizer:
    def __init__(
        self, source: Path, mode: str, samples_file: Path | None, folder: Path, limits: sandbox.Limits
    ) -> None:
        litert.warm_up()
        self.source, self.mode, self.folder, self.limits = source, mode, folder, limits
        self.is_static = mode in layers.STATIC_BITS
        original, self.model = tflite.read(source), tflite.read(source)
        self.carried = {} if mode == "fp16" else carried.strip(self.model)
        if self.is_static:
            layers.flatten_biases(self.model)
            layers.shield_outputs(self.model, self.carried)
        self.calibration, held_out = self._feeds(original, samples_file)
        self.test_count = len(held_out)
        seeded = [
            [[inputs.generated(v, style, False) for v in g.inputs] for g in original.entries()]
            for style in _STYLES
            if not held_out
        ]
        self.test = Yardstick(original, source, held_out or seeded, limits)
        self._rehearsal = (self.calibration or held_out or seeded)[:_CHOOSING_SAMPLES]
        self.kept: list[Op] = []
        self.ranges = self._best_ranges(original) if self.is_static else {}
        self.layers = layers.of_model(self.model, mode, self.ranges)

    def _feeds(self, model: Model, samples_file: Path | None) -> tuple[list[Feed], list[Feed]]:
        """Those to calibrate on, and those to test on."""
        given = load_samples(samples_file, model)
        count = max(map(len, given.values()), default=0)

        def array(value: Value, turn: int) -> Array:
            own = given.get(value.id)
            return own[turn % len(own)] if own else inputs.generated(value, Style.NORMAL, False)

        feeds = [[[array(value, turn) for value in graph.inputs] for graph in model.entries()] for turn in range(count)]
        if not self.is_static:
            return [], feeds
        return [feed for turn, feed in enumerate(feeds) if turn % _EVERY_NTH_HELD_OUT != 1], feeds[
            1::_EVERY_NTH_HELD_OUT
        ]

    def _calibrated(self) -> list[Ranges]:
        model, path = self.model, self.folder / "calibrated.tflite"
        with numbered(model) as values:
            tflite.write(model, path)
        computed = (value for graph in model.entries() for value in graph.values() if value.buffer is None)
        names = {number_of(value) for value in computed if value.dtype is DType.FLOAT32 and not value.variable}
        calls = [(model.graphs.index(graph), call) for graph, call in accuracy.calls(model, self.calibration)]
        limits = sandbox.Limits(self.limits.seconds * (len(calls) + 1), self.limits.memory_bytes)
        outcome = sandbox.run(partial(ranges.calibrate, path, calls, names), limits)
        if isinstance(outcome, sandbox.Failed):
            raise InvalidSamples(f"The model does not run on the samples, so it cannot be calibrated: {outcome.reason}")
        extremes, clipped = ({values[name]: limits for name, limits in each.items()} for each in outcome.value)
        # An output's largest numbers are often the ones that matter.
        clipped |= {
            value: limits for value, limits in extremes.items() if any(u.kind is Kind.CAST for u in value.users)
        }
        return [extremes, clipped] if self.mode == "int8" else [extremes]

    def _best_ranges(self, original: Model) -> Ranges:
        choices = [
            {
                value: limits
                for g in self.model.entries()
                for value, limits in ranges.completed(g, each | self.carried).items()
            }
            for each in (self._calibrated() if self.calibration else [{}])
        ]
        if len(choices) == 1:
            return choices[0]
        yardstick, path = Yardstick(original, self.source, self._rehearsal, self.limits), self.folder / "choice.tflite"

        def error(choice: Ranges) -> float:
            return worst(
                yardstick.errors(self._write(layers.of_model(self.model, self.mode, choice), choice, path), path)
            )

        return min(choices, key=error)

    def _write(self, chosen: list[Op], found: Ranges, path: Path) -> Model:
        if not chosen:
            shutil.copyfile(self.source, path)
            return tflite.read(path)
        if self.mode == "fp16":
            made, ids = tflite.read(self.source), {op.id for op in chosen}
            half.halve(made, (op for op in made.ops() if op.id in ids))
        else:
            following = layers.following(self.model, chosen, self.mode, found) if self.is_static else set()
            limits = sandbox.Limits(_TOOL_SECONDS + 10 * self.limits.seconds, self.limits.memory_bytes)
            made = integers.quantize(self.model, self.mode, set(chosen), following, found, self.folder, limits)
        tflite.write(made, path)
        return made

    @cached_property
    def ranking(self) -> dict[Op, float]:
        """Each layer that was tried with the error that it alone causes, the worst first."""
        model, path = self.model, self.folder / "rounded.tflite"
        tflite.write(model, path)
        yardstick = Yardstick(model, path, self._rehearsal[:_RANKING_SAMPLES], self.limits)
        if isinstance(yardstick.expected, str):
            return {}
        work = _RANKING_SAMPLES * sum(map(cost.multiply_adds, model.ops())) + 20 * path.stat().st_size
        count = min(max(int(_RANKING_WORK / work), _LEAST_RANKED), _MOST_RANKED)
        tried = sorted(self.layers, key=lambda op: -cost.multiply_adds(op) - op.output.size)[:count]
        errors = {op: yardstick.error_of_layer(model, op, self.mode, self.ranges, path) for op in tried}
        return dict(sorted(errors.items(), key=lambda item: -item[1]))

    def write(self, path: Path, max_error: float | None) -> None:
        worst_first = [*self.ranking, *(op for op in self.layers if op not in self.ranking)]

        @cache
        def fits(count: int) -> bool:
            made = self._write(worst_first[count:], self.ranges, path)
            return max_error is None or worst(self.test.errors(made, path)) <= max_error

        if max_error is not None and isinstance(self.test.expected, str):
            raise InvalidOption(f"max_error needs the model to run on LiteRT, and it does not: {self.test.expected}")
        self.kept = []
        if not fits(0):
            self.kept = worst_first[: bisect.bisect_left(range(len(worst_first)), True, key=fits)]
            self._write(worst_first[len(self.kept) :], self.ranges, path)

    def report(self, errors: dict[str, float] | str) -> Quantization:
        count = len(self.layers) - len(self.kept)
        sentence = f"{count:,} layer{'s are' if count != 1 else ' is'} quantized to {self.mode}"
        sentence += f", and {len(self.kept):,} kept in float for max_error." if self.kept else "."
        if isinstance(errors, str):
            sentence += f" The error could not be measured: {errors}"
        else:
            where = f"{self.test_count} samples that did not calibrate it" if self.test_count else "seeded inputs"
            sentence += f" The worst output is off by {worst(errors):.2g} on {where}."
        return Quantization(
            sentence=sentence,
            mode=self.mode,
            calibration_samples=len(self.calibration),
            test_samples=self.test_count,
            carried_ranges=len(self.carried),
            errors={} if isinstance(errors, str) else errors,
            quantized_layers=count,
            kept_float=len(self.kept),
            layers=[
                LayerError(kind=op.kind.name, name=printable(op.output.name), error=error, kept_float=op in self.kept)
                for op, error in list(self.ranking.items())[:_MOST_LISTED]
            ],
        )
