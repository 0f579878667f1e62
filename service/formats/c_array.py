"""A model as C or C++ source, to be linked into firmware."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from api_schemas import Result

SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc")
_BYTES_A_LINE = 16
_LINES_AT_ONCE = 4096


def source(model: BinaryIO, name: str, result: Result) -> Iterator[str]:
    symbol = f"g_{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')}_data"
    calls = result.accelerator.op_resolver if result.accelerator else []
    yield f"// A .tflite model with the SHA-256 {result.model.sha256}.\n"
    yield from [f"// tflite::MicroMutableOpResolver<{len(calls)}> resolver;\n"] if calls else []
    yield from (f"// resolver.{call};\n" for call in calls)
    yield "\n#include <stdalign.h>\n\n"
    yield f"extern const unsigned int {symbol}_size;\nalignas(16) extern const unsigned char {symbol}[];\n\n"
    yield f"const unsigned int {symbol}_size = {result.model.bytes};\nalignas(16) const unsigned char {symbol}[] = {{\n"
    while chunk := model.read(_BYTES_A_LINE * _LINES_AT_ONCE):
        lines = (chunk[at : at + _BYTES_A_LINE].hex(" ") for at in range(0, len(chunk), _BYTES_A_LINE))
        yield "".join(f"    0x{line.replace(' ', ', 0x')},\n" for line in lines)
    yield "};\n"
