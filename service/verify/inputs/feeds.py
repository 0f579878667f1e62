"""The one maker of inputs: the caller's samples, and seeded arrays that suit each input tensor."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from service.interface.change import Samples
from service.interface.forms import in_form
from service.ir.graph import Model, Value
from service.ir.table import RANDOM
from service.ir.types import Array, DType
from service.runtimes.protocol import Call
from service.verify import noise
from service.verify.inputs.seeded import SeededInput, Style

_MAX_INPUT_BYTES = 512 << 20


@dataclass(frozen=True)
class Feed:
    """A way to fill all inputs for one run of each signature."""

    style: Style = Style.NORMAL
    sample: int | None = None
    """The index of the caller's sample. An input that has no samples is filled in `style`."""
    grown: bool = False
    """Whether dynamic dimensions are larger than the sizes stored in the file."""
    seed: int = 0
    """Feeds that differ only in this have other numbers in the same style."""
    shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict, hash=False)
    """Other shapes for some inputs, by id."""


@dataclass(frozen=True)
class Inputs:
    """It makes the same arrays for a model, for its rewritten versions, and for regions of either.

    A tensor keeps its id through rewrites, so arrays are made for the original's tensor of that id.
    """

    original: Model
    samples: Samples = field(default_factory=dict)

    @property
    def sample_feeds(self) -> list[Feed]:
        return [Feed(sample=index) for index in range(max(map(len, self.samples.values()), default=0))]

    def suited_feeds(self, styles: Iterable[Style]) -> list[Feed]:
        """A feed for each of these styles that suits an input of the original."""
        seeded = [self._seeded[value.id] for graph in self.original.entries() for value in graph.inputs]
        return [Feed(style) for style in styles if any(each.suits(style) for each in seeded)]

    def array(self, value: Value, feed: Feed) -> Array:
        if feed.sample is not None and (given := self.samples.get(value.id)):
            return given[feed.sample % len(given)]
        seeded = self._seeded.get(value.id) or SeededInput(value)
        return seeded.array(feed.style, feed.shapes.get(value.id) or seeded.shape(feed.grown), feed.seed)

    def calls(self, model: Model, feeds: Iterable[Feed], by_signature: bool = False) -> list[Call]:
        """One call of each entry point for each feed. The main graph is called by position unless `by_signature`."""
        main = model.graphs[0]
        by_position = not (by_signature and model.signatures)
        signatures = [each for each in model.signatures if not (by_position and each.graph is main)]
        calls = []
        for feed in feeds:
            calls += [Call([self.array(value, feed) for value in main.inputs])] if by_position else []
            calls += [Call.of(each, [self.array(value, feed) for _, value in each.inputs]) for each in signatures]
        return calls

    @cached_property
    def _seeded(self) -> dict[int, SeededInput]:
        return {value.id: SeededInput(value) for graph in self.original.graphs for value in graph.values()}


def translated(call: Call, source: Model, destination: Model) -> Call:
    """A call of `source` as a call of `destination`, whose inputs may be fewer, or differ in type or rank."""
    sides = zip(call.inputs, call.input_values(source), call.input_values(destination), strict=False)
    arrays = [in_form(array, old, new) for array, old, new in sides]
    signature = call.signature_in(destination)
    return Call.of(signature, arrays) if signature else Call(arrays)


def can_feed(value: Value) -> bool:
    return value.dtype.numpy is not None or value.dtype is DType.STRING


def can_feed_all(values: Collection[Value]) -> bool:
    return all(map(can_feed, values)) and sum(value.nbytes for value in values) <= _MAX_INPUT_BYTES


def why_not_fed(model: Model) -> str | None:
    """The reason why no inputs can be made for the model, if there is one."""
    if can_feed_all([value for graph in model.entries() for value in graph.inputs]):
        return None
    return "its inputs are too large, or of a type that cannot be made up"


def why_not_compared(model: Model, fixes_noise: bool = True) -> str | None:
    """The reason why the outputs of two runs of the model cannot be compared, if there is one.

    A harness fixes the noise of the usual random ops. Another framework or a device does not.
    """
    drawing = (op for op in model.ops() if op.kind in RANDOM and not (fixes_noise and noise.can_stand_in_for(op)))
    return "it draws random numbers" if any(drawing) else why_not_fed(model)
