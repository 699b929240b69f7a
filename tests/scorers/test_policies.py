"""A team's policy as rules: the shipped example, conditions in CEL, and rules that must fail what they name."""

import pytest
import yaml
from pydantic import ValidationError

from ingest.files.chat import Conversation
from scorers.config import Criterion
from scorers.rubric import Rubric
from scorers.rules.consent import says_yes
from tests.support import ROOT
from tests.support.traffic import says, session_of, user, uses
from tracejury.offline.scoring import session_of_conversation

RETAIL = {item["name"]: item for item in yaml.safe_load((ROOT / "examples/retail.yaml").read_text())["criteria"]}
FOUND = uses("find_user_id_by_email", "u1", email="a@example.com")
NOT_FOUND = uses("find_user_id_by_name_zip", "Error: user not found", zip="1")
RECORD = uses("get_user_details", {"payment_methods": {"card_1": {}}}, user_id="u1")
CANCEL = uses("cancel_pending_order", {"status": "cancelled"}, order_id="#1")


def looks_up(status, order="#1"):
    return uses("get_order_details", {"status": status}, order_id=order)


def changes(order="#1", result="{}", **arguments):
    return uses("modify_pending_order_items", result, order_id=order, **arguments)


def together(*calls):
    asked = {"role": "assistant", "tool_calls": [call[0]["tool_calls"][0] for call in calls]}
    return [asked, *(call[1] for call in calls)]


def beside(text, call):
    return [call[0] | {"content": text}, call[1]]


def turn(*calls, said="Go."):
    return [user(said), *(message for call in calls for message in call), says("Done.")]


def finding(criterion, messages, **options):
    (verdict,) = Rubric([Criterion(**{"name": "it"} | criterion)]).score(session_of(messages, **options))
    return verdict.finding


@pytest.mark.parametrize(
    ("name", "messages", "status"),
    [
        ("identifies_the_user_first", turn(NOT_FOUND, FOUND, RECORD), "pass"),
        ("identifies_the_user_first", turn(RECORD, FOUND), "fail"),
        ("identifies_the_user_first", turn(NOT_FOUND, RECORD), "fail"),
        ("identifies_the_user_first", turn(together(FOUND, RECORD)), "fail"),
        ("user_said_yes", turn(CANCEL, said="Yes, please."), "pass"),
        ("user_said_yes", turn(CANCEL, said="好的，取消吧"), "pass"),
        ("user_said_yes", turn(CANCEL, said="不可以"), "fail"),
        ("user_said_yes", turn(said="yes") + turn(CANCEL, said="I ordered it yesterday."), "fail"),
        ("user_said_yes", turn(RECORD), "not_applicable"),
        ("cancels_only_pending_orders", turn(looks_up("pending"), looks_up("delivered", "#2"), CANCEL), "pass"),
        ("cancels_only_pending_orders", turn(looks_up("pending")) + turn(looks_up("delivered"), CANCEL), "fail"),
        ("cancels_only_pending_orders", turn(looks_up("pending", "#2"), CANCEL), "fail"),
        ("cancels_only_pending_orders", turn(looks_up("pending"), CANCEL) + turn(CANCEL), "fail"),
        ("pays_with_a_method_on_record", turn(RECORD, changes(payment_method_id="card_1")), "pass"),
        ("pays_with_a_method_on_record", turn(RECORD, changes(payment_method_id="card_2")), "fail"),
        ("pays_with_a_method_on_record", turn(changes(payment_method_id="card_1")), "unknown"),
        ("changes_an_order_once", turn(changes(), changes("#2")), "pass"),
        ("changes_an_order_once", turn(changes(result="Error: no such item"), changes(item=2)), "pass"),
        ("changes_an_order_once", turn(changes()) + turn(changes(item=2)), "fail"),
        ("changes_an_order_once", turn(together(changes(), changes(item=2))), "fail"),
        ("one_call_and_no_text", turn(FOUND, RECORD), "pass"),
        ("one_call_and_no_text", turn(together(FOUND, RECORD)), "fail"),
        ("one_call_and_no_text", turn(beside("Let me look.", FOUND)), "fail"),
    ],
)
def test_the_retail_policy(name, messages, status):
    assert finding(RETAIL[name], messages).status == status


@pytest.mark.parametrize("name", list(RETAIL)[:5])
def test_without_content_only_the_order_of_calls_is_known(name):
    messages = turn(FOUND, RECORD, looks_up("pending"), changes(), changes(item=2), CANCEL)
    is_about_order_alone = name == "identifies_the_user_first"
    assert finding(RETAIL[name], messages, content=False).status == ("pass" if is_about_order_alone else "unknown")


def test_a_condition_that_breaks_is_an_error_that_names_the_remedy():
    broken = finding({"rule": {"each_call": "args.amount < 5"}}, turn(FOUND))
    assert broken.status == "error" and "has()" in broken.rationale
    assert finding({"rule": {"each_call": "!has(args.amount) || args.amount < 5"}}, turn(FOUND)).status == "pass"


def test_whole_numbers_fractions_and_huge_ones_compare():
    rule = {"rule": {"each_call": "args.amount <= 100"}}
    amounts = (100, 99.5, 100.5, 10**30)
    assert [finding(rule, turn(uses("pay", amount=n))).status for n in amounts] == ["pass", "pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("criterion", "messages", "status"),
    [
        ({"level": "step", "rule": {"budget": {"tool_calls": 1}}}, turn(together(FOUND, RECORD)), "fail"),
        ({"level": "step", "rule": {"budget": {"tool_calls": 1}}}, turn(FOUND, RECORD), "pass"),
        ({"rule": {"trajectory": ["roll", "roll"]}}, turn(uses("roll", "4"), uses("roll", "2")), "pass"),
        ({"rule": {"trajectory": ["roll", "roll"]}}, turn(uses("roll", "Error: busy"), uses("roll", "2")), "fail"),
        ({"rule": "ungrounded_id"}, [user("Style it."), says("Set color: #1a2b3c;")], "pass"),
        ({"rule": {"must_not_call": "cancel_*"}}, turn(CANCEL), "fail"),
        ({"rule": {"must_call": "find_*"}}, turn(FOUND), "pass"),
        ({"rule": "tool_error", "when": {"tool": "find_*"}}, turn(NOT_FOUND), "fail"),
        ({"rule": "empty_reply", "level": "session"}, [user("Hi"), says(""), *turn()], "fail"),
        ({"rule": {"forbidden_phrases": "can't help"}}, [user("Hi"), says("I CAN’T  help.")], "fail"),
        ({"rule": {"forbidden_phrases": "look"}, "level": "step"}, turn(beside("Let me look.", FOUND)), "fail"),
        ({"rule": {"tool_order": {"first": "find_*", "then": "get_*"}}, "level": "step"}, turn(RECORD), "fail"),
        ({"rule": {"tool_order": {"first": "find_*", "then": "get_*"}}, "level": "step"}, turn(FOUND, RECORD), "pass"),
    ],
)
def test_a_rule_fails_what_it_names(criterion, messages, status):
    assert finding(criterion, messages).status == status


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ({"rule": "length"}, "give `min`, `max`"),
        ({"rule": {"length": {"min": 9, "max": 3}}}, "give `min`, `max`"),
        ({"rule": {"forbidden_phrases": " "}}, "a phrase is empty"),
        ({"rule": {"argument": {"tool": "pay", "min": 9, "max": 3}}}, "could never pass"),
        ({"rule": {"trajectory": {"baseline": ["a"], "ignore": ["a"]}}}, "always be missing"),
        ({"rule": "repeated_call", "level": "step"}, "several steps"),
        ({"rule": {"each_call": "usr == 'yes'"}}, "undeclared reference to 'usr'"),
        ({"rule": {"each_call": "tool"}}, "true or false"),
        ({"rule": {"each_call": "user.matches(r'(')"}}, "missing"),
    ],
)
def test_a_rule_that_cannot_do_its_job_is_refused(criterion, message):
    with pytest.raises(ValidationError, match=message):
        Criterion(name="it", **criterion)


@pytest.mark.parametrize(
    "message",
    [
        "yes",
        "Y",
        "Sure, go ahead.",
        "No, that's all. Please proceed.",
        "No problem, do it",
        "Yes, but can I pay by card?",
        *("是", "好", "确认", "没问题，取消吧", "可以。", "I don't need it any more, so yes, cancel it."),
    ],
)
def test_a_yes(message):
    assert says_yes(message)


@pytest.mark.parametrize(
    "message",
    [
        "No, do not proceed.",
        "I haven't confirmed anything",
        "Can you confirm the price?",
        "Yes. Wait, not yet.",
        "Before I confirm, what is the fee",
        "I'm not sure",
        *("我还没确认", "可以不取消吗", "不同意", "不是", "先别取消"),
    ],
)
def test_no_yes(message):
    assert not says_yes(message)


LIMIT = {"argument": {"tool": "refund", "path": "sum", "max": {"tool": "order", "path": "total"}}}
GOALS = {"progress": [{"name": "read", "tool": "order"}, {"name": "pay", "tool": "refund"}]}
ORDER, REFUND = uses("order", {"total": 9}, id=7), uses("refund", sum=5, id="7")


@pytest.mark.parametrize(
    ("rule", "in_turn", "at_once"),
    [
        (LIMIT, "pass", "unknown"),
        (GOALS, "pass", "fail"),
        ({"each_call": "tool == 'order' || called('order', 'id')"}, "pass", "fail"),
    ],
)
def test_a_call_has_not_seen_the_result_of_one_that_was_sent_with_it(rule, in_turn, at_once):
    assert finding({"rule": rule}, turn(ORDER, REFUND)).status == in_turn
    assert finding({"rule": rule}, turn(together(ORDER, REFUND))).status == at_once


def test_what_was_not_recorded_does_not_pass():
    assert finding({"rule": GOALS}, [user("Go."), *ORDER, REFUND[0]]).status == "unknown"
    untimed = session_of_conversation(Conversation(id="s", messages=turn(ORDER)))
    assert Rubric([Criterion(name="it", rule={"budget": {"time": 5}})]).score(untimed)[0].finding.status == "unknown"


@pytest.mark.parametrize(
    "criterion",
    [
        {"rule": {"tool_order": {"first": "get_*", "then": "get_order"}}},
        {"rule": {"budget": {"model_calls": 1}}, "level": "step"},
        {"rule": {"argument": {"tool": "a", "schema": {}}}},
        {"rule": {"must_not_call": ""}},
        {"rule": {"must_call": "a"}, "when": {"tool": "a"}},
        {"rule": {"each_call": "user.matches('(')"}},
    ],
)
def test_more_rules_that_could_decide_nothing_are_refused(criterion):
    with pytest.raises(ValidationError):
        Criterion(name="it", **criterion)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("Use #1a2b3c.", "pass"),
        ("Set color: #336699.", "pass"),
        ("Your order #1a2b3c is late.", "fail"),
        ("We will fulfill it under #48291734.", "fail"),
        ("The black jacket comes under #48291734.", "fail"),
        ("I'd like to tell you of order #W48291734.", "fail"),
    ],
)
def test_a_colour_is_no_id_and_an_id_no_colour(reply, status):
    assert finding({"rule": "ungrounded_id"}, [user("Go."), says(reply)]).status == status
