"""The options of the custom ops that have builtin forms."""

import struct
from functools import cache
from typing import Any, NamedTuple

from flatbuffers import flexbuffers

from service.ir.builder import CannotBuild
from service.ir.graph import Op

FLEX = "Flex"
# The fields of TensorFlow's NodeDef and AttrValue that hold text, integers, flags and lists of integers.
_NODE = """
name: "node.proto"
message_type { name: "Node" field { name: "attr" number: 5 label: LABEL_REPEATED type_name: "Entry" } }
message_type {
  name: "Entry" field { name: "key" number: 1 type: TYPE_BYTES } field { name: "value" number: 2 type_name: "Value" }
}
message_type {
  name: "Value"
  field { name: "list" number: 1 type_name: "List" }
  field { name: "s" number: 2 type: TYPE_BYTES }
  field { name: "i" number: 3 type: TYPE_INT64 }
  field { name: "b" number: 5 type: TYPE_BOOL }
}
message_type { name: "List" field { name: "i" number: 3 label: LABEL_REPEATED type: TYPE_INT64 } }
"""


@cache
def _node_type() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    return message_factory.GetMessages([text_format.Parse(_NODE, descriptor_pb2.FileDescriptorProto())])["Node"]


def _options(op: Op) -> bytes:
    return bytes(op.extras.custom_options.bytes) if op.extras and op.extras.custom_options else b""


def flex_attributes(op: Op) -> dict[str, Any]:
    """A Flex op's options are a FlexBuffers vector of its name and its NodeDef."""
    from google.protobuf import message

    try:
        node = _node_type().FromString(bytes(flexbuffers.GetRoot(_options(op)).AsVector[1].AsStringBytes))
    except (message.DecodeError, struct.error, LookupError, TypeError, ValueError) as error:
        raise CannotBuild("its options are not a NodeDef") from error
    return {
        entry.key.decode(errors="replace"): list(content.i) if field.name == "list" else content
        for entry in node.attr
        for field, content in entry.value.ListFields()
    }


class TransposedWindow(NamedTuple):
    is_same: bool
    strides: tuple[int, int]


def transposed_window(op: Op) -> TransposedWindow:
    """MediaPipe's Convolution2DTransposeBias stores a C struct: the padding, and the strides of width and height."""
    padding, across, down = struct.unpack_from("<3i", _options(op).ljust(12, b"\0"))
    if padding not in (1, 2) or min(across, down) < 1:
        raise CannotBuild("its options are not a padding and two strides")
    return TransposedWindow(padding == 1, (down, across))
