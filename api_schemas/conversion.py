from pydantic import Field

from api_schemas._base import Schema


class Conversion(Schema):
    """How a graph that was not a .tflite model came in."""

    sentence: str
    input_format: str
    tool: str
    compared: bool = Field(description="Whether results were compared with those of the source's own framework.")
    largest_error: float | None = None
    tolerance: float | None = None
    notes: list[str] = Field(default=[], description="In what the result is narrower than your model.")
    gap: str | None = Field(
        default=None,
        description="An unusual input that the framework takes, and that the result fails on or gets wrong.",
    )
    empty_input: str | None = Field(default=None, description="The same for an input without elements.")
