"""LiteRT's interpreter on one thread of the CPU, with XNNPACK or without any delegate."""

import importlib
from dataclasses import dataclass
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
        self._signatures = self.interpreter._get_full_signature_list()
        self._subgraph = 0
        self._outputs: list[int] = []

    @property
    def _native(self) -> Any:
        """What a signature runner calls. The runner feeds, runs and reads in one go, and fails on empty outputs."""
        return self.interpreter._interpreter

    def feed(self, call: Call) -> None:
        native = self._native
        if call.signature is None:
            self._subgraph, inputs, self._outputs = 0, list(native.InputIndices()), list(native.OutputIndices())
        else:
            self._subgraph, named = (
                native.GetSubgraphIndexFromSignature(call.signature),
                self._signatures[call.signature],
            )
            inputs = [named["inputs"][name] for name in call.input_names]
            self._outputs = [named["outputs"][name] for name in call.output_names]
        for index, array in zip(inputs, call.inputs, strict=True):
            if tuple(native.TensorSize(index, self._subgraph)) != array.shape:
                native.ResizeInputTensor(index, np.array(array.shape, np.int32), False, self._subgraph)
        if call.signature is None:
            native.AllocateTensors()
        else:
            native.AllocateTensors(self._subgraph)
        for index, array in zip(inputs, call.inputs, strict=True):
            native.SetTensor(index, array, self._subgraph)

    def invoke(self) -> None:
        self._native.Invoke(self._subgraph)

    def read(self) -> list[Array]:
        return list(map(self._tensor, self._outputs))

    def _tensor(self, index: int) -> Array:
        """LiteRT refuses to hand out some empty tensors."""
        shape = self._native.TensorSize(index, self._subgraph)
        if 0 in shape:
            return np.empty(shape, self._native.TensorType(index, self._subgraph))
        return np.asarray(self._native.GetTensor(index, self._subgraph))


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
