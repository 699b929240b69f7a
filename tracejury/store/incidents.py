"""Stores incidents, and how far each webhook has been told of them."""

import ast
from typing import Any, Literal

from alerts.notify.alert import Alert
from ingest.formats.catalog import DELIVERY, INCIDENT
from ingest.formats.stored_object import StoredObject
from tracejury.store.connection import Store

# A subject is a topic, such as "drift", followed by what tells one such incident from another: a version, a metric.
Subject = tuple[str | float | bool | None, ...]


class Incident(StoredObject):
    """This is an alert, from the look that opens it to the look that resolves it.

    Its key is its scope and the alert's id.
    """

    stored_as = INCIDENT

    subject: Subject
    also: list[Subject] = []  # These share its alert.
    alert: Alert
    hold: float  # It must be calm for this long before it is resolved, so that it does not flap.
    calm_since: float | None = None
    latest: float = 0  # If it is made of separate events, this is the minute of the last.
    events: int = 0

    @classmethod
    def upgrade(cls, body: dict[str, Any], version: int) -> dict[str, Any]:
        # Version 1 had the subject as Python prints a tuple.
        return body | {"subject": ast.literal_eval(body["subject"])}

    @property
    def is_open(self) -> bool:
        return not self.alert.resolved_at


class Delivery(StoredObject):
    """This says how far one webhook has been told of one alert. Its key is the webhook's hash and the alert's id."""

    stored_as = DELIVERY

    alert: str
    # It is `told` once the webhook knows that it fires, and `done` once that knows of its end.
    state: Literal["due", "told", "done"] = "due"
    told_at: float = 0
    failures: int = 0
    next_at: float = 0


def stored_alerts(store: Store, resolved_after: float = 0) -> list[Alert]:
    """Returns the open alerts and those that were resolved after a time, newest first."""
    sql = """SELECT body FROM record_rows FINAL WHERE kind = {kind:String}
        AND ((JSONExtractFloat(body, 'alert', 'resolved_at') AS resolved) = 0 OR resolved > {after:Int64})"""
    bodies = store.column(sql, kind=INCIDENT.name, after=int(resolved_after))
    alerts = [Incident.from_stored(body).alert for body in bodies]
    return sorted(alerts, key=lambda alert: (-alert.opened_at, alert.action != "rollback"))
