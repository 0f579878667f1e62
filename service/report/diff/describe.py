"""Models and rewrites in the API's terms."""

from collections import Counter
from collections.abc import Sequence

from api_schemas import Change, ChangedOp, OpInfo, TensorInfo, Totals
from service.formats import tflite
from service.ir import cost
from service.ir.graph import Model, Value
from service.ir.releases import oldest_runtime, release_text
from service.ir.text import printable
from service.report.diff import work
from service.rewrite.journal import OpNote, Rewrite, TensorNote


def totals(model: Model, file_bytes: int, pinned: Model | None = None) -> Totals:
    """Work and memory are those of `pinned`, if it is given: the same model at the sizes that it is compared at."""
    sized = pinned or model
    counted = work.of_model(sized)
    kinds = Counter(printable(op.label) for op in model.ops())
    return Totals(
        ops=kinds.total(),
        ops_by_kind=dict(sorted(kinds.items())),
        bytes=file_bytes,
        multiply_adds=counted.multiply_adds,
        uncounted_ops=counted.uncounted_ops,
        peak_activation_bytes=max(map(cost.peak_activation_bytes, sized.graphs)),
        oldest_runtime=release_text(max(oldest_runtime(model.ops()), tflite.oldest_reader(model))),
    )


def tensor_info(value: Value) -> TensorInfo:
    return TensorInfo.model_validate(TensorNote.of(value), from_attributes=True)


def op_info(note: OpNote) -> OpInfo:
    return OpInfo.model_validate(note, from_attributes=True)


def change(rewrite: Rewrite, checked: bool | None) -> Change:
    added, successors = {op.id: op for op in rewrite.added}, rewrite.successors
    pairs = [
        ChangedOp(before=op_info(op), after=op_info(added.pop(successors[op.id])))
        for op in rewrite.removed
        if op.id in successors
    ]
    return Change(
        rule=rewrite.rule.name,
        sentence=rewrite.rule.sentence,
        subgraph=rewrite.graph,
        removed=[op_info(op) for op in rewrite.removed if op.id not in successors],
        added=list(map(op_info, added.values())),
        changed=pairs,
        results=list(dict.fromkeys(rewrite.results)),
        note=rewrite.note,
        checked=checked,
    )


def changes(rewrites: Sequence[Rewrite], checked: Sequence[bool] | None) -> list[Change]:
    return [change(rewrite, None if checked is None else checked[index]) for index, rewrite in enumerate(rewrites)]
