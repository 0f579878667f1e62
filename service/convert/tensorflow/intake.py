"""SavedModels and GraphDefs as import jobs."""

from functools import partial

from service.convert import archive, isolation, recognize
from service.convert.job import Imported, ImportJob
from service.convert.tensorflow import importer
from service.interface.pin import parse_shapes


def from_graphdef(job: ImportJob) -> Imported:
    names, shapes = (job.options.inputs, job.options.outputs), parse_shapes(job.options.shape)
    convert = partial(importer.from_graphdef, job.source, names, shapes, job.destination, job.make_calls)
    expected = isolation.run(job.runner, "TensorFlow", convert, job.source)
    return Imported(job.destination, job.input_format, expected, is_cut=True)


def from_saved_model(job: ImportJob) -> Imported:
    folder = job.destination.parent
    graph = archive.unpack(job.source, folder / "unpacked", recognize.is_saved_model_entry, "a saved_model.pb")
    unpacked = folder / "unpacked" / graph.parent
    convert = partial(importer.from_saved_model, unpacked, folder / "saved", job.destination, job.make_calls)
    return Imported(job.destination, job.input_format, isolation.run(job.runner, "TensorFlow", convert, job.source))
