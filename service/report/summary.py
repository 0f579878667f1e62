"""Results and inspections in a few lines, for a terminal."""

from collections import Counter
from collections.abc import Iterable

from api_schemas import (
    AcceleratorReport,
    Arena,
    Diff,
    Inspection,
    OpAtFault,
    Partition,
    Placement,
    Result,
    TensorInfo,
    Verification,
)
from service.report import layers, measurements, quantization, timing
from service.report.diff.render import totals_lines

_MOST_KINDS, _MOST_PARTITIONS = 4, 12
_BARS, _MOST_BARS = "▁▂▃▄▅▆▇█", 72
DEVICES, HINTS, MEMORY = "On devices", "More to gain", "Memory along the ops"
_STATUS = {
    "verified": "Every rewrite was checked on {runtime}.",
    "partial": "{unchecked_rewrites} of the rewrites could not be checked on {runtime}.",
    "unchecked": "No rewrite could be checked on {runtime}.",
    "skipped": "Not checked, as asked.",
    "unchanged": "No rewrite was made: the graph is unchanged.",
}
_CALLS = {
    "error": "Do not ship it as it is",
    "caution": "Check {things} before you ship it",
    "notice": "Note {things} before you ship it",
}


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []


def _counted(counts: dict[str, int]) -> list[str]:
    return [f"{count:5}  {name}" for name, count in Counter(counts).most_common()]


def _tensors(tensors: dict[str, TensorInfo]) -> list[str]:
    return [f"{name}: {tensor.type}" for name, tensor in tensors.items()]


def _by_name(tensors: list[TensorInfo]) -> list[str]:
    return _tensors({tensor.name or f"%{tensor.id}": tensor for tensor in tensors})


def grade_clause(result: Result) -> str:
    """The grade in words, to be followed by the findings. Empty if there are none."""
    count = len(result.findings)
    return _CALLS.get(result.grade or "", "").format(things="one thing" if count == 1 else f"{count} things")


def unsaid(result: Result, lines: Iterable[str]) -> list[str]:
    """The lines that no finding has said already."""
    said = {text for each in result.findings for text in (each.sentence, each.text)}
    return [line for line in lines if line not in said]


def runtime_sentence(diff: Diff) -> str:
    return f"The result needs LiteRT {diff.after.oldest_runtime}; the input needed {diff.before.oldest_runtime}."


def alike(faults: list[OpAtFault]) -> list[list[OpAtFault]]:
    """The faults in groups, of one kind of op and with one advice."""
    groups: dict[tuple[str, str], list[OpAtFault]] = {}
    for fault in faults:
        groups.setdefault((fault.op.kind, fault.advice), []).append(fault)
    return list(groups.values())


def fault_lines(faults: list[OpAtFault]) -> list[str]:
    return list(map(fault_line, alike(faults)))


def fault_line(group: list[OpAtFault]) -> str:
    first = group[0]
    return f"{first.op.kind}{f' ({len(group)}x)' * (len(group) > 1)}: {first.reason.rstrip('.')}. {first.advice}"


def accelerator_faults(found: AcceleratorReport) -> dict[str, list[OpAtFault]]:
    return {
        "At fault": found.ops,
        "Overflow in fp16": found.fp16.overflows if found.fp16 else [],
        "On the classic delegate": found.classic.ops if found.classic else [],
    }


def accelerator_notes(found: AcceleratorReport) -> dict[str, list[str]]:
    return {title: fault_lines(faults) for title, faults in accelerator_faults(found).items()}


def accelerator_errors(found: AcceleratorReport) -> str:
    if found.largest_error is None:
        return ""
    if found.fp16 is None:
        return f"{found.largest_error:.2g}"
    errors = {"float32": found.largest_error, "fp16": found.fp16.largest_error}
    return ", ".join(f"{error:.2g} in {precision}" for precision, error in errors.items() if error is not None)


def count_text(count: int | None) -> str:
    return "none" if count is None else f"{count:,}"


def figure_lines(found: AcceleratorReport | None) -> list[str]:
    figures = (figure for figure in found.figures.values() if figure.after is not None) if found else ()
    return [f"{figure.label}: {count_text(figure.before)} -> {count_text(figure.after)}" for figure in figures]


def destination(result: Result) -> str:
    if not result.diff.after.oldest_runtime:
        return "TensorFlow"
    return " and ".join(result.placement.devices) if result.placement else result.options.target


def step_sentences(result: Result) -> list[str]:
    """What the steps that were asked for did."""
    steps = result.conversion, result.stream, result.quantization, result.arena, result.placement
    return unsaid(result, [*(step.sentence for step in steps if step), *_tuning_sentences(result)])


def _tuning_sentences(result: Result) -> list[str]:
    if result.tuning:
        return [f"Tuning alone made it {timing.comparison(result.tuning)}."]
    recipe = result.recipe if result.options.tune and "recipe" not in result.files else None
    return ["Tuning found nothing that is faster here."] if recipe and not (recipe.choices or recipe.banned) else []


def _partition_lines(plan: Placement) -> list[str]:
    def line(partition: Partition) -> str:
        kinds = ", ".join(kind for kind, _ in Counter(op.kind for op in partition.ops).most_common(_MOST_KINDS))
        return f"{partition.device}: {len(partition.ops):,} ops, about {partition.estimated_us:,.0f} µs ({kinds})"

    more = len(plan.partitions) - _MOST_PARTITIONS
    splits = {"should take": plan.predicted, "took": plan.actual}
    return [
        *map(line, plan.partitions[:_MOST_PARTITIONS]),
        *([f"and {more:,} more"] if more > 0 else []),
        *(
            f"The {plan.devices[0]} delegate {verb} {split.ops:,} ops, in partitions: {split.partitions}."
            for verb, split in splits.items()
            if split
        ),
    ]


def accelerator_sentences(found: AcceleratorReport) -> list[str]:
    errors = accelerator_errors(found)
    return [
        found.sentence,
        *([f"Largest error on the target: {errors}."] if errors else []),
        *([found.classic.sentence] if found.classic else []),
    ]


def _accelerator(found: AcceleratorReport | None) -> list[str]:
    if found is None:
        return []
    return [
        *(line for title, lines in accelerator_notes(found).items() for line in _section(title, lines)),
        *figure_lines(found),
        *([f"Adapter: {found.adapter}."] if found.adapter else []),
        *accelerator_sentences(found),
    ]


def status_sentence(check: Verification) -> str:
    if check.status == "partial" and not check.unchecked_rewrites:
        return f"The rewrites were checked on {check.runtime}, but not at the outputs."
    return _STATUS[check.status].format(**check.model_dump())


def check_sentences(result: Result) -> list[str]:
    check = result.verification
    sentences = [status_sentence(check)]
    if check.largest_error is not None:
        label = "Largest error apart from quantizing" if result.quantization else "Largest error"
        sentences.append(f"{label} {check.largest_error:.2g}, tolerance {check.tolerance:g}.")
    elif check.status in ("verified", "partial") and not (result.quantization and result.quantization.measures):
        sentences.append("That rests on inner tensors alone: no output could show an error.")
    if check.kernel_noise is not None:
        sentences.append(
            f"That passes because LiteRT's own results for the original differ by {check.kernel_noise:.2g}."
        )
    return unsaid(result, sentences)


def _memory_lines(found: Arena | None) -> list[str]:
    """Each bar is the highest of the ops that it stands for."""
    if found is None or not any(found.in_use):
        return []
    step, highest = -(-len(found.in_use) // _MOST_BARS), max(found.in_use)
    heights = (max(found.in_use[start : start + step]) for start in range(0, len(found.in_use), step))
    bars = "".join(_BARS[height * (len(_BARS) - 1) // highest] for height in heights)
    return [f"{bars}  up to {highest:,} bytes"]


def notes(result: Result) -> dict[str, list[str]]:
    """What the caller should know, by heading."""
    check = result.verification
    return {
        "Models": [
            f"{each.name}: {each.input.bytes:,} -> {each.model.bytes:,} bytes, from subgraph {each.first_subgraph}"
            for each in result.members
        ],
        DEVICES: measurements.lines(result),
        **(quantization.notes(result.quantization) if result.quantization else {}),
        "Partitions": _partition_lines(result.placement) if result.placement else [],
        MEMORY: _memory_lines(result.arena),
        layers.TIMES: layers.time_lines(result.layer_times),
        "Op resolver": [" ".join(calls)] if result.accelerator and (calls := result.accelerator.op_resolver) else [],
        "Dropped by the check": [f"{each.rule}: {each.reason}" for each in check.dropped],
        "Not checked": check.not_checked,
        "Warnings": unsaid(result, result.warnings),
        HINTS: [hint.sentence for hint in result.hints],
    }


def of_result(result: Result) -> str:
    checked, is_unchanged = " ".join(check_sentences(result)), result.verification.status == "unchanged"
    lines = [
        *_section(grade_clause(result), [each.text for each in result.findings]),
        *([result.latency.sentence] if result.latency else []),
        *([checked] if is_unchanged else totals_lines(result.diff)),
        *_section("Rewrites", _counted(Counter(change.rule or "" for change in result.diff.changes))),
        *(line for title, lines in notes(result).items() for line in _section(title, lines)),
        *step_sentences(result),
        "" if is_unchanged else checked,
        *unsaid(result, _accelerator(result.accelerator)),
    ]
    return "\n".join(filter(None, lines)) + "\n"


def of_inspection(found: Inspection) -> str:
    totals = found.totals
    lines = [
        f"{totals.ops:,} ops in {found.subgraphs} subgraph{'s' * (found.subgraphs > 1)}, {totals.bytes:,} bytes, "
        f"{totals.multiply_adds:,} multiply-adds. Needs LiteRT {totals.oldest_runtime}.",
        *_section("Inputs", _by_name(found.inputs)),
        *_section("Outputs", _by_name(found.outputs)),
    ]
    for signature in found.signatures:
        sides = [f"in  {line}" for line in _tensors(signature.inputs)] + [
            f"out {line}" for line in _tensors(signature.outputs)
        ]
        lines += _section(f"Signature {signature.key}", sides)
    lines += [
        *_section("Metadata", found.metadata),
        *_section("Packed files", found.packed_files),
        *_section("Ops", _counted(totals.ops_by_kind)),
        *_section(
            f"Refused by {found.target}", _counted(Counter(f"{each.op.kind}: {each.reason}" for each in found.refused))
        ),
        *_section(layers.TIMES, layers.time_lines(found.layer_times)),
        *_section("Places to cut, by the share of the work before each", layers.cut_lines(found.cuts)),
        *_section("Rules that would fire", _counted(found.rewrites)),
        *_section("Near misses", _counted(Counter(f"{each.rule}: {each.reason}" for each in found.near_misses))),
        *_section("Warnings", found.warnings),
        *_accelerator(found.accelerator),
    ]
    return "\n".join(lines) + "\n"
