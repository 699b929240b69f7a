"""Every request passes here before any route, so a new route is closed until it is opened."""

import re
from urllib.parse import quote, urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Connection

from tracejury.config import Config, TokenScope
from tracejury.web.access import LOGIN_COOKIE, Denied, authorize, is_loopback, token_in, token_of_login
from tracejury.web.api.otlp import otlp_refusal

_OPEN = ("/healthz", "/readyz")
_NEED_NO_TOKEN = ("/login", "/logout", "/static/")
_OTLP = ("/v1/", "/v2/", "/api/public/otel/")
_SEND = (*_OTLP, "/api/signals", "/api/offline-scores")
_REVIEW = ("/api/labels", "/api/cases", "/api/problems/")
_NOT_PAGES = ("/api/", "/metrics", "/openapi.json", *_OTLP)


class Guard:
    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._access = config.access
        self._public = urlsplit(str(config.alerts.public_url or ""))

    async def __call__(self, connection: Connection, receive: Receive, send: Send) -> None:
        answer = self._app
        if connection["type"] == "http" and connection["path"] not in _OPEN:
            request = Request(connection)
            try:
                self._let_in(request, connection["path"])
            except Denied as denied:
                answer = _refusal(request, connection["path"], denied)
        await answer(connection, receive, send)

    def _let_in(self, request: Request, path: str) -> None:
        self._check_browser(request)
        if not path.startswith(_NEED_NO_TOKEN):
            caller = authorize(self._access, self._token(request, path), _needed(request.method, path))
            request.state.actor = caller.name
            request.state.may_read = "read" in caller.scopes

    def _token(self, request: Request, path: str) -> str:
        if offered := token_in(request.headers.get("authorization", "")):
            return offered
        if path.startswith("/api/flagger/"):  # Flagger can send no header.
            return request.query_params.get("token", "")
        return token_of_login(self._access, request.cookies.get(LOGIN_COOKIE, ""), request.app.state.service.clock())

    def _check_browser(self, request: Request) -> None:
        host = request.headers.get("host", "")
        name = _without_port(host)
        # A page can point its own name at 127.0.0.1, and would then count as this site.
        if not self._access.tokens and not is_loopback(name) and name != self._public.hostname:
            raise Denied(403, "without tokens, the Host must be localhost, a loopback address or alerts.public_url")
        origin = request.headers.get("origin")
        our_sites = {host, self._public.netloc} - {""}
        if origin is not None and origin.partition("://")[2] not in our_sites:
            raise Denied(403, "requests from pages of other sites are refused")


def _needed(method: str, path: str) -> TokenScope:
    if method == "POST" and path.startswith(_SEND):
        return "send"
    if method == "POST" and path.startswith(_REVIEW):
        return "read"
    if path.startswith("/api/flagger/"):
        return "decide"
    if method in ("GET", "HEAD") and not path.startswith("/api/audit"):
        return "decide" if path.startswith("/api/releases/") else "read"
    return "admin"


def _refusal(request: Request, path: str, denied: Denied) -> Response:
    if path.startswith(_OTLP):
        return otlp_refusal(request, denied.status, str(denied))
    if denied.status == 401 and request.method == "GET" and not path.startswith(_NOT_PAGES):
        back = urlencode({"then": f"{quote(path)}?{request.url.query}"})
        return RedirectResponse(f"/login?{back}", 303)
    return JSONResponse({"detail": str(denied)}, denied.status)


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower().strip("[]")
