"""Defines a trace that is still taking spans and log records."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ingest import dialects
from ingest.model import SessionKey
from ingest.otlp.spans import Event, Span
from ingest.sessions.turns import ClassifiedSpan, ClassifiedSpans


class PendingEvent(NamedTuple):
    """This is the event of a log record, which may arrive before the span that it belongs to."""

    span_id: str
    event: Event


@dataclass(slots=True)
class OpenTrace:
    opened: float
    position: int  # This is the log position of its first record.
    seen: float = 0.0
    deadline: float = 0.0
    size: int = 0  # This is its share, in bytes, of the requests that brought its spans.
    has_root: bool = False
    has_genai: bool = False
    session: SessionKey | None = None
    spans: dict[str, Span] = field(default_factory=dict)
    # The key is `LogEvent.identity`, so that a resent record counts once.
    events: dict[tuple[int, int], PendingEvent] = field(default_factory=dict)

    def attach_events(self) -> None:
        """Gives each span the events of its log records, in order of time."""
        for span_id, event in sorted(self.events.values(), key=lambda pending: pending.event.time):
            if span := self.spans.get(span_id):
                span.events.append(event)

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
