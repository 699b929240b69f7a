"""An alert as the request that each kind of receiver expects."""

import base64
import hmac
import html
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson
from standardwebhooks import Webhook as Signer

from alerts.notify.alert import Alert

WebhookRequest = tuple[Any, dict[str, str]]  # the JSON body, and further headers
ALERTMANAGER_LEASE = 900  # it drops an alert that is not sent again within this time


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _title(alert: Alert) -> str:
    return f"[{'resolved' if alert.resolved_at else alert.severity}] {alert.summary}"


def _links(alert: Alert) -> list[tuple[str, str]]:
    examples = [(f"Example {number}", url) for number, url in enumerate(alert.examples, 1)]
    return [("Open in tracejury", alert.link)] * bool(alert.link) + examples


def _standard(alert: Alert, secret: str, now: float) -> WebhookRequest:
    state = "resolved" if alert.resolved_at else "firing"
    body = {
        "type": f"alert.{state}",
        "timestamp": _time(alert.resolved_at or alert.opened_at),
        "data": alert.model_dump(),
    }
    # A receiver drops a message whose id it has seen, so the end of an incident needs one of its own.
    headers = {"webhook-id": alert.id + "_resolved" * bool(alert.resolved_at), "webhook-timestamp": str(int(now))}
    if secret:
        sent = datetime.fromtimestamp(int(now), UTC)
        headers["webhook-signature"] = Signer(secret).sign(headers["webhook-id"], sent, orjson.dumps(body).decode())
    return body, headers


def _slack(alert: Alert, secret: str, now: float) -> WebhookRequest:
    def escape(text: str) -> str:
        escaped = html.escape(text, quote=False)
        return escaped if len(escaped) <= 3000 else escaped[:2990].rpartition("&")[0] or escaped[:2990]

    texts = [_title(alert)] if alert.resolved_at else [_title(alert), *alert.details()]
    parts: list[dict[str, Any]] = [{"type": "plain_text", "text": escape(text), "emoji": False} for text in texts]
    if links := _links(alert):
        text = "  ".join(f"<{html.escape(url)}|{label}>" for label, url in links if len(url) < 700)
        parts += [{"type": "mrkdwn", "text": text, "verbatim": True}] * bool(text)
    blocks = [{"type": "section", "text": part} for part in parts]
    return {"text": escape(_title(alert)), "mrkdwn": False, "blocks": blocks}, {}


def _feishu(alert: Alert, secret: str, now: float) -> WebhookRequest:
    # Its text has markup for mentions and links, and no escapes; full-width forms are not markup.
    text = "\n".join([_title(alert), *([] if alert.resolved_at else alert.details())])[:4000]
    lines = [text.translate(str.maketrans("<>", "＜＞")).replace("](", "]（")]
    lines += [f"{label}: {url}" for label, url in _links(alert)]
    body: dict[str, Any] = {"msg_type": "text", "content": {"text": "\n".join(lines)}}
    if secret:
        signature = hmac.digest(f"{int(now)}\n{secret}".encode(), b"", "sha256")
        body |= {"timestamp": str(int(now)), "sign": base64.b64encode(signature).decode()}
    return body, {}


def _pagerduty(alert: Alert, secret: str, now: float) -> WebhookRequest:
    event = {"routing_key": secret, "dedup_key": alert.id}
    if alert.resolved_at or alert.kind == "check":  # a check tries the key, and wakes nobody
        return event | {"event_action": "resolve"}, {}
    payload = {
        "summary": alert.summary[:1024],
        "source": alert.service or "tracejury",
        "severity": alert.severity,
        "timestamp": _time(alert.opened_at),
        "component": alert.version,
        "group": alert.environment,
        "class": alert.kind,
        "custom_details": {"details": alert.details()} | alert.model_dump(exclude_none=True),
    }
    links = [{"href": url, "text": label} for label, url in _links(alert)]
    return event | {"event_action": "trigger", "client": "tracejury", "payload": payload, "links": links}, {}


def _alertmanager(alert: Alert, secret: str, now: float) -> WebhookRequest:
    labels = alert.model_dump(include={"id", "severity", "action", "service", "environment", "version", "metric"})
    item = {
        "labels": {"alertname": alert.kind} | {name: value for name, value in labels.items() if value},
        "annotations": {"summary": alert.summary, "description": "\n".join([*alert.details(), *alert.examples])},
        "startsAt": _time(alert.opened_at),
        "endsAt": _time(alert.resolved_at or now + ALERTMANAGER_LEASE),
    }
    item |= {"generatorURL": alert.link} if alert.link else {}
    return [] if alert.kind == "check" else [item], {"authorization": f"Bearer {secret}"} if secret else {}


FORMATS: dict[str, Callable[[Alert, str, float], WebhookRequest]] = {
    "standard": _standard,
    "slack": _slack,
    "feishu": _feishu,
    "pagerduty": _pagerduty,
    "alertmanager": _alertmanager,
}
