"""The sizes at which kernels fail if they are 0, as after a detection that found nothing."""

from collections.abc import Collection, Iterable, Iterator

from service.ir import dims
from service.ir.dims import Dim, Dynamic, Shape, Symbol
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait


def newly_failing(added: Collection[Op], existing: Collection[Op]) -> Op | None:
    """An added op that fails on an empty tensor at sizes where all the existing ops run."""
    for delegated in (False, True):
        at_risk = [(op, size) for op in added for size in _needed(op, delegated) if dims.may_be_zero(size)]
        if not at_risk:
            continue
        nonzero = set(_nonzero(size for op in existing for size in _needed(op, delegated)))
        for op, size in at_risk:
            if isinstance(size, Dynamic) and dims.may_be_zero(size, nonzero):
                return op
    return None


def _needed(op: Op, delegated: bool) -> Shape:
    """The sizes that must not be 0, for LiteRT's plain kernel or for XNNPACK's."""
    if not op.plain:
        return ()
    if op.kind is Kind.UNPACK:
        return op.input.shape
    if op.kind in (Kind.SOFTMAX, Kind.LOG_SOFTMAX):
        return op.input.shape[-1:]
    if delegated and (op.has(Trait.WINDOWED) or op.kind in (Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH)):
        return op.input.shape
    return op.input.shape[1:] if op.kind in (Kind.CONV_2D, Kind.CONV_3D) else ()


def _nonzero(sizes: Iterable[Dim]) -> Iterator[Symbol]:
    """The symbols that cannot be 0 if none of these sizes is."""
    for symbol in {symbol for size in sizes if isinstance(size, Dynamic) for symbol in size.symbols}:
        yield symbol
        while symbol.rising and symbol.rising(0) < 1:
            (symbol,) = symbol.sources
            yield symbol
