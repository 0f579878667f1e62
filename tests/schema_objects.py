"""Files through LiteRT's own schema classes: a reader and writer that share nothing with the product's."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(data)


def packed(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def record(table, /, **fields):
    made = getattr(schema, f"{table}T")()
    vars(made).update(fields)
    return made


def with_metadata(data, name, content):
    model = unpacked(data)
    model.metadata.append(record("Metadata", name=name, buffer=len(model.buffers)))
    model.buffers.append(record("Buffer", data=list(content)))
    return packed(model)


def _plain(found):
    """Nested fields, without those that are absent, empty or zero."""
    if isinstance(found, np.ndarray):
        return found.tobytes()
    if isinstance(found, list):
        return list(map(_plain, found))
    if hasattr(found, "__dict__"):
        return {name: value for name, field in vars(found).items() if (value := _plain(field))}
    return found


def meaning(data):
    """Everything that a file says, with buffer and opcode numbers replaced by what they refer to."""
    model = unpacked(data)
    contents = [data[b.offset : b.offset + b.size] if b.offset > 1 else _plain(b.data) for b in model.buffers]
    for holder in [*(model.metadata or []), *(t for graph in model.subgraphs for t in graph.tensors or [])]:
        holder.buffer = contents[holder.buffer]
    for op in (op for graph in model.subgraphs for op in graph.operators or []):
        code = model.operatorCodes[op.opcodeIndex]
        op.opcodeIndex = [max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode or None, code.version]
    model.metadataBuffer = [] if model.metadataBuffer is None else [contents[i] for i in model.metadataBuffer]
    model.buffers = model.operatorCodes = None
    return _plain(model)
