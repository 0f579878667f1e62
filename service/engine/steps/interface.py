"""Making the changes to inputs and outputs that the options ask for, and checking each."""

from collections.abc import Sequence
from dataclasses import replace

from service.engine.request import Request
from service.engine.source import Revision, Source
from service.errors import InvalidOption
from service.formats.tflite import ModelFile
from service.formats.tflite.app_metadata import AppMetadata
from service.interface.change import Change
from service.interface.editor import settle
from service.interface.steps import Step
from service.ir.builder import CannotBuild
from service.ir.graph import Model
from service.quantization.quantizer import MOST_SAMPLES
from service.verify.checks import interface
from service.verify.comparison import Check
from service.verify.inputs.samples import SampleFile
from service.verify.metrics import measure
from service.verify.metrics.measure import Band


def change_interface(request: Request, source: Source, steps: Sequence[Step]) -> tuple[Request, Source]:
    """The changed model, and the request with its samples in the form that this model takes."""
    for step in steps:
        if change := applied(step, model := source.load()):
            request, source = _changed(request, source, model, step.option, change)
    return request, source


def applied(step: Step, model: Model) -> Change | None:
    """Make the change, and keep the model's metadata true."""
    metadata = AppMetadata(model)
    try:
        change = step.apply(model)
    except CannotBuild as error:
        raise InvalidOption(f"{step.option} cannot change this model: {error}. Pin its sizes with shape=.") from error
    if change is None:
        return None
    if model.untouchable:
        raise InvalidOption(f"{step.option} cannot change this model. {model.untouchable[0]}.")
    model.edited = True
    settle(model, step.option)
    return replace(change, sentences=list(dict.fromkeys([*change.sentences, *metadata.follow(change.origins)])))


def _changed(request: Request, source: Source, model: Model, option: str, change: Change) -> tuple[Request, Source]:
    revised, later = source.revised(model), request if change.keeps_samples else replace(request, samples=None)
    if request.samples and change.samples and not request.samples.fits(model) and request.samples.fits(source.model):
        converted = change.samples(request.samples.fitted(source.model, MOST_SAMPLES))
        later = replace(request, samples=SampleFile.of(model, converted, like=request.samples))
    check = None
    if request.options.verify:
        request.progress("checking the new interface")
        old, new = request.harness_if_fitting(source.file), later.harness_if_fitting(ModelFile(model, revised.path))
        check = sound(interface.check(old, new, change, band_for(request, source)), option)
    return later, revised.recording(revision(source, change, check))


def band_for(request: Request, source: Source) -> Band:
    return Band.usual(measure.computes_quantized(source.model), request.options.tolerance)


def sound(check: Check, option: str) -> Check:
    if check.mismatch:
        raise InvalidOption(f"{option} changes this model's results: {check.mismatch}. Leave it out.")
    return check


def revision(before: Source, change: Change, check: Check | None) -> Revision:
    outputs = (value for graph in before.model.entries() for value in graph.outputs)
    return Revision(
        check=check,
        pinned=before.pinned,
        interface_changes=change.sentences,
        cut_outputs=[(value, change.origins[value.id]) for value in outputs if value.id in change.origins],
        is_same_work=change.is_same_work,
        longest_sequence=change.longest_sequence,
    )
