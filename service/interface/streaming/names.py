"""The names by which an app calls a streamed model."""

import re

from service.ir.graph import Model, Signature

START = "start"
STATE = "state_"
POSITION = STATE + "position"
CELL = STATE + "cell"
"""It begins the names of the states that the original kept in an LSTM or RNN op."""


def step_name(chunk: int) -> str:
    return f"step_{chunk}"


def steps_of(model: Model) -> dict[int, Signature]:
    """By their numbers of positions."""
    found = ((re.fullmatch("step_([1-9][0-9]*)", each.key), each) for each in model.signatures)
    return {int(match[1]): signature for match, signature in found if match}


def start_of(model: Model) -> Signature | None:
    return next((each for each in model.signatures if each.key == START), None)
