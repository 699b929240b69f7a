"""Crashed, unfinished and linked turns, through the whole service."""

import gzip
import time

import pytest

from tests.support import FIXTURES
from tests.support.harness import statuses, tables
from tests.support.rollouts import Rollout
from tests.support.traffic import GOOD, TWO_TURNS, says, span, turns, user, uses

MUST_SUBMIT = [{"name": "submits", "priority": "P0", "rule": {"must_call": "submit"}}]
SUBMITS = [user("Do it."), *uses("test"), *uses("submit"), says("It is done.")]


def with_plain_root(spans, error=None):
    """Leaves the root only its conversation id."""
    del spans[-1].attributes[0]
    if error:
        spans[-1].status.code, spans[-1].status.message = 2, error
    return spans


@pytest.mark.parametrize(
    ("library", "error_type"),
    [
        ("openinference-langgraph", "GraphRecursionError"),
        ("agents-sdk-otel", "Max turns exceeded"),
        ("agents-sdk-openinference", "Max turns exceeded"),
    ],
)
def test_a_real_agents_crash_shows_in_the_console(start, visit, library, error_type):
    app = start(sampling={"rate": 1})
    app.export(gzip.decompress((FIXTURES / "recorded" / library / "step-limit/traces.pb.gz").read_bytes()))
    app.flush()
    session = app.session("conv-1")
    assert (session["end_states"], session["passed"]) == (["answered", "failed"], False)
    assert session["signals"]["errors"]["value"] == 1
    assert "failed turn" in visit(app, "/sessions").inner_text()
    assert f"failed: {error_type}" in visit(app, f"/sessions/{session['id']}").inner_text()
    assert f"A turn failed with no answer: {error_type}" in visit(app, "/problems").inner_text()


def test_problems_has_each_error_type_though_a_tool_failed_first(start):
    app = start()
    failing = [user("Go."), *uses("look", "Error: down")]
    for number, error in enumerate(["KeyError: Ann Lee", "KeyError: Bo Chen", "TimeoutError"]):
        app.send(with_plain_root(turns(str(number), failing, start=app.now - 60)[0], error))
    app.flush()
    problems = [(item["code"], item["subject"], item["seen"]) for item in app.get("/api/problems")["items"]]
    assert problems == [("failed_turn", "KeyError", 2), ("failed_turn", "TimeoutError", 1), ("tool_error", "look", 3)]
    assert "Ann Lee" not in tables(app)


def test_a_canary_that_crashes_in_three_of_ten_sessions_is_rolled_back(start):
    app = start()
    rollout = Rollout(app, minutes_ago=40)
    rollout.serve("1", 0, 30, each=10)
    for number in range(200):
        has_crashed = number % 10 < 3
        (spans,) = turns(f"c{number}", GOOD[:-1] if has_crashed else GOOD, start=rollout.time(10) + 6 * number)
        app.send(with_plain_root(spans, "KeyError" if has_crashed else None), version="2")
    app.flush()
    assert app.release("2")["decision"] == "rollback"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("error", "state"), [(None, "answered"), ("KeyError", "failed")])
def test_a_late_root_ends_a_stored_turn(start, restarts, error, state):
    app = start(criteria=MUST_SUBMIT, built_in={"empty_reply": True})
    (spans,) = turns("s", SUBMITS[:3] if error else SUBMITS, start=app.now - 2000, step=200)
    app.send(with_plain_root(spans, error)[:1])
    app.flush()
    assert app.store.column("SELECT end_states FROM sessions") == [["unfinished"]]
    assert app.store.column("SELECT status FROM verdicts WHERE criterion = 'submits'") == ["unknown"]
    app.send(spans[1:-1])
    app.flush()
    if restarts:
        app.restart()
    app.send(spans[-1:])
    app.flush()
    session = app.session("s")
    assert (session["end_states"], app.get("/api/stats")["sessions"]) == ([state], 1)
    assert [statuses(session)[name] for name in ("submits", "empty_reply")] == ["fail" if error else "pass"] * 2


def test_a_long_request_that_is_no_agents_makes_no_session_and_its_service_is_named(start, visit):
    app = start()
    app.converse("s", GOOD)
    app.send([span("health", "GET", {}, app.now - 9)])
    app.send([span("report", "GET", {"session.id": "web"}, app.now - 900, 800)], service="reports")
    app.flush()
    assert app.get("/api/stats")["sessions"] == 1
    assert [gap["service"] for gap in app.get("/api/coverage")["items"] if gap["missing"] == "sessions"] == ["reports"]
    assert "reports production 1 span has come" in visit(app, "/").inner_text()


def test_a_run_that_is_named_late_has_all_its_text_if_it_is_picked_and_none_if_not(start):
    app = start(sampling={"rate": 0.3, "quota": 0})
    runs = {f"run{number}": turns(f"run{number}", TWO_TURNS, start=app.now - 900) for number in range(20)}
    for pieces in (lambda first, second: first + second[:-1], lambda first, second: second[-1:]):
        app.send([item for run in runs.values() for item in pieces(*run)])
        app.flush()
    sessions = list(map(app.session, runs))
    whole = [message.get("content") for message in TWO_TURNS]
    for session in sessions:
        assert [message["content"] for message in session["messages"]] == (whole if session["picked"] else [])
    kept = app.store.value("SELECT count() FROM transcript_rows FINAL WHERE steps != '[]'")
    assert 0 < kept == sum(session["picked"] for session in sessions) < len(runs)


def test_an_unfinished_trace_that_ends_with_no_id_keeps_no_text_unless_it_is_picked(start):
    app = start(sampling={"rate": 0.0001, "quota": 0})
    (spans,) = turns("s", GOOD, start=app.now - 60, root={"gen_ai.conversation.id": None})
    for piece in (spans[:-1], spans[-1:]):
        app.send(piece)
        app.flush()
    assert app.store.column("SELECT steps FROM transcript_rows FINAL") == ["[]"]


@pytest.mark.parametrize("order", ["together", "side call first", "conversation first"])
@pytest.mark.parametrize("on_kafka", [False, True])
def test_a_side_call_joins_by_its_span_link(start, request, order, on_kafka):
    app = start(log={"kafka": request.getfixturevalue("broker").config()} if on_kafka else {}, sampling={"rate": 1})
    began = time.time() - 60  # A broker stamps its records by the real clock.
    (spans,) = turns("s", GOOD, start=began)
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [{"role": "system", "content": "Classify the message."}, GOOD[0]],
        "gen_ai.output.messages": [says("safe")],
    }
    check = span("check", "guard", values, began - 1, 0.5)
    check.links.add(trace_id=spans[-1].trace_id, span_id=spans[-1].span_id)
    sends = {"together": [[check, *spans]], "side call first": [[check], spans], "conversation first": [spans, [check]]}
    for piece in sends[order]:
        app.send(piece)
        app.flush()
    session = app.session("s")
    assert (app.get("/api/stats")["sessions"], session["model_calls"], session["turns"]) == (1, 3, 1)
    assert [message["content"] for message in session["messages"]] == [said.get("content") for said in GOOD]


def test_a_session_without_evidence_is_not_shown_as_passed(start, visit):
    app = start(criteria=[{"name": "no_promises", "rule": {"forbidden_phrases": ["guarantee"]}}])
    app.converse("s", GOOD, content=False)
    app.flush()
    session = app.session("s")
    assert (session["score"], session["passed"]) == (None, None)
    assert "too little evidence" in visit(app, f"/sessions/{session['id']}").inner_text()


def chat(trace, question, answer, start, parent="root", error=None, **more):
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [user(question)],
        "gen_ai.output.messages": answer and [answer],
    }
    return span(trace, question, values | more, start, 1, parent, error)


def named(conversation):
    return {"gen_ai.conversation.id": conversation}


def contents(session):
    return [message["content"] for message in session["messages"]]


@pytest.mark.parametrize("flushes", [False, True])
def test_a_call_that_comes_before_its_id_does_not_join_the_earlier_conversation_of_its_trace(start, flushes):
    app = start(sampling={"rate": 1})
    now = app.now
    first = [chat("job", "A zebra", says("Yes."), now, "one"), span("job", "one", named("first"), now, 2, "root")]
    pieces = [
        [span("job", "root", {}, now, 0.1), *first],
        [chat("job", "A quagga", says("No."), now + 15, "two")],
        [span("job", "two", named("second"), now + 14, 30, "root")],
    ]
    for piece in pieces:
        app.send(piece)
        app.flush() if flushes else app.wait(30)
    app.flush()
    assert [contents(app.session(name)) for name in ("first", "second")] == [["A zebra", "Yes."], ["A quagga", "No."]]
    assert (app.get("/api/stats")["sessions"], app.session("second")["end_states"]) == (2, ["answered"])
    app.post("/api/forget", {"session": "second"})
    assert "quagga" not in tables(app)


@pytest.mark.parametrize("order", ["together", "link first", "link last"])
@pytest.mark.parametrize("reason", ["another user", "several conversations"])
def test_a_span_link_is_not_followed_where_it_may_join_two_people(start, order, reason):
    app = start(sampling={"rate": 1})
    now = app.now - 60
    host = [chat("t", "One", says("Yes."), now, **named("first")), span("t", "root", {"user.id": "1"}, now, 5)]
    if reason == "several conversations":
        host.append(chat("t", "Two", says("Yes."), now + 2, **named("second")))
    linking = chat("other", "Three", says("No."), now + 9, None, **{"user.id": "2" if len(host) == 2 else None})
    linking.links.add(trace_id=host[0].trace_id, span_id=host[0].span_id)
    sends = {"together": [[*host, linking]], "link first": [[linking], host], "link last": [host, [linking]]}
    for piece in sends[order]:
        app.send(piece)
        app.flush()
    assert app.store.column("SELECT model_calls FROM sessions") == [1] * len(host)


@pytest.mark.parametrize(
    "order", ["calls, step, root", "root, calls, step", "root, step, calls", "calls, root, restart, step"]
)
def test_a_crash_under_a_sound_root_is_a_failure_in_any_order(start, order):
    app = start()
    now = app.now - 60
    pieces = {
        "calls": [chat("t", "Go", uses("look")[0], now + 1, **named("s"))],
        "step": [span("t", "step", {}, now + 3, 1, "root", "KeyError")],
        "root": [span("t", "root", {}, now, 5)],
    }
    for name in order.split(", "):
        app.restart() if name == "restart" else app.send(pieces[name])
        app.flush()
    assert app.session("s")["end_states"] == ["failed"]


def test_work_that_outlasts_its_request_and_crashes_is_a_failure(start):
    app = start()
    now = app.now
    app.send([span("t", "root", {}, now, 0.1)])
    app.wait(22)
    failed = chat("t", "Go", None, now + 20, "work", "TimeoutError", **named("s"))
    app.send([failed, span("t", "work", {}, now, 22, "root", "TimeoutError")])
    app.flush()
    assert app.session("s")["end_states"] == ["failed"]


def test_an_error_in_a_web_session_of_another_service_is_no_turn(start):
    app = start()
    app.converse("s", GOOD)
    app.flush()
    app.send([span("cart", "render", {"session.id": "web"}, app.now - 9, error="TypeError")], service="browser")
    app.flush()
    assert app.get("/api/stats")["sessions"] == 1


def test_a_failed_turn_keeps_its_question_when_the_next_one_comes(start):
    app = start(sampling={"rate": 1})
    for trace, question, error in (("1", "Where is it?", "OutputParserException"), ("2", "Hello?", None)):
        began = app.now - 60 / int(trace)
        app.send(
            [chat(trace, question, says("It is here."), began), span(trace, "root", named("s"), began, 2, None, error)]
        )
        app.flush()
    assert contents(app.session("s")) == ["Where is it?", "Hello?", "It is here."]
