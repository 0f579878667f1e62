"""Findings about the check: what it could not see, and what it let pass."""

import textwrap
from collections.abc import Iterator

from api_schemas import Finding, Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.findings.codes import finding
from service.report import summary, verification
from service.runtimes.runner import Runner

_LONGEST_CAUSE = 160
_LARGE_ERROR = 0.05


def of_run(result: Result, request: Request, candidate: Candidate) -> Iterator[Finding]:
    yield from _never_ran(result, candidate)
    if noisy := verification.noisiest(verification.of_outputs(candidate)):
        sentence = f"The model is too noisy to check well at its outputs: {verification.noise_clause(noisy)}."
        yield finding("noisy-outputs", "caution", sentence, "Try the result on your own data.", noisy.name)
    checks = (revision.check for revision in candidate.revisions if revision.check)
    if disagreement := next(filter(None, (check.disagreement for check in checks)), None):
        sentence = f"Two runs of the original on the same inputs differ: {disagreement}."
        yield finding("original-unsteady", "caution", sentence, "Try the result on your data.")
    check = result.verification
    if request.samples and check.status in ("verified", "partial") and not check.used_samples:
        yield finding("samples-unused", "caution", "No comparison ran on the samples.")


def _never_ran(result: Result, candidate: Candidate) -> Iterator[Finding]:
    if result.conversion and result.conversion.compared and not (result.interface_changes or result.options.reround):
        return
    # TFLite Micro runs some models that LiteRT does not load.
    if candidate.diagnosis and candidate.diagnosis.answer.has_right_numbers:
        return
    checks = [revision.check for revision in candidate.revisions if revision.check and revision.is_change]
    if checks and not any(check.of_outputs for check in checks) and not candidate.quantization:
        obstacle = next((each for check in checks for each in check.obstacles), "")
        cause = f" ({textwrap.shorten(obstacle.rstrip('.'), _LONGEST_CAUSE)})" if obstacle else ""
        sentence = f"The model never ran whole here{cause}."
        yield finding("never-ran", "caution", sentence, "Its outputs were not compared, so try it in your app.")


def of_result(result: Result) -> Iterator[Finding]:
    check, conversion, tolerance = result.verification, result.conversion, result.options.tolerance
    if check.status == "skipped":
        yield finding("check-skipped", "caution", summary.status_sentence(check))
    elif check.status == "unchecked" or check.unchecked_rewrites or verification.ENDS_UNSEEN in check.not_checked:
        yield finding("rewrites-unchecked", "caution", summary.status_sentence(check))
    # The tfl dialect is a .tflite model as text, so nothing is converted.
    if conversion and not conversion.compared and conversion.input_format != "tfl":
        yield finding("conversion-uncompared", "caution", conversion.sentence)
    for note in conversion.notes if conversion else ():
        yield finding("conversion-narrower", "notice", note)
    if conversion and conversion.gap:
        sentence = f"The result differs from the file that it was converted from: {conversion.gap.rstrip('.')}."
        yield finding("conversion-gap", "caution", sentence, "Keep such inputs from it.")
    error = max(step.largest_error or 0 for step in (check, conversion) if step)
    if tolerance is not None and _LARGE_ERROR < error <= tolerance:
        sentence = f"An output is off by {error:.2g}, which tolerance={tolerance:g} allows."
        yield finding("large-error-allowed", "notice", sentence)


def of_export(obstacles: list[str]) -> list[Finding]:
    """The obstacles are those to comparing a result in another format with the .tflite that it was written from."""
    return [finding("export-uncompared", "caution", obstacle) for obstacle in obstacles]


def of_limits(runner: Runner) -> Iterator[Finding]:
    if causes := {f"on {run.tool} {run.failure.reason}": None for run in runner.limits_hit if run.failure}:
        sentence = f"A limit on time or memory shaped this result, so it is not cached: {'; '.join(causes)}."
        yield finding("limit-hit", "caution", sentence)
