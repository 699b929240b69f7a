"""A trace that is still receiving spans and log records."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ingest import dialects
from ingest.dialects import mlflow
from ingest.dialects.events import is_content
from ingest.model import SessionKey
from ingest.otlp.spans import Event, Resource, Span
from ingest.sessions.gaps import DroppedCall, as_label
from ingest.sessions.span_tree import ClassifiedSpan, ClassifiedSpans, find_attribute, find_session_id, lineage


class PendingEvent(NamedTuple):
    """A log record's event, which may arrive before its span."""

    span_id: str
    event: Event
    resource: Resource


@dataclass(slots=True)
class OpenTrace:
    """The buffered spans and log records of a trace. Times are ingestion times.

    A trace can be read more than once, as when spans arrive after it closed. Each such batch is a piece.
    """

    id: str
    opened: float
    position: int  # Log position of the first record.
    seen: float = 0.0
    deadline: float = 0.0
    size: int = 0  # Bytes: its share of the requests that brought its spans.
    has_root: bool = False
    has_genai: bool = False
    awaits_root: bool = False  # An earlier piece was read as an unfinished turn.
    session: SessionKey | None = None  # The earlier pieces' session, until a new span has a session id.
    is_named_at_root: bool = False
    # Concatenated span and parent ids of earlier pieces, if the session id was not on the root span.
    earlier_spans: str = ""
    given_ids: set[str] = field(default_factory=set)  # Every session id found on its spans.
    spans: dict[str, Span] = field(default_factory=dict)
    # Keyed by `LogEvent.identity`, so that a resent record counts once.
    events: dict[tuple[int, int], PendingEvent] = field(default_factory=dict)

    def add(self, span: Span, session_keys: dict[str, None]) -> None:
        """Add a span, unless it is a duplicate, and update the trace's root and session id."""
        if mlflow.SPAN_TYPE in span.attributes:
            mlflow.unquote_attributes(span)
        self.has_root |= span.is_root
        self.has_genai = self.has_genai or dialects.classify(span) is not None
        if not (self.session and self.given_ids) and (session_id := find_session_id([span], session_keys)):
            self.session = SessionKey(span.resource.service, span.resource.environment, session_id)
        for key in session_keys.keys() & span.attributes.keys():
            self.given_ids.add(str(span.attributes[key]))
            self.is_named_at_root |= span.is_root
        self.spans.setdefault(span.id, span)

    @property
    def has_several_ids(self) -> bool:
        return len(self.given_ids) > 1

    def is_orphan(self) -> bool:
        """Return whether this late piece has no session id, and a parent span that may supply one has not arrived."""
        if self.given_ids or not self.earlier_spans or not (self.has_genai or self.events):
            return False
        needed = {span.parent_id or span.id for span in self.spans.values() if not span.is_root}
        needed.update(pending.span_id for pending in self.events.values())
        present = {span.id for span in self.spans.values() if not span.is_placeholder}
        return any(span_id not in self.earlier_spans for span_id in needed - present)

    def attach_events(self) -> None:
        """Append each log record's event to its span, in time order.

        If the span is missing, a placeholder span takes the events, and is merged with the real one in the session.
        """
        for span_id, event, resource in sorted(self.events.values(), key=lambda pending: pending.event.time):
            if span_id not in self.spans and is_content(event):
                self.spans[span_id] = self._placeholder(span_id, event.time / 1e9, resource)
                self.has_genai = True
            if span := self.spans.get(span_id):
                span.events.append(event)

    def user_id(self) -> str:
        return find_attribute(list(self.spans.values()), dialects.USER_KEYS)

    def service(self) -> str:
        """Return the service most likely to be the agent, or "" if the trace has no GenAI span."""
        if self.session:
            return self.session.service
        return next((span.resource.service for span in self.spans.values() if self.has_genai), "")

    def _placeholder(self, span_id: str, time: float, resource: Resource) -> Span:
        return Span(
            trace_id=self.id,
            id=span_id,
            parent_id="",
            is_root=False,
            name="",
            start=time,
            end=time,
            error="",
            attributes={"gen_ai.operation.name": "chat"},
            events=[],
            lost_attributes=False,
            resource=resource,
            is_placeholder=True,
        )

    def dropped_calls(self, classified: Iterable[ClassifiedSpans]) -> list[DroppedCall]:
        """Return unrecognised spans that look like model calls, except ancestors and children of known calls."""
        known = {span_id: item for of_a_service in classified for span_id, item in of_a_service.items()}
        unknown = [span for span in self.spans.values() if span.id not in known and dialects.may_have_answer(span)]
        if not unknown:
            return []
        calls = [item.span for item in known.values() if item.kind == "model"]
        call_ids = {call.id for call in calls}
        around_calls = {above.id for call in calls for above in lineage(call, self.spans)}
        return [
            DroppedCall(span.resource.service, span.resource.environment, as_label(operation))
            for span in unknown
            if span.id not in around_calls and span.parent_id not in call_ids
            if (operation := dialects.unknown_operation(span))
        ]

    def classify_by_service(self) -> dict[tuple[str, str], ClassifiedSpans]:
        """Return the trace's GenAI spans, grouped by (service, environment)."""
        if not self.has_genai:
            return {}
        by_service: dict[tuple[str, str], ClassifiedSpans] = defaultdict(dict)
        for span in self.spans.values():
            if found := dialects.classify(span):
                kind, dialect = found
                resource = span.resource
                by_service[resource.service, resource.environment][span.id] = ClassifiedSpan(span, kind, dialect)
        return by_service
