"""Serves the console: pages that are rendered here, from the same functions as the JSON API."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from tracejury.web.console import login, pages
from tracejury.web.console.render import render


def add_console(app: FastAPI) -> None:
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    app.include_router(login.router, include_in_schema=False)
    app.include_router(pages.router, include_in_schema=False)

    @app.exception_handler(HTTPException)
    async def as_a_page(request: Request, error: HTTPException) -> Response:
        if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
            return await http_exception_handler(request, error)
        return render(request, "error", status=error.status_code, detail=error.detail)
