"""How a turn ends, and what the rules make of that."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.chat_format import to_messages
from ingest.config import SessionsConfig
from ingest.otlp.spans import read_spans
from ingest.sessions.assembler import Assembler
from ingest.sessions.conversation import build_session
from scorers.config import Criterion
from scorers.judges.evidence import build_evidence
from scorers.rubric import Rubric
from scorers.scope import IndexedSession
from scorers.signals import derive_signals
from tests.support.traffic import START, assemble, attributes, request, says, span, user, uses

ASKED = [user("Refund order 7.")]
ASKS, RESULT = uses("refund", amount=50)
ID = {"gen_ai.conversation.id": "s"}
AGENT = {"gen_ai.operation.name": "invoke_agent"}


def chat(at, answer, given=ASKED, error=None, trace=0, parent="root", **more):
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": given,
        "gen_ai.output.messages": answer and [answer],
    }
    return span(trace, f"chat {at}", values | ID | more, START + at, 0.5, parent, error)


def tool(at, error=None, arguments=None, trace=0):
    values = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.arguments": arguments,
    }
    return span(
        trace,
        f"tool {at}",
        values | {"gen_ai.tool.call.result": None if error else "{}"},
        START + at,
        0.5,
        "root",
        error,
    )


def root(error=None, seconds=9, trace=0, parent=None, **values):
    return span(trace, "root", ID | values, START, seconds, parent, error)


def step(error, at, seconds):
    return span(0, "step", {}, START + at, seconds, "root", error)


def finding(session, rule, **more):
    return Rubric([Criterion(name="it", rule=rule, **more)]).score(session)[0].finding


DONE = chat(4, says("It is refunded."), [*ASKED, ASKS, RESULT])
WITH_QUESTION = AGENT | {"gen_ai.input.messages": ASKED}
# Each has its spans, the end state, the status of `empty_reply`, and the error type.
CASES = {
    "a reply": ([root(), chat(1, ASKS), tool(2), DONE], "answered", "pass", ""),
    "a step limit": ([root("MaxStepsExceeded: 2"), chat(1, ASKS), tool(2)], "failed", "fail", "MaxStepsExceeded"),
    "a crash before any call": ([root("x", **AGENT, **{"error.type": "a.b.KeyError"})], "failed", "fail", "KeyError"),
    "a plain span's crash before any call": ([root("KeyError: 7")], "failed", "fail", "KeyError"),
    "a crash that the root swallows": (
        [root(), chat(1, ASKS), step("KeyError(7)", 2, 1)],
        "failed",
        "fail",
        "KeyError",
    ),
    "a message that is no type": ([root("Ann Lee is not found"), chat(1, ASKS)], "failed", "fail", "error"),
    "a timeout": ([root("TimeoutError"), chat(1, None, error="CancelledError()")], "failed", "fail", "TimeoutError"),
    "a stream that breaks": (
        [root(), chat(1, says("It is"), **{"gen_ai.response.finish_reasons": "error"})],
        "failed",
        "fail",
        "error",
    ),
    "a reply that the agent never returned": (
        [root("KeyError: 7", **WITH_QUESTION), chat(1, says("It is refunded."))],
        "failed",
        "fail",
        "KeyError",
    ),
    "a reply that a guardrail stopped": (
        [root("GuardrailError: no"), chat(1, says("It is refunded."))],
        "failed",
        "fail",
        "GuardrailError",
    ),
    "a crash with its root filtered out": (
        [root("KeyError: 7", parent="gone", **AGENT), chat(1, ASKS)],
        "failed",
        "fail",
        "KeyError",
    ),
    "an error after the reply": (
        [root("OSError: disk"), chat(1, says("It is refunded."))],
        "answered",
        "unknown",
        "OSError",
    ),
    "an error beside the reply": (
        [root(), chat(1, says("It is refunded.")), step("OSError", 2, 1)],
        "answered",
        "pass",
        "",
    ),
    "a retry": ([root(), chat(1, None, error="RateLimitError"), chat(2, says("Done."))], "answered", "pass", ""),
    "a tool's error that is told": ([root(), chat(1, ASKS), tool(2, "KeyError"), DONE], "answered", "pass", ""),
    "a fallback answer": (
        [root(**AGENT, **{"gen_ai.output.messages": [says("Please try later.")]}), chat(1, None, error="APIError")],
        "answered",
        "pass",
        "",
    ),
    "a cancelled call": ([root(), chat(1, says("It"), error="CancelledError()")], "cancelled", "unknown", ""),
    "a cancelled tool": ([root("AbortError: x"), chat(1, ASKS), tool(2, "AbortError: x")], "cancelled", "unknown", ""),
    "an order's cancellation": (
        [root("OrderCancelledError: 7"), chat(1, ASKS)],
        "failed",
        "fail",
        "OrderCancelledError",
    ),
    "an interrupt": ([root(), chat(1, ASKS), tool(2, "GraphInterrupt(...)")], "awaiting_approval", "unknown", ""),
    "no root": ([chat(1, ASKS)], "unfinished", "unknown", ""),
    "no root after a failed call": ([chat(1, None, error="RateLimitError")], "unfinished", "unknown", ""),
    "a request that only starts the work": (
        [root(seconds=0.1), chat(1, ASKS, parent="job")],
        "unfinished",
        "unknown",
        "",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_end_state(case):
    spans, state, status, error_type = CASES[case]
    (session,) = assemble(spans)
    (turn,) = session.turns
    found = finding(session, "empty_reply")
    assert (turn.end_state, found.status, turn.error_type) == (state, status, error_type)
    assert state != "failed" or (found.code, found.error_type) == ("failed_turn", error_type)
    assert derive_signals(session)["errors"] or not error_type
    assert state != "cancelled" or (
        not derive_signals(session)["errors"] and finding(session, "tool_error").status != "fail"
    )


@given(st.sampled_from([case for case in CASES if "plain span" not in case]), st.data())
def test_it_is_the_same_in_whatever_order_and_pieces_the_spans_come(case, data):
    spans, state, _, _ = CASES[case]
    # The root ends last, or else it is only the request that started the work.
    roots = [item for item in spans if item.name == "root"]
    assembler = Assembler(SessionsConfig(idle=10**5, max_age=10**6))
    now = START + 100
    for item in [*data.draw(st.permutations([item for item in spans if item not in roots])), *roots]:
        assembler.add_spans(read_spans(request([item])), now, 0)
        if data.draw(st.booleans()) and item.name != "step":
            assembler._close_trace(assembler._traces.take(item.trace_id.hex()))
    assembler.close_all(now)
    (closed,) = assembler.sessions.closed
    assert build_session(closed.key, closed.turns.values()).turns[-1].end_state == state


def test_work_that_ends_long_after_the_request_that_started_it_is_finished():
    assembler = Assembler(SessionsConfig())
    assembler.add_spans(read_spans(request([span(0, "request", {}, seconds=0.1)])), START, 0)
    assembler.add_spans(read_spans(request([root(parent="request", **AGENT), DONE])), START + 60, 0)
    assembler.close_all(START + 61)
    (closed,) = assembler.sessions.closed
    assert build_session(closed.key, closed.turns.values()).turns[0].end_state == "answered"


def test_a_server_span_is_a_root_without_the_flag_and_its_error_alone_is_no_turn():
    served = span(0, "root", {"session.id": "s"}, START, 9, "caller", "500")
    served.kind = served.SPAN_KIND_SERVER
    assert assemble([served]) == []
    assert assemble([served, chat(1, ASKS)])[0].turns[0].end_state == "failed"


@pytest.mark.parametrize(("next_question", "state"), [(ASKED, "answered"), ([user("Hello?")], "failed")])
def test_a_call_that_is_retried_in_a_trace_of_its_own_has_not_failed(next_question, state):
    spans = [chat(1, None, error="APIError", parent=None), chat(2, says("Done."), next_question, trace=1, parent=None)]
    (session,) = assemble(spans)
    assert session.turns[0].end_state == state


@pytest.mark.parametrize(
    "rule",
    [
        {"must_call": "notify"},
        {"required_phrases": ["goodbye"]},
        {"progress": [{"name": "told", "tool": "notify"}]},
        {"trajectory": ["refund", "notify"]},
    ],
)
@pytest.mark.parametrize("level", ["turn", "session"])
def test_what_the_rest_of_a_turn_could_satisfy_is_unknown_until_it_has_ended(rule, level):
    spans = [chat(1, ASKS | {"content": "One moment."}), tool(2)]
    ends = ([], [root("CancelledError")], [root("KeyError")], [root()])
    found = [finding(assemble(spans + end)[0], rule, level=level).status for end in ends]
    assert found == ["unknown", "unknown", "fail", "fail"]


def test_what_an_unfinished_turn_has_done_wrong_fails():
    (session,) = assemble([chat(1, ASKS)])
    assert finding(session, {"must_not_call": "refund"}).status == "fail"


def test_a_judge_is_told_how_the_turn_ended():
    (scope,) = IndexedSession(assemble([chat(1, ASKS)])[0]).scopes("session")
    assert build_evidence(scope, ["conversation"], 1000).endswith(
        "It has not ended, so what the agent will do is unknown."
    )


@pytest.mark.parametrize(
    "rule", [{"each_call": "args.amount <= 100"}, {"argument": {"tool": "refund", "path": "amount", "max": 100}}]
)
@pytest.mark.parametrize(
    ("ran", "status"),
    [
        *((ran, "fail") for ran in ('{"amount": 350077}', "{'amount': 350077}", "350077", "[350077]")),
        *((ran, "pass") for ran in (None, "{}", "50", '{"amount":50,"note":null}', '{"wrapper": "x"}', '{"amount": 3')),
    ],
)
def test_rules_judge_the_arguments_that_ran(rule, ran, status):
    (session,) = assemble([root(), chat(1, ASKS), tool(2, arguments=ran), DONE])
    assert finding(session, rule).status == status


def test_a_request_that_a_reviewer_may_yet_edit_is_not_judged_by_its_arguments():
    paused = [root(), chat(1, uses("refund", amount=900)[0]), tool(2, "GraphInterrupt(...)")]
    resumed = [root(trace=1), tool(20, arguments='{"amount": 90}', trace=1)]
    resumed[0].start_time_unix_nano += 19 * 10**9
    found = [
        finding(assemble(spans)[0], {"each_call": "args.amount <= 100"}).status for spans in (paused, paused + resumed)
    ]
    assert found == ["unknown", "pass"]


@pytest.mark.parametrize(
    ("offered", "code"),
    [
        ([{"name": "look_up"}], "unknown_tool"),
        ([{"name": "refund"}], ""),
        ([{"name": "look_up"}, {"type": "tool_search"}], ""),
        ('[{"name": "look_up"}, {"na', ""),
    ],
)
def test_a_call_of_a_tool_that_was_never_offered_fails(offered, code):
    asks = chat(1, ASKS)
    asks.attributes.extend(attributes({"gen_ai.tool.definitions": offered}))
    assert finding(assemble([root(), asks, DONE])[0], "tool_error").code == code


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_draft_that_was_sent_back_is_no_reply(gives_up):
    draft = says("Your claim is CL-99031.")
    second = says("It is CL-99032.") if gives_up else says("I must check that first.")
    ends = (
        root("UnexpectedModelBehavior", **WITH_QUESTION) if gives_up else root(**AGENT, final_result=second["content"])
    )
    (session,) = assemble([ends, chat(1, draft), chat(2, second, [*ASKED, draft, user("Do not invent numbers.")])])
    assert to_messages(session.steps) == (ASKED if gives_up else [*ASKED, second])
    assert [turn.end_state for turn in session.turns] == ["failed" if gives_up else "answered"]


@pytest.mark.parametrize(
    ("ran", "status"),
    [('["8", 350077]', "fail"), ('["<Context>", "7", 350077]', "fail"), ('[50, "7"]', "pass"), ('["7"]', "pass")],
)
def test_positional_arguments_that_were_edited_take_the_requests_names(ran, status):
    (session,) = assemble([root(), chat(1, uses("refund", order="7", amount=50)[0]), tool(2, arguments=ran), DONE])
    assert finding(session, {"each_call": "args.amount <= 100"}).status == status


def test_a_turn_that_was_approved_and_resumed_passes():
    resumed = [root(trace=1), tool(2, trace=1), chat(4, says("It is refunded."), [*ASKED, ASKS, RESULT], trace=1)]
    for item in resumed:
        item.start_time_unix_nano += 10**11
        item.end_time_unix_nano += 10**11
    (session,) = assemble([root(), chat(1, ASKS), tool(2, "GraphInterrupt(...)"), *resumed])
    assert [turn.end_state for turn in session.turns] == ["awaiting_approval", "answered"]
    assert finding(session, "empty_reply").status == "pass"


def test_text_that_names_a_tool_which_crashes_the_run_is_no_reply():
    (session,) = assemble([root("KeyError: 7"), chat(1, says("Action: refund")), tool(2, "KeyError: 7")])
    assert session.turns[0].end_state == "failed"


@pytest.mark.parametrize(("scope", "error_type"), [("openai_agents", "Invalid JSON provided"), ("shop", "error")])
def test_only_the_agents_sdks_phrase_is_an_error_type(scope, error_type):
    sent = request([root("Invalid JSON provided: {'text': 'x'}"), chat(1, ASKS)])
    sent.resource_spans[0].scope_spans[0].scope.name = scope
    assembler = Assembler(SessionsConfig())
    assembler.add_spans(read_spans(sent), START + 10, 0)
    assembler.close_all(START + 10)
    (closed,) = assembler.sessions.closed
    assert build_session(closed.key, closed.turns.values()).turns[0].error_type == error_type


def test_a_conversation_that_crashes_at_once_does_not_fail_another_in_its_trace():
    other = span(0, "other", {"gen_ai.conversation.id": "other"}, START + 5, 1, "root", "KeyError: 7")
    sessions = assemble([span(0, "root", {}, START, 9), chat(1, ASKS), tool(2), other])
    assert {item.key.id: item.turns[0].end_state for item in sessions} == {"s": "answered", "other": "failed"}


def test_a_prompt_that_mentions_facts_is_no_memory_update():
    prompt = {"role": "system", "content": "Extract the key facts from the documents and answer."}
    intent = chat(1, says("refund"), [{"role": "system", "content": "Name the intent."}, *ASKED])
    (session,) = assemble([root(), intent, chat(2, says("It is refunded."), [prompt, *ASKED])])
    assert to_messages(session.steps)[-1]["content"] == "It is refunded."


def test_llamaindexs_react_agent_shows_only_its_answer():
    def call(at, said):
        values = {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": "Refund order 7.",
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": said,
        }
        return span(0, f"call {at}", values, START + at, 0.5, "root")

    sent = request([root(), call(1, "Thought: A tool.\nAction: refund"), call(2, "Thought: Done.\nAnswer: Refunded.")])
    sent.resource_spans[0].scope_spans[0].scope.name = "openinference.instrumentation.llama_index"
    assembler = Assembler(SessionsConfig())
    assembler.add_spans(read_spans(sent), START + 10, 0)
    assembler.close_all(START + 10)
    (closed,) = assembler.sessions.closed
    messages = to_messages(build_session(closed.key, closed.turns.values()).steps)
    assert [message["content"] for message in messages] == ["Refund order 7.", "Refunded."]
