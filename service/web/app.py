"""The application and its life cycle."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from service import __version__
from service.jobs.jobs import Jobs
from service.settings import Settings
from service.web import (
    access,
    hook_routes,
    hosts,
    job_routes,
    measure_routes,
    model_routes,
    page_routes,
    parameters,
    problems,
    proxies,
    result_routes,
    service_routes,
    share_routes,
)
from service.web.telemetry import Metrics, SharedMetrics, Telemetry


def create_app(settings: Settings, host: str) -> FastAPI:
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.jobs = jobs = Jobs(settings)
        app.state.gate = access.Gate(settings, jobs.storage.store)
        metrics.registry.register(SharedMetrics(jobs))
        async with jobs.running():
            yield

    app: FastAPI = FastAPIOffline(
        title="graphopt",
        summary="Post a .tflite model, get back a faster one, checked on LiteRT, with its diff.",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.metrics = metrics
    once_each = Depends(parameters.once_each)
    for router in (model_routes.router, job_routes.router, service_routes.catalog):
        app.include_router(router, dependencies=[access.BY_KEY, once_each])
    app.include_router(result_routes.router, dependencies=[Depends(access.Admission("share")), once_each])
    for router in (share_routes.router, measure_routes.router):
        app.include_router(router, dependencies=[once_each])
    app.include_router(hook_routes.router)
    app.include_router(service_routes.probes)
    page_routes.install(app, settings)
    app.add_middleware(hosts.OwnHostsOnly, settings=settings, listening_on=host)
    app.add_middleware(Telemetry, metrics=metrics)
    app.add_middleware(proxies.BehindProxy, root_path=settings.root_path)
    problems.install(app)
    return app
