"""Serves the HTTP API. A process has the routes of its roles."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from tracejury.common.errors import UserError
from tracejury.runtime.intake import Intake
from tracejury.web.access import Denied
from tracejury.web.api import operations, otlp, posts
from tracejury.web.api.guard import Guard, refusal

# A sidecar shares its agent's OTEL_ variables, and must not trace itself to where they point.
_TELEMETRY = ("tracing", "metrics", "logs", "operation_spans", "auto_configure")


def create_app(service: Intake) -> FastAPI:
    app = FastAPI(
        title="tracejury",
        version=version("tracejury"),
        docs_url=None,  # These pages would load their scripts from a CDN.
        redoc_url=None,
        telemetry=dict.fromkeys(_TELEMETRY, False),  # type: ignore[arg-type]
    )
    app.state.service = service
    app.add_middleware(Guard, config=service.config)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(Denied, _deny)
    for trouble in (UserError, LogFull, NewerFormat):
        app.add_exception_handler(trouble, _try_again)
    app.include_router(operations.router)
    if "receiver" in service.roles:
        app.include_router(otlp.router)
    if "receiver" in service.roles or service.config.log.kafka:
        app.include_router(posts.router)
    if not service.roles.only_receives:
        _add_the_stores_routes(app)
    return app


def _add_the_stores_routes(app: FastAPI) -> None:
    from clickhouse_connect.driver.exceptions import ClickHouseError

    from tracejury.web.api import alerts, privacy, problems, queries, releases, review
    from tracejury.web.console import add_console

    app.add_exception_handler(ClickHouseError, _try_again)
    for module in (queries, releases, alerts, review, problems, privacy):
        app.include_router(module.router)
    add_console(app)


def _refuse(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    problem = error.errors()[0]  # FastAPI's own answer would quote the input.
    return JSONResponse({"detail": f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"}, 400)


def _try_again(request: Request, error: Exception) -> JSONResponse:
    detail = str(error) if isinstance(error, LogFull | UserError | NewerFormat) else "the store cannot be reached"
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "5"})


def _deny(request: Request, error: Exception) -> Response:
    assert isinstance(error, Denied)
    return refusal(request, request.scope["path"], error)
