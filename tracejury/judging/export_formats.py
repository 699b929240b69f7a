"""Verdicts as OTLP events, Langfuse scores and Phoenix trace annotations."""

import re
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from ingest.formats.dedup_index import load_dedup_index
from ingest.otlp.spans import OWN_SCOPE, text_attributes
from tracejury.store.verdicts import StoredVerdict

_SCORES = {"pass": 1.0, "fail": 0.0}
_LANGFUSE_ENVIRONMENT = re.compile(r"(?!langfuse)[a-z0-9_-]{1,40}")


def langfuse_scores(verdicts: list[StoredVerdict]) -> list[dict[str, Any]]:
    """Return categorical scores, since a Boolean one could not be replaced by `unknown`."""
    return [
        {
            "id": identifier,
            "traceId": trace_id,
            "name": verdict.criterion,
            "dataType": "CATEGORICAL",
            "value": verdict.status,
            "comment": verdict.rationale,
            "metadata": _metadata(verdict),
            # Langfuse replaces a score only if its timestamp is the same too.
            "timestamp": datetime.fromtimestamp(verdict.created_at, UTC),
            "environment": verdict.environment if _LANGFUSE_ENVIRONMENT.fullmatch(verdict.environment) else "default",
        }
        for (trace_id, identifier), verdict in _latest(verdicts).items()
    ]


def phoenix_annotations(verdicts: list[StoredVerdict]) -> list[dict[str, Any]]:
    return [
        {
            "identifier": identifier,
            "trace_id": trace_id,
            "name": verdict.criterion,
            "annotator_kind": "LLM" if verdict.scorer == "judge" else "CODE",
            "result": {"label": verdict.status, "score": _SCORES.get(verdict.status), "explanation": verdict.rationale},
            "metadata": _metadata(verdict),
        }
        for (trace_id, identifier), verdict in _latest(verdicts).items()
    ]


def _latest(verdicts: list[StoredVerdict]) -> dict[tuple[str, str], StoredVerdict]:
    """Return the last verdict for each trace id and stable id.

    The trace is the session's first to arrive, and not the blamed one: a late turn can move the blame, and Phoenix
    replaces an annotation only on the same trace.
    """
    latest = {}
    for verdict in verdicts:
        turn = min(load_dedup_index(verdict.ledger), key=lambda turn: (turn.received, turn.start))
        # The session's id enters only where it must, since an orphan trace gets a new one with its conversation.
        session = verdict.session_id if turn.is_shared else ""
        name = repr((verdict.service, verdict.environment, turn.trace_id, session, verdict.criterion))
        latest[turn.trace_id, str(uuid.uuid5(uuid.NAMESPACE_OID, name))] = verdict
    return latest


def _metadata(verdict: StoredVerdict) -> dict[str, str]:
    trace_id, span_id = _judged_span(verdict)
    names = ("service", "version", "session_id", "scorer_version", "code")
    return {name: getattr(verdict, name) for name in names} | {"trace_id": trace_id, "span_id": span_id}


def otlp_request(verdicts: list[StoredVerdict]) -> ExportLogsServiceRequest:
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
    if (score := _SCORES.get(verdict.status)) is not None:
        event.attributes.add(key="gen_ai.evaluation.score.value", value=AnyValue(double_value=score))
    return event


def _judged_span(verdict: StoredVerdict) -> tuple[str, str]:
    """Return the trace id and span id of the blamed call, or else of the session's last call."""
    ids = "", ""
    for turn in load_dedup_index(verdict.ledger):
        for operation in turn.operations:
            ids = turn.trace_id, operation.span_id
            if verdict.step.startswith(operation.span_id):
                return ids
    return ids
