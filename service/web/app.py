"""The application and its life cycle."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from service import __version__
from service.jobs import keys
from service.jobs.jobs import Jobs
from service.settings import Settings
from service.web import problems
from service.web.routes import router


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        keys.fingerprint()
        app.state.jobs = jobs = Jobs(settings)
        try:
            await jobs.pool.warm_up()
            yield
        finally:
            await jobs.close()

    app: FastAPI = FastAPIOffline(
        title="graphopt",
        summary="Post a .tflite model, get back a faster one, checked on LiteRT, with its diff.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.settings = settings
    app.include_router(router)
    app.add_route("/", lambda request: RedirectResponse("docs"), include_in_schema=False)
    problems.install(app)
    return app
