"""Keeps one release from sending an alert for each of its versions, where every pod has a version of its own."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from alerts.notify.alert import Alert
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.store.incidents import Subject
from tracejury.store.releases import Release

_CROWD = 3  # Two versions that go wrong together may be two experiments, and each gets its own alert.
_ONE_ROLLOUT = 1800  # The versions of one rollout appear within this many seconds of another.


@dataclass(slots=True, frozen=True)
class Trouble:
    """This is what one look found wrong with one release, in the terms of `IncidentTracker.report`."""

    release: Release
    subject: Subject
    make_alert: Callable[[], Alert]
    hold: float = 0
    latest: float = 0
    events: int = 0


def report_troubles(troubles: list[Trouble], incidents: IncidentTracker) -> None:
    for crowd in _crowds(troubles):
        untold = []
        for trouble in crowd:
            if len(crowd) < _CROWD or incidents.is_open(trouble.subject):
                incidents.report(trouble.subject, trouble.make_alert, trouble.hold, trouble.latest, trouble.events)
            else:
                untold.append(trouble)
        if untold:
            _report_as_one(untold, crowd, incidents)


def _crowds(troubles: list[Trouble]) -> list[list[Trouble]]:
    """Groups the troubles of one topic whose releases appeared one shortly after another. Rollbacks come first."""
    by_topic: dict[object, list[list[Trouble]]] = defaultdict(list)
    for trouble in sorted(troubles, key=_first_seen):
        crowds = by_topic[trouble.subject[0]]
        if crowds and _first_seen(trouble) - _first_seen(crowds[-1][-1]) <= _ONE_ROLLOUT:
            crowds[-1].append(trouble)
        else:
            crowds.append([trouble])
    in_order = sorted(by_topic, key=lambda topic: topic != "rollback")
    return list(itertools.chain.from_iterable(by_topic[topic] for topic in in_order))


def _first_seen(trouble: Trouble) -> float:
    return trouble.release.first_seen or 0


def _report_as_one(untold: list[Trouble], crowd: list[Trouble], incidents: IncidentTracker) -> None:
    open_incidents = [incidents.last(*trouble.subject) for trouble in crowd if trouble not in untold]
    shared = next((incident for incident in open_incidents if incident and incident.alert.versions), None)
    versions = [trouble.release.version for trouble in untold]
    if shared is None:
        first = untold[0]

        def make_alert() -> Alert:
            return first.make_alert().model_copy(update={"versions": versions})

        shared = incidents.report(first.subject, make_alert, first.hold, first.latest, first.events)
    if shared:
        incidents.widen(shared, [trouble.subject for trouble in untold], versions)
