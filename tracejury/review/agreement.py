"""Inter-rater agreement, and judges' failure rates corrected by reviewers' labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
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
    lot: int  # Its place in the audit's random order.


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


def corrected_by_audit(
    judged: Rate, audited: Sequence[Audited], populations: Mapping[Stratum, float]
) -> CorrectedRate | None:
    """Correct the current judge's failure rate by the audit's labels. Return None if there are too few.

    `populations` has the number of sessions to which each judge version gave each verdict. Each label is weighted by
    the inverse of its probability of being drawn.
    """
    probabilities = _sampled_shares(audited, populations)
    drawn = []
    for item, _ in audited:
        # All judge versions draw in one random order, so an item is drawn if any of its strata reaches it.
        probability = max((probabilities.get(stratum, 0.0) for stratum in item.verdicts.items()), default=0.0)
        if probability and item.sure:
            drawn.append(_Drawn(item, 1 / probability))
    fails, passes = ([one for one in drawn if one.item.verdict == verdict] for verdict in ("fail", "pass"))
    if (judged.rate > 0 and len(fails) < LEAST_LABELS) or (judged.rate < 1 and len(passes) < LEAST_LABELS):
        return None
    return CorrectedRate(corrected_rate(judged, _fail_share(fails), _fail_share(passes)), len(fails) + len(passes))


def _sampled_shares(audited: Sequence[Audited], populations: Mapping[Stratum, float]) -> dict[Stratum, float]:
    """Return the share of each stratum that its audit has labelled, which is all of it up to the last lot drawn."""
    reached: dict[Stratum, int] = {}
    for item, lot in audited:
        if label := item.drawn:
            stratum = label.scorer_version, label.verdict
            reached[stratum] = max(lot, reached.get(stratum, 0))
    counts = Counter(own for item, lot in audited for own in item.verdicts.items() if lot <= reached.get(own, -1))
    return {stratum: count / populations[stratum] for stratum, count in counts.items() if populations.get(stratum)}


def _fail_share(drawn: list[_Drawn]) -> Rate:
    if not drawn:
        return Rate(0.5, 0, 1)
    weights = [one.weight for one in drawn]
    share = fmean([fmean(row.label == "fail" for row in one.item.sure) for one in drawn], weights)
    size = sum(weights) ** 2 / sum(weight**2 for weight in weights)
    return wilson(min(1.0, share) * size, size)
