"""A result's speed in the API's terms."""

from api_schemas import Latency
from service.runtimes.timing import Speed, Timing, processor


def latency(speed: Speed, is_for_the_cpu: bool) -> Latency:
    before, after = speed.before.seconds * 1e3, speed.after.seconds * 1e3
    where = "" if is_for_the_cpu else " on the CPU, which says nothing of the target's own speed"
    times = f"{milliseconds(before)} before and {milliseconds(after)} after, give or take {speed.noise:.1%}"
    return Latency(
        before_ms=round(before, 6),
        after_ms=round(after, 6),
        noise=round(speed.noise, 4),
        processor=processor(),
        sentence=f"{verdict(speed)}{where}: {times}, on {processor()}.",
        method="The best run of each, in turns, on one thread under XNNPACK.",
    )


def speed_of(times: Latency) -> Speed:
    return Speed(*(Timing(each / 1e3, times.noise or 0) for each in (times.before_ms, times.after_ms)))


def verdict(speed: Speed) -> str:
    if speed.is_faster:
        return f"{speed.ratio:.{1 if speed.ratio >= 1.15 else 2}f}x faster"
    return "Slower here" if speed.is_slower else "No faster"


def milliseconds(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 100 else f"{time:.3g} ms"
