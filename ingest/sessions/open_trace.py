"""Defines a trace that is still taking spans and log records."""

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
    """This is the event of a log record, which may arrive before the span that it belongs to."""

    span_id: str
    event: Event
    resource: Resource


@dataclass(slots=True)
class OpenTrace:
    id: str
    opened: float
    position: int  # This is the log position of its first record.
    seen: float = 0.0
    deadline: float = 0.0
    size: int = 0  # This is its share, in bytes, of the requests that brought its spans.
    has_root: bool = False
    has_genai: bool = False
    awaits_root: bool = False  # An earlier piece of it was read as an unfinished turn.
    session: SessionKey | None = None  # Until one of its spans has an id, this is the session of its earlier pieces.
    is_named_at_root: bool = False
    # This has the ids of the spans and parents in its earlier pieces, run together, if only those had the session's id.
    earlier_spans: str = ""
    given_ids: set[str] = field(default_factory=set)  # These are all the conversation ids that its spans have.
    spans: dict[str, Span] = field(default_factory=dict)
    # The key is `LogEvent.identity`, so that a resent record counts once.
    events: dict[tuple[int, int], PendingEvent] = field(default_factory=dict)

    def add(self, span: Span, session_keys: dict[str, None]) -> None:
        """Adds a span, unless it has been sent before, and notes what it says of the trace."""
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

    def is_detached(self) -> bool:
        """Return whether a late piece with no id hangs from a span that has yet to come, with an id of its own."""
        if self.given_ids or not self.earlier_spans or not (self.has_genai or self.events):
            return False
        needed = {span.parent_id or span.id for span in self.spans.values() if not span.is_root}
        needed.update(pending.span_id for pending in self.events.values())
        present = {span.id for span in self.spans.values() if not span.is_stand_in}
        return any(span_id not in self.earlier_spans for span_id in needed - present)

    def attach_events(self) -> None:
        """Gives each span the events of its log records, in order of time.

        Where the span is not here, a stand-in takes them. It is joined to the span in their session.
        """
        for span_id, event, resource in sorted(self.events.values(), key=lambda pending: pending.event.time):
            if span_id not in self.spans and is_content(event):
                self.spans[span_id] = self._stand_in(span_id, event.time / 1e9, resource)
                self.has_genai = True
            if span := self.spans.get(span_id):
                span.events.append(event)

    def user_id(self) -> str:
        return find_attribute(list(self.spans.values()), dialects.USER_KEYS)

    def service(self) -> str:
        """Names the service whose agent it is most likely about. A trace with no GenAI span is no agent's."""
        if self.session:
            return self.session.service
        return next((span.resource.service for span in self.spans.values() if self.has_genai), "")

    def _stand_in(self, span_id: str, time: float, resource: Resource) -> Span:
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
            is_stand_in=True,
        )

    def dropped_calls(self, classified: Iterable[ClassifiedSpans]) -> list[DroppedCall]:
        """Returns the spans that look like model calls and that no dialect knows, but for those around or in one."""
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
        """Returns the GenAI spans of each service and environment that took part in the trace."""
        if not self.has_genai:
            return {}
        by_service: dict[tuple[str, str], ClassifiedSpans] = defaultdict(dict)
        for span in self.spans.values():
            if found := dialects.classify(span):
                kind, dialect = found
                resource = span.resource
                by_service[resource.service, resource.environment][span.id] = ClassifiedSpan(span, kind, dialect)
        return by_service
