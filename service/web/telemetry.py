"""A log line and metrics for each request, and an id that follows it to the worker."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs
from service.errors import Bug, Unavailable
from service.jobs import disks
from service.jobs.jobs import Jobs
from service.web import problems

_PLAIN_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 120, 900)
_METHODS = frozenset(HTTPMethod)
_NO_SNIFFING = b"x-content-type-options", b"nosniff"


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "graphopt_http_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "graphopt_http_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.lookups = Counter(
            "graphopt_cache_lookups", "Posted models, by hit or miss.", ["result"], registry=registry
        )


class SharedMetrics:
    """What all replicas have in common, so each reports the same."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def collect(self) -> Iterator[Metric]:
        jobs, totals = self._jobs, None
        with suppress(Unavailable):
            totals = jobs.storage.ledger.totals()
        yield GaugeMetricFamily("graphopt_store_up", "Whether Redis or the data folder answers.", totals is not None)
        is_ready = False
        with suppress(Unavailable):
            jobs.storage.probe()
            is_ready = True
        yield GaugeMetricFamily("graphopt_ready", "Whether the store, the blobs and the disks take new work.", is_ready)
        if totals is None:
            return
        yield GaugeMetricFamily("graphopt_workers", "Workers alive.", jobs.runner.workers)
        yield GaugeMetricFamily("graphopt_cache_bytes", "Models and reports stored.", jobs.upkeep.cache_bytes)
        yield CounterMetricFamily("graphopt_run_seconds", "Time from the start of runs to their end.", totals.seconds)
        active = GaugeMetricFamily("graphopt_runs", "Runs under way.", labels=["status"])
        for status in ("queued", "running"):
            active.add_metric([status], jobs.upkeep.runs[status])
        ended = CounterMetricFamily("graphopt_runs_ended", "Runs that have ended.", labels=["status"])
        for status in ("succeeded", "failed", "cancelled"):
            ended.add_metric([status], totals.runs.get(status, 0))
        yield from (active, ended)


class Telemetry:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 0
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8)
        logs.request_id.set(request_id)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode()), _NO_SNIFFING]
            await send(message)

        try:
            with disks.needing_space():
                await self._app(scope, receive, send_with_id)
        except Unavailable as error:
            logs.log.warning("request failed", extra={"error": str(error)})
            if not status:
                await problems.answer_for(error)(scope, receive, send_with_id)
        except Exception:
            logs.log.exception("request failed")
            if not status:
                await problems.answer_for(Bug())(scope, receive, send_with_id)
        finally:
            self._record(scope, status, time.perf_counter() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Only values from a closed set become labels, or a caller could make the metrics grow without end.
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(scope["method"] if scope["method"] in _METHODS else "other", route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        facts = {"method": scope["method"], "path": scope["path"], "status": status, "seconds": round(seconds, 4)}
        logs.log.info("request", extra=facts | {"caller": scope.get("state", {}).get("caller")})
