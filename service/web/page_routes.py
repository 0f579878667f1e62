"""The web page. It needs no key: it holds no data, and asks the API for all that it shows."""

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from service.report.page import documents


def install(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(documents.home(), headers={"Content-Security-Policy": documents.HOME_POLICY})

    app.mount("/static", StaticFiles(directory=documents.STATIC))
    app.mount("/dagre", StaticFiles(directory=documents.DAGRE))
