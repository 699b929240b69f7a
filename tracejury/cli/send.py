"""`tracejury send`: post files to a running service over OTLP/HTTP."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from ingest.files.chat import Conversation, to_request
from ingest.log import RecordKind
from ingest.model import SessionKey
from tracejury.common.client import Refused, ServiceClient
from tracejury.common.terminal import stdout
from tracejury.offline.inputs import Inputs

_BATCH_BYTES = 2 * 2**20
_PATHS = {RecordKind.TRACES: "/v1/traces", RecordKind.LOGS: "/v1/logs"}


class _Outgoing(NamedTuple):
    where: str
    kind: RecordKind
    body: bytes


def send(inputs: Inputs, client: ServiceClient, flush: bool) -> None:
    batch: list[_Outgoing] = []
    batch_bytes = 0
    sent = 0
    for request in _requests(inputs):
        if batch_bytes + len(request.body) > _BATCH_BYTES:
            _post(batch, client, inputs)
            batch = []
            batch_bytes = 0
        batch.append(request)
        batch_bytes += len(request.body)
        sent += 1
    _post(batch, client, inputs)
    if flush:
        client.request("POST", "/api/flush")
    if sent:
        later = "" if flush else " Sessions are stored once they have been idle; --flush stores them at once."
        stdout.print(f"Sent {sent} requests or conversations.{later}")
    inputs.raise_if_bad()


def _requests(inputs: Inputs) -> Iterator[_Outgoing]:
    contents: dict[SessionKey, int] = {}
    for where, item in inputs:
        if not isinstance(item, Conversation):
            yield _Outgoing(where, item.kind, item.request.SerializeToString())
            continue
        content = hash(item.model_dump_json(include={"messages", "version"}))
        if contents.setdefault(SessionKey(item.service, item.environment, item.id), content) == content:
            yield _Outgoing(where, RecordKind.TRACES, to_request(item, time.time()).SerializeToString())
        else:
            inputs.report(where, "its id is that of an earlier, different conversation")


def _post(batch: list[_Outgoing], client: ServiceClient, inputs: Inputs) -> None:
    for kind, path in _PATHS.items():
        requests = [request for request in batch if request.kind == kind]
        if not requests:
            continue
        where = requests[0].where if len(requests) == 1 else f"{requests[0].where} to {requests[-1].where}"
        try:
            # Concatenated protobuf messages parse as one merged message.
            reply = client.export(path, b"".join(request.body for request in requests))
        except Refused as error:
            inputs.report(where, str(error))
            continue
        partial = ExportTraceServiceResponse.FromString(reply).partial_success
        if partial.rejected_spans:
            inputs.report(where, f"{partial.rejected_spans} spans were rejected: {partial.error_message}")
