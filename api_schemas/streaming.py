from pydantic import Field

from api_schemas._base import Schema


class StreamStep(Schema):
    signature: str = Field(examples=["step_8"])
    positions: int
    ms: float | None = Field(default=None, description="One call on the worker's CPU, if it was timed.")


class StreamState(Schema):
    name: str = Field(examples=["state_cache_0"])
    type: str = Field(examples=["float32[12,64,64]"])
    bytes: int
    from_start: bool = Field(description="Whether the signature `start` gives it for the first step.")


class Stream(Schema):
    """How an app calls a streamed model."""

    steps: list[StreamStep]
    inputs: list[str] = Field(description="What each step takes beside the states.")
    outputs: list[str]
    start_inputs: list[str] | None = Field(description="What `start` takes, if the model has that signature.")
    states: list[StreamState]
    state_bytes: int
    longest: int | None = Field(description="The most positions in one sequence, if there is a limit.")
    original_ms: float | None = Field(default=None, description="One call of your model, on a whole sequence.")
    sentence: str
