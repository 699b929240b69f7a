import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.chat_format import to_messages
from ingest.config import SessionsConfig
from ingest.files.chat import Conversation, to_request
from ingest.otlp.spans import read_spans
from ingest.sessions.assembler import Assembler
from ingest.sessions.conversation import build_session
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from tests.support.traffic import GOOD, START, TWO_TURNS, assemble, conversation, request, says, span, turns, user, uses

# There are few distinct texts, so that repeats are the rule.
words = st.sampled_from(["yes", "no", "sure?"])
calls = st.builds(uses, st.sampled_from(["look", "pay"]), st.sampled_from(["1", "2"]), n=st.integers(0, 1))


def joined(parts):
    return [message for part in parts for message in part]


def make_turn(question, tool_uses, answer):
    return [user(question), *joined(tool_uses), says(answer)]


one_turn = st.builds(make_turn, words, st.lists(calls, max_size=3), words)
conversations = st.lists(one_turn, min_size=1, max_size=5).map(joined)


def gist(messages):
    summaries = []
    for message in messages:
        functions = [call["function"] for call in message.get("tool_calls", ())]
        summaries.append((message["role"], message.get("content"), functions))
    return summaries


@given(conversations, st.sampled_from([None, 1, 2, 3, 5]), st.randoms())
def test_any_order_any_resending_and_any_window_give_the_conversation(messages, window, chance):
    spans = conversation("s", messages, window=window)
    spans += chance.sample(spans, len(spans) // 2)
    chance.shuffle(spans)
    (session,) = assemble(spans)
    assert gist(to_messages(session.steps)) == gist(messages)
    roles = [message["role"] for message in messages]
    assert session.counts() == {
        "turns": roles.count("user"),
        "model_calls": roles.count("assistant"),
        "tool_calls": roles.count("tool"),
        "input_tokens": 100 * roles.count("assistant"),
        "output_tokens": 10 * roles.count("assistant"),
    }


@given(
    conversations,
    st.sampled_from([[], [says("Hello")]]),
    st.sampled_from([[], [user("bye")], [user("go"), *uses("x")]]),
)
def test_chat_format_comes_back_as_it_went_in(middle, greeting, ending):
    messages = [{"role": "system", "content": "Be kind."}, *greeting, *middle, *ending]
    exported = to_request(Conversation(id="c", messages=messages), START)
    (session,) = assemble(exported.resource_spans[0].scope_spans[0].spans)
    assert gist(to_messages(session.steps)) == gist(messages)


def feed(assembler, spans, time, position=0):
    assembler.add_spans(read_spans(request(spans)), START + time, position)


def test_a_session_closes_when_idle_by_ingestion_time():
    assembler = Assembler(SessionsConfig())
    first, second = turns("s", TWO_TURNS)
    feed(assembler, first, 0, position=3)
    feed(assembler, second, 295, position=4)
    assembler.advance(START + 594)
    assert (assembler.sessions.closed, assembler.oldest_position()) == ([], 3)
    assembler.advance(START + 595)
    assert [len(session.turns) for session in assembler.sessions.closed] == [2]
    assert assembler.oldest_position() == 3
    assembler.sessions.closed.clear()
    assert assembler.oldest_position() is None


def test_a_session_that_never_rests_closes_at_its_greatest_age():
    assembler = Assembler(SessionsConfig(max_age="10m"))
    for number, turn in enumerate(turns("s", GOOD * 4)):
        feed(assembler, turn, number * 220)
    assert [(len(session.turns), session.closed) for session in assembler.sessions.closed] == [(3, START + 600)]


def test_past_the_limit_the_oldest_session_closes_early_and_is_counted():
    assembler = Assembler(SessionsConfig(max_open=2))
    for number in range(3):
        feed(assembler, conversation(f"s{number}", GOOD), number * 20)
    assembler.advance(START + 60)
    assert [session.key.id for session in assembler.sessions.closed] == ["s0"]
    assert assembler.tally["closed_early"] == 1


@pytest.mark.parametrize("pause", [290, 330, 800])
def test_a_turn_of_many_minutes_whose_id_is_on_its_root(pause):
    assembler = Assembler(SessionsConfig())
    spans = conversation("s", GOOD)
    feed(assembler, spans[:1], 0)
    feed(assembler, spans[1:], pause)
    assembler.advance(START + 5000)
    assert [(s.key.id, len(turn.operations)) for s in assembler.sessions.closed for turn in s.turns.values()] == [
        ("s", 3)
    ]


def test_a_root_in_another_service_names_the_session_and_is_none_itself():
    assembler = Assembler(SessionsConfig())
    gateway = span(("s", 0), "root", {"http.request.method": "POST", "session.id": "from-gateway"})
    feed(assembler, conversation("s", GOOD)[:-1], 0)
    assembler.add_spans(read_spans(request([gateway, span("other", "GET /", {})], service="gateway")), START, 0)
    assembler.advance(START + 11)
    assert list(assembler.sessions.open) == [("shop", "production", "from-gateway")]
    assert assembler.tally["traces_without_genai"] == 1


@pytest.mark.parametrize("offsets", [(0, -5 * 3600), (5 * 3600, 0), (10**7, 10**7)])
def test_clocks_that_are_hours_off_change_neither_order_nor_closing(offsets):
    assembler = Assembler(SessionsConfig())
    for number, offset in enumerate(offsets):
        feed(assembler, turns("s", TWO_TURNS, start=START + offset)[number], 20 * number)
    assembler.advance(START + 320)
    (closed,) = assembler.sessions.closed
    session = build_session(closed.key, closed.turns.values())
    assert gist(to_messages(session.steps)) == gist(TWO_TURNS)
    assert session.start == START


def test_an_endless_trace_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr("ingest.sessions.assembler.MAX_SPANS_IN_TRACE", 10)
    steps = [message for n in range(30) for message in uses("look", n=n)]
    (session,) = assemble(conversation("s", [user("Go."), *steps, says("Done.")]))
    assert (session.key.id, session.counts()["model_calls"], session.counts()["tool_calls"]) == ("s", 31, 30)


def test_spans_that_are_each_others_parents_end():
    values = {"gen_ai.operation.name": "execute_tool"}
    spans = [span("t", "a", values, parent="b"), span("t", "b", values, parent="c"), span("t", "c", {}, parent="a")]
    assert assemble(spans)[0].counts()["tool_calls"] == 2


@given(st.integers(1, 700))
def test_values_cut_anywhere_never_fail_a_good_conversation(limit):
    messages = [user("Héllo 😀"), *uses("look", order="7", n=1), *uses("look", order="7", n=2), says("Fine 😀"), *GOOD]
    spans = conversation("s", messages)
    for item in spans:
        for pair in item.attributes:
            if pair.key.endswith(("messages", "arguments", "result")):
                pair.value.string_value = pair.value.string_value[:limit]
    (session,) = assemble(spans)
    assert (session.counts()["model_calls"], session.counts()["tool_calls"]) == (5, 3)
    assert sum(step.kind == "user" for step in session.steps) <= 2
    assert not [v for v in Rubric(BUILT_IN_RUBRIC).score(session) if v.finding.status in ("fail", "error")]
