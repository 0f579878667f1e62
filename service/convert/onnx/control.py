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


def covering(first: Value, second: Value) -> Shape:
    if first.rank != second.rank:
        raise CannotBuild("a result's rank depends on the data")
    return tuple(a if a == b else dims.unknown() for a, b in zip(first.shape, second.shape, strict=True))


def _of_unequal_shapes() -> tuple[Value, Value]:
    """Two constants, which make LiteRT treat all the results of an IF or a WHILE as dynamic.

    It decides that by comparing shapes when it first prepares the op. If they happen to agree then and differ on a
    later call, it crashes.
    """
    return build.ints([0] * 2), build.ints([0] * 3)


def branch(condition: Value, first: Sequence[Value], second: Sequence[Value], since: int) -> Sequence[Value]:
    """The first results or else the second, which were made after the moment `since`."""
    count = len(first)
    if any(a.shape != b.shape and dims.may_be_equal(a.shape, b.shape) for a, b in zip(first, second, strict=True)):
        shorter, longer = _of_unequal_shapes()
        first, second = [*first, shorter], [*second, longer]
    operands = _captured([*first, *second], [], since)
    like = [Value(a.dtype, covering(a, b)) for a, b in zip(first, second, strict=True)]
    graphs = _subgraph("then", operands, first), _subgraph("else", operands, second)
    return build.several(Kind.IF, [condition, *operands], like, {}, graphs).outputs[:count]


def loop(goes_on: Body, body: Body, initial: Sequence[Value], keeps_sizes: bool = False) -> Sequence[Value]:
    """A size that a turn changes becomes dynamic, and the body is then made again.

    `keeps_sizes` says that no turn changes one, which shape inference cannot always tell.
    """
    carried, loose = [Value(value.dtype, value.shape) for value in initial], set[tuple[int, int]]()
    while True:
        since = now()
        results = body(carried)
        shapes = [covering(given, result) for given, result in zip(carried, results, strict=True)]
        changed = {
            (slot, axis)
            for slot, shape in enumerate(shapes)
            for axis, dim in enumerate(carried[slot].shape)
            if dim != shape[axis] and isinstance(dim, int)
        }
        if changed <= loose:
            break
        carried, loose = [Value(a.dtype, shape) for a, shape in zip(carried, shapes, strict=True)], loose | changed
    going, count = goes_on(carried), len(initial)
    if not keeps_sizes and any(given.shape != result.shape for given, result in zip(carried, results, strict=True)):
        shorter, longer = _of_unequal_shapes()
        initial, results = [*initial, shorter], [*results, longer]
        shapes.append(covering(shorter, longer))
        carried.append(Value(shorter.dtype, shapes[-1]))
    outside = _captured([*going, *results], carried, since)
    inputs = [*carried, *outside]
    graphs = _subgraph("condition", inputs, going), _subgraph("body", inputs, [*results, *outside])
    like = [*(Value(value.dtype, shape) for value, shape in zip(carried, shapes, strict=True)), *outside]
    return build.several(Kind.WHILE, [*initial, *outside], like, {}, graphs).outputs[:count]
