"""Plays every trial of every scenario, and writes each run as soon as it is finished."""

import itertools
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from ingest.common.values import first
from ingest.files.reading import documents
from scorers.versions import fingerprint
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, with_progress
from tracejury.offline.gate.runs import Task
from tracejury.offline.simulate.scenario import Scenario
from tracejury.offline.simulate.trial import PlayedTrial, Players, play


@dataclass(slots=True, frozen=True)
class Plan:
    players: Players
    trials: int
    parallel: int
    timeout: float
    labels: dict[str, str]  # They give the service and the version.


def play_all(scenarios: list[Scenario], plan: Plan, output: Path, resume: bool) -> bool:
    """Returns whether every trial ran without an error of ours."""
    for scenario in scenarios:
        if not scenario.is_scripted and not plan.players.user:
            remedy = "set `judge`, or --user-url"
            raise UserError(f"The scenario {scenario.id} has no script, so a model plays its user: {remedy}.")
    wanted = {}
    for scenario, trial in itertools.product(scenarios, range(plan.trials)):
        wanted[_key(scenario, plan, trial)] = scenario, trial
    done = _finished_runs(output, wanted) if resume and output.exists() else {}
    planned = {"planned_tasks": len(scenarios)}  # By this, `gate` sees if the run broke off.
    draft = output.with_name(f".{output.name}.new")
    draft.write_bytes(b"".join(orjson.dumps(row | planned) + b"\n" for row in done.values()))
    draft.replace(output)

    errors: Counter[str] = Counter()
    pool = ThreadPoolExecutor(plan.parallel)
    try:
        to_play = [key for key in wanted if key not in done]
        keys = {pool.submit(play, wanted[key][0], plan.players, plan.timeout): key for key in to_play}
        with output.open("ab", buffering=0) as file:
            for future in with_progress(as_completed(keys), "Playing", len(keys)):
                scenario, trial = wanted[keys[future]]
                played = future.result()
                row = _row(keys[future], scenario, trial, plan, played)
                file.write(orjson.dumps(row | planned, default=str) + b"\n")
                if played.error:
                    errors[f"{scenario.id}: {played.error}"] += 1
    finally:
        pool.shutdown(cancel_futures=True)

    from_before = f", {len(done)} of them from before" if done else ""
    stderr.print(f"{len(wanted)} runs are in {output}{from_before}.")
    for error, count in errors.items():
        stderr.print(f"{error} ({count} runs). That is not the agent's failure; put it right, and pass --resume.")
    return not errors


def _finished_runs(output: Path, wanted: Collection[str]) -> dict[str, Any]:
    rows = [row for _, row in documents(output) if first(row, "key") in wanted]
    return {row["key"]: row for row in rows if not row.get("simulation_error")}


def _key(scenario: Scenario, plan: Plan, trial: int) -> str:
    """A run is resumed only for the same scenario and agent."""
    players = plan.players
    return fingerprint(scenario.model_dump(mode="json"), players.agent.identity, players.system, plan.labels, trial)


def _row(key: str, scenario: Scenario, trial: int, plan: Plan, played: PlayedTrial) -> dict[str, Any]:
    """Returns a line of the output, in the form that `gate` reads."""
    row: dict[str, Any] = {"id": f"{scenario.id}-{trial}", "task_id": scenario.id, "trial": trial, "key": key}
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
