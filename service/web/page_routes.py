"""The web pages. They need no key: they hold no data, and ask the API for all that they show."""

from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from service.report.page import documents, litertjs
from service.settings import Settings

_QUICK_COMPRESSION = 4


class _OptionalFiles(StaticFiles):
    async def check_config(self) -> None:
        """The folder may be installed while the server runs. Until then, each file is a 404."""


def install(app: FastAPI, settings: Settings) -> None:
    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(documents.home(), headers={"Content-Security-Policy": documents.HOME_POLICY})

    @app.get("/measure", include_in_schema=False)
    async def measure() -> HTMLResponse:
        page = documents.measuring(litertjs.release(settings.litertjs_dir))
        return HTMLResponse(page, headers={"Content-Security-Policy": documents.MEASURING_POLICY})

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> HTMLResponse:
        root = request.scope["root_path"]
        return get_swagger_ui_html(
            openapi_url=f"{root}/openapi.json",
            title="graphopt's API",
            swagger_js_url=f"{root}/static-offline-docs/swagger-ui-bundle.js",
            swagger_css_url=f"{root}/static/docs.css",
            swagger_favicon_url=f"{root}/static-offline-docs/favicon.png",
            swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        )

    app.mount("/static", StaticFiles(directory=documents.STATIC))
    app.mount("/dagre", StaticFiles(directory=documents.DAGRE))
    runtime = _OptionalFiles(directory=settings.litertjs_dir, check_dir=False)
    app.mount("/litertjs", GZipMiddleware(runtime, compresslevel=_QUICK_COMPRESSION))
