"""The gates that `require` and `runtime` put on a result."""

from collections import Counter

from api_schemas import Finding, Result
from service.errors import RequirementNotMet
from service.findings import grading
from service.findings.codes import Code
from service.formats import tflite
from service.ir.graph import Model
from service.ir.releases import need_of, parse_release, release_text
from service.report import summary

_MOST_LISTED = 10
_UNVERIFIED: set[Code] = {
    "check-skipped",
    "rewrites-unchecked",
    "noisy-outputs",
    "samples-unused",
    "conversion-uncompared",
}
_NOT_FULL: set[Code] = {
    "accelerator-wrong",
    "accelerator-fails",
    "accelerator-partial",
    "accelerator-unjudged",
    "fp16-unsafe",
    "float-ops-left",
}


def require_runtime(model: Model, option: str | None) -> None:
    """Raise `RequirementNotMet` if the option names a release that is too old for the model."""
    if option is None or option in ("keep", "latest"):
        return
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


def require(result: Result) -> None:
    """Raise `RequirementNotMet` unless the result is all that its option `require` names."""
    for gate in sorted(result.options.require):
        if against := _against(gate, result):
            causes = [*(each.text for each in against), *_details(gate, result)]
            raise RequirementNotMet(" ".join([f"require={gate} is not met.", *causes[: _MOST_LISTED + 1]]))


def _against(gate: str, result: Result) -> list[Finding]:
    if gate == "clean":
        return list(filter(grading.stops_shipping, result.findings))
    if gate == "verified":
        codes = _UNVERIFIED
    elif result.options.gpu_backend == "classic" and result.accelerator and result.accelerator.classic:
        codes = {"classic-delegate"}
    else:
        codes = _NOT_FULL
    return [each for each in result.findings if each.code in codes]


def _details(gate: str, result: Result) -> list[str]:
    """A refused request has no report, so its error holds the part of one that explains the findings."""
    if gate == "verified":
        return result.verification.not_checked
    notes = summary.accelerator_notes(result.accelerator) if result.accelerator else {}
    return list(dict.fromkeys(line for lines in notes.values() for line in lines))
