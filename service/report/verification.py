"""What the check observed, in the API's terms. Every statement here is read off comparisons that took place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from api_schemas import DroppedRewrite, Verification
from service.engine.build import Candidate
from service.engine.source import Revision
from service.runtimes.litert import PLAIN, XNNPACK
from service.verify.comparison import Check
from service.verify.metrics.differences import Difference

ENDS_UNSEEN = "The change of inputs or outputs: no output could show an error."


def of_candidate(candidate: Candidate, was_asked: bool) -> Verification:
    """`was_asked` is false with verify=false."""
    revisions = candidate.revisions
    checks = [revision.check for revision in revisions if revision.check]
    dropped = [
        DroppedRewrite(rule=rewrite.rule.name, ops=[op.kind for op in rewrite.removed], reason=reason)
        for revision in revisions
        for rewrite, reason in revision.dropped
    ]
    if not (candidate.model.edited or any(each.is_change for each in candidate.source.history)):
        return Verification(status="unchanged", dropped=dropped)
    if not was_asked:
        return Verification(status="skipped")
    covered = [flag for revision in revisions for flag in _coverage(revision)]
    checked = [line for check in checks for line in _checked_lines(check)]
    not_checked = [obstacle for check in checks for obstacle in check.obstacles]
    if any(not each.check.saw_outputs for each in revisions if each.check and _edits_the_ends(each)):
        not_checked.append(ENDS_UNSEEN)
    if quantization := candidate.quantization:
        covered.append(bool(quantization.measures))
        checked += ["The error of quantizing, for every output."] if quantization.measures else []
    if unchecked := sum(not flag for check in checks for flag in check.rewrites_checked):
        not_checked.append(
            f"{unchecked} rewrites: the tensors that they affect could not be computed, were saturated or faint on "
            "every input, or are too noisy. Samples of real inputs may help."
        )
    outputs = informative(of_outputs(candidate))
    if noisy := noisiest(outputs):
        covered.append(False)
        not_checked.append(f"The outputs: {noise_clause(noisy)}.")
    worst = max(outputs, key=lambda each: each.error, default=None)
    tolerances = [each.tolerance for each in ([worst] if worst else checks)]
    used_samples = any(each.used_samples for check in checks for each in check.comparisons)
    return Verification(
        status=_status(covered),
        runtime=PLAIN.fingerprint(),
        checked=list(dict.fromkeys(checked)),
        not_checked=list(dict.fromkeys(not_checked)),
        unchecked_rewrites=unchecked,
        largest_error=worst.error if worst else None,
        tolerance=tolerances[-1] if tolerances else None,
        kernel_noise=excusing_noise(outputs),
        used_samples=used_samples or bool(quantization and quantization.test_samples and quantization.measures),
        dropped=dropped,
    )


def _status(covered: list[bool]) -> Literal["verified", "partial", "unchecked"]:
    if not any(covered):
        return "unchecked"
    return "verified" if all(covered) else "partial"


def of_outputs(candidate: Candidate) -> list[Difference]:
    """Every comparison of an output on the way to the candidate."""
    checks = (revision.check for revision in candidate.revisions if revision.check)
    return [each for check in checks for comparison in check.of_outputs for each in comparison.differences]


def informative(differences: Sequence[Difference]) -> list[Difference]:
    """An error of 0 in a tensor that is the same on every input says nothing."""
    return [each for each in differences if each.varies or each.error]


def excusing_noise(differences: Sequence[Difference]) -> float | None:
    """The noise that lets the largest error pass, if that is over the tolerance and passes."""
    worst = max(differences, key=lambda each: each.error, default=None)
    return worst.noise if worst and worst.error > worst.tolerance and not worst.is_wrong else None


def noisiest(differences: Sequence[Difference]) -> Difference | None:
    """The largest error that passes only because the model is too noisy to tell."""
    return max((each for each in differences if each.is_noisy), key=lambda each: each.error, default=None)


def noise_clause(noisy: Difference) -> str:
    return (
        f"the output {noisy.name!r} is off by {noisy.error:.2g}, and LiteRT's own results for it differ by "
        f"{noisy.noise:.2g}"
    )


def _coverage(revision: Revision) -> Sequence[bool]:
    """For each edit of the revision, whether a comparison could have seen it go wrong."""
    if revision.check is None:
        return []
    return [*revision.check.rewrites_checked, *[revision.check.saw_outputs] * _edits_the_ends(revision)]


def _edits_the_ends(revision: Revision) -> bool:
    return bool(revision.pinned or revision.interface_changes)


def _checked_lines(check: Check) -> Iterator[str]:
    for comparison in check.of_outputs:
        runtimes = " and ".join(comparison.runtimes)
        yield f"All outputs of every signature on {comparison.inputs}, on {runtimes}."
    if defined := Counter(each.custom_op for each in check.comparisons if each.custom_op):
        listed = ", ".join(f"{name} ({count}x)" for name, count in defined.items())
        yield f"The builtin forms of {listed}, against each op's definition in numpy."
    inner = [each for each in check.comparisons if each.subgraph is not None and not each.custom_op]
    for subgraph in dict.fromkeys(each.subgraph for each in inner):
        own = [each for each in inner if each.subgraph == subgraph]
        differences = [difference for each in own for difference in each.differences]
        count, plain = (
            len({each.tensor for each in differences if each.runtime in kernels})
            for kernels in ((PLAIN.name, XNNPACK.name), (PLAIN.name,))
        )
        line = f"{count} inner tensors of subgraph {subgraph}, next to the rewrites"
        line += f", {count - plain} of them on XNNPACK alone." if plain < count else "."
        if left_out := sum(len(each.left_out) for each in own):
            line += (
                f" {left_out} more repeat one of those or would take a larger budget, and count through the outputs."
            )
        yield line
