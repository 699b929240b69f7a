"""Each judge's status: its failure rates, its calibration, and its unknown, failed and pending verdicts."""

from dataclasses import dataclass

from scorers.judges.calibration import Calibration
from tracejury.monitor.metrics import calibrations
from tracejury.review.queue import queued_items, unlabelled
from tracejury.runtime.service import Service
from tracejury.store.filters import Period
from tracejury.store.judgements import judged_statuses
from tracejury.store.verdicts import RateFilter
from tracejury.web.reads.rates import ShownRate, read_rates
from tracejury.web.reads.review import read_reviewed


@dataclass(slots=True, frozen=True)
class JudgeStanding:
    criterion: str
    rates: list[ShownRate]
    calibration: Calibration | None
    unjudged_labels: int  # Labelled sessions that this version of the judge has not read.
    in_the_audit: set[str]  # The versions with an item that awaits its label.
    pending: int
    unknown: int
    errors: dict[str, int]  # By issue code.


def read_judges(running: Service, period: Period) -> list[JudgeStanding]:
    versions = running.profile(period.service).judge.versions
    rates = read_rates(running, period, RateFilter(scorer="judge"))
    statuses = judged_statuses(running.store, period, versions)
    pending = running.judging.pending_in(period.deployment)
    measured = calibrations(running.store)
    reviewed = read_reviewed(running, period.service)
    waiting = []
    if any(not rate.corrected for rate in rates):
        config = running.profile(period.service).config
        audit = queued_items(running.store, config, versions, period, running.clock(), sources=["audit"])
        waiting = unlabelled(audit, reviewed, period)
    found = []
    for name, version in versions.items():
        own = [row for row in statuses if row.criterion == name]
        standing = JudgeStanding(
            criterion=name,
            rates=[rate for rate in rates if rate.criterion == name],
            calibration=measured.get((name, version)),
            unjudged_labels=sum(
                item.criterion == name and bool(labels.agreed) and not labels.verdict
                for item, labels in reviewed.items()
            ),
            in_the_audit={item.version for item in waiting if item.criterion == name},
            pending=pending.get(name, 0),
            unknown=sum(row.sessions for row in own if row.status == "unknown"),
            errors={row.code: row.sessions for row in own if row.status == "error"},
        )
        found.append(standing)
    return found
