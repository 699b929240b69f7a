import gzip
import json

import pytest

from ingest.files.reading import BadInput, read_file
from tests.support import CAPTURES, sessions_in
from tests.support.harness import counts
from tests.support.traffic import GOOD

REQUESTS = [json.loads(path.read_text()) for path in sorted((CAPTURES / "vercel-ai-v7").glob("*.json"))]
ROWS = [{"id": n, "messages": GOOD} for n in (1, 2)]
LAYOUTS = {
    "lines": lambda items: "\n".join(map(json.dumps, items)),
    "array": json.dumps,
    "indented array": lambda items: json.dumps(items, indent=2),
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "\n \n") + "\n\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saved", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, layout, saved):
    for name, items in (("otlp", REQUESTS), ("chat", ROWS)):
        (tmp_path / name).write_bytes(SAVED[saved](LAYOUTS[layout](items)))
    assert [counts(session.counts()) for session in sessions_in(tmp_path / "otlp")] == [(2, 4, 2, 720, 74)]
    assert [(s.key.id, counts(s.counts())) for s in sessions_in(tmp_path / "chat")] == [
        (n, (1, 2, 1, 0, 0)) for n in "12"
    ]


def test_protobuf_traces_and_logs_are_told_apart_whatever_their_names(tmp_path):
    for number, path in enumerate(sorted((CAPTURES / "otel-openai-v2-default").glob("*.pb"))):
        (tmp_path / f"{number}.pb.gz").write_bytes(gzip.compress(path.read_bytes()))
    (session,) = sessions_in(tmp_path)
    assert session.steps[-1].text == "Usually 3 to 5 business days."


def test_a_bad_line_is_named_and_costs_no_other(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text(
        f'{{"id": 1, "mess\n{json.dumps(ROWS[0])}\n\n{{"id": 2, "messages": "x"}}\n[1]\n{json.dumps(ROWS[1])}'
    )
    found = [(item.where.removeprefix(f"{path}, "), isinstance(item.content, BadInput)) for item in read_file(path, {})]
    assert found == [("line 1", True), ("line 2", False), ("line 4", True), ("line 5", True), ("line 6", False)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n \n", "empty"),
        ('{"id": 1}'.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(json.dumps(ROWS).encode())[:-20], "cut short"),
        ((CAPTURES / "langfuse" / "01-traces.pb").read_bytes()[:-5], "cut short"),
    ],
    ids=range(5),
)
def test_a_bad_file_says_why(tmp_path, content, cause):
    if content:
        (tmp_path / "f").write_bytes(content)
    (item,) = read_file(tmp_path / "f", {})
    assert cause in item.content.cause


def test_a_download_from_jaeger(tmp_path):
    def jaeger_span(span_id, values, **more):
        tags = [{"key": key, "type": type(value).__name__, "value": value} for key, value in values.items()]
        tags = [tag | {"type": "int64"} if tag["type"] == "int" else tag for tag in tags]
        times = {"startTime": 1_790_000_000_000_000, "duration": 2_000_000}
        return (
            {"traceID": "abc", "spanID": span_id, "operationName": "op", "processID": "p1", "tags": tags} | times | more
        )

    chat = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7, "session.id": "s"}
    said = [{"fields": [{"key": "event", "value": "gen_ai.choice"}, {"key": "content", "value": "Sorry."}]}]
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look", "error": True}
    spans = [
        jaeger_span("1", tool),
        jaeger_span("2", chat, logs=said, references=[{"refType": "CHILD_OF", "spanID": "1"}]),
    ]
    trace = {"traceID": "abc", "spans": spans, "processes": {"p1": {"serviceName": "shop", "tags": []}}}
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"data": [trace]}, indent=1))
    (session,) = sessions_in(path)
    assert (session.key, session.latency, session.counts()["input_tokens"]) == (("shop", "production", "s"), 2, 7)
    steps = {(step.kind, step.text, step.error, step.internal) for step in session.steps}
    assert steps == {
        ("tool", None, "error", False),
        ("assistant", None, "error", False),
        ("assistant", "Sorry.", "", True),
    }


def test_a_chat_in_geminis_format_with_parallel_calls_and_no_ids(tmp_path):
    calls = [{"functionCall": {"name": "look", "args": {"order": order}}} for order in "12"]
    results = [{"functionResponse": {"name": "look", "response": found}} for found in ({"ok": True}, {"error": "down"})]
    contents = [
        {"role": "user", "parts": [{"text": "Where are they?"}]},
        {"role": "model", "parts": calls},
        {"role": "user", "parts": results},
        {"role": "model", "parts": [{"text": "One has"}], "finishReason": "MAX_TOKENS"},
    ]
    path = tmp_path / "chat.jsonl"
    path.write_text(
        json.dumps({"id": "c", "systemInstruction": {"parts": [{"text": "Be kind."}]}, "contents": contents})
    )
    (session,) = sessions_in(path)
    texts = ["Be kind.", "Where are they?", "", '{"ok":true}', '{"error":"down"}', "One has"]
    assert [step.text for step in session.steps] == texts
    assert (session.counts()["turns"], session.steps[-1].finish_reason) == (1, "MAX_TOKENS")
