"""One request: its options, devices, samples and limits, validated once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from api_schemas import DeviceProfile, OptimizeOptions, TuningRecipe
from api_schemas.options import DEFAULT_BUDGET
from service import targets
from service.convert.job import Imported
from service.engine.source import Source
from service.errors import InvalidOption
from service.formats.tflite import ModelFile
from service.interface import steps
from service.interface.pin import (
    asking_for_sizes,
    chosen_shapes,
    named_inputs,
    of_its_inputs,
    parse_shapes,
    shape_variants,
)
from service.interface.streaming.stream import Streaming
from service.ir.kinds import Kind
from service.runtimes.runner import Runner
from service.targets.target import Target
from service.verify.harness import Harness
from service.verify.inputs.feeds import Inputs
from service.verify.inputs.samples import MAX_SAMPLES, SampleFile

_ABOUT_QUANTIZING = ("max_error", "min_agreement", "precision", "fp16_arithmetic")
_CHOOSE_SIGNATURES = ("gpu", "nnapi", "profile")
_CARRIED_OUT_BY = {
    "unroll": ("unroll_loop",),
    "custom_ops": ("mediapipe_convolution",),
    "reround": ("affine_after_linear", "affine_before_linear"),
    "strip": ("strip_names",),
    "arena": ("compute_in_stripes",),
}
"""The options that only tell some rules to act, with those rules."""

Progress = Callable[[str], object]
"""It is told, in a few words, each stage that the work reaches."""


def ignore_progress(stage: str) -> None:
    pass


def _require_rules_left_on(options: OptimizeOptions) -> None:
    def rules_in(names: Sequence[str]) -> set[str]:
        return {rule.name for name in names for rule in targets.rules_named(name)}

    disabled, given = rules_in(options.disable), options.model_dump(exclude_defaults=True)
    for name in (name for name in options.passes if rules_in([name]) <= disabled):
        raise InvalidOption(f"passes runs {name}, and disable leaves it out. Name it in only one of them.")
    # `strip` and `arena` add their own rules to any passes.
    running = (
        rules_in([*options.passes, "strip_names", "compute_in_stripes"]) if options.passes else set(targets.RULES)
    ) - disabled
    for option, rules in _CARRIED_OUT_BY.items():
        if option in given and running.isdisjoint(rules):
            raise InvalidOption(
                f"{option} needs the rule {' or '.join(rules)}, which passes or disable leaves out. Let it run."
            )


@dataclass(frozen=True)
class Request:
    """Making one raises `InvalidOption` unless its parts go together."""

    options: OptimizeOptions
    folder: Path
    """Files that last as long as the request go here."""
    runner: Runner
    samples: SampleFile | None = None
    profile: DeviceProfile | None = None
    progress: Progress = ignore_progress
    tuning: TuningRecipe | None = None
    """The decisions of an earlier tuning or quantizing, to be used in place of a search."""
    first_id: int = 0
    """Where the ids of ops and tensors begin. The models of a bundle share one report."""

    def __post_init__(self) -> None:
        options = self.options
        targets.validate(options)
        _require_rules_left_on(options)
        if not options.verify and (options.require or (self.samples and not options.quantize)):
            raise InvalidOption("require and samples need the check. Leave out verify=false.")
        if not options.verify and options.tolerance is not None:
            raise InvalidOption("tolerance is about the check. Leave it out, or verify=false.")
        if not (options.verify or options.quantize) and options.budget != DEFAULT_BUDGET:
            raise InvalidOption("budget is about the check. Leave it out, or verify=false.")
        if self.is_static and any("?" in each.rpartition(":")[2] for each in options.shape):
            raise InvalidOption(
                "shape leaves a size free, and static, stream or the target needs numbers. Give it numbers."
            )
        if len(shape_variants(options.shape)) > 1 and self.target.name not in _CHOOSE_SIGNATURES:
            raise InvalidOption(
                "shape gives an input two different shapes, which only a GPU needs. Give it one, such as "
                "name:1x224x224x3. For cpu, ? leaves a size free."
            )
        if options.arena and (options.devices or not self.target.arena_rules):
            raise InvalidOption("arena is about a microcontroller. Use target=micro or ethos-u, without devices.")
        if options.chunk and not options.stream:
            raise InvalidOption("chunk is about streaming. Add stream=INPUT:AXIS.")
        if len(set(options.chunk)) > 1 and not self.target.has_signatures:
            raise InvalidOption("TFLite Micro calls only a model's main graph. Give chunk one number.")
        if options.stream and "state" in options.io:
            raise InvalidOption("stream makes the state inputs and outputs already. Leave out io=state.")
        if (options.mean or options.std) and "uint8" not in options.io:
            raise InvalidOption("mean and std are about pixels. Add io=uint8.")
        if options.mask and not (options.pool or "").endswith("mean"):
            raise InvalidOption("mask is about pooling. Add pool=mean.")
        if "full" in options.require and not self.target.is_accelerator:
            raise InvalidOption("require=full is about an accelerator. Add target=gpu.")
        if options.tune and (options.devices or not self.target.alternatives):
            raise InvalidOption("tune and recipe are about this worker's CPU. Leave out target and devices.")
        if not options.quantize and (idle := [name for name in _ABOUT_QUANTIZING if getattr(options, name)]):
            raise InvalidOption(f"{idle[0]} is about quantizing. Add quantize=auto, or another mode.")
        if options.prefer == "speed" and (options.quantize != "auto" or options.devices or self.target.is_accelerator):
            raise InvalidOption("prefer=speed is for quantize=auto on the target cpu, whose time the worker measures.")
        if options.fp16_arithmetic and self.target.is_accelerator:
            raise InvalidOption("fp16_arithmetic is about XNNPACK on a CPU. A GPU computes in fp16 by default.")
        if any(device.name == "profile" for device in self.devices) != (self.profile is not None):
            raise InvalidOption(
                "The file `profile` describes the device of that name. Send it, and add target=profile or "
                "devices=profile,cpu; or do neither."
            )

    @cached_property
    def devices(self) -> list[Target]:
        return targets.devices_for(self.options, self.profile)

    @property
    def target(self) -> Target:
        """The only device or, with placement, the leading one."""
        return self.devices[0]

    @property
    def is_static(self) -> bool:
        """Whether every dynamic dimension is to be fixed."""
        return self.options.static or self._needs_sizes

    @property
    def _needs_sizes(self) -> bool:
        return self.target.is_accelerator or bool(self.options.stream)

    @property
    def last_changes(self) -> list[steps.Step]:
        """The changes of interface that wait for any quantizing."""
        options, target = self.options, self.target
        streaming = Streaming(options.stream, options.chunk or [1], target.has_signatures, not target.is_accelerator)
        return steps.after_quantizing(options, streaming)

    @property
    def sized_options(self) -> OptimizeOptions:
        """The options with `static` set if the target demands it, so that an importer asks for no sizes."""
        return self.options.model_copy(update={"static": self.is_static})

    def with_options(self, **changes: object) -> "Request":
        return replace(self, options=self.options.model_copy(update=changes))

    def after_import(self, imported: Imported) -> "Request":
        request = self.with_options(inputs=[], outputs=[], fix=[]) if imported.is_cut else self
        return request.with_pins(imported.pins)

    def with_pins(self, pins: Sequence[str]) -> "Request":
        """Pins that came in the graph ask for placement on their devices. The caller's own have the last word."""
        if not pins:
            return self
        named = [*(self.options.devices or [self.options.target]), *(pin.rpartition(":")[2] for pin in pins)]
        devices = [name for name in dict.fromkeys(named) if name != "cpu" or "micro" not in named]
        return self.with_options(devices=devices, pin=[*pins, *self.options.pin])

    def source(self, path: Path) -> Source:
        """The model in `path`, with the sizes that the options or the target fix."""
        source = Source(path, self.folder, parse_shapes(self.options.shape), self.is_static, self.first_id)
        if self.options.inputs or self.options.outputs:
            source = replace(
                source, shapes=of_its_inputs(source.unpinned, source.shapes, but_unnamed=bool(self.options.inputs))
            )
        if source.unpinned.untouchable and (edits := self._edits_asked(source)):
            raise InvalidOption(f"{edits[0]} cannot change this model. {source.unpinned.untouchable[0]}.")
        return source

    def _edits_asked(self, source: Source) -> list[str]:
        """The options that are met only by writing the model anew."""
        options, model = self.options, source.unpinned
        inputs = named_inputs(model)
        is_dynamic = any(value.ranked and not value.is_static for value in inputs)
        needs_an_edit = {
            "shape": any(shape != value.shape for value, shape in chosen_shapes(inputs, source.shapes).items()),
            "static": options.static and is_dynamic and not self.target.is_accelerator,
            "unroll": options.unroll and any(op.kind is Kind.WHILE for op in model.ops()),
            "custom_ops": options.custom_ops == "builtin" and model.custom_ops(),
            **{name: getattr(options, name) for name in ("strip", "reround", "tune", "devices", "arena")},
        }
        return [name for name, needs in needs_an_edit.items() if needs]

    def missing_sizes(self, source: Source) -> list[str]:
        """What to ask the caller, if the target would have to guess the size of an input."""
        if self.options.static or not self._needs_sizes or source.unpinned.untouchable:
            return []
        question = asking_for_sizes(named_inputs(source.unpinned), source.shapes)
        return [question] if question else []

    def as_given(self, source: Source) -> Source:
        """The source with the sizes that the caller chose, and without those that the target would fix by itself."""
        return source if source.shapes or self.options.static else replace(source, is_static=False)

    def harness(self, source: Source, most_samples: int = MAX_SAMPLES) -> Harness:
        return self.harness_of(source.file, most_samples)

    def harness_if_fitting(self, file: ModelFile) -> Harness:
        """Between two changes of interface, the samples may be of an earlier form of the inputs, or a later one."""
        return self.harness_of(file, MAX_SAMPLES if self.samples and self.samples.fits(file.model) else 0)

    def harness_of(self, file: ModelFile, most_samples: int = MAX_SAMPLES) -> Harness:
        """A harness with this file as its original, and with as many of the caller's samples."""
        samples = self.samples.fitted(file.model, most_samples) if self.samples and most_samples else {}
        return Harness(self.runner, file, Inputs(file.model, samples), self.folder, self.options.budget * 1e9)
