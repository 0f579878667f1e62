from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from api_schemas._base import Schema
from api_schemas.accelerator import AcceleratorReport
from api_schemas.arena import Arena
from api_schemas.conversion import Conversion
from api_schemas.diff import Diff, TensorInfo
from api_schemas.finding import Finding, Grade
from api_schemas.layers import LayerTime
from api_schemas.measurement import Measurement
from api_schemas.options import OptimizeOptions
from api_schemas.placement import Placement
from api_schemas.quantization import Quantization
from api_schemas.streaming import Stream
from api_schemas.tuning import TuningRecipe


class FileInfo(Schema):
    sha256: str
    bytes: int


class Member(Schema):
    """A model in a bundle."""

    name: str
    input: FileInfo
    model: FileInfo
    first_subgraph: int = Field(description="The number that its main graph has in this report.")


class DroppedRewrite(Schema):
    rule: str
    ops: list[str] = Field(description="The kinds of the ops that it would have removed.")
    reason: str


class Verification(Schema):
    status: Literal["verified", "partial", "unchecked", "skipped", "unchanged"] = Field(
        description="Whether all, some or none of the rewrites were checked; at best `partial` if an output is too "
        "noisy to tell; `skipped` with verify=false; `unchanged` when the input came back as it was."
    )
    runtime: str = ""
    checked: list[str] = Field(default=[], description="What was run and compared.")
    not_checked: list[str] = Field(default=[], description="What could not be, and why.")
    unchecked_rewrites: int = 0
    largest_error: float | None = Field(
        default=None,
        description="The largest relative error of any output, apart from that of quantizing. Null if none could "
        "have shown an error.",
    )
    tolerance: float | None = None
    kernel_noise: float | None = Field(
        default=None,
        description="If the largest error is over the tolerance: what LiteRT's own kernels differ by there, on the "
        "original; for a large model, what a rounding of its inputs changes. Three times that is allowed.",
    )
    used_samples: bool = Field(default=False, description="Whether any comparison ran on the caller's samples.")
    dropped: list[DroppedRewrite] = Field(default=[], description="Rewrites that changed results, and were left out.")


class Latency(Schema):
    before_ms: float
    after_ms: float
    baseline: str = Field(
        default="",
        description="For a converted model, how `before_ms` was run: your file on its own runtime if the worker has "
        "that, and else its conversion before any rewrite.",
        examples=["on ONNX Runtime", "as first converted"],
    )
    is_same_work: bool = Field(
        default=True, description="False if the result takes other sizes, or computes more or less than your model."
    )
    method: str
    noise: float | None = Field(default=None, description="The share by which groups of runs of one model differed.")
    processor: str = ""
    sentence: str = Field(default="", examples=["1.3x faster: 13 ms before and 10 ms after, give or take 1%, on …"])


class Hint(Schema):
    option: str = Field(examples=["runtime=2.15.0"])
    rewrites: dict[str, int] = Field(description="The rules that it would let fire, and how often.")
    sentence: str


def _known_options(given: Any) -> Any:
    """A later server reports options that this release does not have, and its results must still open."""
    if isinstance(given, dict):
        return {name: value for name, value in given.items() if name in OptimizeOptions.model_fields}
    return given


class Result(Schema):
    key: str = Field(description="Its name under /v1/results. Empty for a run without a server.")
    version: str = Field(description="The graphopt release that made it.")
    options: Annotated[OptimizeOptions, BeforeValidator(_known_options)]
    input: FileInfo
    files: dict[str, FileInfo] = Field(default={}, description="The samples, profile and recipe that were sent.")
    model: FileInfo
    format: Literal["tflite", "mlir", "task"] = Field(default="tflite", description="That of `model`.")
    members: list[Member] = Field(default=[], description="For a bundle. The rest of the report is about all of them.")
    conversion: Conversion | None = Field(default=None, description="If the input was not a .tflite model.")
    pinned: list[TensorInfo] = Field(description="Inputs whose dynamic dimensions were fixed.")
    interface_changes: list[str] = Field(
        default=[], description="What `io`, `take` and `drop` changed, which the app must follow."
    )
    verification: Verification
    accelerator: AcceleratorReport | None = Field(default=None, description="For every target but `cpu`.")
    placement: Placement | None = Field(default=None, description="With `devices`.")
    arena: Arena | None = Field(default=None, description="For `micro` and `ethos-u`, if their runtime was asked.")
    stream: Stream | None = Field(default=None, description="With `stream`: how the app calls the result.")
    quantization: Quantization | None = Field(default=None, description="With `quantize`.")
    grade: Grade | None = Field(
        default=None,
        description="The severity of the gravest finding, or `ok`. `require=clean` passes `ok` and `notice`. A "
        "server of this release always gives one.",
    )
    findings: list[Finding] = Field(default=[], description="What to know before shipping, the gravest first.")
    cautions: list[str] = Field(default=[], description="The findings that could stop you from shipping, as text.")
    warnings: list[str] = Field(description="Lesser remarks, such as defects that the input already had.")
    hints: list[Hint] = Field(default=[], description="Gains that an option would unlock.")
    latency: Latency | None = Field(
        default=None, description="On the worker's CPU, if the check ran the whole model or with benchmark=true."
    )
    tuning: Latency | None = Field(default=None, description="If `tune` kept anything: without and with that.")
    layer_times: list[LayerTime] = Field(default=[], description="The result's, with `latency`. The slowest first.")
    measurements: list[Measurement] = Field(
        default=[], description="What devices reported, newest first. Only GET /v1/results/{key} fills it."
    )
    recipe: TuningRecipe | None = Field(default=None, description="With `tune` or `quantize`.")
    reproducible: bool = Field(description="False if a time or memory limit shaped it. Such a result is not cached.")
    seconds: float
    diff: Diff


class Share(Schema):
    key: str = Field(description="The result's.")
    token: str | None = Field(
        description="Where results are private. Send it as a key. It works until the key that asked for it is removed."
    )
