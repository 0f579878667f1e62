"""Whether a model keeps the ability to be resized to a larger batch, which its file need not declare."""

import numpy as np

from service.formats.tflite import ModelFile
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.sandbox import Failed
from service.verify import feeds
from service.verify.baseline import Baseline, reference
from service.verify.differences import Differences
from service.verify.feeds import Feed
from service.verify.harness import Harness
from service.verify.measure import Band
from service.verify.seeded import Style


def lost(harness: Harness, result: ModelFile, band: Band) -> str | None:
    """What goes wrong with the result at a batch of 2, if the original declares a batch of 1 and works at 2."""
    original = harness.original.model
    main = original.graphs[0]
    ends = main.inputs + main.outputs
    if not main.inputs or feeds.why_not_compared(original) or any(value.shape[:1] != (1,) for value in ends):
        return None
    rows = (Feed(Style.NORMAL), Feed(Style.POSITIVE))
    calls = [Call([np.concatenate([harness.inputs.array(value, row) for row in rows]) for value in main.inputs])]
    run = reference(harness, XNNPACK, harness.original, affords_plain=False).recorded(calls)
    if isinstance(run, Failed) or any(output.shape[:1] != (len(rows),) for output in run.outputs[0]):
        return None
    return Baseline(harness, {XNNPACK: run}).compare(result, Differences.at_outputs(original, band)).mismatch
