"""MLIR as an import job."""

from functools import partial

from service.analysis import linear_layers
from service.convert import isolation
from service.convert.job import Imported, ImportJob
from service.convert.mlir import importer
from service.convert.reference import FrameworkRun, NotCompared
from service.formats import tflite
from service.ir.cost import multiply_adds
from service.ir.graph import Model
from service.ir.table import Trait
from service.ir.types import Buffer, DType
from service.ir.versions import lowest_version
from service.sandbox import Failed

_INTERPRETER = "StableHLO's reference interpreter"
# It does about half a million in a second.
_MOST_INTERPRETED_MULTIPLY_ADDS = 5_000_000


def from_mlir(job: ImportJob) -> Imported:
    exported = job.destination.with_name("exported.tflite")
    convert = partial(importer.to_tflite, job.source, job.input_format, exported)
    module = isolation.run(job.runner, "The MLIR converter", convert, job.source)
    model = tflite.read(exported)
    # Metadata that counts tensors or ops has passed through the text unchanged, and is no longer true.
    model.edited = True
    _widen_biases(model)
    exported.replace(job.destination) if model.untouchable else tflite.write(model, job.destination)
    names = {value.name for op in model.ops() for value in op.outputs}
    pins = [f"{name}:{device}" for name, device in module.devices.items() if name in names]
    if module.is_stablehlo:
        return Imported(job.destination, job.input_format, _interpreted(job, model, module.functions), pins)
    unchanged = NotCompared("its ops are LiteRT's own, and were only stored in another form")
    return Imported(job.destination, "tfl", unchanged, pins)


def _interpreted(job: ImportJob, model: Model, functions: dict[str, str]) -> FrameworkRun | NotCompared:
    if sum(map(multiply_adds, model.ops())) > _MOST_INTERPRETED_MULTIPLY_ADDS:
        return NotCompared(
            f"StableHLO's interpreter is too slow for over {_MOST_INTERPRETED_MULTIPLY_ADDS:,} multiply-adds"
        )
    calls = job.make_calls(job.destination)
    if isinstance(calls, NotCompared):
        return calls
    interpret = partial(importer.interpret, job.source, job.input_format, functions, calls)
    outcome = job.runner.call(_INTERPRETER, interpret, isolation.seconds_for(job.source), fresh=True)
    if isinstance(outcome, Failed):
        said = next((line for line in outcome.log.splitlines() if "ERROR" in line), outcome.reason)
        return NotCompared(f"StableHLO's interpreter does not run it: {isolation.diagnostic(said)[:200]}")
    return FrameworkRun(_INTERPRETER, calls, outcome.value)


def _widen_biases(model: Model) -> None:
    """MLIR's quantized types end at 32 bits, and an int16x8 kernel reads 64 unless its options say otherwise."""
    for op in (op for op in model.ops() if op.plain and op.has(Trait.LINEAR) and op.input.dtype is DType.INT16):
        bias = linear_layers.bias_operand(op)
        if bias and not op.options["quantized_bias_type"]:
            if bias.dtype is DType.INT32 and bias.data is not None:
                bias.dtype, bias.buffer = DType.INT64, Buffer.of(bias.data.astype("int64"))
            op.version = min(op.version, lowest_version(op))
