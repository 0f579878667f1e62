"""Branches and loops from Python functions. What a function reads from outside becomes an operand of the op."""

from collections.abc import Callable, Sequence

from service.analysis.subgraphs import Copier, assembled, blank
from service.convert.onnx.emit import build, now
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.dims import Shape
from service.ir.graph import ABSENT, Graph, Value
from service.ir.kinds import Kind

Body = Callable[[list[Value]], Sequence[Value]]


def _captured(results: Sequence[Value], own: Sequence[Value], since: int) -> list[Value]:
    """The computed tensors behind these results that were there before the moment `since`."""
    found, seen, outside = list(results), {*own, ABSENT}, []
    for value in (value for value in found if value not in seen):
        seen.add(value)
        if value.producer and (value.producer.position > since or value.is_weight):
            found += value.producer.inputs
        elif value.buffer is None:
            outside.append(value)
    return outside


def with_own_tensors(results: Sequence[Value]) -> list[Value]:
    """Each result as a tensor that is no input and no other result."""
    found: list[Value] = []
    for value in results:
        is_own = value.producer is not None and value not in found
        found.append(value if is_own else blank(value) if value.buffer is not None else build.copied(value))
    return found


def _subgraph(name: str, inputs: Sequence[Value], results: Sequence[Value]) -> Graph:
    stand_ins = {value: blank(value) for value in inputs}
    copies = list(map(Copier(stand_ins), results))
    # A loop hands on what it does not change without a copy.
    is_handed_on = [name == "body" and stand_ins[given] is copy for given, copy in zip(inputs, copies, strict=False)]
    own = with_own_tensors(copies)
    outputs = [copies[at] if is_handed_on[at : at + 1] == [True] else value for at, value in enumerate(own)]
    return assembled(Graph(name), stand_ins.values(), outputs)


def _covering(first: Value, second: Value) -> Shape:
    if first.rank != second.rank:
        raise CannotBuild("a result's rank depends on the data")
    return tuple(a if a == b else dims.unknown() for a, b in zip(first.shape, second.shape, strict=True))


def branch(condition: Value, yes: Body, no: Body) -> Sequence[Value]:
    if condition.data is not None:
        return (yes if condition.data.item() else no)([])
    since = now()
    first, second = yes([]), no([])
    operands = _captured([*first, *second], [], since)
    like = [Value(a.dtype, _covering(a, b)) for a, b in zip(first, second, strict=True)]
    graphs = _subgraph("then", operands, first), _subgraph("else", operands, second)
    return build.several(Kind.IF, [condition, *operands], like, {}, graphs).outputs


def loop(goes_on: Body, body: Body, initial: Sequence[Value]) -> Sequence[Value]:
    """A size that a turn changes becomes dynamic, and the body is then made again."""
    carried, loose = [Value(value.dtype, value.shape) for value in initial], set[tuple[int, int]]()
    while True:
        since = now()
        results = body(carried)
        covering = [_covering(given, result) for given, result in zip(carried, results, strict=True)]
        changed = {
            (slot, axis)
            for slot, shape in enumerate(covering)
            for axis, dim in enumerate(carried[slot].shape)
            if dim != shape[axis] and isinstance(dim, int)
        }
        if changed <= loose:
            break
        carried, loose = [Value(a.dtype, shape) for a, shape in zip(carried, covering, strict=True)], loose | changed
    going = goes_on(carried)
    outside = _captured([*going, *results], carried, since)
    inputs = [*carried, *outside]
    graphs = _subgraph("condition", inputs, going), _subgraph("body", inputs, [*results, *outside])
    like = [*(Value(value.dtype, shape) for value, shape in zip(carried, covering, strict=True)), *outside]
    return build.several(Kind.WHILE, [*initial, *outside], like, {}, graphs).outputs[: len(initial)]
