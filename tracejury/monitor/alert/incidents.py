"""Incident tracking: a condition opens one incident under a stable id, which resolves when the condition ends."""

import hashlib
from collections.abc import Callable

import orjson

from alerts.notify.alert import Alert
from tracejury.store.incidents import Incident, Subject
from tracejury.store.objects import UnitOfWork

# A scope is the set of incidents that one kind of evaluation owns. Its name is stored as the first part of their keys.
EVALUATION_SCOPE = "look"
STUDY_SCOPE = "study"
HEALTH_SCOPE = "health"
TOPICS_SCOPE = "topics"


class IncidentTracker:
    """The incidents of one scope during one evaluation. Subjects not reported before `settle` start to resolve."""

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
        """Return the latest incident on the subject, whether open or resolved."""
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
        resolve_after: float = 900,
        latest: float = 0,
        events: int = 0,
    ) -> Incident | None:
        """Record that the subject's condition is true, opening an incident with `make_alert` if none is open.

        The incident resolves once it has gone unreported for `resolve_after` seconds.
        """
        self._reported.add(subject)
        incident = self.last(*subject)
        if incident and incident.is_open:
            if incident.calm_since or latest > incident.latest or events > incident.events:
                incident.calm_since = None
                incident.latest = max(latest, incident.latest)
                incident.events = max(events, incident.events)
                self._put(incident)
        elif alert := make_alert():
            incident = Incident(subject=subject, alert=alert, hold=resolve_after, latest=latest, events=events)
            alert.id = self._new_id(incident.subject)
            alert.opened_at = self._now
            self._incidents.append(incident)
            self._latest[subject] = incident
            self._put(incident)
        return incident

    def widen(self, incident: Incident, subjects: list[Subject], versions: list[str]) -> None:
        """Add subjects to an open incident, which then lasts as long as any of them is reported."""
        incident.also += [subject for subject in subjects if subject != incident.subject]
        incident.alert.versions = list(dict.fromkeys([*incident.alert.versions, *versions]))
        self._latest.update(dict.fromkeys(subjects, incident))
        self._reported.update(subjects)
        self._put(incident)

    def hand_over(self, incident: Incident, subject: Subject, alert: Alert) -> None:
        """Make another subject the lead of a grouped incident, replacing its alert's text but keeping its id."""
        versions = [version for version in incident.alert.versions if version != incident.alert.version]
        kept = {"id": incident.alert.id, "opened_at": incident.alert.opened_at, "versions": versions}
        incident.also = [other for other in incident.also if other != subject]
        incident.subject = subject
        incident.alert = alert.model_copy(update=kept)
        self._put(incident)

    def resolve(self, subject: Subject, opened_before: float) -> None:
        """Resolve a subject's own incident at once, if it opened before a time."""
        incident = self.last(*subject)
        if incident and incident.is_open and not incident.also and incident.alert.opened_at <= opened_before:
            incident.alert.resolved_at = self._now
            self._put(incident)

    def settle(self) -> None:
        """Resolve each open incident that has gone unreported for long enough."""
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
        """Return a deterministic id, so that two monitors give one incident the same one."""
        earlier = sum(item.subject == subject for item in self._incidents)
        identity = orjson.dumps([self._scope, subject, earlier])
        return "alert_" + hashlib.sha256(identity).hexdigest()[:20]

    def _put(self, incident: Incident) -> None:
        self._unit_of_work.put(incident, *self._scope, incident.alert.id)
