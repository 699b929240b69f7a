"""Labelled cases for `calibrate` and `tune`, read from files or from the store."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ingest.common.config import is_named
from ingest.common.values import as_pass_or_fail
from ingest.files.chat import Conversation
from ingest.model import Session
from samplers.names import with_own_names
from samplers.risk import is_high_risk
from scorers.config import Criterion
from scorers.judges.judge import Judge
from scorers.versions import label_version
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import Scorer, session_of_conversation
from tracejury.review.calibration import content_hash
from tracejury.review.export import labelled_sessions
from tracejury.review.labels import reviewed_items
from tracejury.runtime.data_folder import stored_hasher
from tracejury.runtime.stored import open_store


@dataclass(slots=True)
class LabelledCase:
    session: Session  # De-identified.
    label: str
    high_risk: bool

    @property
    def content_hash(self) -> str:
        return content_hash(self.session.steps)


def the_criterion(judge: Judge, wanted: str | None) -> Criterion:
    names = [name for name in judge.versions if wanted in (None, name)]
    if len(names) != 1:
        judged = ", ".join(judge.versions) or "none; set `judge`, and a criterion with a `judge`"
        raise UserError(f"Name one judged criterion with --criterion. The config has: {judged}.")
    return judge.criteria[names[0]]


def read_cases(
    files: list[Path], label_field: str, criterion: Criterion, scorer: Scorer, service: str, folder: Path
) -> list[LabelledCase]:
    """Return the labelled cases of `service`, or for "" those of every service that has the scorer's judge."""
    config = scorer.config
    if files:
        cases = list(_from_files(Inputs(files), criterion.name, label_field, scorer, config))
    else:
        cases = _from_store(criterion, config, service, folder)
    cases = [case for case in cases if scorer.judges(case.session)]
    if not cases:
        raise UserError(f"There are no labels for {criterion.name}.")
    return cases


def _from_store(criterion: Criterion, config: Config, service: str, folder: Path) -> list[LabelledCase]:
    with open_store(config, folder) as store:
        reviewed = reviewed_items(store, config, lambda _: {}, service, time.time())
        own = {
            item: found
            for item, found in reviewed.items()
            if item.criterion == criterion.name and found.first.rubric_version == label_version(criterion)
        }
        labelled = labelled_sessions(store, own, time.time())
    hasher = stored_hasher(config.deidentify, folder)
    cases = []
    for item in labelled:
        session = with_own_names(item.transcript.session(), config.own_names, hasher)
        cases.append(LabelledCase(session, item.label, is_high_risk(item.session.reasons)))
    return cases


def _from_files(inputs: Inputs, name: str, label_field: str, scorer: Scorer, config: Config) -> Iterator[LabelledCase]:
    risky_tools = config.sampling.high_risk.tools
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
        high_risk = bool(extra.get("high_risk")) or any(
            is_named(step.name, risky_tools) for step in session.own_steps("tool")
        )
        yield LabelledCase(session, "pass" if passed else "fail", high_risk)
    inputs.raise_if_bad()
