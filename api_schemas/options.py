import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from api_schemas._base import Schema
from api_schemas.size import Size


def _split_commas(given: Any) -> Any:
    items = [given] if isinstance(given, str) else given
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return [part.strip() for item in items for part in item.split(",") if part.strip()]
    return given


def _check_shape(given: str) -> str:
    sizes = r"([1-9][0-9]{0,8}|\?)(x([1-9][0-9]{0,8}|\?)){0,31}"
    if not re.fullmatch(f"{sizes}(,{sizes}){{0,15}}", given.rpartition(":")[2]):
        raise ValueError(f"{given!r} should look like name:1x224x224x3, or name:?x? for sizes that stay free")
    return given


def _check_runtime(given: str) -> str:
    if not re.fullmatch(r"keep|latest|[0-9]{1,3}(\.[0-9]{1,3}){1,2}", given):
        raise ValueError(f"{given!r} should be keep, latest or a version such as 2.14")
    return given


def _check_pin(given: str) -> str:
    if not all(given.rpartition(":")):
        raise ValueError(f"{given!r} should look like PATTERN:DEVICE, such as SOFTMAX:cpu or head/*:cpu")
    return given


def _check_pool(given: str) -> str:
    if given.rpartition(":")[2] not in ("mean", "first"):
        raise ValueError(f"{given!r} should be mean or first, perhaps behind an output's name and a colon")
    return given


def _check_stream(given: str) -> str:
    if not re.fullmatch("-?[0-9]{1,2}", given.rpartition(":")[2]):
        raise ValueError(f"{given!r} should be an input and its time axis, such as input_ids:1")
    return given


def _check_arena(given: Any) -> Any:
    try:
        return given if given in (None, "least") else TypeAdapter(Size).validate_python(given)
    except ValidationError:
        raise ValueError(f"{given!r} should be least, or a size such as 200KB, 256KiB or 1.5MB") from None


def _check_fix(given: str) -> str:
    number = r" *(-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?|true|false) *"
    if not re.fullmatch(rf".+:({number}|\[{number}(,{number})*\])", given, re.DOTALL):
        raise ValueError(f"{given!r} should look like sr:16000, or scales:[0.6,1,0.8]")
    return given


PRECISIONS = ("int4_channels", "int4", "int8", "int16x8", "dynamic", "weights", "fp16", "float")


def _check_precision(given: str) -> str:
    pattern, _, precision = given.rpartition(":")
    if not pattern or precision not in PRECISIONS:
        raise ValueError(f"{given!r} should look like PATTERN:PRECISION, with one of {', '.join(PRECISIONS)}")
    return given


_BOUND = r"\s*(?:-?[0-9]{1,9})?\s*"
_ENTRY = rf"\s*(?:\.\.\.|-?[0-9]{{1,9}}|[A-Za-z_][A-Za-z0-9_]*)\s*|{_BOUND}:{_BOUND}(?::\s*(?:[1-9][0-9]{{0,8}})?\s*)?"
TAKE = re.compile(r"(?P<name>.*)\[(?P<index>[^\[\]]+)\]", re.DOTALL)


def _check_take(given: str) -> str:
    found = TAKE.fullmatch(given)
    if found is None or not all(re.fullmatch(_ENTRY, entry) for entry in found["index"].split(",")):
        raise ValueError(f"{given!r} should look like logits[:,-1:], or logits[:,position] for a position as an input")
    return given


def _lowered(given: Any) -> Any:
    """What stands before a colon is a pattern for the model's own names, and keeps its case."""
    if isinstance(given, str):
        pattern, colon, word = given.rpartition(":")
        return pattern + colon + word.lower()
    return list(map(_lowered, given)) if isinstance(given, list) else given


def _without_default(schema: dict[str, Any]) -> None:
    """The OpenAPI page sends every default, and this option is refused beside other targets."""
    schema.pop("default", None)


_OF_OUR_OWN_WORDS = (
    *("target", "devices", "pin", "npu", "gpu_backend", "shape", "input_format", "disable", "passes", "runtime"),
    *("io", "custom_ops", "format", "quantize", "prefer", "precision", "require", "pool", "arena"),
)
FILES = {
    "samples": "Real inputs to check and calibrate on: an .npz with an array for each input, or one input's .npy.",
    "profile": "A device of your own, in TOML or JSON. `target` and `devices` call it `profile`.",
    "recipe": "The `recipe` of a tuned or quantized result, or its whole JSON report. It gives the same bytes.",
}
"""The files that a request may send beside its model."""
DEFAULT_BUDGET = 200
_COMMAS = BeforeValidator(_split_commas)


class InspectOptions(Schema):
    model_config = ConfigDict(extra="forbid", defer_build=False)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: _lowered(value) if name in _OF_OUR_OWN_WORDS else value for name, value in given.items()}

    target: str = Field(default="cpu", examples=["gpu"], description="Where the model will run. See /v1/targets.")
    devices: Annotated[list[str], _COMMAS] = Field(
        default=[],
        examples=[["gpu", "cpu"]],
        max_length=8,
        description="Targets that share the model. Each op is placed on one of them, by estimated cost.",
    )
    pin: list[Annotated[str, Field(max_length=300), AfterValidator(_check_pin)]] = Field(
        default=[],
        examples=[["SOFTMAX:cpu"]],
        max_length=200,
        description="With `devices`: put ops on a device, by kind or by their result's name, with `*` and `?`.",
    )
    npu: Literal[
        "ethos-u55-32",
        "ethos-u55-64",
        "ethos-u55-128",
        "ethos-u55-256",
        "ethos-u65-256",
        "ethos-u65-512",
        "ethos-u85-128",
        "ethos-u85-256",
        "ethos-u85-512",
        "ethos-u85-1024",
        "ethos-u85-2048",
    ] = Field(
        default="ethos-u55-256",
        examples=["ethos-u85-256"],
        description="The NPU that `ethos-u` asks Vela about. By default ethos-u55-256.",
        json_schema_extra=_without_default,
    )
    gpu_backend: Literal["both", "accelerator", "classic"] = Field(
        default="both",
        examples=["classic"],
        description="What a `gpu` result must suit: LiteRT's GPU accelerator, the classic GPU delegate, or both. With "
        "both, the accelerator wins where they conflict.",
    )
    shape: list[Annotated[str, AfterValidator(_check_shape)]] = Field(
        default=[],
        examples=[["image:1x224x224x3"]],
        description="Give an input these sizes, even where the file has frozen others: `name:1x224x224x3`. A `?` "
        "leaves one free. A model's only input needs no name. For a GPU, several shapes become signatures.",
    )
    input_format: Literal["tflite", "onnx", "tfl", "stablehlo", "mhlo", "tf", "savedmodel", "graphdef"] | None = Field(
        default=None,
        examples=["stablehlo"],
        description="What the file is, if its content does not show it: a .tflite, ONNX, a dialect of MLIR, a zipped "
        "SavedModel or a frozen GraphDef.",
    )
    inputs: Annotated[list[str], _COMMAS] = Field(
        default=[],
        examples=[["features"]],
        max_length=200,
        description="Cut the model so that it starts at these tensors. An old input stays if an output still needs it.",
    )
    outputs: Annotated[list[str], _COMMAS] = Field(
        default=[],
        examples=[["embedding"]],
        max_length=200,
        description="Cut the model so that it ends at these tensors. Name an old output too, to keep it.",
    )
    fix: list[Annotated[str, Field(max_length=1000), AfterValidator(_check_fix)]] = Field(
        default=[],
        examples=[["sr:16000"]],
        max_length=50,
        description="Make an input a constant, so that the branches which it chooses fold: `sr:16000`, or "
        "`scales:[0.6,1,0.8]`.",
    )
    static: bool = Field(
        default=False, examples=[True], description="Pin all other dynamic dimensions to the sizes stored in the file."
    )
    disable: Annotated[list[str], _COMMAS] = Field(
        default=[],
        examples=[["layout", "fuse_activation"]],
        description="Rules or families to leave out. See /v1/rules.",
    )
    passes: Annotated[list[str], _COMMAS] = Field(
        default=[],
        examples=[["fold", "cleanup"]],
        max_length=200,
        description="Run these rules or families, each to its end and in this order, in place of the target's own.",
    )
    runtime: Annotated[str, AfterValidator(_check_runtime)] | None = Field(
        default=None,
        examples=["2.14"],
        description="The oldest LiteRT (TensorFlow Lite) release that must load the result: a version such as `2.14`, "
        "`keep` for what the input needs, or `latest`. By default 2.9, or what the input needs if that is newer.",
    )
    io: Annotated[list[Literal["narrow", "flatten", "state", "quantize", "nhwc", "uint8"]], _COMMAS] = Field(
        default=[],
        examples=[["narrow", "flatten"]],
        description="Change the interface where it keeps ops off an accelerator. `narrow`: int64 becomes int32. "
        "`flatten`: ranks above 4 become 4. `state`: resource variables, and the state of float LSTM, RNN and SVDF "
        "ops, become inputs and outputs. `quantize`: float inputs and outputs of an integer graph become integer. "
        "`nhwc`: images with their channels first get them last. `uint8`: images enter as pixels from 0 to 255.",
    )
    mean: Annotated[list[FiniteFloat], _COMMAS] = Field(
        default=[],
        examples=[["123.7", "116.3", "103.5"]],
        max_length=4,
        description="With `io=uint8`: the network sees (pixel - mean) / std. One number, or one for each channel. "
        "Without both, the model's metadata gives them.",
    )
    std: Annotated[list[FiniteFloat], _COMMAS] = Field(
        default=[], examples=[["58.4", "57.1", "57.4"]], max_length=4, description="With `io=uint8`: see `mean`."
    )
    pool: Annotated[str, Field(max_length=300), AfterValidator(_check_pool)] | None = Field(
        default=None,
        examples=["mean"],
        description="Make one embedding of an output's positions: their `mean` without the padding, or the `first`. "
        "Among several outputs, name one: `hidden:mean`.",
    )
    mask: str | None = Field(
        default=None,
        examples=["args_1"],
        max_length=300,
        description="With `pool=mean`: the input that is 0 at the padding. By default the one with `mask` in its name.",
    )
    normalize: bool = Field(
        default=False, examples=[True], description="Scale the output to length 1 along its last axis, after `pool`."
    )
    take: list[Annotated[str, Field(max_length=300), AfterValidator(_check_take)]] = Field(
        default=[],
        examples=[["logits[:,-1:]"]],
        max_length=200,
        description="Make an output this part of itself, indexed as in numpy, and compute no more than that needs. "
        "A name in place of an index adds an int32 input for the position.",
    )
    stream: Annotated[list[Annotated[str, Field(max_length=300), AfterValidator(_check_stream)]], _COMMAS] = Field(
        default=[],
        examples=[["input_ids:1"]],
        max_length=32,
        description="Make a causal model take a few positions at a time, with a cache: an input and its time axis. "
        "Inputs that share the axis, such as a mask, stream with it.",
    )
    chunk: Annotated[list[Annotated[int, Field(ge=1, le=1 << 20)]], _COMMAS] = Field(
        default=[],
        examples=[["1", "8"]],
        max_length=8,
        description="With `stream`: the positions in one call. Each number N gives a signature `step_N`. By default 1.",
    )
    drop: Annotated[list[str], _COMMAS] = Field(
        default=[], examples=[["hidden_states"]], description="Outputs to remove, with all that only they need."
    )
    custom_ops: Literal["keep", "builtin"] = Field(
        default="keep",
        examples=["builtin"],
        description="With `builtin`, MediaPipe's Convolution2DTransposeBias becomes a builtin op, as Flex ops do.",
    )
    strip: bool = Field(default=False, examples=[True], description="Drop the names of internal tensors.")
    unroll: bool = Field(default=False, examples=[True], description="Unroll loops that count to 64 at most.")
    reround: bool = Field(
        default=False,
        examples=[True],
        description="Fold scales into fp16 and int8 weights even if that rounds them again. This changes results "
        "about as much as storing them in that type did.",
    )


class OptimizeOptions(InspectOptions):
    format: Literal["tflite", "mlir"] | None = Field(
        default=None, examples=["mlir"], description="What comes back. By default a .tflite; from `pipeline`, MLIR."
    )
    pipeline: Annotated[list[str], _COMMAS] = Field(
        default=[],
        examples=[["hoist", "replicas"]],
        max_length=50,
        description="For tf-dialect MLIR or a GraphDef: run these TensorFlow pipelines or passes, and return MLIR.",
    )
    quantize: Literal["auto", "fp16", "weights", "dynamic", "int4", "int8", "int16x8"] | None = Field(
        default=None,
        examples=["auto"],
        description="Quantize a float model, which changes its results. `auto` chooses each layer's precision. Every "
        "mode gains from samples, and `int8` and `int16x8` need them, unless the model carries its ranges.",
    )
    max_error: float | None = Field(
        default=None,
        examples=[0.02],
        gt=0,
        le=1,
        description="With `quantize`: layers get more precision until no output, and no part of one, has a larger "
        "relative error. Without a budget, `auto` takes 0.05 and a `min_agreement` of 0.95.",
    )
    min_agreement: float | None = Field(
        default=None,
        examples=[0.95],
        gt=0,
        le=1,
        description="With `quantize`: the share of answers whose best class must stay the same.",
    )
    prefer: Literal["size", "speed"] = Field(
        default="size",
        examples=["speed"],
        description="What `quantize=auto` seeks within its budgets: the smallest model, or the fastest on the worker.",
    )
    precision: list[Annotated[str, Field(max_length=300), AfterValidator(_check_precision)]] = Field(
        default=[],
        examples=[["*/attention/*:fp16"]],
        max_length=200,
        description="With `quantize`: fix the precision of layers, by kind or by name, with `*` and `?`. It is one of "
        f"{', '.join(PRECISIONS)}.",
    )
    fp16_arithmetic: bool = Field(
        default=False,
        examples=[True],
        description="With `quantize`: let XNNPACK compute in fp16 on processors that have it, as most phones do. The "
        "report gives that error too, and the budgets hold for it.",
    )
    arena: Annotated[Literal["least"] | Annotated[Size, Field(gt=0)] | None, BeforeValidator(_check_arena)] = Field(
        default=None,
        examples=["200KB"],
        description="For `micro` and `ethos-u`: compute the largest layers in stripes, with the same results, until "
        "the arena is within this size. `least` takes the smallest that adds 15% of multiply-adds at most.",
    )
    verify: bool = Field(
        default=True,
        examples=[False],
        description="Run the model before and after on LiteRT, and drop rewrites that differ.",
    )
    tolerance: float | None = Field(
        default=None,
        examples=[0.001],
        ge=0,
        le=1,
        description="The relative error allowed. By default 1e-4; 0.005 with `reround`; 0.05 for a quantized model.",
    )
    budget: float = Field(
        default=DEFAULT_BUDGET,
        examples=[2000],
        ge=1,
        le=1e6,
        description="The work that the check may do, in billions of multiply-adds. Beyond it, a large model gets fewer "
        "inputs, and repeated blocks are compared once.",
    )
    require: Annotated[list[Literal["clean", "verified", "full"]], _COMMAS] = Field(
        default=[],
        examples=[["verified"]],
        description="Answer 422 unless: `clean`, no finding would stop you from shipping; `verified`, every rewrite "
        "was checked; `full`, the accelerator runs the whole model with right numbers, in fp16 too.",
    )
    tune: bool = Field(
        default=False,
        examples=[True],
        description="Time other forms of each layer on the worker's CPU, and keep the fastest. The file may grow to "
        "twice its size.",
    )
    benchmark: bool = Field(
        default=False,
        examples=[True],
        description="Time the model before and after for longer. Such a request never answers from the cache.",
    )

    def stating(self, names: Iterable[str]) -> Self:
        """The same options, of which only these and those that differ from their default count as set."""
        return self.model_validate(self.model_dump(exclude_defaults=True) | self.model_dump(include=set(names)))
