"""Links to example sessions for an alert."""

from dataclasses import replace

from tracejury.monitor.load import DAY, Arm, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.store.connection import Store
from tracejury.store.counts import Counted
from tracejury.store.examples import Among, failing_a_judge, failing_a_rule, with_a_bad_signal
from tracejury.store.filters import Minutes

_WANTED = 3


def last_day(deployment: Deployment, arm: Arm) -> Minutes:
    """Return the last 24 hours in which the arm had sessions."""
    served = deployment.tally(Counted.SESSIONS, arm, everyone=True)
    last = served.last if served.total else 0
    return deployment.minutes(max(arm.first, last - DAY), last)


def example_links(deployment: Deployment, metric: Metric, arm: Arm, topic: str = "") -> list[str]:
    """Return links to up to three failing sessions, from the arm's last day if that has enough."""
    recent = last_day(deployment, arm)
    among = Among(recent, arm.versions, deployment.topics.stored(topic) if topic else [])
    ids = _failing(deployment.store, among, metric)
    all_of_it = replace(recent, first=max(arm.first, deployment.first))
    if len(ids) < _WANTED and all_of_it != recent:
        ids = _failing(deployment.store, among._replace(span=all_of_it), metric)
    return [deployment.link("sessions", session_id, service=deployment.service) for session_id in ids]


def _failing(store: Store, among: Among, metric: Metric) -> list[str]:
    if metric.signal:
        return with_a_bad_signal(store, among, metric.name, metric.signal)
    if metric.family == "judge":
        return failing_a_judge(store, among, metric.name, metric.scorer_version)
    return failing_a_rule(store, among, metric.name)
