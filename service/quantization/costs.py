"""What each layer would cost in each precision. Bytes and times come from building its ops alone, for the target."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from service.analysis import arenas
from service.formats.tflite import ModelFile
from service.ir.cost import multiply_adds
from service.ir.form import form
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.releases import FIRST_TO_KEEP_UNPACKED, Release, oldest_runtime, reads_in_place
from service.quantization.layers import Layer, Plan, Reader
from service.quantization.precision import FLOAT_ARITHMETIC, RAM_OVER_FLASH, SEARCHED, STATIC, Device, Precision, ladder
from service.quantization.quantizer import Quantizer
from service.runtimes.litert import XNNPACK
from service.runtimes.timing import Speed
from service.sandbox import Failed

# Ops with a smaller share of the multiply-adds cannot move the model's time by more than the noise.
_LEAST_TIMED_SHARE = 0.003
_TRIAL_SECONDS = 0.25
# In a named mode, each step away from it counts as this share of a layer's float bytes, at least.
_STEP_AWAY = 0.02
# One layer that is off by this much with integer activations is a sign that they do not suit it.
_UNSUITED_ERROR, _UNSUITED_FACTOR = 0.02, 2


class LayerCost(NamedTuple):
    """What one layer would cost in one precision."""

    precision: Precision
    bytes: float
    squared_error: float
    """The estimate of what it adds to the square of the outputs' error."""
    seconds: float = 0
    """What it adds to the time of a run, over float."""


class _Form(NamedTuple):
    """Ops that are alike in all this take the same bytes and time."""

    op: str
    operand: int
    precision: Precision
    balancing_ops: int


class _Built(NamedTuple):
    file: ModelFile
    rejected: int
    runtime: Release


class LayerCosts:
    def __init__(self, quantizer: Quantizer, device: Device) -> None:
        self._quantizer, self._device = quantizer, device
        self._built: dict[_Form, _Built] = {}
        self._seconds: dict[_Form, float] = {}

    @cached_property
    def precisions(self) -> dict[Layer, list[Precision]]:
        """Those that each layer may have. In a named mode, the one that it gets without a budget comes first."""
        found = {}
        for layer in self._quantizer.layers:
            found[layer] = self._precisions(layer)
            self._quantizer.compressor(layer).prepare(found[layer])
        return found

    def _precisions(self, layer: Layer) -> list[Precision]:
        quantizer = self._quantizer
        named = quantizer.pins.layers.get(layer, quantizer.mode)
        if named is None:
            wanted: Sequence[Precision] = SEARCHED
        else:
            # A constant such as a grid of anchors needs its bits, so only a search or a pin gives it fewer than 16.
            is_spared = not (layer.has_weights or layer in quantizer.pins.layers or named is Precision.FLOAT)
            wanted = ladder(Precision.FP16 if is_spared else named)
        able = (each for each in wanted if quantizer.can_have(layer, each) and not self._is_undone(layer, each))
        found = [each for each in able if each in (named, Precision.FLOAT) or self._suits_the_target(layer, each)]
        return found[:1] if layer in quantizer.pins.layers else found

    def _is_undone(self, layer: Layer, precision: Precision) -> bool:
        """Whether the constant would be stored as float32 again, for the sake of an old XNNPACK."""
        quantizer = self._quantizer
        if precision not in (Precision.WEIGHTS, Precision.FP16) or len(quantizer.model.graphs) == 1:
            return False
        is_old = not quantizer.options.runtime or self._device.runtime < FIRST_TO_KEEP_UNPACKED
        return is_old and any(reads_in_place(reader.op) for reader in layer.readers)

    def _suits_the_target(self, layer: Layer, precision: Precision) -> bool:
        if precision not in self._device.precisions:
            return False
        pairs = [(self._build(layer, r, precision), self._build(layer, r, Precision.FLOAT)) for r in layer.readers]
        return all(new.rejected <= old.rejected for new, old in pairs) and (
            self._quantizer.mode is None or self.fits_the_runtime(layer, precision)
        )

    def fits_the_runtime(self, layer: Layer, precision: Precision) -> bool:
        """A pin holds in any case, and so does what the float ops need."""
        if layer in self._quantizer.pins.layers and self._quantizer.mode is None:
            return True
        return all(
            self._build(layer, reader, precision).runtime
            <= max(self._device.runtime, self._build(layer, reader, Precision.FLOAT).runtime)
            for reader in layer.readers
        )

    @cached_property
    def gains(self) -> dict[Reader, float] | None:
        def probe(own: list[Precision]) -> Precision:
            return Precision.WEIGHTS if self._quantizer.mode is None and Precision.WEIGHTS in own else own[0]

        return self._quantizer.gains({layer: probe(own) for layer, own in self.precisions.items()})

    def squared_error(self, layer: Layer, precision: Precision) -> float:
        gains = self.gains or {}
        return sum(gains.get(each, 0) * self._quantizer.noise(layer, each, precision) for each in layer.readers)

    def of_the_mode(self, layer: Layer) -> list[Precision]:
        """The layer's precisions, without integer activations if one scale proves too coarse for what follows."""
        own = self.precisions[layer]
        if len(own) > 1 and own[0] in STATIC and not self._device.wants_only_integers and not self._quantizer.trained:
            error, otherwise = (self.squared_error(layer, each) ** 0.5 for each in own[:2])
            if error > max(_UNSUITED_ERROR, _UNSUITED_FACTOR * otherwise):
                return own[1:]
        return own

    def plan_of_the_mode(self) -> Plan:
        return {layer: self.of_the_mode(layer)[0] for layer in self.precisions}

    def choices(self, layer: Layer) -> list[LayerCost]:
        if self._quantizer.mode is None:
            seconds = self._times(layer, self.precisions[layer])
            return [self._choice(layer, each)._replace(seconds=seconds[each]) for each in self.precisions[layer]]
        choices: list[LayerCost] = []
        for choice in (self._choice(layer, each) for each in self.of_the_mode(layer)):
            least = choices[-1].bytes + _STEP_AWAY * layer.constant.nbytes if choices else 0
            choices.append(choice._replace(bytes=max(choice.bytes, least)))
        return choices

    def _choice(self, layer: Layer, precision: Precision) -> LayerCost:
        size = max(self._build(layer, reader, precision).file.size for reader in layer.readers)
        if self._device.aims_at_arena and precision not in STATIC:
            size += RAM_OVER_FLASH * max(0, max(map(_float_bytes, layer.products), default=0) - self._peak_in_int8)
        return LayerCost(precision, size, self.squared_error(layer, precision))

    @cached_property
    def _peak_in_int8(self) -> int:
        graph = self._quantizer.model.graphs[0]
        return arenas.peak(graph, graph.schedule(), shares=True) // 4

    def _form(self, layer: Layer, reader: Reader, precision: Precision) -> _Form:
        return _Form(
            form(reader.op), reader.operand, precision, self._quantizer.compressor(layer).balance(precision).ops
        )

    def _build(self, layer: Layer, reader: Reader, precision: Precision) -> _Built:
        key = self._form(layer, reader, precision)
        if key not in self._built:
            file = self._device.lower(self._quantizer.op_alone(layer, reader, precision))
            rejected = sum(bool(self._device.rejects(op)) for op in file.model.ops() if not _is_a_border(op))
            self._built[key] = _Built(file, rejected, oldest_runtime(file.model.ops()))
        return self._built[key]

    @cached_property
    def _least_timed(self) -> float:
        return _LEAST_TIMED_SHARE * sum(map(multiply_adds, self._quantizer.model.ops()))

    @cached_property
    def _work_by_form(self) -> Counter[str]:
        work: Counter[str] = Counter()
        for op in (op for layer in self._quantizer.layers for op in layer.products):
            work[form(op)] += multiply_adds(op)
        return work

    def _times(self, layer: Layer, precisions: Iterable[Precision]) -> dict[Precision, float]:
        """What each precision adds to the time of a run."""
        found = dict.fromkeys(precisions, 0.0)
        for reader in layer.readers if self._device.baseline else ():
            if self._work_by_form[form(reader.op)] <= self._least_timed:
                continue
            forms = {precision: self._form(layer, reader, precision) for precision in found}
            # With float arithmetic and no more ops, a run does the same work as before.
            differing = (p for p, key in forms.items() if key.balancing_ops or p not in FLOAT_ARITHMETIC)
            if new := [precision for precision in differing if forms[precision] not in self._seconds]:
                files = [self._build(layer, reader, precision).file for precision in (Precision.FLOAT, *new)]
                # In the whole model, other layers take this one's weights out of the caches between two runs.
                times = self._quantizer.harness.time(XNNPACK, files, _TRIAL_SECONDS, warm=False)
                for turn, precision in enumerate(new, 1):
                    self._seconds[forms[precision]] = (
                        0 if isinstance(times, Failed) else Speed(times[0], times[turn]).added_seconds
                    )
            for precision, key in forms.items():
                found[precision] += self._seconds.get(key, 0)
        return found


def _float_bytes(op: Op) -> int:
    return sum(map(arenas.room, op.inputs + op.outputs))


def _is_a_border(op: Op) -> bool:
    """Between two layers on integers there would be no such op."""
    return op.kind in (Kind.QUANTIZE, Kind.DEQUANTIZE) and not op.unpacks_weights
