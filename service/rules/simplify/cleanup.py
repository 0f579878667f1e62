"""Work and bytes that nothing needs."""

import hashlib
from collections.abc import Hashable

from service.formats import tflite
from service.ir import shapes
from service.ir.graph import Declared, Model, Op, Value, reachable
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Buffer
from service.rewrite import Outcome, RuleBuilder, model_rule, rule
from service.rules.schedule.aliasing import is_protective_copy

_SMALL_CONSTANT = 256
_PROBE_BYTES = 64


@rule(Trait.PURE, only_plain=False)
def dead_code(op: Op, build: RuleBuilder) -> Outcome:
    """An op without effects whose results nothing reads is removed."""
    return None if any(value.users or value.is_output for value in op.outputs) else {}


def _operand_key(value: Value) -> Hashable:
    if value.buffer is None or value.exotic:
        return value
    content = bytes(value.buffer.bytes) if len(value.buffer) <= _SMALL_CONSTANT else value.buffer
    return value.dtype, value.shape, value.quant, content


def _key(op: Op) -> Hashable:
    operands = tuple(map(_operand_key, op.inputs))
    options = frozenset(item for item in op.options.items() if item[1])
    results = tuple((value.dtype, value.quant) for value in op.outputs)
    return op.kind, frozenset(operands) if op.has(Trait.COMMUTES) else operands, options, op.graphs, results


@rule(Trait.PURE)
def common_subexpression(op: Op, build: RuleBuilder) -> Outcome:
    """An op that repeats another, on the same operands, uses that one's result."""
    key = _key(op)
    twin: Op | None = build.memo.get(key)
    if twin is None or twin is op or twin not in build.graph.ops or _key(twin) != key:
        build.memo[key] = op
        return None
    return twin.outputs


@rule(
    Trait.RESHAPES,
    Trait.PADS,
    Trait.SLICES,
    Trait.SPLITS,
    Kind.TILE,
    Kind.BROADCAST_TO,
    Kind.CONCATENATION,
    Kind.CAST,
    Kind.QUANTIZE,
    Kind.RESIZE_BILINEAR,
    Kind.RESIZE_NEAREST_NEIGHBOR,
)
def no_op(op: Op, build: RuleBuilder) -> Outcome:
    """A reshape, slice, pad, tile, resize or cast that leaves its operand as it is, is removed."""
    if len(op.outputs) > 1 or op.output.shape != op.input.shape or not op.output.same_elements(op.input):
        return None
    if op.has(Trait.SLICES) and any(isinstance(part, slice) and part.step < 0 for part in shapes.index(op)):
        return None
    return None if is_protective_copy(op) else op.input


@model_rule
def duplicate_weights(model: Model) -> str | None:
    """Constants with the same bytes are stored once."""
    holders: dict[Buffer, list[Value]] = {}
    for value in (value for graph in model.graphs for value in graph.values()):
        if value.buffer is not None and len(value.buffer) > _SMALL_CONSTANT and not value.variable:
            holders.setdefault(value.buffer, []).append(value)
    # Comparing the ends first spares reading weights that plainly differ.
    alike: dict[Hashable, list[Buffer]] = {}
    for buffer in holders:
        ends = bytes(buffer.bytes[:_PROBE_BYTES]), bytes(buffer.bytes[-_PROBE_BYTES:])
        alike.setdefault((len(buffer), ends), []).append(buffer)
    kept: dict[bytes, Buffer] = {}
    saved = 0
    for buffer in (buffer for group in alike.values() if len(group) > 1 for buffer in group):
        first = kept.setdefault(hashlib.sha256(buffer.bytes).digest(), buffer)
        if first is not buffer:
            saved += len(buffer)
            for value in holders[buffer]:
                value.buffer = first
    return f"{saved} bytes of repeated constants are now shared." if saved else None


@model_rule
def unused_subgraphs(model: Model) -> str | None:
    """A subgraph that no signature and no op calls is removed."""
    used = set(reachable(model.entries()))
    # Custom ops keep subgraph numbers in options that only they can read, and LiteRT finds validation graphs by name.
    if any(op.kind in (Kind.CUSTOM, Kind.UNKNOWN) for op in model.ops()):
        return None
    if len(used) == len(model.graphs) or any(graph.name.startswith("VALIDATION:") for graph in model.graphs):
        return None
    unused = [graph.id for graph in model.graphs if graph not in used]
    model.graphs = [graph for graph in model.graphs if graph in used]
    return f"Removed subgraph {', '.join(map(str, unused))}."


@model_rule
def strip_names(model: Model) -> str | None:
    """With strip=true, tensors lose their names, except for inputs, outputs, variables, and those of custom ops."""
    kept = {value for graph in model.entries() for value in (*graph.inputs, *graph.outputs)}
    kept.update(value for op in model.ops() if op.kind is Kind.CUSTOM for value in op.inputs + op.outputs)
    named = [v for graph in model.graphs for v in graph.values() if v.name and not v.variable and v not in kept]
    for value in named:
        value.name = ""
    return f"Removed {len(named)} tensor names." if named else None


@model_rule
def settled_sizes(model: Model) -> str | None:
    """Inner tensors whose sizes are fixed lose their marks of being dynamic, which make delegates refuse them."""
    inner = (value for op in model.ops() for value in op.outputs if not value.is_output and value.is_static)
    marked = [value for value in inner if value.declared and -1 in value.declared.signature]
    for value in marked:
        value.declared = Declared.of(value.shape)
    return f"{len(marked)} tensors are now marked as static." if marked else None


@model_rule
def weights_inside(model: Model) -> str | None:
    """For a runtime before 2.14, weights that lie behind the flatbuffer move into it."""
    if not (model.extras.buffers_behind and tflite.fits_inline(model)):
        return None
    model.extras.buffers_behind = False
    return "The weights moved into the flatbuffer."
