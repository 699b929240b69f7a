"""`tracejury calibrate` measures a judge against labels."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import orjson
from rich.table import Table

from ingest.common.values import as_pass_or_fail
from ingest.files.chat import Conversation
from ingest.model import Session
from samplers.risk import is_high_risk
from scorers.config import Criterion
from scorers.judges.calibration import Calibration, Trial, calibrate, perturb
from scorers.judges.judge import Judge
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, stdout, with_progress
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import Scorer, session_of_conversation
from tracejury.review.export import labelled_sessions
from tracejury.runtime.stored import has_store, open_store
from tracejury.store import documents
from tracejury.store.connection import Store
from tracejury.store.labels import labels_by_item

_SHOWN = 20


@dataclass(slots=True)
class _LabelledCase:
    session: Session  # It is de-identified.
    label: str
    high_risk: bool


@dataclass(slots=True)
class CalibrationOptions:
    criterion: str | None
    label_field: str
    probes: int
    as_json: bool


def run_calibration(files: list[Path], config: Config, folder: Path, options: CalibrationOptions) -> bool:
    """Prints and records the result, and returns whether the judge is calibrated."""
    scorer = Scorer(config)
    name = _the_criterion(scorer.judge, options.criterion)
    if files:
        cases = list(_from_files(Inputs(files), name, options.label_field, scorer, config))
    else:
        with open_store(config, folder) as store:
            cases = _from_store(store, scorer.judge.criteria[name])
    if not cases:
        raise UserError(f"There are no labels for {name}.")

    probed = {number * len(cases) // options.probes for number in range(options.probes)}
    judged = scorer.each(lambda number: _trial(scorer, name, cases[number], number in probed), range(len(cases)))
    trials = list(with_progress(judged, "Judging", len(cases)))
    result = calibrate(name, scorer.judge.versions[name], trials)

    disagreements = [trial for trial in trials if trial.label != trial.verdict]
    if options.as_json:
        print(orjson.dumps(result.model_dump() | {"disagreements": disagreements}).decode())
    else:
        _show(result, disagreements)
    if has_store(config, folder):
        with open_store(config, folder) as store:
            documents.put(store, result, name, result.scorer_version)
    else:
        stderr.print(f"This is not recorded for the monitor, since there is no store in {folder}.")
    return result.calibrated


def _the_criterion(judge: Judge, wanted: str | None) -> str:
    names = [name for name in judge.versions if wanted in (None, name)]
    if len(names) != 1:
        judged = ", ".join(judge.versions) or "none; set `judge`, and a criterion with a `judge`"
        raise UserError(f"Name one judged criterion with --criterion. The config has: {judged}.")
    return names[0]


def _trial(scorer: Scorer, criterion: str, case: _LabelledCase, is_probed: bool) -> Trial:
    finding = scorer.ask(criterion, case.session).finding
    if finding.code == "judge_unavailable":  # That says nothing of its quality, and must not be recorded.
        raise UserError(finding.rationale)
    trial = Trial(case.session.key.id, case.label, finding.status, finding.rationale, case.high_risk)
    if not is_probed:
        return trial
    repeated = scorer.ask(criterion, case.session).finding.status
    perturbed = scorer.ask(criterion, perturb(case.session)).finding.status
    return replace(trial, repeated=repeated, perturbed=perturbed)


def _from_files(inputs: Inputs, name: str, label_field: str, scorer: Scorer, config: Config) -> Iterator[_LabelledCase]:
    risky_tools = set(config.sampling.high_risk.tools)
    for where, item in inputs:
        extra = (item.model_extra or {}) if isinstance(item, Conversation) else {}
        if extra.get("criterion", name) != name:
            continue
        passed = as_pass_or_fail(extra.get(label_field))
        if not isinstance(item, Conversation) or passed is None:
            inputs.report(
                where, f"expected a conversation whose `{label_field}` is pass or fail, true or false, 1 or 0"
            )
            continue
        session = scorer.masked(session_of_conversation(item), []).session
        high_risk = bool(extra.get("high_risk")) or any(step.name in risky_tools for step in session.steps)
        yield _LabelledCase(session, "pass" if passed else "fail", high_risk)
    inputs.raise_if_bad()


def _from_store(store: Store, criterion: Criterion) -> list[_LabelledCase]:
    labels = {item: rows for item, rows in labels_by_item(store).items() if item.criterion == criterion.name}
    return [
        _LabelledCase(item.transcript.session(), item.label, is_high_risk(item.session.reasons))
        for item in labelled_sessions(store, labels, [criterion], time.time())
    ]


def _show(result: Calibration, disagreements: list[Trial]) -> None:
    outcome = "calibrated" if result.calibrated else "NOT calibrated: " + "; ".join(result.shortfalls)
    stdout.print(f"{result.criterion}, judge version {result.scorer_version}: {outcome}")
    stdout.print(
        f"Agreement {result.agreement:.1%} ({result.low:.1%} to {result.high:.1%}) on {result.labels} labels; κ"
        f" {result.kappa:.2f}"
    )
    table = Table("", "judge: pass", "judge: fail", "judge: undecided")
    for label, row in result.confusion.items():
        table.add_row(f"label: {label}", *map(str, row.values()))
    stdout.print(table, soft_wrap=False)
    stdout.print(f"Failures missed: {result.missed}; among high-risk cases: {result.missed_high_risk}")
    stdout.print(f"Changed when asked again: {result.changed_on_repeat}")
    stdout.print(f"Flipped by padding and formatting: {result.flipped_by_formatting}")
    for trial in disagreements[:_SHOWN]:
        stdout.print(f"  {trial.id}: labelled {trial.label}, judged {trial.verdict}. {trial.rationale}")
    if len(disagreements) > _SHOWN:
        stdout.print(f"  and {len(disagreements) - _SHOWN} more, which --json lists")
