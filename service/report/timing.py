"""A result's speed in the API's terms."""

from api_schemas import Latency
from service.runtimes.timing import Speed, Timing, processor


def latency(speed: Speed, is_for_the_cpu: bool, baseline: str = "") -> Latency:
    found = Latency(
        before_ms=round(speed.before.seconds * 1e3, 6),
        after_ms=round(speed.after.seconds * 1e3, 6),
        baseline=baseline,
        noise=round(speed.noise, 4),
        processor=processor(),
        method="The best run of each, in turns, on one thread, with LiteRT under XNNPACK.",
    )
    where = "" if is_for_the_cpu else " on the CPU, which says nothing of the target's own speed"
    found.sentence = f"{comparison(found, where)}, give or take {speed.noise:.1%}, on {processor()}."
    if speed_of(found).is_unclear:
        found.sentence += " benchmark=true times it anew, for longer."
    return found


def comparison(times: Latency, where: str = "") -> str:
    before, after = map(milliseconds, (times.before_ms, times.after_ms))
    baseline = f", {times.baseline}," if times.baseline else ""
    return f"{verdict(speed_of(times))}{where}: {before} before{baseline} and {after} after"


def speed_of(times: Latency) -> Speed:
    return Speed(*(Timing(each / 1e3, times.noise or 0) for each in (times.before_ms, times.after_ms)))


def verdict(speed: Speed) -> str:
    if speed.is_faster:
        return f"{speed.ratio:.{1 if speed.ratio >= 1.15 else 2}f}x faster"
    if speed.is_unclear:
        return "Too noisy to tell which is faster"
    return "Slower here" if speed.is_slower else "No faster"


def milliseconds(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 100 else f"{time:.3g} ms"
