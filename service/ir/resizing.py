"""The dimensions of its inputs that an app can resize, whether or not the file declares them as dynamic.

Every dimension starts as a symbol, and each op that needs two sizes to be equal narrows the symbols behind them. While
those that are left count as dynamic, every rewrite holds at every size that the original takes.

Sizes whose product or sum is fixed, such as the height and width before a flattening, each count as fixed.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from service.ir import dims, shapes
from service.ir.dims import Dim, Shape, Symbol
from service.ir.graph import ABSENT, Model, Op, Value
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.table import Trait

_Pairs = Iterator[tuple[Dim, Dim]]
_SIZES = range(2**31)
_TAKE_ANY_INDICES = (Kind.GATHER, Kind.GATHER_ND, Kind.EMBEDDING_LOOKUP, Kind.ONE_HOT, Kind.DYNAMIC_UPDATE_SLICE)


def assume_any_sizes(model: Model) -> None:
    """Make each dimension of the inputs dynamic, as far as nothing in the graph fixes it."""
    inputs = [value for graph in model.entries() for value in graph.inputs if value.ranked and value.buffer is None]
    axes = {value: [_Axis(dim) if isinstance(dim, int) and dim else dim for dim in value.shape] for value in inputs}
    sound = [op for op in model.ops() if not op.defect]
    while True:
        solver = _Solver()
        model.assumed = {value: tuple(map(solver.dim_of, each)) for value, each in axes.items()}
        infer(model)
        for op in sound:
            for pair in _as_stored(op.inputs) if op.defect else _equal_sizes(op):
                solver.require_equal(*pair)
            op.defect = ""
        if not solver.has_narrowed:
            return


def assume_declared_sizes(model: Model) -> None:
    """Give every tensor the sizes that the file declares again."""
    if model.assumed:
        model.assumed = {}
        infer(model)


@dataclass(eq=False)
class _Axis:
    """One that the file declares as fixed, with the sizes that it can have."""

    stored: int
    least: int = 1
    most: int = _SIZES[-1]
    same_as: "_Axis | None" = None


@dataclass
class _Solver:
    """Narrows the axes by what one pass of inference shows."""

    has_narrowed: bool = False
    _dims: dict[_Axis, Dim] = field(default_factory=dict)
    _axes: dict[Symbol, _Axis] = field(default_factory=dict)
    _held: set[Symbol] = field(default_factory=set)

    def dim_of(self, axis: _Axis | Dim) -> Dim:
        if not isinstance(axis, _Axis):
            return axis
        while axis.same_as is not None:
            axis = axis.same_as
        if axis.least == axis.most:
            return axis.stored
        if axis not in self._dims:
            self._dims[axis] = dim = dims.unknown(axis.stored, limits=(axis.least, axis.most))
            self._axes[dim.symbols[0]] = axis
        return self._dims[axis]

    def require_equal(self, a: Dim, b: Dim) -> None:
        if a == b or dims.example([a]) != dims.example([b]):
            return
        left, right = dims.own_symbols(a, b), dims.own_symbols(b, a)
        if not left or not right:
            self._hold(left + right)
        elif len(left) == len(right) == 1:
            self._tie(self._axes.get(left[0]), self._axes.get(right[0]))

    def _hold(self, symbols: Iterable[Symbol]) -> None:
        """Keep each of these at its stored size."""
        pending = list(symbols)
        while pending:
            symbol = pending.pop()
            if symbol in self._held:
                continue
            self._held.add(symbol)
            least = most = symbol.examples[0]
            while symbol.rising:
                least = bisect_left(_SIZES, least, key=symbol.rising)
                most = bisect_right(_SIZES, most, key=symbol.rising) - 1
                (symbol,) = symbol.sources
            if symbol in self._axes:
                self._limit(self._axes[symbol], least, most)
            else:
                pending += symbol.sources

    def _limit(self, axis: _Axis, least: int, most: int) -> None:
        self.has_narrowed |= least > axis.least or most < axis.most
        axis.least, axis.most = max(axis.least, least), min(axis.most, most)

    def _tie(self, a: _Axis | None, b: _Axis | None) -> None:
        if a and b and a.stored == b.stored and a.same_as is b.same_as is None:
            self._limit(a, b.least, b.most)
            b.same_as, self.has_narrowed = a, True


def _as_stored(values: Iterable[Value]) -> _Pairs:
    for value in values:
        yield from zip(value.shape, dims.example(value.shape), strict=True)


def _last_as_stored(value: Value) -> _Pairs:
    return zip(value.shape[-1:], dims.example(value.shape[-1:]), strict=True)


def _broadcast(operands: Iterable[Shape]) -> _Pairs:
    """Shrinking an axis to 1 so that it broadcasts does not count as resizing."""
    seen: dict[int, Dim] = {}
    for shape in operands:
        for back, size in enumerate(reversed(shape)):
            if dims.example([size]) != (1,):
                yield seen.setdefault(back, size), size


def _equal_sizes(op: Op) -> _Pairs:
    """The pairs of sizes that must be equal for the op to run."""
    if op.kind in (Kind.IF, Kind.WHILE):
        yield from _as_stored(op.inputs[:1] if op.kind is Kind.IF else op.graphs[0].outputs)
    if not op.plain or op.spec.shape is None:
        return
    kind, source, result = op.kind, op.input.shape, op.output.shape
    if op.has(Trait.ELEMENTWISE) or kind in (Kind.ADD_N, Kind.ATAN2, Kind.SELECT):
        yield from _broadcast(value.shape for value in (op.data_inputs if kind is Kind.SELECT else op.inputs))
        return
    if kind is Kind.FULLY_CONNECTED and op.optional(2) is None:
        yield from _last_as_stored(op.inputs[1])
    elif kind not in _TAKE_ANY_INDICES:
        yield from _as_stored(value for value in op.inputs if value is not ABSENT and value not in op.data_inputs)
    if op.has(Trait.RESHAPES):
        yield dims.product(source), dims.product(result)
    elif kind is Kind.BROADCAST_TO:
        yield from _broadcast([source, result])
    elif kind is Kind.TRANSPOSE_CONV:
        yield from _as_stored([op.input]) if op.output.is_static else [(source[-1], op.inputs[1].shape[-1])]
    elif op.has(Trait.LINEAR):
        yield from _last_as_stored(op.input)
    elif kind is Kind.BATCH_MATMUL:
        other = op.inputs[1].shape
        yield source[-2 if op.options["adj_x"] else -1], other[-1 if op.options["adj_y"] else -2]
        yield from _broadcast([source[:-2], other[:-2]])
    elif kind is Kind.PACK:
        yield from (pair for value in op.inputs for pair in zip(source, value.shape, strict=True))
    elif kind is Kind.CONCATENATION:
        first, *others = (shapes.spliced(value.shape, op.axis) for value in op.inputs)
        yield from (pair for other in others for pair in zip(first, other, strict=True))
    elif kind is Kind.SPACE_TO_BATCH_ND and op.inputs[2].data is not None:
        block = shapes.numbers(op.inputs[1])
        for axis, (step, margins) in enumerate(zip(block, shapes.pairs(op.inputs[2], len(block)), strict=True), 1):
            yield source[axis] + sum(margins), result[axis] * step
    elif kind is Kind.UNPACK:
        yield source[op.axis], len(op.outputs)
    elif kind is Kind.SPLIT_V:
        yield source[op.axis], sum(value.shape[op.axis] for value in op.outputs)
