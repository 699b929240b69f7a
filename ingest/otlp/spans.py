"""Protobuf messages into plain spans and events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from ingest.common.values import first

OWN_SCOPE = "tracejury"  # of the events that we export, which may come back through a Collector
_STATUS_ERROR = 2
_PARENT_IS_REMOTE = 0x300
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)


@dataclass(slots=True, frozen=True)
class Resource:
    service: str
    environment: str
    attributes: dict[str, Any]


@dataclass(slots=True)
class Event:
    """A span event, or a log record tied to a span."""

    name: str
    attributes: dict[str, Any]
    body: Any = None
    time: int = 0


@dataclass(slots=True)
class Span:
    trace_id: str
    id: str
    parent_id: str
    is_root: bool  # of the trace, or of this process's part of it
    name: str
    start: float
    end: float
    error: str
    attributes: dict[str, Any]
    events: list[Event]
    lost_attributes: bool
    resource: Resource
    wrapper: "Span | None" = None  # its parent, where that has no other GenAI child and so repeats its facts


@dataclass(slots=True)
class LogEvent:
    trace_id: str
    span_id: str
    identity: tuple[int, int]  # the same when a request is resent
    event: Event
    resource: Resource


def has_valid_ids(span: Any) -> bool:
    trace_id, span_id = span.trace_id, span.span_id
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != _NO_TRACE and span_id != _NO_SPAN


def count_invalid(request: ExportTraceServiceRequest) -> int:
    scopes = (scope for group in request.resource_spans for scope in group.scope_spans)
    return sum(not has_valid_ids(span) for scope in scopes for span in scope.spans)


def read_spans(request: ExportTraceServiceRequest) -> Iterator[Span]:
    for group in request.resource_spans:
        resource = _resource(group.resource.attributes)
        for scope in group.scope_spans:
            for span in filter(has_valid_ids, scope.spans):
                parent, status, events = span.parent_span_id, span.status, span.events
                yield Span(
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    parent.hex(),
                    not any(parent) or span.flags & _PARENT_IS_REMOTE == _PARENT_IS_REMOTE,
                    span.name,
                    span.start_time_unix_nano / 1e9,
                    span.end_time_unix_nano / 1e9,
                    (status.message or "error") if status.code == _STATUS_ERROR else "",
                    _attributes(span.attributes),
                    [Event(event.name, _attributes(event.attributes)) for event in events] if events else [],
                    span.dropped_attributes_count > 0,
                    resource,
                )


def read_log_events(request: ExportLogsServiceRequest) -> Iterator[LogEvent]:
    """The GenAI events of a request. Ordinary log lines are passed over."""
    repeats: Counter[int] = Counter()
    for group in request.resource_logs:
        resource = _resource(group.resource.attributes)
        for record in (
            record for scope in group.scope_logs if scope.scope.name != OWN_SCOPE for record in scope.log_records
        ):
            attributes = _attributes(record.attributes)
            name = record.event_name or str(attributes.get("event.name"))
            if name.startswith("gen_ai."):
                digest = hash(record.SerializeToString())
                repeats[digest] += 1
                time = record.time_unix_nano or record.observed_time_unix_nano
                event = Event(name, attributes, _value(record.body), time)
                trace_id = record.trace_id.hex() if has_valid_ids(record) else ""
                yield LogEvent(trace_id, record.span_id.hex(), (digest, repeats[digest]), event, resource)


def _resource(pairs: Iterable[KeyValue]) -> Resource:
    attributes = _attributes(pairs)
    environment = first(attributes, "deployment.environment.name", "deployment.environment")
    return Resource(
        str(attributes.get("service.name") or "unknown_service"), str(environment or "production"), attributes
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or value.int_value or _value(value) for pair in pairs}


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
    return [
        KeyValue(
            key=key, value=AnyValue(string_value=value if isinstance(value, str) else orjson.dumps(value).decode())
        )
        for key, value in values.items()
        if value is not None
    ]
