"""`tracejury calibrate`: measure a judge's agreement with labels."""

from dataclasses import dataclass, replace
from pathlib import Path

import orjson
from rich.table import Table

from scorers.config import Criterion
from scorers.judges.calibration import Calibration, Trial, calibrate, perturb
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, stdout, with_progress
from tracejury.config import Config
from tracejury.offline.labelled import LabelledCase, read_cases, the_criterion
from tracejury.offline.scoring import Scorer
from tracejury.runtime.stored import has_store, open_store
from tracejury.store import objects

_SHOWN = 20


@dataclass(slots=True)
class CalibrationOptions:
    service: str
    criterion: str | None
    label_field: str
    probes: int
    as_json: bool


def run_calibration(files: list[Path], config: Config, folder: Path, options: CalibrationOptions) -> bool:
    """Print the calibration, record it in the store if there is one, and return whether the judge is calibrated."""
    scorer = Scorer(config)
    criterion = the_criterion(scorer.judge, options.criterion)
    name = criterion.name
    labelled = read_cases(files, options.label_field, criterion, scorer, options.service, folder)
    trained_on = set(criterion.judge.trained_on.split() if criterion.judge else ())
    cases = [case for case in labelled if case.content_hash not in trained_on]
    if used := len(labelled) - len(cases):
        stderr.print(f"{used} labels are left out, since the rubric was tuned on them.")
    if not cases:
        raise UserError(f"There are no other labels for {name}.")

    probed = {number * len(cases) // options.probes for number in range(options.probes)}
    judged = scorer.each(lambda number: _trial(scorer, criterion, cases[number], number in probed), range(len(cases)))
    trials = list(with_progress(judged, "Judging", len(cases)))
    result = calibrate(name, scorer.judge.versions[name], trials)

    if has_store(config, folder):  # Before any output, whose reader may go away.
        with open_store(config, folder) as store:
            objects.put(store, result, name, result.scorer_version)
    else:
        stderr.print(f"This is not recorded for the monitor, since there is no store in {folder}.")
    disagreements = [trial for trial in trials if trial.label != trial.verdict]
    if options.as_json:
        print(orjson.dumps(result.model_dump() | {"disagreements": disagreements}).decode())
    else:
        _show(result, disagreements)
    return result.calibrated


def _trial(scorer: Scorer, criterion: Criterion, case: LabelledCase, is_probed: bool) -> Trial:
    finding = scorer.ask(criterion, case.session).finding
    if finding.code == "judge_unavailable":  # An outage says nothing of the judge's quality.
        raise UserError(finding.rationale)
    trial = Trial(case.session.key.id, case.label, finding.status, finding.rationale, case.high_risk)
    if not is_probed:
        return trial
    repeated = scorer.ask(criterion, case.session).finding.status
    perturbed = scorer.ask(criterion, perturb(case.session)).finding.status
    return replace(trial, repeated=repeated, perturbed=perturbed)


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
