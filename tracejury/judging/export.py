"""The export of verdicts, with at-least-once delivery. Langfuse and Phoenix deduplicate them by a stable id."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import httpx
import orjson

from ingest.common import outbound
from ingest.common.values import as_count, first, parse
from ingest.formats.catalog import EXPORT_MARK
from ingest.formats.stored_object import StoredObject
from tracejury.common.errors import UserError
from tracejury.config import ExportConfig
from tracejury.judging.export_formats import langfuse_scores, otlp_request, phoenix_annotations
from tracejury.store import objects
from tracejury.store.connection import IN_FLIGHT, Store
from tracejury.store.verdicts import StoredVerdict, VerdictPlace, verdicts_stored_after

logger = logging.getLogger(__name__)

_BATCH = 2000
_UPSERT_BATCH = 500  # Langfuse takes 1 MiB, and Phoenix writes row by row before it answers.
_MAX_REQUESTS = 100
_TIME_LIMIT = 15.0
_PERMANENT_STATUSES = (400, 413, 422)  # Permanent refusals. Any other status is retried, as a wrong key may be fixed.


class ExportMark(StoredObject):
    """The export's cursor: the last verdict that was delivered or permanently refused."""

    stored_as = EXPORT_MARK

    after: VerdictPlace = (0, "", "", "")


_Post = Callable[[bytes, str], httpx.Response]  # Takes a body and a query string.


def _to_otlp(post: _Post, verdicts: list[StoredVerdict]) -> httpx.Response:
    return post(otlp_request(verdicts).SerializeToString(), "")


def _to_langfuse(post: _Post, verdicts: list[StoredVerdict]) -> httpx.Response:
    scores = langfuse_scores(verdicts)
    # An older server refuses a list, and then gets the scores one by one as the request is bisected.
    return post(orjson.dumps(scores if len(scores) > 1 else scores[0]), "")


def _to_phoenix(post: _Post, verdicts: list[StoredVerdict]) -> httpx.Response:
    """Write synchronously, so that a 200 means stored. Queue in Phoenix only what waits for its trace."""
    annotations = phoenix_annotations(verdicts)
    response = post(orjson.dumps({"data": annotations}), "?sync=true")
    # A 404 names the traces that Phoenix lacks. They may never come, and must not hold up the others.
    named = response.text if response.status_code == 404 else ""
    if waiting := [item for item in annotations if item["trace_id"] in named]:
        response = post(orjson.dumps({"data": waiting}), "?sync=false")
        if response.is_success and (ready := [item for item in annotations if item["trace_id"] not in named]):
            return post(orjson.dumps({"data": ready}), "?sync=true")
    return response


@dataclass(slots=True, frozen=True)
class _Format:
    path: str
    send: Callable[[_Post, list[StoredVerdict]], httpx.Response]
    content_type: str = "application/json"
    upserts: bool = True


_FORMATS = {
    "otlp": _Format("/v1/logs", _to_otlp, "application/x-protobuf", upserts=False),
    "langfuse": _Format("/api/public/scores", _to_langfuse),
    "phoenix": _Format("/v1/trace_annotations", _to_phoenix),
}


class Exporter:
    def __init__(self, config: ExportConfig, store: Store, settled: int = IN_FLIGHT) -> None:
        """Export only verdicts over `settled` seconds old, so that no insert with an earlier timestamp is in flight."""
        self._store = store
        self._settled = settled
        self._format = _FORMATS[config.format]
        self._url = str(config.endpoint).rstrip("/").removesuffix(self._format.path) + self._format.path
        self._headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        self._headers["content-type"] = self._format.content_type
        self.refused = 0

    def step(self) -> bool:
        """Send one batch, and return whether there was one. If it raises, the next step sends the same batch."""
        mark = objects.get(self._store, ExportMark) or ExportMark()
        limit = _UPSERT_BATCH if self._format.upserts else _BATCH
        verdicts = verdicts_stored_after(self._store, mark.after, self._settled, limit, self._format.upserts)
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
            if (rejected := self._send(part)) is not None:
                refused += rejected
            else:
                half = len(part) // 2
                unsent.extendleft([part[half:], part[:half]] if half else [])
                refused += not half
            if not unsent:
                break
        return len(verdicts) - sum(map(len, unsent)), refused

    def _send(self, verdicts: list[StoredVerdict]) -> int | None:
        """Return how many of the verdicts the endpoint rejected, or None if it refused the whole request for good."""
        try:
            response = self._format.send(self._post, verdicts)
        except httpx.HTTPError as error:
            raise UserError(f"export_verdicts.endpoint does not answer ({type(error).__name__})") from None
        if response.status_code in _PERMANENT_STATUSES:
            return None
        if not response.is_success:
            raise UserError(f"export_verdicts.endpoint answers HTTP {response.status_code}")
        return as_count(first(parse(response.text)[0], "rejected")) if response.status_code == 207 else 0

    def _post(self, body: bytes, query: str) -> httpx.Response:
        return outbound.post(self._url + query, body, self._headers, _TIME_LIMIT)
