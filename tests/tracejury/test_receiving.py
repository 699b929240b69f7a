import base64
import gzip
import json
import zlib

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from ingest import dialects
from tests.support import CAPTURES
from tests.support.harness import counts, statuses
from tests.support.servers import free_port
from tests.support.traffic import GOOD, conversation, request, says, span, user
from tracejury.web.grpc_receiver import start_grpc

BODY = request(conversation("s", GOOD)).SerializeToString()


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (BODY[:-9], {}, 400, "not a protobuf ExportTraceServiceRequest"),
        (b'{"resourceSpans": []}', {}, 400, "not a protobuf"),
        (BODY, {"content-encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(BODY)[:-9], {"content-encoding": "gzip"}, 400, "cut short"),
        (BODY, {"content-encoding": "br"}, 415, "Content-Encoding"),
        (BODY, {"content_type": "text/plain"}, 415, "Content-Type"),
    ],
    ids=range(6),
)
def test_a_broken_body_is_refused_with_its_cause(start, body, headers, status, cause):
    app = start()
    response = app.export(body, **headers)
    assert response.status_code == status and cause in Status.FromString(response.content).message
    assert app.service.log.size == 0


def test_a_bad_signal_is_refused_with_its_field_and_none_of_its_list_is_kept(start):
    app = start()
    good = {"service": "shop", "session_id": "s", "name": "done", "value": True}
    response = app.http.post("/api/signals", json=[good, good | {"value": "a@example.com"}])
    assert response.status_code == 400 and response.json()["detail"].startswith("1.value:")
    assert "example.com" not in response.text and app.service.log.size == 0
    assert app.post("/api/signals", good) == {"accepted": 1}


def as_json(body=BODY, hex_ids=True):
    document = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for item in document["resourceSpans"][0]["scopeSpans"][0]["spans"] if hex_ids else ():
        item.update({key: base64.b64decode(value).hex().upper() for key, value in item.items() if key.endswith("Id")})
    return document


@pytest.mark.parametrize("hex_ids", [True, False])
def test_json_is_the_same_trace_as_protobuf_and_is_answered_in_json(start, hex_ids):
    app = start()
    response = app.export(
        json.dumps(as_json(hex_ids=hex_ids) | {"future": 1}), content_type="application/json; charset=utf-8"
    )
    assert (response.headers["content-type"], response.json()) == ("application/json", {})
    assert app.export(BODY).headers["content-type"] == "application/x-protobuf"
    app.flush()
    assert counts(app.session("s")) == (1, 2, 1, 200, 20)


def test_gzip_in_chunks_at_langfuses_path(start):
    app = start()
    packed = gzip.compress(BODY[:100]) + gzip.compress(BODY[100:])
    chunks = (packed[at : at + 7] for at in range(0, len(packed), 7))
    assert app.export(chunks, "/api/public/otel/v1/traces", **{"content-encoding": "gzip"}).status_code == 200
    app.flush()
    assert counts(app.session("s")) == (1, 2, 1, 200, 20)


def nested(depth):
    value = {"stringValue": "deep"}
    for _ in range(depth):
        value = {"arrayValue": {"values": [value]}}
    return json.dumps({"resourceSpans": [{"resource": {"attributes": [{"key": "k", "value": value}]}}]})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"resourceSpans": [a@example.com', "not JSON"),
        ("[]", "object with `resourceSpans`"),
        ('{"resourceLogs": []}', "object with `resourceSpans`"),
        (
            '{"resourceSpans": [{"scopeSpans": [{"spans": [{"startTimeUnixNano": "a@example.com"}]}]}]}',
            "startTimeUnixNano",
        ),
        ('{"resourceSpans": [7]}', "resourceSpans"),
        (nested(60), "nested more than"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=range(7),
)
def test_bad_json_is_refused_in_json_without_being_quoted(start, body, cause):
    response = start().export(body, content_type="application/json")
    assert response.status_code == 400 and cause in response.json()["message"] and "example.com" not in response.text


def test_a_span_with_a_bad_id_is_rejected_alone(start):
    app = start()
    document = as_json()
    document["resourceSpans"][0]["scopeSpans"][0]["spans"] += [
        {"traceId": "0" * 32, "spanId": "1" * 16},
        {"traceId": "x"},
    ]
    reply = app.export(json.dumps(document), content_type="application/json").json()
    assert reply["partialSuccess"]["rejectedSpans"] == "2" and reply["partialSuccess"]["errorMessage"]
    app.flush()
    assert counts(app.session("s")) == (1, 2, 1, 200, 20)


def test_half_an_emoji_loses_nothing(start):
    app = start(sampling={"rate": 1})
    body = request(conversation("pb", [user("Hi XYZ"), says("Hello")])).SerializeToString()
    assert app.export(body.replace(b"XYZ", "😀".encode()[:3])).status_code == 200
    text = json.dumps(as_json(request(conversation("js", [user("Hi XYZ"), says("Hello ABC")])).SerializeToString()))
    text = text.replace("XYZ", r"\ud83d").replace("ABC", r"\\ud83d")  # in the body's JSON, and in the attribute's
    assert app.export(text, content_type="application/json").status_code == 200
    app.flush()
    assert [message["content"] for message in app.session("pb")["messages"]] == ["Hi \ufffd", "Hello"]
    assert [message["content"] for message in app.session("js")["messages"]] == ["Hi \ufffd", "Hello \ufffd"]


def test_a_compression_bomb_is_refused_without_being_unpacked(start):
    app = start()
    packer = zlib.compressobj(1, wbits=31)
    bomb = b"".join(packer.compress(bytes(2**24)) for _ in range(32)) + packer.flush()
    response = app.export(bomb, **{"content-encoding": "gzip"})
    assert response.status_code == 413 and "64 MiB" in Status.FromString(response.content).message


def test_a_full_log_asks_for_a_retry_and_takes_it_once_emptied(start):
    app = start(log={"max_size": len(BODY) + 100})
    assert app.export(BODY).status_code == 200
    response = app.export(BODY)
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    assert "full" in Status.FromString(response.content).message
    app.flush()
    assert app.export(BODY).status_code == 200


def test_an_unreadable_span_is_counted_and_its_neighbours_are_read(start, caplog, monkeypatch):
    read = dialects.read
    monkeypatch.setattr(dialects, "read", lambda span, *rest: read(span, *rest) if span.name != "odd" else int(span))
    app = start(sampling={"rate": 1})
    values = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": [{"role": "user", "parts": "a@example.com"}]}
    app.send([*conversation("s", GOOD), span(("s", 0), "odd", values, parent="root")])
    app.flush()
    session = app.session("s")
    assert session["messages"][-1]["content"] == "On its way." and "fail" not in statuses(session).values()
    assert "tracejury_unreadable_spans_total 1.0" in app.http.get("/metrics").text
    assert "example.com" not in caplog.text + json.dumps(session)


def test_the_service_says_what_is_missing(start, caplog):
    app = start()
    app.replay(CAPTURES / "otel-genai-openai-bare")
    app.send(conversation("s", GOOD, content=False), service="support-agent")
    app.flush()
    found = {item["missing"]: item["message"] for item in app.get("/api/coverage")["items"]}
    assert found.keys() == {"session_id", "content"}
    assert found["session_id"].startswith("80% of traces have no session id")
    assert "CAPTURE_MESSAGE_CONTENT" in found["content"] and found["content"] in caplog.text


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_real_exporters(serve, protocol):
    grpc_port = free_port()
    server = serve("--grpc-port", grpc_port)
    if protocol == "http":
        span_exporter = http_traces.OTLPSpanExporter(server.url + "/v1/traces", compression=Compression.Gzip)
        log_exporter = http_logs.OTLPLogExporter(server.url + "/v1/logs")
    else:
        span_exporter = grpc_traces.OTLPSpanExporter(f"http://127.0.0.1:{grpc_port}", compression=grpc.Compression.Gzip)
        log_exporter = grpc_logs.OTLPLogExporter(f"http://127.0.0.1:{grpc_port}")
    traces = TracerProvider()
    logs = LoggerProvider()
    traces.add_span_processor(SimpleSpanProcessor(span_exporter))
    logs.add_log_record_processor(SimpleLogRecordProcessor(log_exporter))
    values = {"gen_ai.operation.name": "chat", "session.id": "s", "padding": "x" * 5 * 2**20}  # over gRPC's own default
    with traces.get_tracer("test").start_as_current_span("chat", attributes=values):
        logs.get_logger("test").emit(event_name="gen_ai.user.message", body={"content": "Hello?"})
        logs.get_logger("test").emit(event_name="gen_ai.choice", body={"message": {"content": ""}})
    traces.shutdown()
    logs.shutdown()
    server.http.post("/api/flush")
    assert statuses(server.http.get("/api/sessions/s").json())["empty_reply"] == "fail"


def test_grpc_errors_say_whether_to_retry(start):
    app = start(log={"max_size": 10})
    port = free_port()
    server = start_grpc(app.service, f"127.0.0.1:{port}")
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for body, code in ((BODY[:-9], grpc.StatusCode.INVALID_ARGUMENT), (BODY, grpc.StatusCode.UNAVAILABLE)):
            with pytest.raises(grpc.RpcError) as error:
                export(body)
            assert error.value.code() == code
    server.stop(0).wait()
