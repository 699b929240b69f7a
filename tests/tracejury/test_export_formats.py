"""Verdicts reach Langfuse and Phoenix once each. TRACEJURY_TEST_PHOENIX names a Python that has `arize-phoenix`."""

import gzip
import json
import os
import subprocess

import httpx
import jsonschema_rs
import pytest

from tests.support import FIXTURES
from tests.support.servers import free_port, wait_until
from tests.support.traffic import GOOD, TOOL_FAILS, conversation, request, says, turns, user
from tracejury.common.errors import UserError
from tracejury.judging.export import Exporter

SCORE = json.loads(gzip.decompress((FIXTURES / "tool-exports" / "langfuse-score.schema.json.gz").read_bytes()))
CRITERIA = [{"name": "answers", "rule": "empty_reply"}]
ENDS_EMPTY = [*GOOD, user("And order 8?"), says("")]


@pytest.fixture
def exporting(start):
    def exporting(kind, url, criteria=CRITERIA):
        app = start(criteria=criteria, export_verdicts={"endpoint": url, "format": kind})
        return app, Exporter(app.service.config.export_verdicts, app.store, settled=0)

    return exporting


def store_and_export(app, exporter, spans):
    app.send(spans)
    app.flush()
    while exporter.step():
        pass


def two_sessions(app):
    return [conversation(name, GOOD, start=app.now - 60) for name in "ab"]


def test_a_revised_verdict_has_the_id_trace_and_time_of_the_langfuse_score_that_it_replaces(exporting, scripted):
    app, exporter = exporting("langfuse", scripted.url)
    first, second = turns("s", ENDS_EMPTY, start=app.now - 60)
    store_and_export(app, exporter, first)
    app.wait(86400)
    store_and_export(app, exporter, second)
    assert {received.path for received in scripted.requests} == {"/api/public/scores"}
    earlier, later = (received.json for received in scripted.requests)
    for score in (earlier, later):
        jsonschema_rs.validate(SCORE, score, validate_formats=True)
    assert (earlier["value"], later["value"], later["traceId"]) == ("pass", "fail", first[0].trace_id.hex())
    assert all(earlier[key] == later[key] for key in ("id", "name", "traceId", "timestamp"))
    assert later["metadata"]["trace_id"] == second[0].trace_id.hex()


def test_not_applicable_is_sent_only_where_it_may_replace_a_verdict(exporting, scripted):
    app, exporter = exporting("langfuse", scripted.url, [CRITERIA[0] | {"when": {"tool": "issue_refund"}}])
    first, second = turns("s", [user("Hi."), says("Hello."), user("Bye."), says("Bye.")], start=app.now - 60)
    store_and_export(app, exporter, first)
    assert not scripted.requests
    store_and_export(app, exporter, second)
    assert [received.json["value"] for received in scripted.requests] == ["not_applicable"]


def test_scores_that_langfuse_rejects_within_a_batch_are_counted_and_not_sent_again(exporting, scripted):
    scripted.answer = lambda received: (207, {"accepted": 1, "rejected": 1, "errors": []})
    app, exporter = exporting("langfuse", scripted.url)
    first, second = two_sessions(app)
    store_and_export(app, exporter, first + second)
    (received,) = scripted.requests
    assert (len({score["id"] for score in received.json}), exporter.refused) == (2, 1)


def test_a_langfuse_that_takes_no_list_gets_each_score(exporting, scripted):
    scripted.answer = lambda received: (400 if isinstance(received.json, list) else 200, "")
    app, exporter = exporting("langfuse", scripted.url)
    first, second = two_sessions(app)
    store_and_export(app, exporter, first + second)
    assert (len({received.json["id"] for received in scripted.requests[1:]}), exporter.refused) == (2, 0)


def test_only_a_trace_that_phoenix_lacks_is_queued_and_any_other_404_is_an_error(exporting, scripted):
    app, exporter = exporting("phoenix", scripted.url)
    known, missing = two_sessions(app)
    known_id, missing_id = known[0].trace_id.hex(), missing[0].trace_id.hex()
    scripted.answer = lambda received: (404, "Not Found")
    with pytest.raises(UserError, match="HTTP 404"):
        store_and_export(app, exporter, known + missing)
    scripted.answer = lambda received: (
        (404, f"Traces with IDs {missing_id} do not exist.") if len(received.json["data"]) > 1 else ""
    )
    assert exporter.step()
    assert [(received.path, received.json["data"][0]["trace_id"]) for received in scripted.requests[2:]] == [
        ("/v1/trace_annotations?sync=false", missing_id),
        ("/v1/trace_annotations?sync=true", known_id),
    ]


@pytest.fixture
def phoenix(tmp_path):
    python = os.environ.get("TRACEJURY_TEST_PHOENIX") or pytest.skip("TRACEJURY_TEST_PHOENIX is not set")
    port = free_port()
    settings = {"WORKING_DIR": tmp_path, "HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": free_port()}
    settings |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    environment = os.environ | {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
    with (
        subprocess.Popen([python, "-m", "phoenix.server.main", "serve"], env=environment, cwd=tmp_path) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}") as http,
    ):
        try:
            wait_until(lambda: http.get("/healthz").is_success)
            yield http
        finally:
            process.kill()


def test_a_real_phoenix_has_one_annotation_after_a_revision_and_one_for_a_trace_that_came_later(exporting, phoenix):
    def ingest(spans):
        body = request(spans).SerializeToString()
        phoenix.post("/v1/traces", content=body, headers={"content-type": "application/x-protobuf"})
        wait_until(lambda: spans[0].span_id.hex() in phoenix.get("/v1/projects/default/spans").text)

    def labels(spans):
        found = phoenix.get("/v1/projects/default/trace_annotations", params={"trace_ids": spans[0].trace_id.hex()})
        return [(item["name"], item["result"]["label"], item["result"]["score"]) for item in found.json()["data"]]

    app, exporter = exporting("phoenix", str(phoenix.base_url))
    first, second = turns("s", ENDS_EMPTY, start=app.now - 60)
    late = conversation("late", TOOL_FAILS, start=app.now - 60)
    ingest(first + second)
    store_and_export(app, exporter, first + late)
    assert labels(first) == [("answers", "pass", 1)]
    store_and_export(app, exporter, second)
    assert (labels(first), labels(second)) == ([("answers", "fail", 0)], [])
    ingest(late)
    assert (wait_until(lambda: labels(late)), exporter.refused) == ([("answers", "pass", 1)], 0)
