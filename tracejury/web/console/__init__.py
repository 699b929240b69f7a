"""The web console: server-rendered pages, with the same data as the JSON API.

Start at `render.py`. Each `*_pages.py` is a router for the Jinja templates in `templates/`, and `charts.py` computes
their SVG charts.
"""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tracejury.web.console import api_page, login, release_pages, review_pages, session_pages
from tracejury.web.console.render import render


def add_console(app: FastAPI) -> None:
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for module in (login, release_pages, session_pages, review_pages, api_page):
        app.include_router(module.router, include_in_schema=False)
    app.state.error_page = lambda request, status, detail: render(request, "error", status=status, detail=detail)
