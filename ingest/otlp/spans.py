"""Conversion of OTLP protobuf messages to plain spans and events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from ingest.common.values import first
from ingest.model import MAX_NAME

OWN_SCOPE = "tracejury"  # Scope of the events that we export, which a Collector may route back to us.
MOVED_CONTENT = "aws.content"  # Our name for the record into which AWS's distro moves a span's content.
_STATUS_ERROR = 2
_PARENT_IS_REMOTE = 0x300
_KIND_INTERNAL = 1
_ENTRY_KINDS = (2, 5)  # SERVER and CONSUMER spans begin a process's work, whether or not the SDK sets the flag.
_NO_TRACE = bytes(16)
_NO_SPAN = bytes(8)


@dataclass(slots=True, frozen=True)
class Resource:
    service: str
    environment: str
    attributes: dict[str, Any]


@dataclass(slots=True)
class Event:
    """A span event, or a log record that belongs to a span."""

    name: str
    attributes: dict[str, Any]
    body: Any = None
    time: int = 0  # Unix nanoseconds; set only for log records.


@dataclass(slots=True)
class Span:
    trace_id: str
    id: str
    parent_id: str
    is_root: bool  # Root of the trace, or of this process's part of it.
    name: str
    start: float
    end: float
    error: str
    attributes: dict[str, Any]
    events: list[Event]
    lost_attributes: bool
    resource: Resource
    wrapper: "Span | None" = None  # The parent, if this span lost attributes and is its only GenAI child.
    trace_state: str = ""
    is_placeholder: bool = False  # Synthesised from log records that arrived without their span.
    scope: str = ""  # Instrumentation scope name.
    is_internal: bool = True  # Span kind INTERNAL or unset.
    linked_traces: tuple[str, ...] = ()

    @property
    def known_as(self) -> list[str]:
        """The dedup keys that identify this span, and its log records, when they are resent."""
        names = [] if self.is_placeholder else [self.id]
        if self.events and (logged := self.events[-1].time):
            names.append(f"{self.id}@{logged}")
        return names


@dataclass(slots=True)
class LogEvent:
    trace_id: str
    span_id: str
    identity: tuple[int, int]  # Dedup key: stable when the request is resent.
    event: Event
    resource: Resource


def has_valid_ids(span: Any) -> bool:
    trace_id = span.trace_id
    span_id = span.span_id
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != _NO_TRACE and span_id != _NO_SPAN


def count_invalid(request: ExportTraceServiceRequest) -> int:
    scopes = (scope for group in request.resource_spans for scope in group.scope_spans)
    return sum(not has_valid_ids(span) for scope in scopes for span in scope.spans)


def service_of(group: Any) -> str:
    """Return the service name of a `ResourceSpans` or `ResourceLogs`."""
    return _resource(group.resource.attributes).service


def read_spans(request: ExportTraceServiceRequest) -> Iterator[Span]:
    """Yield the spans of a request, skipping those with invalid ids (see `count_invalid`)."""
    for group in request.resource_spans:
        resource = _resource(group.resource.attributes)
        for scope in group.scope_spans:
            scope_name = scope.scope.name
            for span in scope.spans:
                if not has_valid_ids(span):
                    continue
                parent = span.parent_span_id
                status = span.status
                events = span.events
                links = span.links
                kind = span.kind
                has_remote_parent = kind in _ENTRY_KINDS or (span.flags & _PARENT_IS_REMOTE) == _PARENT_IS_REMOTE
                error = ""
                if status.code == _STATUS_ERROR:
                    error = status.message or "error"
                yield Span(
                    trace_id=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent_id=parent.hex(),
                    is_root=has_remote_parent or not any(parent),
                    name=span.name,
                    start=span.start_time_unix_nano / 1e9,
                    end=span.end_time_unix_nano / 1e9,
                    error=error,
                    attributes=_attributes(span.attributes),
                    events=[Event(event.name, _attributes(event.attributes)) for event in events] if events else [],
                    lost_attributes=span.dropped_attributes_count > 0,
                    resource=resource,
                    trace_state=span.trace_state,
                    scope=scope_name,
                    is_internal=kind <= _KIND_INTERNAL,
                    linked_traces=tuple(link.trace_id.hex() for link in links if has_valid_ids(link)) if links else (),
                )


def read_log_events(request: ExportLogsServiceRequest) -> Iterator[LogEvent]:
    """Yield the GenAI and feature flag events of a request, skipping ordinary log lines."""
    repeats: Counter[int] = Counter()
    for group in request.resource_logs:
        resource = _resource(group.resource.attributes)
        for scope in group.scope_logs:
            if scope.scope.name == OWN_SCOPE:
                continue
            for record in scope.log_records:
                attributes = _attributes(record.attributes)
                name = record.event_name or str(attributes.get("event.name"))
                if not name.startswith(("gen_ai.", "feature_flag")):
                    if not _has_moved_content(record.body):
                        continue
                    name = MOVED_CONTENT
                digest = hash(record.SerializeToString())
                repeats[digest] += 1
                time = record.time_unix_nano or record.observed_time_unix_nano or 1
                yield LogEvent(
                    trace_id=record.trace_id.hex() if has_valid_ids(record) else "",
                    span_id=record.span_id.hex(),
                    identity=(digest, repeats[digest]),
                    event=Event(name, attributes, body=_value(record.body), time=time),
                    resource=resource,
                )


def _has_moved_content(body: AnyValue) -> bool:
    sides = [pair.value.kvlist_value.values for pair in body.kvlist_value.values if pair.key in ("input", "output")]
    return any(pair.key == "messages" for side in sides for pair in side)


def _resource(pairs: Iterable[KeyValue]) -> Resource:
    attributes = _attributes(pairs)
    service = attributes.get("service.name") or "unknown_service"
    environment = first(attributes, "deployment.environment.name", "deployment.environment") or "production"
    return Resource(str(service)[:MAX_NAME], str(environment)[:MAX_NAME], attributes)


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    attributes = {}
    for pair in pairs:
        value = pair.value
        # Nearly every value is a string or an integer, and reading those directly is quicker than asking its type.
        attributes[pair.key] = value.string_value or value.int_value or _value(value)
    return attributes


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return f"[binary, {len(value.bytes_value)} bytes]"
        case field:
            return getattr(value, field)


def text_attributes(values: dict[str, Any]) -> list[KeyValue]:
    """Return the values as OTLP string attributes. Other types are written as JSON, and None is omitted."""
    pairs = []
    for key, value in values.items():
        if value is not None:
            text = value if isinstance(value, str) else orjson.dumps(value).decode()
            pairs.append(KeyValue(key=key, value=AnyValue(string_value=text)))
    return pairs
