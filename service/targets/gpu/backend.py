"""Asking LiteRT's GPU accelerator whether it takes a model, and comparing its numbers with the CPU's."""

import re
from dataclasses import dataclass, replace

from api_schemas import Split
from service.formats.tflite import ModelFile
from service.ir.graph import Model
from service.runtimes.gpu import BUFFER_TYPES, GPU_FLOAT32, GPU_FP16
from service.runtimes.protocol import Runtime
from service.sandbox import Failed
from service.targets.gpu import fp16
from service.verify import backend
from service.verify.backend import Answer, Backend, Fp16Answer, RefusedKind, State
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.inputs.feeds import Feed
from service.verify.metrics.differences import Differences
from service.verify.metrics.measure import Band

_FP16_TOLERANCE = 0.05
_REFUSALS = re.compile(r"not supported by GPU delegate:\n(.*?)\n[^\n]*will run on the CPU", re.DOTALL)
_TAKEN = re.compile(r"(\d+|No) operations will run on the GPU")
_SOURCE_PLACE = re.compile(r"ERROR: \[[^]]*]? ?|└ ?")
_COMPLAINT = re.compile(r"^ERROR: (?!\[|Following)(.{1,300})", re.MULTILINE)


@dataclass(frozen=True)
class Accelerator(Backend):
    title = "The GPU accelerator"
    success = "The whole model runs on the GPU accelerator, with the CPU's numbers."
    missing = (
        "this machine has no Vulkan, Metal or Direct3D adapter. Install a GPU driver or Mesa's software one (lavapipe, "
        "from conda-forge's mesa-lavapipe and libvulkan-loader), and set VK_ICD_FILENAMES and LD_LIBRARY_PATH"
    )
    quantized_tolerance = 0.15

    in_float32: Runtime = GPU_FLOAT32
    in_fp16: Runtime = GPU_FP16

    def fingerprint(self) -> str | None:
        return self.in_float32.fingerprint()

    def ask(self, harness: Harness, file: ModelFile, as_given: Answer | None = None) -> Answer:
        return self._ask(self.in_float32, harness, file, backend.varied_feeds(harness), self._band(file))

    def ask_in_fp16(self, harness: Harness, file: ModelFile) -> Fp16Answer:
        # One rounding spreads in fp16 as it does in a quantized model, so errors are measured by norms here too.
        band = Band(max(self._band(file).tolerance, _FP16_TOLERANCE), quantized=True)
        answer = self._ask(self.in_fp16, harness, file, backend.realistic_feeds(harness), band)
        lost = {each.tensor for each in answer.differences if each.overflows}
        makers = (value.producer for graph in file.model.entries() for value in graph.outputs if value.id in lost)
        at_outputs = dict.fromkeys(filter(None, makers), "this output is not finite in fp16")
        return Fp16Answer(answer, fp16.overflows(harness, file.model) or at_outputs)

    def _ask(self, runtime: Runtime, harness: Harness, file: ModelFile, chosen: list[Feed], band: Band) -> Answer:
        if reason := feeds.why_not_fed(file.model):
            return Answer(State.UNASKED, reason)
        expected = backend.on_the_cpu(harness, file, chosen, by_signature=True)
        if isinstance(expected, Failed) and expected.hit_limit:
            return Answer.cut_short(expected)
        if isinstance(expected, Failed):
            return Answer(State.UNASKED, f"it does not run on the CPU: {expected.reason}")
        on_cpu = zip(expected.calls, expected.outputs, strict=True)
        calls = [replace(call, output_templates=outputs) for call, outputs in on_cpu]
        can_run = all(array.dtype.name in BUFFER_TYPES for c in calls for array in (*c.inputs, *c.output_templates))
        run = harness.runner.run(runtime, file.path, calls if can_run else [], backend.time_limit(harness))
        refusals = _refusals(run.log)
        if isinstance(run, Failed) and run.hit_limit:
            return Answer.cut_short(run)
        if isinstance(run, Failed):
            complaint = _COMPLAINT.search(run.log)
            return Answer(
                State.FAILS, _SOURCE_PLACE.sub("", complaint[1] if complaint else run.reason).strip(), refusals
            )
        state = State.RIGHT if run.is_whole and not refusals else State.PARTIAL
        answer = Answer(state, refusals=refusals, split=_split(file.model, run.log))
        if not can_run:
            return replace(answer, doubt="LiteRT's Python API cannot pass tensors of its types")
        return answer.judged(expected, runtime.name, run.outputs, Differences.at_outputs(file.model, band))


def _refusals(log: str) -> list[RefusedKind]:
    lines = dict.fromkeys(line for block in _REFUSALS.findall(log) for line in block.splitlines())
    parts = (line.partition(": ") for line in lines)
    return [RefusedKind(kind, reason.strip()) for kind, colon, reason in parts if colon]


def _split(model: Model, log: str) -> Split | None:
    """It logs a count for each subgraph that it does not take whole, without saying which."""
    counts = [0 if count == "No" else int(count) for count in _TAKEN.findall(log)]
    if not counts:
        counts = [len(graph.ops) for graph in model.entries()]
    elif len(counts) < len(model.graphs):
        return None
    return Split(partitions=sum(map(bool, counts)), ops=sum(counts))
