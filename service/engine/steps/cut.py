"""Cutting the model at the tensors that `inputs` and `outputs` name. It comes first, so no step meets the rest."""

from dataclasses import replace
from functools import partial

from service.engine.request import Request
from service.engine.source import Source
from service.engine.steps import interface
from service.formats.tflite import ModelFile
from service.interface import cut as cutting
from service.interface.pin import parse_shapes
from service.interface.steps import Step
from service.quantization.quantizer import MOST_SAMPLES
from service.verify.checks import cut as checks
from service.verify.inputs.samples import SampleFile


def cut(request: Request, given: Source) -> tuple[Request, Source]:
    """The sizes are fixed afterwards, since `shape` may name a new input."""
    options = request.options
    if not (options.inputs or options.outputs):
        return request, given
    source = replace(given, shapes={}, is_static=False)
    step = Step("inputs" if options.inputs else "outputs", partial(cutting.cut, options.inputs, options.outputs))
    change = interface.applied(step, model := source.load())
    assert change is not None
    shown, _ = change.adapters[0].stand_ins
    assert shown is not None
    revised, check, whole = source.revised(model), None, ModelFile.temporary(shown, request.folder)
    if options.verify:
        request.progress("checking the cut")
        found = checks.check(
            request.harness_if_fitting(whole), ModelFile(model, revised.path), interface.band_for(request, source)
        )
        check = interface.sound(found, step.option)
    if request.samples and not request.samples.fits(model) and request.samples.fits(shown):
        converted = checks.samples_of(request.harness_of(whole, MOST_SAMPLES), model)
        request = replace(request, samples=SampleFile.of(model, converted, like=request.samples))
    revised = revised.recording(interface.revision(source, change, check))
    return request, replace(revised, shapes=parse_shapes(options.shape), is_static=given.is_static)
