"""Stores sessions and their transcripts."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ingest.formats.transcript import load_steps
from ingest.model import EndState, Session, SessionKey, Step
from scorers.verdict import Finding, Status, Verdict
from tracejury.store.conditions import IDS, batches, json_batches
from tracejury.store.connection import Row, Store
from tracejury.store.exposures import Exposure

# Each item of a session's `setup` begins with one of these.
MODEL_TRAIT = "model "
PROMPT_TRAIT = "prompt "
TOOL_SET_TRAIT = "tool set "
PROMPT_VERSION_TRAIT = "template "  # A tab parts the name of the prompt from its version.

_LONGEST_TRACE = 6 * 3600


class RuleVerdictRow(NamedTuple):
    """This is one rule's verdict inside a session's row. The fields are those of the column `rules`, in its order."""

    criterion: str
    scorer_version: str
    status: Status
    code: str
    rationale: str
    step: str
    position: int  # This is the place of the blamed step in the conversation.
    subject: str  # This is the tool or the agent of that step.
    failed_turns: list[int]

    def as_verdict(self) -> Verdict:
        return Verdict(self.criterion, self.scorer_version, Finding(self.status, self.code, self.rationale, self.step))


class FailedStepRow(NamedTuple):
    """This is a step that failed a rule. The fields are those of the column `failed_steps`, in its order."""

    criterion: str
    step: str
    rationale: str


class ModelUsageRow(NamedTuple):
    """This is what a session used of one model. The fields are those of the column `usage`, in its order."""

    model: str
    calls: int
    input_tokens: int  # These include the cached ones.
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost: float | None  # It is None if the model has no price, or no tokens were recorded.


@dataclass(slots=True)
class SessionRow:
    """This is all that is kept of a session but its text. A late turn writes the row again, with a higher revision."""

    service: str
    environment: str
    id: str
    version: str
    user_id: str
    other_user_ids: list[str]  # Later turns can have another user, as after a login.
    segment: str
    started_at: float
    ended_at: float
    created_at: float
    expires_at: float
    turns: int
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    latency: float  # This is the duration of the slowest turn.
    opening_length: int  # This is the length of the user's first message.
    signals: dict[str, float]  # These are derived from the conversation. Posted ones have their own table.
    turn_versions: list[str]
    setup: list[str]  # It names the models, and has hashes of the prompts and tool sets.
    tools: list[str]
    documents: list[str]  # These are the masked ids of those that it retrieved.
    usage: list[ModelUsageRow]
    gaps: list[str]
    rules: list[RuleVerdictRow]
    failed_steps: list[FailedStepRow]
    trace_ids: list[str]
    response_ids: list[str]  # These are hashed, and let an evaluation that names a response find its session.
    ledger: str
    end_states: list[EndState] = field(default_factory=list)  # A session from before format 9 has none.
    linked_trace: str = ""  # This is the stored id of a trace whose session it would join.
    dimensions: dict[str, str] = field(default_factory=dict)  # Releases are stratified by these, beside the segment.
    exposures: list[Exposure] = field(default_factory=list)
    turns_received: list[float] = field(default_factory=list)
    revision: int = 1
    removed: bool = False  # Its trace has since joined a conversation.
    picked: bool = False
    probability: float = 1.0
    base_rate: float = 1.0
    reasons: list[str] = field(default_factory=list)
    has_text: bool = False

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.service, self.environment, self.id)


@dataclass(slots=True)
class TranscriptRow:
    service: str
    environment: str
    session_id: str
    revision: int
    picked: bool  # If not, it is kept for reading only, and is never judged.
    started_at: float
    created_at: float
    expires_at: float
    steps: str
    seen: dict[str, str]  # It has, by criterion, what a failed rule saw.
    attributes: dict[str, str]
    fingerprints: list[str]  # With these, later text about the session is masked as the transcript was.

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.service, self.environment, self.session_id)

    def read_steps(self) -> list[Step]:
        return load_steps(self.steps)

    def session(self) -> Session:
        """Returns as much of the session as a judge reads."""
        return Session(
            key=self.key,
            version="",
            start=self.started_at,
            end=self.started_at,
            turns=[],
            steps=self.read_steps(),
            attributes=self.attributes,
        )


@dataclass(slots=True, frozen=True)
class StoreTotals:
    sessions: int
    sessions_picked: int
    model_calls: int
    tool_calls: int
    verdicts: int


@dataclass(slots=True)
class _PlaceRow:
    id: str
    service: str
    environment: str
    started_at: float
    expires_at: float


def ids_holding(store: Store, trace_starts: Mapping[str, float]) -> set[str]:
    """Returns the ids of the sessions that hold any of the traces, each given with the start of a part of it."""
    sql = """SELECT DISTINCT id FROM session_rows
        WHERE ended_at >= {since:Int64} AND hasAny(trace_ids, {traces:Array(String)})"""
    since = int(min(trace_starts.values(), default=0)) - _LONGEST_TRACE
    ids = set()
    for batch in batches(trace_starts):
        ids.update(store.column(sql, traces=batch, since=since))
    return ids


def find_sessions(store: Store, ids: Collection[str], with_linked: bool = False) -> list[SessionRow]:
    """Return the latest revision of each session with one of the ids, even if it is removed.

    `with_linked` adds the sessions that have a span link to a trace with one of the ids.
    """
    stored_ids = set()
    for asked in json_batches(ids):
        stored_ids.update(store.column(f"SELECT id FROM place_rows WHERE id IN {IDS}", ids=asked))
    source = """session_rows WHERE {has_id}
        AND started_at IN (SELECT started_at FROM place_rows WHERE id IN {{ids:Array(String)}})
        ORDER BY rank DESC LIMIT 1 BY service, environment, id"""
    rows = []
    for batch in batches(stored_ids):
        rows += store.select(SessionRow, source.format(has_id="id IN {ids:Array(String)}"), ids=batch)
    for batch in batches(stored_ids - {row.id for row in rows} if with_linked else ()):
        rows += store.select(SessionRow, source.format(has_id="linked_trace IN {ids:Array(String)}"), ids=batch)
    for row in rows:
        row.rules = _typed(RuleVerdictRow, row.rules)
        row.failed_steps = _typed(FailedStepRow, row.failed_steps)
        row.exposures = _typed(Exposure, row.exposures)
        row.usage = _typed(ModelUsageRow, row.usage)
    return rows


def _typed(row_type: Callable[..., Row], column: Iterable[Any]) -> list[Row]:
    """Types a column of tuples, which the client reads as dictionaries."""
    return [row_type(**values) for values in column]


def find_transcripts(store: Store, ids: Collection[str], now: float) -> dict[SessionKey, TranscriptRow]:
    """Returns the latest revision of each transcript that has not expired."""
    source = """transcript_rows WHERE session_id IN {ids:Array(String)} AND expires_at > {now:UInt32}
        ORDER BY revision DESC LIMIT 1 BY service, environment, session_id"""
    rows = []
    for batch in batches(ids):
        rows += store.select(TranscriptRow, source, ids=batch, now=int(now))
    return {row.key: row for row in rows}


def picked_transcripts(store: Store, now: float, seconds: float) -> Iterator[tuple[SessionRow, TranscriptRow]]:
    """Yields those that were stored in the last so many seconds, the newest first."""
    sql = """SELECT session_id FROM transcript_rows WHERE picked AND created_at >= {since:UInt32}
        GROUP BY session_id ORDER BY max(started_at) DESC, session_id"""
    for batch in batches(store.column(sql, since=max(0, int(now - seconds))), size=200):
        transcripts = find_transcripts(store, batch, now)
        for row in sorted(find_sessions(store, batch), key=lambda row: -row.started_at):
            if row.picked and not row.removed and row.key in transcripts:
                yield row, transcripts[row.key]


def stored_services(store: Store, ids: Collection[str]) -> set[tuple[str, str]]:
    """Returns the service and the id of each stored session that has one of the ids."""
    return {(row.service, row.id) for row in find_sessions(store, ids)}


def find_fingerprints(store: Store, ids: Collection[str], now: float) -> dict[tuple[str, str], list[str]]:
    """Returns those of each session that has a transcript, by its service and its id."""
    sql = """SELECT service, session_id, groupUniqArrayArray(fingerprints) AS known FROM transcript_rows
        WHERE session_id IN {ids:Array(String)} AND expires_at > {now:UInt32} GROUP BY service, session_id"""
    rows = [row for batch in batches(ids) for row in store.rows(sql, ids=batch, now=int(now))]
    return {(row["service"], row["session_id"]): row["known"] for row in rows}


def write_sessions(store: Store, sessions: list[SessionRow], transcripts: list[TranscriptRow]) -> None:
    """The inserts are in such an order that a crash between two leaves nothing that a replay does not put right."""
    places = [
        _PlaceRow(known_as, row.service, row.environment, row.started_at, row.expires_at)
        for row in sessions
        for known_as in filter(None, (row.id, row.linked_trace))
    ]
    store.insert("place_rows", places)
    store.insert("transcript_rows", transcripts)
    store.insert("session_rows", [row for row in sessions if not row.removed])
    store.insert("session_rows", [row for row in sessions if row.removed])


def store_totals(store: Store) -> StoreTotals:
    sql = """SELECT count() AS sessions, countIf(picked) AS sessions_picked, sum(model_calls) AS model_calls,
            sum(tool_calls) AS tool_calls, (SELECT count() FROM verdicts) AS verdicts
        FROM sessions"""
    return store.rows_as(StoreTotals, sql)[0]
