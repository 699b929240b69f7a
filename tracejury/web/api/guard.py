"""Authorization middleware. Every request passes through it, so a new route needs a token by default."""

import re
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Connection

from tracejury.common.errors import NotReady
from tracejury.config import TokenScope
from tracejury.runtime.intake import Intake
from tracejury.web.access import LOGIN_COOKIE, Caller, Denied, authorize, is_loopback, read_cookie, token_in
from tracejury.web.api.otlp import otlp_refusal
from tracejury.web.requests import error_response, own_address, wants_a_page

_OPEN = ("/healthz", "/readyz")
_NEED_NO_TOKEN = ("/login", "/logout", "/static/")
_OTLP = ("/v1/", "/v2/", "/api/public/otel/")
_SEND = (*_OTLP, "/api/signals", "/api/offline-scores")
_REVIEW = ("/api/labels", "/api/cases", "/api/problems/", "/api/topics/")
_OF_EVERY_SERVICE = ("/metrics", "/api/stats", "/api/silences")
_SERVICE_IN_THE_BODY = (*_SEND, "/api/labels", "/api/cases", "/api/flagger/")  # These routes check it themselves.
_NOT_PAGES = ("/api/", "/metrics", "/openapi.json", *_OTLP)


class Guard:
    def __init__(self, app: ASGIApp, service: Intake) -> None:
        self._app = app
        self._service = service
        self._public = urlsplit(str(service.config.alerts.public_url or ""))

    async def __call__(self, connection: Connection, receive: Receive, send: Send) -> None:
        answer = self._app
        if connection["type"] == "http" and connection["path"] not in _OPEN:
            request = Request(connection)
            try:
                await self._let_in(request, connection["path"])
            except Denied as denied:
                answer = refusal(request, connection["path"], denied)
        await answer(connection, receive, send)

    async def _let_in(self, request: Request, path: str) -> None:
        self._check_browser(request)
        if scope := needed_scope(request.method, path):
            caller = authorize(self._service.config.access, await self._token(request, path), scope)
            request.state.caller = caller
            if caller.services:
                _keep_to_its_services(request, path, caller)

    async def _token(self, request: Request, path: str) -> str:
        if offered := token_in(request.headers.get("authorization", "")):
            return offered
        if path.startswith("/api/flagger/"):  # Flagger can send no header.
            return request.query_params.get("token", "")
        service = request.app.state.service
        login = read_cookie(self._service.config.access, request.cookies.get(LOGIN_COOKIE, ""), service.clock())
        try:
            return login.token if login and await run_in_threadpool(service.accepts_login, login.id) else ""
        except NotReady as error:
            raise Denied(503, str(error)) from None

    def _check_browser(self, request: Request) -> None:
        host = request.headers.get("host", "")
        name = _without_port(host)
        # Against DNS rebinding: a page can point its own host name at 127.0.0.1.
        if not self._service.config.access.tokens and not is_loopback(name) and name != self._public.hostname:
            raise Denied(403, "without tokens, the Host must be localhost, a loopback address or alerts.public_url")
        origin = request.headers.get("origin")
        our_sites = {host, self._public.netloc} - {""}
        if origin is not None and origin.partition("://")[2] not in our_sites:
            raise Denied(403, "requests from pages of other sites are refused")


def needed_scope(method: str, path: str) -> TokenScope | None:
    if path in _OPEN or path.startswith(_NEED_NO_TOKEN):
        return None
    if method == "POST" and path.startswith(_SEND):
        return "send"
    if method in ("POST", "DELETE") and path.startswith(_REVIEW):
        return "read"
    if path.startswith("/api/flagger/"):
        return "decide"
    if method in ("GET", "HEAD") and not path.startswith("/api/audit"):
        return "decide" if path.startswith("/api/releases/") else "read"
    return "admin"


def _keep_to_its_services(request: Request, path: str, caller: Caller) -> None:
    """Restrict a request to the token's services: check its `service` parameter, or fill that in if it is missing."""
    if path.startswith(_OF_EVERY_SERVICE):
        raise Denied(403, "this route is about every service, and this token is only for some")
    if request.method == "POST" and path.startswith(_SERVICE_IN_THE_BODY):
        return
    named = list(filter(None, request.query_params.getlist("service")))
    caller.check_services(named)
    if not named and len(caller.services) > 1 and path.startswith("/api/") and not path.startswith("/api/releases/"):
        raise Denied(400, f"service: give one of {', '.join(caller.services)}")
    service = named[-1] if named else caller.services[0]
    others = [(name, value) for name, value in request.query_params.multi_items() if name != "service"]
    request.scope["query_string"] = urlencode([*others, ("service", service)]).encode()


def refusal(request: Request, path: str, denied: Denied) -> Response:
    if path.startswith(_OTLP):
        return otlp_refusal(request, denied.status, str(denied))
    is_opened_by_a_person = wants_a_page(request) or (request.method == "GET" and not path.startswith(_NOT_PAGES))
    if denied.status == 401 and is_opened_by_a_person and not request.app.state.service.roles.only_receives:
        back = urlencode({"then": own_address(request)})
        return RedirectResponse(f"/login?{back}", 303)
    return error_response(request, denied.status, str(denied))


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower().strip("[]")
