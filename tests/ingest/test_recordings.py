"""Real libraries in harder situations. What is expected comes from the script that drove them, not from their spans."""

import json

import pytest

from ingest.common.values import parse
from ingest.formats.dedup_index import dump_dedup_index, load_dedup_index
from ingest.sessions.conversation import build_session
from ingest.sessions.gaps import find_gaps
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from scorers.rules.tools import is_error
from scorers.signals import derive_signals
from tests.support import FIXTURES, sessions_in

RECORDED = FIXTURES / "recorded"


def recordings(*scenarios):
    names = [f"{path.parent.name}/{path.name}" for name in scenarios for path in sorted(RECORDED.glob(f"*/{name}"))]
    assert names
    return pytest.mark.parametrize("name", names)


def load(name):
    (session,) = sessions_in(*(RECORDED / name).glob("*.pb.gz"))
    return session, json.loads((RECORDED / name / "expected.json").read_text())


def questions(session):
    return [step.text for step in session.own_steps("user") if not step.internal]


def result_of(step):
    # LiveKit gives the model a result as Python prints it.
    return None if is_error(step) else parse(step.text.replace("'", '"'))[0]


def replies(session):
    return list({step.turn: step.text for step in session.own_steps("assistant") if not step.internal}.values())


@recordings("parallel", "retry", "long", "window", "truncated", "image", "no-content", "nested", "subagent", "handoff")
def test_the_counts_are_right_and_only_a_tool_that_raised_fails(name):
    session, expected = load(name)
    assert session.counts() == {key: expected[key] for key in session.counts()}
    tools = [(step.name, is_error(step)) for step in session.own_steps("tool")]
    assert tools == [(tool["name"], tool["failed"]) for tool in expected["tools"]]
    failed = [v.criterion for v in Rubric(BUILT_IN_RUBRIC).score(session) if v.finding.status in ("fail", "error")]
    a_tool_raised = any(tool["failed"] for tool in expected["tools"])
    assert failed == (["tool_error"] if a_tool_raised else [])


@recordings("parallel", "retry", "long", "window", "nested", "subagent", "handoff", "retrieval", "background")
def test_the_content_is_whole(name):
    session, expected = load(name)
    assert (questions(session), replies(session)) == (expected["user_messages"], expected["replies"])
    calls = [(parse(step.arguments or "{}")[0], result_of(step)) for step in session.own_steps("tool")]
    assert calls == [(tool["arguments"], tool["result"]) for tool in expected["tools"]]


@recordings("truncated")
def test_what_was_cut_off_is_a_beginning_of_the_real_text(name):
    session, expected = load(name)
    for found, real in zip(replies(session), expected["replies"], strict=True):
        assert found and real.startswith(found)
    for found in questions(session):
        assert any(real.startswith(found) for real in expected["user_messages"])


@recordings("image")
def test_an_image_is_noted_and_not_kept(name):
    session, expected = load(name)
    # OpenLLMetry leaves such a message out, and the root span has only its text.
    note = "" if name.startswith("openllmetry") else "\n[image]"
    assert questions(session) == [expected["user_messages"][0] + note]


@recordings("no-content")
def test_without_content_the_service_knows_why(name):
    session, _ = load(name)
    assert find_gaps(session) == ["content"] and set(replies(session)) == {None}


@recordings("subagent", "handoff")
def test_each_step_keeps_its_agent(name):
    session, expected = load(name)
    assert list(dict.fromkeys(step.agent for step in session.own_steps("assistant"))) == expected["agents"]
    assert [step.agent for step in session.own_steps("tool")] == expected["agents"]


@recordings("retrieval")
def test_retrieved_documents_are_evidence(name):
    session, expected = load(name)
    (found,) = session.own_steps("retrieval")
    field = "id" if name.startswith("otel") else "content"  # The official helper records ids only.
    assert all(document[field] in found.text for document in expected["documents"])


@recordings("step-limit", "model-down", "tool-crash", "cancelled", "approval")
def test_each_turn_ends_as_it_did_and_only_a_crash_fails(name):
    session, expected = load(name)
    stored = build_session(session.key, load_dedup_index(dump_dedup_index(session.traces, str)))
    for read in (session, stored):
        assert [turn.end_state for turn in read.turns] == expected["end_states"]
    has_crashed = "failed" in expected["end_states"]
    findings = {verdict.criterion: verdict.finding for verdict in Rubric(BUILT_IN_RUBRIC).score(session)}
    (last_stop,) = set(expected["end_states"]) - {"answered"}
    assert findings["empty_reply"].code == ("failed_turn" if has_crashed else last_stop)
    assert derive_signals(session)["errors"] == has_crashed
    assert has_crashed or "fail" not in {finding.status for finding in findings.values()}
    assert not has_crashed or findings["empty_reply"].error_type not in ("", "error")


@recordings("background")
def test_a_response_that_is_polled_for_is_one_call(name):
    session, _ = load(name)
    assert (session.counts()["turns"], session.counts()["model_calls"]) == (1, 1)
