"""Judges' verdicts and token usage, and the queries for verdicts that are still pending."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from ingest.model import SessionKey
from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased
from tracejury.store.filters import (
    BY_CURRENT_SCORER,
    IN_DEPLOYMENT,
    IN_MINUTES,
    IN_PERIOD,
    Minutes,
    Period,
    current_scorers,
)
from tracejury.store.sessions import SessionRow, TranscriptRow

_PROFILE = "{profiles:Array(UInt16)}[indexOf({services:Array(String)}, service)]"
_TO_JUDGE = f"""picked AND service IN {{services:Array(String)}} AND created_at >= {{sinces:Array(UInt32)}}[{_PROFILE}]
    AND stored_at >= {{stored_since:UInt32}} AND expires_at > {{now:UInt32}}
    AND cityHash64(session_id) % {{shards:UInt32}} = {{shard:UInt32}}"""
_PENDING = f"""
    FROM (SELECT service, environment, session_id, revision, created_at FROM transcript_rows FINAL WHERE {_TO_JUDGE})
    ARRAY JOIN {{criteria:Array(Array(String))}}[{_PROFILE}] AS criterion,
        {{versions:Array(Array(String))}}[{_PROFILE}] AS scorer_version
    WHERE (service, environment, session_id, revision, criterion, scorer_version) NOT IN (
        SELECT service, environment, session_id, revision, criterion, scorer_version FROM judgement_rows
        WHERE (service, environment, started_at) IN (
            SELECT service, environment, started_at FROM transcript_rows WHERE {_TO_JUDGE}))"""
Order = Literal["newest", "hash", "random"]
_ORDERS = {"newest": "created_at DESC", "hash": "cityHash64(session_id, 'judge'), criterion", "random": "rand()"}
_TWO_VERSIONS = """
    WITH decided AS (
        SELECT service, environment, session_id, scorer_version, weight, status = 'fail' AS failed FROM verdicts
        WHERE criterion = {criterion:String} AND scorer = 'judge' AND status IN ('pass', 'fail')
            AND ({service:String} = '' OR service = {service:String}))
    SELECT theirs.scorer_version AS other_version, count() AS sessions, avgWeighted(ours.failed, ours.weight) AS rate,
        avgWeighted(theirs.failed, ours.weight) AS other_rate, countIf(ours.failed > theirs.failed) AS stricter,
        countIf(ours.failed < theirs.failed) AS milder
    FROM decided AS ours JOIN decided AS theirs USING (service, environment, session_id)
    WHERE ours.scorer_version = {version:String} AND theirs.scorer_version != {version:String}
    GROUP BY other_version ORDER BY sessions DESC"""


@dataclass(slots=True)
class JudgementRow:
    service: str
    environment: str
    session_id: str
    revision: int
    criterion: str
    scorer_version: str
    status: Status
    code: str
    step: str
    failed_steps: list[str]
    position: int
    turn: int
    subject: str
    rationale: str
    evidence: str
    confidence: float | None
    votes: list[str]
    input_tokens: int
    output_tokens: int
    cost: float
    judged_at: float
    started_at: float
    created_at: float
    text_expires_at: float
    expires_at: float


@dataclass(slots=True, frozen=True)
class UnusedCallRow:
    """A judge call that was paid for, and gave no verdict."""

    service: str
    judged_at: float
    input_tokens: int
    output_tokens: int
    cost: float


class Shard(NamedTuple):
    """One judge process's share of the sessions, by a hash of the session id."""

    number: int = 0
    of: int = 1


class Judged(NamedTuple):
    """What is judged of one service: each picked transcript created after `since`, by each of these judges."""

    versions: tuple[tuple[str, str], ...]  # Each criterion, with its scorer version.
    since: float


@dataclass(slots=True, frozen=True)
class VerdictsWanted:
    """The scope of the backlog."""

    by_service: Mapping[str, Judged]
    now: float
    shard: Shard
    stored_since: int  # Watermark: transcripts stored before it are known to be judged.


@dataclass(slots=True, frozen=True)
class PendingVerdict:
    service: str
    environment: str
    session_id: str
    criterion: str

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.service, self.environment, self.session_id)


class PendingCount(NamedTuple):
    service: str
    environment: str
    criterion: str
    total: int


@dataclass(slots=True, frozen=True)
class StatusCount:
    criterion: str
    status: Status
    code: str
    sessions: int


@dataclass(slots=True, frozen=True)
class JudgeVersionsCompared:
    """Two versions of a judge, compared on the sessions that both passed or failed."""

    other_version: str
    sessions: int
    rate: float
    other_rate: float
    stricter: int  # Sessions that this version fails and the other passes.
    milder: int


def write_judgements(store: Store, rows: list[JudgementRow]) -> None:
    insert_unless_erased(store, "judgement_rows", rows)


def write_unused_calls(store: Store, rows: list[UnusedCallRow]) -> None:
    store.insert("unused_call_rows", rows)


def services_with_picks(store: Store, since: float) -> list[str]:
    sql = "SELECT DISTINCT service FROM transcript_rows WHERE picked AND created_at >= {since:Int64}"
    return store.column(sql, since=int(since))


def pending_verdicts(store: Store, wanted: VerdictsWanted, limit: int, order: Order) -> list[PendingVerdict]:
    """Return verdicts that are wanted and not stored. The services take turns."""
    sql = f"""SELECT service, environment, session_id, criterion {_PENDING}
        ORDER BY row_number() OVER (PARTITION BY service ORDER BY {_ORDERS[order]}), rand() LIMIT {limit}"""
    return store.rows_as(PendingVerdict, sql, **_parameters(wanted)) if wanted.by_service else []


def count_pending_verdicts(store: Store, wanted: VerdictsWanted) -> list[PendingCount]:
    sql = f"SELECT service, environment, criterion, count() AS total {_PENDING} GROUP BY ALL"
    return store.rows_as(PendingCount, sql, **_parameters(wanted)) if wanted.by_service else []


def earlier_failed_turn(store: Store, transcript: TranscriptRow, criterion: str, version: str) -> int:
    """Return the turn that a judge blamed in the session's stored verdict, or 0 if that is no failure."""
    sql = f"""SELECT turn FROM judgement_rows FINAL WHERE {IN_DEPLOYMENT} AND session_id = {{id:String}}
        AND started_at BETWEEN {{start:Int64}} AND {{start:Int64}} + 1 AND {BY_CURRENT_SCORER} AND status = 'fail'"""
    given = transcript.key._asdict() | current_scorers({criterion: version})
    return int(store.value(sql, **given, start=int(transcript.started_at)) or 0)


def judged_statuses(store: Store, period: Period, versions: Mapping[str, str]) -> list[StatusCount]:
    sql = f"""SELECT criterion, status, code, count() AS sessions FROM verdicts
        WHERE {IN_PERIOD} AND scorer = 'judge' AND {BY_CURRENT_SCORER} GROUP BY ALL"""
    return store.rows_as(StatusCount, sql, **asdict(period), **current_scorers(versions))


def _parameters(wanted: VerdictsWanted) -> dict[str, Any]:
    profiles = {judged: number for number, judged in enumerate(set(wanted.by_service.values()), 1)}
    return {
        "services": list(wanted.by_service),
        "profiles": [profiles[judged] for judged in wanted.by_service.values()],
        "criteria": [[criterion for criterion, _ in judged.versions] for judged in profiles],
        "versions": [[version for _, version in judged.versions] for judged in profiles],
        "sinces": [max(0, int(judged.since)) for judged in profiles],
        "now": int(wanted.now),
        "stored_since": wanted.stored_since,
        "shard": wanted.shard.number,
        "shards": wanted.shard.of,
    }


def tokens_used(store: Store, since: float) -> dict[str, int]:
    """Return the tokens that the judge has used since a time, by service."""
    sql = """SELECT service, sum(input_tokens + output_tokens) AS tokens FROM (
        SELECT service, judged_at, input_tokens, output_tokens FROM judgement_rows
        UNION ALL SELECT service, judged_at, input_tokens, output_tokens FROM unused_call_rows)
        WHERE judged_at >= {since:UInt32} GROUP BY service"""
    return {row["service"]: row["tokens"] for row in store.rows(sql, since=int(since))}


def compare_judge_versions(
    store: Store, criterion: str, version: str, service: str = ""
) -> list[JudgeVersionsCompared]:
    """Compare a judge version with each other one. The one with most sessions in common comes first."""
    return store.rows_as(JudgeVersionsCompared, _TWO_VERSIONS, criterion=criterion, version=version, service=service)


def judgements_of(store: Store, session: SessionRow) -> list[JudgementRow]:
    source = f"""judgement_rows FINAL WHERE {IN_DEPLOYMENT} AND started_at = fromUnixTimestamp64Milli({{started:Int64}})
        AND session_id = {{id:String}} AND revision = {{revision:UInt32}} ORDER BY criterion, stored_at DESC"""
    started = round(session.started_at * 1000)
    return store.select(JudgementRow, source, **session.key._asdict(), started=started, revision=session.revision)


def some_passed_sessions(store: Store, span: Minutes, criterion: str, scorer_version: str, limit: int) -> list[str]:
    """Return a deterministic pseudo-random sample of the ids of sessions that a judge passed."""
    sql = f"""SELECT session_id FROM judgement_rows FINAL
        WHERE {IN_MINUTES} AND criterion = {{criterion:String}} AND scorer_version = {{scorer:String}}
            AND status = 'pass'
        ORDER BY cityHash64(session_id) LIMIT {limit}"""
    return store.column(sql, **asdict(span), criterion=criterion, scorer=scorer_version)
