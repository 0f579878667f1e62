"""The sizes at which kernels fail if they are 0, as after a detection that found nothing."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from service.ir import dims
from service.ir.dims import Dim, Dynamic, Shape, Symbol
from service.ir.graph import Op
from service.ir.kinds import Kind
from service.ir.table import Trait


def newly_failing(added: Collection[Op], *existing: Collection[Op]) -> Op | None:
    """An added op that fails on an empty tensor at sizes where all the existing ops run. Name the nearest first."""
    for delegated in (False, True):
        sizes = ((op, size) for op in added for size in _needed(op, delegated) if isinstance(size, Dynamic))
        at_risk = [(op, size) for op, size in sizes if dims.may_be_zero(size)]
        nonzero: set[Symbol] = set()
        for op in chain(*existing):
            if not at_risk:
                break
            nonzero.update(_nonzero(_needed(op, delegated)))
            at_risk = [(risky, size) for risky, size in at_risk if dims.may_be_zero(size, nonzero)]
        if at_risk:
            return at_risk[0][0]
    return None


def _needed(op: Op, delegated: bool) -> Shape:
    """The sizes that must not be 0, for LiteRT's plain kernel or for XNNPACK's."""
    if not op.plain:
        return ()
    match op.kind:
        case Kind.UNPACK | Kind.MIRROR_PAD:
            return op.input.shape
        case Kind.GATHER_ND if op.inputs[1].is_static:
            return op.input.shape
        case Kind.SOFTMAX | Kind.LOG_SOFTMAX:
            return op.input.shape[-1:]
        case Kind.REVERSE_V2 if op.inputs[1].data is not None:
            return op.input.shape[max(op.axes, default=op.input.rank) + 1 :]
        case Kind.CONV_2D | Kind.CONV_3D if not delegated:
            return op.input.shape[1:]
    is_spatial = op.has(Trait.WINDOWED) or op.kind in (Kind.DEPTH_TO_SPACE, Kind.SPACE_TO_DEPTH)
    return op.input.shape if delegated and is_spatial else ()


def _nonzero(sizes: Iterable[Dim]) -> Iterator[Symbol]:
    """The symbols that cannot be 0 if none of these sizes is."""
    for symbol in {symbol for size in sizes if isinstance(size, Dynamic) for symbol in size.symbols}:
        yield symbol
        while symbol.rising and symbol.rising(0) < 1:
            (symbol,) = symbol.sources
            yield symbol
