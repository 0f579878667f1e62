"""A microcontroller's arena in the API's terms."""

from collections.abc import Iterable

from api_schemas import Arena, StripedStage
from service.analysis import arenas
from service.engine.build import Candidate
from service.engine.request import Request
from service.ir.cost import multiply_adds
from service.report.diff import describe
from service.rewrite.journal import OpNote
from service.rules.schedule.stripes import compute_in_stripes


def of_candidate(request: Request, candidate: Candidate) -> Arena | None:
    backend, figures = request.target.backend, candidate.diagnosis.answer.figures if candidate.diagnosis else {}
    if backend is None or backend.arena_figure not in figures:
        return None
    graph, budget = candidate.model.graphs[0], request.options.arena
    order = graph.schedule()
    in_use = arenas.in_use(arenas.blocks(graph, order, shares=bool(graph.offsets)), len(order))
    striping = [each for each in candidate.journal.rewrites if each.rule is compute_in_stripes]
    found = Arena(
        bytes=figures[backend.arena_figure],
        budget=None if budget == "least" else budget,
        without_stripes=candidate.without_stripes and candidate.without_stripes.bytes,
        tensor_bytes=figures.get("tensor_bytes"),
        persistent_bytes=figures.get("persistent_bytes"),
        flash_bytes=candidate.file.size,
        stages=[
            StripedStage(ops=len(rewrite.removed), stripes=stage.stripes)
            for rewrite, stage in zip(striping, candidate.recipe.stripes, strict=False)
        ],
        extra_multiply_adds=_extra_work(candidate),
        in_use=in_use,
        peak=describe.op_info(OpNote.of(order[in_use.index(max(in_use))])) if order else None,
        sentence="",
    )
    found.sentence = " ".join(_sentences(found))
    return found


def _extra_work(candidate: Candidate) -> float:
    before = candidate.without_stripes and candidate.without_stripes.multiply_adds
    return round(sum(map(multiply_adds, candidate.model.ops())) / before - 1, 4) if before else 0


def _sentences(found: Arena) -> Iterable[str]:
    parts = ""
    if found.tensor_bytes is not None:
        parts = f": {found.tensor_bytes:,} for tensors and {found.persistent_bytes:,} that the ops keep"
    yield f"It needs {found.bytes:,} bytes of RAM{parts}, and {found.flash_bytes:,} of flash."
    if found.peak:
        yield f"The tensors' peak is at op {found.in_use.index(max(found.in_use))}, a {found.peak.kind}."
    if found.stages:
        listed = ", then ".join(f"{stage.ops} ops in {stage.stripes} stripes" for stage in found.stages)
        yield f"It computes {listed}, which adds {found.extra_multiply_adds:.1%} of multiply-adds."
        yield f"Without stripes it needs {found.without_stripes:,} bytes."
