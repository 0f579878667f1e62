"""A request with `quantize`: the float rewrites, then quantizing, then the target's own pass."""

from collections import deque
from dataclasses import replace
from pathlib import Path

from api_schemas import Change, ChangedOp, OptimizeOptions, Quantization
from service import targets
from service.diff.describe import op_info
from service.errors import RequirementNotMet
from service.ir.graph import Model, Op
from service.ir.kinds import Kind
from service.ir.releases import release_text
from service.passes import Pass, Progress
from service.quantization import fit
from service.quantization.accuracy import worst
from service.quantization.quantizer import Quantizer
from service.rewrite.context import no_objection
from service.rewrite.journal import OpNote
from service.rewriting import Rewriting
from service.targets.pipelines import BEFORE_QUANTIZING

_CONVERSIONS = (Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.FAKE_QUANT)
# The target's rewrites round a little differently, so a budget that they break is tightened.
_BUDGET_SHARES = (1, 0.85, 0.6, 0.3)


def run(
    rewriting: Rewriting,
    model: Model,
    options: OptimizeOptions,
    folder: Path,
    samples_file: Path | None,
    memory_bytes: int,
    progress: Progress,
) -> tuple[Pass, Quantization]:
    assert options.quantize is not None
    fit.require(rewriting.load(), options.quantize, samples_file)
    runtime = release_text(rewriting.runtime_for(model)) if options.runtime == "keep" else options.runtime
    own_io = [name for name in options.io if name != "quantize"]
    in_float = rewriting.of(rewriting.source, [targets.enabled(BEFORE_QUANTIZING, options)], io=own_io)
    if rewriting.target.is_accelerator:
        # What it has against float ops says nothing about their quantized forms.
        in_float.context = replace(in_float.context, rejects=no_objection)
    (folder / "float").mkdir()
    first = Pass(in_float, model, options, folder / "float", samples_file, memory_bytes)
    first.check(progress)
    progress("quantizing")
    quantizer = Quantizer(first.candidate.path, options.quantize, samples_file, folder / "float", first.limits)
    for share in _BUDGET_SHARES:
        quantizer.write(source := folder / "quantized.tflite", options.max_error and options.max_error * share)
        after = rewriting.of(source, None, first.candidate.model.next_id, shape=[], runtime=runtime)
        changes = _changes(first.candidate.model, after.load(), options.quantize)
        last = Pass(after, after.load(), options, folder, samples_file, memory_bytes)
        last.repair(progress)
        last.check(progress)
        errors = quantizer.test.errors(last.candidate.model, last.candidate.path)
        if isinstance(errors, str) and not isinstance(quantizer.test.expected, str):
            raise RequirementNotMet(
                f"LiteRT does not run the model as {options.quantize}: {errors.rstrip('.')}. Try another mode."
            )
        if options.max_error is None or worst(errors) <= options.max_error:
            last.follow(first, changes)
            last.hit_limit |= quantizer.test.hit_limit
            return last, quantizer.report(errors)
    raise RequirementNotMet(f"max_error={options.max_error} is not met: an output is off by {worst(errors):.3g}.")


def _changes(before: Model, after: Model, mode: str) -> list[Change]:
    """One for each op, with the conversions around it. Quantizing keeps the other ops, and their order."""

    def around(op: Op) -> list[Op]:
        near = [*(value.producer for value in op.inputs), *(user for value in op.outputs for user in value.users)]
        found = [each for each in dict.fromkeys(near) if each and each.kind in _CONVERSIONS and each not in listed]
        listed.update(found)
        return found + [further for each in found for further in around(each)]

    listed: set[Op] = set()
    changes = []
    for old_graph, new_graph in zip(before.graphs, after.graphs, strict=True):
        twins: dict[Kind, deque[Op]] = {}
        for op in new_graph.schedule():
            twins.setdefault(op.kind, deque()).append(op)
        for op in (op for op in old_graph.schedule() if op.kind not in _CONVERSIONS and twins.get(op.kind)):
            twin = twins[op.kind].popleft()
            removed, added, pair = (
                [op_info(OpNote.of(o)) for o in ops] for ops in (around(op), around(twin), (op, twin))
            )
            old_types, new_types = ([each.type for each in info.inputs + info.outputs] for info in pair)
            if removed or added or old_types != new_types:
                changes.append(
                    Change(
                        rule="quantize",
                        sentence=f"An op gets {mode} weights or arithmetic, which rounds its results.",
                        subgraph=old_graph.id,
                        removed=removed,
                        added=added,
                        changed=[ChangedOp(before=pair[0], after=pair[1])],
                    )
                )
    return changes
