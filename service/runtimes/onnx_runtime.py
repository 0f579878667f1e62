"""ONNX Runtime on one thread of the CPU. It is imported only by the child that loads a model."""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from service import extras
from service.ir.types import Array
from service.runtimes.protocol import Call

_LEAST_SECONDS, _BYTES_A_SECOND = 10, 2e7


class OnnxSession:
    """A call without names has the model's inputs in their order, and gives all its outputs."""

    is_whole = True

    def __init__(self, path: Path, optimizes: bool) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        if not optimizes:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._run_options = onnxruntime.RunOptions()
        self._seconds = _LEAST_SECONDS + sum(each.stat().st_size for each in path.parent.iterdir()) / _BYTES_A_SECOND
        self._watchdog = threading.Timer(0, self._terminate)
        self._call = Call(())
        self._outputs: list[Array] = []

    def feed(self, call: Call) -> None:
        """Made-up inputs can ask for hours of speech, so the run is ended when its time is over."""
        self._call = call
        self._watchdog.cancel()
        self._run_options.terminate = False
        self._watchdog = threading.Timer(self._seconds, self._terminate)
        self._watchdog.daemon = True
        self._watchdog.start()

    def invoke(self) -> None:
        call = self._call
        names = call.input_names or [each.name for each in self._session.get_inputs()]
        inputs = dict(zip(names, call.inputs, strict=True))
        self._outputs = self._session.run(call.output_names, inputs, self._run_options)

    def read(self) -> list[Array]:
        return list(map(np.asarray, self._outputs))

    def _terminate(self) -> None:
        self._run_options.terminate = True


@dataclass(frozen=True)
class OnnxRuntime:
    optimizes: bool
    """With its own rewrites it runs as an app would have it. Without, it computes just what the graph says."""
    name = "ONNX Runtime"

    def fingerprint(self) -> str | None:
        return extras.release("onnx")

    def load(self, path: Path) -> OnnxSession:
        return OnnxSession(path, self.optimizes)
