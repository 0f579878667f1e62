"""The report of a run of TensorFlow's passes, with a diff for each."""

import difflib
from itertools import islice, pairwise
from pathlib import Path

from api_schemas import Change, Conversion, Diff, OptimizeOptions, Result, Totals, Verification
from service import __version__
from service.convert.tensorflow.passes import TfPass, op_counts
from service.convert.tensorflow.pipelines import ONLY_VERIFIED, PipelineRun
from service.files import file_info

_MOST_DIFF_LINES, _LONGEST_LINE = 5000, 400


def of_run(source: Path, input_format: str, options: OptimizeOptions, run: PipelineRun) -> Result:
    tool, texts = run.tool, (path.read_text("utf-8") for path in run.texts)
    changes = [_change(each, *pair) for each, pair in zip(run.passes, pairwise(texts), strict=True)]
    return Result(
        key="",
        version=__version__,
        options=options,
        input=file_info(source),
        model=file_info(run.texts[-1]),
        format="mlir",
        conversion=Conversion(sentence=ONLY_VERIFIED, input_format=input_format, tool=tool, compared=False),
        pinned=[],
        verification=Verification(status="unchecked", runtime=tool, unchecked_rewrites=len(changes)),
        warnings=[],
        reproducible=True,
        seconds=0,
        diff=Diff(before=_totals(run.texts[0]), after=_totals(run.texts[-1]), changes=changes),
    )


def _totals(path: Path) -> Totals:
    counts = op_counts(path.read_text("utf-8"))
    return Totals(
        ops=counts.total(),
        ops_by_kind=dict(sorted(counts.items())),
        bytes=path.stat().st_size,
        multiply_adds=0,
        peak_activation_bytes=0,
        oldest_runtime="",
    )


def _change(done: TfPass, before: str, after: str) -> Change:
    counts = op_counts(after)
    counts.subtract(op_counts(before))
    moved = {kind: count for kind, count in sorted(counts.items()) if count}
    lines = islice(difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm=""), 2, None)
    shown = [
        line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…" for line in islice(lines, _MOST_DIFF_LINES)
    ]
    shown += ["… and more"] if next(lines, None) else []
    note = ", ".join(f"{count:+} {kind}" for kind, count in moved.items())
    return Change(
        rule=done.name,
        sentence=done.sentence,
        subgraph=0,
        removed=[],
        added=[],
        changed=[],
        note=note or ("The counts of ops are the same." if shown else "It changed nothing."),
        text="\n".join(shown),
        op_counts=moved,
    )
