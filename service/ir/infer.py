"""Shape inference over whole models, through control flow. It also decides which ops rules may touch."""

from collections import Counter

from service.errors import InvalidModel
from service.ir import dims, fold, lstm
from service.ir.dims import Shape
from service.ir.graph import ABSENT, Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.shapes import ShapeError, Unknown
from service.ir.table import Trait
from service.ir.types import CLAMPS, DType

MAX_NESTING = 32
_LARGEST_TRACKED = 16
_SEVERAL_OUTPUTS = {Kind.TOPK_V2, Kind.UNIQUE, Kind.NON_MAX_SUPPRESSION_V4, Kind.NON_MAX_SUPPRESSION_V5}

MaybeShape = Shape | None


def infer(model: Model) -> None:
    _Inference(model).run()


def infer_op(op: Op, may_be_resized: bool = False) -> None:
    """Give one op's outputs their shapes and, where they are small and known, their contents."""
    op.plain = False
    inferred = None
    if not op.defect and op.has(Trait.PURE):
        try:
            _check_operands(op)
            inferred = _inferred_shapes(op)
        except ShapeError as error:
            op.defect = str(error)
    for index, value in enumerate(op.outputs):
        if value is not ABSENT:
            value.known = None
            _assign(value, _declared_result(op, value, may_be_resized) if inferred is None else inferred[index])
    if op.defect or op.ordered:
        return
    op.plain = _is_ordinary(op) and (inferred is not None or op.spec.axis == "")
    if op.plain and inferred is not None and op.output.rank <= 2 and op.output.size <= _LARGEST_TRACKED:
        for value, contents in zip(op.outputs, fold.evaluate(op) or (), strict=False):
            value.known = contents


def _check_operands(op: Op) -> None:
    least, most = op.spec.operands
    if not least <= len(op.inputs) <= most or ABSENT in op.inputs[: least if most < 5 else None]:
        raise ShapeError(f"it has {sum(value is not ABSENT for value in op.inputs)} operands and needs {least}")
    several = op.has(Trait.SPLITS) or op.has(Trait.CALLS) or op.kind in _SEVERAL_OUTPUTS
    if ABSENT in op.outputs or (len(op.outputs) != 1 and not several) or not (op.outputs or op.has(Trait.CALLS)):
        raise ShapeError(f"it has {len(op.outputs)} outputs")


def _inferred_shapes(op: Op) -> list[Shape] | None:
    if op.spec.shape is None or not all(value.ranked for value in op.inputs):
        return None
    try:
        found = op.spec.shape(op)
    except Unknown:
        return None
    except (ValueError, IndexError) as error:
        raise ShapeError("an operand that gives an axis or a size has the wrong number of entries") from error
    shapes = found if isinstance(found, list) else [found]
    if len(shapes) != len(op.outputs):
        raise ShapeError(f"it has {len(op.outputs)} outputs and makes {len(shapes)}")
    if any(isinstance(dim, int) and dim < 0 for shape in shapes for dim in shape):
        raise ShapeError("a dimension of its result is negative")
    return shapes


def _is_ordinary(op: Op) -> bool:
    for value in op.inputs + op.outputs:
        if value is not ABSENT and (value.exotic or not value.ranked or not value.dtype.bits):
            return False
    if op.activation and not (op.has(Trait.CLAMPS) and op.activation in CLAMPS):
        return False
    per_axis = [value for value in op.inputs + op.outputs if value.quant and value.quant.per_axis]
    if per_axis:
        is_weights_user = op.has(Trait.LINEAR) or op.kind in (Kind.BATCH_MATMUL, Kind.EMBEDDING_LOOKUP)
        if is_weights_user or op.kind is Kind.DEQUANTIZE:
            return all(value.buffer is not None for value in per_axis)
        # Under XNNPACK a BATCH_MATMUL gives other results once such an operand is a constant.
        feeds_product = any(user.kind is Kind.BATCH_MATMUL for user in op.output.users)
        moves = op.has(Trait.RESHAPES) or op.kind is Kind.TRANSPOSE
        return moves and op.input.buffer is not None and not feeds_product
    # With unequal scales such an op rescales or reinterprets, depending on the kernel.
    return not op.has(Trait.MOVES) or all(value.same_elements(op.input) for value in op.data_inputs + op.outputs)


def _assign(value: Value, shape: MaybeShape) -> None:
    if value.buffer is None:
        value.shape, value.ranked = shape or (), shape is not None


def _shape(value: Value) -> MaybeShape:
    return value.shape if value.ranked else None


def declared_shape(value: Value) -> MaybeShape:
    declared = value.declared
    if declared is None:
        return _shape(value)
    if not declared.ranked:
        return None
    signature = declared.signature if len(declared.signature) == len(declared.shape) else declared.shape
    pairs = zip(declared.shape, signature, strict=True)
    return tuple(dims.unknown(size) if min(size, signed) < 0 else size for size, signed in pairs)


def _is_freer_than_declared(value: Value, shape: Shape) -> bool:
    declared = declared_shape(value) if value.declared else None
    if declared is None or len(declared) != len(shape):
        return dims.static(shape) is None
    return any(isinstance(old, int) and not isinstance(new, int) for old, new in zip(declared, shape, strict=True))


def _declared_result(op: Op, value: Value, may_be_resized: bool) -> MaybeShape:
    shape, declared = declared_shape(value), value.declared
    if shape is None or declared is None:
        return shape
    if -1 in declared.signature:
        # The file's fixed sizes hold only for the operands that the file declares.
        is_stale = may_be_resized and any(_is_freer_than_declared(operand, operand.shape) for operand in op.inputs)
        return _forgotten(shape) if is_stale else shape
    if op.kind is Kind.SQUEEZE and not all(operand.is_static for operand in op.inputs):
        return None
    # Old converters wrote 1 for every size that they did not know, and gave no sign of it.
    unmarked = op.has(Trait.PURE) and not declared.has_rank
    if unmarked or any(operand.ranked and not operand.is_static for operand in op.inputs):
        return _forgotten(shape)
    return shape


def _forgotten(shape: Shape) -> Shape:
    return tuple(dims.unknown(size) for size in dims.example(shape))


def _joined(a: MaybeShape, b: MaybeShape, loose: set[dims.Dim]) -> MaybeShape:
    """A shape that covers both. `loose` holds the sizes made here, which already cover anything."""
    if a is None or b is None or len(a) != len(b):
        return None
    joined = []
    for x, y in zip(a, b, strict=True):
        if x != y and x not in loose:
            x = dims.unknown(dims.example([x])[0], dims.example([x], grown=True)[0])
            loose.add(x)
        joined.append(x)
    return tuple(joined)


class _Inference:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.callers = Counter(callee for op in model.ops() for callee in op.graphs)
        self.callers.update(model.entries())
        self.may_be_resized = any(_is_freer_than_declared(value, shape) for value, shape in model.assumed.items())
        self.assumed: dict[Graph, list[MaybeShape]] = {}
        self.loose: set[dims.Dim] = set()
        self.active: list[Graph] = []
        self.has_effects: dict[Graph, bool] = {}

    def run(self) -> None:
        for graph in (*self.model.entries(), *self.model.graphs):
            if graph not in self.assumed:
                self._graph(graph, [self.model.assumed.get(value) or declared_shape(value) for value in graph.inputs])

    def _graph(self, graph: Graph, given: list[MaybeShape]) -> list[MaybeShape]:
        if graph in self.active:
            raise InvalidModel(f"Subgraph {graph.name or graph.id!r} calls itself. Export the model again.")
        if len(self.active) >= MAX_NESTING:
            raise InvalidModel(f"Subgraphs are nested more than {MAX_NESTING} deep, which is over the limit.")
        if self.callers[graph] > 1:
            earlier = self.assumed.get(graph) or [declared_shape(value) for value in graph.inputs]
            given = [_joined(a, b, self.loose) for a, b in zip(earlier, given, strict=True)]
        if self.assumed.get(graph) != given:
            self.assumed[graph] = given
            for value, shape in zip(graph.inputs, given, strict=True):
                _assign(value, shape)
            self.active.append(graph)
            for op in graph.schedule():
                self._op(op)
            self.active.pop()
            self.has_effects[graph] = any(op.ordered for op in graph.ops)
        if self.callers[graph] > 1:
            return [
                value.shape if value.is_static else _forgotten(value.shape) if value.ranked else None
                for value in graph.outputs
            ]
        return [_shape(value) for value in graph.outputs]

    def _op(self, op: Op) -> None:
        stateful = any(value.variable or value.dtype is DType.RESOURCE for value in op.inputs + op.outputs)
        op.ordered = (op.ordered or stateful or not op.has(Trait.PURE)) and not lstm.starts_from_zeros(op)
        if not op.graphs:
            infer_op(op, self.may_be_resized)
            return
        results = self._call(op) if op.has(Trait.CALLS) and _fits_its_callees(op) else None
        if results is None:
            for callee in op.graphs:
                self._graph(callee, [declared_shape(value) for value in callee.inputs])
        op.ordered = op.ordered or any(self.has_effects[callee] for callee in op.graphs)
        infer_op(op)
        for value, shape in zip(op.outputs, results or (), strict=False):
            _assign(value, shape)
        op.plain = results is not None and not op.ordered and _is_ordinary(op)

    def _call(self, op: Op) -> list[MaybeShape]:
        operands = [_shape(value) for value in op.inputs]
        if op.kind is Kind.STABLEHLO_COMPOSITE:
            return self._graph(op.graphs[0], operands)
        if op.kind is Kind.IF:
            yes, no = (self._graph(branch, operands[1:]) for branch in op.graphs)
            return [_joined(a, b, set()) for a, b in zip(yes, no, strict=True)]
        condition, body = op.graphs
        loose: set[dims.Dim] = set()
        carried = operands
        while True:
            widened = [_joined(a, b, loose) for a, b in zip(carried, self._graph(body, carried), strict=True)]
            if widened == carried:
                break
            carried = widened
        self._graph(condition, carried)
        return carried


def _fits_its_callees(op: Op) -> bool:
    operands = len(op.inputs) - (op.kind is Kind.IF)
    fits = ABSENT not in op.inputs + op.outputs and all(len(callee.inputs) == operands for callee in op.graphs)
    giving = op.graphs[1:] if op.kind is Kind.WHILE else op.graphs
    fits = fits and all(len(callee.outputs) == len(op.outputs) for callee in giving)
    if not fits or (op.kind is Kind.WHILE and (operands != len(op.outputs) or len(op.graphs[0].outputs) != 1)):
        op.defect = "its operands and results do not match those of the subgraphs that it calls"
    return not op.defect
