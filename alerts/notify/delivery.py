"""One attempt to deliver one alert to one webhook."""

from dataclasses import dataclass

import httpx
import orjson

from alerts.config import Webhook
from alerts.notify.alert import Alert
from alerts.notify.formats import FORMATS
from ingest.common.retrying import retry_after

_HOPELESS = (400, 410, 413, 422)


@dataclass(slots=True, frozen=True)
class Failure:
    reason: str  # never holds the address, which may be a secret
    final: bool = False
    retry_after: float = 0


def deliver(http: httpx.Client, webhook: Webhook, alert: Alert, now: float) -> Failure | None:
    body, headers = FORMATS[webhook.format](alert, webhook.secret.get_secret_value() if webhook.secret else "", now)
    try:
        response = http.post(
            str(webhook.url.get_secret_value()),
            content=orjson.dumps(body),
            headers={"content-type": "application/json"} | headers,
        )
    except httpx.HTTPError as error:
        return Failure(type(error).__name__)
    if not response.is_success:
        final = response.status_code in _HOPELESS and webhook.format != "feishu"  # its rate limit may be a 400
        return Failure(f"HTTP {response.status_code}", final, retry_after(response.headers))
    return _feishu_failure(response) if webhook.format == "feishu" else None


def _feishu_failure(response: httpx.Response) -> Failure | None:
    """It answers 200 to a wrong signature, a missing keyword and too many messages alike."""
    try:
        answer = response.json()
        code = int(answer.get("code", answer.get("StatusCode")))
    except (ValueError, TypeError, AttributeError):
        return Failure("the answer is not Feishu's")
    return Failure(f"Feishu's code {code}") if code else None


def try_out(http: httpx.Client, webhook: Webhook, now: float) -> str:
    summary = "This is a test from `tracejury check`. Nothing is wrong."
    alert = Alert(id=f"check_{int(now)}", kind="check", severity="info", summary=summary, opened_at=now)
    failure = deliver(http, webhook, alert, now)
    return failure.reason if failure else ""
