"""Alert grouping, so that a rollout in which every pod has its own version raises one alert."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from alerts.notify.alert import Alert
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.store.incidents import Subject
from tracejury.store.releases import Release

_SMALLEST_GROUP = 3  # Two versions that fail together may be two experiments, and each gets its own alert.
_ONE_ROLLOUT = 1800  # Most seconds between the first sessions of consecutive versions in one rollout.


@dataclass(slots=True, frozen=True)
class Condition:
    """An alert condition that is true of one release. The fields are the arguments of `IncidentTracker.report`."""

    release: Release
    subject: Subject
    make_alert: Callable[[], Alert]
    cause: str = ""  # Conditions are grouped only if they have the same topic and cause.
    resolve_after: float = 0  # Seconds without the condition after which its alert resolves.
    latest: float = 0
    events: int = 0

    @property
    def topic(self) -> object:
        return self.subject[0]


def report_conditions(conditions: list[Condition], overridden: Collection[str], incidents: IncidentTracker) -> None:
    """Open or refresh an incident for each condition or alert group. `overridden` has the manually decided versions."""
    subjects = {condition.subject for condition in conditions}
    for condition in conditions:
        shared = incidents.last(*condition.subject)
        if shared and shared.is_open and shared.subject not in subjects and shared.alert.version in overridden:
            incidents.hand_over(shared, condition.subject, condition.make_alert())
    for group in _groups(conditions):
        unreported = []
        for condition in group:
            if len(group) < _SMALLEST_GROUP or incidents.is_open(condition.subject):
                incidents.report(
                    condition.subject, condition.make_alert, condition.resolve_after, condition.latest, condition.events
                )
            else:
                unreported.append(condition)
        if unreported:
            _report_as_one(unreported, group, incidents)


def _groups(conditions: list[Condition]) -> list[list[Condition]]:
    """Group the conditions of one topic and cause whose releases appeared close together, with rollbacks first."""
    by_topic: dict[tuple[object, str], list[list[Condition]]] = defaultdict(list)
    for condition in sorted(conditions, key=_first_seen):
        groups = by_topic[condition.topic, condition.cause]
        if groups and _first_seen(condition) - _first_seen(groups[-1][-1]) <= _ONE_ROLLOUT:
            groups[-1].append(condition)
        else:
            groups.append([condition])
    in_order = sorted(by_topic, key=lambda topic: topic[0] != "rollback")
    return list(itertools.chain.from_iterable(by_topic[topic] for topic in in_order))


def _first_seen(condition: Condition) -> float:
    return condition.release.first_seen or 0


def _report_as_one(unreported: list[Condition], group: list[Condition], incidents: IncidentTracker) -> None:
    open_incidents = [incidents.last(*condition.subject) for condition in group if condition not in unreported]
    shared = next((incident for incident in open_incidents if incident and incident.alert.versions), None)
    versions = [condition.release.version for condition in unreported]
    if shared is None:
        first = unreported[0]

        def make_alert() -> Alert:
            return first.make_alert().model_copy(update={"versions": versions})

        shared = incidents.report(first.subject, make_alert, first.resolve_after, first.latest, first.events)
    if shared:
        incidents.widen(shared, [condition.subject for condition in unreported], versions)
