"""What a target's back end makes of one model, and which ops are to blame."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from api_schemas import AcceleratorReport, Figure, HalfPrecision, OpAtFault
from service import sandbox
from service.diff import describe
from service.ir.graph import Graph, Model, Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.rewrite.journal import OpNote
from service.targets.target import Target
from service.verify import compare, half
from service.verify.accelerator import Accelerator
from service.verify.backend import Answer, Backend, CannotAsk, State
from service.verify.blame import Blame
from service.verify.litert import Call
from service.verify.samples import Samples

_VARIABLES = (Kind.VAR_HANDLE, Kind.READ_VARIABLE, Kind.ASSIGN_VARIABLE, Kind.CALL_ONCE)
_MOST_LISTED = 200
_LONG_NAME = re.compile(r'[^\s"]{60,}')


@dataclass
class Diagnosis:
    model: Model
    answer: Answer
    faults: dict[Op, str] = field(default_factory=dict)

    @property
    def merit(self) -> tuple[int, ...]:
        return self.answer.state, *(-figure for figure in self.answer.cost or (len(self.faults),))


class Doctor:
    def __init__(self, target: Target, model: Model, scratch: Path, limits: sandbox.Limits, samples: Samples) -> None:
        """Raises `CannotAsk`, as `examine` does."""
        if target.backend is None:
            raise CannotAsk("this target is only a description, so the model was not run on a device")
        self.target, self.scratch = target, scratch
        self.backend = target.backend(limits, samples, compare.computes_quantized(model))
        if self.backend.adapter() is None:
            raise CannotAsk(self.backend.missing)
        self.blame = Blame(self.backend, scratch)
        self.attempts = 0
        self.before: Answer | None = None
        """About the model before any rewrite, from a back end that has figures to compare."""

    def examine(self, model: Model, path: Path) -> Diagnosis:
        self.attempts += 1
        answer = self.backend.ask(model, path)
        found = Diagnosis(model, answer, answer.faults | self._refused(model, answer))
        if answer.state is State.FAILS and answer.faults:
            # It stops at the first op that it cannot run, and its words may mislead.
            found.faults |= {
                op: why for graph in model.graphs for op in graph.schedule() if (why := self.target.refuses(op))
            }
            answer.failure = next(iter(found.faults.values()))
        if answer.state <= State.FAILS and not answer.faults:
            found.faults = self._culprit(model, answer) | found.faults
        return found

    def _refused(self, model: Model, answer: Answer) -> dict[Op, str]:
        said: dict[str, list[str]] = {}
        for kind, reason in answer.refusals:
            said.setdefault(kind.split()[0], []).append(reason)
        faults: dict[Op, str] = {}
        for graph in model.graphs:
            named = [op for op in graph.schedule() if op.kind.name in said]
            expected = {op: _own_words(op, said[op.kind.name]) for op in named if self.target.refuses(op)}
            explained = {op.kind for op in expected}
            faults |= expected | self.blame.refused(graph, [op for op in named if op.kind not in explained])
        return faults

    def _culprit(self, model: Model, answer: Answer) -> dict[Op, str]:
        for graph in model.entries():
            outputs = [value for value in graph.outputs if answer.state is State.FAILS or value in answer.wrong]
            culprit = self.blame.first_at_fault(graph, outputs, answer.state)
            # If every part is right on its own, the fault comes with the whole.
            culprit = culprit or next((value.producer for value in outputs if value in answer.wrong), None)
            if culprit is not None:
                return {culprit: answer.failure or self.target.rejects(culprit) or "its result differs from the CPU's"}
        return {}

    def report(self, found: Diagnosis, path: Path) -> AcceleratorReport:
        answer, backend, before = found.answer, self.backend, self.before
        in_half = answer.state >= State.PARTIAL and isinstance(backend, Accelerator)
        return AcceleratorReport.model_validate(
            {
                "verdict": answer.state.name.lower(),
                "sentence": _sentence(found, backend) + _progress(before, answer),
                "adapter": backend.adapter(),
                "ops": _described(
                    found.model, {op: (why, _advice(op, answer, self.target)) for op, why in found.faults.items()}
                ),
                "largest_error": _finite(answer.largest_error),
                "tolerance": None if answer.largest_error is None else backend.tolerance,
                "fp16": self._in_half(found.model, path) if in_half else None,
                "attempts": self.attempts,
                "figures": {
                    name: Figure(
                        label=label, before=(before or answer).figures.get(name), after=answer.figures.get(name)
                    )
                    for name, label in backend.figure_labels.items()
                },
                "op_resolver": answer.op_resolver,
            }
        )

    def _in_half(self, model: Model, path: Path) -> HalfPrecision:
        assert isinstance(self.backend, Accelerator)
        answer = self.backend.ask(model, path, half=True)
        cure = "Scale it down before this op, or have the app ask for float32 (enforce_f32)."
        places = {}
        for graph in model.entries():
            calls = [Call([self.backend.array(value, turn) for value in graph.inputs]) for turn in self.backend.turns]
            for op, number in half.overflows(graph, calls, self.scratch, self.backend.cpu.limits).items():
                places[op] = f"it reaches {number:.3g}, and fp16 ends at {half.LARGEST:.0f}", cure
        for value in [] if places else answer.overflowing:
            places |= {value.producer: ("this output is not finite in fp16", cure)} if value.producer else {}
        return HalfPrecision(largest_error=_finite(answer.largest_error), overflows=_described(model, places))


def diagnose(
    target: Target, model: Model, path: Path, scratch: Path, limits: sandbox.Limits, samples: Samples
) -> AcceleratorReport:
    try:
        doctor = Doctor(target, model, scratch, limits, samples)
        return doctor.report(doctor.examine(model, path), path)
    except CannotAsk as error:
        return unasked(target, model, str(error))


def unasked(target: Target, model: Model, why: str) -> AcceleratorReport:
    expected = {
        op: (reason, _advice(op, None, target))
        for g in model.graphs
        for op in g.schedule()
        if (reason := target.rejects(op))
    }
    outlook = f"{_ops(len(expected))} would be refused or miscomputed" if expected else "it would take every op"
    return AcceleratorReport(
        verdict="unasked",
        sentence=f"The back end was not asked: {why}. By the static rules alone, {outlook}.",
        adapter=None,
        ops=_described(model, expected),
    )


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _ops(count: int) -> str:
    return f"{count} op{'s' * (count != 1)}"


def _own_words(op: Op, reasons: list[str]) -> str:
    names = [value.name for value in op.inputs + op.outputs if value.name]
    about_it = (reason for reason in reasons if any(reason.endswith(name) or f'"{name}"' in reason for name in names))
    return (
        _LONG_NAME.sub(lambda name: f"...{name[0][-40:]}", next(about_it, min(reasons, key=len)))
        or "it gives no reason"
    )


def _sentence(found: Diagnosis, backend: Backend) -> str:
    answer = found.answer
    if answer.state is State.RIGHT:
        return backend.success
    if answer.state is State.PARTIAL:
        kinds = ", ".join(dict.fromkeys([kind for kind, _ in answer.refusals] or [op.label for op in found.faults]))
        total = sum(len(graph.ops) for graph in found.model.graphs)
        share = f"{len(found.faults) or 'some'} of {_ops(total)}"
        return f"{backend.title} refuses {share} ({kinds}), so part of the model runs on the CPU."
    culprit = next((f", from a {op.label} on" for op in found.faults), "")
    if answer.state is State.WRONG:
        return f"{backend.title} gives wrong numbers{culprit}. Do not run this model on it."
    return f"{backend.title} cannot run the model{culprit}: {answer.failure}"


def _progress(before: Answer | None, after: Answer) -> str:
    rescued = before is not None and before.state is State.FAILS and after.state > State.FAILS
    return f" On the input it failed: {before.failure.rstrip('.')}." if before and rescued else ""


def _advice(op: Op, answer: Answer | None, target: Target) -> str:
    if advice := target.advice(op):
        return advice
    tensors = op.inputs + op.outputs
    outer = [value for value in tensors if value.is_output or (value.producer is None and value.buffer is None)]
    cures = [
        (op.kind in _VARIABLES, "io=state makes the variables inputs and outputs."),
        (any(value.dtype is DType.INT64 for value in outer), "io=narrow makes int64 inputs and outputs int32."),
        (any(value.rank > 4 for value in outer), "io=flatten gives inputs and outputs rank 4."),
        (any(value.variable for value in tensors), "Export the layer unrolled, with its state as inputs and outputs."),
        (op.kind is Kind.CUSTOM, "Do this step in the app, or export it with built-in ops."),
        (
            op.kind in (Kind.WHILE, Kind.IF),
            "Export it without control flow, or with a fixed count of at most 64 turns.",
        ),
        (any(value.dtype is DType.INT16 for value in tensors), "Export this step with 8-bit activations, or in float."),
        (any(value.dtype is DType.INT64 for value in tensors), "Use int32 in the source model."),
        (
            not all(value.is_static for value in op.outputs),
            "Fix its sizes: with shape=, or in the source if they depend on data.",
        ),
        (
            op.has(Trait.PURE) and answer is not None and answer.state is State.WRONG,
            "Compute this step another way, or on the CPU.",
        ),
    ]
    return next(
        (cure for applies, cure in cures if applies), "Export this step with other ops, or leave it to the CPU."
    )


def _described(model: Model, ops: dict[Op, tuple[str, str]]) -> list[OpAtFault]:
    def home(op: Op) -> Graph:
        return next(graph for graph in model.graphs if op in graph.ops)

    return [
        OpAtFault(subgraph=home(op).id, op=describe.op_info(OpNote.of(op)), reason=reason, advice=advice)
        for op, (reason, advice) in list(ops.items())[:_MOST_LISTED]
    ]
