"""Scheduling of every trial of every scenario, with resumable output."""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ingest.common.values import first
from scorers.versions import fingerprint
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr
from tracejury.offline.gate.runs import Task
from tracejury.offline.resuming import Row, finished_rows, run_jobs
from tracejury.offline.simulate.scenario import Scenario
from tracejury.offline.simulate.trial import PlayedTrial, Players, play


@dataclass(slots=True, frozen=True)
class Plan:
    players: Players
    trials: int
    parallel: int
    timeout: float
    labels: dict[str, str]  # `service` and `version`, copied to each run.


def play_all(scenarios: list[Scenario], plan: Plan, output: Path, resume: bool) -> bool:
    """Play the trials, and return whether all ran without a harness error."""
    for scenario in scenarios:
        if not scenario.is_scripted and not plan.players.user:
            remedy = "set `judge`, or --user-url"
            raise UserError(f"The scenario {scenario.id} has no script, so a model plays its user: {remedy}.")
    planned: Row = {"planned_tasks": len(scenarios)}  # Lets `gate` detect an interrupted run.

    def run(scenario: Scenario, trial: int) -> Row:
        return _row(scenario, trial, plan, play(scenario, plan.players, plan.timeout)) | planned

    trials = itertools.product(scenarios, range(plan.trials))
    jobs = {_key(scenario, plan, trial): functools.partial(run, scenario, trial) for scenario, trial in trials}
    kept: list[Row] = [row | planned for row in finished_rows(output, jobs, "simulation_error")] if resume else []
    for row in kept:
        del jobs[row["key"]]
    played = run_jobs(jobs, kept, output, plan.parallel)

    from_before = f", {len(kept)} of them from before" if kept else ""
    stderr.print(f"{len(kept) + len(played)} runs are in {output}{from_before}.")
    errors = Counter(f"{row['task_id']}: {row['simulation_error']}" for row in played if "simulation_error" in row)
    for error, count in errors.items():
        stderr.print(f"{error} ({count} runs). That is not the agent's failure; fix it, and pass --resume.")
    return not errors


def _key(scenario: Scenario, plan: Plan, trial: int) -> str:
    """Return a trial's `--resume` key: a hash of its scenario, agent, system prompt, service, version and number."""
    players = plan.players
    return fingerprint(scenario.model_dump(mode="json"), players.agent.identity, players.system, plan.labels, trial)


def _row(scenario: Scenario, trial: int, plan: Plan, played: PlayedTrial) -> Row:
    """Return a run in the format that `gate` reads."""
    row: Row = {"id": f"{scenario.id}-{trial}", "task_id": scenario.id, "trial": trial}
    if service := first(scenario.source, "service"):
        row["service"] = service
    row |= plan.labels
    row |= scenario.model_dump(
        mode="json", by_alias=True, include={*Task.model_fields, "attributes"}, exclude_unset=True
    )
    if scenario.tools:
        row["tools"] = scenario.tools
    row |= {"messages": played.messages, "latency": played.latency}
    if played.failure:
        row["simulation_failure"] = played.failure
    if played.error:
        row["simulation_error"] = played.error
    return row
