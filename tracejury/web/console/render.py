"""Template rendering with autoescaping, and the templates' filters."""

import contextlib
import json
import re
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from alerts.notify.wording import dollars_text, event_text, short_version, span_text, time_text
from scorers.rules.tools import is_error
from tracejury.runtime.service import Service
from tracejury.store.deployments import deployments
from tracejury.store.filters import Period
from tracejury.web.requests import own_address

_QUIET_AFTER = 1800
_LIST_ON_THIS_SITE = re.compile(r"/(sessions|problems|topics|datasets|review)\b[!-~]*")
_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_CODE_UNIT = "u(?!00[0-9])[0-9a-fA-F]{4}"
_OWN_ESCAPES = re.compile(rf"(?:\\{_CODE_UNIT})+|\\.")
_NESTED_ESCAPES = re.compile(rf"(?:\\+{_CODE_UNIT})+")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_OPENS_JSON = re.compile(r'''"?\s*(?:[\[{]\s*)+\\*"''')


def indented(text: str) -> str:
    with contextlib.suppress(ValueError, RecursionError, orjson.JSONEncodeError):
        # Numbers keep their spelling, since a float would round some.
        value = json.loads(text, parse_int=orjson.Fragment, parse_float=orjson.Fragment, parse_constant=orjson.Fragment)
        if isinstance(value, dict | list):
            text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    return unescaped(text)


def unescaped(text: str) -> str:
    """Decode JSON's Unicode escapes for display, even in nested or truncated JSON. In other text they are literal."""

    def characters(escapes: re.Match[str]) -> str:
        digits = re.sub(r"\\+u", "", escapes[0])
        return bytes.fromhex(digits).decode("utf-16-be", "replace") if len(escapes[0]) > 2 else escapes[0]

    def decoded(string: re.Match[str]) -> str:
        return (_NESTED_ESCAPES if _OPENS_JSON.match(string[0]) else _OWN_ESCAPES).sub(characters, string[0])

    return _STRING.sub(decoded, text) if _OPENS_JSON.match(text) or text.startswith('"') else text


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.001 else f"{share:.1%}"


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {
    "percent": _percent,
    "time": time_text,
    "span": span_text,
    "dollars": dollars_text,
    "event": lambda item: event_text(item.metric, item.family),
    "count": "{:,.0f}".format,
    "indented": indented,
    "unescaped": unescaped,
    "short": short_version,
    "words": lambda name: name.replace("_", " "),
}
_templates.tests["an_error"] = is_error


def render(request: Request, page: str, period: Period | None = None, status: int = 200, **values: Any) -> HTMLResponse:
    in_view = {}
    if period:
        in_view = {"days": request.query_params.get("days")}
    if period and period.service:
        in_view = period.deployment._asdict() | in_view

    def link(*path: str, **query: Any) -> str:
        """Return a console URL that keeps the current service, environment and period."""
        address = "/" + "/".join(quote(part, safe="") for part in path)
        kept = {name: value for name, value in (in_view | query).items() if value not in (None, "")}
        return f"{address}?{urlencode(kept)}" if kept else address

    def here(**changes: Any) -> str:
        """Return the current page's URL, with some query parameters changed."""
        return link(request.url.path.lstrip("/"), **dict(request.query_params) | changes)

    back = request.query_params.get("back", "")
    caller = getattr(request.state, "caller", None)
    shared = {
        "here": here,
        "back": back if _LIST_ON_THIS_SITE.fullmatch(back) else "",
        "own_address": own_address(request),
        "is_admin": bool(caller and "admin" in caller.scopes),
        "page": page,
        "view": period,
        "link": link,
        "query": request.query_params,
        "status": status,
        "deployments": (),
        "has_login": bool(request.app.state.service.config.access.tokens),
    }
    return HTMLResponse(_templates.get_template(f"{page}.html").render(shared | values), status, _HEADERS)


def render_view(request: Request, page: str, period: Period, **values: Any) -> HTMLResponse:
    """Render a page about one deployment, with a selector for the others that the caller may read."""
    running: Service = request.app.state.service
    latest = deployments(running.store)
    allowed = [key for key in latest if request.state.caller.may_use(key.service)]
    last_session = latest.get(period.deployment, running.clock())
    quiet_for = running.clock() - last_session
    silence = {"since": last_session, "minutes": quiet_for / 60} if quiet_for > _QUIET_AFTER else None
    return render(request, page, period, deployments=allowed, silence=silence, **values)
