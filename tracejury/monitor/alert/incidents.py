"""Turns what each look finds into incidents: opened once, under a stable id, and resolved when they end."""

import hashlib
from collections.abc import Callable

import orjson

from alerts.notify.alert import Alert
from tracejury.store import documents
from tracejury.store.connection import Store
from tracejury.store.incidents import Incident, Subject

# A scope is the incidents that one pass is responsible for. These names are stored, as the first part of a key.
LOOK_SCOPE = "look"
STUDY_SCOPE = "study"
HEALTH_SCOPE = "health"


class IncidentTracker:
    """Holds the incidents of one scope during one look. Whatever is not reported again before `settle` is calm."""

    def __init__(self, store: Store, now: float, *scope: str) -> None:
        self._store = store
        self._now = now
        self._scope = scope
        self._incidents = sorted(documents.every(store, Incident, *scope), key=lambda item: item.alert.opened_at)
        self._reported: set[Subject] = set()

    def last(self, *subject: str | float | None) -> Incident | None:
        """Returns the latest incident on the subject, whether it is open or resolved."""
        return next((item for item in reversed(self._incidents) if item.subject == subject), None)

    def open_alerts(self) -> list[Alert]:
        return [item.alert for item in self._incidents if item.is_open]

    def report(
        self,
        subject: Subject,
        make_alert: Callable[[], Alert | None],
        hold: float = 900,
        latest: float = 0,
        events: int = 0,
    ) -> None:
        """Says that the subject is wrong at this look. `make_alert` is called only if it has no open incident."""
        self._reported.add(subject)
        incident = self.last(*subject)
        if incident and incident.is_open:
            if incident.calm_since or latest > incident.latest or events > incident.events:
                incident.calm_since = None
                incident.latest = max(latest, incident.latest)
                incident.events = events
                self._put(incident)
        elif alert := make_alert():
            incident = Incident(subject=subject, alert=alert, hold=hold, latest=latest, events=events)
            alert.id = self._new_id(incident.subject)
            alert.opened_at = self._now
            self._incidents.append(incident)
            self._put(incident)

    def settle(self) -> None:
        """Resolves each incident that has now been calm for as long as its hold."""
        for incident in self._incidents:
            if not incident.is_open or incident.subject in self._reported:
                continue
            has_just_calmed = incident.calm_since is None
            incident.calm_since = incident.calm_since or self._now
            if self._now - incident.calm_since >= incident.hold:
                incident.alert.resolved_at = self._now
            if has_just_calmed or not incident.is_open:
                self._put(incident)

    def _new_id(self, subject: Subject) -> str:
        """Returns the same id for the same incident, whichever monitor finds it."""
        earlier = sum(item.subject == subject for item in self._incidents)
        identity = orjson.dumps([self._scope, subject, earlier])
        return "alert_" + hashlib.sha256(identity).hexdigest()[:20]

    def _put(self, incident: Incident) -> None:
        documents.put(self._store, incident, *self._scope, incident.alert.id)
