"""Aggregates of an agent's behaviour per arm: its models and prompts, its tool calls, its latency and its cost."""

from collections import Counter
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic import BaseModel

from tracejury.store.connection import Store
from tracejury.store.filters import IN_MINUTES, DeploymentKey, Minutes
from tracejury.store.sessions import MODEL_TRAIT, PROMPT_TRAIT, TOOL_SET_TRAIT

_MOSTLY_PRICED = 0.9
_MAX_NAMES = 50
_MAX_TRANSCRIPTS = 200
_HABITS = f"""
    SELECT arm.1 AS number, count() AS sessions,
        avg(turns) AS turns, avg(model_calls) AS model_calls, avg(tool_calls) AS tool_calls,
        avg(signals['handoff']) AS handoffs, quantileExact(0.5)(s.latency) AS latency,
        quantileExact(0.9)(s.latency) AS slow_latency, avg(input_tokens + output_tokens) AS tokens,
        avg(cache_read_tokens) AS cached_tokens,
        if(count(s.cost) >= {_MOSTLY_PRICED} * count(), avg(s.cost), NULL) AS cost,
        sumMap(mapFromArrays(CAST(tools, 'Array(String)'), arrayMap(tool -> 1, tools))) AS tools_called,
        sumMap(mapFromArrays(setup, arrayMap(trait -> 1, setup))) AS setups,
        groupArraySortedIf({_MAX_TRANSCRIPTS})((-toFloat64(started_at), id, if(user_id = '', id, user_id)),
            has_text AND arrayUniq(turn_versions) = 1) AS latest_with_text
    FROM sessions AS s
    ARRAY JOIN arrayFilter(
        arm -> has(arm.2, version) AND intDiv(toUnixTimestamp(started_at), 60) BETWEEN arm.3 AND arm.4,
        {{arms:Array(Tuple(UInt32, Array(String), Int64, Int64))}}) AS arm
    WHERE {IN_MINUTES} AND version IN {{versions:Array(String)}}
    GROUP BY number"""


class Habits(BaseModel):
    """One arm's aggregates. Numbers are means per session unless noted, and dictionaries are shares of sessions."""

    sessions: int
    turns: float
    model_calls: float
    tool_calls: float
    handoffs: float
    latency: float  # Median of each session's slowest turn, in seconds.
    slow_latency: float  # 90th percentile of the same.
    tokens: float
    cached_tokens: float
    cost: float | None  # None if over a tenth of the sessions used a model with no price.
    tools: dict[str, float]
    models: dict[str, float]
    prompts: dict[str, float]  # By keyed hash, as is `tool_sets`.
    tool_sets: dict[str, float]


class Behaviour(BaseModel):
    own: Habits
    baseline: Habits
    changes: list[str]  # Sentences for display.
    prompt_diff: list[str]  # Lines that begin with `-` or `+`.


class Stretch(NamedTuple):
    versions: tuple[str, ...]
    first: int
    last: int


class Observed(NamedTuple):
    habits: Habits
    with_text: list[str]  # Ids of the latest sessions with a transcript, one per user.


def observe(store: Store, key: DeploymentKey, stretches: list[Stretch]) -> dict[Stretch, Observed]:
    """Return the aggregates of each range of versions and minutes that had any session."""
    span = Minutes(*key, min(item.first for item in stretches), max(item.last for item in stretches))
    arms = [(number, list(item.versions), item.first, item.last) for number, item in enumerate(stretches)]
    versions = list({version for item in stretches for version in item.versions})
    observed = {}
    for row in store.rows(_HABITS, **asdict(span), arms=arms, versions=versions):
        by_user: dict[str, str] = {}
        for _, session_id, user in row.pop("latest_with_text"):
            by_user.setdefault(user, session_id)
        stretch = stretches[row.pop("number")]
        observed[stretch] = Observed(_as_habits(row), list(by_user.values()))
    return observed


def _as_habits(row: dict[str, Any]) -> Habits:
    setups = row.pop("setups")
    tools = row.pop("tools_called")

    def shares(counts: dict[str, int], prefix: str = "") -> dict[str, float]:
        of_the_kind = Counter({name.removeprefix(prefix): n for name, n in counts.items() if name.startswith(prefix)})
        return {name: count / row["sessions"] for name, count in of_the_kind.most_common(_MAX_NAMES)}

    return Habits(
        **row,
        tools=shares(tools),
        models=shares(setups, MODEL_TRAIT),
        prompts=shares(setups, PROMPT_TRAIT),
        tool_sets=shares(setups, TOOL_SET_TRAIT),
    )
