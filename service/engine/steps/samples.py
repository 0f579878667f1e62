"""Making sure that the caller's samples run, so that none is left out without a word."""

import bisect

from service.engine.request import Request
from service.engine.source import Source
from service.errors import InvalidSamples
from service.quantization.quantizer import MOST_SAMPLES
from service.runtimes.litert import PLAIN, XNNPACK
from service.sandbox import Failed
from service.verify.checks.outputs import affordable_feeds
from service.verify.inputs import feeds
from service.verify.inputs.feeds import Feed
from service.verify.inputs.samples import MAX_SAMPLES
from service.verify.inputs.seeded import Style


def require_samples_run(request: Request, source: Source) -> None:
    """Raise `InvalidSamples` for the first sample that the model fails on, unless it fails on every input."""
    if request.samples is None or feeds.why_not_fed(source.model):
        return
    harness = request.harness(source, MOST_SAMPLES if request.options.quantize else MAX_SAMPLES)
    used = harness.inputs.sample_feeds if request.options.quantize else affordable_feeds(harness)
    samples = [feed for feed in used if feed.sample is not None]

    def failure(chosen: list[Feed]) -> Failed | None:
        calls = harness.inputs.calls(source.model, chosen)
        failed = harness.subject(XNNPACK, source.file).failure_on(calls)
        return harness.subject(PLAIN, source.file).failure_on(calls) if failed and not failed.hit_limit else failed

    failed = failure(samples)
    if failed is None or failed.hit_limit:
        return
    index = bisect.bisect_left(range(len(samples) - 1), True, key=lambda last: bool(failure(samples[: last + 1])))
    others = [samples[-1:], [Feed(Style.NORMAL)], [Feed(Style.ONES)]]
    if index or not all(map(failure, others)):
        raise InvalidSamples(
            f"The model does not run on sample {index}, counting from 0: {failed.reason.rstrip('.')}. "
            "Correct that sample, or leave it out."
        )
