"""The one judgement of a result. Reports, the gates and the exit code only show it."""

from collections.abc import Iterable

from api_schemas import Finding, Result

_GRAVEST_FIRST = ("error", "caution", "notice")


def stops_shipping(found: Finding) -> bool:
    return found.severity in ("error", "caution")


def record(result: Result, findings: Iterable[Finding]) -> None:
    """Add the findings to the result. Its grade is the severity of the gravest."""
    result.findings = sorted([*result.findings, *findings], key=lambda each: _GRAVEST_FIRST.index(each.severity))
    result.grade = result.findings[0].severity if result.findings else "ok"
    result.cautions = [each.text for each in result.findings if stops_shipping(each)]
