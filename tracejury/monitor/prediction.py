"""Predictive validity: whether failing a criterion goes with bad signals, across sessions and across releases."""

import itertools
from collections import defaultdict
from typing import Literal

import numpy as np
from pydantic import BaseModel

from alerts.evidence import Comparison
from alerts.notify.wording import event_text
from alerts.stats.counts import Counts
from alerts.stats.rates import risk_ratio
from ingest.formats.catalog import PREDICTIONS
from ingest.formats.stored_object import StoredObject
from tracejury.monitor.load import WEEK, Deployment
from tracejury.monitor.metrics import Metric
from tracejury.store.associations import AssociationCell, association_cells
from tracejury.store.filters import Minutes
from tracejury.store.releases import Release

_LEAST_GROUP = 10
_WEAK = 1.5  # Risk ratio below which an association is negligible.
_LEAST_RELEASES = 5


class Association(BaseModel):
    criterion: str
    signal: str
    ratio: float
    low: float
    high: float
    when_failed: float
    when_passed: float
    sessions: int

    def __str__(self) -> str:
        ratio, low, high = map(_factor_text, (self.ratio, self.low, self.high))
        return (
            f"When {self.criterion} fails, {event_text(self.signal, 'signal')} {ratio} times as often"
            f" ({low} to {high}):"
            f" {self.when_failed:.0%} against {self.when_passed:.0%}."
        )


class Standing(BaseModel):
    criterion: str
    status: Literal["predicts", "predicts_nothing", "stopped_predicting", "too_few"]
    text: str


class Move(BaseModel):
    """One release's change in offline pass rate, and in the share of good values of an online signal."""

    version: str
    offline: float
    online: float


class AcrossReleases(BaseModel):
    criterion: str
    signal: str
    moves: list[Move]
    agreed: int
    correlation: float | None
    predicts_nothing: bool


class Predictions(StoredObject):
    stored_as = PREDICTIONS

    criteria: list[Standing] = []
    associations: list[Association] = []
    releases: list[AcrossReleases] = []


def study(deployment: Deployment, metrics: list[Metric]) -> Predictions:
    """Measure associations over the last week, and against the three weeks before to find those that have vanished."""
    last = deployment.last
    now = _associations(deployment, metrics, deployment.minutes(last - WEEK, last))
    before = _associations(deployment, metrics, deployment.minutes(last - 4 * WEEK, last - WEEK - 1)) if now else []
    standings = [_standing(metric.name, now, before) for metric in metrics if metric.is_criterion]
    releases = deployment.unit_of_work.every(Release, *deployment.key)
    return Predictions(criteria=standings, associations=now, releases=_across(releases))


def _factor_text(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.1f}"


def _associations(deployment: Deployment, metrics: list[Metric], span: Minutes) -> list[Association]:
    if deployment.sessions(deployment.every_version).total < 2 * _LEAST_GROUP:
        return []
    # `errors` is the rules' own evidence under another name.
    signals = {metric.name: metric.signal for metric in metrics if metric.signal and metric.name != "errors"}
    scorer_versions = {metric.name: metric.scorer_version for metric in metrics if metric.is_criterion}
    cells_by_pair = defaultdict(list)
    for cell in association_cells(deployment.store, span, scorer_versions, signals):
        cells_by_pair[cell.criterion, cell.signal].append(cell)

    found = []
    for (criterion, signal), cells in sorted(cells_by_pair.items()):
        failed = _signal_counts([cell for cell in cells if cell.failing])
        passed = _signal_counts([cell for cell in cells if not cell.failing])
        if min(failed.total, passed.total) < _LEAST_GROUP or not any(cell.bad for cell in cells):
            continue
        ratio = risk_ratio(failed, passed)
        association = Association(
            criterion=criterion,
            signal=signal,
            ratio=ratio.rate,
            low=ratio.low,
            high=ratio.high,
            when_failed=failed.rate,
            when_passed=passed.rate,
            sessions=failed.total + passed.total,
        )
        found.append(association)
    return found


def _signal_counts(cells: list[AssociationCell]) -> Counts:
    return Counts.of(
        minute=np.zeros(len(cells)),
        units=[cell.sessions for cell in cells],
        failed=[cell.bad for cell in cells],
        probability=[cell.inclusion_probability for cell in cells],
    )


def _standing(criterion: str, now: list[Association], before: list[Association]) -> Standing:
    own = {item.signal: item for item in now if item.criterion == criterion}
    if strong := [item for item in own.values() if item.low > 1 and item.high >= _WEAK]:
        return Standing(criterion=criterion, status="predicts", text=str(max(strong, key=lambda item: item.low)))
    for old in before:
        if old.criterion == criterion and old.low > 1 and old.signal in own and own[old.signal].high < old.low:
            text = f"{own[old.signal]} Until a week ago it was {old.ratio:.1f} times."
            return Standing(criterion=criterion, status="stopped_predicting", text=text)
    if weak := [signal for signal, item in own.items() if item.high < _WEAK]:
        text = (
            f"Failing {criterion} goes with no signal. For {', '.join(weak)}, even {_WEAK} times as often is ruled out."
        )
        return Standing(criterion=criterion, status="predicts_nothing", text=text)
    return Standing(criterion=criterion, status="too_few", text="Too few sessions both fail it and have a signal.")


def _across(releases: list[Release]) -> list[AcrossReleases]:
    moves_by_pair = defaultdict(list)
    for release in sorted(releases, key=lambda release: release.first_seen or 0):
        signals = [item for item in release.metrics if _is_a_known_signal(item)]
        for score, signal in itertools.product(release.offline, signals):
            move = Move(
                version=release.version,
                offline=score.own.rate - score.baseline.rate,
                online=signal.baseline.rate - signal.own.rate,
            )
            moves_by_pair[score.criterion, signal.metric].append(move)
    found = []
    for (criterion, signal_name), moves in moves_by_pair.items():
        if any(move.online for move in moves):
            found.append(_correlate(criterion, signal_name, moves))
    return found


def _is_a_known_signal(item: Comparison) -> bool:
    return item.family in ("experience", "business") and min(item.own.scored, item.baseline.scored) >= _LEAST_GROUP


def _correlate(criterion: str, signal: str, moves: list[Move]) -> AcrossReleases:
    offline = np.array([move.offline for move in moves])
    online = np.array([move.online for move in moves])
    correlation = None
    if len(moves) >= _LEAST_RELEASES and offline.std() > 0 and online.std() > 0:
        correlation = float(np.corrcoef(offline, online)[0, 1])
    return AcrossReleases(
        criterion=criterion,
        signal=signal,
        moves=moves,
        agreed=int((offline * online > 0).sum()),
        correlation=correlation,
        predicts_nothing=correlation is not None and correlation <= 0,
    )
