"""The monitor's queries on single sessions: example failures, failing tools, and the traits of inputs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from alerts.config import SignalConfig
from tracejury.store.connection import IN_FLIGHT, Store
from tracejury.store.filters import IN_DEPLOYMENT, IN_MINUTES, IN_TOPICS, Minutes, bad_ranges, is_bad

_EXAMPLES = 3
_ACTIVE_IN_MINUTES = f"{IN_DEPLOYMENT} AND ended_at >= {{first:Int64}} * 60 AND started_at < ({{last:Int64}} + 1) * 60"
_OF_VERSIONS = "hasAny(turn_versions, {versions:Array(String)})"
_FAILS_RULE = """arrayExists(rule -> rule.criterion = {metric:String}
    AND arrayExists(turn -> turn_versions[turn] IN {versions:Array(String)}, rule.failed_turns), rules)"""
_FAILS_JUDGE = f"""{_OF_VERSIONS} AND id IN (SELECT session_id FROM judgement_rows FINAL
    WHERE {IN_MINUTES} AND criterion = {{metric:String}} AND scorer_version = {{scorer:String}} AND status = 'fail')"""
_HAS_BAD_SIGNAL = f"""{_OF_VERSIONS} AND (
    (mapContains(signals, {{metric:String}}) AND {is_bad("{metric:String}", "signals[{metric:String}]")})
    OR id IN (SELECT session_id FROM signal_rows FINAL
        WHERE service = {{service:String}} AND name = {{metric:String}} AND {is_bad("{metric:String}", "value")}))"""
_MEASURES = {"latency": "latency", "tokens": "input_tokens + output_tokens"}

_NEW_RULE_FAILURES = f"""
    SELECT DISTINCT service, environment, turn_versions[arrayJoin(failed_turns)] AS version, criterion
    FROM session_rows ARRAY JOIN rules.criterion AS criterion, rules.failed_turns AS failed_turns
    WHERE stored_at >= now() - {2 * IN_FLIGHT} AND criterion IN {{criteria:Array(String)}}"""
# Every session also has the empty trait, which gives the totals.
_INPUT_TRAITS = f"""
    WITH (SELECT quantiles(0.1, 0.9)(opening_length) FROM session_rows
        WHERE {IN_MINUTES} AND version = {{version:String}} AND started_at < {{split:Int64}} * 60) AS usual
    SELECT trait.1 AS kind, trait.2 AS name, countIf(started_at < {{split:Int64}} * 60) AS before,
        count() - before AS after
    FROM sessions ARRAY JOIN arrayConcat(
        [('', ''), ('segment', toString(segment))],
        if(opening_length > usual[2], [('opening', 'long')], []),
        if(opening_length < usual[1], [('opening', 'short')], []),
        arrayMap(tool -> ('tool', toString(tool)), tools)) AS trait
    WHERE {IN_MINUTES} AND version = {{version:String}} GROUP BY kind, name ORDER BY kind, name"""


class RuleFailure(NamedTuple):
    service: str
    environment: str
    version: str
    criterion: str


@dataclass(slots=True, frozen=True)
class InputTrait:
    """The number of sessions with a trait, before and after a given minute. The empty trait counts all sessions."""

    kind: Literal["", "segment", "opening", "tool"]
    name: str
    before: int
    after: int


class Among(NamedTuple):
    """The sessions from which examples are taken."""

    span: Minutes
    versions: Sequence[str]
    topics: Sequence[str]  # Stored ids. Empty for any.


def failing_a_rule(store: Store, among: Among, criterion: str) -> list[str]:
    return _examples(store, among, _FAILS_RULE, metric=criterion)


def failing_a_judge(store: Store, among: Among, criterion: str, scorer: str) -> list[str]:
    return _examples(store, among, _FAILS_JUDGE, metric=criterion, scorer=scorer)


def with_a_bad_signal(store: Store, among: Among, name: str, signal: SignalConfig) -> list[str]:
    if name in _MEASURES:
        return _examples(store, among, _OF_VERSIONS, first_by=_MEASURES[name])
    return _examples(store, among, _HAS_BAD_SIGNAL, first_by="has_text", metric=name, **bad_ranges({name: signal}))


def _examples(store: Store, among: Among, condition: str, first_by: str = "has_text", **parameters: Any) -> list[str]:
    """Return the ids of a few sessions that meet the condition, those with a transcript first."""
    sql = f"""SELECT id FROM sessions WHERE {_ACTIVE_IN_MINUTES} AND {IN_TOPICS} AND {condition}
        ORDER BY {first_by} DESC, started_at DESC, id LIMIT {_EXAMPLES}"""
    return store.column(
        sql, **asdict(among.span), versions=list(among.versions), topics=list(among.topics), **parameters
    )


def most_failing_tool(store: Store, span: Minutes, versions: Sequence[str]) -> tuple[str, float] | None:
    """Return the tool named by the most `tool_error` verdicts, and its share of all sessions; None if under 10%."""
    sql = f"""SELECT arrayFirst(rule -> rule.code = 'tool_error', rules).subject AS tool, count() AS sessions
        FROM sessions WHERE {IN_MINUTES} AND {_OF_VERSIONS} GROUP BY tool ORDER BY sessions DESC, tool"""
    rows = store.rows(sql, **asdict(span), versions=list(versions))
    total = sum(row["sessions"] for row in rows)
    return next(
        ((row["tool"], row["sessions"] / total) for row in rows if row["tool"] and 10 * row["sessions"] >= total), None
    )


def rule_failures_just_stored(store: Store, criteria: Sequence[str]) -> set[RuleFailure]:
    return set(store.rows_as(RuleFailure, _NEW_RULE_FAILURES, criteria=list(criteria))) if criteria else set()


def failures_received_since(
    store: Store, span: Minutes, versions: Sequence[str], criterion: str, since: float
) -> list[int]:
    """Return the minute of each turn that failed a rule and was received after `since`."""
    sql = f"""SELECT intDiv(toUInt32(turns_received[turn]), 60) FROM (
            SELECT turn_versions, turns_received,
                arrayJoin(arrayFirst(rule -> rule.criterion = {{metric:String}}, rules).failed_turns) AS turn
            FROM session_rows FINAL WHERE {_ACTIVE_IN_MINUTES} AND NOT removed)
        WHERE turns_received[turn] > {{since:Float64}} AND turn_versions[turn] IN {{versions:Array(String)}}"""
    return store.column(sql, **asdict(span), versions=list(versions), metric=criterion, since=since)


def input_traits(store: Store, span: Minutes, version: str, split: int) -> list[InputTrait]:
    """Count the sessions with each trait before the minute `split` and after it. The empty trait comes first."""
    return store.rows_as(InputTrait, _INPUT_TRAITS, **asdict(span), version=version, split=split)
