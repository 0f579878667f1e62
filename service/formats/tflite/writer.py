"""IR as a .tflite file. Slot numbers are the fields' places in LiteRT's schema.fbs."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from service.formats.tflite import metadata, schema
from service.formats.tflite.extras import (
    BlockScales,
    GraphExtras,
    ModelExtras,
    OpExtras,
    StoredQuantization,
    TensorExtras,
)
from service.formats.tflite.flat import OFFSET, Field, Sink
from service.ir.graph import ABSENT, Declared, Graph, Model, Op, Signature, Value
from service.ir.kinds import Kind
from service.ir.releases import OLDEST, Release
from service.ir.types import Buffer

FIRST_TO_READ_BEHIND = (2, 14, 0)
_MAX_INLINE_BYTES = (1 << 31) - (1 << 27)
_ALIGNMENT = 16
_SMALL_BUFFER = 256
_NO_EXTRAS = TensorExtras()


def write(model: Model, path: Path) -> None:
    with path.open("w+b") as file:
        _write(model, file)


def write_bytes(model: Model) -> bytes:
    file = io.BytesIO()
    _write(model, file)
    return file.getvalue()


def fits_inline(model: Model) -> bool:
    buffers = {value.buffer for graph in model.graphs for value in graph.values() if value.buffer is not None}
    return sum(map(len, buffers)) <= _MAX_INLINE_BYTES


def oldest_reader(model: Model) -> Release:
    """The first release that finds all of the model's weights in its file."""
    is_behind = (model.extras is not None and model.extras.buffers_behind) or not fits_inline(model)
    return FIRST_TO_READ_BEHIND if is_behind else OLDEST


def _write(model: Model, file: BinaryIO) -> None:
    writer = _Writer(model, behind_start=_ALIGNMENT)
    pieces = writer.flatbuffer()
    if writer.behind:
        # Offsets behind the flatbuffer count from the file's start. Their values do not change its size.
        writer = _Writer(model, behind_start=writer.sink.size)
        pieces = writer.flatbuffer()
    file.writelines(pieces + writer.behind)
    if writer.extras.packed_files is not None:
        writer.extras.packed_files.append_to(file)


def _tensors_of(model: Model, graph: Graph) -> list[Value]:
    found = dict.fromkeys(graph.values())
    found.update(dict.fromkeys(value for value in graph.spare if value.variable or not model.edited))
    found.update(dict.fromkeys(value for op in graph.ops if op.extras for value in op.extras.intermediates))
    for value in list(found):
        if value.extras and isinstance(details := value.extras.details, BlockScales):
            found.update(dict.fromkeys(part for part in (details.scales, details.zero_points) if part))
    found.pop(ABSENT, None)
    return sorted(found, key=lambda value: value.id)


def _identity(buffer: Buffer) -> Buffer | bytes:
    return bytes(buffer.bytes) if len(buffer) <= _SMALL_BUFFER else buffer


class _Writer:
    def __init__(self, model: Model, behind_start: int) -> None:
        self.model = model
        self.extras: ModelExtras = model.extras or ModelExtras()
        self.sink = Sink()
        self.behind: list[bytes | memoryview] = []
        self.behind_end = behind_start
        self.graph_index = {graph: index for index, graph in enumerate(model.graphs)}
        self.tensor_index = {
            graph: {value: index for index, value in enumerate(_tensors_of(model, graph))} for graph in model.graphs
        }
        self.buffer_index: dict[Buffer | bytes, int] = {b"": 0}
        self.opcode_index: dict[tuple[int, str, int], int] = {}
        self.options: dict[object, int] = {}
        self.lists: dict[object, int] = {}

    def flatbuffer(self) -> list[bytes | memoryview]:
        model, sink, extras = self.model, self.sink, self.extras
        orders = [graph.schedule() for graph in model.graphs]
        tensors = [value for indices in self.tensor_index.values() for value in indices]
        described = metadata.current(model, orders, tensors)
        # The converter gives each piece of metadata its own buffer, and tools overwrite them in place.
        own = [buffer for _, buffer in described] + extras.metadata_buffers
        for key in [*(_identity(value.buffer) for value in tensors if value.buffer is not None), *own]:
            self.buffer_index.setdefault(key, len(self.buffer_index))
        buffers = self._buffers(set(own))
        graphs = [self._graph(graph, order) for graph, order in zip(model.graphs, orders, strict=True)]
        entries = [sink.table((0, OFFSET, sink.text(name)), (1, "I", self.buffer_index[b])) for name, b in described]
        root = sink.table(
            (0, "I", extras.version),
            (1, OFFSET, sink.references([self._opcode(*key) for key in self.opcode_index])),
            (2, OFFSET, sink.references(graphs)),
            (3, OFFSET, self._text(extras.description)),
            (4, OFFSET, sink.references(buffers)),
            (5, OFFSET, self._numbers([self.buffer_index[buffer] for buffer in extras.metadata_buffers], "i")),
            (6, OFFSET, self._references(entries)),
            (7, OFFSET, self._references([self._signature(signature) for signature in model.signatures])),
            (8, OFFSET, self._carried(extras.external_groups)),
            (9, OFFSET, self._carried(extras.external_buffers)),
        )
        return sink.finish(root, b"TFL3")

    def _text(self, text: str) -> int:
        return self.sink.text(text) if text else 0

    def _numbers(self, values: Sequence[int | float], code: str) -> int:
        return self.sink.numbers(values, code) if values else 0

    def _shared_numbers(self, values: tuple[int | float, ...], code: str) -> int:
        """Tied weights have the same scales, and layers of one width the same zero points. Each list is stored once."""
        if len(values) < 2:
            return self._numbers(values, code)
        if (code, values) not in self.lists:
            self.lists[code, values] = self._numbers(values, code)
        return self.lists[code, values]

    def _references(self, targets: Sequence[int]) -> int:
        return self.sink.references(targets) if targets else 0

    def _carried(self, flatbuffers: Sequence[bytes]) -> int:
        return self._references([self.sink.embedded(flatbuffer) for flatbuffer in flatbuffers])

    def _put_behind(self, content: bytes | memoryview, first_slot: int) -> list[Field]:
        offset, padding = self.behind_end, bytes(-len(content) % _ALIGNMENT)
        self.behind += [content, padding]
        self.behind_end += len(content) + len(padding)
        return [(first_slot, "Q", offset), (first_slot + 1, "Q", len(content))]

    def _buffers(self, always_inline: set[Buffer]) -> list[int]:
        contents = {key: key.bytes if isinstance(key, Buffer) else key for key in self.buffer_index}
        behind = self.extras.buffers_behind or sum(map(len, contents.values())) > _MAX_INLINE_BYTES
        fields: list[list[Field]] = []
        for key, content in contents.items():
            if not len(content):
                fields.append([])
            elif behind and key not in always_inline:
                fields.append(self._put_behind(content, 1))
            else:
                fields.append([(0, OFFSET, self.sink.raw(content, _ALIGNMENT))])
        return [self.sink.table(*each) for each in fields]

    def _opcode(self, code: int, custom_name: str, version: int) -> int:
        old_code = min(code, Kind.PLACEHOLDER_FOR_GREATER_OP_CODES.value)
        fields = [(0, "b", old_code), (2, "i", version), (3, "i", code)]
        return self.sink.full_table(fields + ([(1, OFFSET, self.sink.text(custom_name))] if custom_name else []))

    def _graph(self, graph: Graph, order: list[Op]) -> int:
        sink, index = self.sink, self.tensor_index[graph] | {ABSENT: -1}
        fields = [
            (0, OFFSET, sink.references([self._tensor(value, index) for value in self.tensor_index[graph]])),
            (1, OFFSET, sink.numbers([index[value] for value in graph.inputs], "i")),
            (2, OFFSET, sink.numbers([index[value] for value in graph.outputs], "i")),
            (3, OFFSET, sink.references([self._op(op, index) for op in order])),
            (4, OFFSET, self._text(graph.name)),
        ]
        return self._with_debug_index(fields, 5, (graph.extras or GraphExtras()).debug_index)

    def _with_debug_index(self, fields: list[Field], slot: int, debug_index: int) -> int:
        present = [field for field in fields if field[2]]
        return self.sink.full_table(present if debug_index == -1 else [*present, (slot, "i", debug_index)])

    def _tensor(self, value: Value, index: dict[Value, int]) -> int:
        extras: TensorExtras = value.extras or _NO_EXTRAS
        declared = value.declared or Declared.of(value.shape)
        return self.sink.table(
            (0, OFFSET, self.sink.numbers(declared.shape, "i")),
            (1, "b", value.dtype),
            (2, "I", 0 if value.buffer is None else self.buffer_index[_identity(value.buffer)]),
            (3, OFFSET, self.sink.text(value.name) if value.name or extras.has_name else 0),
            (4, OFFSET, self._quantization(value, extras, index)),
            (5, "B", value.variable),
            (6, OFFSET, self.sink.embedded(extras.sparsity) if extras.sparsity else 0),
            (7, OFFSET, self._numbers(declared.signature, "i")),
            (8, "B", declared.has_rank),
            (9, OFFSET, self._carried(extras.variants)),
            (10, "I", extras.external_buffer),
        )

    def _quantization(self, value: Value, extras: TensorExtras, index: dict[Value, int]) -> int:
        stored, quant, details = extras.quantization, value.quant, extras.details
        if stored is None and quant is not None:
            stored = StoredQuantization((), (), quant.scales, quant.zero_points, quant.axis)
        if stored is None:
            return 0
        if isinstance(details, BlockScales):
            scales, points = (index[part or ABSENT] for part in (details.scales, details.zero_points))
            dimensions = self._numbers(details.dimensions, "i")
            details_at = self.sink.table(
                (0, "i", scales), (1, "i", points), (2, "i", details.block_size), (3, OFFSET, dimensions)
            )
        else:
            details_at = 0 if details is None else self.sink.table((0, OFFSET, self.sink.raw(details)))
        return self.sink.table(
            (0, OFFSET, self._numbers(stored.minimum, "f")),
            (1, OFFSET, self._numbers(stored.maximum, "f")),
            (2, OFFSET, self._shared_numbers(stored.scales, "f")),
            (3, OFFSET, self._shared_numbers(stored.zero_points, "q")),
            (4, "B", extras.details_type),
            (5, OFFSET, details_at),
            (6, "i", stored.axis),
        )

    def _op(self, op: Op, index: dict[Value, int]) -> int:
        extras: OpExtras = op.extras or OpExtras(op.kind.value, schema.options_table_of(op.kind))
        opcode = self.opcode_index.setdefault((extras.code, op.custom_name, op.version), len(self.opcode_index))
        fields: list[Field] = [
            (0, "I", opcode),
            (1, OFFSET, self.sink.numbers([index[value] for value in op.inputs], "i")),
            (2, OFFSET, self.sink.numbers([index[value] for value in op.outputs], "i")),
            (6, "b", extras.custom_options_format),
            (7, OFFSET, self._numbers(extras.mutating_inputs, "?")),
            (8, OFFSET, self._numbers([index[value] for value in extras.intermediates], "i")),
        ]
        # A RESHAPE's options would be a second, empty shape, which some delegates prefer to the operand.
        if extras.options_table is not None and (op.extras or op.options or op.kind is not Kind.RESHAPE):
            union, member = extras.options_table
            slot = (3, 11)[union]
            fields += [(slot, "B", member), (slot + 1, OFFSET, self._options(op, extras.options_table))]
        if extras.custom_options is not None and extras.custom_options_behind:
            fields += self._put_behind(extras.custom_options.bytes, 9)
        elif extras.custom_options is not None:
            fields.append((5, OFFSET, self.sink.raw(extras.custom_options.bytes, _ALIGNMENT)))
        return self._with_debug_index(fields, 13, extras.debug_index)

    def _options(self, op: Op, which: schema.OptionsTable) -> int:
        key = which, tuple(op.options.items()), op.graphs
        if key not in self.options:
            name = schema.options_name(which)
            assert name is not None
            settings = dict(op.options)
            if fields := schema.CALLEE_FIELDS.get(name):
                callees = [self.graph_index[callee] for callee in op.graphs]
                settings |= zip(fields, [callees] if fields[0] in schema.LISTS_OF_CALLEES else callees, strict=True)
            self.options[key] = self.sink.embedded(schema.packed_options(name, settings))
        return self.options[key]

    def _signature(self, signature: Signature) -> int:
        sink, index = self.sink, self.tensor_index[signature.graph]
        inputs, outputs = (
            sink.references([sink.table((0, OFFSET, sink.text(name)), (1, "I", index[value])) for name, value in side])
            for side in (signature.inputs, signature.outputs)
        )
        key, graph = sink.text(signature.key), self.graph_index[signature.graph]
        return sink.table((0, OFFSET, inputs), (1, OFFSET, outputs), (2, OFFSET, key), (4, "I", graph))
