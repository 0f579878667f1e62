"""Running a model on TFLite Micro's interpreter, built for this machine, and measuring its arena."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from service import extras, sandbox
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.verify import inputs
from service.verify.backend import Answer, Backend, CannotAsk, State
from service.verify.litert import Call
from service.verify.samples import Samples
from service.verify.trial import Outputs

_SPARE_ARENA_BYTES = 8 << 20
_LARGEST_ARENA_BYTES = (1 << 31) - 1
_ARENA = re.compile(r"allocation total (\d+)")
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


def _run(path: Path, arena_bytes: int, calls: Sequence[Call], output_count: int) -> Outputs:
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(path), arena_size=arena_bytes)
    results = []
    for call in calls:
        for index, array in enumerate(call.inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(output_count)])
    interpreter.print_allocations()
    return results


class Micro(Backend):
    title = "TFLite Micro"
    success = "The whole model runs on TFLite Micro, with the same numbers."
    missing = f"it needs {extras.how_to_install('micro')}"
    figure_labels: ClassVar = {"arena_bytes": "Arena bytes"}
    calls_signatures = False

    def __init__(self, limits: sandbox.Limits, samples: Samples, quantized: bool) -> None:
        super().__init__(limits, samples, quantized)
        self._first_results: dict[tuple[int, ...], Outputs] = {}

    def adapter(self) -> str | None:
        release = extras.release("micro")
        return release and f"{release}, with reference kernels and this machine's pointers"

    def ask(self, model: Model, path: Path) -> Answer:
        main = model.graphs[0]
        if not inputs.can_feed_all(main.inputs):
            raise CannotAsk("its inputs are too large, or of a type that cannot be made up")
        try:
            calls, values, expected = self._on_cpu(model, path)
        except CannotAsk:
            (calls, values), expected = self._calls(model, self.turns), []
        computed = sum(value.nbytes for graph in model.graphs for value in graph.values() if value.buffer is None)
        arena_bytes = min(2 * computed + path.stat().st_size + _SPARE_ARENA_BYTES, _LARGEST_ARENA_BYTES)
        outcome = sandbox.run(partial(_run, path, arena_bytes, calls, len(main.outputs)), self.limits)
        if isinstance(outcome, sandbox.Failed):
            self.cpu.hit_limit |= outcome.hit_limit
            return _failure(model, outcome)
        answer = Answer(State.RIGHT, op_resolver=sorted({f"Add{_registration(op)}()" for op in model.ops()}))
        if arena := _ARENA.search(outcome.log):
            answer.figures, answer.cost = {"arena_bytes": int(arena[1])}, (int(arena[1]),)
        self._compare(
            answer, values, expected or self._original(main.inputs + main.outputs, outcome.value), outcome.value
        )
        return answer

    def _original(self, interface: list[Value], results: Outputs) -> list[Outputs]:
        """Where only TFLite Micro runs a model, the first version that was asked about sets the right numbers."""
        return [self._first_results.setdefault(tuple(value.id for value in interface), results)] * 2


def _failure(model: Model, outcome: sandbox.Failed) -> Answer:
    lines = [_SOURCE_PLACE.sub("", line).strip() for line in outcome.log.splitlines()]
    answer = Answer(State.FAILS, failure=next(filter(None, lines), outcome.reason)[:300])
    if node := _NODE.search(outcome.log):
        orders = (graph.schedule()[int(node[2]) :][:1] for graph in model.graphs)
        suspects = [op for order in orders for op in order if node[1] in (op.kind.name, op.custom_name)]
    else:
        kinds = _UNREGISTERED.findall(outcome.log)
        suspects = [op for op in model.ops() if op.kind.name in kinds and op.custom_name not in CUSTOM_KERNELS]
    answer.faults = dict.fromkeys(suspects, answer.failure)
    return answer
