"""A back end's diagnosis in the API's terms, with advice for each op at fault."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from api_schemas import AcceleratorReport, ClassicReport, Figure, HalfPrecision, OpAtFault
from service.engine.diagnosis import Diagnosis
from service.interface import recurrent
from service.ir.graph import Graph, Model, Op
from service.ir.kinds import Kind
from service.ir.table import Trait
from service.ir.types import DType
from service.report.diff import describe
from service.report.verification import excusing_noise, informative, noise_clause, noisiest
from service.rewrite.journal import OpNote
from service.targets.target import Advice, Target
from service.verify.backend import Answer, Backend, Fp16Answer, State
from service.verify.metrics.differences import Difference

_VARIABLES = (Kind.VAR_HANDLE, Kind.READ_VARIABLE, Kind.ASSIGN_VARIABLE, Kind.CALL_ONCE)
_CONTROL_FLOW = (Kind.WHILE, Kind.IF)
_MOST_LISTED = 200
# The gravest first.
_OUTLOOKS = {
    "fails": "not start, because of {}",
    "wrong": "miscompute {}",
    "partial": "leave {} to the CPU",
    "whole": "take every op",
}
_FP16_CURE = Advice("Scale it down before this op, or have the app ask for float32 (enforce_f32).")


def of_diagnosis(target: Target, model: Model, diagnosis: Diagnosis, attempts: int) -> AcceleratorReport:
    answer, backend, as_given = diagnosis.answer, target.backend, diagnosis.as_given
    if backend is None or answer.state is State.UNASKED:
        return _by_static_rules(target, model, answer.failure)
    is_wrong = answer.state is State.WRONG
    is_unjudged = answer.state is State.RIGHT and (answer.doubt or noisiest(answer.differences))
    return AcceleratorReport.model_validate(
        {
            "verdict": "unasked" if is_unjudged else answer.state.name.lower(),
            "basis": "run",
            "sentence": _sentence(model, diagnosis, backend) + _rescue_sentence(as_given, answer),
            "adapter": backend.fingerprint(),
            "ops": _described(model, diagnosis.faults, lambda op: _advice(op, target, is_wrong)),
            "largest_error": _largest_error(informative(answer.differences)),
            "tolerance": next((each.tolerance for each in answer.differences), None),
            "kernel_noise": excusing_noise(answer.differences),
            "fp16": diagnosis.fp16 and _in_fp16(model, diagnosis.fp16),
            "classic": _on_companion(target, model),
            "attempts": attempts,
            "figures": {
                name: Figure(label=label, before=(as_given or answer).figures.get(name), after=answer.figures.get(name))
                for name, label in backend.figure_labels.items()
            },
            "op_resolver": answer.op_resolver,
        }
    )


def _by_static_rules(target: Target, model: Model, why: str) -> AcceleratorReport:
    expected = {op: reason for graph in model.graphs for op in graph.schedule() if (reason := target.rejects(op))}
    outlook = f"{_ops(len(expected))} would be refused or miscomputed" if expected else "it would take every op"
    return AcceleratorReport(
        verdict="unasked",
        basis="static rules",
        classic=_on_companion(target, model),
        sentence=f"The back end was not asked: {why}. By the static rules alone, {outlook}.",
        adapter=None,
        ops=_described(model, expected, lambda op: _advice(op, target, is_wrong=False)),
    )


def _on_companion(target: Target, model: Model) -> ClassicReport | None:
    companion = target.companion
    if companion is None:
        return None
    found: dict[str, dict[Op, str]] = {verdict: {} for verdict in _OUTLOOKS}
    opinions = {"partial": companion.refuses, "fails": companion.stops, "wrong": companion.miscomputes}
    for op in (op for graph in model.graphs for op in graph.schedule()):
        objections = ((verdict, reason) for verdict, objects in opinions.items() if (reason := objects(op)))
        for verdict, reason in islice(objections, 1):
            found[verdict][op] = reason
    verdict = next((verdict for verdict, ops in found.items() if ops), "whole")
    kinds = ", ".join(dict.fromkeys(op.label for op in found[verdict]))
    outlook = _OUTLOOKS[verdict].format(f"{_ops(len(found[verdict]))} ({kinds})")
    faults = {op: reason for ops in found.values() for op, reason in ops.items()}
    return ClassicReport.model_validate(
        {
            "verdict": verdict,
            "sentence": f"By static rules, {companion.title} would {outlook}.",
            "ops": _described(model, faults, lambda op: _advice(op, target, is_wrong=op in found["wrong"])),
        }
    )


def _in_fp16(model: Model, found: Fp16Answer) -> HalfPrecision:
    return HalfPrecision(
        largest_error=_largest_error(found.answer.differences),
        overflows=_described(model, found.overflows, lambda op: _FP16_CURE),
        failure=found.answer.failure or None,
        holds=found.holds,
    )


def _largest_error(differences: Sequence[Difference]) -> float | None:
    error = max((each.error for each in differences), default=math.inf)
    return error if math.isfinite(error) else None


def _ops(count: int) -> str:
    return f"{count} op{'s' * (count != 1)}"


def _sentence(model: Model, diagnosis: Diagnosis, backend: Backend) -> str:
    answer, faults = diagnosis.answer, diagnosis.faults
    if answer.state is State.RIGHT:
        if answer.doubt:
            return f"{backend.title} takes the whole model, but its numbers were not judged: {answer.doubt}."
        if noisy := noisiest(answer.differences):
            return f"{backend.title} takes the whole model, but it is too noisy to check well: {noise_clause(noisy)}."
        if diagnosis.fp16 and not diagnosis.fp16.holds:
            return f"{backend.title} takes the whole model, and is found right in float32 but not in fp16, its default."
        return backend.success
    if answer.state is State.PARTIAL:
        kinds = ", ".join(dict.fromkeys([each.kind for each in answer.refusals] or [op.label for op in faults]))
        share = f"{len(faults) or 'some'} of {_ops(sum(len(graph.ops) for graph in model.graphs))}"
        return f"{backend.title} refuses {share} ({kinds}), so part of the model runs on the CPU."
    culprit = next((f", from a {op.label} on" for op in faults), "")
    if answer.state is State.WRONG:
        return f"{backend.title} gives wrong numbers{culprit}. Do not run this model on it."
    return f"{backend.title} cannot run the model{culprit}: {answer.failure}"


def _rescue_sentence(before: Answer | None, after: Answer) -> str:
    if before is not None and before.state is State.FAILS and after.state > State.FAILS:
        return f" On the input it failed: {before.failure.rstrip('.')}."
    return ""


def _advice(op: Op, target: Target, is_wrong: bool) -> Advice:
    if advice := target.advice(op):
        return advice
    tensors = op.inputs + op.outputs
    outer = [value for value in tensors if value.is_output or (value.producer is None and value.buffer is None)]
    types = {value.dtype for value in tensors}
    for applies, option, effect in [
        (op.kind in _VARIABLES, "io=state", "makes the variables inputs and outputs"),
        (any(value.dtype is DType.INT64 for value in outer), "io=narrow", "makes int64 inputs and outputs int32"),
        (any(value.rank > 4 for value in outer), "io=flatten", "gives inputs and outputs rank 4"),
        (recurrent.can_unroll(op), "io=state", "unrolls it, with its state as inputs and outputs"),
    ]:
        if applies:
            return Advice(f"{option} {effect}.", option)
    is_dynamic = not all(value.is_static for value in op.outputs)
    cures = [
        (op.kind is Kind.CUSTOM, "Do this step in the app, or export it with built-in ops."),
        (op.kind in _CONTROL_FLOW, "Export it without control flow, or with a fixed count of at most 64 turns."),
        (DType.INT16 in types, "Export this step with 8-bit activations, or in float."),
        (DType.INT64 in types, "Use int32 in the source model."),
        (is_dynamic, "Fix its sizes: with shape=, or in the source if they depend on data."),
        (op.has(Trait.PURE) and is_wrong, "Compute this step another way, or on the CPU."),
    ]
    otherwise = "Export this step with other ops, or leave it to the CPU."
    return Advice(next((cure for applies, cure in cures if applies), otherwise))


def _described(model: Model, reasons: Mapping[Op, str], advice: Callable[[Op], Advice]) -> list[OpAtFault]:
    def home(op: Op) -> Graph:
        return next(graph for graph in model.graphs if op in graph.ops)

    def described(op: Op, reason: str) -> OpAtFault:
        (cure, option), info = advice(op), describe.op_info(OpNote.of(op))
        return OpAtFault(subgraph=home(op).id, op=info, reason=reason, advice=cure, option=option)

    return [described(op, reason) for op, reason in islice(reasons.items(), _MOST_LISTED)]
