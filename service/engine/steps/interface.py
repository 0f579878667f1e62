"""Making the changes to inputs and outputs that the option `io` asks for."""

import secrets
from dataclasses import replace

from service.engine.request import Request
from service.engine.source import Revision, Source
from service.formats import tflite
from service.ir import interface


def change_interface(request: Request, source: Source) -> Source:
    """The changed model as a source of its own, or the same source if nothing had to change."""
    asked = [change for name, change in interface.CHANGES.items() if name in request.options.io]
    if not asked or source.model.untouchable:
        return source
    model = source.load()
    notes = [note for change in asked for note in change(model)]
    if not notes:
        return source
    tflite.write(model, path := source.folder / f"interface-{secrets.token_hex(4)}.tflite")
    revision = Revision(pinned=source.pinned, interface_changes=notes)
    return replace(source, path=path, shapes={}, history=(*source.history, revision))
