"""A .tflite file as IR. Slot numbers are the fields' places in LiteRT's schema.fbs."""

import io
import mmap
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from service.errors import InvalidModel
from service.formats import sniff
from service.formats.tflite import metadata, packed_files, schema
from service.formats.tflite.extras import (
    BlockScales,
    GraphExtras,
    ModelExtras,
    OpExtras,
    StoredQuantization,
    TensorExtras,
)
from service.formats.tflite.flat import Corrupt, Source, Table
from service.ir.graph import ABSENT, Declared, Graph, Model, Op, Signature, Value
from service.ir.infer import declared_shape
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import Buffer, DType, Options, Quant
from service.ir.validate import validate

MAX_OPS_AND_TENSORS = 3_000_000
_KINDS = {kind.value: kind for kind in Kind}
_DTYPES = {dtype.value: dtype for dtype in DType}
_DETAILS = {1: "CustomQuantization", 2: "BlockwiseQuantization", 3: "MultiAxisQuantization"}
_T = TypeVar("_T")


def read(path: Path, first_id: int = 0) -> Model:
    """The model, validated, with its weights left in the memory-mapped file."""
    with path.open("rb") as file:
        sniff.require_tflite(file.read(sniff.HEAD_BYTES))
        return _read(file, memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), first_id)


def read_bytes(data: bytes) -> Model:
    sniff.require_tflite(data[: sniff.HEAD_BYTES])
    return _read(io.BytesIO(data), memoryview(data))


def _read(file: BinaryIO, data: memoryview, first_id: int = 0) -> Model:
    try:
        model = _Reader(Source(data), first_id).read(file)
    except (Corrupt, struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
        cause = str(error) if isinstance(error, Corrupt) else f"a table points outside its {len(data)} bytes"
        raise InvalidModel(f"The file is truncated or corrupt: {cause}. Copy or export the model again.") from error
    validate(model)
    return model


def _pick(items: Sequence[_T], index: int, what: str, owner: str) -> _T:
    if not 0 <= index < len(items):
        raise Corrupt(f"{owner} refers to {what} index {index}, which is out of range [0, {len(items)})")
    return items[index]


class _Opcode(NamedTuple):
    code: int
    custom_name: str
    version: int


class _Reader:
    def __init__(self, source: Source, first_id: int) -> None:
        self.source = source
        self.root = schema.table(source, source.follow(0), "Model")
        self.extras = ModelExtras(self.root.scalar(0, "<I"), self.root.text(3))
        self.model = Model(extras=self.extras, next_id=first_id)
        self.options = schema.OptionsReader(source)
        self.weights_end = 0
        self.buffers = [self._buffer(found) for found in schema.tables(self.root, 4, "Buffer")] or [None]
        self.opcodes = [
            _Opcode(max(found.scalar(0, "<b"), found.scalar(3, "<i")), found.text(1), found.scalar(2, "<i", 1))
            for found in schema.tables(self.root, 1, "OperatorCode")
        ]

    def read(self, file: BinaryIO) -> Model:
        model, root = self.model, self.root
        subgraphs = schema.tables(root, 2, "SubGraph")
        if not subgraphs:
            raise Corrupt("it has no subgraph")
        model.graphs = [Graph(found.text(4), index) for index, found in enumerate(subgraphs)]
        model.next_graph_id = len(model.graphs)
        tensors = [self._graph(found, graph) for found, graph in zip(subgraphs, model.graphs, strict=True)]
        model.signatures = [self._signature(found, tensors) for found in schema.tables(root, 7, "SignatureDef")]
        model.metadata = [
            (found.text(0), self._metadata_buffer(found.scalar(1, "<I")))
            for found in schema.tables(root, 6, "Metadata")
        ]
        metadata.read_control_edges(model)
        metadata.read_dimension_names(model)
        self.extras.metadata_buffers = [self._metadata_buffer(index) for index in root.numbers(5, "i")]
        self.extras.external_groups = self._carried(root, 8, "ExternalBufferGroup")
        self.extras.external_buffers = self._carried(root, 9, "ExternalBuffer")
        self.extras.packed_files = packed_files.find(file, self.source.data, self.weights_end)
        if any(op.custom_name == "ethos-u" for op in model.ops()):
            model.untouchable.append("Vela has compiled it, and its commands hold the addresses of its tensors")
        if self.source.newer:
            names = ", ".join(sorted(self.source.newer))
            model.untouchable.append(f"It has fields newer than the installed ai-edge-litert's schema ({names})")
        return model

    def _carried(self, parent: Table, slot: int, name: str) -> tuple[bytes, ...]:
        return tuple(schema.carried(found, name) for found in schema.tables(parent, slot, name))

    def _behind(self, offset: int, size: int) -> Buffer:
        self.weights_end = max(self.weights_end, offset + size)
        return Buffer(self.source.span(offset, size))

    def _buffer(self, found: Table) -> Buffer | None:
        offset = found.scalar(1, "<Q")
        if offset > 1:
            self.extras.buffers_behind = True
            content = self._behind(offset, found.scalar(2, "<Q"))
        else:
            content = Buffer(found.raw(0))
            self.weights_end = max(self.weights_end, found.end_of(0))
        return content if len(content) else None

    def _metadata_buffer(self, index: int) -> Buffer:
        return _pick(self.buffers, index, "buffer", "its metadata") or Buffer(b"")

    def _graph(self, found: Table, graph: Graph) -> list[Value]:
        owner = f"subgraph {graph.id}"
        tensor_tables, op_tables = found.targets(0), found.targets(3)
        if self.model.next_id + len(tensor_tables) + len(op_tables) > MAX_OPS_AND_TENSORS:
            raise InvalidModel(f"The model has more than {MAX_OPS_AND_TENSORS:,} ops and tensors, which is the limit.")
        tensors = [Value(DType.UNKNOWN, id=self.model.new_id()) for _ in tensor_tables]
        for at, value in zip(tensor_tables, tensors, strict=True):
            self._tensor(schema.table(self.source, at, "Tensor"), value, tensors)
        graph.extras = GraphExtras(found.scalar(5, "<i", -1))
        graph.inputs = [_pick(tensors, index, "tensor", f"an input of {owner}") for index in found.numbers(1, "i")]
        graph.set_outputs(_pick(tensors, index, "tensor", f"an output of {owner}") for index in found.numbers(2, "i"))
        for value in graph.inputs:
            value.exotic |= value.buffer is not None
        for position, at in enumerate(op_tables):
            graph.add(self._op(schema.table(self.source, at, "Operator"), position, owner, tensors))
        used = set(graph.values())
        graph.spare = [value for value in tensors if value not in used]
        return tensors

    def _tensor(self, found: Table, value: Value, tensors: list[Value]) -> None:
        value.name = found.text(3)
        value.dtype = _DTYPES.get(found.scalar(1, "<b"), DType.UNKNOWN)
        if value.dtype is DType.UNKNOWN:
            self.source.newer.add("TensorType")
        value.buffer = _pick(self.buffers, found.scalar(2, "<I"), "buffer", f"tensor {value.id}")
        value.variable = bool(found.scalar(5, "<B"))
        value.declared = Declared(found.numbers(0, "i"), found.numbers(7, "i"), bool(found.scalar(8, "<B")))
        stored_whole = value.buffer is not None and min(value.declared.shape, default=0) >= 0
        shape = value.declared.shape if stored_whole else declared_shape(value)
        value.shape, value.ranked = shape or (), shape is not None
        extras = TensorExtras(external_buffer=found.scalar(10, "<I"), has_name=bool(found.slots[3]))
        if at := found.target(4):
            self._quantization(schema.table(self.source, at, "QuantizationParameters"), value, extras, tensors)
        if at := found.target(6):
            extras.sparsity = self._sparsity(schema.table(self.source, at, "SparsityParameters"))
        if found.slots[9]:
            extras.variants = self._carried(found, 9, "VariantSubType")
        value.exotic = bool(extras.details_type or extras.sparsity or extras.external_buffer)
        if value.dtype is DType.BOOL and value.buffer is not None:
            # Kernels read a byte other than 0 or 1 as true, or as its number.
            value.exotic |= bool(bytes(value.buffer.bytes).strip(b"\0\1"))
        value.extras = extras

    def _quantization(self, found: Table, value: Value, extras: TensorExtras, tensors: list[Value]) -> None:
        if not any(found.slots):
            return
        minimum, maximum, scales = (found.numbers(slot, "f") for slot in range(3))
        stored = StoredQuantization(minimum, maximum, scales, found.numbers(3, "q"), found.scalar(6, "<i"))
        extras.quantization = stored
        if stored.scales and not value.dtype.is_float:
            points = stored.zero_points * len(stored.scales) if len(stored.zero_points) == 1 else stored.zero_points
            value.quant = Quant(stored.scales, points, stored.axis if len(stored.scales) > 1 else 0)
        kind, at = found.scalar(4, "<B"), found.target(5)
        if not kind or not at:
            return
        extras.details_type = kind
        if kind not in _DETAILS:
            self.source.newer.add("QuantizationDetails")
            return
        details = schema.table(self.source, at, _DETAILS[kind])
        if _DETAILS[kind] == "CustomQuantization":
            extras.details = bytes(details.raw(0))
            return
        indices = details.scalar(0, "<i"), details.scalar(1, "<i")
        parts = [None if i < 0 else _pick(tensors, i, "tensor", f"tensor {value.id}") for i in indices]
        dimensions = details.numbers(3, "i") if len(details.slots) > 3 else ()
        extras.details = BlockScales(parts[0], parts[1], details.scalar(2, "<i"), dimensions)

    def _sparsity(self, found: Table) -> bytes:
        for dimension in schema.tables(found, 2, "DimensionMetadata"):
            for slot in (2, 4):
                if dimension.scalar(slot, "<B") > 3:
                    self.source.newer.add("SparseIndexVector")
                elif at := dimension.target(slot + 1):
                    schema.table(self.source, at, "Int32Vector")
        return schema.carried(found, "SparsityParameters")

    def _op(self, found: Table, position: int, graph: str, tensors: list[Value]) -> Op:
        opcode = _pick(self.opcodes, found.scalar(0, "<I"), "opcode", f"op {position} of {graph}")
        kind = _KINDS.get(opcode.code, Kind.UNKNOWN)

        def values(slot: int) -> tuple[Value, ...]:
            indices = found.numbers(slot, "i")
            for index in indices:
                if not -1 <= index < len(tensors):
                    _pick(tensors, index, "tensor", f"op {position} ({kind.name}) of {graph}")
            return tuple([ABSENT if index < 0 else tensors[index] for index in indices])

        extras = OpExtras(opcode.code, None, None, found.scalar(6, "<b"), False, found.numbers(7, "?"), values(8))
        extras.debug_index = found.scalar(13, "<i", -1)
        if (offset := found.scalar(9, "<Q")) > 1:
            extras.custom_options, extras.custom_options_behind = self._behind(offset, found.scalar(10, "<Q")), True
        elif found.slots[5]:
            extras.custom_options = Buffer(found.raw(5))
        op = Op(kind, values(1), values(2), version=opcode.version, custom_name=opcode.custom_name, extras=extras)
        op.id, op.position = self.model.new_id(), position
        op.ordered = bool(extras.intermediates) or any(extras.mutating_inputs)
        for union, slot in enumerate((3, 11)):
            if (member := found.scalar(slot, "<B")) and (at := found.target(slot + 1)):
                self._options(op, (union, member), at, f"op {position} ({kind.name}) of {graph}")
        if op.has(Trait.CALLS) and not op.graphs:
            op.defect = "it names no subgraph"
        return op

    def _options(self, op: Op, which: schema.OptionsTable, at: int, owner: str) -> None:
        name = schema.options_name(which)
        if name is None or op.extras.options_table is not None:
            self.source.newer.add("BuiltinOptions")
            return
        op.extras.options_table = which
        op.options = self.options.read(at, name)
        if op.has(Trait.PURE) and op.options and schema.options_table_of(op.kind) != which:
            op.defect = f"it has the options of another op ({name})"
        if fields := schema.CALLEE_FIELDS.get(name):
            given = [op.options[field] for field in fields]
            indices = (given[0] or ()) if fields[0] in schema.LISTS_OF_CALLEES else given
            op.graphs = tuple(_pick(self.model.graphs, index, "subgraph", owner) for index in indices)
            op.options = Options({key: setting for key, setting in op.options.items() if key not in fields})

    def _signature(self, found: Table, tensors: list[list[Value]]) -> Signature:
        owner = f"signature {found.text(2)!r}"
        graph = _pick(self.model.graphs, found.scalar(4, "<I"), "subgraph", owner)
        inputs, outputs = (
            [
                (entry.text(0), _pick(tensors[graph.id], entry.scalar(1, "<I"), "tensor", owner))
                for entry in schema.tables(found, slot, "TensorMap")
            ]
            for slot in (0, 1)
        )
        if not all(value.is_output for _, value in outputs) or not {value for _, value in inputs} <= set(graph.inputs):
            self.model.untouchable.append(f"Its {owner} names a tensor that is no input or output of the subgraph")
        return Signature(found.text(2), graph, inputs, outputs)
