from pydantic import Field

from api_schemas._base import Schema
from api_schemas.tuning import TuningRecipe


class LayerError(Schema):
    kind: str
    name: str = Field(description="A short name that no other layer has. The option `precision` takes it.")
    error: float = Field(description="An estimate of the outputs' error, if this layer alone is rounded.")
    kept_float: bool = Field(description="Whether it got more precision than the mode's, to meet a budget.")
    precision: str = Field(default="", description="What it has in the result.")


class OutputMeasure(Schema):
    """How an output, or a part that it is concatenated from, differs from the float model's."""

    output: str
    part: str = Field(description="Empty for the whole output.", examples=["[:,:,4:84]"])
    error: float = Field(description="The relative error. For indices, the share that differs.")
    error_bound: float | None = Field(
        default=None, description="With 95% confidence, the error on more such inputs is no larger. One run gives none."
    )
    cosine: float | None
    agreement: float | None = Field(description="For scores, the share of answers with the same best class.")
    agreement_bound: float | None = Field(default=None, description="With 95% confidence, it is no smaller.")
    answers: int = Field(description="How many rows of scores, or indices, `agreement` rests on.")
    kl_divergence: float | None = Field(description="For scores: the mean, in nats.")
    fp16_arithmetic: bool = Field(description="Whether XNNPACK computed in fp16 for this measure.")


class Alternative(Schema):
    """A model that `quantize=auto` built and measured."""

    bytes: int
    speedup: float | None = Field(description="Over the caller's model, on the worker's CPU.")
    error: float = Field(description="The worst part's, on the same inputs as the result's.")
    agreement: float | None
    precisions: dict[str, int] = Field(description="How many layers have each precision.")
    oldest_runtime: str
    is_result: bool
    recipe: TuningRecipe = Field(description="Send it with the same model and samples, to get this one.")


class Quantization(Schema):
    sentence: str
    mode: str
    calibration_samples: int = Field(description="Those that set ranges, fitted the rounding or chose precisions.")
    test_samples: int = Field(description="Held out from all that. 0 if the errors are on made-up inputs.")
    carried_ranges: int = Field(description="Tensors whose range the model itself gave.")
    measures: list[OutputMeasure] = Field(default=[], description="For each output, and each of its parts.")
    quantized_layers: int
    kept_float: int = Field(description="How many layers got more precision than the mode's, to meet a budget.")
    precisions: dict[str, int] = Field(default={}, description="How many layers have each precision.")
    notes: list[str] = Field(default=[], description="What one scale cannot hold, and what was done about it.")
    layers: list[LayerError] = Field(description="Those that cause most error, the worst first.")
    alternatives: list[Alternative] = Field(default=[], description="With `auto`. The smallest comes first.")
