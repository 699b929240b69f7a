"""An export of Langfuse, Phoenix or LangSmith reads as the same session as the spans that went into the tool."""

import gzip
import json
import uuid
from datetime import UTC, datetime

import pytest
from langsmith.schemas import Run
from pydantic.alias_generators import to_snake

from ingest.files.reading import read_file
from ingest.otlp.spans import read_spans
from tests.support import CAPTURES, FIXTURES, sessions_in
from tests.support.browser import on_a_port
from tests.support.harness import counts
from tests.support.servers import cli
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import read_sessions

EXPORTS = FIXTURES / "tool-exports"


def text_of(name):
    return gzip.decompress((EXPORTS / f"{name}.gz").read_bytes()).decode()


def rows_of(name):
    return json.loads(text_of(name))["data"]


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def by_trace(rows):
    for trace_id in {row["traceId"] for row in rows}:
        own = [row for row in rows if row["traceId"] == trace_id]
        trace = {"id": trace_id, "sessionId": "conv-1001", "metadata": json.dumps(own[0]["metadata"])}
        yield trace, [row | {"sessionId": None, "metadata": None} for row in own]


def gist(session):
    steps = [(step.kind, step.text, step.turn) for step in session.steps]
    return session.key.id, session.counts(), steps, [(turn.trace_id, turn.end_state) for turn in session.turns]


def saved(tmp_path, text):
    path = tmp_path / "export.json"
    path.write_text(text)
    return path


OBSERVATIONS = rows_of("langfuse-observations.json")
PHOENIX = {
    "a page of the API": text_of("phoenix-spans.json"),
    "the JSONL download": lines(rows_of("phoenix-spans.json")),
    "a page of OTLP": text_of("phoenix-otlp.json"),
    "the OTLP download": json.dumps({"resource_spans": [{"scope_spans": [{"spans": rows_of("phoenix-otlp.json")}]}]}),
    "a data frame": text_of("phoenix-frame.jsonl"),
}
LANGFUSE = {
    "a page of the API": text_of("langfuse-observations.json"),
    "a table's export": json.dumps(OBSERVATIONS),
    "blob storage": lines({to_snake(key): value for key, value in row.items()} for row in OBSERVATIONS),
    "whole traces": lines(trace | {"observations": own} for trace, own in by_trace(OBSERVATIONS)),
    "downloads": lines({"trace": trace, "observations": own} for trace, own in by_trace(OBSERVATIONS)),
}


@pytest.mark.parametrize("shape", PHOENIX)
def test_phoenix(tmp_path, shape):
    inputs = Inputs([saved(tmp_path, PHOENIX[shape])], service="shop", version="7", environment="staging")
    (session,) = read_sessions(inputs, Config())
    assert gist(session) == gist(*sessions_in(CAPTURES / "openinference-openai"))
    assert (*session.key[:2], session.version, inputs.problems) == ("shop", "staging", "7", 0)


@pytest.mark.parametrize("shape", LANGFUSE)
def test_langfuse(tmp_path, shape):
    path = saved(tmp_path, LANGFUSE[shape])
    (session,) = sessions_in(path)
    assert gist(session) == gist(*sessions_in(CAPTURES / "langfuse"))
    assert (*session.key[:2], session.version) == ("support-agent", "production", "1.4.0")
    (renamed,) = read_sessions(Inputs([path], service="shop"), Config())
    assert (renamed.key.service, renamed.version) == ("shop", "1.4.0")


def test_a_langfuse_trace_with_no_root_observation_is_one_turn(tmp_path):
    calls = [row | {"parentObservationId": None} for row in OBSERVATIONS if row["type"] != "AGENT"]
    calls = [row | {"traceId": "order-7"} for row in calls if row["traceId"] == calls[0]["traceId"]]
    trace = {"id": "order-7", "release": "3", "output": "Shown to the user.", "observations": calls}
    (session,) = sessions_in(saved(tmp_path, json.dumps(trace)))
    assert (len(session.turns), session.counts()["model_calls"], session.version) == (1, 3, "3")
    assert session.steps[-1].text == "Shown to the user."


def as_run(span, run_ids):
    def run_id(span_id):  # As in a UUIDv7, the first half is the same for runs of one moment.
        return uuid.UUID("019b7700000070aa" + span_id)

    found = span.attributes
    metadata = {key.removeprefix("langsmith.metadata."): value for key, value in found.items() if ".metadata." in key}
    return Run(
        id=run_id(span.id),
        trace_id=uuid.UUID(span.trace_id),
        parent_run_id=run_id(span.parent_id) if span.parent_id in run_ids else None,
        session_id=uuid.UUID(int=1),  # The project, and not the conversation.
        name=span.name,
        run_type=found["langsmith.span.kind"],
        start_time=datetime.fromtimestamp(span.start, UTC),
        end_time=datetime.fromtimestamp(span.end, UTC),
        error=span.error or None,
        inputs=json.loads(found.get("gen_ai.prompt", "{}")),
        outputs=json.loads(found.get("gen_ai.completion", "null")),
        extra={"metadata": metadata | {"revision_id": "9"}},
    ).model_dump(mode="json")


def runs_of(path):
    spans = [span for item in read_file(path, {}) for span in read_spans(item.content.request)]
    runs = {span.id: span for span in spans if "langsmith.span.kind" in span.attributes}
    return [as_run(span, runs) for span in runs.values()]


def nested(runs, parent=None):
    return [run | {"child_runs": nested(runs, run["id"])} for run in runs if run["parent_run_id"] == parent]


@pytest.mark.parametrize("shape", [lines, lambda runs: json.dumps({"runs": runs}), lambda runs: lines(nested(runs))])
@pytest.mark.parametrize("name", ["nested", "parallel", "retry"])
def test_langsmith(tmp_path, name, shape):
    recorded = FIXTURES / "recorded" / "langsmith" / name / "traces.pb.gz"
    (session,) = sessions_in(saved(tmp_path, shape(runs_of(recorded))))
    assert (gist(session), session.version) == (gist(*sessions_in(recorded)), "9")


def test_a_pending_run_is_no_empty_reply_and_a_time_without_an_offset_is_utc(tmp_path):
    root = {"id": "r", "trace_id": "r", "run_type": "chain", "start_time": "2026-01-01T00:00:00"}
    call = root | {"id": "c", "parent_run_id": "r", "run_type": "llm", "prompt_tokens": 7, "completion_tokens": 2}
    call |= {"outputs": {"role": "assistant", "content": "One moment."}}
    (session,) = sessions_in(saved(tmp_path, lines([root, call])))
    (turn,) = session.turns
    assert (turn.has_root, turn.start, session.counts()["input_tokens"]) == (False, 1767225600, 7)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"run_type": "llm", "id": "1", "start_time": "2026-01-01"}, "LangSmith, trace_id: Field required"),
        (OBSERVATIONS[0] | {"startTime": "secret"}, "Langfuse, start_time: Input should be a valid datetime"),
        (OBSERVATIONS[0] | {"startTime": "0001-01-01"}, "the year is out of range"),
        ({"id": "t", "observations": ["an id"]}, "export the observations instead"),
        (rows_of("phoenix-spans.json")[0] | {"context": 5}, "Phoenix, id: Input should be a valid string"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_of_its_page_is_used(tmp_path, row, cause):
    good, bad = read_file(saved(tmp_path, json.dumps({"data": [OBSERVATIONS[0], row]})), {})
    assert good.content.request.resource_spans
    assert bad.where.endswith("row 2") and cause in bad.content.cause and "secret" not in bad.content.cause


def test_an_export_that_is_sent_twice_is_stored_once_under_the_given_service(start):
    app = start()
    with on_a_port(app) as url:
        for _ in range(2):
            options = ["--url", url, "--service", "shop", "--version", "7", "--flush"]
            assert cli("send", EXPORTS / "phoenix-spans.json.gz", *options).returncode == 0
    session = app.session("conv-1001")
    assert (session["service"], session["version"], counts(session)) == ("shop", "7", (2, 4, 2, 720, 74))
