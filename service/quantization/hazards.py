"""The tensors that a single scale cannot hold. Ops that read or write one stay float."""

from collections.abc import Iterator, Mapping
from enum import StrEnum

from service.analysis.matching import squared
from service.ir.graph import Graph, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.quantization import ranges
from service.quantization.carried import Ranges
from service.quantization.spread import Spread

# A step of this share of a tensor's usual size adds an error of 5%.
_COARSEST = 0.17
# A step of this size changes a probability by up to 13%.
_COARSEST_LOGIT = 0.25
# Without samples, a tensor's usual size is taken to be this share of its range.
_USUAL_SHARE = 1 / 8
_TOWARDS_THE_SQUARE = (Kind.ADD, Kind.MUL, Kind.MAXIMUM, Kind.MEAN, Kind.SUM, Trait.RESHAPES)
_LONGEST_NORM = 6


class Hazard(StrEnum):
    NORM = "are inside a norm"
    MASK = "hold a mask"
    PARTS = "join parts of different ranges"
    OUTLIERS = "have outliers"


def of_graph(graph: Graph, known: Ranges, spreads: Mapping[int, Spread], dtype: DType) -> dict[Value, Hazard]:
    def is_lost(value: Value, within: Value, coarsest: float) -> bool:
        if value not in known or within not in known:
            return False
        spread = spreads.get(value.id)
        usual = spread.usual_size if spread else (known[value][1] - known[value][0]) * _USUAL_SHARE
        return ranges.step(known[within], dtype) > coarsest * usual

    found = {value: Hazard.OUTLIERS for value in graph.values() if is_lost(value, value, _COARSEST)}
    for op in (op for op in graph.schedule() if op.plain):
        if op.kind in ranges.JOINS and any(is_lost(value, op.output, _COARSEST) for value in op.inputs):
            found[op.output] = Hazard.PARTS
        elif op.kind in (Kind.ADD, Kind.SUB) and any(is_lost(value, op.output, 1) for value in op.inputs):
            found.setdefault(op.output, Hazard.MASK)
        elif op.kind is Kind.SOFTMAX and op.input in known and ranges.step(known[op.input], dtype) > _COARSEST_LOGIT:
            found[op.input] = Hazard.MASK
        elif op.kind in (Kind.RSQRT, Kind.SQRT):
            found |= dict.fromkeys(_inside_the_norm(op), Hazard.NORM)
    return found


def _inside_the_norm(root: Op) -> Iterator[Value]:
    """The tensors from the mean to this root. A variance has twice the range in bits, and its epsilon is tiny."""
    value = root.input
    yield from (root.output, value)
    for _ in range(_LONGEST_NORM):
        if difference := value.made_by(Kind.SQUARED_DIFFERENCE):
            yield from (each for each in difference.inputs if each.made_by(Kind.MEAN))
            return
        if (source := squared(value)) is not None:
            if (centring := source.made_by(Kind.SUB)) and centring.inputs[1].made_by(Kind.MEAN):
                yield from (source, centring.inputs[1])
            return
        step = value.made_by(*_TOWARDS_THE_SQUARE)
        computed = [each for each in step.data_inputs if each.buffer is None] if step else []
        if len(computed) != 1:
            return
        yield (value := computed[0])
