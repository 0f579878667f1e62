"""LiteRT's GPU accelerator, which leaves the ops that it refuses to the CPU."""

import re
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from service import sandbox
from service.formats import tflite
from service.ir.builder import Builder
from service.ir.graph import Graph, Model, Value
from service.ir.kinds import Kind
from service.ir.types import Array, DType
from service.runtimes.protocol import Call
from service.runtimes.runner import Runner

BUFFER_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")
"""LiteRT's Python API has no buffers for other types, and the accelerator no kernels."""
_ADAPTER = re.compile(r"Selected adapter: (.*)")
_PROBE_SECONDS = 60


class CompiledSession:
    def __init__(self, path: Path, fp16: bool) -> None:
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.options import HardwareAccelerator, Options

        options = Options(hardware_accelerators=HardwareAccelerator.GPU | HardwareAccelerator.CPU)
        options.gpu_options.enforce_f32 = not fp16
        self._model = CompiledModel.from_file(str(path), options=options)
        self._call, self._index = Call(()), 0
        self._buffers: dict[str, list[Any]] = {}

    @property
    def is_whole(self) -> bool:
        return bool(self._model.is_fully_accelerated())

    def feed(self, call: Call) -> None:
        model, self._call = self._model, call
        self._index = index = 0 if call.signature is None else model.get_signature_index(call.signature)
        self._buffers = {"inputs": model.create_input_buffers(index), "outputs": model.create_output_buffers(index)}
        for buffer, array in zip(self._in_call_order("inputs"), call.inputs, strict=True):
            buffer.write(array.reshape(-1))

    def invoke(self) -> None:
        self._model.run_by_index(self._index, self._buffers["inputs"], self._buffers["outputs"])

    def read(self) -> list[Array]:
        pairs = zip(self._in_call_order("outputs"), self._call.output_templates, strict=True)
        return [buffer.read(like.size, like.dtype.type).reshape(like.shape) for buffer, like in pairs]

    def _in_call_order(self, side: str) -> list[Any]:
        if self._call.signature is None:
            return self._buffers[side]
        named = dict(zip(self._model.get_signature_by_index(self._index)[side], self._buffers[side], strict=True))
        return [named[name] for name in (self._call.input_names if side == "inputs" else self._call.output_names)]


@dataclass(frozen=True)
class Gpu:
    fp16: bool
    """The accelerator computes in fp16 unless an app asks for float32."""

    @property
    def name(self) -> str:
        return "the GPU accelerator" + " in fp16" * self.fp16

    def fingerprint(self) -> str | None:
        return adapter()

    def load(self, path: Path) -> CompiledSession:
        return CompiledSession(path, self.fp16)


GPU_FLOAT32, GPU_FP16 = Gpu(fp16=False), Gpu(fp16=True)


@cache
def adapter() -> str | None:
    """The adapter that the accelerator picks on this machine, in its own words."""
    source = Value(DType.FLOAT32, (1,), id=0)
    result = Builder().op(Kind.ABS, source)
    graph = Graph(inputs=[source])
    assert result.producer is not None
    graph.add(result.producer)
    graph.set_outputs([result])
    with tempfile.TemporaryDirectory() as folder:
        tflite.write(Model([graph]), path := Path(folder, "probe.tflite"))
        probe = Runner().run(GPU_FLOAT32, path, [], _PROBE_SECONDS)
    if isinstance(probe, sandbox.Failed) or not probe.is_whole:
        return None
    named = _ADAPTER.search(probe.log)
    return named[1].strip() if named else "an adapter that gives no name"
