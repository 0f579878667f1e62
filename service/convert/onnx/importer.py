"""The model that an ONNX graph's translations make, with the graph's own interface."""

from pathlib import Path

import onnx

from api_schemas import InspectOptions
from service import targets
from service.analysis.subgraphs import assembled
from service.convert.onnx import control, loading
from service.convert.onnx.emit import FLOAT, cast
from service.convert.onnx.node import Shared, Tensors, element_type
from service.convert.onnx.walk import Scope, Walk, graph_inputs
from service.errors import CannotConvert, InvalidModel, InvalidOption
from service.formats.tflite.metadata import DIMENSION_NAMES
from service.interface.pin import Sizes, asking_for_sizes, chosen_shapes, parse_shapes
from service.ir import dims
from service.ir.builder import CannotBuild
from service.ir.graph import Declared, Graph, Model, Signature, Value, reachable
from service.ir.infer import infer
from service.ir.kinds import Kind
from service.ir.releases import LATEST, first_release
from service.ir.text import printable
from service.ir.types import Buffer, DType
from service.rewrite import Context, driver
from service.rules.lower.flex import flex_function, flex_gelu
from service.rules.lower.old_kernels import within_old_ranks
from service.rules.simplify.cleanup import dead_code

_MOST_UNROLLED, _ALWAYS_UNROLLED, _BYTES_OF_A_STEP = 128, 4, 1500
_MOST_NAMED = 5
_STORED_SIZES = (1, 64, 256, 1024, 16384)
_NO_NAMES = ("?", "*", "-1", "none", "unk", "unknown", "dynamic")


def _input(info: onnx.ValueInfoProto, asked: Sizes | None) -> Value:
    """As the file describes it. `asked` gives the rank where the file does not."""
    name, described = printable(info.name), info.type.tensor_type
    if not info.type.HasField("tensor_type"):
        raise CannotConvert(f"The input {name!r} is no tensor, and LiteRT has no sequences, maps or optional values.")
    if not described.HasField("shape") and asked is None:
        raise InvalidOption(f"The input {name!r} has no rank. Give its sizes with shape={name}:SIZES.")
    own = described.shape.dim if described.HasField("shape") else [onnx.TensorShapeProto.Dimension()] * len(asked or ())
    shape = tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dims.unknown() for dim in own)
    try:
        value = Value(element_type(described.elem_type), shape, name=info.name)
    except CannotBuild as error:
        raise CannotConvert(f"The input {name!r} has no form here: {error.reason}.") from error
    value.declared = Declared.of(shape)._replace(names=tuple(_dimension_name(dim.dim_param) for dim in own))
    return value


def _dimension_name(given: str | bytes) -> str:
    """Some exporters write one word for every size that they do not know, which ties none of them to another."""
    return given if isinstance(given, str) and given.lower() not in _NO_NAMES else ""


def _inputs(graph: onnx.GraphProto, options: InspectOptions) -> list[Value]:
    """With the sizes that the request fixes. The file still marks those as dynamic, so that the report names them.

    ONNX Runtime lets dimensions of one name differ, so each size that stays open is a symbol of its own.
    """
    shapes = parse_shapes(options.shape)
    inputs = [_input(each, shapes.get(each.name, shapes.get(""))) for each in graph_inputs(graph)]
    named = {value: [value.name] for value in inputs}
    is_demanded = not options.static and (bool(options.stream) or targets.devices_for(options)[0].is_accelerator)
    if is_demanded and (question := asking_for_sizes(named, shapes)):
        raise InvalidOption(question)
    for value, shape in chosen_shapes(named, shapes).items():
        _resize(value, dims.example(shape) if options.static or is_demanded else shape)
    return inputs


def _resize(value: Value, shape: dims.Shape) -> None:
    assert value.declared is not None
    value.shape, value.declared = shape, value.declared._replace(shape=dims.example(shape))


def _advice_on_sizes(inputs: list[Value]) -> str:
    """Advice if a dynamic size other than the batch was pinned to 1, at which many models do not work."""
    for value in inputs:
        sizes = list(zip(value.declared.signature if value.declared else (), value.shape, strict=False))
        if (-1, 1) in sizes[value.rank > 1 :]:
            name = printable(value.name)
            return f" The input {name!r} was pinned to {dims.shape_text(value.shape)}. Set it with shape={name}:SIZES."
    return ""


def _most_unrolled(source: onnx.ModelProto, options: InspectOptions) -> int:
    """No GPU or NPU runs a loop, and on a microcontroller each op takes RAM. For a CPU the file may grow a little."""
    target = targets.devices_for(options)[0]
    if options.unroll or not target.is_host:
        return _MOST_UNROLLED
    if target.is_accelerator:
        return 1
    count = sum(node.op_type in ("RNN", "GRU", "LSTM", "Scan") for node in loading.nodes(source.graph))
    return min(max(source.ByteSize() // (10 * _BYTES_OF_A_STEP * max(count, 1)), _ALWAYS_UNROLLED), _MOST_UNROLLED)


def to_model(source: onnx.ModelProto, folder: Path, options: InspectOptions, every_tensor: bool = False) -> Model:
    """`folder` has its external data. The model's warnings say in what it is narrower than the source.

    With `every_tensor`, the outputs are all that the main graph's nodes compute.
    """
    graph, inputs = source.graph, _inputs(source.graph, options)
    scope, notes = _translated(source, folder, options, inputs)
    if every_tensor:
        names = [name for node in graph.node for name in node.output if name]
        named = {name: value for name in names if (value := scope[name]) and value.producer}
    else:
        named = {each.name: _output(each, scope) for each in graph.output}
        if any(0 in value.shape for value in named.values()) and (advice := _advice_on_sizes(inputs)):
            raise InvalidOption(f"An output would be empty.{advice}")
    model = _finished(inputs, named)
    model.warnings = [*_frozen_inputs(graph), *dict.fromkeys(notes)]
    return model


def _translated(
    source: onnx.ModelProto, folder: Path, options: InspectOptions, inputs: list[Value]
) -> tuple[Scope, list[str]]:
    """Where branches differ in rank, the lower one stays, unless the rest of the model then has no form."""
    widened = [cast(value, FLOAT) if value.dtype is DType.FLOAT16 else value for value in inputs]
    is_for_a_cpu, walks = not targets.devices_for(options)[0].is_accelerator, []
    for takes_higher_rank in (False, True):
        shared = Shared(_most_unrolled(source, options), is_for_a_cpu, takes_higher_rank)
        walks.append(walk := Walk(source, folder, shared))
        scope = walk.scope_after(source.graph, {}, widened)
        if not walk.refused:
            return scope, shared.notes
        if not shared.notes:
            break
    raise CannotConvert(walks[0].refusal() + _advice_on_sizes(inputs) * any(reason for _, reason in walks[0].refused))


def _frozen_inputs(graph: onnx.GraphProto) -> list[str]:
    weights = {each.name for each in graph.initializer}
    names = [repr(printable(each.name)) for each in graph.input if each.name in weights]
    listed = ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return [f"Inputs that have an initializer are frozen at its value: {listed}."] * bool(names)


def _output(info: onnx.ValueInfoProto, scope: Scope) -> Value:
    value = scope.get(info.name)
    if value is None:
        raise InvalidModel(f"No node of the ONNX graph makes its output {printable(info.name)!r}.")
    if isinstance(value, Tensors):
        raise CannotConvert(
            f"The output {printable(info.name)!r} is a sequence, which LiteRT lacks. Name its tensors in outputs=."
        )
    return cast(value, DType.FLOAT16) if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 else value


def _finished(inputs: list[Value], named: dict[str, Value]) -> Model:
    outputs = control.with_own_tensors(list(named.values()))
    for name, value in zip(named, outputs, strict=True):
        value.name = name
    main = assembled(Graph("main"), inputs, outputs)
    sides = ([(value.name, value) for value in side] for side in (inputs, outputs))
    model = Model(reachable([main]), [Signature("serving_default", main, *sides)], edited=True)
    model.metadata = [("min_runtime_version", Buffer(bytes(16))), (DIMENSION_NAMES, Buffer(b""))]
    for graph in model.graphs:
        graph.id, model.next_graph_id = model.next_graph_id, model.next_graph_id + 1
        for op in graph.ops:
            op.id, op.is_clone = model.new_id(), False
        for value in graph.values():
            value.id = model.new_id()
            value.name = value.name or _made_up_name(value)
    _store_sizes_that_work(model)
    driver.run(model, [[flex_gelu], [flex_function], [dead_code]], Context(runtime=LATEST))
    # A TRANSPOSE of rank 6 has a version that tells, so it stays in one step unless `runtime` asks otherwise.
    driver.run(model, [[within_old_ranks]], Context(runtime=first_release(Kind.TRANSPOSE, 6)))
    return model


def _store_sizes_that_work(model: Model) -> None:
    """A file stores a size for each dynamic dimension. That is 1, unless strides then leave nothing of a tensor."""
    given = {value: value.shape for value in model.graphs[0].inputs}

    def empty_tensors(sizes: dict[Value, int]) -> int:
        for value, shape in given.items():
            stored = [1 if axis == 0 and len(shape) > 1 else sizes[value] for axis in range(len(shape))]
            model.assumed[value] = tuple(
                dim if isinstance(dim, int) else dims.unknown(own) for dim, own in zip(shape, stored, strict=True)
            )
        infer(model)
        values = (value for graph in model.graphs for value in graph.values() if not value.is_static)
        return sum(min(dims.example(value.shape), default=1) < 1 for value in values)

    if not empty_tensors(dict.fromkeys(given, 1)):
        return
    best = min((dict.fromkeys(given, size) for size in _STORED_SIZES), key=empty_tensors)
    # A recurrent state has its batch on a later axis, which must stay 1 as the other inputs' first axis does.
    for value in (
        value for value in given if value.rank == 3 and isinstance(layers := given[value][0], int) and layers > 1
    ):
        best = min(best | {value: 1}, best, key=empty_tensors)
    empty_tensors(best)
    for value in (value for value in given if not value.is_static):
        _resize(value, value.shape)


def _made_up_name(value: Value) -> str:
    """A translation's inner tensor is named after the node's result, which lies a few ops behind it."""
    after = value
    while not after.name and after.users and value.producer:
        after = next(iter(after.users)).output
    return f"{after.name or 'constant'};{value.id}"
