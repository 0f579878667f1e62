"""Dividing the caller's samples, so that no figure rests on samples that shaped the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from service.verify.budget import affordable
from service.verify.harness import Harness
from service.verify.inputs.feeds import Feed
from service.verify.inputs.seeded import Style

_MADE_UP = (Style.NORMAL, Style.POSITIVE)
_MOST_FITTING, _MOST_CHOOSING, _MOST_PROBING = 64, 32, 4
# This many bytes of outputs are enough to tell the errors of different layers apart.
_PROBED_BYTES = 1 << 20
_LEAST_AFFORDED = 8
_OUTPUT_BYTES = 256 << 20


@dataclass(frozen=True)
class Division:
    fitting: Sequence[Feed]
    """Rounding is fitted to these."""
    choosing: Sequence[Feed]
    """Precisions are chosen on these."""
    confirming: Sequence[Feed]
    """The chosen plan must hold on these too, which are the first of those that fit."""
    held_out: Sequence[Feed]
    """The report's figures come from these. Nothing that shapes the model may depend on them."""
    probing: Sequence[Feed]
    """Sensitivities are estimated on these, which are the first of those that choose."""
    ranging: Sequence[Feed] = ()
    """More samples, which only widen the ranges of integer activations."""

    @staticmethod
    def of(harness: Harness, is_static: bool) -> "Division":
        """Of every four samples the second is held out and the fourth chooses. The work allowed caps each group."""
        samples = harness.inputs.sample_feeds
        output_bytes = sum(value.nbytes for graph in harness.original.model.entries() for value in graph.outputs)
        probes = min(1 + _PROBED_BYTES // max(output_bytes, 1), _MOST_PROBING)
        if not samples:
            return Division([], _made_up(seed=1), _made_up(seed=2), _made_up(seed=0), _made_up(seed=1)[:probes])
        affords = affordable(samples, harness.budget, harness.work.fast, _LEAST_AFFORDED)
        stores = affordable(samples, _OUTPUT_BYTES, output_bytes, least=2)
        held_out = samples[1::4] or samples
        rest = [feed for feed in samples if feed not in held_out]
        fitting = samples[::2][: min(_MOST_FITTING, affords)] if rest else []
        choosing = samples[3::4][: min(_MOST_CHOOSING, affords // 2, stores)] or fitting or _made_up(seed=1)
        confirming = fitting[: min(_MOST_CHOOSING, stores)] or _made_up(seed=2)
        ranging = [feed for feed in rest if feed not in fitting and feed not in choosing] if is_static else []
        return Division(fitting, choosing, confirming, held_out[: min(affords, stores)], choosing[:probes], ranging)

    @property
    def calibration_count(self) -> int:
        return len({feed for feed in (*self.fitting, *self.choosing, *self.ranging) if feed.sample is not None})

    @property
    def held_out_count(self) -> int:
        return sum(feed.sample is not None for feed in self.held_out)


def _made_up(seed: int) -> list[Feed]:
    return [Feed(style, seed=seed) for style in _MADE_UP]
