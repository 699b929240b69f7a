"""Each judge's status: its failure rates, its calibration, and its unknown, failed and pending verdicts."""

from dataclasses import dataclass

from scorers.judges.calibration import Calibration
from tracejury.runtime.service import Service
from tracejury.store import objects
from tracejury.store.filters import Period
from tracejury.store.judgements import judged_statuses
from tracejury.store.verdicts import RateFilter
from tracejury.web.reads.rates import ShownRate, read_rates


@dataclass(slots=True, frozen=True)
class JudgeStanding:
    criterion: str
    rates: list[ShownRate]
    calibration: Calibration | None
    pending: int
    unknown: int
    errors: dict[str, int]  # By issue code.


def read_judges(running: Service, period: Period) -> list[JudgeStanding]:
    versions = running.profile(period.service).judge.versions
    rates = read_rates(running, period, RateFilter(scorer="judge"))
    statuses = judged_statuses(running.store, period, versions)
    pending = running.judging.pending_in(period.deployment)
    found = []
    for name, version in versions.items():
        own = [row for row in statuses if row.criterion == name]
        standing = JudgeStanding(
            criterion=name,
            rates=[rate for rate in rates if rate.criterion == name],
            calibration=objects.get(running.store, Calibration, name, version),
            pending=pending.get(name, 0),
            unknown=sum(row.sessions for row in own if row.status == "unknown"),
            errors={row.code: row.sessions for row in own if row.status == "error"},
        )
        found.append(standing)
    return found
