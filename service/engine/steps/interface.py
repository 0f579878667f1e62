"""Making the changes to inputs and outputs that the options ask for, and checking them."""

from collections.abc import Callable

from service.engine.request import Request
from service.engine.source import Revision, Source
from service.errors import InvalidOption
from service.formats.tflite import ModelFile
from service.formats.tflite.app_metadata import AppMetadata
from service.interface.channels_last import channels_last
from service.interface.forms import Note, flatten, narrow, quantize
from service.interface.state import state
from service.interface.take import take
from service.ir.graph import Model
from service.verify.checks import interface
from service.verify.metrics import measure
from service.verify.metrics.measure import Band

_CHANGES = {"state": state, "narrow": narrow, "flatten": flatten, "nhwc": channels_last, "quantize": quantize}


def take_outputs(request: Request, source: Source) -> Source:
    """The model with only the outputs, and the parts of them, that the options `take` and `drop` leave."""
    options = request.options
    if not (options.take or options.drop):
        return source
    if source.model.untouchable:
        raise InvalidOption(f"The model's outputs cannot be changed. {source.model.untouchable[0]}.")
    model = source.load()
    return _changed(request, source, model, _applied(model, lambda m: take(m, options.take, options.drop)), "take")


def change_interface(request: Request, source: Source) -> Source:
    """The model with the changes that the option `io` asks for, or the same source if nothing has to change."""
    asked = [name for name in _CHANGES if name in request.options.io]
    if not asked:
        return source
    model = source.load()
    notes = [note for name in asked for note in _applied(model, _CHANGES[name])]
    if notes and model.untouchable:
        raise InvalidOption(f"io cannot change this model. {model.untouchable[0]}.")
    return _changed(request, source, model, notes, f"io={','.join(asked)}") if notes else source


def _applied(model: Model, change: Callable[[Model], list[Note]]) -> list[Note]:
    """Make the change, and keep the model's metadata true."""
    metadata = AppMetadata(model)
    if not (notes := change(model)):
        return []
    origins = {tensor: origin for note in notes for tensor, origin in note.origins.items()}
    return [*notes, *map(Note, metadata.follow(origins))]


def _changed(request: Request, source: Source, model: Model, notes: list[Note], option: str) -> Source:
    """The edited model as a source of its own, once it has been checked against the one before."""
    revised, check = source.revised(model), None
    if request.options.verify:
        request.progress("checking the new interface")
        band = Band.usual(measure.computes_quantized(source.model), request.options.tolerance)
        check = interface.check(request.harness_of(ModelFile(model, revised.path)), source.file, notes, band)
        if check.mismatch:
            raise InvalidOption(f"{option} changes this model's results: {check.mismatch}. Leave it out.")
    sentences = list(dict.fromkeys(note.sentence for note in notes))
    return revised.recording(Revision(check=check, pinned=source.pinned, interface_changes=sentences))
