"""Telling a file's format from its content."""

import mmap
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

from service.errors import InvalidModel
from service.formats import bundle, sniff

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
MLIR_BYTECODE = b"ML\xefR"
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_HEAD_BYTES = 1 << 16
# A node's tag and length, then its name, then the tag of its op.
_BINARY_GRAPHDEF = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n[\x80-\xff]?[\x00-\x7f][\w./>-]+\x12")
_ONNX = re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_TEXT_GRAPHDEF = re.compile(rb"(?:\s|#[^\n]*+)*+(?:node|versions|library)\s*+:?\s*+[{<]")
_MLIR = re.compile(rb'(?:\s|//[^\n]*+)*+(?:module\b|"?builtin\.module|"?func(?:\.func)?\b|sdy\.|[#!][\w.]+\s*=)')
# A comment is matched too, so that nothing in it counts.
_OP = re.compile(
    rb'//[^\n]*+|(?:=[ \t]*+|^[ \t]*+|wraps )"?(tfl|stablehlo|mhlo|tf|tf_executor|tf_device)\.\w++(?!\s*+=)',
    re.MULTILINE,
)


def is_text_graphdef(head: bytes) -> bool:
    return bool(_TEXT_GRAPHDEF.match(head.removeprefix(BYTE_ORDER_MARK)))


def entry_path(entry: zipfile.ZipInfo) -> Path:
    """PowerShell writes backslashes."""
    return Path(entry.filename.replace("\\", "/"))


def is_saved_model_entry(path: Path) -> bool:
    return path.name in SAVED_MODEL_FILES


def is_onnx_entry(path: Path) -> bool:
    """macOS zips a shadow of each file, whose name starts with `._`."""
    return path.suffix.lower() == ".onnx" and not path.name.startswith("._")


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def is_onnx(head: bytes) -> bool:
    """Field 1 is a small version number in a SavedModel too. There it is 1, and a graph follows it."""
    return bool(_ONNX.match(head)) and head[4:8] != b"TFL3"


def _holds(path: Path, is_wanted: Callable[[Path], bool]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(is_wanted(entry_path(entry)) for entry in archive.infolist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False


def is_bundle(path: Path) -> bool:
    """A SavedModel may have a .tflite among its assets, and is still a SavedModel."""
    return bundle.holds_models(path) and not _holds(path, is_saved_model_entry)


def _dialect(path: Path) -> str:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        found = {name.decode().partition("_")[0] for name in _OP.findall(text)}
    return next((name for name in ("tfl", "tf", "mhlo") if name in found), "stablehlo")


def format_of(path: Path) -> str:
    """One of the values of `input_format`. What is none of them is named in an `InvalidModel`."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head[4:8] != b"TFL3":
        if head.startswith(MLIR_BYTECODE):
            return "stablehlo"
        if head.startswith(b"PK") and _holds(path, is_saved_model_entry):
            return "savedmodel"
        if is_bundle(path):
            raise InvalidModel("The file is a bundle of models. Optimize it whole, or unzip it and send one of them.")
        if is_onnx(head) or (head.startswith(b"PK") and _holds(path, is_onnx_entry)):
            return "onnx"
        if _BINARY_GRAPHDEF.match(head) or is_text_graphdef(head):
            return "graphdef"
        if _MLIR.match(head.removeprefix(BYTE_ORDER_MARK)):
            return _dialect(path)
    sniff.require_tflite(head[: sniff.HEAD_BYTES])
    return "tflite"
