"""Any accepted file as a .tflite model, with what is needed to answer for the conversion."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from api_schemas import Conversion, InspectOptions
from service import extras, sandbox
from service.errors import InvalidModel, InvalidOption
from service.formats import tflite
from service.frontends import archive, isolation, mlir_import, recognize, reference, tf_import
from service.frontends.reference import Reference
from service.ir.cost import multiply_adds
from service.ir.graph import Model
from service.ir.pin import parse_shapes
from service.ir.table import Trait
from service.ir.types import Buffer, DType
from service.ir.versions import lowest_version
from service.rules import _linear
from service.verify import compare
from service.verify.litert import Call

LABELS = {
    "tfl": "tfl-dialect MLIR",
    "stablehlo": "StableHLO",
    "mhlo": "MHLO",
    "tf": "tf-dialect MLIR",
    "savedmodel": "a SavedModel",
    "graphdef": "a GraphDef",
}
# StableHLO's reference interpreter does about half a million in a second.
_MOST_INTERPRETED_MULTIPLY_ADDS = 5_000_000


def format_of(source: Path, options: InspectOptions) -> str:
    found = options.input_format or recognize.format_of(source)
    if (options.inputs or options.outputs) and found != "graphdef":
        raise InvalidOption("inputs and outputs are for a GraphDef. Other formats name their own.")
    return found


def extra_for(input_format: str) -> str:
    extra = "mlir" if input_format in ("tfl", "stablehlo", "mhlo") else "tensorflow"
    extras.require(extra, f"The file is {LABELS[input_format]}, which")
    return extra


@dataclass
class Intake:
    path: Path
    input_format: str = "tflite"
    tool: str = ""
    expected: Reference | str = "verify=false"
    """What the source's framework computes, or why that is not known."""
    pins: list[str] = field(default_factory=list)
    hit_limit: bool = False

    def conversion(self, model: Model, path: Path, tolerance: float | None, limits: sandbox.Limits) -> Conversion:
        """`path` holds `model`, which is this one or was rewritten from it."""
        usual = compare.QUANTIZED_TOLERANCE if compare.computes_quantized(model) else reference.FLOAT_TOLERANCE
        allowed, expected = usual if tolerance is None else tolerance, self.expected
        error = (
            expected if isinstance(expected, str) else reference.largest_error(expected, model, path, allowed, limits)
        )
        made = Conversion(
            sentence=f"It came as {LABELS[self.input_format]}",
            input_format=self.input_format,
            tool=self.tool,
            compared=False,
        )
        if isinstance(error, float) and isinstance(expected, Reference):
            made.compared, made.largest_error, made.tolerance = True, error, allowed
            made.sentence += f", and agrees with {expected.framework} within {error:.2g}."
        else:
            made.sentence += f". The conversion's results were not compared: {str(error).rstrip('.')}."
        return made


def take(
    source: Path,
    options: InspectOptions,
    folder: Path,
    memory_bytes: int,
    make_calls: tf_import.MakeCalls | None = None,
) -> Intake:
    """Without `make_calls`, the source is not run."""
    input_format = format_of(source, options)
    if input_format == "tflite":
        return Intake(source)
    if input_format == "tf":
        raise InvalidModel("The file is tf-dialect MLIR, which has no .tflite form here. Optimize it with pipeline=.")
    extra, limits = extra_for(input_format), isolation.limits_for(source, memory_bytes)
    taken = Intake(folder / "converted.tflite", input_format, str(extras.release(extra)))
    if extra == "mlir":
        _take_mlir(taken, source, limits, make_calls or _unasked)
        return taken
    ends = taken.path, make_calls or _unasked
    if input_format == "graphdef":
        names = options.inputs, options.outputs
        convert = partial(tf_import.from_graphdef, source, names, parse_shapes(options.shape), *ends)
    else:
        unpacked = archive.unpack(source, folder / "unpacked")
        convert = partial(tf_import.from_saved_model, unpacked, folder / "saved", *ends)
    taken.expected = isolation.run("TensorFlow", convert, limits)
    return taken


def _unasked(path: Path) -> list[Call] | str:
    return "verify=false"


def _widen_biases(model: Model) -> None:
    """MLIR's quantized types end at 32 bits, and an int16x8 kernel reads 64 unless its options say otherwise."""
    for op in (op for op in model.ops() if op.plain and op.has(Trait.LINEAR) and op.input.dtype is DType.INT16):
        bias = _linear.bias_operand(op)
        if bias and not op.options["quantized_bias_type"]:
            if bias.dtype is DType.INT32 and bias.data is not None:
                bias.dtype, bias.buffer = DType.INT64, Buffer.of(bias.data.astype("int64"))
            op.version = min(op.version, lowest_version(op))


def _take_mlir(taken: Intake, source: Path, limits: sandbox.Limits, make_calls: tf_import.MakeCalls) -> None:
    exported = taken.path.with_name("exported.tflite")
    convert = partial(mlir_import.to_tflite, source, taken.input_format, exported)
    imported = isolation.run("The MLIR converter", convert, limits)
    model = tflite.read(exported)
    # Metadata that counts tensors or ops has passed through the text unchanged, and is no longer true.
    model.edited = True
    _widen_biases(model)
    exported.replace(taken.path) if model.untouchable else tflite.write(model, taken.path)
    names = {value.name for op in model.ops() for value in op.outputs}
    taken.pins = [f"{name}:{device}" for name, device in imported.devices.items() if name in names]
    taken.input_format = taken.input_format if imported.is_stablehlo else "tfl"
    if not imported.is_stablehlo:
        taken.expected = "its ops are LiteRT's own, and were only stored in another form"
    elif sum(map(multiply_adds, model.ops())) > _MOST_INTERPRETED_MULTIPLY_ADDS:
        taken.expected = (
            f"StableHLO's interpreter is too slow for over {_MOST_INTERPRETED_MULTIPLY_ADDS:,} multiply-adds"
        )
    elif isinstance(calls := make_calls(taken.path), str):
        taken.expected = calls
    else:
        interpret = partial(mlir_import.interpret, source, taken.input_format, imported.functions, calls)
        outcome = sandbox.run(interpret, limits, fresh=True)
        if isinstance(outcome, sandbox.Failed):
            taken.hit_limit = outcome.hit_limit
            said = next((line for line in outcome.log.splitlines() if "ERROR" in line), outcome.reason)
            taken.expected = f"StableHLO's interpreter does not run it: {isolation.diagnostic(said)[:200]}"
        else:
            taken.expected = Reference("StableHLO's reference interpreter", calls, outcome.value)
