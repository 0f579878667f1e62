"""Calls into LiteRT's interpreter. They may crash or hang, so they belong in the sandbox."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from service.ir.graph import Signature
from service.ir.types import Array


@dataclass(frozen=True)
class Call:
    """One run of the main graph or, with `signature`, of that signature."""

    inputs: Sequence[Array]
    signature: str | None = None
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()

    @staticmethod
    def of(signature: Signature, arrays: Sequence[Array]) -> "Call":
        """`arrays` are in the order of the signature's inputs."""
        return Call(
            arrays, signature.key, *([name for name, _ in side] for side in (signature.inputs, signature.outputs))
        )


def warm_up() -> Any:
    """Import LiteRT. Children that are forked afterwards need not, and a run without the check never does."""
    importlib.import_module("ai_edge_litert.compiled_model")
    return importlib.import_module("ai_edge_litert.interpreter")


def load(path: Path, xnnpack: bool) -> Any:
    runtime = warm_up()
    kernels = runtime.OpResolverType["AUTO" if xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
    return runtime.Interpreter(model_path=str(path), experimental_op_resolver_type=kernels, num_threads=1)


def feed(interpreter: Any, inputs: Sequence[Array]) -> None:
    details = interpreter.get_input_details()
    for detail, array in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)


def run(interpreter: Any, call: Call) -> list[Array]:
    if call.signature is None:
        feed(interpreter, call.inputs)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    named = interpreter.get_signature_runner(call.signature)(**dict(zip(call.input_names, call.inputs, strict=True)))
    return [named[name] for name in call.output_names]


def outputs(path: Path, calls: Sequence[Call], xnnpack: bool) -> list[list[Array]]:
    """Each call's outputs. The calls share one interpreter, and so its state."""
    interpreter = load(path, xnnpack)
    return [run(interpreter, call) for call in calls]


def gpu_outputs(path: Path, runs: Sequence[tuple[Call, Sequence[Array]]], half: bool) -> tuple[bool, list[list[Array]]]:
    """Whether the GPU accelerator takes the whole model, and each call's outputs, shaped like those given with it."""
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import HardwareAccelerator, Options

    options = Options(hardware_accelerators=HardwareAccelerator.GPU | HardwareAccelerator.CPU)
    options.gpu_options.enforce_f32 = not half
    model = CompiledModel.from_file(str(path), options=options)
    results = []
    for call, like in runs:
        index = 0 if call.signature is None else model.get_signature_index(call.signature)
        fed, taken = model.create_input_buffers(index), model.create_output_buffers(index)
        if call.signature is None:
            writers, readers = fed, taken
        else:
            names = model.get_signature_by_index(index)
            writers = [fed[names["inputs"].index(name)] for name in call.input_names]
            readers = [taken[names["outputs"].index(name)] for name in call.output_names]
        for buffer, array in zip(writers, call.inputs, strict=True):
            buffer.write(array.reshape(-1))
        model.run_by_index(index, fed, taken)
        pairs = zip(readers, like, strict=True)
        results.append([buffer.read(array.size, array.dtype.type).reshape(array.shape) for buffer, array in pairs])
    return bool(model.is_fully_accelerated()), results
