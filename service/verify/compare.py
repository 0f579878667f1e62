"""The one way to hold two things against each other: make the same calls on both, and measure what they give.

    expected = harness.subject(XNNPACK, original).recorded(calls)
    evidence = compare(expected, harness.subject(XNNPACK, result), calls, metric)

Both sides and the metric run in one sandbox, a call at a time, and only the measures come out. So tensors of any size
can be compared. Record a reference that is needed more than once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from service.ir.types import Array
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify.subjects import Calls, Subject

_M = TypeVar("_M")
_MEASURING_SECONDS = 5
_PATIENCE = 4


class Pair(NamedTuple):
    """The outputs of both sides for one call."""

    call: Call
    want: list[Array]
    got: list[Array]
    twin: list[Array] | None
    """What a twin of the reference gave, if one was asked."""


class Metric(ABC, Generic[_M]):
    @abstractmethod
    def measure(self, pairs: Iterable[Pair], subject: str) -> Sequence[_M]:
        """The measures are plain data, in the same order for the same calls. `subject` is the subject's name."""

    def is_wrong(self, measure: _M) -> bool:
        """A wrong measure is taken again beside each twin of the reference, until one explains it."""
        return False


@dataclass(frozen=True)
class Evidence(Generic[_M]):
    """What was observed. With a failure or an obstacle there are no measures."""

    measures: Sequence[_M] = ()
    failure: Failed | None = None
    """The subject did not run, and the reference did."""
    obstacle: Failed | None = None
    """The reference did not run."""


def compare(reference: Subject, subject: Subject, inputs: Calls, metric: Metric[_M]) -> Evidence[_M]:
    measures = _measured(reference, subject, inputs, metric)
    if isinstance(measures, Failed) and (obstacle := reference.failure_on(inputs)):
        return Evidence(obstacle=obstacle)
    if isinstance(measures, Failed) and measures.hit_limit:
        # The reference kept to the limit, but a busy machine is a likelier cause than a fault of the subject.
        measures = _measured(reference, replace(subject, seconds=_PATIENCE * subject.seconds), inputs, metric)
    if isinstance(measures, Failed):
        return Evidence(failure=measures if measures.hit_limit else subject.failure_on(inputs) or measures)
    for twin in reference.twins:
        if not any(map(metric.is_wrong, measures)):
            break
        again = _measured(reference, subject, inputs, metric, twin)
        if not isinstance(again, Failed):
            measures = [new if metric.is_wrong(old) else old for old, new in zip(measures, again, strict=True)]
    return Evidence(measures)


def _measured(
    reference: Subject, subject: Subject, inputs: Calls, metric: Metric[_M], twin: Subject | None = None
) -> Sequence[_M] | Failed:
    def work() -> Sequence[_M]:
        expected, actual, other = reference.load(), subject.load(), twin.load() if twin else None
        pairs = (Pair(call, expected(call), actual(call), other(call) if other else None) for call in inputs)
        return metric.measure(pairs, subject.name)

    seconds = sum(each.seconds for each in (reference, subject, twin) if each)
    return replace(subject, seconds=max(seconds, _MEASURING_SECONDS)).in_sandbox(work, inputs)
