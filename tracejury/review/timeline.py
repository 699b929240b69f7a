"""A session's timeline: its turns, calls, errors and durations. It needs no text, so every session has one."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from ingest.formats.dedup_index import load_dedup_index
from ingest.model import EndState, Step, Turn
from ingest.sessions.conversation import build_session
from ingest.sessions.steps import FAILURE_SUFFIX
from tracejury.store.sessions import SessionRow


@dataclass(slots=True, frozen=True)
class Call:
    step: str
    kind: str
    name: str
    agent: str
    seconds: float | None  # None for a tool that has no span of its own.
    failed: bool
    internal: bool


@dataclass(slots=True, frozen=True)
class TimelineTurn:
    number: int
    trace_id: str
    version: str
    seconds: float
    end_state: EndState | None  # None for sessions in a format that has no end states.
    error_type: str
    calls: list[Call]


def timeline_of(row: SessionRow) -> list[TimelineTurn]:
    session = build_session(row.key, load_dedup_index(row.ledger))
    steps_by_turn = defaultdict(list)
    for step in session.steps:
        if step.kind not in ("system", "user") and not step.inherited:
            steps_by_turn[step.turn].append(step)
    return [
        TimelineTurn(
            number=number,
            trace_id=turn.trace_id,
            version=turn.version,
            seconds=turn.end - turn.start,
            end_state=turn.end_state if row.end_states else None,
            error_type=turn.error_type if row.end_states else "",
            calls=_calls(steps_by_turn[number], turn),
        )
        for number, turn in enumerate(session.turns, 1)
    ]


def _calls(steps: Iterable[Step], turn: Turn) -> list[Call]:
    """Return a turn's calls with their durations. A step may lack its span's id, so spans are matched by name."""
    durations: dict[tuple[str, str], deque[float]] = defaultdict(deque)
    for operation in turn.operations:
        durations[operation.kind, operation.name].append(operation.end - operation.start)
    calls = []
    for step in steps:
        kind: str = "model" if step.kind == "assistant" else step.kind
        if step.id.endswith(FAILURE_SUFFIX):
            kind = "run"
        left = durations[kind, step.name]
        seconds = left.popleft() if left and step.traced else None
        calls.append(Call(step.id, kind, step.name, step.agent, seconds, bool(step.error), step.internal))
    return calls
