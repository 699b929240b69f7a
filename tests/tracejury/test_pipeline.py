import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import CAPTURES
from tests.support.harness import counts, statuses
from tests.support.traffic import GOOD, TOOL_FAILS, TWO_TURNS, conversation, says, turns, user, uses

ALL = {"rate": 1}
ORDER = {
    "name": "order",
    "priority": "P0",
    "rule": {"tool_order": {"first": "get_order_status", "then": "issue_refund"}},
}
BLIND_REFUND = [user("Refund it."), *uses("issue_refund", order="7"), says("Done.")]


def contents(session):
    return [message["content"] for message in session["messages"]]


@pytest.mark.parametrize("capture", ["otel-genai-openai-span", "pydantic-ai"])
def test_a_real_capture_is_one_masked_session(start, capture):
    app = start(sampling=ALL)
    app.replay(CAPTURES / capture)
    app.flush()
    session = app.session("conv-1001")
    assert counts(session) == (2, 4, 2, 720, 74)
    assert set(statuses(session).values()) == {"pass"}, statuses(session)
    text = json.dumps(session)
    assert "<EMAIL_" in text and "<PHONE_" in text and "88213" in text
    assert "example.com" not in text and "0142" not in text and "conv-1001" not in text
    assert app.session(session["id"]) == session
    assert not list((app.folder / "log").iterdir())


def test_a_session_is_stored_when_idle_and_then_leaves_the_log(start):
    app = start()
    app.converse("s", GOOD)
    app.wait(299)
    assert app.get("/api/stats")["sessions"] == 0 and app.service.log.size > 0
    app.wait(2)
    assert app.get("/api/stats")["sessions"] == 1 and app.service.log.size == 0


def test_five_in_a_hundred_are_picked_and_all_that_are_high_risk(start):
    app = start(criteria=[ORDER], sampling={"high_risk": {"tools": ["delete"]}}, deidentify={"key": "k" * 16})
    app.send([span for n in range(2000) for span in conversation(f"s{n}", GOOD)])
    app.converse("p0", BLIND_REFUND)
    app.converse("tool", [user("Go."), *uses("delete"), says("Gone.")])
    app.flush()
    rows = app.store.rows("SELECT countIf(picked) AS picked, count() AS n FROM sessions WHERE probability = 0.05")
    assert rows[0]["n"] >= 1980 and 70 <= rows[0]["picked"] <= 130
    for name, reason in (("p0", "p0:order"), ("tool", "tool:delete")):
        session = app.session(name)
        assert (session["picked"], session["probability"], session["base_rate"]) == (True, 1, 0.05)
        assert reason in session["reasons"]
    unpicked = app.store.value("SELECT id FROM sessions WHERE NOT picked LIMIT 1")
    assert app.session(unpicked)["messages"] == []


def test_resending_after_the_close_changes_nothing(start):
    app = start(sampling=ALL)
    spans = conversation("s", TWO_TURNS)
    app.send(spans)
    app.flush()
    before = app.session("s"), app.get("/api/stats")
    for again in (spans, spans[:1], spans[-1:]):
        app.send(again)
        app.flush()
        assert (app.session("s"), app.get("/api/stats")) == before


@pytest.mark.parametrize("window", [None, 1])
def test_a_late_turn_joins_its_session_and_keeps_what_was_found(start, window):
    app = start(sampling=ALL)
    messages = [*TOOL_FAILS, user("Thanks."), says("Bye.")]
    for turn in turns("s", messages, window=window):
        app.send(turn)
        app.flush()
    session = app.session("s")
    assert counts(session) == (2, 3, 1, 300, 30)
    assert contents(session) == [message.get("content") for message in messages]
    assert statuses(session)["tool_error"] == "fail"
    assert statuses(session)["empty_reply"] == "pass"


@pytest.mark.parametrize(
    ("first", "late", "content", "expected"),
    [
        ("Hi.", "Bye.", True, "pass"),
        ("", "Bye.", True, "fail"),
        ("Hi.", "", True, "fail"),
        ("Hi.", "Bye.", False, "unknown"),
    ],
)
def test_a_late_turn_with_windowed_history_gives_the_verdict_of_a_session_that_came_whole(
    start, first, late, content, expected
):
    app = start()
    messages = [user("Hello."), says(first), user("Thanks."), says(late)]
    for name in ("whole", "cut"):
        app.send(turns(name, messages, window=1)[0])
        if name == "cut":
            app.flush()
        app.send(turns(name, messages, window=1, content=content)[1])
    app.flush()
    assert statuses(app.session("cut")) == statuses(app.session("whole"))
    assert statuses(app.session("cut"))["empty_reply"] == expected


@pytest.mark.parametrize("is_resent", [False, True])
def test_a_turn_that_overtakes_another_puts_no_words_into_a_stored_one(start, is_resent):
    app = start(sampling=ALL)
    refund = [user("Refund order 7."), *uses("issue_refund", order="7"), says("Done.")]
    messages = [refund[0], *uses("get_order_status", order="7"), *refund[1:], *refund, *GOOD]
    app.converse("in order", messages)
    first, second, third = turns("overtaken", messages, start=app.now - 60)
    for spans in (first, first + third if is_resent else third, second):
        app.send(spans)
        app.flush()
    assert app.session("overtaken")["messages"] == app.session("in order")["messages"]


def test_a_late_turn_never_changes_the_pick(start):
    app = start(sampling={"rate": 1e-9, "quota": 0, "high_risk": {"tools": ["issue_refund"]}}, criteria=[ORDER])
    for turn in turns("s", TWO_TURNS):
        app.send(turn)
        app.flush()
    session = app.session("s")
    assert (session["picked"], session["probability"], statuses(session)) == (False, 1e-9, {"order": "pass"})
    assert contents(session)[-1] == "Done."  # high risk, so kept for reading


def test_however_a_session_is_cut_up_by_closes_it_is_counted_once(start):
    app = start(sampling=ALL, criteria=[ORDER])
    names = iter(range(1000))

    @settings(max_examples=25)
    @given(st.randoms(), st.integers(1, 3))
    def run(chance, pieces):
        name = f"s{next(names)}"
        before = app.get("/api/stats")["sessions"]
        spans = conversation(name, TWO_TURNS)
        chance.shuffle(spans)
        for piece in [spans[n::pieces] for n in range(pieces)] + [chance.sample(spans, 3)]:
            app.send(piece)
            app.service.pipeline.flush()
        session = app.session(name)
        assert counts(session) == (2, 4, 2, 400, 40)
        assert statuses(session) == {"order": "pass"}
        assert app.get("/api/stats")["sessions"] == before + 1

    run()


def test_open_sessions_survive_a_restart(start):
    app = start(sampling=ALL)
    first, second = turns("s", TWO_TURNS)
    app.send(first)
    app.wait(100)
    app.restart()
    app.send(second)
    app.flush()
    assert counts(app.session("s")) == (2, 4, 2, 400, 40)
    assert app.session("s")["revision"] == 1


@pytest.mark.parametrize("table", ["transcript_rows", "session_rows"])
@pytest.mark.parametrize("crash", [True, False])
def test_nothing_is_released_until_it_is_stored(start, table, crash):
    app = start(sampling=ALL)
    app.converse("s", TWO_TURNS)
    app.store.command(f"DETACH TABLE {table}")
    assert app.http.post("/api/flush").status_code == 503
    app.store.command(f"ATTACH TABLE {table}")
    if crash:
        app.restart()
    app.flush()
    assert contents(app.session("s")) == [message.get("content") for message in TWO_TURNS]


def test_text_is_withheld_if_masking_fails(start, monkeypatch, caplog):
    app = start(sampling=ALL)

    def broken(self, session_id, texts, *rest):
        raise RuntimeError(texts)

    monkeypatch.setattr("samplers.deidentify.masker.Masker.read", broken)
    app.converse("s", [user("I am at a@example.com"), *GOOD[1:]])
    app.flush()
    assert counts(app.session("s"))[:3] == (1, 2, 1)
    assert "a@example.com" not in json.dumps(app.session("s")) + caplog.text
