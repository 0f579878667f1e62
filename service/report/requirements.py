"""The gates that `require` and `runtime` put on a result."""

from collections import Counter

from api_schemas import AcceleratorReport, Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.errors import RequirementNotMet
from service.formats import tflite
from service.ir.graph import Model
from service.ir.releases import need_of, parse_release, release_text
from service.report import summary

_MOST_LISTED = 10


def _require_runtime(model: Model, option: str) -> None:
    wanted = parse_release(option)
    needs = Counter((need_of(op), op.kind.name) for op in model.ops())
    too_new = [
        f"{kind} with {need.feature} needs {release_text(need.release)} ({count} op{'s' * (count > 1)})"
        for (need, kind), count in sorted(needs.items(), reverse=True)
        if need.release > wanted
    ]
    if (reader := tflite.oldest_reader(model)) > wanted:
        too_new.append(f"weights behind the flatbuffer need {release_text(reader)}")
    if too_new:
        raise RequirementNotMet(f"runtime={option}, and these have no older form: {'; '.join(too_new)}.")


def require(request: Request, candidate: Candidate, result: Result) -> None:
    """Raise `RequirementNotMet` unless the result is all that its options `require` and `runtime` name."""
    if (runtime := result.options.runtime) not in (None, "keep", "latest"):
        _require_runtime(candidate.model, str(runtime))
    check, conversion = result.verification, result.conversion
    if "verified" in result.options.require:
        if check.status not in ("verified", "unchanged"):
            raise RequirementNotMet(f"require=verified, and this went unchecked: {' '.join(check.not_checked)}")
        if request.samples and check.status == "verified" and not check.used_samples:
            raise RequirementNotMet(f"require=verified, and the samples did not run: {' '.join(check.not_checked)}")
        if conversion and not conversion.compared and conversion.input_format != "tfl":
            raise RequirementNotMet(f"require=verified is not met. {conversion.sentence}")
    asks_full = "full" in result.options.require
    if asks_full and result.accelerator and (causes := _short_of_full(result.accelerator, result.options.gpu_backend)):
        raise RequirementNotMet(" ".join(["require=full is not met.", *causes[: _MOST_LISTED + 1]]))


def _short_of_full(found: AcceleratorReport, gpu_backend: str) -> list[str]:
    if found.classic and gpu_backend == "classic":
        return [found.classic.sentence, *summary.fault_lines(found.classic.ops)] if found.classic.ops else []
    if found.verdict != "right":
        return [found.sentence, *summary.fault_lines(found.ops)]
    if found.fp16 and found.fp16.failure:
        return [f"There are no numbers from fp16, the accelerator's default precision: {found.fp16.failure}"]
    if found.fp16 and found.fp16.overflows:
        return ["Numbers overflow in fp16.", *summary.fault_lines(found.fp16.overflows)]
    return [found.sentence] if found.fp16 and not found.fp16.holds else []
