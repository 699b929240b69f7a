"""At-least-once delivery of alerts and their resolutions to webhooks, with backoff, across restarts."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterable

from alerts.config import Webhook
from alerts.notify.alert import Alert
from alerts.notify.delivery import Failure, deliver
from alerts.notify.routing import Silence, paging, wants
from tracejury.store import objects
from tracejury.store.connection import Store
from tracejury.store.deployments import deployments
from tracejury.store.incidents import Delivery, stored_alerts

logger = logging.getLogger(__name__)

_GIVE_UP_AFTER = 3 * 86400  # Seconds after the alert resolves.
_LONGEST_PAUSE = 600
_REFRESH = 240  # Alertmanager expires an alert that is not resent.
_STORM_SIZE = 10
_STORM_SECONDS = 600


class Outbox:
    """The delivery queue of one webhook, independent of all others."""

    def __init__(self, webhook: Webhook, store: Store, clock: Callable[[], float]) -> None:
        self.webhook = webhook
        self._store = store
        self._clock = clock
        self._lock = threading.Lock()
        self._alert_ids: set[str] = set()
        self._paging: set[tuple[str, str]] = set()
        self.failures = 0

    def step(self) -> None:
        """Attempt each delivery that is due, once. Blocks on the webhook, and on a concurrent call."""
        with self._lock:
            alerts = stored_alerts(self._store, resolved_after=self._clock() - _GIVE_UP_AFTER)
            if not alerts:
                return
            ids = {alert.id for alert in alerts}
            if ids != self._alert_ids:  # A new alert may come from a new deployment.
                self._paging = paging(deployments(self._store))
                self._alert_ids = ids
            silences = objects.every(self._store, Silence)
            alerts.sort(key=lambda alert: (alert.severity != "critical", alert.opened_at))
            self._serve(self.webhook, alerts, silences)

    def _serve(self, webhook: Webhook, alerts: list[Alert], silences: list[Silence]) -> None:
        name = stored_name(webhook)
        deliveries = {delivery.alert: delivery for delivery in objects.every(self._store, Delivery, name)}
        for alert in alerts:
            now = self._clock()
            is_silenced = any(silence.covers(alert, now) for silence in silences)
            if alert.id not in deliveries:
                is_wanted = wants(webhook, alert, self._paging) and not _is_stale(alert, now)
                if is_silenced or not is_wanted or _waits_out_a_storm(alert, deliveries.values(), now):
                    continue
                deliveries[alert.id] = Delivery(alert=alert.id)
            delivery = deliveries[alert.id]
            if not _is_due(delivery, alert, webhook, is_silenced, now):
                continue
            failure = self._attempt(webhook, alert, delivery, now)
            objects.put(self._store, delivery, name, alert.id)
            if failure and failure.reason.endswith("Timeout"):
                return  # Each further alert would time out too.

    def _attempt(self, webhook: Webhook, alert: Alert, delivery: Delivery, now: float) -> Failure | None:
        if delivery.state == "due":  # The webhook must get the firing alert before its resolution.
            alert = alert.model_copy(update={"resolved_at": None})
        failure = deliver(webhook, alert, now)
        if failure is None:
            delivery.state = "done" if alert.resolved_at else "told"
            delivery.told_at = delivery.told_at or now
            delivery.failures = 0
            delivery.next_at = now + _REFRESH
            return None
        self.failures += 1
        logger.warning("Alert %s was not delivered to a %s webhook: %s", alert.id, webhook.format, failure.reason)
        delivery.failures += 1
        back_off = min(_LONGEST_PAUSE, 2 ** min(delivery.failures, 10))
        delivery.next_at = now + max(failure.retry_after, back_off)
        return failure


def stored_name(webhook: Webhook) -> str:
    """Return the storage key of a webhook's deliveries. Changing its form would resend every open alert."""
    # PagerDuty has one address for all, so its routing key tells two webhooks apart.
    key = webhook.secret.get_secret_value() if webhook.secret and webhook.format == "pagerduty" else ""
    return hashlib.sha256(f"{webhook.url.get_secret_value()} {webhook.format} {key}".encode()).hexdigest()[:12]


def _is_stale(alert: Alert, now: float) -> bool:
    """Return whether an undelivered alert is already resolved and can be skipped. A recent rollback never is."""
    is_recent_rollback = alert.action == "rollback" and now - alert.opened_at <= _LONGEST_PAUSE
    return bool(alert.resolved_at) and not is_recent_rollback


def _waits_out_a_storm(alert: Alert, deliveries: Iterable[Delivery], now: float) -> bool:
    told_lately = sum(0 <= now - delivery.told_at < _STORM_SECONDS for delivery in deliveries)
    return told_lately >= _STORM_SIZE and alert.action != "rollback"


def _is_due(delivery: Delivery, alert: Alert, webhook: Webhook, is_silenced: bool, now: float) -> bool:
    is_time = now >= delivery.next_at
    if delivery.state == "due":
        return is_time and not is_silenced
    if delivery.state == "done":
        return False
    if alert.resolved_at:
        return is_time or not delivery.failures
    return is_time and webhook.format == "alertmanager"
