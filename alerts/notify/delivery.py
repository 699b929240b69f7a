"""A single attempt to post an alert to a webhook."""

from dataclasses import dataclass

import httpx
import orjson

from alerts.config import Webhook
from alerts.notify.alert import Alert
from alerts.notify.formats import FORMATS
from ingest.common import outbound
from ingest.common.outbound import retry_after

TIME_LIMIT = 15.0


@dataclass(slots=True, frozen=True)
class Failure:
    """A failed delivery. All are retried, since even a 400 may only mean a wrong secret that someone will correct."""

    reason: str  # Never includes the URL, which may be a secret.
    retry_after: float = 0


def deliver(webhook: Webhook, alert: Alert, now: float) -> Failure | None:
    """Post the alert once, blocking for up to `TIME_LIMIT` seconds. Return the failure, or None on success."""
    secret = webhook.secret.get_secret_value() if webhook.secret else ""
    request = FORMATS[webhook.format](alert, secret, now)
    try:
        headers = {"content-type": "application/json"} | request.headers
        response = outbound.post(str(webhook.url.get_secret_value()), orjson.dumps(request.body), headers, TIME_LIMIT)
    except httpx.HTTPError as error:
        return Failure(type(error).__name__)
    if not response.is_success:
        return Failure(f"HTTP {response.status_code}", retry_after(response.headers))
    return _feishu_failure(response) if webhook.format == "feishu" else None


def _feishu_failure(response: httpx.Response) -> Failure | None:
    """Return the failure in the response body, since Feishu answers 200 even to a bad signature or a rate limit."""
    try:
        answer = response.json()
        code = int(answer.get("code", answer.get("StatusCode")))
    except (ValueError, TypeError, AttributeError):
        return Failure("the answer is not Feishu's")
    return Failure(f"Feishu's code {code}") if code else None


def try_out(webhook: Webhook, now: float) -> str:
    """Send a test alert that pages nobody. Return the reason for a failure, or "" on success."""
    summary = "This is a test from `tracejury check`. Nothing is wrong."
    alert = Alert(id=f"check_{int(now)}", kind="check", severity="info", summary=summary, opened_at=now)
    failure = deliver(webhook, alert, now)
    return failure.reason if failure else ""
