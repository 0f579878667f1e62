"""What a target's back end makes of one model, and which ops are to blame."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from service.formats.tflite import ModelFile
from service.ir.graph import Model, Op
from service.targets.target import Target
from service.verify import blame
from service.verify.backend import Answer, Fp16Answer, State
from service.verify.harness import Harness

_LONG_NAME = re.compile(r'[^\s"]{60,}')


@dataclass(frozen=True)
class Diagnosis:
    answer: Answer
    faults: Mapping[Op, str] = field(default_factory=dict)
    """The ops that stay on the CPU, are miscomputed or make the model fail, each with the reason."""
    as_given: Answer | None = None
    """The answer for the model as it came, from a back end that has figures to compare."""
    fp16: Fp16Answer | None = None

    @staticmethod
    def unasked(reason: str) -> "Diagnosis":
        return Diagnosis(Answer(State.UNASKED, reason))

    @property
    def merit(self) -> tuple[int, ...]:
        """Of two diagnoses, the better one compares as greater."""
        return self.answer.state, *(-figure for figure in self.answer.cost or (len(self.faults),))


def why_unavailable(target: Target) -> str | None:
    """The reason why the target's back end cannot be asked on this machine, if there is one."""
    if target.backend is None:
        return "this target is only a description, so the model was not run on a device"
    return None if target.backend.fingerprint() else target.backend.missing


def diagnose(target: Target, harness: Harness, file: ModelFile, as_given: Answer | None = None) -> Diagnosis:
    """Ask the back end, which must be available, about the file, and then about its parts to find the ops at fault."""
    backend, model = target.backend, file.model
    assert backend is not None

    def ask_about(part: Model) -> Answer:
        return backend.ask(harness, harness.write(part))

    answer = backend.ask(harness, file, as_given)
    faults = {**answer.faults, **_refused(target, ask_about, model, answer)}
    if answer.state is State.FAILS and answer.faults:
        # It stops at the first op that it cannot run, and its words may mislead.
        faults |= {op: why for graph in model.graphs for op in graph.schedule() if (why := target.refuses(op))}
        answer = replace(answer, failure=next(iter(faults.values())))
    if answer.is_broken and not answer.faults:
        faults = _culprit(target, ask_about, model, answer) | faults
    return Diagnosis(answer, faults, as_given)


def with_fp16(diagnosis: Diagnosis, target: Target, harness: Harness, file: ModelFile) -> Diagnosis:
    """Add what becomes of the file at fp16, if it runs at all."""
    if target.backend is None or diagnosis.answer.state < State.PARTIAL:
        return diagnosis
    return replace(diagnosis, fp16=target.backend.ask_in_fp16(harness, file))


def _refused(target: Target, ask: blame.Ask, model: Model, answer: Answer) -> dict[Op, str]:
    """A back end names only kinds of op. The static rules say which ops it means, or else each is tried alone."""
    said: dict[str, list[str]] = {}
    for kind, reason in answer.refusals:
        said.setdefault(kind.split()[0], []).append(reason)
    faults: dict[Op, str] = {}
    for graph in model.graphs:
        named = [op for op in graph.schedule() if op.kind.name in said]
        expected = {op: _own_words(op, said[op.kind.name]) for op in named if target.refuses(op)}
        explained = {op.kind for op in expected}
        faults |= expected | blame.refused_alone(ask, graph, [op for op in named if op.kind not in explained])
    return faults


def _culprit(target: Target, ask: blame.Ask, model: Model, answer: Answer) -> dict[Op, str]:
    wrong = answer.wrong_outputs
    for graph in model.entries():
        outputs = [value for value in graph.outputs if answer.state is State.FAILS or value.id in wrong]
        culprit = blame.first_at_fault(ask, graph, outputs, answer.state)
        # If every part is right on its own, the fault comes with the whole.
        culprit = culprit or next((value.producer for value in outputs if value.id in wrong), None)
        if culprit is not None:
            return {culprit: answer.failure or target.rejects(culprit) or "its result differs from the CPU's"}
    return {}


def _own_words(op: Op, reasons: list[str]) -> str:
    names = [value.name for value in op.inputs + op.outputs if value.name]
    about_it = (reason for reason in reasons if any(reason.endswith(name) or f'"{name}"' in reason for name in names))
    return (
        _LONG_NAME.sub(lambda name: f"...{name[0][-40:]}", next(about_it, min(reasons, key=len)))
        or "it gives no reason"
    )
