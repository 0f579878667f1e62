"""What the check observed, in the API's terms. Every statement here is read off comparisons that took place."""

from collections.abc import Iterator, Sequence

from api_schemas import DroppedRewrite, Verification
from service.engine.build import Candidate
from service.engine.source import Revision
from service.runtimes.litert import PLAIN
from service.verify.checker import Check


def of_candidate(candidate: Candidate, was_asked: bool) -> Verification:
    """`was_asked` is false with verify=false."""
    revisions = candidate.revisions
    checks = [revision.check for revision in revisions if revision.check]
    dropped = [
        DroppedRewrite(rule=rewrite.rule.name, ops=[op.kind for op in rewrite.removed], reason=reason)
        for revision in revisions
        for rewrite, reason in revision.dropped
    ]
    if not (candidate.model.edited or candidate.source.history):
        return Verification(status="unchanged", dropped=dropped)
    if not was_asked:
        return Verification(status="skipped")
    covered = [flag for revision in revisions for flag in _coverage(revision)]
    checked = [line for check in checks for line in _checked_lines(check)]
    not_checked = [obstacle for check in checks for obstacle in check.obstacles]
    if quantization := candidate.quantization:
        covered.append(bool(quantization.errors))
        checked += ["The error of quantizing, for every output."] if quantization.errors else []
    if unchecked := covered.count(False):
        not_checked.append(
            f"{unchecked} rewrites: the tensors that they affect could not be computed, or were saturated on every "
            "input. Samples of real inputs may help."
        )
    outputs = [each for check in checks for whole in check.comparisons if whole.inputs for each in whole.differences]
    return Verification(
        status="unchecked" if not any(covered) else "partial" if unchecked else "verified",
        runtime=PLAIN.fingerprint(),
        checked=list(dict.fromkeys(checked)),
        not_checked=list(dict.fromkeys(not_checked)),
        unchecked_rewrites=unchecked,
        largest_error=max((each.error for each in outputs), default=None),
        tolerance=checks[-1].tolerance if checks else None,
        dropped=dropped,
    )


def _coverage(revision: Revision) -> Sequence[bool]:
    """For each edit of the revision, whether a comparison could have seen it go wrong."""
    return revision.check.rewrites_checked or [bool(revision.check.comparisons)] if revision.check else []


def _checked_lines(check: Check) -> Iterator[str]:
    inner: dict[int, set[int]] = {}
    for comparison in check.comparisons:
        if comparison.subgraph is None:
            runtimes = " and ".join(runtime.name for runtime in comparison.runtimes)
            yield f"All outputs of every signature on {comparison.inputs}, on {runtimes}."
        else:
            inner.setdefault(comparison.subgraph, set()).update(each.value.id for each in comparison.differences)
    for subgraph, tensors in inner.items():
        yield f"{len(tensors)} inner tensors of subgraph {subgraph}, next to the rewrites."
