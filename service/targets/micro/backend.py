"""Running a model on TFLite Micro's interpreter, built for this machine, and measuring its arena."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from service import extras
from service.formats.tflite import ModelFile
from service.ir.graph import Model, Op
from service.ir.kinds import Kind
from service.runtimes.micro import Micro
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import backend
from service.verify.backend import Answer, Backend, State
from service.verify.harness import Harness
from service.verify.inputs import feeds
from service.verify.metrics.differences import Differences
from service.verify.subjects import Recording

_SPARE_ARENA_BYTES = 8 << 20
_LARGEST_ARENA_BYTES = (1 << 31) - 1
_ARENA = re.compile(r"allocation (total|head|tail) (\d+)")
_FIGURES = {"total": "arena_bytes", "head": "tensor_bytes", "tail": "persistent_bytes"}
_NODE = re.compile(r"Node (\S+) \(number (\d+)\w?\) failed to (\w+)")
_UNREGISTERED = re.compile(r"(?:for builtin opcode '|registration from op code )(\w+)")
_SOURCE_PLACE = re.compile(r"^\S+\.(?:cc|h)(?::\d+)? ")
_ODD_SPELLINGS = {"2d": "2D", "Matmul": "MatMul", "Cumsum": "CumSum", "Padv2": "PadV2", "Lstm": "LSTM"}
_SIGNAL_OPS = (
    *("Delay", "Energy", "FftAutoScale", "FilterBank", "FilterBankLog", "FilterBankSquareRoot", "Framer", "Irfft"),
    *("FilterBankSpectralSubtraction", "OverlapAdd", "PCAN", "Rfft", "Stacker", "Window"),
)
CUSTOM_KERNELS = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
    **{f"Signal{name}": name for name in _SIGNAL_OPS},
}


def _registration(op: Op) -> str:
    if op.kind is Kind.CUSTOM:
        return CUSTOM_KERNELS.get(op.custom_name, "Custom")
    name = "".join(word.capitalize() for word in op.kind.name.split("_"))
    return re.sub("|".join(_ODD_SPELLINGS), lambda found: _ODD_SPELLINGS[found[0]], name)


class MicroBackend(Backend):
    title = "TFLite Micro"
    success = "The whole model runs on TFLite Micro, with the same numbers."
    missing = f"it needs {extras.how_to_install('micro')}"
    figure_labels: ClassVar = {"arena_bytes": "Arena bytes"}
    arena_figure = "arena_bytes"

    def fingerprint(self) -> str | None:
        return Micro().fingerprint()

    def ask(self, harness: Harness, file: ModelFile, as_given: Answer | None = None) -> Answer:
        model = file.model
        # TFLite Micro has no signatures, and calls the main graph alone.
        main = ModelFile(replace(model, signatures=[]), file.path)
        if reason := feeds.why_not_fed(main.model):
            return Answer(State.UNASKED, reason)
        chosen = backend.varied_feeds(harness)
        expected = backend.on_the_cpu(harness, main, chosen, by_signature=False)
        calls = harness.inputs.calls(main.model, chosen) if isinstance(expected, Failed) else expected.calls
        answer = _run(harness, file, calls)
        if answer.state is not State.RIGHT:
            return answer
        if isinstance(expected, Failed):
            # Where only TFLite Micro runs a model, the model as it came sets the right numbers.
            if as_given is None or len(as_given.outputs) != len(calls):
                return replace(
                    answer, doubt=f"there is nothing to compare with, as LiteRT does not run it: {expected.reason}"
                )
            expected = Recording.of(Micro.name, harness.runner, calls, as_given.outputs)
        return answer.judged(expected, Micro.name, answer.outputs, Differences.at_outputs(main.model, self._band(file)))

    def measure(self, harness: Harness, file: ModelFile) -> Answer:
        return _run(harness, file, [])


def _run(harness: Harness, file: ModelFile, calls: Sequence[Call]) -> Answer:
    model = file.model
    if any(op.kind is Kind.SLICE and not op.output.is_static for graph in model.graphs[1:] for op in graph.ops):
        # It resizes no tensor, and so writes past their ends. Such a loop may never return.
        return Answer(State.UNASKED, "a loop or a branch has a SLICE whose size changes")
    computed = sum(value.nbytes for graph in model.graphs for value in graph.values() if value.buffer is None)
    runtime = Micro(
        min(2 * computed + file.size + _SPARE_ARENA_BYTES, _LARGEST_ARENA_BYTES), len(model.graphs[0].outputs)
    )
    run = harness.runner.run(runtime, file.path, calls, backend.time_limit(harness))
    if isinstance(run, Failed):
        return Answer.cut_short(run) if run.hit_limit else _failure(model, run)
    figures = {_FIGURES[name]: int(count) for name, count in _ARENA.findall(run.log)}
    return Answer(
        State.RIGHT,
        outputs=run.outputs,
        figures=figures,
        cost=(figures["arena_bytes"],) if figures else (),
        op_resolver=sorted({f"Add{_registration(op)}()" for op in model.ops()}),
    )


def _failure(model: Model, outcome: Failed) -> Answer:
    lines = [_SOURCE_PLACE.sub("", line).strip() for line in outcome.log.splitlines()]
    failure = next(filter(None, lines), outcome.reason)[:300]
    if node := _NODE.search(outcome.log):
        orders = (graph.schedule()[int(node[2]) :][:1] for graph in model.graphs)
        suspects = [op for order in orders for op in order if node[1] in (op.kind.name, op.custom_name)]
    else:
        kinds = _UNREGISTERED.findall(outcome.log)
        suspects = [op for op in model.ops() if op.kind.name in kinds and op.custom_name not in CUSTOM_KERNELS]
    return Answer(State.FAILS, failure, faults=dict.fromkeys(suspects, failure))
