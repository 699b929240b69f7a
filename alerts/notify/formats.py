"""The HTTP request for an alert in each webhook format."""

import base64
import hmac
import html
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from standardwebhooks import Webhook as Signer

from alerts.notify.alert import Alert

ALERTMANAGER_LEASE = 900  # Seconds after which Alertmanager expires an alert that is not resent.
_SLACK_TEXT_LIMIT = 3000
_SLACK_CUT_LENGTH = 2990
_SLACK_MOST_LINES = 49  # A message may have 50 blocks, and one is for the links.
_SLACK_URL_LIMIT = 700  # All the links must fit in one text.
_FEISHU_TEXT_LIMIT = 4000
_PAGERDUTY_SUMMARY_LIMIT = 1024


class WebhookRequest(NamedTuple):
    body: Any  # Serialized as JSON.
    headers: dict[str, str]


class _Link(NamedTuple):
    label: str
    url: str


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _title(alert: Alert) -> str:
    state = "resolved" if alert.resolved_at else alert.severity
    return f"[{state}] {alert.summary}"


def _chat_lines(alert: Alert) -> list[str]:
    if alert.resolved_at:
        return [_title(alert)]
    return [_title(alert), *alert.details()]


def _links(alert: Alert) -> list[_Link]:
    links = []
    if alert.link:
        links.append(_Link("Open in tracejury", alert.link))
    for number, url in enumerate(alert.examples, 1):
        links.append(_Link(f"Example {number}", url))
    return links


def _standard(alert: Alert, secret: str, now: float) -> WebhookRequest:
    state = "resolved" if alert.resolved_at else "firing"
    body = {
        "type": f"alert.{state}",
        "timestamp": _time(alert.resolved_at or alert.opened_at),
        "data": alert.model_dump(),
    }
    # Receivers deduplicate by message id, so the resolution needs its own.
    message_id = f"{alert.id}_resolved" if alert.resolved_at else alert.id
    headers = {"webhook-id": message_id, "webhook-timestamp": str(int(now))}
    if secret:
        sent = datetime.fromtimestamp(int(now), UTC)
        headers["webhook-signature"] = Signer(secret).sign(message_id, sent, orjson.dumps(body).decode())
    return WebhookRequest(body, headers)


def _slack_text(text: str) -> str:
    """Escape the text, and truncate it to Slack's limit."""
    escaped = html.escape(text, quote=False)
    if len(escaped) <= _SLACK_TEXT_LIMIT:
        return escaped
    return re.sub(r"&\w*$", "", escaped[:_SLACK_CUT_LENGTH])  # The cut may have split an escape.


def _slack(alert: Alert, secret: str, now: float) -> WebhookRequest:
    lines = _chat_lines(alert)
    if len(lines) > _SLACK_MOST_LINES:  # The advice comes last, and is kept.
        lines = [*lines[: _SLACK_MOST_LINES - 1], lines[-1]]
    parts = [{"type": "plain_text", "text": _slack_text(line), "emoji": False} for line in lines]
    links = [f"<{html.escape(link.url)}|{link.label}>" for link in _links(alert) if len(link.url) < _SLACK_URL_LIMIT]
    if links:
        parts.append({"type": "mrkdwn", "text": "  ".join(links), "verbatim": True})
    blocks = [{"type": "section", "text": part} for part in parts]
    return WebhookRequest({"text": _slack_text(_title(alert)), "mrkdwn": False, "blocks": blocks}, {})


def _feishu(alert: Alert, secret: str, now: float) -> WebhookRequest:
    text = "\n".join(_chat_lines(alert))[:_FEISHU_TEXT_LIMIT]
    # Feishu's text has markup for mentions and links, and no escapes. Full-width forms are not markup.
    lines = [text.translate(str.maketrans("<>", "＜＞")).replace("](", "]（")]
    lines += [f"{label}: {url}" for label, url in _links(alert)]
    body: dict[str, Any] = {"msg_type": "text", "content": {"text": "\n".join(lines)}}
    if secret:
        signature = hmac.digest(f"{int(now)}\n{secret}".encode(), b"", "sha256")
        body |= {"timestamp": str(int(now)), "sign": base64.b64encode(signature).decode()}
    return WebhookRequest(body, {})


def _pagerduty(alert: Alert, secret: str, now: float) -> WebhookRequest:
    event = {"routing_key": secret, "dedup_key": alert.id}
    if alert.resolved_at or alert.kind == "check":  # A test alert checks the key without paging.
        return WebhookRequest(event | {"event_action": "resolve"}, {})
    payload = {
        "summary": alert.summary[:_PAGERDUTY_SUMMARY_LIMIT],
        "source": alert.service or "tracejury",
        "severity": alert.severity,
        "timestamp": _time(alert.opened_at),
        "component": alert.version,
        "group": alert.environment,
        "class": alert.kind,
        "custom_details": {"details": alert.details()} | alert.model_dump(exclude_none=True),
    }
    links = [{"href": url, "text": label} for label, url in _links(alert)]
    trigger = {"event_action": "trigger", "client": "tracejury", "payload": payload, "links": links}
    return WebhookRequest(event | trigger, {})


def _alertmanager(alert: Alert, secret: str, now: float) -> WebhookRequest:
    labels = alert.model_dump(include={"id", "severity", "action", "service", "environment", "version", "metric"})
    item = {
        "labels": {"alertname": alert.kind} | {name: value for name, value in labels.items() if value},
        "annotations": {"summary": alert.summary, "description": "\n".join([*alert.details(), *alert.examples])},
        "startsAt": _time(alert.opened_at),
        "endsAt": _time(alert.resolved_at or now + ALERTMANAGER_LEASE),
    }
    if alert.link:
        item["generatorURL"] = alert.link
    items = [] if alert.kind == "check" else [item]  # A test alert checks the URL without paging.
    headers = {"authorization": f"Bearer {secret}"} if secret else {}
    return WebhookRequest(items, headers)


FORMATS: dict[str, Callable[[Alert, str, float], WebhookRequest]] = {
    "standard": _standard,
    "slack": _slack,
    "feishu": _feishu,
    "pagerduty": _pagerduty,
    "alertmanager": _alertmanager,
}
