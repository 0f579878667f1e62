"""ONNX as an import job. The extra's packages are imported only when a job needs them."""

import shutil
from functools import partial
from pathlib import Path

from service.convert import archive, isolation, recognize
from service.convert.job import Imported, ImportJob, Original
from service.convert.onnx import external
from service.errors import InvalidModel
from service.formats import tflite
from service.interface import fix
from service.runtimes.onnx_runtime import OnnxRuntime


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


def from_onnx(job: ImportJob) -> Imported:
    # Imported outside the sandbox, onnx is there for all later children too.
    from service.convert.onnx import cutting, importer, loading, oracle

    path, options = _in_its_own_folder(job), job.options
    if options.inputs or options.outputs:
        cut = partial(cutting.cut_file, path, options.inputs, options.outputs)
        path = isolation.run(job.runner, "The ONNX importer", cut, job.source, fresh=False)

    if options.fix:
        fixing = partial(cutting.with_fixed_inputs, path, options.fix)
        path = isolation.run(job.runner, "The ONNX importer", fixing, job.source, fresh=False)

    def translate() -> tuple[list[str], loading.Traits, Path]:
        source = loading.load(path)
        tflite.write(model := importer.to_model(source, path.parent, job.options), job.destination)
        return model.warnings, loading.Traits.of(source), oracle.reference_file(source, path)

    notes, traits, reference = isolation.run(job.runner, "The ONNX importer", translate, job.source, fresh=False)
    explain, original = partial(oracle.cause, job, path), Original(OnnxRuntime(optimizes=True), path)
    expected = oracle.expected(job, reference, traits)
    return Imported(
        job.destination,
        job.input_format,
        expected,
        explain=explain,
        original=original,
        is_cut=True,
        notes=[*map(fix.sentence, options.fix), *notes],
    )
