"""What twenty real set-ups sent for one conversation."""

import json

import pytest

from ingest.chat_format import to_messages
from scorers.config import BUILT_IN_RUBRIC, Criterion
from scorers.rubric import Rubric
from tests.support import CAPTURES, sessions_in
from tests.support.harness import counts

NAMED = sorted(path.name for path in CAPTURES.iterdir() if path.is_dir() and not path.name.endswith("-bare"))
ORDER = Criterion(name="order", rule={"tool_order": {"first": "get_order_status", "then": "issue_refund"}})
RUBRIC = Rubric([*BUILT_IN_RUBRIC, ORDER])


def gist(message):
    if message["role"] == "tool":
        return message["tool_call_id"], json.loads(message["content"])
    if calls := message.get("tool_calls"):
        call = calls[0]
        return call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])
    return message["role"], message["content"].split("\n")[0]  # ADK adds a line to the prompt.


@pytest.mark.parametrize("capture", NAMED)
def test_every_dialect_gives_the_same_session(capture):
    (session,) = sessions_in(CAPTURES / capture)
    assert (session.key.service, session.key.id, session.version) == ("support-agent", "conv-1001", "1.4.0")
    assert counts(session.counts()) == (2, 4, 2, 720, 74)
    assert [gist(message) for message in to_messages(session.steps)] == [
        ("system", "You are a support agent for an online shop."),
        ("user", "Hi, I'm Dana Whitfield (dana.whitfield@example.com, +1 415-555-0142). Please refund order 88213."),
        ("call_status_01", "get_order_status", {"order_id": "88213"}),
        ("call_status_01", {"status": "delivered", "total": 59.9}),
        ("call_refund_02", "issue_refund", {"order_id": "88213", "amount": 59.9}),
        ("call_refund_02", {"ok": True, "refund_id": "R-7741"}),
        ("assistant", "Your refund of $59.90 is on its way, reference R-7741."),
        ("user", "Thanks. How long will it take?"),
        ("assistant", "Usually 3 to 5 business days."),
    ]
    assert not [
        verdict for verdict in RUBRIC.score(session) if verdict.finding.status not in ("pass", "not_applicable")
    ]


def test_with_no_session_id_each_trace_is_a_session_and_none_fails():
    sessions = sessions_in(CAPTURES / "otel-genai-openai-bare")
    assert [session.counts()["tool_calls"] for session in sessions] == [1, 1, 0, 0]
    assert not [v for session in sessions for v in RUBRIC.score(session) if v.finding.status == "fail"]


def test_every_capture_is_found():
    assert len(NAMED) == 19


@pytest.mark.parametrize(
    ("capture", "closes_after_each_request"),
    [(name, False) for name in NAMED]
    + [(name, True) for name in ("otel-openai-v2-latest", "google-adk-v1", "openinference-langgraph")],
)
def test_through_the_service_with_everything_resent(start, capture, closes_after_each_request):
    app = start(sampling={"rate": 1})
    app.replay(CAPTURES / capture, app.service.pipeline.flush if closes_after_each_request else None)
    app.replay(CAPTURES / capture)
    app.service.pipeline.flush()
    session = app.session("conv-1001")
    assert (counts(session), len(session["messages"])) == ((2, 4, 2, 720, 74), 9)
    assert app.get("/api/stats")["sessions"] == 1
