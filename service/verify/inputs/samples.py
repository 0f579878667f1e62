"""The caller's own inputs, from an .npz or .npy file."""

import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from service.errors import InvalidSamples
from service.interface.change import Samples
from service.interface.forms import quantized
from service.ir import dims
from service.ir.graph import Model, Value
from service.ir.text import printable, type_text
from service.ir.types import Array, DType

MAX_SAMPLES = 64
MAX_UNPACKED_BYTES = 2 << 30
_UNNAMED = "arr_0"
_MOST_COLUMNS_LISTED = 8


@dataclass(frozen=True)
class SampleFile:
    """Each of its arrays is named after an input, and is one sample or a stack of them. It is read once."""

    path: Path
    in_either_layout: bool = False
    """With io=nhwc, images are fitted both to the model as it came and to the result."""
    converted: dict[str, Array] | None = None
    """What a change of interface has made of the file's arrays."""
    left_out: Collection[str] = ()
    """The names of inputs that have become constants."""

    @staticmethod
    def of(model: Model, samples: Samples, like: "SampleFile") -> "SampleFile":
        inputs = ((graph, value) for graph in model.entries() for value in graph.inputs if samples.get(value.id))
        arrays = {model.input_names(graph, value)[0]: np.stack(samples[value.id]) for graph, value in inputs}
        return replace(like, converted=arrays) if arrays else like

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return self.converted or {name: each for name, each in _arrays(self.path).items() if name not in self.left_out}

    def fits(self, model: Model) -> bool:
        try:
            self.fitted(model, most=1)
        except InvalidSamples:
            return False
        return True

    def fitted(self, model: Model, most: int = MAX_SAMPLES) -> Samples:
        """The first `most` samples, in the types of the model's inputs. Raises `InvalidSamples` if they do not fit."""
        inputs = {value: model.input_names(graph, value) for graph in model.entries() for value in graph.inputs}
        arrays = self.arrays
        if len(inputs) == 1 and list(arrays) == [_UNNAMED]:
            arrays = {next(iter(inputs.values()))[0]: arrays[_UNNAMED]}
        given: dict[Value, tuple[str, Array]] = {}
        for name, array in arrays.items():
            named = [value for value, names in inputs.items() if name in names]
            if not named:
                listed = ", ".join(repr(printable(names[0])) for names in inputs.values()) or "none"
                if name == _UNNAMED:
                    raise InvalidSamples(
                        f"The samples name no input. Save an .npz with an array for each of: {listed}."
                    )
                raise InvalidSamples(
                    f"The samples have an array {name!r}, and the model no such input. Its inputs: {listed}."
                )
            given |= {
                value: (name, _in_its_layout(array, value) if self.in_either_layout else array) for value in named
            }
        # Arrays that fit as they are, and share the length of a dynamic first axis, are a batch of samples.
        is_batch = len({len(array) for value, (_, array) in given.items() if _is_batch(array, value)}) == 1
        return {
            value.id: _fitted(
                name, _in_rows(array, value) if is_batch and _is_batch(array, value) else array, value, most
            )
            for value, (name, array) in given.items()
        }


def _in_its_layout(images: Array, value: Value) -> Array:
    if min(images.ndim, value.rank) < 3:
        return images
    forms = [images, np.moveaxis(images, -3, -1), np.moveaxis(images, -1, -3)]
    return next((each for each in forms if dims.may_be_equal(each.shape[-3:], value.shape[-3:])), images)


def _is_batch(array: Array, value: Value) -> bool:
    return value.rank > 1 and not isinstance(value.shape[0], int) and dims.may_be_equal(array.shape, value.shape)


def _in_rows(batch: Array, value: Value) -> Array:
    """A stack of batches of the size that the file stores, which is nearly always 1."""
    size = min(dims.example(value.shape)[0], len(batch)) or 1
    return batch[: len(batch) // size * size].reshape(len(batch) // size, size, *batch.shape[1:])


def _arrays(path: Path) -> dict[str, Array]:
    cure = "Save plain arrays with numpy.savez(file, input_name=array)."
    try:
        with path.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                return {_UNNAMED: np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))}
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InvalidSamples(f"The samples unpack to more than {MAX_UNPACKED_BYTES} bytes. Send fewer.")
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, MemoryError, RuntimeError) as error:
        raise InvalidSamples(
            f"The samples are not a readable .npz or .npy file without pickles ({error}). {cure}"
        ) from error
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InvalidSamples(f"The samples hold no arrays, or other files too. {cure}")
    return arrays


def _fitted(name: str, array: Array, value: Value, most: int) -> list[Array]:
    wanted = (
        f"The input {name!r} takes {type_text(value)}; its samples are {array.dtype}{dims.shape_text(array.shape)}."
    )
    if not value.ranked or dims.may_be_equal(array.shape, value.shape):
        stack = array[None]
    elif array.ndim and dims.may_be_equal(array.shape[1:], value.shape):
        stack = array
    elif array.ndim and dims.may_be_equal((1, *array.shape[1:]), value.shape):
        stack = array[:, None]
    else:
        raise InvalidSamples(f"{wanted} Send that shape, or several stacked along a first axis.")
    if not len(stack):
        raise InvalidSamples(f"{wanted} Send at least one.")
    stack, dtype = stack[:most], value.dtype.numpy
    if value.dtype is DType.STRING and stack.dtype.kind in "SU":
        return [np.asarray(sample) for sample in (np.char.encode(stack) if stack.dtype.kind == "U" else stack)]
    if dtype is None or stack.dtype.kind not in "biuf" + "c" * (dtype.kind == "c"):
        raise InvalidSamples(wanted)
    _require_numbers(name, stack, value)
    stack = quantized(stack, value)
    if dtype.kind in "biu" and not np.array_equal(stack.astype(dtype), stack):
        raise InvalidSamples(f"{wanted} They have values that {value.dtype.label} cannot hold.")
    return [np.asarray(sample, dtype, order="C") for sample in stack]


def _require_numbers(name: str, stack: Array, value: Value) -> None:
    """Minus infinity passes, since an attention mask rightly holds it."""
    refuse_where(np.isnan(stack), name, "NaN")
    refuse_where(stack == np.inf, name, "infinity")
    if (dtype := value.dtype.numpy) is not None and dtype.kind in "fc" and dtype != stack.dtype:
        with np.errstate(over="ignore"):
            overflows = np.isinf(stack.astype(dtype)) & np.isfinite(stack)
        refuse_where(overflows, name, f"numbers too large for {value.dtype.label}")


def refuse_where(faulty: Array, name: str, what: str) -> None:
    """Raise `InvalidSamples` with the columns, on the last axis, where a stack of the input's samples is faulty."""
    if not faulty.any():
        return
    columns = np.flatnonzero(faulty.reshape(-1, faulty.shape[-1] if faulty.ndim > 1 else 1).any(0))
    listed = ", ".join(map(str, columns[:_MOST_COLUMNS_LISTED])) + ", ..." * (len(columns) > _MOST_COLUMNS_LISTED)
    first = faulty.reshape(len(faulty), -1).any(1).argmax()
    raise InvalidSamples(
        f"The samples of the input {name!r} hold {what} in column{'s' * (len(columns) > 1)} {listed}, first in sample "
        f"{first}, counting from 0. Fill those places as your app does, or leave such samples out."
    )
