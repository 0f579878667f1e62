from pydantic import Field

from api_schemas._base import Schema


class LayerError(Schema):
    kind: str
    name: str = Field(description="Its result's.")
    error: float = Field(description="The largest error of any output, if this layer alone is rounded.")
    kept_float: bool


class Quantization(Schema):
    sentence: str
    mode: str
    calibration_samples: int
    test_samples: int = Field(description="Held out from calibration. 0 if the errors are on seeded inputs.")
    carried_ranges: int = Field(description="Tensors whose range the model itself gave.")
    errors: dict[str, float] = Field(
        description="For each output: the mean relative error against the float model; for indices, the share that "
        "differs."
    )
    quantized_layers: int
    kept_float: int = Field(description="How many layers stay float for `max_error`.")
    layers: list[LayerError] = Field(description="Those that cause most error, the worst first.")
