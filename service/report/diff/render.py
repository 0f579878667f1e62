"""A diff as unified text and as Graphviz DOT."""

from collections.abc import Callable

from api_schemas import Change, Diff, OpInfo, TensorInfo

TOTALS = {
    "ops": "ops",
    "bytes": "bytes",
    "multiply_adds": "multiply-adds",
    "peak_activation_bytes": "peak activation bytes",
    "oldest_runtime": "oldest runtime",
}


def counted(diff: Diff) -> dict[str, str]:
    """The totals that were counted alike on both sides, with their labels. Of tf-dialect MLIR, few are."""
    if not diff.after.oldest_runtime:
        return {name: TOTALS[name] for name in ("ops", "bytes")}
    compares = diff.before.uncounted_ops == diff.after.uncounted_ops
    return {name: label for name, label in TOTALS.items() if compares or name != "multiply_adds"}


def _operand(tensor: TensorInfo) -> str:
    return tensor.value or f"const {tensor.type}" if tensor.constant else f"%{tensor.id}"


def op_line(op: OpInfo) -> str:
    results = ", ".join(f"%{tensor.id}: {tensor.type}" for tensor in op.outputs)
    return f"{results} = {op.kind}({', '.join(map(_operand, op.inputs))}) {op.options}".strip(" =")


def _sides(change: Change) -> tuple[list[OpInfo], list[OpInfo]]:
    before = change.removed + [pair.before for pair in change.changed]
    after = change.added + [pair.after for pair in change.changed]
    return sorted(before, key=lambda op: op.id), sorted(after, key=lambda op: op.id)


def totals_lines(diff: Diff) -> list[str]:
    def shown(number: int | str) -> str:
        return f"{number:,}" if isinstance(number, int) else number

    before, after = diff.before, diff.after
    rows = [(label, getattr(before, name), getattr(after, name)) for name, label in counted(diff).items()]
    for kind in sorted(before.ops_by_kind | after.ops_by_kind):
        counts = before.ops_by_kind.get(kind, 0), after.ops_by_kind.get(kind, 0)
        if counts[0] != counts[1]:
            rows.append((f"  {kind}", *counts))
    return [f"{label:26}{shown(old):>14} -> {shown(new)}" for label, old, new in rows]


def as_text(diff: Diff) -> str:
    lines = ["--- before", "+++ after"]
    for change in diff.changes:
        where = f"subgraph {change.subgraph}" + (f", {change.rule}" if change.rule else "")
        lines.append(f"@@ {where} @@ {change.sentence}" + (" (unchecked)" if change.checked is False else ""))
        before, after = _sides(change)
        lines += [f" {change.note}"] if change.note else []
        lines += change.text.splitlines()
        lines += [f"-{op_line(op)}" for op in before] + [f"+{op_line(op)}" for op in after]
    return "\n".join([*lines, "", *diff.notes, *totals_lines(diff)]) + "\n"


def as_dot(diff: Diff) -> str:
    import graphviz  # Only here: it is a tenth of the command's start-up.

    def label(*lines: str) -> str:
        return str(graphviz.nohtml("\\n".join(graphviz.escape(line).replace("&", "&amp;") for line in lines if line)))

    dot = graphviz.Digraph("diff", node_attr={"shape": "box", "style": "filled", "fontname": "Helvetica"})
    for index, change in enumerate(diff.changes):
        with dot.subgraph(name=f"cluster_{index}") as cluster:
            cluster.attr(label=label(change.rule or "", change.sentence, change.note), labeljust="l")
            for side, (ops, sign, colour) in enumerate(zip(_sides(change), "-+", ("#ffd7d5", "#ccffd8"), strict=True)):
                makers = {tensor.id: f"op_{index}_{side}_{op.id}" for op in ops for tensor in op.outputs}
                for op in ops:
                    node = f"op_{index}_{side}_{op.id}"
                    cluster.node(node, label(f"{sign} {op.kind}", op.options), fillcolor=colour)
                    for tensor in (tensor for tensor in op.inputs if not tensor.constant):
                        source = makers.get(tensor.id, f"tensor_{index}_{tensor.id}")
                        if tensor.id not in makers:
                            cluster.node(source, label(tensor.name or f"%{tensor.id}"), shape="plain", style="")
                        cluster.edge(source, node, label(tensor.type))
    return str(dot.source)


FORMS: dict[str, Callable[[Diff], str]] = {"json": Diff.model_dump_json, "text": as_text, "dot": as_dot}
