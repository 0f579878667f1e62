"""LiteRT's interpreter on one thread of the CPU, with XNNPACK or without any delegate."""

import importlib
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from service.ir.types import Array
from service.runtimes.compiled import CompiledSession
from service.runtimes.protocol import Call

# These are XNNPACK's flags for signed and unsigned 8-bit kernels, and for fp16 on any processor that can emulate it.
_FORCE_FP16 = 1 | 2 | 4


def warm_up() -> Any:
    """Import LiteRT. Children that are forked afterwards need not, and a request without the check never does."""
    importlib.import_module("ai_edge_litert.compiled_model")
    return importlib.import_module("ai_edge_litert.interpreter")


class InterpreterSession:
    is_whole = True

    def __init__(self, path: Path, xnnpack: bool, keeps_tensors: bool = False) -> None:
        module = warm_up()
        self.interpreter = module.Interpreter(
            model_path=str(path),
            experimental_op_resolver_type=module.OpResolverType[
                "AUTO" if xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
            ],
            experimental_preserve_all_tensors=keeps_tensors,
            num_threads=1,
        )
        # Each signature's runner would list all signatures anew. The runners themselves must not be kept: LiteRT
        # refuses to allocate while one is alive.
        self.interpreter._get_full_signature_list = cache(self.interpreter._get_full_signature_list)
        self._call = Call(())
        self._named_outputs: dict[str, Array] = {}

    def feed(self, call: Call) -> None:
        self._call = call
        if call.signature is not None:
            return
        details = self.interpreter.get_input_details()
        for detail, array in zip(details, call.inputs, strict=True):
            if tuple(detail["shape"]) != array.shape:
                self.interpreter.resize_tensor_input(detail["index"], array.shape)
        self.interpreter.allocate_tensors()
        for detail, array in zip(details, call.inputs, strict=True):
            self.interpreter.set_tensor(detail["index"], array)

    def invoke(self) -> None:
        call = self._call
        if call.signature is None:
            self.interpreter.invoke()
        else:
            named_inputs = dict(zip(call.input_names, call.inputs, strict=True))
            self._named_outputs = self.interpreter.get_signature_runner(call.signature)(**named_inputs)

    def read(self) -> list[Array]:
        if self._call.signature is None:
            return list(map(self._output, self.interpreter.get_output_details()))
        return [self._named_outputs[name] for name in self._call.output_names]

    def _output(self, detail: dict[str, Any]) -> Array:
        """LiteRT refuses to hand out some empty tensors."""
        is_empty = 0 in detail["shape"]
        return np.empty(detail["shape"], detail["dtype"]) if is_empty else self.interpreter.get_tensor(detail["index"])


@dataclass(frozen=True)
class Cpu:
    xnnpack: bool

    @property
    def name(self) -> str:
        return "XNNPACK" if self.xnnpack else "LiteRT's plain kernels"

    def fingerprint(self) -> str:
        return f"ai-edge-litert {metadata.version('ai-edge-litert')}"

    def load(self, path: Path) -> InterpreterSession:
        return InterpreterSession(path, self.xnnpack)


class HalfCpu:
    name = "XNNPACK in fp16"

    def fingerprint(self) -> str:
        return XNNPACK.fingerprint()

    def load(self, path: Path) -> CompiledSession:
        from ai_edge_litert.options import HardwareAccelerator, Options

        options = Options(hardware_accelerators=HardwareAccelerator.CPU)
        options.cpu_options.xnnpack_flags = _FORCE_FP16
        return CompiledSession(path, options)


PLAIN, XNNPACK, XNNPACK_FP16 = Cpu(xnnpack=False), Cpu(xnnpack=True), HalfCpu()
