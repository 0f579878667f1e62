"""What the classic GPU delegate refuses, does not start with, and miscomputes.

The facts are those of its model_builder.cc and gpu_compatibility.cc, which OpenCL, Metal and OpenGL share.
tests/test_classic.py holds the first two lists against the real delegate. The third comes from its source alone.
"""

from service.analysis.matching import stored
from service.ir import dims, shapes
from service.ir.graph import ABSENT, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rules.lower.rank import RANK
from service.targets.gpu import faults, support
from service.targets.gpu.forms import Form, first_match

TITLE = "the classic GPU delegate"
_ANY_VERSION = 99
_SELECTS = (Kind.SELECT, Kind.SELECT_V2)
_COMPARISONS = (Kind.EQUAL, Kind.NOT_EQUAL, Kind.LESS, Kind.LESS_EQUAL, Kind.GREATER, Kind.GREATER_EQUAL)
_ARITHMETIC = (
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.FLOOR_DIV, Kind.FLOOR_MOD, Kind.POW, Kind.MAXIMUM, Kind.MINIMUM),
    *(Kind.SQUARED_DIFFERENCE, *_COMPARISONS),
)
_KINDS_BY_NEWEST_VERSION = {
    1: (Kind.CUMSUM, Kind.DENSIFY, Kind.GATHER, Kind.ONE_HOT, Kind.PRELU, Kind.RESHAPE, *_SELECTS),
    2: (
        *_ARITHMETIC,
        *(Kind.ABS, Kind.COS, Kind.ELU, Kind.EXP, Kind.FLOOR, Kind.GELU, Kind.LOG, Kind.LOGISTIC, Kind.NEG),
        *(Kind.RSQRT, Kind.SIGN, Kind.SIN, Kind.SQRT, Kind.SQUARE, Kind.TANH, Kind.ADD_N, Kind.CONCATENATION),
        *(Kind.PAD, Kind.PADV2, Kind.MIRROR_PAD, Kind.AVERAGE_POOL_2D, Kind.MAX_POOL_2D, Kind.QUANTIZE, Kind.RELU),
        *(Kind.RELU6, Kind.RELU_N1_TO_1, Kind.LEAKY_RELU, Kind.SLICE, Kind.SOFTMAX, Kind.SPACE_TO_DEPTH),
    ),
    3: (Kind.MUL, Kind.DEQUANTIZE, Kind.RESIZE_BILINEAR, Kind.RESIZE_NEAREST_NEIGHBOR, Kind.TRANSPOSE_CONV),
    4: (Kind.LSTM, Kind.STRIDED_SLICE, Kind.TRANSPOSE),
    6: (Kind.CONV_2D, Kind.DEPTHWISE_CONV_2D),
    9: (Kind.FULLY_CONNECTED,),
    _ANY_VERSION: (
        *(Kind.BATCH_MATMUL, Kind.CAST, Kind.DEPTH_TO_SPACE, Kind.HARD_SWISH, Kind.MEAN, Kind.PACK, Kind.REDUCE_MAX),
        *(Kind.REDUCE_MIN, Kind.REDUCE_PROD, Kind.SUM, Kind.SPLIT, Kind.SPLIT_V, Kind.TILE, Kind.UNPACK, Kind.CUSTOM),
    ),
}
_NEWEST_VERSION = {kind: version for version, kinds in _KINDS_BY_NEWEST_VERSION.items() for kind in kinds}
_NUMBERS = (DType.FLOAT32, DType.FLOAT16, DType.INT8, DType.UINT8)
_CASTS = {(DType.BOOL, DType.FLOAT32), (DType.INT32, DType.FLOAT32), (DType.FLOAT32, DType.INT32)}


def _tensors(op: Op) -> list[Value]:
    return [value for value in op.inputs + op.outputs if value is not ABSENT]


def _computed(op: Op) -> list[Value]:
    return [value for value in _tensors(op) if stored(value).buffer is None]


def _as_stored(shape: dims.Shape) -> dims.Shape:
    """The delegate holds every tensor at rank 4. The first axis stays first, and the others go last."""
    return *shape[:1], *(1,) * (RANK - len(shape)), *shape[1:]


def _takes_type(op: Op, value: Value) -> bool:
    if op.kind is Kind.CAST:
        return (op.input.dtype, op.output.dtype) in _CASTS
    if value.dtype is DType.BOOL:
        return value is op.output if op.kind in _COMPARISONS else op.kind in _SELECTS and value not in op.data_inputs
    if value.dtype is DType.INT32 and op.kind in (Kind.GATHER, Kind.ONE_HOT):
        return value is not op.output and value not in op.data_inputs
    return value.dtype in _NUMBERS


def _is_unfused_comparison(op: Op) -> bool:
    readers = list(op.output.users)
    fused = all(reader.kind in (Kind.CAST, *_SELECTS) and reader.output.dtype.is_float for reader in readers)
    return op.output.is_output or len(readers) > 1 or not fused


def _is_unfused_cast(op: Op) -> bool:
    if op.input.dtype is not DType.BOOL:
        return False
    return op.input.producer is None or op.output.is_output or len(op.output.users) > 1


def _adds_across_ranks(op: Op) -> bool:
    short, long = sorted((dims.example(value.shape) for value in op.inputs), key=len)
    if len(short) < 2 or len(short) == len(long):
        return False
    by_row = len(short) == 2 and (long[0], long[-1]) == short
    return len(long) != RANK or not (by_row or (long[0] == 1 and (len(short) == 3 or short == (1, 1))))


def _broadcasts_both(op: Op) -> bool:
    return op.inputs[0].rank == op.inputs[1].rank and all(value.shape != op.output.shape for value in op.inputs)


def _has_odd_choices(op: Op) -> bool:
    def is_odd(choice: Value) -> bool:
        broadcasts = choice.shape not in (op.output.shape, (), (1,))
        return broadcasts or (choice.rank == 2 and choice.is_weight)

    return any(map(is_odd, op.data_inputs))


def _has_odd_places(op: Op) -> bool:
    places = op.inputs[0].shape
    return op.options["axis"] != -1 or any(size != 1 for size in places[len(places) > 3 : -1])


def _has_computed_settings(op: Op) -> bool:
    return any(value in _computed(op) for value in op.inputs if value not in op.data_inputs)


def _has_sizes_from_data(op: Op) -> bool:
    is_shaped = op.plain and op.has(Trait.MOVES) and op.kind not in (Kind.GATHER, Kind.GATHER_ND)
    return is_shaped and not all(value.is_static for value in op.outputs) and _has_computed_settings(op)


def _has_wrong_multiplier(op: Op) -> bool:
    return bool(op.output.shape[3] != op.input.shape[3] * op.options["depth_multiplier"])


def _has_masks(op: Op) -> bool:
    return any(op.options[mask] for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"))


_REFUSED: list[Form] = [
    ((Kind.ADD, Kind.MUL), _adds_across_ranks, "operands of these different ranks"),
    ((Kind.MUL,), _broadcasts_both, "factors that both broadcast"),
    (_SELECTS, _has_odd_choices, "choices that broadcast or are constant matrices"),
    ((Kind.ONE_HOT,), _has_odd_places, "a ONE_HOT other than of a list, along axis -1"),
    ((Trait.SLICES, Trait.PADS), lambda op: op.input.rank < 3, "slices and pads below rank 3"),
    ((Trait.REDUCES, Trait.PADS, Kind.RESHAPE, Kind.TILE), _has_computed_settings, "computed axes or sizes"),
    ((Kind.STRIDED_SLICE,), _has_masks, "a slice that drops or adds axes"),
    ((Kind.MIRROR_PAD,), lambda op: bool(op.options["mode"]), "symmetric padding"),
    ((Kind.GATHER,), lambda op: op.inputs[1].rank != 1, "indices of a rank other than 1"),
    ((Kind.GATHER,), lambda op: op.inputs[1].dtype is not DType.INT32, "indices other than int32"),
    ((Kind.SOFTMAX,), lambda op: op.options["beta"] != 1, "a beta other than 1"),
    ((Kind.ADD_N,), lambda op: len(op.inputs) > 2, "more than two terms"),
    ((Kind.DEPTHWISE_CONV_2D,), _has_wrong_multiplier, "a depth multiplier that does not fit the channels"),
    ((Trait.LINEAR,), lambda op: op.input.is_weight, "a layer on a constant"),
]


_REFUSED_IN_PLACE: list[Form] = [
    (_COMPARISONS, _is_unfused_comparison, "a comparison unless one CAST or SELECT of floats alone reads it"),
    ((Kind.CAST,), _is_unfused_cast, "a CAST of booleans that is at the interface or has several readers"),
]


def refuses(op: Op) -> str | None:
    """The reason why it leaves the op to the CPU."""
    return _refuses_anywhere(op) or refuses_in_place(op)


def refuses_in_place(op: Op) -> str | None:
    """It holds no booleans of its own, so it takes some ops only between certain others."""
    return first_match(_REFUSED_IN_PLACE, op, f"{TITLE} does not take")


def _refuses_anywhere(op: Op) -> str | None:
    if op.defect:
        return op.defect
    if (op.unpacks_weights and op.input.dtype is DType.FLOAT16) or _has_sizes_from_data(op):
        return None
    if op.kind not in _NEWEST_VERSION or (op.kind is Kind.CUSTOM and op.custom_name not in support.CUSTOM_OPS):
        return f"{TITLE} has no such op"
    if op.version > _NEWEST_VERSION[op.kind]:
        return f"{TITLE} takes version {_NEWEST_VERSION[op.kind]} at most"
    if wrong := next((value for value in _computed(op) if not _takes_type(op, value)), None):
        return f"{TITLE} does not take this op on {wrong.dtype.label} tensors"
    if any(value.rank > RANK for value in _tensors(op)):
        return f"{TITLE} takes tensors of rank 4 at most"
    return first_match(_REFUSED, op, f"{TITLE} does not take")


def _constants(op: Op) -> list[Value]:
    return [value for value in op.data_inputs if value.is_weight]


def _has_batched_constant(op: Op) -> bool:
    return any(value.rank == RANK and value.shape[0] != 1 for value in _constants(op))


def _broadcasts_first_over_channels(op: Op) -> bool:
    return not any(_constants(op)) and op.input.shape[-1:] != op.output.shape[-1:]


def _has_a_short_constant_choice(op: Op) -> bool:
    """The first choice must have rank 4, and the second may have rank 3."""
    choices = zip(op.data_inputs, (RANK, RANK - 1), strict=True)
    return any(value.is_weight and value.size > 1 and value.rank < least for value, least in choices)


def _has_one_computed_number(op: Op) -> bool:
    return any(value.size == 1 and not value.is_weight for value in op.data_inputs)


def _has_twin_operands(op: Op) -> bool:
    return op.inputs[-2] is op.inputs[-1] and not op.inputs[-1].is_weight and op.kind not in (Kind.ADD, Kind.MUL)


def _has_odd_slopes(op: Op) -> bool:
    slopes = op.inputs[1]
    return not slopes.is_weight or not slopes.shape[-1:] == op.input.shape[-1:] == (slopes.size,)


def _has_odd_constant_matrix(op: Op) -> bool:
    return op.inputs[0].is_weight or (op.inputs[1].is_weight and op.inputs[1].rank != 2)


def _reads_a_tensor_twice(op: Op) -> bool:
    """It drops a RESHAPE that changes nothing for it, and no op of its own may then read one tensor twice."""
    copies = [(value, reshape.input) for value in op.inputs if (reshape := value.made_by(Kind.RESHAPE))]
    return any(source in op.inputs and _as_stored(source.shape) == _as_stored(copy.shape) for copy, source in copies)


_STOPPING: list[Form] = [
    ((Trait.PURE,), lambda op: not all(value.rank for value in _computed(op)), "a computed scalar"),
    ((Trait.PURE,), _has_sizes_from_data, "sizes that are computed while the model runs"),
    ((Kind.CONCATENATION,), lambda op: op.output.rank != RANK and any(_constants(op)), "a constant below rank 4"),
    (_ARITHMETIC, _has_batched_constant, "a constant of rank 4 whose first axis is not 1"),
    ((*_ARITHMETIC, *_SELECTS, Kind.BATCH_MATMUL), _has_twin_operands, "twin operands"),
    ((Kind.MUL,), _broadcasts_first_over_channels, "a first factor that broadcasts over the channels"),
    ((Trait.PURE,), _reads_a_tensor_twice, "an op that reads a tensor and a copy of it"),
    (_SELECTS, lambda op: op.inputs[0].is_weight, "a constant condition"),
    (_SELECTS, _has_a_short_constant_choice, "a constant choice of so low a rank"),
    (_SELECTS, _has_one_computed_number, "a computed choice of one element"),
    ((Kind.GATHER,), lambda op: op.input.is_weight, "a GATHER from a constant table"),
    ((Kind.BATCH_MATMUL,), _has_odd_constant_matrix, "a constant on the left, or one that is no matrix"),
    ((Kind.STRIDED_SLICE,), lambda op: op.input.rank != RANK, "a STRIDED_SLICE of rank 3"),
    ((Kind.STRIDED_SLICE,), lambda op: not support.is_plain_slice(op), "backward steps or indices past the end"),
    ((Kind.SLICE, Kind.TRANSPOSE), _has_computed_settings, "computed places or axes"),
    ((Kind.PRELU,), _has_odd_slopes, "slopes other than one for each channel"),
    ((Kind.FULLY_CONNECTED,), lambda op: op.input.rank < 2, "a FULLY_CONNECTED of a vector"),
    ((Kind.FULLY_CONNECTED,), lambda op: op.input.shape[-1] != op.inputs[1].shape[1], "rows that lie across axes"),
]


def stops(op: Op) -> str | None:
    """For an op that it takes: the reason why it then does not start."""
    return first_match(_STOPPING, op, f"{TITLE} does not start with")


def _misplaces_an_axis(op: Op) -> bool:
    kept = tuple(1 if axis in op.axes else size for axis, size in enumerate(op.input.shape))
    return _as_stored(kept) != _as_stored(op.output.shape)


def _misaligns_operands(op: Op) -> bool:
    computed = (value for value in op.inputs if not value.is_weight)
    return any(_as_stored(v.shape) != _as_stored(shapes.padded(v.shape, op.output.rank)) for v in computed)


def _misplaces_a_choice(op: Op) -> bool:
    return any(value.rank == 3 and value.shape[0] != 1 for value in _constants(op))


def _multiplies_bare_matrices(op: Op) -> bool:
    left, right = op.inputs
    return not right.is_weight and (left.rank == 2 or left.shape[:-2] != right.shape[:-2])


_MISCOMPUTED: list[Form] = [
    ((Kind.BATCH_MATMUL,), lambda op: op.options["adj_x"] or op.options["adj_y"], "adjoint flags, which it ignores"),
    ((Kind.BATCH_MATMUL,), _multiplies_bare_matrices, "computed matrices without the same batch axes"),
    (_ARITHMETIC, faults.misplaces_a_constant, "a constant that varies along the first axis or has another rank"),
    ((*_ARITHMETIC, *_SELECTS), _misaligns_operands, "computed operands of different ranks"),
    (_SELECTS, _misplaces_a_choice, "a constant choice of rank 3 that varies along the first axis"),
    ((Kind.MEAN,), _misplaces_an_axis, "a MEAN that drops these axes"),
    ((Trait.PADS,), lambda op: op.input.rank < RANK, "a pad of rank 3"),
    ((Kind.CUMSUM,), faults.is_odd_cumsum, "a CUMSUM with options, or along the first or a negative axis"),
    ((Kind.SOFTMAX,), lambda op: op.input.rank < 2, "the softmax of a vector"),
]


def miscomputes(op: Op) -> str | None:
    """For an op that it takes: what it silently gets wrong."""
    return first_match(_MISCOMPUTED, op, f"{TITLE} miscomputes")


def rejects(op: Op) -> str | None:
    """What it has against the op, whatever reads its result. So this also holds for an op that is in no graph yet."""
    return _refuses_anywhere(op) or stops(op) or miscomputes(op)
