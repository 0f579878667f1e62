"""What every replacement must satisfy, so that no rule has to repeat these checks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from service.ir import dims, empty
from service.ir.cost import BYTES_PER_OP
from service.ir.graph import Op
from service.ir.releases import need_of, release_text
from service.ir.table import Trait
from service.rewrite.context import Context
from service.rewrite.edit import Edit
from service.rewrite.rule import Refusal, Rule

_GROWTH_SHARE = 0.05


def is_rejected(op: Op, context: Context) -> bool:
    return need_of(op).release > context.runtime or context.rejects(op) is not None


def objection(rule: Rule, edit: Edit, context: Context) -> Refusal | None:
    if rule.guards_results or rule.repairs:
        return None
    if rule.custom_names:
        return _to_ranks(edit) or _to_versions(edit, context) or _to_growth(rule, edit, context)
    return (
        _to_devices(edit)
        or _to_ranks(edit)
        or _to_lost_axes(edit)
        or _to_vetoes(edit, context)
        or (_to_no_progress(edit, context) if rule.lowers else _to_kinds(edit, context) or _to_readers(edit, context))
        or _to_growth(rule, edit, context)
        or _to_versions(edit, context)
        or _to_empty_tensors(edit, context)
    )


def _to_devices(edit: Edit) -> Refusal | None:
    moved = (op for op in edit.removed if op.device != edit.root.device and not op.unpacks_weights)
    return Refusal("its ops are on different devices") if edit.added and any(moved) else None


def _kernel_rank(op: Op, sizes: Callable[[dims.Shape], dims.Shape] = tuple) -> int:
    if op.has(Trait.BROADCASTS) and all(sizes(value.shape) == sizes(op.output.shape) for value in op.inputs):
        return 0
    return max(op.input.rank, op.output.rank)


def _to_ranks(edit: Edit) -> Refusal | None:
    for op in edit.added:
        rank = _kernel_rank(op) if op.plain and not op.graphs and not op.is_clone else 0
        # An op that broadcasts only at other sizes than the stored ones may never have had to.
        ran_before = (old.kind is op.kind and _kernel_rank(old, dims.example) >= rank for old in edit.removed)
        if rank > op.spec.max_rank and not any(ran_before):
            return Refusal(f"not every LiteRT release runs {op.kind.name} at rank {rank}")
    return None


def _ranked_by_one_number(op: Op) -> bool:
    if not op.has(Trait.BROADCASTS) or op.is_clone or op.output.quant is None:
        return False
    return all(value.is_weight and value.size == 1 for value in op.inputs if value.rank == op.output.rank)


def _to_lost_axes(edit: Edit) -> Refusal | None:
    if any(map(_ranked_by_one_number, edit.added)) and not any(map(_ranked_by_one_number, edit.removed)):
        return Refusal("XNNPACK would drop the axes that only a constant of one element has")
    return None


def _to_empty_tensors(edit: Edit, context: Context) -> Refusal | None:
    if need_of(edit.root).release > context.runtime:
        # The op that it replaces runs at no size on that runtime.
        return None
    op = empty.newly_failing([op for op in edit.added if not op.is_clone], edit.removed, edit.graph.ops)
    return None if op is None else Refusal(f"it would make a {op.kind.name}, which fails if a dynamic size is 0")


def _to_vetoes(edit: Edit, context: Context) -> Refusal | None:
    vetoed = ((op, reason) for op in edit.added if not op.is_clone and (reason := context.vetoes(op)))
    return next((Refusal(f"it would make a {op.kind.name}, and {reason}") for op, reason in vetoed), None)


def _to_no_progress(edit: Edit, context: Context) -> Refusal | None:
    root = edit.root
    if need_of(root).release > context.runtime:
        return None
    reason = context.rejects(root)
    same = any(op.kind is root.kind and not op.is_clone and context.rejects(op) == reason for op in edit.added)
    return Refusal("") if same else None


def _to_kinds(edit: Edit, context: Context) -> Refusal | None:
    added = [op for op in edit.added if not op.is_clone]
    rejected = [(op, reason) for op in added if (reason := context.rejects(op))]
    if rejected and not (
        context.trades_rejected and len(rejected) < sum(map(bool, map(context.rejects, edit.removed)))
    ):
        room = Counter((op.kind, context.rejects(op)) for op in edit.removed)
        for op, reason in rejected:
            room[op.kind, reason] -= 1
            if room[op.kind, reason] < 0:
                return Refusal(f"it would make a {op.kind.name}, and {reason}")
    for op in added:
        # A reshape costs next to nothing wherever it runs, so it makes room only for another.
        comparable = (old for old in edit.removed if op.has(Trait.RESHAPES) or not old.has(Trait.RESHAPES))
        if (reason := context.dislikes(op)) and not any(map(context.dislikes, comparable)):
            return Refusal(f"it would make a {op.kind.name}, and {reason}")
    return None


def _to_readers(edit: Edit, context: Context) -> Refusal | None:
    readers = (user for old in edit.replacements for user in old.users if user not in edit.removed)
    for op in readers if context.rejects_pairs else ():
        operands = tuple(edit.replacements.get(value, value) for value in op.inputs)
        # An op that is left with constants alone is folded next.
        for objects in () if all(value.is_weight for value in operands) else (context.rejects, context.vetoes):
            if not objects(op) and (reason := objects(replace(op, inputs=operands))):
                return Refusal(f"it would spoil the {op.kind.name} after it: {reason}")
    return None


def _to_growth(rule: Rule, edit: Edit, context: Context) -> Refusal | None:
    read = sum(len(value.buffer) for op in edit.removed for value in op.inputs if value.buffer is not None)
    ops = max(len(edit.removed), sum(op.is_clone for op in edit.added))
    allowed = BYTES_PER_OP * ops + _GROWTH_SHARE * read if context.may_grow else 0
    if (growth := edit.growth) > max(allowed, context.lowering_bytes if rule.lowers or rule.custom_names else 0):
        return Refusal(f"it would add {growth} bytes of constants")
    return None


def _to_versions(edit: Edit, context: Context) -> Refusal | None:
    read = {*edit.replacements.values(), *(value for op in edit.added for value in op.inputs)}
    needed = max((need_of(op, read).release for op in edit.added if not op.is_clone), default=context.runtime)
    if needed > context.runtime:
        option = f"runtime={release_text(needed)}"
        return Refusal(f"it needs {option}", option)
    return None
