"""Running TensorFlow's own passes on tf-dialect MLIR or a GraphDef, as the option `pipeline` asks."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from api_schemas import OptimizeOptions
from service import extras
from service.convert import isolation
from service.convert.tensorflow import passes
from service.convert.tensorflow.passes import TfPass
from service.errors import InvalidOption, RequirementNotMet
from service.runtimes.runner import Runner

ONLY_VERIFIED = "TensorFlow verified the IR after each pass. Nothing was run, so results were not compared."
_APPLICABLE = {"pipeline", "format", "input_format", "inputs", "outputs", "verify", "require"}


class PipelineRun(NamedTuple):
    tool: str
    passes: list[TfPass]
    texts: list[Path]
    """The MLIR before the first pass, and after each."""


def run(source: Path, input_format: str, options: OptimizeOptions, folder: Path, runner: Runner) -> PipelineRun:
    chosen = passes.named(options.pipeline or ["standard"])
    if input_format not in ("tf", "graphdef"):
        raise InvalidOption("pipeline is for tf-dialect MLIR or a GraphDef. For other files, passes chooses rules.")
    if options.format == "tflite" or (unfit := set(options.model_dump(exclude_defaults=True)) - _APPLICABLE):
        named = "format=tflite" if options.format == "tflite" else ", ".join(sorted(unfit))
        raise InvalidOption(f"TensorFlow's passes return tf-dialect MLIR, to which this does not apply: {named}.")
    if options.require:
        raise RequirementNotMet(f"require={options.require[0]} cannot be met. {ONLY_VERIFIED}")
    extra = passes.extra_for(options.pipeline)
    if extra == "tpu" and input_format == "graphdef":
        raise InvalidOption("The TPU passes take tf-dialect MLIR, since a GraphDef cannot hold tf.devices.")
    extras.require(extra, "Running these passes of TensorFlow's")
    ends = (options.inputs, options.outputs) if input_format == "graphdef" else None
    work = partial(passes.run, source, ends, chosen, folder)
    texts = isolation.run(runner, "TensorFlow", work, source, fresh=extra != "tpu")
    return PipelineRun(str(extras.release(extra)), chosen, texts)
