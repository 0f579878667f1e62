"""The .tflite flatbuffer format."""

from service.formats.tflite.copies import copy
from service.formats.tflite.files import ModelFile
from service.formats.tflite.reader import read, read_bytes
from service.formats.tflite.writer import FIRST_TO_READ_BEHIND, fits_inline, oldest_reader, write, write_bytes

__all__ = [
    "FIRST_TO_READ_BEHIND",
    "ModelFile",
    "copy",
    "fits_inline",
    "oldest_reader",
    "read",
    "read_bytes",
    "write",
    "write_bytes",
]
