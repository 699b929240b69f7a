"""Incidents, and the state of their delivery to each webhook."""

import ast
from typing import Any, Literal

from alerts.notify.alert import Alert
from ingest.formats.catalog import DELIVERY, INCIDENT
from ingest.formats.stored_object import StoredObject
from tracejury.store.connection import Store

# An incident's identity: a topic such as "drift", then its distinguishing values, such as a version and a metric.
Subject = tuple[str | float | bool | None, ...]


class Incident(StoredObject):
    """An alert's state between the monitor evaluations that open and resolve it. Keyed by scope and alert id."""

    stored_as = INCIDENT

    subject: Subject
    also: list[Subject] = []  # Other subjects grouped into this alert.
    alert: Alert
    hold: float  # Seconds that the condition must stay clear before the alert resolves, against flapping.
    calm_since: float | None = None
    latest: float = 0  # Unix minute of the last event, for an incident made of events.
    events: int = 0

    @classmethod
    def upgrade(cls, body: dict[str, Any], version: int) -> dict[str, Any]:
        # Version 1 had the subject as Python prints a tuple.
        return body | {"subject": ast.literal_eval(body["subject"])} if version == 1 else body

    @property
    def is_open(self) -> bool:
        return not self.alert.resolved_at


class Delivery(StoredObject):
    """The delivery state of one alert at one webhook. Keyed by the webhook's hash and the alert's id."""

    stored_as = DELIVERY

    alert: str
    # `told` once the firing alert is delivered, and `done` once its resolution is.
    state: Literal["due", "told", "done"] = "due"
    told_at: float = 0
    failures: int = 0
    next_at: float = 0


def stored_alerts(store: Store, resolved_after: float = 0) -> list[Alert]:
    """Return the open alerts and those resolved after a time, newest first."""
    sql = """SELECT body FROM record_rows FINAL WHERE kind = {kind:String}
        AND ((JSONExtractFloat(body, 'alert', 'resolved_at') AS resolved) = 0 OR resolved > {after:Int64})"""
    bodies = store.column(sql, kind=INCIDENT.name, after=int(resolved_after))
    alerts = [Incident.from_stored(body).alert for body in bodies]
    return sorted(alerts, key=lambda alert: (-alert.opened_at, alert.action != "rollback"))
