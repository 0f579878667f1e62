"""The job for tf-dialect MLIR: TensorFlow's own passes, and a diff for each."""

import difflib
import tempfile
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

from api_schemas import Change, Conversion, Diff, OptimizeOptions, Result, Totals, Verification
from service import __version__, extras, report
from service.errors import InvalidOption, RequirementNotMet
from service.frontends import intake, isolation, tf_passes
from service.frontends.tf_passes import TfPass

_APPLICABLE = {"pipeline", "format", "input_format", "inputs", "outputs", "verify", "require"}
_ONLY_VERIFIED = "TensorFlow verified the IR after each pass. Nothing was run, so results were not compared."
_MOST_DIFF_LINES, _LONGEST_LINE = 5000, 400


def run(source: Path, input_format: str, destination: Path, options: OptimizeOptions, memory_bytes: int) -> Result:
    passes = tf_passes.named(options.pipeline or ["standard"])
    if input_format not in ("tf", "graphdef"):
        raise InvalidOption("pipeline is for tf-dialect MLIR or a GraphDef. For other files, passes chooses rules.")
    if options.format == "tflite" or (unfit := set(options.model_dump(exclude_defaults=True)) - _APPLICABLE):
        named = "format=tflite" if options.format == "tflite" else ", ".join(sorted(unfit))
        raise InvalidOption(f"TensorFlow's passes return tf-dialect MLIR, to which this does not apply: {named}.")
    if options.require:
        raise RequirementNotMet(f"require={options.require[0]} cannot be met. {_ONLY_VERIFIED}")
    tool = str(extras.release(intake.extra_for(input_format)))
    ends = (options.inputs, options.outputs) if input_format == "graphdef" else None
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".graphopt-") as folder:
        work = partial(tf_passes.run, source, ends, passes, Path(folder))
        paths = isolation.run("TensorFlow", work, isolation.limits_for(source, memory_bytes))
        texts = (path.read_text("utf-8") for path in paths)
        changes = [_change(each, *pair) for each, pair in zip(passes, pairwise(texts), strict=True)]
        diff = Diff(before=_totals(paths[0]), after=_totals(paths[-1]), changes=changes)
        original = report.file_info(source)
        paths[-1].replace(destination)
    return Result(
        key="",
        version=__version__,
        options=options,
        input=original,
        model=report.file_info(destination),
        format="mlir",
        conversion=Conversion(sentence=_ONLY_VERIFIED, input_format=input_format, tool=tool, compared=False),
        pinned=[],
        verification=Verification(status="unchecked", runtime=tool, unchecked_rewrites=len(changes)),
        warnings=[],
        reproducible=True,
        seconds=0,
        diff=diff,
    )


def _totals(path: Path) -> Totals:
    counts = tf_passes.op_counts(path.read_text("utf-8"))
    return Totals(
        ops=counts.total(),
        ops_by_kind=dict(sorted(counts.items())),
        bytes=path.stat().st_size,
        multiply_adds=0,
        peak_activation_bytes=0,
        oldest_runtime="",
    )


def _change(done: TfPass, before: str, after: str) -> Change:
    counts = tf_passes.op_counts(after)
    counts.subtract(tf_passes.op_counts(before))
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
