"""Putting the report of a result together, from the final candidate and the record of what ran."""

from collections import Counter
from collections.abc import Iterator

from api_schemas import AcceleratorReport, Diff, GraphNode, Latency, Result, TuningRecipe
from service import __version__
from service.engine import tuning
from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source, largest_bytes
from service.files import file_info
from service.formats.tflite.metadata import MEMORY_PLAN
from service.interface.pin import sizes_text
from service.ir import dims
from service.ir.graph import Model, Op, Value
from service.ir.releases import DEFAULT_RUNTIME, parse_release
from service.placement import plan
from service.report import accelerator, arena, hints, layers, streaming, summary, timing, verification
from service.report.diff import describe, nodes
from service.runtimes.timing import Speed
from service.sandbox import Failed
from service.targets import gpu
from service.targets.cpu import CPU
from service.targets.target import Target

_MAX_WARNINGS = 100


def of_candidate(request: Request, source: Source, candidate: Candidate, given_bytes: int, baseline: str) -> Result:
    """`source` is the caller's model, as a .tflite. `given_bytes` and `baseline` tell of it in its own format."""
    target, model, diagnosis, revisions = request.target, candidate.model, candidate.diagnosis, candidate.revisions
    verdict = accelerator.of_diagnosis(target, model, diagnosis, candidate.attempts) if diagnosis else None
    diff = Diff(
        before=describe.totals(source.unpinned, given_bytes, source.model),
        after=describe.totals(model, candidate.file.size),
        changes=[
            change
            for each in revisions
            for change in describe.changes(each.journal.rewrites, each.check.rewrites_checked if each.check else None)
        ],
        graph_before=_graph(source.unpinned, target),
        graph_after=_graph(model, target, verdict),
    )
    on_a_gpu = _miscomputed_on_a_gpu(source, candidate) if target is CPU else ()
    taken = diagnosis.answer.split if diagnosis else None
    return Result(
        key="",
        version=__version__,
        options=request.options,
        input=file_info(source.path),
        model=file_info(candidate.file.path),
        pinned=[describe.tensor_info(value) for each in revisions for value in each.pinned],
        interface_changes=[note for each in revisions for note in each.interface_changes],
        verification=verification.of_candidate(candidate, request.options.verify),
        accelerator=verdict,
        placement=plan.describe(model, request.devices, taken) if request.options.devices else None,
        quantization=candidate.quantization,
        arena=arena.of_candidate(request, candidate),
        stream=streaming.of_candidate(candidate) if request.options.stream else None,
        warnings=list(dict.fromkeys([*_warnings(source, candidate, diff), *on_a_gpu])),
        hints=hints.of_candidate(request, source, candidate),
        latency=_latency(request, source, candidate, baseline),
        tuning=timing.latency(candidate.tuning_speed, True) if candidate.tuning_speed else None,
        layer_times=layers.of_times(candidate.layer_times),
        recipe=_recipe(request, candidate) if request.options.tune or request.options.quantize else None,
        reproducible=not request.runner.limits_hit,
        seconds=0,
        diff=nodes.traced(diff),
    )


def _latency(request: Request, source: Source, candidate: Candidate, baseline: str) -> Latency | None:
    if not isinstance(candidate.speed, Speed):
        return None
    found = timing.latency(candidate.speed, not request.target.is_accelerator, baseline)
    if request.options.stream:
        found.is_same_work = False
        found.sentence += " That is a whole sequence before, and the shortest step after."
    elif not candidate.source.is_same_work:
        was, now = (
            ", ".join(dict.fromkeys(map(_stored_sizes, each.graphs[0].inputs)))
            for each in (source.model, candidate.model)
        )
        found.is_same_work = False
        found.sentence += f" The inputs were {was} before, and {now} after." * (was != now)
    for shape in (value.shape for value in source.model.graphs[0].inputs):
        if not all(isinstance(dim, int) for dim in shape[1:]):
            found.sentence += f" An input had its placeholder size, {'x'.join(map(str, dims.example(shape)))}."
            break
    return found


def _stored_sizes(value: Value) -> str:
    return sizes_text(dims.example(value.shape))


def _recipe(request: Request, candidate: Candidate) -> TuningRecipe:
    recipe = candidate.recipe
    return TuningRecipe(
        options=tuning.shaping(request.options),
        choices=list(recipe.choices),
        banned=list(recipe.banned) if request.options.tune else [],
        precisions=dict(candidate.precisions),
    )


def _graph(model: Model, target: Target, asked: AcceleratorReport | None = None) -> list[GraphNode]:
    """Where the accelerator was asked, it has the last word on each op; elsewhere the static rules do."""
    named = {fault.op.id: fault.reason for fault in asked.ops} if asked else {}

    def place(op: Op) -> nodes.Place:
        if not target.is_accelerator:
            return nodes.Place(op.device or None, target.refuses(op))
        refusal = named.get(op.id) or (None if asked and asked.verdict == "right" else target.rejects(op))
        is_left = refusal or (asked and asked.verdict == "fails")
        assumed = None if target.is_host else "cpu" if is_left else target.name
        return nodes.Place(op.device or assumed, refusal)

    return nodes.of_model(model, place)


def _warnings(source: Source, candidate: Candidate, diff: Diff) -> list[str]:
    model, before, after = candidate.model, diff.before, diff.after
    found = [warning for revision in candidate.revisions for warning in revision.journal.warnings]
    if after.bytes > largest_bytes(before.bytes):
        cause = "as the target or an option demands" if after.bytes > source.largest_bytes else "from its conversion"
        found.insert(0, f"The file is {after.bytes / before.bytes:.2f}x as large, {cause}.")
    # A rise beyond the default runtime is a finding.
    if parse_release(before.oldest_runtime) < parse_release(after.oldest_runtime) <= DEFAULT_RUNTIME:
        found.append(summary.runtime_sentence(diff))
    if model.edited and not model.graphs[0].offsets and any(name == MEMORY_PLAN for name, _ in model.metadata):
        found.append("The offline memory plan no longer fits the graph, so it now leaves every tensor to the runtime.")
    if isinstance(candidate.speed, Failed):
        found.append(f"The model could not be timed: {candidate.speed.reason.rstrip('.')}.")
    more = len(model.warnings) - _MAX_WARNINGS
    return found + model.warnings[:_MAX_WARNINGS] + ([f"And {more} more defects."] if more > 0 else [])


def _miscomputed_on_a_gpu(source: Source, candidate: Candidate) -> Iterator[str]:
    """Apps hand CPU results to GPUs too. A fault that the caller's model had no less often is not of our making."""
    before, after = (
        Counter(reason for op in model.ops() for reason in gpu.miscomputations(op))
        for model in (source.model, candidate.model)
    )
    if added := after - before:
        yield f"For a GPU use target=gpu. Rewrites for the CPU added forms that go wrong there: {'; '.join(added)}."
