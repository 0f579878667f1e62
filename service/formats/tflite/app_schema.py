"""The flatbuffer in TFLITE_METADATA as nested dicts, by version 1.5.0 of its schema, which LiteRT does not ship."""

from collections.abc import Iterator
from typing import Any

from service.formats.tflite.flat import OFFSET, Corrupt, Field, Sink, Source, Table

Record = dict[str, Any]
"""A table's fields by name, without those that are absent."""

FEATURE, IMAGE, BOUNDING_BOX, AUDIO = range(1, 5)
"""The values of `properties_type`."""
NORMALIZATION = 1
"""A value of `options_type`."""
AXIS_LABELS, VALUE_LABELS, AXIS_CALIBRATION = range(2, 5)
"""Values of a file's `type`."""

_IDENTIFIER = b"M001"
_Type = str | list[str] | tuple[str, ...]
"""A struct code, `text`, `bytes` or a table's name; a list of one of those; or the tables of a union."""
_TABLES: dict[str, dict[str, _Type]] = {
    "Model": {
        "name": "text",
        "description": "text",
        "version": "text",
        "subgraphs": ["Subgraph"],
        "author": "text",
        "license": "text",
        "files": ["File"],
        "min_parser_version": "text",
    },
    "Subgraph": {
        "name": "text",
        "description": "text",
        "inputs": ["Tensor"],
        "outputs": ["Tensor"],
        "files": ["File"],
        "input_units": ["Unit"],
        "output_units": ["Unit"],
        "input_groups": ["Group"],
        "output_groups": ["Group"],
        "custom": ["Custom"],
    },
    "Tensor": {
        "name": "text",
        "description": "text",
        "dimension_names": ["text"],
        "content": "Content",
        "units": ["Unit"],
        "stats": "Stats",
        "files": ["File"],
    },
    "File": {"name": "text", "description": "text", "type": "b", "locale": "text", "version": "text"},
    "Group": {"name": "text", "tensor_names": ["text"]},
    "Custom": {"name": "text", "data": "bytes"},
    "Stats": {"max": ["f"], "min": ["f"]},
    "Content": {"properties_type": "B", "properties": ("Feature", "Image", "BoundingBox", "Audio"), "range": "Range"},
    "Range": {"min": "i", "max": "i"},
    "Feature": {},
    "Image": {"color_space": "b", "default_size": "Size"},
    "Size": {"width": "I", "height": "I"},
    "BoundingBox": {"index": ["I"], "type": "b", "coordinate_type": "b"},
    "Audio": {"sample_rate": "I", "channels": "I"},
    "Unit": {
        "options_type": "B",
        "options": ("Normalization", "Calibration", "Threshold", "Bert", "SentencePiece", "Regex"),
    },
    "Normalization": {"mean": ["f"], "std": ["f"]},
    # These two floats are only carried over, so they stay as their bits.
    "Calibration": {"transformation": "b", "default_score": "I"},
    "Threshold": {"threshold": "I"},
    "Bert": {"files": ["File"]},
    "SentencePiece": {"models": ["File"], "files": ["File"]},
    "Regex": {"pattern": "text", "files": ["File"]},
}


def read(source: Source) -> Record:
    """Raises `Corrupt` or `struct.error`. What is newer than the schema is left out, and noted in `source.newer`."""
    if source.span(4, 4) != _IDENTIFIER:
        raise Corrupt("it has another identifier")
    return _read_table(source, source.follow(0), "Model")


def _read_table(source: Source, at: int, name: str) -> Record:
    table, record = Table(source, at, name, len(_TABLES[name])), Record()
    for slot, (field, kind) in enumerate(_TABLES[name].items()):
        if not table.slots[slot]:
            continue
        if not isinstance(kind, tuple):
            record[field] = _read_field(table, slot, kind)
        elif 0 < (member := record.get(f"{field}_type", 0)) <= len(kind):
            record[field] = _read_field(table, slot, kind[member - 1])
        else:
            source.newer.add(name)
    return record


def _read_field(table: Table, slot: int, kind: str | list[str]) -> Any:
    source = table.source
    match kind:
        case "text":
            return table.text(slot)
        case "bytes":
            source.spend(len(table.raw(slot)))
            return bytes(table.raw(slot))
        case ["text"]:
            return [source.text(at) for at in table.targets(slot)]
        case [name] if name in _TABLES:
            return [_read_table(source, at, name) for at in table.targets(slot)]
        case [code]:
            return list(table.numbers(slot, code))
        case str(name) if name in _TABLES:
            return _read_table(source, table.target(slot), name)
    return table.scalar(slot, f"<{kind}")


def write(record: Record) -> bytes:
    sink = Sink()
    return b"".join(sink.finish(_written(sink, record, "Model"), _IDENTIFIER))


def _written(sink: Sink, content: Any, kind: str | list[str]) -> int:
    match kind:
        case "text":
            return sink.text(content)
        case "bytes":
            return sink.raw(content)
        case [code] if len(code) == 1:
            return sink.numbers(content, code)
        case [item]:
            return sink.references([_written(sink, each, item) for each in content])
    return sink.table(*_fields(sink, content, str(kind)))


def _fields(sink: Sink, record: Record, name: str) -> Iterator[Field]:
    for slot, (field, kind) in enumerate(_TABLES[name].items()):
        if field not in record:
            continue
        if isinstance(kind, tuple):
            yield slot, OFFSET, _written(sink, record[field], kind[record[f"{field}_type"] - 1])
        elif isinstance(kind, str) and len(kind) == 1:
            yield slot, kind, record[field]
        else:
            yield slot, OFFSET, _written(sink, record[field], kind)


def file_names(record: Record) -> Iterator[str]:
    """The packed files that the record names at any depth, each as often as it does."""
    for field, content in record.items():
        for inner in content if isinstance(content, list) else [content]:
            if field in ("files", "models"):
                yield inner.get("name", "")
            elif isinstance(inner, dict):
                yield from file_names(inner)
