"""One float model, with all that making its quantized forms needs to know about it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from api_schemas import OptimizeOptions
from service.analysis.matching import is_float
from service.errors import InvalidOption, InvalidSamples
from service.formats import tflite
from service.formats.tflite import ModelFile
from service.formats.tflite.metadata import with_fp16_arithmetic
from service.interface.take import uncut_outputs
from service.ir.graph import ABSENT, Graph, Model, Op
from service.ir.text import printable, type_text
from service.ir.types import DType
from service.quantization import layers, sensitivity
from service.quantization.accuracy import FloatReference, Measures, worst
from service.quantization.activations import Activations, Difficulty
from service.quantization.assembly import Assembled, Assembly
from service.quantization.calibration import Feeds, Observations, SampleSplit, observe
from service.quantization.compression import Compressed, Compressor
from service.quantization.layers import Layer, Plan, Reader, Role, layer_names, pins_of
from service.quantization.precision import FLOAT_ARITHMETIC, STATIC, Device, Precision, ladder
from service.quantization.ranges import strip_trained_ranges
from service.quantization.sensitivity import Probe
from service.sandbox import Failed
from service.verify import regions
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.inputs.samples import SampleFile, refuse_where

MOST_SAMPLES = 512


def require_quantizable(model: Model, mode: str, samples: SampleFile | None, as_sent: Model) -> None:
    """It strips the model of its ranges. An input that `as_sent` lacks, as `take` adds, needs no samples."""
    if model.untouchable:
        raise InvalidOption(f"The model cannot be quantized. {model.untouchable[0]}.")
    if reason := feeds.why_not_fed(model):
        raise InvalidOption(f"The model cannot be quantized: {reason}.")
    if mode == "fp16":
        return
    carries_ranges = bool(strip_trained_ranges(model))
    tensors = (value for op in model.ops() for value in op.inputs + op.outputs if value.producer or value.buffer)
    if found := next((v for v in tensors if v.quant or (v.exotic and not v.dtype.is_float)), None):
        raise InvalidOption(f"quantize takes a float model, and {printable(found.name)!r} is {type_text(found)}.")
    if mode in STATIC and (samples or not carries_ranges):
        given = samples.fitted(model, MOST_SAMPLES) if samples else {}
        own = {printable(as_sent.input_names(entry, v)[0]) for entry in as_sent.entries() for v in entry.inputs}
        for graph, value in ((entry, value) for entry in model.entries() for value in entry.inputs):
            arrays, name = given.get(value.id, []), printable(model.input_names(graph, value)[0])
            if name in own and (not arrays or max(map(len, given.values())) < 2):
                raise InvalidSamples(
                    f"quantize={mode} needs at least 2 samples of the input {name!r}, each {type_text(value)}. Stack "
                    "them along a first axis, save them with numpy.savez, and send the file as `samples`."
                )
            if value.dtype.is_float:
                refuse_where(np.isinf(arrays), name, f"minus infinity, which has no place in {mode},")


class Quantizer:
    """It quantizes the harness's original."""

    def __init__(self, harness: Harness, options: OptimizeOptions, device: Device) -> None:
        self.harness, self.options, self._device = harness, options, device
        self.mode = None if options.quantize == "auto" else Precision(str(options.quantize))
        """None for `auto`."""
        self.model = tflite.copy(harness.original.model)
        self.model.edited = False
        self.trained = {} if self.mode is Precision.FP16 else strip_trained_ranges(self.model)
        self.layers = layers.of_model(self.model)
        self.names = layer_names(self.layers)
        self.pins = pins_of(options.precision, self.model, self.names)
        self.samples = SampleSplit.of(harness, self.mode in STATIC)
        self.static = Precision.INT16X8 if self.mode is Precision.INT16X8 else Precision.INT8
        """The precision that the layers with integer activations have."""
        self._compressors: dict[Layer, Compressor] = {}

    @cached_property
    def held_out(self) -> FloatReference:
        return FloatReference(self.harness, self.samples.held_out, self.options.fp16_arithmetic)

    @cached_property
    def choosing(self) -> FloatReference:
        return FloatReference(self.harness, self.samples.choosing, self.options.fp16_arithmetic)

    @cached_property
    def confirming(self) -> FloatReference:
        return FloatReference(self.harness, self.samples.confirming, self.options.fp16_arithmetic)

    @cached_property
    def has_ranges(self) -> bool:
        """Whether integer activations are wanted, and their ranges come from more than made-up inputs."""
        is_wanted = self.mode in (None, *STATIC) or self._pins_integers
        return is_wanted and bool(self.samples.fitting or self.trained)

    @property
    def _pins_integers(self) -> bool:
        return any(precision in STATIC for own in self.pins for precision in own.values())

    def require_ranges(self) -> None:
        """Raise `InvalidOption` if an option needs integer activations, and there can be none."""
        if self.has_ranges:
            return
        if "quantize" in self.options.io:
            raise InvalidOption(
                "io=quantize needs integer activations. Use quantize=int8, int16x8 or auto, with at least 2 samples."
            )
        if self._pins_integers:
            raise InvalidOption("precision asks for integer activations, which need at least 2 samples. Send them.")

    @cached_property
    def _observations(self) -> Observations:
        products = [op for layer in self.layers for op in layer.products]
        tensors = {op.input for op in products}
        if self.has_ranges:
            tensors |= {v for graph in self.model.entries() for v in graph.values() if is_float(v) and not v.variable}
        feeds = Feeds(self.samples.fitting, self.samples.choosing, self.samples.ranging)
        found = observe(self.harness, self.model, feeds, tensors, products)
        if found.failure and self.mode in STATIC and self.samples.fitting:
            found.failure.raise_for_limit("Calibration")
            raise InvalidSamples(
                f"The model does not run on the samples, so it cannot be calibrated: {found.failure.reason}"
            )
        return found

    def compressor(self, layer: Layer) -> Compressor:
        if layer not in self._compressors:
            self._compressors[layer] = Compressor(layer, self._observations)
        return self._compressors[layer]

    def _activations(self, clips: bool) -> Activations:
        histograms = self._observations.histograms if self.samples.fitting else {}
        found = Activations.of(
            self.model, histograms, self.trained, STATIC[self.static], self._device.wants_only_integers, clips
        )
        # Integers ruin these whatever the layers' precisions are, so a search could not meet its budget.
        is_free = self.mode is None and self._device.has_floats
        return replace(found, kept_float=(Difficulty.NORM, Difficulty.MASK)) if is_free else found

    @cached_property
    def unclipped(self) -> Activations:
        return self._activations(clips=False)

    @cached_property
    def activations(self) -> Activations:
        """With the extremes as ranges, or with clipped ones if those give the smaller error."""
        if self.unclipped.dtype is not DType.INT8 or not self.samples.fitting:
            return self.unclipped
        plan = {layer: self.static for layer in self.layers if layer.products and self.can_have(layer, self.static)}

        def error(choice: Activations) -> float:
            return worst(self.choosing.measure(self.harness.write(self._assembled(plan, choice).model)))

        return min((self.unclipped, self._activations(clips=True)), key=error)

    def can_have(self, layer: Layer, precision: Precision) -> bool:
        if precision not in STATIC or not layer.can_have(precision):
            return layer.can_have(precision)
        is_pinned = self.pins.layers.get(layer) in STATIC
        return (self.has_ranges and precision is self.static) and all(
            self.unclipped.has_ranges(op) and (is_pinned or self.unclipped.is_safe(op)) for op in layer.products
        )

    def noise(self, layer: Layer, reader: Reader, precision: Precision) -> float:
        """The power of the error in one element of the reader's result."""
        compressor, op = self.compressor(layer), reader.op
        own = compressor.weight_noise(reader, precision)
        if reader.role is not Role.PRODUCT or precision in FLOAT_ARITHMETIC:
            return own
        if precision not in STATIC:
            return own + compressor.input_noise(op, precision)
        return own + self.unclipped.noise(op.input) * compressor.gain() + self.unclipped.noise(op.output)

    def gains(self, probed: Plan) -> dict[Reader, float] | None:
        """Each reader's sensitivity, from its errors in these precisions. None if the model does not run."""
        harness = self.harness
        if self.trained:
            # Without its ranges the model gives other results, and that difference would drown those of the probes.
            harness = replace(harness, original=harness.write(self.model))
        reference = FloatReference(harness, self.samples.probing)
        rounded = {layer: precision for layer, precision in probed.items() if precision is not Precision.FLOAT}
        probes = [Probe(each, self.compressor(layer), rounded[layer]) for layer in rounded for each in layer.readers]
        return sensitivity.gains(self.model, probes, lambda model: reference.deviation(harness.write(model)))

    def plan_from(self, precisions: Mapping[str, str]) -> Plan:
        """The plan that a recipe holds. The request's own pins have the last word."""
        if strange := precisions.keys() ^ set(self.names.values()):
            raise InvalidOption(
                f"The recipe and the model differ in the layer {min(strange)!r}. Send the recipe with the model and "
                "the options that it was made for."
            )
        plan = {}
        for layer, name in self.names.items():
            if (pinned := self.pins.layers.get(layer)) is not None:
                plan[layer] = next(each for each in ladder(pinned) if self.can_have(layer, each))
            elif precisions[name] in list(Precision) and self.can_have(layer, Precision(precisions[name])):
                plan[layer] = Precision(precisions[name])
            else:
                raise InvalidOption(
                    f"The recipe asks for {precisions[name]!r} in the layer {name!r}, which cannot have it. Send the "
                    "samples that the recipe was made with."
                )
        return plan

    def made(self, plan: Plan) -> Assembled:
        asked = any(precision in STATIC for precision in (*plan.values(), *self.pins.ops.values()))
        is_static = asked or self._quantizes_inputs(plan) or "quantize" in self.options.io
        made = self._assembled(plan, self.activations if is_static and self.has_ranges else None)
        if self.options.fp16_arithmetic:
            with_fp16_arithmetic(made.model)
        return made

    def measure(self, reference: FloatReference, plan: Plan, file: ModelFile) -> Measures | Failed:
        """The file was built from the plan, for the target, and so lacks any uncut outputs."""
        return reference.measure(file, self.harness.write(self.made(plan).model) if uncut_outputs(self.model) else None)

    def op_alone(self, layer: Layer, reader: Reader, precision: Precision) -> Model:
        """One op of the layer in this precision, as a model of its own."""
        computed = {value.id for value in reader.op.inputs if value.buffer is None and value is not ABSENT}
        part = regions.region(Graph(), reader.op.outputs, computed)
        assembly = Assembly(replace(part, next_id=self.model.next_id), self._compressed)
        if precision in STATIC:
            assembly.put_on_integers([reader.op], {layer: precision}, (), self.unclipped)
        assembly.compress_weights({layer: precision})
        return assembly.finished().model

    def _quantizes_inputs(self, plan: Plan) -> bool:
        """Whether the ops before the first layer go on integers: in a static mode, if that layer does."""
        first = next((layer for layer in self.layers if layer.products), None)
        return self.mode in STATIC and (first is None or plan.get(first) in STATIC)

    def _assembled(self, plan: Plan, activations: Activations | None) -> Assembled:
        assembly = Assembly(self.model, self._compressed)
        if activations:
            products = [op for layer, precision in plan.items() if precision in STATIC for op in layer.products]
            pins: dict[Op, bool] = {op: precision in STATIC for op, precision in self.pins.ops.items()}
            following = activations.following(self.model, products, pins, self._quantizes_inputs(plan))
            order = [op for graph in self.model.graphs for op in graph.schedule()]
            assembly.put_on_integers(order, plan, following, activations)
        assembly.compress_weights(plan)
        if activations and "quantize" in self.options.io:
            assembly.round_the_interface(activations)
        return assembly.finished()

    def _compressed(self, layer: Layer, precision: Precision) -> Compressed:
        return self.compressor(layer).compressed(precision)
