"""Queries how an agent behaved in some of its sessions: what it ran with, what it did, and what that cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from pydantic import BaseModel

from tracejury.store.conditions import IN_MINUTES, Minutes
from tracejury.store.connection import Store
from tracejury.store.sessions import MODEL_TRAIT, PROMPT_TRAIT, TOOL_SET_TRAIT

_OF_THE_ARM = f"{IN_MINUTES} AND version IN {{versions:Array(String)}}"
_MOSTLY_PRICED = 0.9
_MOST_NAMES = 50
_HABITS = f"""
    SELECT count() AS sessions, avg(turns) AS turns, avg(model_calls) AS model_calls, avg(tool_calls) AS tool_calls,
        avg(signals['handoff']) AS handoffs, quantileExact(0.5)(s.latency) AS latency,
        quantileExact(0.9)(s.latency) AS slow_latency, avg(input_tokens + output_tokens) AS tokens,
        avg(cache_read_tokens) AS cached_tokens,
        if(count(s.cost) >= {_MOSTLY_PRICED} * count(), avg(s.cost), NULL) AS cost,
        sumMap(mapFromArrays(CAST(tools, 'Array(String)'), arrayMap(tool -> 1, tools))) AS tools_called,
        sumMap(mapFromArrays(setup, arrayMap(trait -> 1, setup))) AS setups
    FROM sessions AS s WHERE {_OF_THE_ARM} HAVING count() > 0"""
_WITH_TEXT = f"""
    SELECT id FROM sessions WHERE {_OF_THE_ARM} AND has_text AND arrayUniq(turn_versions) = 1
    ORDER BY started_at DESC, id LIMIT 1 BY if(user_id = '', id, user_id) LIMIT {{limit:UInt32}}"""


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


def habits_of(store: Store, span: Minutes, versions: Sequence[str]) -> Habits | None:
    """Returns None if the versions had no session then."""
    rows = store.rows(_HABITS, **asdict(span), versions=list(versions))
    if not rows:
        return None
    row = rows[0]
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


def latest_with_text(store: Store, span: Minutes, versions: Sequence[str], limit: int) -> list[str]:
    """Returns the ids of the latest sessions that have a transcript, each of another user."""
    return store.column(_WITH_TEXT, **asdict(span), versions=list(versions), limit=limit)
