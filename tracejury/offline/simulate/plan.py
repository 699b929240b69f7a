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
from tracejury.offline.simulate.trial import Players, play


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
    draft = output.with_name(f".{output.name}.new")
    draft.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in done.values()))
    draft.replace(output)

    errors: Counter[str] = Counter()
    pool = ThreadPoolExecutor(plan.parallel)
    try:
        running = [pool.submit(_run, key, *wanted[key], plan) for key in wanted if key not in done]
        with output.open("ab", buffering=0) as file:
            for future in with_progress(as_completed(running), "Playing", len(running)):
                row = future.result()
                file.write(orjson.dumps(row, default=str) + b"\n")
                if "simulation_error" in row:
                    errors[f"{row['task_id']}: {row['simulation_error']}"] += 1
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


def _run(key: str, scenario: Scenario, trial: int, plan: Plan) -> dict[str, Any]:
    row: dict[str, Any] = {"id": f"{scenario.id}-{trial}", "task_id": scenario.id, "trial": trial, "key": key}
    if service := first(scenario.source, "service"):
        row["service"] = service
    row |= plan.labels
    row |= scenario.model_dump(
        mode="json", by_alias=True, include={*Task.model_fields, "attributes"}, exclude_unset=True
    )
    if scenario.tools:
        row["tools"] = scenario.tools
    return row | play(scenario, plan.players, plan.timeout)
