"""Renders templates, with every value escaped."""

import contextlib
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from alerts.notify.wording import dollars_text, event_text, span_text, time_text
from ingest.common.values import parse
from tracejury.store.conditions import Period

_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.001 else f"{share:.1%}"


def _pretty(text: str | None) -> str:
    value, cut = parse(text)
    if isinstance(value, dict | list) and not cut:
        with contextlib.suppress(orjson.JSONEncodeError):  # It may be nested too deep.
            return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    return text or ""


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
    "pretty": _pretty,
    "words": lambda name: name.replace("_", " "),
}


def render(request: Request, page: str, period: Period | None = None, status: int = 200, **values: Any) -> HTMLResponse:
    in_view = {}
    if period:
        in_view = {"days": request.query_params.get("days")}
    if period and period.service:
        in_view = period.deployment._asdict() | in_view

    def link(*path: str, **query: Any) -> str:
        """Returns an address that stays with the service and the period that are in view."""
        address = "/" + "/".join(quote(part, safe="") for part in path)
        kept = {name: value for name, value in (in_view | query).items() if value not in (None, "")}
        return f"{address}?{urlencode(kept)}" if kept else address

    shared = {
        "page": page,
        "view": period,
        "link": link,
        "query": request.query_params,
        "status": status,
        "deployments": (),
        "has_login": bool(request.app.state.service.config.access.tokens),
    }
    return HTMLResponse(_templates.get_template(f"{page}.html").render(shared | values), status, _HEADERS)
