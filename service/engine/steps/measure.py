"""Timing a candidate against the caller's model."""

from dataclasses import replace

from service.convert.job import Original
from service.engine.build import Candidate
from service.engine.layer_times import layer_times
from service.engine.request import Request
from service.engine.source import Source
from service.interface.streaming.names import steps_of
from service.runtimes.litert import XNNPACK
from service.runtimes.protocol import Call
from service.runtimes.timing import Entrant, Speed
from service.sandbox import Failed
from service.verify.harness import Harness
from service.verify.inputs.feeds import Feed, Inputs, why_not_fed

_QUICK_SECONDS, _CONFIRMING_SECONDS, _BENCHMARK_SECONDS = 0.05, 0.25, 2
# Another framework's time includes that of its Python binding, about this much. LiteRT's does not.
_BINDING_SECONDS = 3e-5


def measure(request: Request, given: Source, candidate: Candidate, original: Original | None) -> Candidate:
    """Time briefly if the model is known to run, and at length for `benchmark`. `original` stands in for `given`."""
    candidate = _with_speed(request, given, candidate, original)
    if not isinstance(candidate.speed, Speed):
        return candidate
    harness = request.harness_of(candidate.file, most_samples=0)
    return replace(
        candidate,
        layer_times=layer_times(harness, candidate.model),
        step_times=_step_times(harness, candidate.speed) if request.options.stream else {},
    )


def _step_times(harness: Harness, speed: Speed) -> dict[int, float]:
    """The shortest step is timed already, if it is the main graph."""
    model = harness.original.model
    found = {}
    for chunk, signature in steps_of(model).items():
        if signature.graph is model.graphs[0]:
            found[chunk] = speed.after.seconds
            continue
        call = Call.of(signature, [harness.inputs.array(value, Feed()) for _, value in signature.inputs])
        times = harness.runner.time(
            [Entrant(XNNPACK, harness.original.path, call)], harness.seconds, _QUICK_SECONDS, True
        )
        if not isinstance(times, Failed):
            found[chunk] = times[0].seconds
    return found


def _with_speed(request: Request, given: Source, candidate: Candidate, original: Original | None) -> Candidate:
    is_benchmark = request.options.benchmark
    is_timed = candidate.speed is not None and original is None
    if not is_benchmark and (is_timed or not _is_known_to_run(request, given, candidate, original)):
        return candidate
    request.progress("timing")
    speed = _speed(request, given, candidate, original, _BENCHMARK_SECONDS if is_benchmark else _QUICK_SECONDS)
    # A loss of speed can fail a gate, so it must hold in a longer timing too.
    if isinstance(speed, Speed) and speed.is_slower and not (is_benchmark or original or request.target.is_accelerator):
        speed = _speed(request, given, candidate, original, _CONFIRMING_SECONDS)
    return replace(candidate, speed=speed)


def _is_known_to_run(request: Request, given: Source, candidate: Candidate, original: Original | None) -> bool:
    if not request.options.verify or given.model.custom_ops():
        return False
    if candidate.quantization and candidate.quantization.measures:
        return True
    checks = [revision.check for revision in candidate.revisions if revision.check]
    return any(check.of_outputs for check in checks) if checks else original is not None


def _speed(
    request: Request, given: Source, candidate: Candidate, original: Original | None, duration: float
) -> Speed | Failed:
    harness, model = request.harness(given, most_samples=0), candidate.model
    if original is None:
        times = harness.time(XNNPACK, [given.file, candidate.file], duration)
        return times if isinstance(times, Failed) else Speed(*times)
    if reason := why_not_fed(given.model) or why_not_fed(model):
        return Failed(reason, log="")
    entrants = [
        Entrant(original.runtime, original.path, harness.inputs.calls(given.model, [Feed()], by_signature=True)[0]),
        Entrant(XNNPACK, candidate.file.path, Inputs(model).calls(model, [Feed()])[0]),
    ]
    times = request.runner.time(entrants, harness.seconds, duration, warm=True)
    return times if isinstance(times, Failed) else with_binding_as_noise(Speed(*times))


def with_binding_as_noise(speed: Speed) -> Speed:
    """The binding can only make the result look better, so a loss needs no such allowance."""
    if speed.ratio <= 1:
        return speed
    share = _BINDING_SECONDS / max(speed.before.seconds - _BINDING_SECONDS, _BINDING_SECONDS)
    return speed._replace(before=speed.before._replace(noise=max(speed.before.noise, share)))
