"""The read-only jobs: what one model holds, and how two differ."""

import tempfile
from collections import Counter
from pathlib import Path

from api_schemas import Diff, Inspection, InspectOptions, NearMiss, RefusedOp, SignatureInfo, Totals
from service.diagnosis import diagnose
from service.diff import describe, models, nodes
from service.errors import InvalidModel
from service.formats import tflite
from service.frontends import intake
from service.ir.graph import Model
from service.ir.text import model_text, printable
from service.rewrite.journal import OpNote
from service.rewriting import Rewriting
from service.sandbox import DEFAULT_MEMORY_BYTES
from service.targets import profiles
from service.verify.checker import limits_for


def inspect(
    source: Path, options: InspectOptions, profile_file: Path | None = None, memory_bytes: int = DEFAULT_MEMORY_BYTES
) -> Inspection:
    profile = profiles.read(profile_file) if profile_file else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = intake.take(source, options, folder, memory_bytes).path
        rewriting, size = Rewriting(source, options, profile=profile), source.stat().st_size
        # What a target would pin by itself is part of rewriting, and a diagnosis is of the model as it is.
        model = rewriting.load() if options.shape or options.static or options.io else tflite.read(source)
        if rewriting.change_interface(model, folder):
            model = rewriting.load()
        rewritten = rewriting.load()
        journal = rewriting.apply(rewritten)
        accelerator = None
        if rewriting.target.is_accelerator:
            path = folder / "model.tflite" if model.edited else rewriting.source
            if model.edited:
                tflite.write(model, path)
            limits = limits_for(model, size, memory_bytes)
            accelerator = diagnose(rewriting.target, model, path, folder, limits, {})
            if not any(map(rewriting.target.rejects, rewritten.ops())):
                for fault in accelerator.ops:
                    fault.advice = f"Optimize with target={rewriting.target.name}, which should rewrite it."
    packed = model.extras.packed_files
    return Inspection(
        target=rewriting.target.name,
        accelerator=accelerator,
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
        warnings=journal.warnings + model.warnings,
        refused=[
            RefusedOp(subgraph=graph.id, op=describe.op_info(OpNote.of(op)), reason=reason)
            for graph in model.graphs
            for op in graph.ops
            if (reason := rewriting.target.refuses(op))
        ],
        rewrites=Counter(rewrite.rule.name for rewrite in journal.rewrites),
        near_misses=[
            NearMiss(
                rule=miss.rule.name, subgraph=miss.graph, op=describe.op_info(OpNote.of(miss.op)), reason=miss.reason
            )
            for miss in journal.near_misses.values()
        ],
    )


def listing(source: Path, options: InspectOptions, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return model_text(Rewriting(intake.take(source, options, Path(folder), memory_bytes).path, options).load())


def _read(path: Path, role: str, memory_bytes: int) -> tuple[Model, Totals]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = intake.take(path, InspectOptions(), Path(folder), memory_bytes).path
            model = tflite.read(path)
            return model, describe.totals(model, path.stat().st_size)
    except InvalidModel as error:
        raise InvalidModel(f"{role}: {error}") from error


def compare(before: Path, after: Path, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> Diff:
    (old, old_totals), (new, new_totals) = _read(before, "before", memory_bytes), _read(after, "after", memory_bytes)
    return Diff(
        before=old_totals,
        after=new_totals,
        changes=models.between(old, new),
        graph_before=nodes.of_model(old),
        graph_after=nodes.of_model(new),
    )
