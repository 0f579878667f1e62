"""Making the model that a plan describes."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from service.analysis.matching import is_float
from service.formats import tflite
from service.formats.tflite.extras import BlockScales
from service.ir.builder import new_ops
from service.ir.graph import Graph, Model, Op, Value, redirect_producer, redirect_users
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.quantization import weights
from service.quantization.activations import Activations
from service.quantization.compression import Compressed
from service.quantization.integers import OnIntegers, dequantized
from service.quantization.layers import Layer, Plan, Role
from service.quantization.precision import STATIC, Precision
from service.quantization.weights import Stored
from service.rewrite import Rule
from service.rewrite.edit import Edit
from service.rewrite.journal import Rewrite

_RULE = Rule("quantize", "quantize", "An op gets weights or arithmetic of fewer bits, which rounds its results.")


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
                if op in graph.ops and weights.still_reads_floats(op, reader):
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
