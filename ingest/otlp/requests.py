"""Parsing of OTLP request bodies, protobuf or JSON, into protobuf messages."""

import base64
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as ProtobufMessage
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ingest.common.values import parse_json
from ingest.log import RecordKind

MAX_BODY_BYTES = 64 * 2**20
MAX_NESTING = 100  # In protobuf messages; each level of a key-value attribute takes three.

OtlpRequest = ExportTraceServiceRequest | ExportLogsServiceRequest
REQUEST_TYPES: dict[RecordKind, type[OtlpRequest]] = {
    RecordKind.TRACES: ExportTraceServiceRequest,
    RecordKind.LOGS: ExportLogsServiceRequest,
}
JSON_ROOTS = {
    RecordKind.TRACES: ("resourceSpans", "resource_spans"),
    RecordKind.LOGS: ("resourceLogs", "resource_logs"),
}

_TRACE_FIELDS = ("resource_spans", "scope_spans", "spans")
_LOG_FIELDS = ("resource_logs", "scope_logs", "log_records")
_ID_DIGITS = {"traceId": 32, "spanId": 16, "parentSpanId": 16, "trace_id": 32, "span_id": 16, "parent_span_id": 16}
_KEYS_WITH_IDS = {
    *("resourceSpans", "scopeSpans", "spans", "links", "resourceLogs", "scopeLogs", "logRecords"),
    *("resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records"),
}


class BadRequest(Exception):
    """An unparsable request body. The message names the cause and never quotes the body."""


def request_from_protobuf(kind: RecordKind, body: bytes) -> tuple[OtlpRequest, bytes]:
    """Return the parsed request and its bytes, with any invalid UTF-8 repaired. Raises `BadRequest`."""
    request_type = REQUEST_TYPES[kind]
    try:
        return request_type.FromString(body), body
    except DecodeError:
        pass
    # A single string truncated inside a character fails the whole parse, which would lose every other span.
    try:
        lenient = _with_bytes_for_strings(kind).FromString(body)
    except DecodeError:
        raise BadRequest(
            f"the body is not a protobuf {request_type.__name__}: it is cut short, of another type,"
            f" or nested more than {MAX_NESTING} deep"
        ) from None
    _repair_strings(lenient, request_type.DESCRIPTOR)
    body = lenient.SerializeToString()
    return request_type.FromString(body), body


def split_by_trace(kind: RecordKind, body: bytes, partition_of: Callable[[bytes], int]) -> dict[int, bytes]:
    """Split a serialized request into one request per partition. `partition_of` maps a trace id to its partition."""
    groups_field, scopes_field, items_field = _TRACE_FIELDS if kind == RecordKind.TRACES else _LOG_FIELDS
    request_type = REQUEST_TYPES[kind]
    requests: dict[int, OtlpRequest] = defaultdict(request_type)
    for group in getattr(request_type.FromString(body), groups_field):
        for scope in getattr(group, scopes_field):
            by_partition = defaultdict(list)
            for item in getattr(scope, items_field):
                by_partition[partition_of(item.trace_id)].append(item)
            for partition, items in by_partition.items():
                group_copy = getattr(requests[partition], groups_field).add(resource=group.resource)
                scope_copy = getattr(group_copy, scopes_field).add(scope=scope.scope)
                getattr(scope_copy, items_field).extend(items)
    return {partition: request.SerializeToString() for partition, request in requests.items()}


def item_lists(kind: RecordKind, request: OtlpRequest) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each `ResourceSpans` or `ResourceLogs` of a request, with its per-scope lists of spans or log records."""
    groups_field, scopes_field, items_field = _TRACE_FIELDS if kind == RecordKind.TRACES else _LOG_FIELDS
    for group in getattr(request, groups_field):
        yield group, [getattr(scope, items_field) for scope in getattr(group, scopes_field)]


def request_from_json(kind: RecordKind, body: bytes) -> OtlpRequest:
    try:
        return request_from_json_value(kind, parse_json(body.decode("utf-8-sig", "replace")))
    except orjson.JSONDecodeError as error:
        raise BadRequest(f"the body is not JSON: {error}") from None


def request_from_json_value(kind: RecordKind, parsed: Any) -> OtlpRequest:
    root = JSON_ROOTS[kind][0]
    if not isinstance(parsed, dict) or (parsed and not any(key in parsed for key in JSON_ROOTS[kind])):
        raise BadRequest(f"expected a JSON object with `{root}`")
    try:
        _ids_to_base64(parsed)
        return json_format.ParseDict(
            parsed, REQUEST_TYPES[kind](), ignore_unknown_fields=True, max_recursion_depth=MAX_NESTING
        )
    except (json_format.ParseError, TypeError, RecursionError) as error:
        if isinstance(error, RecursionError) or "too deep" in str(error):
            raise BadRequest(f"the JSON is nested more than {MAX_NESTING} deep") from None
        # The library's message quotes the value, so only the names of the fields are passed on.
        path = re.match(r"(?:Failed to parse \w+ field: )*", str(error))
        fields = re.findall(r"parse (\w+) field", path[0] if path else "")
        raise BadRequest(f"the JSON has a value of the wrong type at `{'.'.join(fields) or root}`") from None


def _ids_to_base64(node: dict[str, Any]) -> None:
    """Rewrite OTLP's hex ids in place as the base64 that protobuf's JSON parser expects. Length tells them apart."""
    for key, value in node.items():
        if key in _KEYS_WITH_IDS and isinstance(value, list):
            for child in value:
                if isinstance(child, dict):
                    _ids_to_base64(child)
        elif key in _ID_DIGITS and isinstance(value, str):
            if len(value) == _ID_DIGITS[key] and re.fullmatch(r"[0-9a-fA-F]+", value):
                node[key] = base64.b64encode(bytes.fromhex(value)).decode()
            elif not re.fullmatch(r"[\w+/-]{11}=?|[\w+/-]{22}(==)?", value, re.ASCII):
                node[key] = ""  # Reject only this span, not the request.


@functools.cache
def _with_bytes_for_strings(kind: RecordKind) -> type[ProtobufMessage]:
    """Return a variant of the request type whose string fields are bytes, so that invalid UTF-8 parses."""
    pool = descriptor_pool.DescriptorPool()
    added = set()

    def add(file: FileDescriptor) -> None:
        if file.name in added:
            return
        added.add(file.name)
        for dependency in file.dependencies:
            add(dependency)
        copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        nested = [inner for outer in copy.message_type for inner in outer.nested_type]
        for message in [*copy.message_type, *nested]:
            for field in message.field:
                if field.type == field.TYPE_STRING:
                    field.type = field.TYPE_BYTES
        pool.Add(copy)

    descriptor: Any = REQUEST_TYPES[kind].DESCRIPTOR
    add(descriptor.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))


def _repair_strings(message: ProtobufMessage, original: Any) -> None:
    """Repair, in place, the UTF-8 of every field that is a string in the `original` descriptor."""
    for field, value in message.ListFields():
        declared = original.fields_by_name[field.name]
        if declared.message_type:
            children = value if declared.is_repeated else [value]
            for child in children:
                _repair_strings(child, declared.message_type)
        elif declared.type == declared.TYPE_STRING and declared.is_repeated:
            value[:] = [text.decode(errors="replace").encode() for text in value]
        elif declared.type == declared.TYPE_STRING:
            setattr(message, field.name, value.decode(errors="replace").encode())
