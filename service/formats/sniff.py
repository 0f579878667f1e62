"""Naming what a file is when it is not a .tflite model."""

from service.errors import InvalidModel

HEAD_BYTES = 512
_CONVERT = "Convert it to .tflite first"
_EXPORT = "Save it with model.export(FOLDER), and send that folder zipped"
_BY_PREFIX = {
    b"version https://git-lfs": "a Git LFS pointer, not the model that it points to. Run `git lfs pull`",
    b"\x89HDF": f"a Keras (HDF5) model. {_EXPORT}",
    b"\x1f\x8b": "gzip-compressed. Unpack it first",
    b"GGUF": "a GGUF model, which LiteRT does not run",
    b"LITERTLM": "a LiteRT-LM bundle. Send the .tflite model inside it",
    b"\x80\x02": f"a Python pickle, perhaps a PyTorch checkpoint. {_CONVERT}, with litert-torch",
    b"\x80\x04": f"a Python pickle, perhaps a PyTorch checkpoint. {_CONVERT}, with litert-torch",
}


def require_tflite(head: bytes) -> None:
    """Raise unless a file that begins with `head` is a .tflite model."""
    if head[4:8] != b"TFL3":
        raise InvalidModel(f"The file is {_what(head)}.")


def _what(head: bytes) -> str:
    if not head:
        return "empty. Send the model's bytes; with curl, use --data-binary @FILE"
    for prefix, description in _BY_PREFIX.items():
        if head.startswith(prefix):
            return description
    if head.removeprefix(b"\0\0").startswith(b"PK"):
        if b"keras_version" in head or b"metadata.json" in head or b"config.json" in head:
            return f"a Keras (.keras) model. {_EXPORT}"
        if b"data.pkl" in head:
            return f"a PyTorch checkpoint. {_CONVERT}, with litert-torch"
        return "a zip archive with no SavedModel, .onnx or .tflite model in it"
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype html", b"<html", b"<head", b"<!--")):
        return "an HTML page, perhaps saved from a link to the model. Download the raw file"
    if head.startswith(b"\x08\x01\x12"):
        return "the saved_model.pb of a TensorFlow SavedModel. Zip its whole folder, and send that"
    if b"TFL3" in head[:8]:
        return "a .tflite model that lost bytes, as when it is sent as text. With curl, use --data-binary, not --data"
    if head.isascii() and b"\0" not in head:
        return "text, and neither MLIR nor a GraphDef. Send the file's bytes; with curl, put @ before its name"
    return "not a .tflite model: bytes 4 to 7 should be 'TFL3'. It may be corrupt, or cut short"
