"""How far a judge can be trusted: its verdicts against labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson
from pydantic import BaseModel

from alerts.stats.rates import wilson
from ingest.common.values import parse
from ingest.formats.catalog import CALIBRATION
from ingest.formats.document import Document
from ingest.model import Session

MIN_LABELS, MIN_AGREEMENT, MIN_KAPPA = 50, 0.85, 0.6


@dataclass(slots=True, frozen=True)
class Trial:
    id: str
    label: str  # pass or fail
    verdict: str
    rationale: str = ""
    high_risk: bool = False
    repeated: str | None = None  # the verdict when asked again
    perturbed: str | None = None  # and when only padding and formatting differ


class Share(BaseModel):
    count: int
    of: int

    def __str__(self) -> str:
        return f"{self.count} of {self.of}" + (f" ({self.count / self.of:.0%})" if self.of else "")


class Calibration(Document):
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
    confusion: dict[str, dict[str, int]]  # by label, then by verdict
    missed: Share
    missed_high_risk: Share
    changed_on_repeat: Share
    flipped_by_formatting: Share


def kappa(pairs: Sequence[tuple[str, str]]) -> float:
    """Cohen's. With one class only, agreement proves nothing, and it is 0."""
    first, second = zip(*pairs, strict=True)
    chance = sum(first.count(value) * second.count(value) for value in set(first)) / len(pairs) ** 2
    observed = sum(a == b for a, b in pairs) / len(pairs)
    return (observed - chance) / (1 - chance) if chance < 1 else 0.0


def calibrate(criterion: str, scorer_version: str, trials: Sequence[Trial]) -> Calibration:
    """A case that the judge did not decide counts as a disagreement, or it could pass by answering only easy ones."""
    agreed = sum(trial.label == trial.verdict for trial in trials)
    score = kappa([(trial.label, trial.verdict) for trial in trials])
    failures = [trial for trial in trials if trial.label == "fail"]
    checks = {
        f"fewer than {MIN_LABELS} labels": len(trials) >= MIN_LABELS,
        "the labels are all of one class": 0 < len(failures) < len(trials),
        f"agreement is under {MIN_AGREEMENT:.0%}": agreed / len(trials) >= MIN_AGREEMENT,
        f"κ is under {MIN_KAPPA}": score >= MIN_KAPPA,
    }

    def share(hits: list[bool]) -> Share:
        return Share(count=sum(hits), of=len(hits))

    def row(label: str) -> dict[str, int]:
        verdicts = [t.verdict if t.verdict in ("pass", "fail") else "undecided" for t in trials if t.label == label]
        return {verdict: verdicts.count(verdict) for verdict in ("pass", "fail", "undecided")}

    agreement = wilson(agreed, len(trials))
    return Calibration(
        criterion=criterion,
        scorer_version=scorer_version,
        calibrated=all(checks.values()),
        shortfalls=[shortfall for shortfall, met in checks.items() if not met],
        labels=len(trials),
        agreement=agreement.rate,
        low=agreement.low,
        high=agreement.high,
        kappa=score,
        confusion={label: row(label) for label in ("pass", "fail")},
        missed=share([trial.verdict != "fail" for trial in failures]),
        missed_high_risk=share([trial.verdict != "fail" for trial in failures if trial.high_risk]),
        changed_on_repeat=share([trial.repeated != trial.verdict for trial in trials if trial.repeated]),
        flipped_by_formatting=share([trial.perturbed != trial.verdict for trial in trials if trial.perturbed]),
    )


def perturb(session: Session) -> Session:
    """The same session with polite padding on its replies, looser lines, and its results' keys in reverse."""
    steps = []
    for step in session.steps:
        text, (value, cut) = step.text, parse(step.text)
        if step.kind == "assistant" and text and isinstance(value, str):
            text = "Certainly.\n\n" + text.replace("**", "").replace(". ", ".\n") + "\n\nThank you kindly."
        elif step.kind == "tool" and isinstance(value, dict) and not cut:
            text = orjson.dumps(dict(reversed(value.items()))).decode()
        steps.append(replace(step, text=text))
    return replace(session, steps=steps)
