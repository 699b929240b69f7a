"""Signals that are derived from conversations, and those that come as evaluation events."""

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from scorers.signals import derive_signals
from tests.support.traffic import GOOD, attributes, conversation, says, session_of, user, uses


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["Can I speak to a real person?"], {"handoff", "asks_for_human"}),
        (["转人工"], {"handoff", "asks_for_human"}),
        (["你是人工智能吗？"], set()),
        (["I need to talk with my manager first."], set()),
        (["This is absolutely ridiculous."], {"complaint"}),
        (["再不解决我就投诉"], {"complaint"}),
        (["我买的垃圾桶到哪了"], set()),
        (["I got the wrong size."], set()),
        (["Are you open on Sunday?", "When is waste collection?"], set()),
        (["Where is my bag", "Ugh, hurry up. This is taking forever!"], {"complaint"}),
        (["When will my parcel arrive?", "So when will my parcel arrive"], {"repeated_question"}),
        (["我的快递什么时候到", "我的快递什么时候到？"], {"repeated_question"}),
        (["Hello", "I already told you my number."], {"repeated_question", "complaint"}),
        (["Please look up the status of order 7", "Please look up the status of order 8"], set()),
        (["Yes, please go ahead with that.", "Yes, please go ahead with that."], set()),
    ],
)
def test_what_the_users_words_show(said, expected):
    found = derive_signals(session_of([message for text in said for message in (user(text), says("I see."))]))
    assert {name for name, value in found.items() if value} == expected and len(found) == 6


@pytest.mark.parametrize(
    ("answer", "handoff"),
    [
        ([*uses("transfer_to_human_agents"), says("Bye.")], 1),
        ([says("I'm transferring you to a human agent.")], 1),
        ([says("正在为您转接人工客服")], 1),
        ([*uses("transfer_to_billing_agent"), says("Billing here.")], 0),
        ([says("Would you like me to transfer you to a human agent?")], 0),
    ],
)
def test_a_handoff_is_to_a_person(answer, handoff):
    assert derive_signals(session_of([user("Help"), *answer]))["handoff"] == handoff


def test_without_content_only_errors_are_known():
    assert derive_signals(session_of(GOOD, content=False)) == {"errors": 0, "unanswered": 0}


def test_a_configured_tool_is_a_signal_and_a_late_turn_does_not_lose_it(start):
    app = start(signals={"handoff": {"tools": ["open_ticket"]}}, sampling={"quota": 0, "rate": 1e-9})
    messages = [user("This is a joke"), *uses("open_ticket"), says("Done."), user("Bye"), says("Bye.")]
    spans = conversation("s", messages, start=app.now - 60, window=1)
    for part in (spans[:4], spans[4:]):
        app.send(part)
        app.flush()
    assert {name for name, signal in app.session("s")["signals"].items() if signal["value"]} == {"handoff", "complaint"}


def evaluation(trace_id=b"", span_id=b"", **values):
    request = ExportLogsServiceRequest()
    group = request.resource_logs.add()
    group.resource.attributes.extend(attributes({"service.name": "shop"}))
    named = {"gen_ai.evaluation.name": "thumbs"} | {
        f"gen_ai.{key.replace('_', '.')}": value for key, value in values.items()
    }
    group.scope_logs.add().log_records.add(
        event_name="gen_ai.evaluation.result", attributes=attributes(named), trace_id=trace_id, span_id=span_id
    )
    return request


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("tied_by", ["session", "trace"])
def test_an_evaluation_event_reaches_its_session_before_or_after_the_close(start, tied_by, early):
    app = start(sampling={"quota": 0, "rate": 1e-9})
    spans = conversation("s", GOOD, start=app.now - 60)
    tie = (
        {"conversation_id": "s"}
        if tied_by == "session"
        else {"trace_id": spans[0].trace_id, "span_id": spans[0].span_id}
    )
    steps = [
        lambda: app.send(spans),
        lambda: app.export(evaluation(**tie, evaluation_score_label="thumbs down"), "/v1/logs"),
    ]
    for step in reversed(steps) if early else steps:
        step()
        app.flush()
    session = app.session("s")
    assert (session["signals"]["thumbs"]["value"], session["picked"]) == (0, early)


def test_an_evaluation_as_a_span_event_and_one_that_cannot_be_used(start):
    app = start()
    spans = conversation("s", GOOD, start=app.now - 60)
    values = {"gen_ai.evaluation.name": "satisfaction", "gen_ai.evaluation.score.value": 4}
    spans[-1].events.add(name="gen_ai.evaluation.result", attributes=attributes(values))
    app.send(spans)
    app.export(evaluation(evaluation_score_value=1), "/v1/logs")
    app.flush()
    assert app.session("s")["signals"]["satisfaction"]["value"] == 4
    assert "tracejury_unusable_evaluations_total 1.0" in app.http.get("/metrics").text


def test_to_accept_the_agents_offer_of_a_person_is_a_handoff_and_no_request():
    offer = says("I cannot change that. Shall I transfer you to a human agent?")
    found = derive_signals(
        session_of([user("Change it."), offer, user("Yes, transfer me to a human agent."), says("OK.")])
    )
    assert (found["handoff"], found["asks_for_human"]) == (1, 0)


def test_values_that_a_tool_call_gave_stay_once_the_signal_is_posted_instead(start):
    app = start(signals={"refunded": {"good": "low", "tools": ["issue_refund"]}})
    app.converse("refund", [user("Refund it."), *uses("issue_refund"), says("Done.")])
    app.converse("other", GOOD)
    app.flush()
    app.restart(signals={"refunded": {"good": "low"}})
    (rate,) = app.get("/api/rates", scorer="signal", criterion="refunded")["items"]
    assert (rate["fail_rate"], app.get("/api/sessions", failed="refunded")["total"]) == (0.5, 1)
