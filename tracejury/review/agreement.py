"""Inter-rater agreement, and judges' failure rates corrected by reviewers' labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from alerts.stats.rates import Rate, corrected_rate, wilson
from scorers.judges.calibration import kappa
from tracejury.review.labels import Reviewed

_DECIDED = ("pass", "fail")
_LEAST_LABELS = 5  # Minimum audit labels among the judge's fails, and again among its passes.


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


def corrected_by_audit(judged: Rate, audited: list[Reviewed], fail_rates: Mapping[str, float]) -> CorrectedRate | None:
    """Correct the current judge's failure rate by the audit's labels. Return None if there are too few.

    Earlier judge versions may have drawn part of the audit sample. `fail_rates` has the failure rate of each.
    """
    drawn = _weighted([item for item in audited if item.sure and item.first.verdict in _DECIDED], fail_rates)
    fails, passes = ([one for one in drawn if one.item.verdict == verdict] for verdict in ("fail", "pass"))
    if (judged.rate > 0 and len(fails) < _LEAST_LABELS) or (judged.rate < 1 and len(passes) < _LEAST_LABELS):
        return None
    return CorrectedRate(corrected_rate(judged, _fail_share(fails), _fail_share(passes)), len(fails) + len(passes))


def _weighted(audited: list[Reviewed], fail_rates: Mapping[str, float]) -> list[_Drawn]:
    """Weight the audit sample, which oversamples a judge's fails, back to the population."""
    drawn = []
    for scorer_version, fail_rate in fail_rates.items():
        own = [item for item in audited if item.first.scorer_version == scorer_version]
        counts = Counter(item.first.verdict for item in own)
        shares = {"fail": fail_rate, "pass": 1 - fail_rate}
        if all(counts[verdict] or not share for verdict, share in shares.items()):
            drawn += [_Drawn(item, shares[item.first.verdict] * len(own) / counts[item.first.verdict]) for item in own]
    return [one for one in drawn if one.weight]


def _fail_share(drawn: list[_Drawn]) -> Rate:
    if not drawn:
        return Rate(0.5, 0, 1)
    weights = [one.weight for one in drawn]
    share = fmean([fmean(row.label == "fail" for row in one.item.sure) for one in drawn], weights)
    size = sum(weights) ** 2 / sum(weight**2 for weight in weights)
    return wilson(min(1.0, share) * size, size)
