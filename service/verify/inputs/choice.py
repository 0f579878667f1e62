"""Which feeds a comparison gets. Each list holds the one before it, and has the most telling feeds first."""

from dataclasses import replace

from service.verify.inputs.feeds import Feed, Inputs
from service.verify.inputs.seeded import Style

EARLY_SAMPLES = 4
"""This many of the caller's samples come before made-up inputs, and only the thorough list has more."""
SEEDED = (Feed(Style.NORMAL), Feed(Style.POSITIVE), Feed(Style.WIDE))
"""These suit every input."""


def is_early(feed: Feed) -> bool:
    return (feed.sample or 0) < EARLY_SAMPLES


def realistic(inputs: Inputs) -> list[Feed]:
    """Numbers of a size that the model may well meet in use."""
    suited = inputs.suited_feeds([Style.CENTRED, Style.PADDED])
    return [*inputs.sample_feeds[:EARLY_SAMPLES], Feed(Style.NORMAL), *suited, Feed(Style.POSITIVE)]


def varied(inputs: Inputs) -> list[Feed]:
    """Very large and very small numbers too."""
    return realistic(inputs) + inputs.suited_feeds([Style.WIDE, Style.FAINT, Style.PIXELS])


def thorough(inputs: Inputs) -> list[Feed]:
    """Also larger dynamic dimensions, all samples, and numbers on thresholds, where other kernels may well disagree."""
    ends = (value for graph in inputs.original.entries() for value in graph.inputs)
    is_dynamic = any(value.ranked and not value.is_static for value in ends)
    grown = [replace(feed, grown=True) for feed in SEEDED[:2] if is_dynamic]
    samples = inputs.sample_feeds
    early = [*samples[:1], SEEDED[0], *grown[:1], *samples[1:EARLY_SAMPLES]]
    suited = inputs.suited_feeds([Style.CENTRED, Style.PADDED, Style.THRESHOLDS, Style.FAINT, Style.PIXELS])
    return [*early, *suited, *SEEDED[1:], *grown[1:], *samples[EARLY_SAMPLES:]]
