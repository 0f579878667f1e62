"""Rebuilding the ops of a layer so that they read compressed weights, with float inputs and results."""

from functools import cached_property

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import is_float
from service.formats.tflite.extras import blockwise
from service.ir.builder import Builder
from service.ir.graph import ABSENT, Graph, Model, Op, Value
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, Buffer, DType, Quant
from service.quantization.compression import Compressed
from service.quantization.integers import dequantized
from service.quantization.layers import LARGEST_HALF, Layer, Reader, Role, largest
from service.quantization.precision import Precision

_build = Builder()


class Stored:
    """One layer's constant as a file holds it. All readers share its bytes. `compressed` is None for fp16."""

    def __init__(self, model: Model, layer: Layer, precision: Precision, compressed: Compressed | None) -> None:
        self._model, self._layer, self._precision, self._compressed = model, layer, precision, compressed
        self._unpacked: dict[Graph, Value] = {}

    def rebuilt(self, graph: Graph, op: Op, reader: Reader) -> tuple[Value, ...]:
        """The results of `op`, which is the reader's op in the model that is being edited."""
        made, operands = self._compressed, list(op.inputs)
        if made and reader.role is Role.TABLE:
            return (self._looked_up(op, made),)
        is_direct = made is not None and self._precision is not Precision.WEIGHTS
        operands[reader.operand] = self.tensor() if is_direct else self._as_floats(graph)
        if made and reader.role is Role.PRODUCT:
            return (self._product(op, operands, made, made.bias_shifts.get(reader.op), is_direct),)
        bias = linear_layers.bias_operand(op) if op.has(Trait.LINEAR) and reader.role is Role.PRODUCT else None
        # However small the bias is, it follows the weights: see `linear_layers.is_half_bias`.
        if bias and bias.data is not None and largest(bias) <= LARGEST_HALF:
            operands[operands.index(bias)] = dequantized(_build.constant(bias.data, DType.FLOAT16))
        copy = _build.copy_op(op, operands)
        copy.version = op.version
        return copy.outputs

    def tensor(self) -> Value:
        """A new tensor on the stored bytes."""
        made, shape = self._compressed, self._layer.constant.shape
        if made is None:
            return Value(DType.FLOAT16, shape, buffer=self._bytes)
        value = Value(DType.INT8 if made.grid.bits == 8 else DType.INT4, shape, buffer=self._bytes)
        if made.grid.block:
            scales = Value(DType.FLOAT16, made.scales.shape, buffer=self._block_scales, id=self._model.new_id())
            value.extras = blockwise(scales, made.grid.block)
        else:
            value.quant = Quant.of(made.scales, 0, self._layer.axis)
        return value

    @cached_property
    def _bytes(self) -> Buffer:
        if self._compressed is None:
            return Buffer.of(np.asarray(self._layer.constant.data, np.float16))
        steps = self._layer.shaped(self._compressed.steps)
        if self._compressed.grid.bits == 8:
            return Buffer.of(steps)
        pairs = steps.reshape(-1, 2).view(np.uint8)
        return Buffer.of(pairs[:, 0] & 15 | pairs[:, 1] << 4)

    @cached_property
    def _block_scales(self) -> Buffer:
        assert self._compressed is not None
        return Buffer.of(self._compressed.scales.astype(np.float16))

    def _as_floats(self, graph: Graph) -> Value:
        if graph not in self._unpacked or self._unpacked[graph].producer is None:
            self._unpacked[graph] = dequantized(self.tensor())
        return self._unpacked[graph]

    def _product(self, op: Op, operands: list[Value], made: Compressed, shift: Array | None, is_hybrid: bool) -> Value:
        factors, centre = made.balance
        if factors is not None:
            operands[0] = _build.op(Kind.MUL, op.input, _build.constant(1 / factors))
        if shift is not None:
            operands[2:] = [_build.constant(linear_layers.real_bias(op) + shift, DType.FLOAT32)]
        changes = {"asymmetric_quantize_inputs": True} if is_hybrid and op.kind is Kind.FULLY_CONNECTED else {}
        result = _build.copy(op, operands, None, **changes)
        if centre is None:
            return result
        return _build.op(Kind.ADD, result, _build.copy(op, [op.input, _build.constant(centre[None]), ABSENT]))

    def _looked_up(self, op: Op, made: Compressed) -> Value:
        """Only the rows that are read become floats."""
        if op.kind is Kind.EMBEDDING_LOOKUP:
            rows = _build.copy(op, [op.inputs[0], self.tensor()])
        else:
            steps = Value(DType.INT8, op.input.shape, Quant.of(1), self._bytes)
            scales = _build.constant(made.scales.reshape(-1, *[1] * (steps.rank - 1)))
            taken = dequantized(_build.copy(op, [steps, op.inputs[1]], steps))
            rows = _build.op(Kind.MUL, taken, _build.copy(op, [scales, op.inputs[1]]))
        factors, centre = made.balance
        rows = rows if factors is None else _build.op(Kind.MUL, rows, _build.constant(1 / factors))
        return rows if centre is None else _build.op(Kind.ADD, rows, _build.constant(centre))


def still_reads_floats(op: Op, reader: Reader) -> bool:
    """False if the op has been put on integers, with its constants."""
    return op.kind is reader.op.kind and is_float(op.inputs[reader.operand])
