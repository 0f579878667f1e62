"""What a change of interface tells the app and the check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from service.ir.graph import Model, Value
from service.ir.origin import Origin
from service.ir.text import printable, type_text
from service.ir.types import Array

Tensors = dict[int, Array]
"""The inputs or the outputs of one call, by id. A tensor keeps its id through a change."""
Run = Callable[[int, Tensors], Tensors]
"""A loaded model. It takes the id of the graph to run."""
Wrap = Callable[[Run], Run]
Samples = dict[int, list[Array]]
"""The caller's samples of each input, by the input's id."""


def unchanged(run: Run) -> Run:
    return run


@dataclass(frozen=True)
class Adapter:
    """One way to call the old model and the new alike. Both take the new one's calls, and give its outputs."""

    how: str = "through the old interface and the new"
    """It follows the inputs, in the report."""
    old: Wrap = unchanged
    new: Wrap = unchanged
    takes_old_calls: bool = False
    """Both take the old one's calls instead, and give its outputs."""
    shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """Other shapes for the inputs of those calls, by id."""
    measured_as: Mapping[int, Value | None] = field(default_factory=dict)
    """The outputs that both give in another form, by id. None is for one that only one of them has."""
    control: "Adapter | None" = None
    """It pads otherwise. An output that this changes is not compared, since the padding reaches it."""
    needs_true_masks: bool = False
    """The two agree only where a mask is ones followed by zeros."""
    stand_ins: tuple[Model | None, Model | None] = (None, None)
    """Models that are run in place of the old one and of the new one."""


@dataclass(frozen=True)
class Change:
    sentences: Sequence[str]
    """Each is one thing that the app must now do otherwise."""
    adapters: Sequence[Adapter] = (Adapter(),)
    fallbacks: Callable[[], Sequence[Adapter]] = tuple
    """It gives those to use if the adapters let nothing be compared."""
    origins: Mapping[int, Origin] = field(default_factory=dict)
    """The inputs and outputs whose axes were cut or rearranged, by id. The model's metadata follows these."""
    samples: Callable[[Samples], Samples] | None = None
    """It makes samples of the old inputs into samples of the new."""
    keeps_samples: bool = True
    """False if no sample is an input of the new model. The check of this change is then the last to use them."""
    is_same_work: bool = True
    """False if the two models' times say nothing of each other's quality, as when one takes a larger batch."""
    longest_sequence: int | None = None
    """The most positions that a streamed model takes, if there is a limit."""


def retyped(side: str, name: str, old: Value, new: Value) -> str:
    return f"{side} {printable(name)!r} is {type_text(new)}, and was {type_text(old)}."
