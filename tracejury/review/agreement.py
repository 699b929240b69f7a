"""Inter-rater agreement, and judges' failure rates corrected by reviewers' labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from alerts.stats.rates import Rate, corrected_rate, wilson
from scorers.judges.calibration import kappa
from tracejury.review.labels import Reviewed

_DECIDED = ("pass", "fail")
LEAST_LABELS = 5  # Minimum audit labels among the judge's fails, and again among its passes.


@dataclass(slots=True, frozen=True)
class Agreement:
    criterion: str
    between: str
    items: int
    agreement: float
    kappa: float


class CorrectedRate(NamedTuple):
    rate: Rate
    labels: int


Stratum = tuple[str, str]  # A scorer version and its verdict.


class Audited(NamedTuple):
    item: Reviewed
    lot: float  # Its place in the audit's random order, uniform between 0 and 1.


class _Drawn(NamedTuple):
    item: Reviewed
    weight: float


def agreements(items: Iterable[Reviewed]) -> list[Agreement]:
    """Return Cohen's kappa for each criterion: between two reviewers, and between a reviewer and the current scorer."""
    pairs: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for item in items:
        sure = item.sure
        if len(sure) > 1:
            pairs[item.first.criterion, "two reviewers"].append((sure[0].label, sure[1].label))
        if sure and item.verdict in _DECIDED:
            pairs[item.first.criterion, "reviewer and scorer"].append((sure[0].label, item.verdict))
    found = []
    for (criterion, between), answers in sorted(pairs.items()):
        alike = sum(one == other for one, other in answers)
        found.append(Agreement(criterion, between, len(answers), alike / len(answers), kappa(answers)))
    return found


def corrected_by_audit(judged: Rate, audited: Sequence[Audited]) -> CorrectedRate | None:
    """Correct the current judge's failure rate by the audit's labels. Return None if there are too few.

    Each label is weighted by the inverse of its probability of being drawn.
    """
    drawn = [_Drawn(item, 1 / probability) for item, probability in _with_probabilities(audited) if item.sure]
    fails, passes = ([one for one in drawn if one.item.verdict == verdict] for verdict in ("fail", "pass"))
    if (judged.rate > 0 and len(fails) < LEAST_LABELS) or (judged.rate < 1 and len(passes) < LEAST_LABELS):
        return None
    return CorrectedRate(corrected_rate(judged, _fail_share(fails), _fail_share(passes)), len(fails) + len(passes))


def _with_probabilities(audited: Sequence[Audited]) -> Iterator[tuple[Reviewed, float]]:
    """Yield each item with its probability of being drawn.

    Each stratum is labelled in the order of its lots. An item is therefore drawn if its lot is within the reach of any
    of its strata, at any time after it arrived. Earlier labels say nothing of that, since it was not yet there.
    """
    labels = [(label, item, lot) for item, lot in audited if (label := item.drawn)]
    reached: dict[Stratum, float] = defaultdict(float)
    latest_first = sorted(labels, key=lambda entry: (entry[0].drawn_at, entry[2]), reverse=True)
    for label, item, lot in latest_first:
        stratum = label.scorer_version, label.verdict
        reached[stratum] = max(lot, reached[stratum])
        yield item, max(reached[own] for own in (stratum, *item.verdicts.items()))


def _fail_share(drawn: list[_Drawn]) -> Rate:
    if not drawn:
        return Rate(0.5, 0, 1)
    weights = [one.weight for one in drawn]
    share = fmean([fmean(row.label == "fail" for row in one.item.sure) for one in drawn], weights)
    size = sum(weights) ** 2 / sum(weight**2 for weight in weights)
    return wilson(min(1.0, share) * size, size)
