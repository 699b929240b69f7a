"""Session search, and the full view of one session. Each read of a transcript is written to the audit trail."""

import re
from collections.abc import Collection
from dataclasses import dataclass, fields, replace

from fastapi import HTTPException
from pydantic import BaseModel, Field

from alerts.notify.routing import production
from ingest.chat_format import to_messages
from ingest.model import ChatMessage, EndState, SessionKey, Step
from scorers.rubric import session_score
from tracejury.review.problems import Problem
from tracejury.review.timeline import TimelineTurn, timeline_of
from tracejury.review.verdicts import ShownJudgement, ShownRuleVerdict, failed_steps, is_current, shown_verdicts
from tracejury.runtime.service import Service
from tracejury.store.connection import Store
from tracejury.store.filters import Period
from tracejury.store.search import (
    SessionFilter,
    SessionPage,
    ids_beginning_with,
    list_sessions,
    periods_containing,
    stored_id,
)
from tracejury.store.sessions import FailedStepRow, SessionRow, find_sessions, find_transcripts
from tracejury.store.signals import find_signals
from tracejury.store.topics import read_topics
from tracejury.web.access import Caller
from tracejury.web.reads.review import read_problem

PAGE_SIZE = 50
MOST_SKIPPED = 10_000


class SessionQuery(BaseModel):
    version: str = ""
    failed: str = Field("", description="A criterion, a signal, or `any`")
    problem: str = Field("", description="A problem's id")
    document: str = Field("", description="The id of a document that was retrieved")
    q: str = Field("", max_length=1000, description="A session's or a user's id, or words in a transcript")
    with_text: bool = False
    offset: int = Field(0, ge=0, le=MOST_SKIPPED)
    as_of: float = Field(0, ge=0, le=4e9, description="The first page's, so that new sessions do not shift later pages")


@dataclass(slots=True, frozen=True)
class ShownSignal:
    value: float
    comment: str = ""


@dataclass(slots=True, frozen=True)
class ShownSession:
    id: str
    service: str
    environment: str
    version: str
    user_id: str
    segment: str
    revision: int
    started_at: float
    ended_at: float
    picked: bool
    probability: float
    base_rate: float
    reasons: list[str]
    turns: int
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    latency: float
    turn_versions: list[str]
    end_states: list[EndState]
    trace_ids: list[str]
    documents: list[str]
    # The fields above are copied from the session's row.
    topic: str | None
    score: int | None  # None if nothing has passed or failed.
    passed: bool | None  # None if there is too little evidence.
    pending: list[str]  # Judges whose verdicts are pending, so that the score may fall.
    course: list[TimelineTurn]
    failed_steps: list[FailedStepRow]
    messages: list[ChatMessage]
    steps: list[Step]
    attributes: dict[str, str]
    signals: dict[str, ShownSignal]
    verdicts: list[ShownRuleVerdict | ShownJudgement]

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.service, self.environment, self.id)


_TRACE_ID = re.compile("[0-9a-fA-F]{32}")
_OF_THE_ROW = {item.name for item in fields(ShownSession)} & {item.name for item in fields(SessionRow)}
_OF_THE_ROW -= {"signals", "failed_steps", "topic"}


def search_sessions(
    running: Service, caller: Caller, period: Period, query: SessionQuery, problem: Problem | None = None
) -> SessionPage:
    """Return a page of sessions. Ids are searched in all history of the caller's services, and words in `period`.

    `problem` is the query's, if the caller has read it already.
    """
    store = running.store
    if query.problem and not problem:
        problem = read_problem(running, period, query.problem)
    if problem and (problem.last_seen or 0) < period.since:  # A link from an old ticket.
        period = replace(period, since=0)
    cause = problem.cause if problem else None
    wanted = SessionFilter(query.version, query.failed, cause, query.with_text, query.document, as_of=query.as_of)
    periods = [period]
    if text := query.q.strip():
        running.audit(caller.name, "search_transcripts", period.service)
        ids = [stored_id(store, running.hasher, "session", text), stored_id(store, running.hasher, "user", text)]
        ids += ids_beginning_with(store, text.lower())
        ids += [text.lower()] if _TRACE_ID.fullmatch(text) else []
        holding = [found for found in periods_containing(store, ids) if caller.may_use(found.service)]
        periods = [replace(found, topics=period.topics, segment=period.segment) for found in holding] or periods
        # A user's id may be an ordinary word, such as "admin".
        wanted = replace(wanted, ids=tuple(ids) if holding else (), words=text if text.isalpha() or not holding else "")
    return list_sessions(store, periods, wanted, running.scorers, range(query.offset, query.offset + PAGE_SIZE))


def one_session(
    running: Service, session_id: str, service: str | None, environment: str | None, among: Collection[str] = ()
) -> SessionRow:
    """Find a session by the agent's id or the stored one, preferring production. Raise an HTTP error if not unique."""
    stored = find_sessions(running.store, [stored_id(running.store, running.hasher, "session", session_id)])
    found = [row for row in stored if not row.removed and service in (None, row.service)]
    found = [row for row in found if environment in (None, row.environment) and (not among or row.service in among)]
    in_production = production({row.environment for row in found})
    found = [row for row in found if row.environment in in_production] or found
    if not found:
        raise HTTPException(404, "no such session is stored; a session is stored when it closes, or on a flush")
    if len(found) > 1:
        raise HTTPException(400, "several sessions have this id; give `service` and `environment`")
    return found[0]


def read_session(
    running: Service, actor: str, session_id: str, service: str | None, environment: str | None
) -> ShownSession:
    row = one_session(running, session_id, service, environment)
    transcript = find_transcripts(running.store, [row.id], running.clock()).get(row.key) if row.has_text else None
    if transcript:
        running.audit(actor, "read_transcript", row.id)
    steps = transcript.read_steps() if transcript else []
    profile = running.profile(row.service)
    verdicts = shown_verdicts(running.store, row, transcript, profile.versions)
    # A rule cannot be run again on a stored session, so its verdict counts whatever its version.
    counted = [
        verdict
        for verdict in verdicts
        if isinstance(verdict, ShownRuleVerdict) or is_current(verdict, profile.versions)
    ]
    score, passed = session_score(profile.config.rubric, {verdict.criterion: verdict.status for verdict in counted})
    is_owed = transcript is not None and running.judging.will_judge(transcript)
    answered = {verdict.criterion for verdict in counted}
    return ShownSession(
        **{name: getattr(row, name) for name in _OF_THE_ROW},
        topic=read_topics(running.store, row.service).shown(row.topic) or None,
        score=score,
        passed=passed,
        pending=[name for name in profile.judge.versions if is_owed and name not in answered],
        course=timeline_of(row),
        failed_steps=failed_steps(row, counted),
        messages=to_messages(steps),
        steps=steps,
        attributes=transcript.attributes if transcript else {},
        signals=_signals(running.store, row, with_comments=transcript is not None),
        verdicts=verdicts,
    )


def _signals(store: Store, row: SessionRow, with_comments: bool) -> dict[str, ShownSignal]:
    signals = {name: ShownSignal(value) for name, value in row.signals.items()}
    for posted in find_signals(store, [row.service], [row.id]):
        if posted.environment in ("", row.environment):
            signals[posted.name] = ShownSignal(posted.value, posted.comment if with_comments else "")
    return signals
