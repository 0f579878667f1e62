"""Making the model that a plan describes: ops on integers, and float ops that read compressed weights."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.analysis import linear_layers
from service.analysis.matching import Interval, is_float
from service.formats import tflite
from service.formats.tflite.extras import BlockScales, OpExtras, blockwise
from service.formats.tflite.schema import options_table_of
from service.interface.forms import quantized
from service.ir import dims, lstm
from service.ir.builder import Builder, new_ops
from service.ir.graph import ABSENT, Graph, Model, Op, Value, redirect_producer, redirect_users
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Array, Buffer, DType, Quant
from service.quantization import ranges
from service.quantization.activations import Activations
from service.quantization.compression import Compressed
from service.quantization.layers import LARGEST_HALF, Layer, Plan, Reader, Role, largest
from service.quantization.precision import STATIC, Precision
from service.rewrite import Rule
from service.rewrite.edit import Edit
from service.rewrite.journal import Rewrite

_FLOAT = Value(DType.FLOAT32)
_HUGE = 1e30
_LARGEST_CELL = 32
# A bias of more steps could overflow together with the sum of products.
_MOST_BIAS_STEPS = 2.0**30
_build = Builder()
_RULE = Rule("quantize", "quantize", "An op gets weights or arithmetic of fewer bits, which rounds its results.")


class OnIntegers:
    def __init__(self, limits: Mapping[int, Interval], dtype: DType) -> None:
        """`limits` has the range of each tensor, by its id."""
        self._limits, self._dtype = limits, dtype

    def layer(self, op: Op, weights: Value, bias_shift: Array | None) -> list[Value]:
        """The results of a convolution or a FULLY_CONNECTED with these int8 weights."""
        source = self.integer(op.input)
        assert source.quant is not None
        bias = linear_layers.real_bias(op) + (0 if bias_shift is None else bias_shift)
        weights = _with_room_for(weights, np.abs(bias) / source.quant.scales[0], linear_layers.channel_axis(op))
        assert weights.quant is not None
        scales = np.multiply(source.quant.scales[0], weights.quant.scales)
        wide = DType.INT32 if self._dtype is DType.INT8 else DType.INT64
        operands = [source if value is op.input else value for value in op.inputs[: op.spec.operands[0]]]
        operands[1] = weights
        operands.append(_build.constant(np.round(bias / scales), wide, Quant.of(scales)))
        return self._results(op, op.kind, operands, self.type_of(op.output))

    def recurrent(self, op: Op) -> list[Value]:
        """The results of a fused LSTM, whose cell has 16 bits."""
        source = self.integer(op.inputs[0])
        weights = [_symmetric(value) for value in op.inputs[lstm.WEIGHTS]]
        biases = []
        for bias, of_input in zip(op.inputs[lstm.BIASES], weights, strict=False):
            assert source.quant and of_input.quant and bias.data is not None
            scale = source.quant.scales[0] * of_input.quant.scales[0]
            steps = np.round(bias.data / scale).clip(-_MOST_BIAS_STEPS, _MOST_BIAS_STEPS)
            biases.append(_build.constant(steps, DType.INT32, Quant.of(scale)))
        # Each step adds at most 1 to the cell, and the kernels need a power of two.
        time_major = bool(op.options["time_major"])
        largest_cell = min(1 << dims.example(source.shape)[not time_major].bit_length(), _LARGEST_CELL)
        made = lstm.fused(source, weights, biases, Value(DType.INT16, quant=Quant.of(largest_cell / 2**15)), time_major)
        inner = [*(Value(DType.FLOAT32, (0,)) for _ in range(4)), Value(DType.INT8, (0,), lstm.HIDDEN)]
        made.extras = OpExtras(made.kind, options_table_of(made.kind), intermediates=tuple(inner))
        return [dequantized(made.output)]

    def other(self, op: Op) -> list[Value]:
        """The results of an op without weights, or of a BATCH_MATMUL."""
        like, options = self.type_of(op.output), {}
        if op.kind in ranges.FIXED and self._dtype is DType.INT16:
            like = Value(DType.INT16, quant=Quant.of(2.0**-15))
        if op.kind in (Kind.ADD, Kind.SUB) and self._dtype is DType.INT16:
            # Otherwise scales that happen to be powers of two select a kernel that refuses most of them.
            options = {"pot_scale_int16": False}
        if ranges.keeps_scale(op) and len(op.data_inputs) == 1:
            like = self.integer(op.input)
        shared = like if ranges.keeps_scale(op) else None
        integers = {value: self.integer(value, shared) for value in op.inputs if is_float(value)}
        operands = [integers.get(value, value) for value in op.inputs]
        if op.kind is Kind.BATCH_MATMUL and op.inputs[1].data is not None:
            # Its kernel reads one scale and no zero point.
            operands[1] = _symmetric(op.inputs[1]) if self._dtype is DType.INT8 else operands[1]
        if op.kind is Kind.SQUARE:
            return self._results(op, Kind.MUL, operands * 2, like)
        return self._results(op, op.kind, operands, like, **options)

    def integer(self, value: Value, like: Value | None = None) -> Value:
        """The tensor on integers: of the type `like`, or else of any."""
        if (data := value.data) is not None:
            return _constant(data, like or ranges.element_type((float(data.min()), float(data.max())), self._dtype))
        unpack = value.made_by(Kind.DEQUANTIZE)
        source = unpack.input if unpack and unpack.input.dtype is self._dtype and not value.is_weight else value
        like = like or (self.type_of(value) if source is value else source)
        made = (user.output for user in source.users if user.kind is Kind.QUANTIZE)
        found = next((each for each in (source, *made) if each.same_elements(like)), None)
        return found or _build.op(Kind.QUANTIZE, source, like=like)

    def type_of(self, value: Value) -> Value:
        return ranges.element_type(self._limits[value.id], self._dtype)

    @staticmethod
    def _results(op: Op, kind: Kind, operands: list[Value], like: Value, **changes: object) -> list[Value]:
        results = [Value(like.dtype, value.shape, like.quant) for value in op.outputs]
        made = _build.several(kind, operands, results, {**op.options, **changes})
        return [dequantized(result) for result in made.outputs]


def dequantized(value: Value) -> Value:
    return _build.op(Kind.DEQUANTIZE, value, like=_FLOAT)


def _symmetric(weights: Value) -> Value:
    assert weights.data is not None
    return _constant(weights.data, Value(DType.INT8, quant=Quant.of(max(largest(weights), 1e-9) / 127)))


def _constant(data: Array, like: Value) -> Value:
    return _build.constant(quantized(np.maximum(data.astype(float), -_HUGE), like), quant=like.quant)


def _with_room_for(weights: Value, bias_sizes: Array, axis: int) -> Value:
    """A channel whose weights are all but zero gets a wider scale, since its bias is counted in the same steps."""
    assert weights.quant is not None
    assert weights.data is not None
    own = np.asarray(weights.quant.scales)
    wider = np.maximum(own, bias_sizes / _MOST_BIAS_STEPS)
    if np.array_equal(own, wider):
        return weights
    factors = (own / wider).reshape([-1 if each == axis else 1 for each in range(weights.rank)])
    steps = np.round(weights.data * factors).astype(np.int8)
    return Value(DType.INT8, weights.shape, Quant.of(wider, 0, axis), Buffer.of(steps))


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


class Assembled(NamedTuple):
    model: Model
    rewrites: list[Rewrite]


class Assembly:
    """It edits a copy of the float model. Layers and ops of the float model name their twins, by their results' ids."""

    def __init__(self, model: Model, compressed: Callable[[Layer, Precision], Compressed]) -> None:
        self._model, self._compressed = tflite.copy(model), compressed
        self._places = {value.id: (graph, value) for graph in self._model.graphs for value in graph.values()}
        self._constants: dict[Layer, Stored] = {}
        self._rewrites: list[Rewrite] = []

    def put_on_integers(self, order: Sequence[Op], plan: Plan, following: Collection[Op], found: Activations) -> None:
        """`order` is that of the float model's ops, so that each op finds its operands on integers already."""
        integers = self._on_integers(found)
        layers = {op: layer for layer, precision in plan.items() if precision in STATIC for op in layer.products}
        for original in (op for op in order if op in layers or op in following):
            graph, op = self._twin(original)
            if original in layers and op.has(Trait.LINEAR):
                layer = layers[original]
                shift = self._compressed(layer, plan[layer]).bias_shifts.get(original)
                results = integers.layer(op, self._stored(layer, plan[layer]).tensor(), shift)
            elif lstm.starts_from_zeros(op):
                results = integers.recurrent(op)
            else:
                results = integers.other(op)
            steps = [result.producer.input for result in results if result.producer]
            self._replace(graph, op, results, plan[layers[original]] if original in layers else found.dtype.label)
            for value, old in zip(steps, original.outputs, strict=True):
                value.name = f"{old.name}_quantized" if old.name else value.name

    def round_the_interface(self, found: Activations) -> None:
        """Give each float input and output a conversion from and to integers, for `io=quantize` to take away."""
        integers, known = self._on_integers(found), {value.id for value in found.ranges}
        for graph in self._model.entries():
            for value in (value for value in graph.outputs if is_float(value) and value.id in known):
                if value.producer and not value.made_by(Kind.DEQUANTIZE):
                    inner = Value(value.dtype, value.shape, name=f"{value.name}_float", id=self._model.new_id())
                    redirect_producer(value, inner)
                    redirect_users(value, inner)
                    self._append(graph, dequantized(integers.integer(inner, integers.type_of(value))), value)
            for value in (value for value in graph.inputs if is_float(value) and value.id in known):
                if readers := [op for op in value.users if op.kind is not Kind.QUANTIZE]:
                    rounded = Value(value.dtype, value.shape, name=f"{value.name}_float", id=self._model.new_id())
                    self._append(graph, dequantized(integers.integer(value)), rounded)
                    for op in readers:
                        graph.remove(op)
                        op.inputs = tuple(rounded if each is value else each for each in op.inputs)
                        graph.add(op)

    def compress_weights(self, plan: Plan) -> None:
        """The layers whose ops still compute in float."""
        for layer, precision in ((layer, each) for layer, each in plan.items() if each is not Precision.FLOAT):
            for reader in layer.readers:
                if reader.op.output.id not in self._places or (precision in STATIC and reader.role is Role.PRODUCT):
                    continue
                graph, op = self._twin(reader.op)
                if op in graph.ops and still_reads_floats(op, reader):
                    self._replace(graph, op, self._stored(layer, precision).rebuilt(graph, op, reader), precision)

    def finished(self) -> Assembled:
        for value in (value for op in self._model.ops() for value in op.inputs if value.extras):
            value.exotic |= isinstance(value.extras.details, BlockScales)
        self._model.edited |= bool(self._rewrites)
        return Assembled(self._model, self._rewrites)

    def _stored(self, layer: Layer, precision: Precision) -> Stored:
        if layer not in self._constants:
            made = None if precision is Precision.FP16 else self._compressed(layer, precision)
            self._constants[layer] = Stored(self._model, layer, precision, made)
        return self._constants[layer]

    def _on_integers(self, found: Activations) -> OnIntegers:
        return OnIntegers({value.id: limits for value, limits in found.ranges.items()}, found.dtype)

    def _twin(self, original: Op) -> tuple[Graph, Op]:
        """The op that makes the original's result now, or the original itself if that result is gone."""
        graph, value = self._places[original.output.id]
        return graph, value.producer or original

    def _replace(self, graph: Graph, op: Op, results: Sequence[Value], precision: str) -> None:
        rewrite = Rewrite(_RULE, graph.id, op.output.id, note=f"The precision is {precision}.")
        Edit(graph, op, dict(zip(op.outputs, results, strict=True))).commit(self._model, rewrite)
        self._rewrites.append(rewrite)

    def _append(self, graph: Graph, made: Value, result: Value) -> None:
        """Add the new ops behind `made` to the graph, and have the last write `result`."""
        for op in new_ops([made]):
            op.id, op.output.id = self._model.new_id(), self._model.new_id()
            graph.add(op)
        redirect_producer(made, result)
        self._model.edited = True
