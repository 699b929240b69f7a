"""Queries how an agent behaved in some of its sessions: what it ran with, what it did, and what that cost."""

from collections import Counter
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic import BaseModel

from tracejury.store.conditions import IN_MINUTES, DeploymentKey, Minutes
from tracejury.store.connection import Store
from tracejury.store.sessions import MODEL_TRAIT, PROMPT_TRAIT, TOOL_SET_TRAIT

_MOSTLY_PRICED = 0.9
_MOST_NAMES = 50
_MOST_TRANSCRIPTS = 200
_HABITS = f"""
    SELECT arm.1 AS number, count() AS sessions,
        avg(turns) AS turns, avg(model_calls) AS model_calls, avg(tool_calls) AS tool_calls,
        avg(signals['handoff']) AS handoffs, quantileExact(0.5)(s.latency) AS latency,
        quantileExact(0.9)(s.latency) AS slow_latency, avg(input_tokens + output_tokens) AS tokens,
        avg(cache_read_tokens) AS cached_tokens,
        if(count(s.cost) >= {_MOSTLY_PRICED} * count(), avg(s.cost), NULL) AS cost,
        sumMap(mapFromArrays(CAST(tools, 'Array(String)'), arrayMap(tool -> 1, tools))) AS tools_called,
        sumMap(mapFromArrays(setup, arrayMap(trait -> 1, setup))) AS setups,
        groupArraySortedIf({_MOST_TRANSCRIPTS})((-toFloat64(started_at), id, if(user_id = '', id, user_id)),
            has_text AND arrayUniq(turn_versions) = 1) AS latest_with_text
    FROM sessions AS s
    ARRAY JOIN arrayFilter(
        arm -> has(arm.2, version) AND intDiv(toUnixTimestamp(started_at), 60) BETWEEN arm.3 AND arm.4,
        {{arms:Array(Tuple(UInt32, Array(String), Int64, Int64))}}) AS arm
    WHERE {IN_MINUTES} AND version IN {{versions:Array(String)}}
    GROUP BY number"""


class Habits(BaseModel):
    """This is what one arm's sessions were like. A number is a mean for each session, and a dictionary has shares."""

    sessions: int
    turns: float
    model_calls: float
    tool_calls: float
    handoffs: float
    latency: float  # This is the median of the slowest turn's seconds.
    slow_latency: float  # This is its 90th percentile.
    tokens: float
    cached_tokens: float
    cost: float | None  # It is None if over a tenth of the sessions have a model with no price.
    tools: dict[str, float]
    models: dict[str, float]
    prompts: dict[str, float]  # These two are kept by a keyed hash.
    tool_sets: dict[str, float]


class Behaviour(BaseModel):
    own: Habits
    baseline: Habits
    changes: list[str]  # Each is a sentence.
    prompt_diff: list[str]  # Each line begins with `-` or `+`.


class Stretch(NamedTuple):
    versions: tuple[str, ...]
    first: int
    last: int


class Observed(NamedTuple):
    habits: Habits
    with_text: list[str]  # These are the latest sessions that have a transcript, each of another user.


def observe(store: Store, key: DeploymentKey, stretches: list[Stretch]) -> dict[Stretch, Observed]:
    """Leaves out any stretch that had no session."""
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
        return {name: count / row["sessions"] for name, count in of_the_kind.most_common(_MOST_NAMES)}

    return Habits(
        **row,
        tools=shares(tools),
        models=shares(setups, MODEL_TRAIT),
        prompts=shares(setups, PROMPT_TRAIT),
        tool_sets=shares(setups, TOOL_SET_TRAIT),
    )
