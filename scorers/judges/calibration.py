"""Calibration of a judge: agreement of its verdicts with labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson
from pydantic import BaseModel

from alerts.stats.rates import Rate, wilson
from ingest.common.values import parse
from ingest.formats.catalog import CALIBRATION
from ingest.formats.stored_object import StoredObject
from ingest.model import Session

MIN_LABELS = 50
MIN_AGREEMENT = 0.85
MIN_KAPPA = 0.6


@dataclass(slots=True, frozen=True)
class Trial:
    """One labelled case, with the judge's verdict on it."""

    id: str
    label: str  # "pass" or "fail".
    verdict: str
    rationale: str = ""
    high_risk: bool = False
    repeated: str | None = None  # Verdict on an identical second request.
    perturbed: str | None = None  # Verdict after changing only padding and formatting.


class Share(BaseModel):
    count: int
    of: int

    def __str__(self) -> str:
        text = f"{self.count} of {self.of}"
        return f"{text} ({self.count / self.of:.0%})" if self.of else text


class Calibration(StoredObject):
    stored_as = CALIBRATION

    criterion: str
    scorer_version: str
    calibrated: bool
    shortfalls: list[str]
    labels: int
    agreement: float
    low: float
    high: float
    kappa: float
    confusion: dict[str, dict[str, int]]  # Counts by label, then by verdict.
    missed: Share
    missed_high_risk: Share
    changed_on_repeat: Share
    flipped_by_formatting: Share


def kappa(pairs: Sequence[tuple[str, str]]) -> float:
    """Return Cohen's κ for two raters' answers, or 0 if both always give the same class."""
    first, second = zip(*pairs, strict=True)
    chance = sum(first.count(value) * second.count(value) for value in set(first)) / len(pairs) ** 2
    observed = sum(one == other for one, other in pairs) / len(pairs)
    return (observed - chance) / (1 - chance) if chance < 1 else 0.0


def calibrate(criterion: str, scorer_version: str, trials: Sequence[Trial]) -> Calibration:
    """Measure agreement with the labels, and check it against the calibration thresholds.

    An undecided case counts as a disagreement, so that a judge cannot pass by answering only the easy ones.
    """
    agreed = sum(trial.label == trial.verdict for trial in trials)
    kappa_value = kappa([(trial.label, trial.verdict) for trial in trials]) if trials else 0.0
    failures = [trial for trial in trials if trial.label == "fail"]
    checks = {
        f"fewer than {MIN_LABELS} labels": len(trials) >= MIN_LABELS,
        "the labels are all of one class": 0 < len(failures) < len(trials),
        f"agreement is under {MIN_AGREEMENT:.0%}": agreed / max(1, len(trials)) >= MIN_AGREEMENT,
        f"κ is under {MIN_KAPPA}": kappa_value >= MIN_KAPPA,
    }
    agreement = wilson(agreed, len(trials)) if trials else Rate(0, 0, 1)
    return Calibration(
        criterion=criterion,
        scorer_version=scorer_version,
        calibrated=all(checks.values()),
        shortfalls=[shortfall for shortfall, met in checks.items() if not met],
        labels=len(trials),
        agreement=agreement.rate,
        low=agreement.low,
        high=agreement.high,
        kappa=kappa_value,
        confusion={label: _confusion_row(label, trials) for label in ("pass", "fail")},
        missed=_share([trial.verdict != "fail" for trial in failures]),
        missed_high_risk=_share([trial.verdict != "fail" for trial in failures if trial.high_risk]),
        changed_on_repeat=_share([trial.repeated != trial.verdict for trial in trials if trial.repeated]),
        flipped_by_formatting=_share([trial.perturbed != trial.verdict for trial in trials if trial.perturbed]),
    )


def _share(hits: list[bool]) -> Share:
    return Share(count=sum(hits), of=len(hits))


def _confusion_row(label: str, trials: Sequence[Trial]) -> dict[str, int]:
    verdicts = [trial.verdict for trial in trials if trial.label == label]
    passed = verdicts.count("pass")
    failed = verdicts.count("fail")
    return {"pass": passed, "fail": failed, "undecided": len(verdicts) - passed - failed}


def perturb(session: Session) -> Session:
    """Return the session with the same meaning in another form: padded, reflowed replies and reversed JSON keys."""
    steps = []
    for step in session.steps:
        text = step.text
        value, cut = parse(text)
        if step.kind == "assistant" and text and isinstance(value, str):
            text = "Certainly.\n\n" + text.replace("**", "").replace(". ", ".\n") + "\n\nThank you kindly."
        elif step.kind == "tool" and isinstance(value, dict) and not cut:
            text = orjson.dumps(dict(reversed(value.items()))).decode()
        steps.append(replace(step, text=text))
    return replace(session, steps=steps)
