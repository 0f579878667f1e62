"""LiteRT's GPU accelerator, which leaves the ops that it refuses to the CPU."""

import re
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from service import sandbox
from service.formats import tflite
from service.ir.builder import Builder
from service.ir.graph import Graph, Model, Value
from service.ir.kinds import Kind
from service.ir.types import DType
from service.runtimes.compiled import CompiledSession
from service.runtimes.runner import Runner

BUFFER_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")
"""LiteRT's Python API has no buffers for other types, and the accelerator no kernels."""
_ADAPTER = re.compile(r"Selected adapter: (.*)")
_PROBE_SECONDS = 60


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
        from ai_edge_litert.options import HardwareAccelerator, Options

        options = Options(hardware_accelerators=HardwareAccelerator.GPU | HardwareAccelerator.CPU)
        options.gpu_options.enforce_f32 = not self.fp16
        return CompiledSession(path, options)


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
