"""A streamed result in the API's terms."""

from api_schemas import Stream, StreamState, StreamStep
from service.engine.build import Candidate
from service.interface.streaming import names
from service.ir.graph import Value
from service.ir.text import printable, type_text
from service.report.timing import milliseconds
from service.runtimes.timing import Speed


def of_candidate(candidate: Candidate) -> Stream:
    steps, start = names.steps_of(candidate.model), names.start_of(candidate.model)
    first, started = steps[min(steps)], dict(start.outputs if start else ())
    states = [
        StreamState(name=name, type=type_text(value), bytes=value.nbytes, from_start=name in started)
        for name, value in first.inputs
        if name.startswith(names.STATE)
    ]
    found = Stream(
        steps=[
            StreamStep(signature=step.key, positions=chunk, ms=_ms(candidate.step_times.get(chunk)))
            for chunk, step in sorted(steps.items())
        ],
        inputs=_without_states(first.inputs),
        outputs=_without_states(first.outputs),
        start_inputs=_without_states(start.inputs) if start else None,
        states=states,
        state_bytes=sum(state.bytes for state in states),
        longest=next(filter(None, (each.longest_sequence for each in candidate.revisions)), None),
        original_ms=_ms(candidate.speed.before.seconds) if isinstance(candidate.speed, Speed) else None,
        sentence="",
    )
    found.sentence = _sentence(found)
    return found


def _ms(seconds: float | None) -> float | None:
    return seconds and round(seconds * 1e3, 6)


def _without_states(side: list[tuple[str, Value]]) -> list[str]:
    return [printable(name) for name, _ in side if not name.startswith(names.STATE)]


def _sentence(found: Stream) -> str:
    length = f"up to {found.longest:,} positions" if found.longest else "any number of positions"
    sentence = f"It streams {length}, with {found.state_bytes:,} bytes of state."
    times = ", ".join(f"{step.signature} takes {milliseconds(step.ms)}" for step in found.steps if step.ms)
    if times and found.original_ms:
        sentence += f" On this CPU {times}, and the original {milliseconds(found.original_ms)}."
    return sentence
