"""Making new ops. They stay outside the graph until the rewriter commits them, so a rule may give up at any point."""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from service.ir import dims, fold
from service.ir.dims import Dim
from service.ir.graph import ABSENT, Graph, Op, Value
from service.ir.infer import infer_op
from service.ir.kinds import Kind
from service.ir.table import TABLE, Trait
from service.ir.types import Buffer, DType, Options, Quant
from service.ir.versions import lowest_version


class CannotBuild(Exception):
    """What a rule asked for has no form in LiteRT's ops. The driver takes it as a refusal."""

    def __init__(self, reason: str, option: str = "") -> None:
        super().__init__(reason)
        self.reason, self.option = reason, option


def new_ops(results: Iterable[Value]) -> list[Op]:
    """The ops behind these values that are in no graph yet, producers first."""
    found: dict[Op, None] = {}
    entered = set()
    stack = [(value, False) for value in reversed(list(results))]
    while stack:
        value, operands_done = stack.pop()
        op = value.producer
        if op is None or op.id >= 0:
            continue
        if operands_done:
            found[op] = None
        elif op not in entered:
            entered.add(op)
            stack += [(value, True), *((operand, False) for operand in reversed(op.inputs))]
    return list(found)


def _fits_a_constant_shape(shape: Sequence[Dim]) -> bool:
    return sum(isinstance(dim, dims.Dynamic) for dim in shape) <= 1 and 0 not in shape


class Builder:
    def constant(self, data: npt.ArrayLike, dtype: DType | None = None, quant: Quant | None = None) -> Value:
        array = np.asarray(data, None if dtype is None else dtype.numpy)
        return Value(DType.of(array), array.shape, quant, Buffer.of(array))

    def sharing(self, constant: Value, shape: tuple[Dim, ...]) -> Value:
        """Another tensor on a constant's bytes."""
        return Value(constant.dtype, shape, constant.quant, constant.buffer)

    def number(self, number: float) -> Value:
        return self.constant(number, DType.FLOAT32)

    def ints(self, data: npt.ArrayLike) -> Value:
        return self.constant(data, DType.INT32)

    def several(
        self,
        kind: Kind,
        inputs: Sequence[Value],
        like: Sequence[Value],
        options: dict[str, Any],
        graphs: tuple[Graph, ...] = (),
    ) -> Op:
        """An op whose outputs have the element types of `like`, and its shapes too where inference finds none."""
        outputs = tuple(Value(value.dtype, value.shape, value.quant) for value in like)
        op = Op(kind, tuple(inputs), outputs, Options(options), graphs, position=-1)
        infer_op(op)
        if op.defect:
            raise CannotBuild(f"the new {kind.name} would be invalid: {op.defect}")
        op.version = lowest_version(op)
        for value in outputs:
            value.producer = op
        return op

    def op(self, kind: Kind, *inputs: Value, like: Value | None = None, **options: Any) -> Value:
        """An op with one output, whose element type is that of `like`, or else of the op's data operand."""
        return self._folded(self.several(kind, inputs, [like or inputs[TABLE[kind].data][0]], options))

    def copy_op(
        self, op: Op, inputs: Sequence[Value] | None = None, like: Sequence[Value] | None = None, **changes: Any
    ) -> Op:
        operands = op.inputs if inputs is None else inputs
        made = self.several(op.kind, operands, like or op.outputs, {**op.options, **changes}, op.graphs)
        made.position = op.position
        if made.version <= lowest_version(op):
            made.version = min(made.version, op.version)
        return made

    def copy(self, op: Op, inputs: Sequence[Value] | None = None, like: Value | None = None, **changes: Any) -> Value:
        """`op` again, with other operands or options."""
        return self._folded(self.copy_op(op, inputs, None if like is None else [like], **changes))

    def _folded(self, op: Op) -> Value:
        output = op.output
        if op.plain and op.has(Trait.MOVES) and op.input.buffer is not None and output.size <= op.input.size:
            results = fold.evaluate(op)
            if results is not None and results[0].dtype != object:
                return self.constant(results[0], quant=output.quant)
        return output

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        return value if tuple(shape) == value.shape else self.reshape_op(value, shape)

    def reshape_op(self, value: Value, shape: Sequence[Dim]) -> Value:
        """A RESHAPE, even if it changes nothing."""
        target = [dim if isinstance(dim, int) else -1 for dim in shape]
        if not _fits_a_constant_shape(shape):
            raise CannotBuild("a constant shape can hold one dynamic dimension at most, and no empty one")
        if value.quant is not None and value.quant.per_axis:
            raise CannotBuild("the tensor is quantized per axis")
        if value.data is not None and -1 not in target:
            return self.sharing(value, tuple(target))
        if (unpack := value.made_by(Kind.DEQUANTIZE)) and unpack.input.data is not None:
            return self.copy(unpack, [self.reshape(unpack.input, shape)])
        # An empty operand has no bytes in the file, so LiteRT would take it for a computed one.
        result = self.op(Kind.RESHAPE, value, *([self.ints(target)] if target else []))
        if result.buffer is None and dims.may_be_equal(result.shape, tuple(shape)):
            result.shape = tuple(shape)
        return result

    def expand_dims(self, value: Value, axis: int) -> Value:
        """With a new axis of size 1: by a RESHAPE if a constant shape can say it."""
        if _fits_a_constant_shape(value.shape):
            return self.reshape(value, (*value.shape[:axis], 1, *value.shape[axis:]))
        return self.op(Kind.EXPAND_DIMS, value, self.ints(axis))

    def squeeze(self, value: Value, axis: int) -> Value:
        """Without an axis of size 1: by a RESHAPE if a constant shape can say it."""
        if _fits_a_constant_shape(value.shape):
            return self.reshape(value, (*value.shape[:axis], *value.shape[axis + 1 :]))
        return self.op(Kind.SQUEEZE, value, squeeze_dims=(axis,))

    def shape_of(self, value: Value) -> Value:
        return self.op(Kind.SHAPE, value, like=Value(DType.INT32), out_type=DType.INT32)

    def copied(self, value: Value) -> Value:
        """A new tensor with the same contents, whatever its shape."""
        if value.is_static and value.size:
            return self.reshape_op(value, value.shape)
        return self.op(Kind.RESHAPE, value, self.shape_of(value))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return value
        if (unpack := value.made_by(Kind.DEQUANTIZE)) and unpack.input.data is not None:
            return self.copy(unpack, [self.transpose(unpack.input, order)])
        data, quant = value.data, value.quant
        if data is not None:
            if quant is not None and quant.per_axis:
                quant = Quant(quant.scales, quant.zero_points, list(order).index(quant.axis))
            return self.constant(data.transpose(order), quant=quant)
        return self.op(Kind.TRANSPOSE, value, self.ints(order))

    def slice(self, value: Value, ranges: dict[int, range]) -> Value:
        """The indices in `ranges` along those axes, and all of the others."""
        ranges = {axis: part for axis, part in ranges.items() if part.step < 0 or len(part) != value.shape[axis]}
        if not ranges:
            return value
        axes = range(value.rank)
        begin = self.ints([ranges[axis].start if axis in ranges else 0 for axis in axes])
        whole = [dim if isinstance(dim, int) else -1 for dim in value.shape]
        if all(part.step == 1 or len(part) == 1 for part in ranges.values()):
            size = [len(ranges[axis]) if axis in ranges else whole[axis] for axis in axes]
            return self.op(Kind.SLICE, value, begin, self.ints(size))
        ends = [ranges[axis][-1] + np.sign(ranges[axis].step) if axis in ranges else whole[axis] for axis in axes]
        steps = self.ints([ranges[axis].step if axis in ranges else 1 for axis in axes])
        open_ends = sum(1 << axis for axis in axes if ends[axis] < 0)
        return self.op(Kind.STRIDED_SLICE, value, begin, self.ints(ends), steps, end_mask=open_ends)

    def cropped(self, value: Value, ranges: dict[int, range]) -> Value:
        """As `slice`, but always a STRIDED_SLICE."""
        parts = {
            axis: slice(part.start, part.stop if part.stop >= 0 else None, part.step)
            for axis, part in ranges.items()
            if part.step < 0 or len(part) != value.shape[axis]
        }
        return self.strided_slice(value, parts) if parts else value

    def strided_slice(self, value: Value, parts: Mapping[int, builtins.slice]) -> Value:
        """It takes the other axes whole even if an app resizes them, whereas LiteRT holds a SLICE to its shape."""
        entries = [parts.get(axis, slice(None, None, 1)) for axis in range(value.rank)]
        return self.op(
            Kind.STRIDED_SLICE,
            value,
            self.ints([entry.start or 0 for entry in entries]),
            self.ints([entry.stop or 0 for entry in entries]),
            self.ints([entry.step for entry in entries]),
            begin_mask=sum(1 << axis for axis, entry in enumerate(entries) if entry.start is None),
            end_mask=sum(1 << axis for axis, entry in enumerate(entries) if entry.stop is None),
        )

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.op(Kind.CONCATENATION, *values, axis=axis)

    def pad(self, value: Value, paddings: Sequence[tuple[int, int]]) -> Value:
        return self.op(Kind.PAD, value, self.ints(paddings)) if any(map(any, paddings)) else value

    def split(self, value: Value, axis: int, lengths: Sequence[int]) -> tuple[Value, ...]:
        count, like = len(lengths), [value] * len(lengths)
        if len(set(lengths)) == 1:
            return self.several(Kind.SPLIT, [self.ints(axis), value], like, {"num_splits": count}).outputs
        operands = [value, self.ints(lengths), self.ints(axis)]
        return self.several(Kind.SPLIT_V, operands, like, {"num_splits": count}).outputs

    def unpack(self, value: Value, axis: int) -> tuple[Value, ...]:
        count = dims.example(value.shape)[axis]
        return self.several(Kind.UNPACK, [value], [value] * count, {"num": count, "axis": axis}).outputs

    def reduce(self, kind: Kind, value: Value, axes: Sequence[int]) -> Value:
        return self.op(kind, value, self.ints(axes), keep_dims=True)

    def dense(self, rows: Value, weights: Value, bias: Value = ABSENT) -> Value:
        """A FULLY_CONNECTED along the last axis, which keeps the others."""
        return self.op(Kind.FULLY_CONNECTED, rows, weights, bias, keep_num_dims=rows.rank > 2)
