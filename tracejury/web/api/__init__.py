"""The HTTP API. Each process serves the routes of its roles.

Start at `create_app` below. `guard.py` authorizes every request, and each other module is one router. Routes'
docstrings are published in the OpenAPI schema.
"""

import functools
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ingest.common.config import unknown_key
from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from tracejury.common.errors import UserError
from tracejury.runtime.intake import Intake
from tracejury.web.access import Denied
from tracejury.web.api import operations, otlp, posts
from tracejury.web.api.guard import Guard, needed_scope, refusal
from tracejury.web.requests import error_response, wants_a_page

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
    app.add_middleware(Guard, service=service)
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(HTTPException, _answer)
    app.add_exception_handler(Denied, _deny)
    for error_type in (UserError, LogFull, NewerFormat):
        app.add_exception_handler(error_type, _try_again)
    app.include_router(operations.router)
    if "receiver" in service.roles:
        app.include_router(otlp.router)
    if "receiver" in service.roles or service.config.log.kafka:
        app.include_router(posts.router)
    if not service.roles.only_receives:
        _add_the_stores_routes(app)
    app.openapi = functools.cache(functools.partial(_with_scopes, app.openapi))  # type: ignore[method-assign]
    return app


def _add_the_stores_routes(app: FastAPI) -> None:
    from clickhouse_connect.driver.exceptions import ClickHouseError

    from tracejury.web.api import alerts, privacy, problems, queries, releases, review, topics
    from tracejury.web.console import add_console

    app.add_exception_handler(ClickHouseError, _try_again)
    for module in (queries, releases, alerts, review, problems, topics, privacy):
        app.include_router(module.router, dependencies=[Depends(_refuse_unknown_parameters)])
    add_console(app)


async def _refuse_unknown_parameters(request: Request) -> None:
    """Raise a 400 for a query parameter that the route does not take: a misspelt filter would match everything."""
    route = request.scope["route"]
    known = {field.alias for field in get_flat_params(route.dependant)} - route.param_convertors.keys()
    # The guard reads `token`, and adds `service` for a token that is limited to one.
    unknown = min(request.query_params.keys() - known - {"service", "token"}, default="")[:100]
    if unknown and route.name != "release":  # A rollout controller takes any error for a failed canary.
        raise HTTPException(400, f"query.{unknown}: {unknown_key(unknown, known)}")


def _with_scopes(make_schema: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    schema = make_schema()
    schema.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, by_method in schema["paths"].items():
        for method, operation in by_method.items():
            scope = needed_scope(method.upper(), path)
            operation["security"] = [{"token": [scope]}] if scope else []
    return schema


def _refuse(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problem = error.errors()[0]  # FastAPI's own answer would quote the input.
    if wants_a_page(request):
        return error_response(request, 400, f"the address has a wrong `{problem['loc'][-1]}`. {problem['msg']}")
    return error_response(request, 400, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")


def _answer(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(request, error.status_code, error.detail, error.headers)


def _try_again(request: Request, error: Exception) -> Response:
    detail = str(error) if isinstance(error, LogFull | UserError | NewerFormat) else "the store cannot be reached"
    return error_response(request, 503, detail, {"Retry-After": "5"})


def _deny(request: Request, error: Exception) -> Response:
    assert isinstance(error, Denied)
    return refusal(request, request.scope["path"], error)
