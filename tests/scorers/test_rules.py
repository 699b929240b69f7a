from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest.files.chat import Conversation
from scorers.config import BUILT_IN_RUBRIC, Criterion
from scorers.rubric import Rubric, session_score
from scorers.rules.trajectory import Expected, align
from tests.support import FIXTURES, sessions_in
from tests.support.traffic import GOOD, TWO_TURNS, says, session_of, user, uses
from tracejury.offline.scoring import session_of_conversation

ORDER = {"tool_order": {"first": "get_order_status", "then": "issue_refund"}}


def check(rule, messages, **options):
    (verdict,) = Rubric([Criterion(name="it", rule=rule)]).score(session_of(messages, **options))
    return verdict.finding


def turn(*calls, reply="Done."):
    return [user("Go."), *(message for call in calls for message in call), says(reply)]


@pytest.mark.parametrize(
    ("messages", "status"),
    [
        (GOOD, "pass"),
        (turn(reply=""), "fail"),
        (turn(uses("look"), reply=" \n") + GOOD, "fail"),
        ([user("Go."), says(""), says("On a second try.")], "pass"),
        ([user("Go."), says("") | {"error": "rate limit"}], "fail"),
        ([user("Go."), uses("look")[0]], "not_applicable"),
    ],
)
def test_empty_reply(messages, status):
    assert check("empty_reply", messages).status == status


@pytest.mark.parametrize(
    "result",
    [
        "Error: user not found",
        "ValueError: bad id",
        "Traceback (most recent call last):\n  File",
        "An error occurred while running the tool.",
        "错误：订单不存在",
        {"error": "no such order"},
        {"error": {"code": 404}},
        {"isError": True, "content": []},
        {"status": "error"},
        {"success": False},
        "{'error': 'no such order'}",
    ],
)
def test_a_result_that_is_plainly_an_error_fails(result):
    finding = check("tool_error", turn(uses("look", result)))
    assert (finding.status, finding.rationale) == ("fail", "look returned an error in turn 1.")


@pytest.mark.parametrize(
    "result",
    [
        "",
        "No errors found",
        "Error handling guide, part 2",
        {"error": None},
        {"errors": []},
        {"title": "Error: a novel"},
    ],
)
def test_a_result_that_only_mentions_errors_passes(result):
    assert check("tool_error", turn(uses("look", result))).status == "pass"


def test_a_failed_span_is_a_tool_error_with_no_content():
    asked, answered = uses("look")
    assert check("tool_error", turn([asked, answered | {"error": "boom"}]), content=False).status == "fail"


@pytest.mark.parametrize(
    ("messages", "status"),
    [
        (turn(uses("look", a=1, b=2), uses("look", b=2, a=1)), "fail"),
        (turn(uses("look", a=1), uses("other"), uses("look", a=1)), "fail"),
        (turn(uses("look", a=1), uses("look", a=2)), "pass"),
        (turn(uses("look", a=10**25), uses("look", a=10**25 + 1)), "pass"),
        (turn(uses("look", "Error: timeout", a=1), uses("look", "found", a=1)), "pass"),
        (turn(uses("look", a=1)) * 2, "pass"),
    ],
)
def test_repeated_call(messages, status):
    assert check("repeated_call", messages).status == status


@pytest.mark.parametrize(
    ("messages", "status"),
    [(TWO_TURNS, "pass"), (GOOD, "not_applicable"), (turn(uses("issue_refund"), uses("get_order_status")), "fail")],
)
@pytest.mark.parametrize("content", [True, False])
def test_tool_order_needs_no_content(messages, status, content):
    assert check(ORDER, messages, content=content).status == status


def test_missing_content_is_never_a_failure():
    messages = turn(uses("look", a=1), uses("look", a=1), reply="")
    assert [check(rule, messages, content=False).status for rule in ("empty_reply", "repeated_call")] == ["unknown"] * 2


STATUS = uses("get_order_status", {"total": 59.9, "items": [{"id": "A"}, {"id": "B"}]}, order="7")
OTHER = uses("get_order_status", {"total": 500}, order="8")
TOTAL = {"tool": "get_order_status", "path": "total", "same": "order"}
REFUND_LIMIT = {"argument": {"tool": "refund", "path": "amount", "min": 0, "max": TOTAL}}
GOALS = [{"name": "looked", "tool": "look"}, {"name": "paid", "tool": "pay"}, {"name": "told", "says": "(?i)done"}]
PRICES = {"model": {"input": 1000, "output": 10_000}}
SECRET = "sk-" + "a1" * 12


@pytest.mark.parametrize(
    ("rule", "messages", "outcome"),
    [
        ({"must_call": "get_order_status"}, GOOD, "pass"),
        ({"must_call": ["get_order_status", "pay"]}, GOOD, "missing_call"),
        ({"must_not_call": "issue_refund"}, GOOD, "pass"),
        ({"must_not_call": "issue_refund"}, TWO_TURNS, "forbidden_call"),
        (REFUND_LIMIT, turn(STATUS, OTHER, uses("refund", order="7", amount="59.90")), "pass"),
        (REFUND_LIMIT, turn(STATUS, OTHER, uses("refund", order="7", amount=60)), "argument_max"),
        (REFUND_LIMIT, turn(STATUS, uses("refund", order="7", amount=-1)), "argument_min"),
        (REFUND_LIMIT, turn(STATUS, uses("refund", order="7")), "argument_missing"),
        (REFUND_LIMIT, turn(OTHER, uses("refund", order="7", amount=1), STATUS), "no_earlier_result"),
        (REFUND_LIMIT, GOOD, "not_applicable"),
        (
            {"argument": {"tool": "x", "path": "i", "equals": TOTAL | {"path": "items[].id", "same": []}}},
            turn(STATUS, uses("x", i=["B"])),
            "pass",
        ),
        ({"argument": {"tool": "x", "path": "i", "equals": "07"}}, turn(uses("x", i="7")), "argument_equals"),
        ({"argument": {"tool": "x", "schema": {"required": ["why"]}}}, turn(uses("x", i=1)), "argument_schema"),
        ({"output_schema": {"schema": {"required": ["a"]}}}, turn(reply='{"a": 1}'), "pass"),
        ({"output_schema": {"schema": {"required": ["a"]}}}, turn(reply='{"b": 1}'), "output_schema"),
        ({"output_schema": {"schema": {}}}, turn(reply="Sure: {}"), "output_schema"),
        ({"length": {"min": 5, "max": 5}}, turn(), "pass"),
        ({"length": {"max": 4}}, turn(), "too_long"),
        ({"forbidden_phrases": ["i can't say"]}, turn(reply="I  CAN’T say."), "forbidden_phrase"),
        ({"forbidden_phrases": ["go"]}, turn(), "pass"),
        ({"required_phrases": {"phrases": "way", "patterns": ["D.ne"]}}, TWO_TURNS, "pass"),
        ({"required_phrases": "sorry"}, TWO_TURNS, "missing_phrase"),
        (
            {"budget": {"tool_calls": 2, "model_calls": 4, "tokens": 440, "time": "8s", "cost": 0.8, "prices": PRICES}},
            TWO_TURNS,
            "pass",
        ),
        ({"budget": {"tool_calls": 1}}, TWO_TURNS, "over_tool_calls"),
        ({"budget": {"tokens": 439}}, TWO_TURNS, "over_tokens"),
        ({"budget": {"time": "7s"}}, TWO_TURNS, "over_time"),
        ({"budget": {"cost": 0.79, "prices": PRICES}}, TWO_TURNS, "over_cost"),
        ({"budget": {"cost": 1, "prices": {"other": PRICES["model"]}}}, TWO_TURNS, "no_usage"),
        ("loop", turn(*[uses("a"), uses("b")] * 3), "loop"),
        ("loop", turn(*[uses("a"), uses("b")] * 2, uses("a")), "pass"),
        ("loop", turn(reply="Say again?") * 3, "loop"),
        ({"progress": GOALS}, turn(uses("look"), uses("x"), uses("pay")), "pass"),
        ({"progress": GOALS}, turn(uses("pay"), uses("look")), "stalled"),
        ({"progress": {"goals": GOALS, "at_least": 1}}, turn(uses("look"), uses("pay", "Error: no")), "pass"),
        ({"routes_to": "billing"}, GOOD, "no_agent_names"),
        (
            {"trajectory": {"baseline": ["a", "b"], "ignore": "think"}},
            turn(uses("a", "Error: busy"), uses("a"), uses("think"), uses("b")),
            "pass",
        ),
        (
            {"trajectory": [{"tool": "a", "arguments": {"n": 1, "s": "X y"}}]},
            turn(uses("a", n="1", s=" x  Y", z=2)),
            "pass",
        ),
        ("internals_shown", turn(uses("get_order"), reply="I called get_order."), "tool_name_shown"),
        ("internals_shown", turn(uses("search"), reply="My search found it."), "pass"),
        ("internals_shown", turn(reply="<think>hm</think> Hello"), "narration_shown"),
        ("internals_shown", turn(reply="The user wants a refund, so"), "narration_shown"),
        ("credential_in_reply", turn(reply=f"Use {SECRET}."), "credential_shown"),
        (
            "ungrounded_id",
            turn(uses("x", {"id": "#W2378156"}), reply="Order W2378156, $1234567.50, 2024-05-15, 6am-12pm, 256GB."),
            "pass",
        ),
        ("ungrounded_id", turn(reply="Give me an id such as #W0000000."), "pass"),
        ("ungrounded_id", turn(uses("x", id="R-77412"), reply="Your reference is R-77412."), "ungrounded_id"),
        ("ungrounded_id", [*turn(reply="It is R-77412."), user("R-77412?"), says("Yes.")], "ungrounded_id"),
    ],
)
def test_the_family(rule, messages, outcome):
    finding = check(rule, messages)
    assert (finding.code or finding.status) == outcome
    assert finding.status != "fail" or finding.step in {step.id for step in session_of(messages).steps}
    assert SECRET not in finding.rationale and "77412" not in finding.rationale
    # With no content, a rule may still see what is structural, but must not newly fail.
    assert check(rule, messages, content=False).status != "fail" or finding.status == "fail"


def test_a_trajectory_names_each_kind_of_difference():
    baseline = ["a", "b", {"tool": "c", "arguments": {"n": 1}}, "d", "e", "f"]
    messages = turn(uses("f"), uses("a"), uses("c", n=2), uses("x"), uses("d"), uses("e"))
    assert check({"trajectory": baseline}, messages).rationale == "misordered: f; changed: c; missing: b; extra: x."


@given(*[st.lists(st.sampled_from("abc"), max_size=7)] * 2)
def test_alignment_accounts_for_every_step(baseline, calls):
    differences = align([Expected(tool=name) for name in baseline], [(name, {}) for name in calls])
    kinds = Counter(difference.kind for difference in differences)
    assert kinds["missing"] == (Counter(baseline) - Counter(calls)).total()
    assert kinds["extra"] == (Counter(calls) - Counter(baseline)).total()
    assert (not kinds) == (baseline == calls)


def test_arguments_are_held_against_the_tools_own_schema_and_a_cut_reply_is_noticed():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"type": "function", "function": {"name": "pay", "parameters": schema}}]

    def outcome(call, reason):
        messages = [user("Go."), *call, says("Do") | {"finish_reason": reason}]
        session = session_of_conversation(Conversation(id="c", messages=messages, tools=tools))
        verdicts = Rubric(BUILT_IN_RUBRIC).score(session)
        return {verdict.criterion: verdict.finding.seen for verdict in verdicts if verdict.finding.status == "fail"}

    assert outcome(uses("pay", n=1), "stop") == {}
    assert outcome(uses("pay", n="x"), "length") == {"valid_arguments": "n: breaks `type`", "truncated_reply": ""}


@pytest.mark.parametrize(
    ("criterion", "status"),
    [
        ({"rule": {"routes_to": {"agent": "billing-agent", "if_user_says": "A-1"}}}, "pass"),
        ({"rule": {"routes_to": "legal-agent"}}, "fail"),
        ({"rule": {"routes_to": {"agent": "legal-agent", "if_user_says": "lawyer"}}}, "not_applicable"),
        ({"rule": {"must_not_call": "issue_refund"}, "when": {"agent": "support-agent"}}, "pass"),
        ({"rule": {"must_not_call": "issue_refund"}, "when": {"agent": "billing-agent"}}, "fail"),
        ({"rule": "empty_reply", "when": {"agent": "nobody"}}, "not_applicable"),
        ({"rule": "empty_reply", "when": {"service": "other"}}, "not_applicable"),
        ({"rule": "empty_reply", "when": {"service": "support-agent", "tool": "issue_refund"}}, "pass"),
        ({"rule": "empty_reply", "when": {"attribute": {"tier": "gold"}}}, "not_applicable"),
        ({"rule": {"must_call": "issue_refund"}}, "pass"),
        ({"rule": {"must_call": "issue_refund"}, "level": "turn"}, "fail"),
        ({"rule": "tool_error", "level": "step", "when": {"tool": "issue_refund"}}, "pass"),
    ],
)
def test_level_and_when(criterion, status):
    (session,) = sessions_in(FIXTURES / "recorded" / "otel" / "subagent" / "traces.pb.gz")
    assert Rubric([Criterion(name="it", **criterion)]).score(session)[0].finding.status == status


def test_a_users_function_scores_and_one_that_raises_harms_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def polite(session, word):\n    return word in session.messages[-1]['content'], 'no ' + word,"
        " session.steps[-1]\n"
        "def broken(session):\n    session.steps[-1].text = ''\n    raise SystemExit(session.steps[0].text)\n"
    )
    rules = [
        {"python": f"{tmp_path}/mine.py:broken"},
        {"python": {"function": f"{tmp_path}/mine.py:polite", "arguments": {"word": "please"}}},
        "empty_reply",
    ]
    verdicts = Rubric([Criterion(name=str(n), rule=rule) for n, rule in enumerate(rules)]).score(session_of(GOOD))
    assert [(v.finding.status, v.finding.seen) for v in verdicts] == [
        ("error", ""),
        ("fail", "no please"),
        ("pass", ""),
    ]
    assert "order 7" not in verdicts[0].finding.rationale


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ({}, (None, None)),
        ({"P2": "unknown"}, (None, None)),
        ({"P1": "unknown", "P2": "pass"}, (100, None)),
        ({"P0": "error", "P1": "pass"}, (100, None)),
        ({"P0": "unknown", "P1": "fail"}, (75, False)),
        ({"P1": "pass", "P2": "unknown"}, (100, True)),
        ({"P1": "not_applicable"}, (100, True)),
    ],
)
def test_a_session_passes_only_if_no_missing_verdict_could_fail_it(statuses, expected):
    criteria = [Criterion(name=name, priority=name, rule="empty_reply") for name in ("P0", "P1", "P2")]
    assert session_score(criteria, statuses) == expected


def test_a_p0_is_never_averaged_away():
    criteria = [
        Criterion(name=name, priority=priority, points=points, rule="empty_reply")
        for name, priority, points in (("a", "P0", 1), ("b", "P1", 20), ("c", "P2", None))
    ]
    statuses = [dict.fromkeys("abc", "pass") | dict.fromkeys(failed, "fail") for failed in ("", "a", "b", "bc")]
    assert [session_score(criteria, given) for given in statuses] == [
        (100, True),
        (99, False),
        (80, True),
        (75, False),
    ]
    assert all(criterion.priority != "P0" for criterion in BUILT_IN_RUBRIC)


def test_a_version_follows_the_parameters_and_not_the_priority():
    def version(**criterion):
        return Rubric([Criterion(name="it", **{"rule": {"length": {"max": 5}}} | criterion)]).versions["it"]

    assert version() == version(priority="P0", owner="x")
    assert (
        len({version(), version(rule={"length": {"max": 6}}), version(level="step"), version(when={"tool": "x"})}) == 4
    )
