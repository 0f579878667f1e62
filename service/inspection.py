"""The read-only jobs: what one model holds, and how two differ."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from api_schemas import (
    AcceleratorReport,
    Diff,
    Inspection,
    InspectOptions,
    NearMiss,
    OptimizeOptions,
    RefusedOp,
    SignatureInfo,
    Totals,
)
from service.convert import table
from service.engine.build import Candidate, build
from service.engine.diagnosis import Diagnosis, diagnose, why_unavailable, with_fp16
from service.engine.layer_times import layer_times
from service.engine.recipe import Recipe
from service.engine.request import Request
from service.engine.source import Source
from service.engine.steps.cut import cut
from service.engine.steps.interface import change_interface
from service.engine.steps.translate import translate
from service.errors import InvalidModel
from service.interface import steps
from service.ir.graph import Model
from service.ir.text import model_text, printable
from service.queries import require_listable
from service.report import accelerator, layers
from service.report.diff import describe, models, nodes
from service.rewrite.journal import OpNote
from service.runtimes.runner import Runner
from service.sandbox import DEFAULT_MEMORY_BYTES
from service.targets import profiles


@contextmanager
def _opened(
    path: Path, options: InspectOptions, profile_file: Path | None, memory_bytes: int
) -> Iterator[tuple[Request, Source, int]]:
    """The number is the size of the model in its own format."""
    with tempfile.TemporaryDirectory() as folder:
        profile = profiles.read(profile_file) if profile_file else None
        request = Request(OptimizeOptions(**dict(options)), Path(folder), Runner(memory_bytes), profile=profile)
        imported = table.as_tflite(path, request.sized_options, request.folder, request.runner)
        request = request.with_options(inputs=[], outputs=[], fix=[]) if imported.is_cut else request
        yield request, request.source(imported.path), table.bytes_of(path, imported)


def inspect(
    path: Path, options: InspectOptions, profile_file: Path | None = None, memory_bytes: int = DEFAULT_MEMORY_BYTES
) -> Inspection:
    with _opened(path, options, profile_file, memory_bytes) as (request, source, size):
        return _inspection(request, source, size, table.format_of(path, options))


def _changed(request: Request, source: Source) -> tuple[Request, Source]:
    return change_interface(request, source, steps.before_rewriting(request.options) + request.last_changes)


def _inspection(request: Request, source: Source, size: int, input_format: str) -> Inspection:
    cuts = layers.of_cuts(source.model.graphs[0], input_format)
    request, source = cut(request, source)
    missing_sizes = request.missing_sizes(source)
    request, source = _changed(request, source)
    translated = translate(request.with_options(verify=False), source)
    rewritten = build(translated, Recipe.first(request, translated))
    # What a target would pin by itself is part of rewriting, and a diagnosis is of the model as it is.
    given = source if request.options.io or request.options.stream else request.as_given(source)
    verdict = _verdict(request, given, rewritten) if request.target.is_accelerator else None
    model, journal, target = given.model, rewritten.journal, request.target
    packed = model.extras.packed_files
    return Inspection(
        target=target.name,
        accelerator=verdict,
        inputs=list(map(describe.tensor_info, model.graphs[0].inputs)),
        outputs=list(map(describe.tensor_info, model.graphs[0].outputs)),
        signatures=[
            SignatureInfo(
                key=printable(signature.key),
                inputs={printable(name): describe.tensor_info(value) for name, value in signature.inputs},
                outputs={printable(name): describe.tensor_info(value) for name, value in signature.outputs},
            )
            for signature in model.signatures
        ],
        subgraphs=len(model.graphs),
        metadata=[printable(name) for name, _ in model.metadata],
        packed_files=[printable(entry.filename) for entry in packed.entries] if packed else [],
        totals=describe.totals(model, size),
        cuts=cuts,
        layer_times=layers.of_times(layer_times(request.harness(given), model)),
        warnings=missing_sizes + journal.warnings + model.warnings,
        refused=[
            RefusedOp(subgraph=graph.id, op=describe.op_info(OpNote.of(op)), reason=reason)
            for graph in model.graphs
            for op in graph.ops
            if (reason := target.refuses(op))
        ],
        rewrites=Counter(rewrite.rule.name for each in rewritten.revisions for rewrite in each.journal.rewrites),
        near_misses=[
            NearMiss(
                rule=miss.rule.name, subgraph=miss.graph, op=describe.op_info(OpNote.of(miss.op)), reason=miss.reason
            )
            for miss in rewritten.near_misses
        ],
    )


def _verdict(request: Request, given: Source, rewritten: Candidate) -> AcceleratorReport:
    target = request.target
    if reason := why_unavailable(target):
        diagnosis = Diagnosis.unasked(reason)
    else:
        harness, file = request.harness(given), given.written()
        diagnosis = with_fp16(diagnose(target, harness, file), target, harness, file)
    verdict = accelerator.of_diagnosis(target, given.model, diagnosis, attempts=1)
    if not any(map(target.rejects, rewritten.model.ops())):
        for fault in verdict.ops:
            fault.option = f"target={target.name}"
            fault.advice = f"Optimize with {fault.option}, which should rewrite it."
    return verdict


def listing(
    path: Path, options: InspectOptions, profile_file: Path | None = None, memory_bytes: int = DEFAULT_MEMORY_BYTES
) -> str:
    require_listable(options)
    with _opened(path, options, profile_file, memory_bytes) as (request, source, _):
        return model_text(_changed(*cut(request.with_options(verify=False), source))[1].model)


def _read(path: Path, role: str, memory_bytes: int) -> tuple[Model, Totals]:
    try:
        with _opened(path, InspectOptions(), None, memory_bytes) as (_, source, size):
            return source.model, describe.totals(source.model, size)
    except InvalidModel as error:
        raise InvalidModel(f"{role}: {error}") from error


def compare(before: Path, after: Path, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> Diff:
    (old, old_totals), (new, new_totals) = _read(before, "before", memory_bytes), _read(after, "after", memory_bytes)
    diff = Diff(
        before=old_totals,
        after=new_totals,
        changes=models.between(old, new),
        notes=models.beside_the_graphs(old, new),
        graph_before=nodes.of_model(old),
        graph_after=nodes.of_model(new),
    )
    return nodes.traced(diff)
