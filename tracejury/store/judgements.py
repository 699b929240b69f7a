"""Judges' verdicts and token usage, and the queries for verdicts that are still pending."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypedDict

from ingest.model import SessionKey
from scorers.verdict import Status
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased
from tracejury.store.filters import (
    BY_CURRENT_SCORER,
    IN_DEPLOYMENT,
    IN_MINUTES,
    IN_PERIOD,
    DeploymentKey,
    Minutes,
    Period,
    current_scorers,
)
from tracejury.store.sessions import SessionRow

_TO_JUDGE = """picked AND created_at >= {since:UInt32} AND stored_at >= {stored_since:UInt32}
    AND expires_at > {now:UInt32} AND cityHash64(session_id) % {shards:UInt32} = {shard:UInt32}"""
_PENDING = f"""
    FROM (SELECT service, environment, session_id, revision, created_at FROM transcript_rows FINAL WHERE {_TO_JUDGE})
    ARRAY JOIN {{criteria:Array(String)}} AS criterion, {{versions:Array(String)}} AS scorer_version
    WHERE (service, environment, session_id, revision, criterion, scorer_version) NOT IN (
        SELECT service, environment, session_id, revision, criterion, scorer_version FROM judgement_rows
        WHERE (service, environment, started_at) IN (
            SELECT service, environment, started_at FROM transcript_rows WHERE {_TO_JUDGE}))"""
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

    judged_at: float
    input_tokens: int
    output_tokens: int
    cost: float


class Shard(NamedTuple):
    """One judge process's share of the sessions, by a hash of the session id."""

    number: int = 0
    of: int = 1


@dataclass(slots=True, frozen=True)
class VerdictsWanted:
    """The scope of the backlog: each picked transcript created after `since` needs a verdict from each judge."""

    versions: dict[str, str]  # Scorer version by criterion.
    since: float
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


class JudgeUsage(TypedDict):
    tokens: int
    cost: float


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


def pending_verdicts(store: Store, wanted: VerdictsWanted, limit: int, shuffle: bool) -> list[PendingVerdict]:
    """Return verdicts that are wanted and not stored, newest session first unless shuffled."""
    order = "rand()" if shuffle else "created_at DESC"
    sql = f"SELECT service, environment, session_id, criterion {_PENDING} ORDER BY {order} LIMIT {limit}"
    return store.rows_as(PendingVerdict, sql, **_parameters(wanted))


def count_pending_verdicts(store: Store, wanted: VerdictsWanted) -> int:
    return int(store.value(f"SELECT count() {_PENDING}", **_parameters(wanted)))


def pending_by_criterion(store: Store, wanted: VerdictsWanted, deployment: DeploymentKey) -> dict[str, int]:
    sql = f"SELECT criterion, count() AS total {_PENDING} AND {IN_DEPLOYMENT} GROUP BY criterion"
    return {row["criterion"]: row["total"] for row in store.rows(sql, **_parameters(wanted), **deployment._asdict())}


def judged_statuses(store: Store, period: Period, versions: Mapping[str, str]) -> list[StatusCount]:
    sql = f"""SELECT criterion, status, code, count() AS sessions FROM verdicts
        WHERE {IN_PERIOD} AND scorer = 'judge' AND {BY_CURRENT_SCORER} GROUP BY ALL"""
    return store.rows_as(StatusCount, sql, **asdict(period), **current_scorers(versions))


def _parameters(wanted: VerdictsWanted) -> dict[str, Any]:
    return {
        "criteria": list(wanted.versions),
        "versions": list(wanted.versions.values()),
        "since": max(0, int(wanted.since)),
        "now": int(wanted.now),
        "stored_since": wanted.stored_since,
        "shard": wanted.shard.number,
        "shards": wanted.shard.of,
    }


def usage(store: Store, since: float) -> JudgeUsage:
    sql = """SELECT sum(input_tokens + output_tokens) AS tokens, sum(cost) AS cost FROM (
        SELECT judged_at, input_tokens, output_tokens, cost FROM judgement_rows
        UNION ALL SELECT * FROM unused_call_rows)
        WHERE judged_at >= {since:UInt32}"""
    return store.rows_as(JudgeUsage, sql, since=int(since))[0]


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
