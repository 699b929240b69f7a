"""Sends verdicts on as `gen_ai.evaluation.result` events, at least once."""

import logging
from collections import defaultdict

import httpx
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from ingest.formats.catalog import EXPORT_MARK
from ingest.formats.document import Document
from ingest.formats.ledger import load_ledger
from ingest.otlp.spans import OWN_SCOPE, text_attributes
from tracejury.config import ExportConfig
from tracejury.store import documents
from tracejury.store.connection import Store
from tracejury.store.verdicts import StoredVerdict, VerdictPlace, verdicts_stored_after

logger = logging.getLogger(__name__)

_BATCH = 2000
_SETTLED = 5  # After this many seconds, no insert with an earlier stamp is still under way.


class ExportMark(Document):
    """This is the place of the last verdict that the endpoint took."""

    stored_as = EXPORT_MARK

    after: VerdictPlace = (0, "", "", "")


def export_verdicts(config: ExportConfig, store: Store, settled: int = _SETTLED) -> bool:
    """Sends one batch, and returns whether one was sent."""
    mark = documents.get(store, ExportMark) or ExportMark()
    verdicts = verdicts_stored_after(store, mark.after, settled, _BATCH)
    if not verdicts:
        return False
    url = str(config.endpoint).rstrip("/").removesuffix("/v1/logs") + "/v1/logs"
    headers = {name: value.get_secret_value() for name, value in config.headers.items()}
    headers["content-type"] = "application/x-protobuf"
    try:
        httpx.post(url, content=_request(verdicts).SerializeToString(), headers=headers).raise_for_status()
    except httpx.HTTPError as error:
        logger.warning("Verdicts were not exported (%s); they will be sent again", type(error).__name__)
        return False
    documents.put(store, ExportMark(after=verdicts[-1].place))
    return True


def _request(verdicts: list[StoredVerdict]) -> ExportLogsServiceRequest:
    by_release = defaultdict(list)
    for verdict in verdicts:
        by_release[verdict.service, verdict.environment, verdict.version].append(_event(verdict))
    request = ExportLogsServiceRequest()
    for (service, environment, version), events in by_release.items():
        resource = {"service.name": service, "deployment.environment.name": environment, "service.version": version}
        group = request.resource_logs.add()
        group.resource.attributes.extend(text_attributes(resource))
        group.scope_logs.add(scope={"name": OWN_SCOPE}, log_records=events)
    return request


def _event(verdict: StoredVerdict) -> LogRecord:
    trace_id, span_id = _judged_span(verdict)
    attributes = {
        "gen_ai.evaluation.name": verdict.criterion,
        "gen_ai.evaluation.score.label": verdict.status,
        "gen_ai.evaluation.explanation": verdict.rationale or None,
        "error.type": verdict.code if verdict.status == "error" else None,
        "tracejury.session.id": verdict.session_id,
        "tracejury.scorer.version": verdict.scorer_version,
    }
    event = LogRecord(
        event_name="gen_ai.evaluation.result",
        time_unix_nano=round(verdict.stored_at * 1000) * 10**6,
        trace_id=bytes.fromhex(trace_id),
        span_id=bytes.fromhex(span_id),
        attributes=text_attributes(attributes),
    )
    if verdict.status in ("pass", "fail"):
        score = 1.0 if verdict.status == "pass" else 0.0
        event.attributes.add(key="gen_ai.evaluation.score.value", value=AnyValue(double_value=score))
    return event


def _judged_span(verdict: StoredVerdict) -> tuple[str, str]:
    """Returns the trace id and the span id of the call that is blamed, else those of the session's last call."""
    ids = "", ""
    for turn in load_ledger(verdict.ledger):
        for operation in turn.operations:
            ids = turn.trace_id, operation.span_id
            if verdict.step.startswith(operation.span_id):
                return ids
    return ids
