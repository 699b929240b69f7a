"""What comes late joins its session, and what cannot be read is named."""

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.traffic import attributes, says, span, user

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s", "gen_ai.response.id": "chatcmpl-1"}


def send_logs(app, events, of=None):
    request = ExportLogsServiceRequest()
    group = request.resource_logs.add()
    group.resource.attributes.extend(attributes({"service.name": "shop"}))
    records = group.scope_logs.add().log_records
    for number, (name, values) in enumerate(events):
        record = records.add(event_name=name, attributes=attributes(values))
        if of:
            record.trace_id, record.span_id = of.trace_id, of.span_id
            record.time_unix_nano = of.start_time_unix_nano + number
    headers = {"content-type": "application/x-protobuf"}
    app.http.post("/v1/logs", content=request.SerializeToString(), headers=headers).raise_for_status()


@pytest.mark.parametrize("meanwhile", ["the trace closes", "the session closes", "a restart", "the span is late"])
def test_late_log_records_join_their_call_once(start, meanwhile):
    app = start(sampling={"rate": 1})
    call = span("t", "chat", CHAT, start=app.now - 5)
    events = [("gen_ai.user.message", {"content": "Hi"}), ("gen_ai.choice", {"content": "<think>Hm</think>"})]
    if meanwhile == "the span is late":
        send_logs(app, events, call)
    else:
        app.send([call])
    if meanwhile == "the trace closes":
        app.wait(30)
    else:
        app.flush()
    if meanwhile == "a restart":
        app.restart()
    for _ in range(2):
        send_logs(app, events, call)
        app.send([call])
        app.flush()
        session = app.get("/api/sessions/s?service=shop")
        assert session["messages"] == [user("Hi"), says("<think>Hm</think>")]
        assert [v["criterion"] for v in session["verdicts"] if v["status"] == "fail"] == ["internals_shown"]
        assert [app.get("/api/stats")[name] for name in ("sessions", "model_calls")] == [1, 1]


@pytest.mark.parametrize("comes_first", [False, True])
def test_an_evaluation_that_names_only_a_response_joins_its_session(start, comes_first):
    app = start()
    values = {
        "gen_ai.evaluation.name": "thumbs",
        "gen_ai.evaluation.score.value": 0,
        "gen_ai.response.id": "chatcmpl-1",
    }
    steps = [
        lambda: app.send([span("t", "chat", CHAT, start=app.now - 5)]),
        lambda: send_logs(app, [("gen_ai.evaluation.result", values)]),
    ]
    for step in reversed(steps) if comes_first else steps:
        step()
        app.flush()
    assert app.get("/api/sessions/s?service=shop")["signals"]["thumbs"]["value"] == 0


def test_coverage_and_the_overview_name_what_was_not_read(start):
    app = start()
    plain = CHAT | {"gen_ai.input.messages": [user("Hi")], "gen_ai.output.messages": [says("Hello")]}
    odd = plain | {"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "hologram"}]}]}
    spans = [span(number, "chat", odd if number == 0 else plain, start=app.now - 9 + number) for number in range(4)]
    spans[1].trace_state = spans[2].trace_state = "vendor=1,ot=rv:abc;th:c"
    spans.append(span("x", "ask", {"gen_ai.operation.name": "converse", "gen_ai.usage.output_tokens": 5}))
    spans.append(span("y", "embed", {"gen_ai.operation.name": "embeddings", "gen_ai.usage.output_tokens": 0}))
    app.send(spans)
    app.flush()
    gaps = {gap["missing"]: gap["message"] for gap in app.get("/api/coverage")["items"]}
    assert gaps.keys() == {"tokens", "part:hologram", "sampled:25%", "dropped:converse"}
    assert gaps["part:hologram"].startswith("25% of model calls have parts of type `hologram`")
    assert gaps["sampled:25%"].startswith("50% of model calls are in traces that were sampled at 25%")
    page = app.http.get("/").text
    assert "hologram" in page and "1 span looks like a model call" in page


def test_a_side_call_that_has_joined_a_conversation_is_not_counted_again_when_it_is_resent(start):
    app = start()
    asked = user("Where is my parcel?")
    main = CHAT | {"gen_ai.input.messages": [asked], "gen_ai.output.messages": [says("On its way to you.")]}
    guard = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [{"role": "system", "content": "Is it safe?"}, asked],
        "gen_ai.output.messages": [says('{"safe": true}')],
    }
    spans = [span("guard", "chat", guard, start=app.now - 9), span("main", "chat", main, start=app.now - 5)]
    spans[0].links.add(trace_id=spans[1].trace_id, span_id=spans[1].span_id)
    for sent in (spans, spans[:1]):
        app.send(sent)
        app.flush()
        assert [app.get("/api/stats")[name] for name in ("sessions", "model_calls")] == [1, 2]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_guard_and_its_reply_may_be_stored_apart(start, order):
    app = start(sampling={"rate": 1})
    spans = []
    for place, (prompt, answer) in enumerate([("Is it safe?", '{"safe": true}'), ("Be kind.", "On its way.")]):
        given = [{"role": "system", "content": prompt}, user("Where is it?")]
        values = CHAT | {"gen_ai.input.messages": given, "gen_ai.output.messages": [says(answer)]}
        spans.append(span(place, "chat", values, start=app.now - 9 + 2 * place))
    for place in order:
        app.send([spans[place]])
        app.flush()
    assert app.session("s")["messages"] == [*given, says("On its way.")]
