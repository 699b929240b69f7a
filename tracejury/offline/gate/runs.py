"""Reading and scoring of offline runs. A run is one recorded attempt (trial) of an agent at a task."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from ingest.common.values import as_pass_or_fail, first
from ingest.files.chat import Conversation
from ingest.model import Session
from scorers.causes import Cause, earliest_failure
from scorers.config import Criterion
from scorers.prices import cost_of
from scorers.rubric import session_score
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import Scorer, read_with_rows

NO_EVIDENCE = "too little evidence for "


def _plain_id(value: Any) -> Any:
    """Turn an integral float into an int, since data frames write the id 7 as 7.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Task(BaseModel):
    """The fields that a scenario passes on to its runs."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    suite: Literal["regression", "capability"] | None = None
    non_deterministic: bool = False
    criteria: tuple[Criterion | str, ...] = ()  # A run fails if any does. Config names, or inline definitions.

    @field_validator("criteria", mode="before")
    @classmethod
    def _is_no_code(cls, criteria: Any) -> Any:
        """Reject inline Python scorers before validation, which would import their code."""
        if isinstance(criteria, list) and any(first(first(item, "rule"), "python") for item in criteria):
            raise ValueError("a Python scorer belongs in the config; give only its criterion's name here")
        return criteria


class _RunFields(Task):
    task_id: Annotated[str, BeforeValidator(_plain_id), Field(min_length=1)]
    planned_tasks: int = 0  # How many tasks the harness meant to run.
    simulation_error: str = ""
    simulation_failure: str = ""
    latency: float | None = Field(None, ge=0, allow_inf_nan=False)
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)


@dataclass(slots=True)
class Run:
    task: str
    service: str
    version: str
    suite: str | None
    non_deterministic: bool
    passed: bool | None  # None after a harness error, or without enough evidence.
    why: str
    statuses: dict[str, str]
    p0s: list[str]
    cause: Cause | None
    slices: dict[str, str]
    latency: float | None
    cost: float | None
    tokens: int
    planned_tasks: int
    session: Session | None  # Unmasked. Set only with `RunSelection.keeps_sessions`.


@dataclass(slots=True, frozen=True)
class RunSelection:
    outcome: str | None  # Name of the field that says whether a run succeeded.
    slices: list[str]
    only: dict[str, str]  # Field values that a run must have.
    keeps_sessions: bool = False


@dataclass(slots=True)
class _UnscoredRun:
    session: Session
    fields: _RunFields
    outcome: bool | None
    slices: dict[str, str]
    scorer: Scorer


def read_runs(paths: list[Path], config: Config, selection: RunSelection) -> list[Run]:
    """Read and score the runs. Raises UserError on any unreadable input, since the rest might wrongly pass."""
    inputs = Inputs(paths)
    scorer = Scorer(config)
    unscored = _unscored_runs(inputs, config, selection)
    runs = list(scorer.each(lambda run: _score(run, config, selection.keeps_sessions), unscored))
    if inputs.problems:
        raise UserError(f"{inputs.problems} of the inputs cannot be read.")
    if not runs:
        raise UserError("No run was found.")
    return runs


def criteria_of(runs: Iterable[Run]) -> list[str]:
    """Return the distinct criteria that the runs were scored on, in order of appearance."""
    return list(dict.fromkeys(itertools.chain.from_iterable(run.statuses for run in runs)))


def _unscored_runs(inputs: Inputs, config: Config, selection: RunSelection) -> Iterator[_UnscoredRun]:
    scorers: dict[tuple[int, str], Scorer] = {}  # By the service's settings, and the criteria that a run adds to them.
    kept = [*_RunFields.model_fields, "task.id", *selection.slices, *selection.only, *filter(None, [selection.outcome])]
    for where, session, conversation in read_with_rows(inputs, config, kept):
        own = config.of(session.key.service)
        known = {criterion.name for criterion in own.rubric}
        values = _values(session, conversation)
        if session.has_only_side_calls:
            continue
        if any(str(_plain_id(_look_up(values, name))) != wanted for name, wanted in selection.only.items()):
            continue
        try:
            fields = _run_fields(values, known)
            outcome = _outcome(values, selection.outcome) if selection.outcome and not fields.simulation_error else None
        except ValueError as error:
            inputs.report(where, str(error))
            continue
        if conversation is None and fields.latency is None:
            fields.latency = sum(turn.end - turn.start for turn in session.turns)
        # On a name clash the config's criterion wins, so that offline and online scores stay comparable.
        added = [item for item in fields.criteria if isinstance(item, Criterion) and item.name not in known]
        if (key := (id(own), repr(added))) not in scorers:
            scorers[key] = Scorer(own.model_copy(update={"criteria": (*own.rubric, *added)}))
        slices = {name: str(_look_up(values, name)) for name in selection.slices}
        yield _UnscoredRun(session, fields, outcome, slices, scorers[key])


def _values(session: Session, conversation: Conversation | None) -> dict[str, Any]:
    """Return a conversation's fields, or a traced run's span attributes."""
    values = {"service": session.key.service, "version": session.version, "agent_version": session.version}
    if "task.id" in session.attributes:
        values["task_id"] = session.attributes["task.id"]
    given = conversation.model_dump(exclude={"messages"}, exclude_none=True) if conversation else {}
    return values | session.attributes | given


def _run_fields(values: dict[str, Any], known_criteria: set[str]) -> _RunFields:
    try:
        fields = _RunFields.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{problem['loc'][0]}: {problem['msg']}") from None
    for item in fields.criteria:
        if isinstance(item, str) and item not in known_criteria:
            raise ValueError(f"criteria: the config has no {item}")
    return fields


def _look_up(values: Any, name: str) -> Any:
    """Look up a dotted name, as a literal key first and then as a path into nested objects."""
    if not isinstance(values, dict):
        return None
    if name in values:
        return values[name]
    outer, _, inner = name.partition(".")
    return _look_up(values.get(outer), inner)


def _outcome(values: dict[str, Any], name: str) -> bool:
    value = _look_up(values, name)
    with contextlib.suppress(ValueError):
        reward = float(str(value))
        if 0 <= reward <= 1:
            return reward > 1 - 1e-6  # Partial credit is a failure.
    passed = as_pass_or_fail(value)
    if passed is None:
        raise ValueError(f"{name}: expected true or false, pass or fail, or a reward from 0 to 1")
    return passed


def _score(run: _UnscoredRun, config: Config, keeps_session: bool) -> Run:
    session = run.session
    fields = run.fields
    verdicts = [] if fields.simulation_error else run.scorer.score(session, show_text=False).verdicts
    statuses: dict[str, str] = {verdict.criterion: verdict.finding.status for verdict in verdicts}
    passed, why = _conclusion(run, statuses)
    p0s = [criterion.name for criterion in run.scorer.criteria if criterion.priority == "P0"]
    blamed = earliest_failure(verdicts, session.steps, run.scorer.criteria)
    calls = session.operations("model")
    return Run(
        task=fields.task_id,
        service=session.key.service,
        version=session.version,
        suite=fields.suite,
        non_deterministic=fields.non_deterministic,
        passed=passed,
        why=why,
        statuses=statuses,
        p0s=[name for name in p0s if statuses.get(name) == "fail"],
        cause=blamed[0] if blamed else None,
        slices=run.slices,
        latency=fields.latency,
        cost=cost_of(calls, config.prices) if fields.cost is None else fields.cost,
        tokens=sum(call.input_tokens + call.output_tokens for call in calls),
        planned_tasks=fields.planned_tasks,
        session=session if keeps_session else None,
    )


def _conclusion(run: _UnscoredRun, statuses: dict[str, str]) -> tuple[bool | None, str]:
    """Return whether the run passed (None if it cannot be decided), and the reason if it did not."""
    fields = run.fields
    criteria = run.scorer.criteria
    if fields.simulation_error:
        return None, fields.simulation_error
    if fields.simulation_failure:
        return False, fields.simulation_failure

    failed = [name for name, status in statuses.items() if status == "fail"]
    checklist = [item if isinstance(item, str) else item.name for item in fields.criteria]
    _, passes_the_rubric = session_score(criteria, statuses)
    succeeded = passes_the_rubric if run.outcome is None else run.outcome
    if succeeded is False or any(name in failed for name in checklist):
        return False, f"failed {', '.join(failed)}" if failed else "its outcome is a failure"

    required = checklist + [criterion.name for criterion in criteria if criterion.priority == "P0"]
    unscored = [name for name in required if statuses.get(name, "error") in ("unknown", "error")]
    if run.outcome is None:
        deciding = [criterion.name for criterion in criteria if criterion.priority != "P2"]
        unscored += [name for name in deciding if statuses.get(name) == "error"]
    if unscored:
        return None, f"{unscored[0]} could not be scored"
    if succeeded is None:
        unknown = [name for name, status in statuses.items() if status in ("unknown", "error")]
        return None, NO_EVIDENCE + (", ".join(unknown) or "any criterion")
    return True, ""
