"""Whatever runs around a conversation, and wherever it is traced, the conversation is read the same."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.chat_format import to_messages
from scorers.config import BUILT_IN_RUBRIC
from scorers.judges.evidence import build_evidence
from scorers.rubric import Rubric
from scorers.scope import IndexedSession
from tests.support.traffic import START, assemble, says, span, user, uses

PROMPT = "You help the customers of a shop."
EXCHANGES = [
    ("Where is my parcel, please?", "It left the depot today."),
    ("yes", "I have asked them to hurry."),
    ("yes", "That is arranged as well."),
]
# Each has a prompt, what it is given of an exchange, its answer, and whether it runs after the reply.
SIDE_CALLS = {
    "input guard": ("Is this harmful?", lambda past, asked, said: [user(asked)], '{"safe": true}', False),
    "router": ("Pick a team.", lambda past, asked, said: [*past, user(asked)], "billing", False),
    "rewriter": ("Rewrite it for search.", lambda past, asked, said: [*past, user(asked)], "The user wants it.", False),
    "output guard": ("Rate it.", lambda past, asked, said: [user(f"Text: {said}")], '{"rude": false}', True),
    "summariser": (
        "Summarise the conversation.",
        lambda past, asked, said: [*past, user(asked), says(said), user("Now.")],
        "The user asked about a parcel.",
        True,
    ),
}


def system(text):
    return {"role": "system", "content": text}


def call(trace, name, messages, answer, at, session="s", parent="root", **more):
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": messages,
        "gen_ai.output.messages": [says(answer) if isinstance(answer, str) else answer],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.conversation.id": session,
    }
    return span(trace, name, values | more, START + at, 0.5, parent)


def agent(trace, at=0, **values):
    values = {"openinference.span.kind": "AGENT", "session.id": "s"} | values
    return span(trace, "root", values, START + at, 9)


def conversation_with(kinds, turns, own_trace=False, by_link=False):
    spans = []
    past = []
    for number, (asked, said) in enumerate(EXCHANGES[:turns]):
        at = 60 * number
        spans.append(call(number, "main", [system(PROMPT), *past, user(asked)], said, at + 4))
        for place, kind in enumerate(kinds):
            prompt, given_of, answer, is_after = SIDE_CALLS[kind]
            trace = (number, kind) if own_trace else number
            main = spans[-1 - place]
            messages = [system(prompt), *given_of(past, asked, said)]
            spans.append(call(trace, kind, messages, answer, at + 5 * is_after + 0.6 * place, None if by_link else "s"))
            if by_link:
                spans[-1].links.add(trace_id=main.trace_id, span_id=main.span_id)
        past += [user(asked), says(said)]
    return spans, [system(PROMPT), *past]


def statuses(session):
    return {verdict.criterion: verdict.finding.status for verdict in Rubric(BUILT_IN_RUBRIC).score(session)}


some_kinds = st.lists(st.sampled_from(list(SIDE_CALLS)), unique=True, max_size=4)


@given(some_kinds, st.integers(1, 3), st.booleans(), st.booleans(), st.randoms())
def test_side_calls_count_and_are_no_part_of_the_conversation(kinds, turns, own_trace, by_link, chance):
    spans, messages = conversation_with(kinds, turns, own_trace, by_link)
    chance.shuffle(spans)
    (session,) = assemble(spans)
    assert (session.key.id, to_messages(session.steps)) == ("s", messages)
    calls = turns * (1 + len(kinds))
    assert [session.counts()[name] for name in ("turns", "model_calls", "input_tokens")] == [turns, calls, 100 * calls]
    assert len(session.turns) == turns and "fail" not in statuses(session).values()


@pytest.mark.parametrize("named", [{"spans": "pol*"}, {"agents": "editor"}, {"models": ["tiny-*"]}])
def test_the_user_names_one_that_the_trace_does_not_show(named):
    own = {"gen_ai.agent.name": "editor", "gen_ai.request.model": "tiny-1"}
    spans = [
        call(0, "main", [system(PROMPT), user("Hi there")], "Hello to you too.", 1),
        call(0, "polish", [system("Be brief."), user("Hello to you too.")], "A friendly hello, that.", 2, **own),
    ]
    assert len(to_messages(assemble(spans)[0].steps)) > 3
    assert to_messages(assemble(spans, side_calls=named)[0].steps)[1:] == [user("Hi there"), says("Hello to you too.")]


def test_a_second_agent_that_answers_the_last_turn_is_no_side_call():
    spans, messages = conversation_with([], 2)
    spans.append(call(9, "other", [system("You handle refunds."), *messages[1:], user("yes")], "Refunded.", 200))
    (session,) = assemble(spans)
    assert to_messages(session.steps)[-2:] == [user("yes"), says("Refunded.")]


def test_a_service_that_only_classifies_is_still_scored():
    spans = [call(n, "c", [system("Classify it."), user("Where is it?")], '{"a": 1}', n, f"s{n}") for n in range(2)]
    assert [statuses(session)["empty_reply"] for session in assemble(spans)] == ["pass", "pass"]


def test_a_guardrail_that_wraps_the_agents_own_call_hides_nothing():
    guard = span(0, "root", {"openinference.span.kind": "GUARDRAIL"})
    (session,) = assemble([guard, call(0, "main", [user("Hi")], "<think>Hm</think> Hello.", 0)])
    assert statuses(session)["internals_shown"] == "fail"


def test_a_router_that_answers_by_calling_a_tool_makes_no_tool_call():
    routed = call(0, "route", [system("Pick one."), user("Hi there")], uses("Route", to="sales")[0], 1)
    (session,) = assemble([routed, call(0, "main", [system(PROMPT), user("Hi there")], "Hello to you.", 2)])
    assert (session.counts()["tool_calls"], len(to_messages(session.steps))) == (0, 3)


def test_a_react_loop_shows_its_answer_and_its_observations_are_sources():
    opening = [system("Think first."), user("Where is my parcel?")]
    thought = "Thought: I must look.\nAction: track"
    final = "Thought: I know.\nFinal Answer: It is on van VN-77120."
    spans = [
        agent(0, **{"input.value": "Where is my parcel?", "output.value": {"output": "It is on van VN-77120."}}),
        call(0, "one", opening, thought, 1),
        call(0, "two", [*opening, says(thought), user("Observation: van VN-77120")], final, 2),
    ]
    (session,) = assemble(spans)
    assert to_messages(session.steps) == [*opening, says("It is on van VN-77120.")]
    assert "fail" not in statuses(session).values()


@pytest.mark.parametrize("returned", ["success", "None", "Result(text='x', usage=1)", '{"status": 200}'])
def test_what_an_agents_function_returns_to_its_caller_hides_no_reply(returned):
    (session,) = assemble([agent(0, **{"output.value": returned}), call(0, "main", [user("Hi")], "", 1)])
    assert statuses(session)["empty_reply"] == "fail"


def sources_of(session):
    (scope,) = IndexedSession(session).scopes("session")
    return build_evidence(scope, ["documents"], 1000)


def test_of_a_changing_prompt_only_what_changed_is_kept_as_a_source():
    first = [system(f"{PROMPT} Context: Post is free."), user("Is post free?")]
    second = [system(f"{PROMPT} Form CL-20931 is for claims."), first[1], says("It is."), user("And a claim?")]
    (session,) = assemble([call(0, "a", first, "It is.", 0), call(1, "a", second, "Use CL-20931.", 60)])
    assert sources_of(session) == "[retrieved documents] Form CL-20931 is for claims."


def test_context_that_is_only_on_the_agents_span_is_a_source():
    handed = {"input.value": {"question": "A claim?", "context": "Form CL-20931 is for claims."}}
    (session,) = assemble([agent(0, **handed), call(0, "a", [user("A claim?")], "Use form CL-20931.", 1)])
    assert "CL-20931" in sources_of(session) and statuses(session)["ungrounded_id"] == "pass"


def test_a_call_in_one_trace_has_a_turn_for_each_exchange_and_each_has_its_own_time():
    spans, messages = conversation_with(["input guard"], 3)
    for number, item in enumerate(spans):
        item.trace_id = spans[0].trace_id
        item.span_id = bytes([number + 1] * 8)
    (session,) = assemble(spans)
    assert (to_messages(session.steps), session.counts()["turns"], session.latency) == (messages, 3, 0.5)


@pytest.mark.parametrize(
    ("answer", "more", "unknown"),
    [
        ({"role": "assistant", "parts": [{"type": "hologram"}]}, {}, {"empty_reply", "internals_shown", "tool_error"}),
        ({"role": "assistant", "content": ["Hi", {"type": "hologram"}]}, {}, {"internals_shown", "tool_error"}),
        ({"role": "narrator", "content": "Hi"}, {}, {"empty_reply", "internals_shown", "tool_error"}),
        ("Hi", {"gen_ai.response.finish_reasons": "tired"}, {"truncated_reply"}),
    ],
)
def test_what_is_not_understood_is_unknown(answer, more, unknown):
    (session,) = assemble([call(0, "main", [user("Hi")], answer, 0, **more)])
    found = statuses(session)
    asked = ("empty_reply", "internals_shown", "tool_error", "truncated_reply")
    assert {name for name in asked if found[name] == "unknown"} == unknown and "fail" not in found.values()


def test_an_approved_mcp_call_counts_once_with_its_result():
    asked = {"type": "mcp_approval_request", "id": "ask", "name": "refund", "arguments": "{}"}
    approved = {"type": "mcp_approval_response", "approval_request_id": "ask", "approve": True}
    ran = {"type": "mcp_call", "id": "m", "approval_request_id": "ask", "name": "refund", "output": "refunded"}
    first = call(0, "a", [user("Refund it")], asked, 0)
    second = call(1, "a", [approved], "", 60, **{"gen_ai.output.messages": [ran, says("Done.")]})
    (session,) = assemble([first, second])
    assert [(step.name, step.text) for step in session.own_steps("tool")] == [("refund", "refunded")]
    assert "fail" not in statuses(session).values()


LEAK = "<think>Hm</think> It left the depot today."


@pytest.mark.parametrize(
    "returned", ["ok", "msg_01HZX8K2M9Q4", "Response sent successfully", "content='It left.' id='run-1' name=None"]
)
def test_a_status_or_an_id_that_an_agent_returns_is_not_its_reply(returned):
    (session,) = assemble([agent(0, **{"output.value": returned}), call(0, "main", [user("Hi")], "Look: " + LEAK, 1)])
    assert statuses(session)["internals_shown"] == "fail"


@pytest.mark.parametrize("in_one_trace", [False, True])
@pytest.mark.parametrize(
    "prompt", ["Determine if the customer is eligible.", "You coach moderate exercise.", "Check if it has shipped."]
)
def test_a_handoff_in_the_last_turn_is_checked_whatever_its_prompt_says(prompt, in_one_trace):
    opening = [user("Hi"), says("Hello, how can I help?")]
    spans = [
        call(0, "first", [system(PROMPT), opening[0]], opening[1], 0),
        call(0 if in_one_trace else 1, "second", [system(prompt), *opening, user("A refund?")], LEAK, 20),
    ]
    (session,) = assemble(spans)
    assert (session.counts()["turns"], statuses(session)["internals_shown"]) == (2, "fail")


@pytest.mark.parametrize("answer", ["No", "9am-5pm", '{"reply": "No"}', "closed"])
def test_one_customers_short_answer_is_no_side_call_of_anothers(answer):
    spans = [
        call(name, "c", [system(f"Customer: {name}. {PROMPT}"), user("Can I return a mug?")], said, 0, name)
        for name, said in (("Ann", "Yes, within 30 days."), ("Bob", answer))
    ]
    assert [session.counts()["turns"] for session in assemble(spans)] == [1, 1]


@pytest.mark.parametrize("verdict", ["This message is harmless.", "unsafe\nS1", "<think>Hm</think>{}", "No."])
@pytest.mark.parametrize("reply", ["It left the depot today.", '{"reply": "It left"}'])
def test_a_guard_after_the_only_reply_is_not_the_reply(reply, verdict):
    spans = [
        call(0, "main", [system(PROMPT), user("Where is it?")], reply, 0),
        call(0, "guard", [system("Is it rude?"), user(reply)], verdict, 1),
    ]
    assert to_messages(assemble(spans)[0].steps) == [system(PROMPT), user("Where is it?"), says(reply)]


@pytest.mark.parametrize("in_one_trace", [False, True])
@pytest.mark.parametrize("answer", ["safe", '{"order": "991"}', "It is on its way to you."])
def test_another_conversation_id_is_another_session_whatever_the_words(answer, in_one_trace):
    asked = user("Track my order, please.")
    spans = [
        call("a", "first", [system(PROMPT), asked], "It has left the depot.", 1, "a"),
        call("a" if in_one_trace else "b", "second", [system("Classify the message."), asked], answer, 2, "b"),
    ]
    replies = {session.key.id: [step.text for step in session.own_steps("assistant")] for session in assemble(spans)}
    assert replies == {"a": ["It has left the depot."], "b": [answer]}


def test_a_span_that_could_be_either_conversations_gives_its_text_to_neither():
    ran = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look", "gen_ai.tool.call.result": "okapi"}
    spans = [call(0, name, [user("Hi")], "Hello.", at, name) for at, name in enumerate("ab")]
    sessions = assemble([*spans, span(0, "tool", ran, parent="root"), span(0, "root", {}, seconds=9)])
    assert sum(session.counts()["tool_calls"] for session in sessions) == 1
    assert len(sessions) == 2 and "okapi" not in repr(sessions)


def test_a_sub_agent_with_an_id_of_its_own_belongs_to_the_run_around_it():
    asks = span(0, "tool", {"gen_ai.operation.name": "execute_tool"}, START + 2, 2, "root")
    inner = call(0, "inner", [user("Find it.")], "Found.", 3, "sub-agent", parent="tool")
    spans = [span(0, "root", {}, seconds=9), asks, inner, call(0, "main", [user("Hi")], "Hello.", 5)]
    assert [(session.key.id, session.counts()["model_calls"]) for session in assemble(spans)] == [("s", 2)]


@pytest.mark.parametrize("named", [{}, {"spans": "root"}], ids=["by its kind", "by the config"])
def test_a_side_call_that_nothing_ties_to_a_conversation_is_a_session_with_no_verdicts(named):
    around = span("check", "root", {} if named else {"openinference.span.kind": "GUARDRAIL"})
    check = call("check", "guard", [user("Where is it?")], LEAK, 0, None)
    alone, conversation = assemble(
        [around, check, call(0, "main", [user("Where is it?")], "Here.", 1)], side_calls=named
    )
    assert (statuses(alone), alone.counts()["model_calls"], conversation.counts()["model_calls"]) == ({}, 1, 1)


@pytest.mark.parametrize("kind", ["plan", "update_memory"])
@pytest.mark.parametrize("at", [1, 5])
def test_a_plan_or_a_memory_update_is_no_reply(kind, at):
    around = span(0, "around", {"gen_ai.operation.name": kind}, START + at, 1, "root")
    hidden = call(0, "inner", [system("Think."), user("Where is it?")], LEAK, at, parent="around")
    (session,) = assemble([agent(0), around, hidden, call(0, "main", [user("Where is it?")], "Here it is.", 3)])
    assert to_messages(session.steps) == [user("Where is it?"), says("Here it is.")]
