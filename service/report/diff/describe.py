"""Models and rewrites in the API's terms."""

from collections import Counter
from collections.abc import Sequence

from api_schemas import Change, ChangedOp, OpInfo, TensorInfo, Totals
from service.formats import tflite
from service.ir import cost
from service.ir.graph import Model, Value
from service.ir.releases import oldest_runtime, release_text
from service.ir.text import printable
from service.rewrite.journal import OpNote, Rewrite, TensorNote


def totals(model: Model, file_bytes: int) -> Totals:
    kinds = Counter(printable(op.label) for op in model.ops())
    return Totals(
        ops=kinds.total(),
        ops_by_kind=dict(sorted(kinds.items())),
        bytes=file_bytes,
        multiply_adds=sum(map(cost.multiply_adds, model.ops())),
        peak_activation_bytes=max(map(cost.peak_activation_bytes, model.graphs)),
        oldest_runtime=release_text(max(oldest_runtime(model.ops()), tflite.oldest_reader(model))),
    )


def tensor_info(value: Value) -> TensorInfo:
    return TensorInfo.model_validate(TensorNote.of(value), from_attributes=True)


def op_info(note: OpNote) -> OpInfo:
    return OpInfo.model_validate(note, from_attributes=True)


def change(rewrite: Rewrite, checked: bool | None) -> Change:
    """A removed and an added op count as one changed op if they are of one kind and no other could be meant."""
    removed, added = dict.fromkeys(rewrite.removed), dict.fromkeys(rewrite.added)
    pairs = []
    for key in (lambda op: (op.kind, op.outputs[:1] and op.outputs[0].id), lambda op: op.kind):
        old_counts, new_counts = Counter(map(key, removed)), Counter(map(key, added))
        twins = {key(op): op for op in added if new_counts[key(op)] == 1}
        for op in [op for op in removed if old_counts[key(op)] == 1 and key(op) in twins]:
            pairs.append(ChangedOp(before=op_info(op), after=op_info(twins[key(op)])))
            del removed[op], added[twins[key(op)]]
    return Change(
        rule=rewrite.rule.name,
        sentence=rewrite.rule.sentence,
        subgraph=rewrite.graph,
        removed=list(map(op_info, removed)),
        added=list(map(op_info, added)),
        changed=pairs,
        note=rewrite.note,
        checked=checked,
    )


def changes(rewrites: Sequence[Rewrite], checked: Sequence[bool] | None) -> list[Change]:
    return [change(rewrite, None if checked is None else checked[index]) for index, rewrite in enumerate(rewrites)]
