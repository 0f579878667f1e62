"""The kit: both models at fixed sizes, each with an input and the outputs that this machine's CPU gives for it."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from api_schemas import InspectOptions, Kit, KitModel, KitTensor
from api_schemas.measurement import Role
from service.convert import table
from service.engine.source import Source
from service.errors import CannotMeasure, InvalidOption
from service.files import file_info
from service.formats.tflite import ModelFile
from service.interface.pin import of_its_inputs, parse_shapes
from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.text import printable
from service.ir.types import Array
from service.measuring import browser
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner
from service.sandbox import Failed
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style

_STYLES = (Style.NORMAL, Style.POSITIVE, Style.ONES)
_GONE = "The server no longer holds the original for you. Post it again, and then measure."


class _Example(NamedTuple):
    call: Call
    outputs: list[Array]


class KitMaker:
    """It puts each file of a kit in `folder`, named by its SHA-256."""

    def __init__(self, folder: Path, runner: Runner, for_browser: bool) -> None:
        self._folder, self._runner, self._for_browser = folder, runner, for_browser
        self._notes: list[str] = []

    def kit(self, original: Path | None, result: Path, options: InspectOptions, is_pinned: bool = True) -> Kit:
        """`options` say how the original is read and pinned. `is_pinned` says that the result has those sizes."""
        shapes = parse_shapes(options.shape)
        before = KitModel(model="original", failure=_GONE)
        if original is not None:
            imported = table.as_tflite(original, options, self._folder, self._runner)
            if imported.input_format != "tflite":
                self._notes.append("The original is no .tflite file, so its plain conversion stands in for it.")
            source = Source(imported.path, self._folder, shapes, is_static=True)
            if options.inputs:
                source = replace(source, shapes=of_its_inputs(source.unpinned, shapes, but_unnamed=True))
            before = self._model("original", source)
        after = self._model("result", Source(result, self._folder, {} if is_pinned else shapes, is_static=True))
        return Kit(models=[before, after], notes=list(dict.fromkeys(self._notes)))

    def _model(self, role: Role, source: Source) -> KitModel:
        try:
            file = self._runnable(source)
            call, outputs = self._example(file)
        except (CannotMeasure, InvalidOption) as error:
            if source.shapes and isinstance(error, InvalidOption):
                raise
            return KitModel(model=role, failure=str(error))
        info = file_info(file.path)
        shutil.move(file.path, self._folder / info.sha256)
        return KitModel(
            model=role,
            sha256=info.sha256,
            bytes=info.bytes,
            signature=call.signature,
            inputs=self._tensors(call.input_values(file.model), call.input_names, call.inputs),
            outputs=self._tensors(call.output_values(file.model), call.output_names, outputs),
        )

    def _runnable(self, source: Source) -> ModelFile:
        model = source.load()
        if source.pinned:
            sizes = ", ".join(dims.shape_text(value.shape) for value in source.pinned)
            self._notes.append(f"Dynamic inputs run at {sizes}. The option shape chooses other sizes.")
        if self._for_browser and not model.untouchable and (types := browser.adapt(model)):
            self._notes.append(
                f"A browser has no {' or '.join(types)} inputs and outputs, so ops that convert them were added, "
                "and count in the time."
            )
        ends = (value for graph in model.entries() for value in graph.inputs + graph.outputs)
        for value in ends:
            if value.dtype.numpy is None or (self._for_browser and value.dtype not in browser.TYPES):
                raise CannotMeasure(f"Its input or output {printable(value.name)!r} is {value.dtype.label}.")
        if reason := feeds.why_not_compared(model, fixes_noise=False):
            raise CannotMeasure(f"{reason.capitalize()}.")
        return ModelFile.temporary(model, self._folder, read_from=source.path)

    def _example(self, file: ModelFile) -> _Example:
        """The first seeded input on which the model runs and gives finite numbers, or else the last on which it ran."""
        harness, found, reason = Harness.of(self._runner, file, self._folder), None, ""
        for style in _STYLES:
            call = _first_call(harness, file.model, Feed(style))
            ran = harness.run(XNNPACK, file, [call])
            if isinstance(ran, Failed):
                reason = ran.reason.rstrip(".")
                continue
            found = _Example(call, ran.outputs[0])
            if all(np.isfinite(array).all() for array in found.outputs):
                break
        if found is None:
            raise CannotMeasure(f"It does not run on LiteRT alone: {reason}.")
        if len(file.model.signatures) > 1:
            self._notes.append(f"Only the first signature runs, {printable(str(found.call.signature))!r}.")
        return found

    def _tensors(self, values: Sequence[Value], names: Sequence[str], arrays: Sequence[Array]) -> list[KitTensor]:
        tensors = []
        for value, name, array in zip(values, names or [value.name for value in values], arrays, strict=True):
            content = array.tobytes()
            (self._folder / (sha256 := hashlib.sha256(content).hexdigest())).write_bytes(content)
            zero_point = int(value.quant.zero_points[0]) if value.quant else 0 if array.dtype.kind in "fc" else None
            tensors.append(
                KitTensor(
                    name=name.encode(errors="replace").decode(),
                    dtype=array.dtype.name,
                    shape=list(array.shape),
                    sha256=sha256,
                    zero_point=zero_point,
                )
            )
        return tensors


def _first_call(harness: Harness, model: Model, feed: Feed) -> Call:
    return harness.inputs.calls(replace(model, signatures=model.signatures[:1]), [feed], by_signature=True)[0]


def against_the_original(kit: Kit) -> Kit:
    """Where both models have one interface, the result gets the original's input and has to give its outputs."""
    before, after = kit.models
    forms = [
        [each.model_dump(exclude={"sha256"}) for each in model.inputs + model.outputs] for model in (before, after)
    ]
    if before.failure or forms[0] != forms[1]:
        return Kit(models=kit.models, notes=[*kit.notes, "Each model's errors are against its own outputs on the CPU."])
    after = after.model_copy(update={"inputs": before.inputs, "outputs": before.outputs})
    return Kit(models=[before, after], notes=[*kit.notes, "Errors are against the original's outputs on the CPU."])
