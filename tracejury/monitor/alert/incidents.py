"""Turns what each look finds into incidents: opened once, under a stable id, and resolved when they end."""

import hashlib
from collections.abc import Callable

import orjson

from alerts.notify.alert import Alert
from tracejury.store.incidents import Incident, Subject
from tracejury.store.objects import UnitOfWork

# A scope is the incidents that one pass is responsible for. These names are stored, as the first part of a key.
EVALUATION_SCOPE = "look"
STUDY_SCOPE = "study"
HEALTH_SCOPE = "health"


class IncidentTracker:
    """Holds the incidents of one scope during one look. Whatever is not reported again before `settle` is calm."""

    def __init__(self, unit_of_work: UnitOfWork, now: float, *scope: str) -> None:
        self._unit_of_work = unit_of_work
        self._now = now
        self._scope = scope
        self._incidents = sorted(unit_of_work.every(Incident, *scope), key=lambda item: item.alert.opened_at)
        self._latest: dict[Subject, Incident] = {}
        for incident in self._incidents:
            self._latest.update(dict.fromkeys([incident.subject, *incident.also], incident))
        self._reported: set[Subject] = set()

    def last(self, *subject: str | float | None) -> Incident | None:
        """Returns the latest incident on the subject, whether it is open or resolved."""
        return self._latest.get(subject)

    def is_open(self, subject: Subject) -> bool:
        incident = self.last(*subject)
        return incident is not None and incident.is_open

    def open_alerts(self) -> list[Alert]:
        return [item.alert for item in self._incidents if item.is_open]

    def report(
        self,
        subject: Subject,
        make_alert: Callable[[], Alert | None],
        hold: float = 900,
        latest: float = 0,
        events: int = 0,
    ) -> Incident | None:
        """Says that the subject is wrong at this look. `make_alert` is called only if it has no open incident."""
        self._reported.add(subject)
        incident = self.last(*subject)
        if incident and incident.is_open:
            if incident.calm_since or latest > incident.latest or events > incident.events:
                incident.calm_since = None
                incident.latest = max(latest, incident.latest)
                incident.events = max(events, incident.events)
                self._put(incident)
        elif alert := make_alert():
            incident = Incident(subject=subject, alert=alert, hold=hold, latest=latest, events=events)
            alert.id = self._new_id(incident.subject)
            alert.opened_at = self._now
            self._incidents.append(incident)
            self._latest[subject] = incident
            self._put(incident)
        return incident

    def widen(self, incident: Incident, subjects: list[Subject], versions: list[str]) -> None:
        """Lets an open incident stand for further subjects. It then lasts for as long as any of them is reported."""
        incident.also += [subject for subject in subjects if subject != incident.subject]
        incident.alert.versions = list(dict.fromkeys([*incident.alert.versions, *versions]))
        self._latest.update(dict.fromkeys(subjects, incident))
        self._reported.update(subjects)
        self._put(incident)

    def hand_over(self, incident: Incident, subject: Subject, alert: Alert) -> None:
        """Lets another of a shared incident's subjects lead it, since what its alert says of the first is outdated."""
        versions = [version for version in incident.alert.versions if version != incident.alert.version]
        kept = {"id": incident.alert.id, "opened_at": incident.alert.opened_at, "versions": versions}
        incident.also = [other for other in incident.also if other != subject]
        incident.subject = subject
        incident.alert = alert.model_copy(update=kept)
        self._put(incident)

    def settle(self) -> None:
        """Resolves each incident that has now been calm for as long as its hold."""
        for incident in self._incidents:
            if not incident.is_open or not self._reported.isdisjoint([incident.subject, *incident.also]):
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
        self._unit_of_work.put(incident, *self._scope, incident.alert.id)
