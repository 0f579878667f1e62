"""Reading the option `shape` against a graph: which frozen sizes are to change, and to what."""

from dataclasses import dataclass, field

from service.analysis.factors import InputAxis
from service.errors import InvalidOption
from service.interface.pin import Shapes, given_shapes, named_inputs
from service.ir import dims
from service.ir.dims import Dim
from service.ir.graph import Graph, Model, Value
from service.ir.text import printable


@dataclass
class Wanted:
    sizes: dict[InputAxis, Dim] = field(default_factory=dict)
    batch: Dim = 1
    """The new size of a first axis that is 1."""
    named: list[Value] = field(default_factory=list)
    """The inputs that `shape` names. They take no size from others."""
    batched: list[Value] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.sizes or self.batched)


def wanted_of(model: Model, graph: Graph, shapes: Shapes) -> Wanted:
    """The batch is also that of every input which is not named and starts with an axis of size 1."""
    inputs, wanted = named_inputs(model), Wanted()
    batches: dict[int | None, Value] = {}
    for value, sizes in given_shapes(inputs, shapes).items():
        if value not in graph.inputs or not value.ranked:
            continue
        wanted.named.append(value)
        for at, (old, size) in enumerate(zip(value.shape, sizes, strict=True)):
            if not isinstance(old, int) or old == size:
                continue
            if old > 1:
                wanted.sizes[InputAxis(value, at)] = size or dims.unknown(old)
            elif at == 0 and old == 1:
                batches[size] = value
                wanted.batched.append(value)
            else:
                raise InvalidOption(
                    f"shape cannot change axis {at} of the input {printable(inputs[value][0])!r}. Its size is {old}, "
                    "and an exporter leaves no trace of such an axis. Export the model with a larger one."
                )
    if len(batches) > 1:
        raise InvalidOption("shape gives the inputs batches of different sizes. Give them one.")
    for size in batches:
        wanted.batch = size or dims.unknown()
        wanted.batched += [
            each for each in graph.inputs if each.rank > 1 and each.shape[0] == 1 and each not in wanted.named
        ]
    return wanted
