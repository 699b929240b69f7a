"""Session rows and transcript rows, and their queries."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ingest.formats.transcript import load_steps
from ingest.model import EndState, Session, SessionKey, Step
from scorers.verdict import Finding, Status, Verdict
from tracejury.store.connection import Row, Store
from tracejury.store.exposures import Exposure
from tracejury.store.filters import IDS, batches, json_batches

# Prefixes of the items in a session's `setup`.
MODEL_TRAIT = "model "
PROMPT_TRAIT = "prompt "
TOOL_SET_TRAIT = "tool set "
PROMPT_VERSION_TRAIT = "template "  # Followed by the prompt's name, a tab and its version.

_LONGEST_TRACE = 6 * 3600


class RuleVerdictRow(NamedTuple):
    """One rule's verdict in a session's row. Field order matches the column `rules`."""

    criterion: str
    scorer_version: str
    status: Status
    code: str
    rationale: str
    step: str
    position: int  # Index of the blamed step in the conversation.
    subject: str  # Tool or agent of that step.
    failed_turns: list[int]

    def as_verdict(self) -> Verdict:
        return Verdict(self.criterion, self.scorer_version, Finding(self.status, self.code, self.rationale, self.step))


class FailedStepRow(NamedTuple):
    """A step that failed a rule. Field order matches the column `failed_steps`."""

    criterion: str
    step: str
    rationale: str


class CauseRow(NamedTuple):
    """A distinct failure of a rule in one exposure. Field order matches the column `causes`."""

    criterion: str
    code: str
    subject: str
    rationale: str
    position: int  # Index of its first step in the conversation.
    turn: int  # The latest in which it failed, whose version and start follow.
    version: str
    start: float


class ModelUsageRow(NamedTuple):
    """A session's usage of one model. Field order matches the column `usage`."""

    model: str
    calls: int
    input_tokens: int  # Including cached tokens.
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost: float | None  # None if the model has no price, or no tokens were recorded.


@dataclass(slots=True)
class SessionRow:
    """All that is stored of a session except its text. A late turn writes the row again, with a higher revision."""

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
    latency: float  # Seconds of the slowest turn.
    opening_length: int  # Characters in the user's first message.
    signals: dict[str, float]  # Derived from the conversation. Posted signals have their own table.
    turn_versions: list[str]
    setup: list[str]  # Model names, and hashes of the prompts and tool sets.
    tools: list[str]
    documents: list[str]  # Masked ids of the retrieved documents.
    usage: list[ModelUsageRow]
    gaps: list[str]
    rules: list[RuleVerdictRow]
    failed_steps: list[FailedStepRow]
    trace_ids: list[str]
    response_ids: list[str]  # Hashed. They let an evaluation event that names a response find its session.
    ledger: str  # The dedup index: the session's spans, without text.
    end_states: list[EndState] = field(default_factory=list)  # Empty in rows from before format 9.
    span_user_ids: list[str] = field(default_factory=list)  # Further ids on its spans, which only an erasure matches.
    linked_trace: str = ""  # Stored id of a linked trace, whose session this one would join.
    dimensions: dict[str, str] = field(default_factory=dict)  # Stratification keys besides `segment`.
    exposures: list[Exposure] = field(default_factory=list)
    causes: list[CauseRow] = field(default_factory=list)
    turns_received: list[float] = field(default_factory=list)
    topic: str = ""  # Empty if the opening is near no topic.
    topic_set: int = 0  # `TopicSet.number`, or 0 if the opening was matched against none.
    topic_is_unprompted: bool = False  # Settled before the agent spoke.
    revision: int = 1
    removed: bool = False  # True for an orphan trace that has since joined a conversation.
    picked: bool = False
    probability: float = 1.0  # Inclusion probability.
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
    picked: bool  # False if it is kept only for reading, and never judged.
    started_at: float
    created_at: float
    expires_at: float
    steps: str
    seen: dict[str, str]  # The masked text that each failed rule matched, by criterion.
    attributes: dict[str, str]
    fingerprints: list[str]  # Hashes of the masked values, by which later text is masked alike.

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.service, self.environment, self.session_id)

    def read_steps(self) -> list[Step]:
        return load_steps(self.steps)

    def session(self) -> Session:
        """Return the parts of the session that a judge reads."""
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
    """An index entry from an id to the sort key of its row in `session_rows`."""

    id: str
    service: str
    environment: str
    started_at: float
    expires_at: float


def ids_containing(store: Store, trace_starts: Mapping[str, float]) -> set[str]:
    """Return the ids of the sessions that contain any of the traces. A span's start time bounds each search."""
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
        row.causes = _typed(CauseRow, row.causes)
        row.usage = _typed(ModelUsageRow, row.usage)
    return rows


def _typed(row_type: Callable[..., Row], column: Iterable[Any]) -> list[Row]:
    """Convert a column of named tuples, which the client returns as dictionaries."""
    return [row_type(**values) for values in column]


def find_transcripts(store: Store, ids: Collection[str], now: float) -> dict[SessionKey, TranscriptRow]:
    """Return the latest revision of each unexpired transcript."""
    source = """transcript_rows WHERE session_id IN {ids:Array(String)} AND expires_at > {now:UInt32}
        ORDER BY revision DESC LIMIT 1 BY service, environment, session_id"""
    rows = []
    for batch in batches(ids):
        rows += store.select(TranscriptRow, source, ids=batch, now=int(now))
    return {row.key: row for row in rows}


def picked_transcripts(store: Store, now: float, seconds: float) -> Iterator[tuple[SessionRow, TranscriptRow]]:
    """Yield the picked sessions stored in the last `seconds` with their transcripts, newest first."""
    sql = """SELECT session_id FROM transcript_rows WHERE picked AND created_at >= {since:UInt32}
        GROUP BY session_id ORDER BY max(started_at) DESC, session_id"""
    for batch in batches(store.column(sql, since=max(0, int(now - seconds))), size=200):
        transcripts = find_transcripts(store, batch, now)
        for row in sorted(find_sessions(store, batch), key=lambda row: -row.started_at):
            if row.picked and not row.removed and row.key in transcripts:
                yield row, transcripts[row.key]


def stored_services(store: Store, ids: Collection[str]) -> set[tuple[str, str]]:
    """Return the service and id of each stored session that has one of the ids."""
    return {(row.service, row.id) for row in find_sessions(store, ids)}


def find_fingerprints(store: Store, ids: Collection[str], now: float) -> dict[tuple[str, str], list[str]]:
    """Return the masking fingerprints of each session that has a transcript, by service and id."""
    sql = """SELECT service, session_id, groupUniqArrayArray(fingerprints) AS known FROM transcript_rows
        WHERE session_id IN {ids:Array(String)} AND expires_at > {now:UInt32} GROUP BY service, session_id"""
    rows = [row for batch in batches(ids) for row in store.rows(sql, ids=batch, now=int(now))]
    return {(row["service"], row["session_id"]): row["known"] for row in rows}


def write_sessions(store: Store, sessions: list[SessionRow], transcripts: list[TranscriptRow]) -> None:
    """Insert the rows, ordered so that a replay repairs a crash between any two inserts."""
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
