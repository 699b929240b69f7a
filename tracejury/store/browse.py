"""Holds the queries behind the list of sessions and the charts."""

from dataclasses import asdict, dataclass, replace

from alerts.evidence import VerdictFamily
from tracejury.store.conditions import IN_DEPLOYMENT, IN_PERIOD, Period
from tracejury.store.connection import Store, Unlogged

MOST_SEARCHED = 20_000
_BUCKET_MINUTES = (1, 5, 10, 15, 30, 60, 120, 240, 720)

_HAS_VERSION = "has(turn_versions, {version:String})"
_HAS_ID = "(id IN {ids:Array(String)} OR user_id IN {ids:Array(String)})"
_HAS_FAILED = f"""(
    arrayExists(
        (criterion, status) -> status = 'fail' AND {{failed:String}} IN ('any', criterion),
        rules.criterion, rules.status)
    OR id IN (SELECT session_id FROM judgement_rows
        WHERE {IN_PERIOD} AND status = 'fail' AND {{failed:String}} IN ('any', criterion)))"""
_HAS_WORDS = f"""id IN (SELECT session_id FROM transcript_rows
    WHERE {IN_PERIOD} AND positionCaseInsensitive(steps, {{words:String}}) AND started_at >= (
        SELECT min(started_at) FROM (
            SELECT started_at FROM transcript_rows WHERE {IN_PERIOD}
            ORDER BY started_at DESC LIMIT {MOST_SEARCHED})))"""
_SUMMARIES = f"""
    SELECT id, version, segment, started_at, turns, tool_calls, input_tokens + output_tokens AS tokens,
        latency, has_text,
        arrayConcat(
            arrayFilter((criterion, status) -> status = 'fail', rules.criterion, rules.status), judged) AS failed
    FROM (SELECT * FROM sessions WHERE {IN_PERIOD} AND id IN {{ids:Array(String)}}) AS listed
    LEFT JOIN (
        SELECT session_id AS id, revision, groupUniqArray(criterion) AS judged FROM judgement_rows FINAL
        WHERE {IN_PERIOD} AND session_id IN {{ids:Array(String)}} AND status = 'fail' GROUP BY ALL
    ) AS judgements USING (id, revision)
    ORDER BY started_at DESC, id DESC"""

_MINUTE_IN_PERIOD = f"{IN_DEPLOYMENT} AND minute BETWEEN intDiv({{since:UInt32}}, 60) AND intDiv({{until:UInt32}}, 60)"
_RATES_OVER_TIME = f"""
    SELECT c.family AS family, c.metric AS metric, c.scorer_version AS scorer_version, c.version AS version,
        (intDiv(minute, {{width:UInt32}}) + 0.5) * {{width:UInt32}} * 60 AS time, sum(c.failed + c.passed) AS scored,
        sum((c.failed + c.passed) / c.probability) AS weight, sum(c.failed / c.probability) / weight AS rate,
        weight * weight / sum((c.failed + c.passed) / c.probability / c.probability) AS size
    FROM minute_rows FINAL ARRAY JOIN counts AS c
    WHERE {_MINUTE_IN_PERIOD} AND c.family IN ('rule', 'judge', 'signal')
    GROUP BY family, metric, scorer_version, version, time HAVING scored > 0 ORDER BY time"""


@dataclass(slots=True, frozen=True)
class SessionFilter:
    version: str = ""
    failed: str = ""  # This is a criterion, or `any`.
    words: str = ""
    ids: tuple[str, ...] = ()  # If a session or a user has one of these stored ids, the words are not sought.
    with_text: bool = False
    offset: int = 0


@dataclass(slots=True, frozen=True)
class SessionSummary:
    id: str
    version: str
    segment: str
    started_at: float
    turns: int
    tool_calls: int
    tokens: int
    latency: float
    has_text: bool
    failed: list[str]


@dataclass(slots=True, frozen=True)
class RateBucket:
    """This is one metric's weighted failure rate, for one version in one stretch of time."""

    family: VerdictFamily
    metric: str
    scorer_version: str
    version: str
    time: float  # This is the middle of the stretch.
    scored: int
    weight: float  # The verdicts stand for this many sessions.
    rate: float
    size: float  # This many unweighted verdicts would tell as much.


def list_sessions(store: Store, period: Period, wanted: SessionFilter, limit: int) -> list[SessionSummary]:
    """Returns a page of the sessions that match, newest first."""
    # A transcript is stored as JSON, so the words are escaped in the same way.
    words = wanted.words.replace("\\", "\\\\").replace('"', '\\"')
    given = asdict(period) | {
        "version": wanted.version,
        "failed": wanted.failed,
        "words": Unlogged(words),
        "ids": list(wanted.ids),
    }
    conditions = [IN_PERIOD, "NOT removed"]
    if wanted.version:
        conditions.append(_HAS_VERSION)
    if wanted.with_text:
        conditions.append("has_text")
    if wanted.failed:
        conditions.append(_HAS_FAILED)
    if wanted.ids and store.value(f"SELECT count() FROM session_rows WHERE {IN_DEPLOYMENT} AND {_HAS_ID}", **given):
        conditions.append(_HAS_ID)
        given["since"] = 0
    elif wanted.words:
        conditions.append(_HAS_WORDS)
    # Without FINAL the table is read backwards and only as far as need be. FINAL then sees just those rows.
    page = store.rows(
        f"""SELECT started_at, id FROM session_rows WHERE {" AND ".join(conditions)}
        ORDER BY started_at DESC, id DESC LIMIT 1 BY id LIMIT {limit} OFFSET {wanted.offset}""",
        **given,
    )
    if not page:
        return []
    covered = replace(period, since=int(page[-1]["started_at"]), until=int(page[0]["started_at"]) + 1)
    return store.rows_as(SessionSummary, _SUMMARIES, **asdict(covered), ids=[row["id"] for row in page])


def rates_over_time(store: Store, period: Period, most_buckets: int) -> list[RateBucket]:
    last = period.until // 60
    first = store.value(f"SELECT min(minute) FROM minute_rows WHERE {_MINUTE_IN_PERIOD}", **asdict(period)) or last
    wide_enough = [width for width in _BUCKET_MINUTES if (last - first) / width <= most_buckets]
    return store.rows_as(RateBucket, _RATES_OVER_TIME, **asdict(period), width=min(wide_enough, default=1440))
