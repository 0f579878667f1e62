"""Findings about the time on the worker's processor."""

from collections.abc import Iterator

from api_schemas import Finding, Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.findings.codes import finding
from service.report import timing

# A gate must not hang on less: where a model's memory lands moves its time by about so much.
_MUCH_LONGER, _LEAST_MILLISECONDS = 0.1, 0.01


def of_run(request: Request, candidate: Candidate) -> Iterator[Finding]:
    applied = {rewrite.rule.name for rewrite in candidate.journal.rewrites}
    if request.tuning and (unused := sorted({choice.rule for choice in candidate.recipe.choices} - applied)):
        sentence = f"The recipe chooses {', '.join(unused)} for ops that this model lacks."
        yield finding("recipe-unfit", "caution", sentence, "Tune it again.")


def of_result(result: Result) -> Iterator[Finding]:
    times = result.latency
    if times is None or result.accelerator or times.after_ms - times.before_ms < _LEAST_MILLISECONDS:
        return
    speed = timing.speed_of(times)
    if not (speed.is_slower and times.is_same_work):
        return
    longer = 1 / speed.ratio - 1
    if times.baseline:
        # The app needs a .tflite, so the other runtime is no choice that it has.
        yield finding("slower", "notice", f"The result takes {longer:.0%} longer than yours {times.baseline}.")
        return
    sentence = f"The result takes {longer:.0%} longer than yours on the server's CPU."
    cure = "quantize=auto returns no slower model." if result.options.quantize not in (None, "auto") else ""
    yield finding("slower", "caution" if longer >= _MUCH_LONGER else "notice", sentence, cure)
