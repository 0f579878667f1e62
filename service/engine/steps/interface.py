"""Making the changes to inputs and outputs that the option `io` asks for, and checking them."""

import secrets
from dataclasses import replace

from service.engine.request import Request
from service.engine.source import Revision, Source
from service.errors import InvalidOption
from service.formats import tflite
from service.ir.interface import CHANGES
from service.verify import interface, measure
from service.verify.measure import Band


def change_interface(request: Request, source: Source) -> Source:
    """The changed model as a source of its own, or the same source if nothing had to change."""
    options = request.options
    asked = [name for name in CHANGES if name in options.io]
    if not asked or source.model.untouchable:
        return source
    model = source.load()
    notes = [note for name in asked for note in CHANGES[name](model)]
    if not notes:
        return source
    tflite.write(model, path := source.folder / f"interface-{secrets.token_hex(4)}.tflite")
    changed, check = replace(source, path=path, shapes={}), None
    if options.verify:
        band = Band.usual(measure.computes_quantized(source.model), options.tolerance)
        initial_state = {name: number for note in notes for name, number in note.initial_state.items()}
        check = interface.check(request.harness(changed), source.file, initial_state, band)
        if check.mismatch:
            raise InvalidOption(f"io={','.join(asked)} changes this model's results: {check.mismatch}. Leave it out.")
    revision = Revision(check=check, pinned=source.pinned, interface_changes=[note.sentence for note in notes])
    return replace(changed, history=(*source.history, revision))
