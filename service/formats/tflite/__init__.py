"""The .tflite flatbuffer format."""

from service.formats.tflite.files import ModelFile
from service.formats.tflite.reader import read, read_bytes
from service.formats.tflite.writer import write, write_bytes

__all__ = ["ModelFile", "read", "read_bytes", "write", "write_bytes"]
