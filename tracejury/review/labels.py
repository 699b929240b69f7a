"""Gives what reviewers' labels say of each other and of the judges."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from alerts.stats.rates import Rate, corrected_rate, wilson
from scorers.judges.calibration import kappa
from tracejury.store.labels import LabelRow, LabelsByItem

_LEAST_LABELS = 5  # The audit needs this many among the judge's fails, and as many among its passes.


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


def agreed_label(labels: list[LabelRow], rubric_version: str) -> str | None:
    """Where reviewers disagree a judge cannot be wrong, and a label for another rubric answers another question."""
    given = {row.label for row in _sure(labels, rubric_version)}
    return given.pop() if len(given) == 1 else None


def agreements(labels: LabelsByItem) -> list[Agreement]:
    pairs: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for item, rows in labels.items():
        sure = _sure(rows, rows[-1].rubric_version)
        if len(sure) > 1:
            pairs[item.criterion, "two reviewers"].append((sure[0].label, sure[1].label))
        if sure:
            pairs[item.criterion, "reviewer and scorer"].append((sure[0].label, sure[0].verdict))
    found = []
    for (criterion, between), answers in sorted(pairs.items()):
        alike = sum(one == other for one, other in answers)
        found.append(Agreement(criterion, between, len(answers), alike / len(answers), kappa(answers)))
    return found


def corrected_by_audit(judged: Rate, audited: list[list[LabelRow]]) -> CorrectedRate | None:
    """`audited` has the audit's labels, item by item, of the version and the period that `judged` is for."""
    fail_shares: dict[str, list[float]] = {"fail": [], "pass": []}  # They are kept by the judge's verdict.
    for rows in audited:
        says_fail = [row.label == "fail" for row in rows if row.label != "unsure"]
        if says_fail and rows[0].verdict in fail_shares:
            fail_shares[rows[0].verdict].append(fmean(says_fail))
    fails = fail_shares["fail"]
    passes = fail_shares["pass"]
    if min(len(fails), len(passes)) < _LEAST_LABELS:
        return None
    rate = corrected_rate(judged, wilson(sum(fails), len(fails)), wilson(sum(passes), len(passes)))
    return CorrectedRate(rate, len(fails) + len(passes))


def _sure(labels: list[LabelRow], rubric_version: str) -> list[LabelRow]:
    return [row for row in labels if row.label != "unsure" and row.rubric_version == rubric_version]
