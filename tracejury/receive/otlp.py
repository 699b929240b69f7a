"""The path of an OTLP request into the log, from HTTP, gRPC or a Collector's Kafka topic."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from google.protobuf.message import Message as ProtobufMessage
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from ingest.log import Log, LogFull, RecordKind
from ingest.otlp.evaluations import EVALUATION, OWN_SERVICE_ONLY
from ingest.otlp.requests import MAX_BODY_BYTES, BadRequest, item_lists, request_from_json, request_from_protobuf
from ingest.otlp.spans import count_invalid, service_of
from tracejury.receive.posted import ServiceCheck

_SMALL = 4 * 2**20
_FOR_LARGE_BODIES = 2 * MAX_BODY_BYTES
_FOR_ALL = 3 * MAX_BODY_BYTES  # So large bodies cannot crowd out ordinary ones.


def receive(
    log: Log, kind: RecordKind, body: bytes, is_json: bool = False, check_services: ServiceCheck | None = None
) -> ProtobufMessage:
    """Validate the request, and return the response once it is durable in the log. Raises BadRequest or LogFull."""
    if is_json:
        request = request_from_json(kind, body)
        body = request.SerializeToString()
    else:
        request, body = request_from_protobuf(kind, body)
    if body and not request.ListFields():
        raise BadRequest(f"the body has none of the fields of a protobuf {type(request).__name__}")
    if check_services:
        groups = [group for group, _ in item_lists(kind, request)]
        check_services(map(service_of, groups))
        if EVALUATION.encode() in body:  # Unmarked, it could evaluate another service's session by its trace id.
            for group in groups:
                group.resource.attributes.add(key=OWN_SERVICE_ONLY, value={"bool_value": True})
            body = request.SerializeToString()
    if body:
        log.append(kind, body)
    if not isinstance(request, ExportTraceServiceRequest):
        return ExportLogsServiceResponse()
    response = ExportTraceServiceResponse()
    if rejected := count_invalid(request):
        response.partial_success.rejected_spans = rejected
        response.partial_success.error_message = "a trace id has 16 bytes and a span id 8, and neither is all zeroes"
    return response


class InFlight:
    """A limit on the total bytes of the requests that are being received."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.reserved = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves bytes until the block ends, and raises LogFull if there is no room."""
        own_bytes = 0

        def claim(size: int) -> None:
            nonlocal own_bytes
            with self._lock:
                if self.reserved + size > (_FOR_ALL if own_bytes + size <= _SMALL else _FOR_LARGE_BODIES):
                    raise LogFull("too many large requests are being received at once")
                self.reserved += size
                own_bytes += size

        try:
            yield claim
        finally:
            with self._lock:
                self.reserved -= own_bytes
