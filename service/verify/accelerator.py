"""Asking LiteRT's GPU accelerator whether it takes a model, and comparing its numbers with the CPU's."""

import re
import tempfile
from functools import cache, partial
from pathlib import Path

from api_schemas import Split
from service import sandbox
from service.formats import tflite
from service.ir.builder import Builder
from service.ir.graph import Graph, Model, Value
from service.ir.kinds import Kind
from service.ir.types import DType
from service.verify import litert
from service.verify.backend import START_SECONDS, Answer, Backend, CannotAsk, State

_BUFFER_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")
_ADAPTER = re.compile(r"Selected adapter: (.*)")
_REFUSALS = re.compile(r"not supported by GPU delegate:\n(.*?)\n[^\n]*will run on the CPU", re.DOTALL)
_TAKEN = re.compile(r"(\d+|No) operations will run on the GPU")
_SOURCE_PLACE = re.compile(r"ERROR: \[[^]]*]? ?|└ ?")
_COMPLAINT = re.compile(r"^ERROR: (?!\[|Following)(.{1,300})", re.MULTILINE)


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
        outcome = sandbox.run(
            partial(litert.gpu_outputs, path, [], False), sandbox.Limits(START_SECONDS, sandbox.DEFAULT_MEMORY_BYTES)
        )
    if isinstance(outcome, sandbox.Failed) or not outcome.value[0]:
        return None
    named = _ADAPTER.search(outcome.log)
    return named[1].strip() if named else "an adapter that gives no name"


class Accelerator(Backend):
    title = "The GPU accelerator"
    success = "The whole model runs on the GPU accelerator, with the CPU's numbers."
    missing = (
        "this machine has no Vulkan, Metal or Direct3D adapter. Install a GPU driver or Mesa's software one (lavapipe, "
        "from conda-forge's mesa-lavapipe and libvulkan-loader), and set VK_ICD_FILENAMES and LD_LIBRARY_PATH"
    )
    quantized_tolerance = 0.15

    def adapter(self) -> str | None:
        return adapter()

    def ask(self, model: Model, path: Path, half: bool = False) -> Answer:
        """`path` holds `model`. With `half` it runs at the accelerator's default precision, and else in float32."""
        calls, values, expected = self._on_cpu(model, path)
        runs = list(zip(calls, expected[0], strict=True))
        # CompiledModel has no buffers for other types, and the accelerator no kernels, so those are only compiled.
        can_run = all(
            array.dtype.name in _BUFFER_TYPES for array in (a for c, like in runs for a in (*c.inputs, *like))
        )
        outcome = sandbox.run(partial(litert.gpu_outputs, path, runs if can_run else [], half), self.limits)
        lines = [line for block in _REFUSALS.findall(outcome.log) for line in block.splitlines()]
        parts = (line.partition(": ") for line in dict.fromkeys(lines))
        refusals = [(kind, reason.strip()) for kind, colon, reason in parts if colon]
        if isinstance(outcome, sandbox.Failed):
            self.cpu.hit_limit |= outcome.hit_limit
            complaint = _COMPLAINT.search(outcome.log)
            return Answer(
                State.FAILS, refusals, _SOURCE_PLACE.sub("", complaint[1] if complaint else outcome.reason).strip()
            )
        whole, actual = outcome.value
        answer = Answer(State.RIGHT if whole and not refusals else State.PARTIAL, refusals)
        answer.split = _split(model, outcome.log)
        if can_run:
            self._compare(answer, values, expected, actual)
        elif answer.state is State.RIGHT:
            raise CannotAsk("it compiles whole, but LiteRT's Python API cannot pass tensors of its types")
        return answer


def _split(model: Model, log: str) -> Split | None:
    """It logs a count for each subgraph that it does not take whole, without saying which."""
    counts = [0 if count == "No" else int(count) for count in _TAKEN.findall(log)]
    if not counts:
        counts = [len(graph.ops) for graph in model.entries()]
    elif len(counts) < len(model.graphs):
        return None
    return Split(partitions=sum(map(bool, counts)), ops=sum(counts))
