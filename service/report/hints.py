"""Gains that an option would unlock."""

from collections import Counter
from collections.abc import Iterator, Mapping

from api_schemas import Hint
from service.engine.alternatives import worth_trying
from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source
from service.engine.steps.fit_arena import WORK_FOR_THE_LEAST
from service.interface.names import output_names
from service.interface.pin import sizes_text
from service.interface.sizes.padding import shorter_length
from service.interface.streaming.stream import uncached_tokens
from service.ir.cost import multiply_adds
from service.ir.graph import Model, Op, Value
from service.ir.kinds import Kind
from service.ir.releases import parse_release, release_text
from service.ir.table import Trait
from service.ir.text import printable
from service.quantization.quantizer import MOST_SAMPLES
from service.search.arenas import plans

_LEAST_HEAD_SHARE = 0.2
_LEAST_SAVING = 0.1


def of_candidate(request: Request, source: Source, candidate: Candidate) -> list[Hint]:
    options, model = request.options, candidate.model
    can_tune = not (options.tune or options.devices or model.untouchable)
    untried = worth_trying(model, request.target.alternatives) if can_tune else {}
    tuning = [Hint(option="tune=true", rewrites=dict(untried), sentence=f"tune=true would time {_listed(untried)}.")]
    return [
        *_padding(request, source),
        *_stripes(request, candidate),
        *_near_misses(candidate),
        *(tuning if untried else []),
        *(() if options.stream or model.untouchable else _decoders(model)),
        *(() if options.stream else _heads(model)),
        *_newer_runtime(candidate),
    ]


def _padding(request: Request, source: Source) -> Iterator[Hint]:
    samples, options = request.samples, request.options
    if not samples or options.shape or options.inputs or source.model.untouchable or not samples.fits(source.model):
        return
    if found := shorter_length(source.model, samples.fitted(source.model, MOST_SAMPLES)):
        option = f"shape={printable(found.input_name)}:{sizes_text(found.sizes)}"
        yield Hint(
            option=option,
            rewrites={},
            sentence=f"No sample uses more than {found.longest} of the {found.frozen} positions. If the app's inputs "
            f"are no longer, {option} would spare {1 - found.work_left:.0%} of the multiply-adds.",
        )


def _stripes(request: Request, candidate: Candidate) -> Iterator[Hint]:
    arena = candidate.diagnosis.answer.figures.get("arena_bytes") if candidate.diagnosis else None
    if not arena or request.options.arena or request.options.devices or candidate.model.untouchable:
        return
    found = plans(candidate.model.graphs[0], WORK_FOR_THE_LEAST)
    if (saved := (found[0].bytes - found[-1].bytes) / arena) >= _LEAST_SAVING:
        yield Hint(
            option="arena=least",
            rewrites={},
            sentence=f"By an estimate, arena=least would save {saved:.0%} of the arena, for "
            f"{found[-1].extra_work:.0%} more multiply-adds.",
        )


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count}x)" for name, count in counts.items())


def _near_misses(candidate: Candidate) -> Iterator[Hint]:
    unlocked: dict[str, Counter[str]] = {}
    for miss in candidate.near_misses:
        if miss.option:
            unlocked.setdefault(miss.option, Counter())[miss.rule.name] += 1
    for option, counts in unlocked.items():
        yield Hint(option=option, rewrites=counts, sentence=f"{option} would allow {_listed(counts)}.")


def _newer_runtime(candidate: Candidate) -> Iterator[Hint]:
    """`auto` keeps to the usual runtime, which lacks some or all of int4."""
    alternatives = candidate.quantization.alternatives if candidate.quantization else []
    needs = [parse_release(each.oldest_runtime) for each in alternatives if each.bytes < candidate.file.size]
    if needs and max(needs) > candidate.recipe.runtime:
        option = f"runtime={release_text(max(needs))}"
        yield Hint(option=option, rewrites={}, sentence=f"{option} would let quantize=auto try every form of int4.")


def _decoders(model: Model) -> Iterator[Hint]:
    if found := uncached_tokens(model):
        option = f"stream={printable(found)}:1"
        yield Hint(
            option=option,
            rewrites={},
            sentence=f"This is a decoder without a cache, which computes every position again for each token. With "
            f"{option} it would compute only the new one.",
        )


def _heads(model: Model) -> Iterator[Hint]:
    """A language model scores every position of its input, and an app that generates text reads the last."""
    for graph in model.entries():
        total = sum(map(multiply_adds, graph.ops))
        for value in (value for value in graph.outputs if value.rank == 3 and value.shape[1] != 1):
            head = _layer_behind(value)
            if head and total and (share := multiply_adds(head) / total) >= _LEAST_HEAD_SHARE:
                option = f"take={printable(output_names(model, graph, value)[0])}[:,-1:]"
                saving = f"most of the last layer, which is {share:.0%} of the multiply-adds"
                yield Hint(
                    option=option,
                    rewrites={},
                    sentence=f"If the app reads only the last position, {option} would spare {saving}.",
                )


def _layer_behind(output: Value) -> Op | None:
    """The layer that widens each position into scores, if the output is that layer's result."""
    value = output
    while step := value.made_by(Trait.RESHAPES, Kind.SOFTMAX, Kind.LOG_SOFTMAX, Kind.DEQUANTIZE):
        value = step.input
    layer = value.made_by(Kind.FULLY_CONNECTED)
    widens = layer is not None and layer.output.size > layer.input.size and layer.output.shape[-1] == output.shape[-1]
    return layer if widens else None
