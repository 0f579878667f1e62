"""ONNX as an import job. The extra's packages are imported only when a job needs them."""

import shutil
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from service.convert import archive, isolation, recognize
from service.convert.job import Imported, ImportJob, Original
from service.convert.onnx import external
from service.convert.reference import FrameworkRun, NotCompared
from service.errors import InvalidModel
from service.formats import tflite
from service.runtimes.onnx_runtime import OnnxRuntime
from service.sandbox import Failed
from service.verify.measure import Band

if TYPE_CHECKING:
    from service.convert.onnx.loading import Traits


def _in_its_own_folder(job: ImportJob) -> Path:
    """There, no path in the model can lead to a file that the caller did not send."""
    folder = job.destination.parent / "onnx"
    if recognize.is_zip(job.source):
        model = folder / archive.unpack(job.source, folder, recognize.is_onnx_entry, "an .onnx file")
    else:
        folder.mkdir()
        model = Path(shutil.copyfile(job.source, folder / "model.onnx"))
    if missing := [str(path) for path in external.locations(model) if not (model.parent / path).is_file()]:
        raise InvalidModel(
            f"The model's weights are in {missing[0]!r}, which is missing. Send a zip of the model and its data."
        )
    return model


def _convert(job: ImportJob, path: Path) -> "Traits":
    # Imported outside the sandbox, onnx is there for all later children too.
    from service.convert.onnx import importer, loading

    def translate() -> loading.Traits:
        source = loading.load(path)
        tflite.write(importer.to_model(source, path.parent, job.options), job.destination)
        return loading.Traits.of(source)

    return isolation.run(job.runner, "The ONNX importer", translate, job.source, fresh=False)


def _expected(job: ImportJob, path: Path, traits: "Traits") -> FrameworkRun | NotCompared:
    calls = job.make_calls(job.destination, may_fail=True)
    if isinstance(calls, NotCompared):
        return calls

    def run() -> FrameworkRun | NotCompared:
        from service.convert.onnx import runtime

        return runtime.expected(path, calls, traits)

    outcome = job.runner.call("ONNX Runtime", run, isolation.seconds_for(job.source))
    return NotCompared(f"ONNX Runtime failed: {outcome.reason}") if isinstance(outcome, Failed) else outcome.value


def _first_difference(job: ImportJob, path: Path, expected: FrameworkRun, band: Band) -> str:
    def search() -> str:
        from service.convert.onnx import runtime

        return runtime.first_difference(path, job.options, expected.calls, band)

    outcome = job.runner.call("ONNX Runtime", search, isolation.seconds_for(job.source))
    if isinstance(outcome, Failed):
        return f"The node at fault was not found: {outcome.reason.rstrip('.')}."
    return outcome.value


def from_onnx(job: ImportJob) -> Imported:
    path = _in_its_own_folder(job)
    traits = _convert(job, path)
    expected = _expected(job, path, traits)
    explain, original = partial(_first_difference, job, path), Original(OnnxRuntime(optimizes=True), path)
    return Imported(job.destination, job.input_format, expected, explain=explain, original=original)
