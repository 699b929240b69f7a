"""Makes one attempt to deliver one alert to one webhook."""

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
    """No failure is final: a 400 is also how a receiver answers a wrong secret, which someone will put right."""

    reason: str  # It never holds the address, which may be a secret.
    retry_after: float = 0


def deliver(webhook: Webhook, alert: Alert, now: float) -> Failure | None:
    """Posts the alert once, and blocks until the answer. Returns why that failed, or None if it was delivered."""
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
    """Returns the failure in the body, since Feishu answers 200 even to a wrong signature or too many messages."""
    try:
        answer = response.json()
        code = int(answer.get("code", answer.get("StatusCode")))
    except (ValueError, TypeError, AttributeError):
        return Failure("the answer is not Feishu's")
    return Failure(f"Feishu's code {code}") if code else None


def try_out(webhook: Webhook, now: float) -> str:
    """Sends a test alert that pages nobody. Returns why that failed, or an empty string if it was delivered."""
    summary = "This is a test from `tracejury check`. Nothing is wrong."
    alert = Alert(id=f"check_{int(now)}", kind="check", severity="info", summary=summary, opened_at=now)
    failure = deliver(webhook, alert, now)
    return failure.reason if failure else ""
