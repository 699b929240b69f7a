"""Keeps one release from sending an alert for each of its versions, where every pod has a version of its own."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from alerts.notify.alert import Alert
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.store.incidents import Subject
from tracejury.store.releases import Release

_CROWD = 3  # Two versions that go wrong together may be two experiments, and each gets its own alert.
_ONE_ROLLOUT = 1800  # The versions of one rollout appear within this many seconds of another.


@dataclass(slots=True, frozen=True)
class Condition:
    """This is what one look found wrong with one release, in the terms of `IncidentTracker.report`."""

    release: Release
    subject: Subject
    make_alert: Callable[[], Alert]
    cause: str = ""  # Troubles share an alert only if they have the same topic and cause.
    calm_for: float = 0  # Its alert is resolved after so many seconds without it.
    latest: float = 0
    events: int = 0

    @property
    def topic(self) -> object:
        return self.subject[0]


def report_conditions(troubles: list[Condition], overridden: Collection[str], incidents: IncidentTracker) -> None:
    """`overridden` has the versions whose decision a person has made."""
    subjects = {trouble.subject for trouble in troubles}
    for trouble in troubles:
        shared = incidents.last(*trouble.subject)
        if shared and shared.is_open and shared.subject not in subjects and shared.alert.version in overridden:
            incidents.hand_over(shared, trouble.subject, trouble.make_alert())
    for crowd in _crowds(troubles):
        untold = []
        for trouble in crowd:
            if len(crowd) < _CROWD or incidents.is_open(trouble.subject):
                incidents.report(trouble.subject, trouble.make_alert, trouble.calm_for, trouble.latest, trouble.events)
            else:
                untold.append(trouble)
        if untold:
            _report_as_one(untold, crowd, incidents)


def _crowds(troubles: list[Condition]) -> list[list[Condition]]:
    """Groups the troubles of one topic and cause whose releases appeared close together. Rollbacks come first."""
    by_topic: dict[tuple[object, str], list[list[Condition]]] = defaultdict(list)
    for trouble in sorted(troubles, key=_first_seen):
        crowds = by_topic[trouble.topic, trouble.cause]
        if crowds and _first_seen(trouble) - _first_seen(crowds[-1][-1]) <= _ONE_ROLLOUT:
            crowds[-1].append(trouble)
        else:
            crowds.append([trouble])
    in_order = sorted(by_topic, key=lambda topic: topic[0] != "rollback")
    return list(itertools.chain.from_iterable(by_topic[topic] for topic in in_order))


def _first_seen(trouble: Condition) -> float:
    return trouble.release.first_seen or 0


def _report_as_one(untold: list[Condition], crowd: list[Condition], incidents: IncidentTracker) -> None:
    open_incidents = [incidents.last(*trouble.subject) for trouble in crowd if trouble not in untold]
    shared = next((incident for incident in open_incidents if incident and incident.alert.versions), None)
    versions = [trouble.release.version for trouble in untold]
    if shared is None:
        first = untold[0]

        def make_alert() -> Alert:
            return first.make_alert().model_copy(update={"versions": versions})

        shared = incidents.report(first.subject, make_alert, first.calm_for, first.latest, first.events)
    if shared:
        incidents.widen(shared, [trouble.subject for trouble in untold], versions)
