"""The export of verdicts as OTLP `gen_ai.evaluation.result` events, with at-least-once delivery."""

import logging
from collections import defaultdict, deque

import httpx
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from ingest.common import outbound
from ingest.formats.catalog import EXPORT_MARK
from ingest.formats.dedup_index import load_dedup_index
from ingest.formats.stored_object import StoredObject
from ingest.otlp.spans import OWN_SCOPE, text_attributes
from tracejury.common.errors import UserError
from tracejury.config import ExportConfig
from tracejury.store import objects
from tracejury.store.connection import IN_FLIGHT, Store
from tracejury.store.verdicts import StoredVerdict, VerdictPlace, verdicts_stored_after

logger = logging.getLogger(__name__)

_BATCH = 2000
_MAX_REQUESTS = 100
_TIME_LIMIT = 15.0
_PERMANENT_STATUSES = (400, 413, 422)  # Permanent refusals. Any other status is retried, as a wrong key may be fixed.


class ExportMark(StoredObject):
    """The export's cursor: the last verdict that was delivered or permanently refused."""

    stored_as = EXPORT_MARK

    after: VerdictPlace = (0, "", "", "")


class Exporter:
    def __init__(self, config: ExportConfig, store: Store, settled: int = IN_FLIGHT) -> None:
        """Export only verdicts over `settled` seconds old, so that no insert with an earlier timestamp is in flight."""
        self._store = store
        self._settled = settled
        self._url = str(config.endpoint).rstrip("/").removesuffix("/v1/logs") + "/v1/logs"
        self._headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        self._headers["content-type"] = "application/x-protobuf"
        self.refused = 0

    def step(self) -> bool:
        """Send one batch, and return whether there was one. If it raises, the next step sends the same batch."""
        mark = objects.get(self._store, ExportMark) or ExportMark()
        verdicts = verdicts_stored_after(self._store, mark.after, self._settled, _BATCH)
        if not verdicts:
            return False
        settled, refused = self._send_in_order(verdicts)
        if refused:
            self.refused += refused
            logger.error("export_verdicts.endpoint has refused %d verdicts for good, and they are left out", refused)
        objects.put(self._store, ExportMark(after=verdicts[settled - 1].place))
        return True

    def _send_in_order(self, verdicts: list[StoredVerdict]) -> tuple[int, int]:
        """Send the verdicts, and bisect a refused request to find those that cause it.

        Return how many were dealt with, and how many of those were refused. The next step sends the rest.
        """
        unsent = deque([verdicts])
        refused = 0
        for _ in range(_MAX_REQUESTS):
            part = unsent.popleft()
            if not self._send(part):
                half = len(part) // 2
                unsent.extendleft([part[half:], part[:half]] if half else [])
                refused += not half
            if not unsent:
                break
        return len(verdicts) - sum(map(len, unsent)), refused

    def _send(self, verdicts: list[StoredVerdict]) -> bool:
        try:
            response = outbound.post(self._url, _request(verdicts).SerializeToString(), self._headers, _TIME_LIMIT)
        except httpx.HTTPError as error:
            raise UserError(f"export_verdicts.endpoint does not answer ({type(error).__name__})") from None
        if not response.is_success and response.status_code not in _PERMANENT_STATUSES:
            raise UserError(f"export_verdicts.endpoint answers HTTP {response.status_code}")
        return response.is_success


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
    """Return the trace id and span id of the blamed call, or else of the session's last call."""
    ids = "", ""
    for turn in load_dedup_index(verdict.ledger):
        for operation in turn.operations:
            ids = turn.trace_id, operation.span_id
            if verdict.step.startswith(operation.span_id):
                return ids
    return ids
