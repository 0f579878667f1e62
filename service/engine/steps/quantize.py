"""Quantizing a float candidate, within the budget for error."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Revision, Source
from service.errors import RequirementNotMet
from service.ir.graph import Model, Op
from service.ir.kinds import Kind
from service.quantization.accuracy import worst
from service.quantization.fit import MOST_SAMPLES
from service.quantization.quantizer import Quantizer
from service.rewrite import Rule
from service.rewrite.journal import Journal, OpNote, Rewrite
from service.sandbox import Failed

_CONVERSIONS = (Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.FAKE_QUANT)
# The target's rewrites round a little differently, so a budget that they break is tightened.
_BUDGET_SHARES = (1, 0.85, 0.6, 0.3)


def quantize(request: Request, in_float: Candidate, finish: Callable[[Source], Candidate]) -> Candidate:
    """`finish` makes the target's candidate from the quantized model. The error is measured on that candidate."""
    mode, budget, folder = request.options.quantize, request.options.max_error, request.folder
    assert mode is not None
    request.progress("quantizing")
    quantizer = Quantizer(request.harness(Source(in_float.file.path, folder), MOST_SAMPLES), mode)
    for share in _BUDGET_SHARES:
        quantizer.write(path := folder / f"quantized-{share}.tflite", budget and budget * share)
        source = replace(in_float.source, path=path, shapes={}, first_id=in_float.model.next_id, op_ids=())
        revision = Revision(Journal(_as_rewrites(in_float.model, source.model, mode)))
        candidate = finish(replace(source, history=(*in_float.revisions, revision)))
        errors = quantizer.test.errors(candidate.file)
        if isinstance(errors, Failed) and quantizer.test.failure is None:
            errors.raise_for_limit("Measuring the error")
            raise RequirementNotMet(
                f"LiteRT does not run the model as {mode}: {errors.reason.rstrip('.')}. Try another mode."
            )
        if budget is None or worst(errors) <= budget:
            return replace(candidate, quantization=quantizer.report(errors))
    raise RequirementNotMet(f"max_error={budget} is not met: an output is off by {worst(errors):.3g}.")


def _as_rewrites(before: Model, after: Model, mode: str) -> list[Rewrite]:
    """One rewrite for each op, with the conversions around it. Quantizing keeps the other ops, and their order."""

    def around(op: Op) -> list[Op]:
        near = [*(value.producer for value in op.inputs), *(user for value in op.outputs for user in value.users)]
        found = [each for each in dict.fromkeys(near) if each and each.kind in _CONVERSIONS and each not in listed]
        listed.update(found)
        return found + [further for each in found for further in around(each)]

    listed: set[Op] = set()
    rule = Rule("quantize", "quantize", f"An op gets {mode} weights or arithmetic, which rounds its results.")
    rewrites = []
    for old_graph, new_graph in zip(before.graphs, after.graphs, strict=True):
        twins: dict[Kind, deque[Op]] = {}
        for op in new_graph.schedule():
            twins.setdefault(op.kind, deque()).append(op)
        for op in (op for op in old_graph.schedule() if op.kind not in _CONVERSIONS and twins.get(op.kind)):
            twin = twins[op.kind].popleft()
            removed, added = ([OpNote.of(each) for each in (centre, *around(centre))] for centre in (op, twin))
            old_types, new_types = (
                [each.type for each in note.inputs + note.outputs] for note in (removed[0], added[0])
            )
            if len(removed) > 1 or len(added) > 1 or old_types != new_types:
                rewrites.append(Rewrite(rule, old_graph.id, removed=removed, added=added))
    return rewrites
