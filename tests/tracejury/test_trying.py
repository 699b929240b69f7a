"""`rescore` for rules, `check` and `tune`. The model is scripted, so `tune` shows its mechanism and no gain."""

import json
import re

import pytest
import yaml

from scorers.config import Criterion
from tests.support.servers import cli, completion, cutting_at, verdict
from tests.support.traffic import GOOD, TOOL_FAILS, conversation, request, says, user, uses
from tracejury.offline.stored_rules import StoredRule, stored_session
from tracejury.store.judgements import tokens_used
from tracejury.store.sessions import picked_transcripts

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_config(**config):
    with open("tracejury.yaml", "w") as file:
        yaml.safe_dump({"deidentify": {"model": "none"}} | config, file)


def test_rules_are_tried_on_stored_sessions_and_masking_decides_nothing(serve, tmp_path):
    write_config(sampling={"rate": 1})
    server = serve()
    mails = [user("Write."), *uses("mail", to="ann@gmail.com"), says("Sent.")]
    for version, conversations in (("1", [GOOD] * 3 + [mails]), ("2", [GOOD, TOOL_FAILS])):
        for number, messages in enumerate(conversations):
            server.export(request(conversation(f"{version}-{number}", messages), version))
    server.http.post("/api/flush")
    conditions = {
        "answers": "result != 'Error: down'",
        "own_domain": "tool != 'mail' || args.to.endsWith('@example.com')",
    }
    write_config(criteria=[{"name": name, "rule": {"each_call": text}} for name, text in conditions.items()])

    answers, own_domain = cli("rescore", "--data", tmp_path / "data").stdout.split("own_domain")
    assert "shop 1: fails 0.0%" in answers and "shop 2: fails 50.0%" in answers
    (example,) = re.findall(r"for example: (\S+)", answers)
    assert example == server.http.get("/api/sessions/2-1").json()["id"]
    assert re.search(r"shop 1: fails 0.0% .* on 3 sessions; 1 unknown", own_domain)


@pytest.mark.parametrize(
    ("criterion", "status"),
    [
        ({"rule": {"each_call": "!args.phone.startsWith('+44')"}}, "unknown"),
        ({"rule": {"each_call": r"args.phone.matches(r'^\+49\d{9}$')"}}, "unknown"),
        (
            {"rule": {"argument": {"tool": "text", "path": "phone", "schema": {"pattern": "^0[67][0-9]{8}$"}}}},
            "unknown",
        ),
        ({"rule": {"forbidden_phrases": {"patterns": [r"\+44 ?\d+"]}}}, "unknown"),
        ({"rule": "empty_reply", "when": {"attribute": {"tier": "gold"}}}, "unknown"),
        ({"rule": {"each_call": r"args.order.matches(r'^W\d+$')"}}, "pass"),
        ({"rule": {"each_call": "says_yes(user)"}}, "fail"),
    ],
)
def test_a_pattern_that_a_masked_value_may_match_is_unknown(start, criterion, status):
    app = start(sampling={"rate": 1})
    phone = "+44 20 7946 0958"
    app.converse("s", [user(f"Text {phone}."), *uses("text", phone=phone, order="W1"), says(f"Sent to {phone}.")])
    app.flush()
    (stored,) = picked_transcripts(app.store, app.now, 3600)
    assert StoredRule(Criterion(name="it", **criterion), app.service.hasher).status(stored_session(*stored)) == status


def test_two_masked_values_are_never_taken_for_one(start):
    app = start(sampling={"rate": 1})
    app.converse("s", [user("Call."), *uses("connect", caller="A", callee="B"), says("Done.")])
    app.flush()
    (row,) = picked_transcripts(app.store, app.now, 3600)
    stored = stored_session(*row)._replace(kinds={"PHONE"})
    call = next(step for step in stored.session.steps if step.kind == "tool")
    call.arguments = json.dumps({"caller": f"<PHONE_{1234:04x}>", "callee": f"<PHONE_{11234:04x}>"})
    criterion = Criterion(name="it", rule={"each_call": "args.caller != args.callee"})
    assert StoredRule(criterion, app.service.hasher).status(stored) == "unknown"


def test_check_finds_a_server_that_cuts_prompts(scripted):
    write_config(judge={"base_url": scripted.url, "model": "m"})
    scripted.answer = cutting_at(4096)
    result = cli("check")
    assert result.returncode and "OLLAMA_CONTEXT_LENGTH" in result.stdout
    scripted.answer = cutting_at(32768)
    assert cli("check").returncode == 0


def test_the_calls_of_a_jury_with_a_member_down_count_against_the_budget(start, scripted):
    scripted.answer = lambda request: verdict("pass") if request.json["model"] == "up" else (503, "down")
    judge = {"base_url": scripted.url, "model": "up", "jury": [{"model": "down"}], "daily_tokens": 300}
    app = start(judge=judge, criteria=[{"name": "it", "judge": "goal_met"}], sampling={"rate": 1})
    app.converse("s", GOOD)
    app.service.pipeline.flush()
    for _ in range(8):
        app.now += 600
        app.service.judging.step()
    assert (
        sum(request.json["model"] == "up" for request in scripted.requests) == 2
    )  # At noon, part of the budget is free.
    assert sum(tokens_used(app.store, app.now - 86400).values()) == 240


def minds_promises_only_if_told(request):
    question, *rest = (message["content"] for message in request.json["messages"])
    if not rest:
        return completion("```\nThe replies are polite, and make no promise.\n```")
    return verdict("fail" if "no promise" in question and "I promise" in rest[-1] else "pass")


def test_tune_finds_a_better_rubric_within_its_budget_and_its_labels_cannot_calibrate_it(scripted):
    scripted.answer = minds_promises_only_if_told
    judge = {"base_url": scripted.url, "model": "m"}
    write_config(judge=judge, criteria=[{"name": "tone", "judge": {"rubric": "The replies are polite."}}])
    with open("labels.jsonl", "w") as file:
        for number in range(60):
            messages = [user(f"Case {number}?"), says("I promise." if number % 2 else "I will try.")]
            print(json.dumps({"id": number, "messages": messages, "label": number % 2 == 0}), file=file)

    result = cli("tune", "labels.jsonl", "--criterion", "tone", "--calls", 150)
    assert len(scripted.requests) <= 150
    assert re.search(r"before: agreement 50.0%.*κ 0.00\n.*after: agreement 100.0%.*κ 1.00", result.stderr)
    cases = [re.findall(r"Case (\d+)", request.body.decode()) for request in scripted.requests]
    searched, kept_aside = ({case for found in part for case in found} for part in (cases[:-40], cases[-40:]))
    assert len(kept_aside) == 20 and not searched & kept_aside

    write_config(judge=judge, criteria=yaml.safe_load(result.stdout))
    report = json.loads(cli("calibrate", "labels.jsonl", "--json").stdout)
    assert (report["labels"], report["agreement"], report["calibrated"]) == (20, 1, False)
    refused = cli("tune", "labels.jsonl", "--calls", 10)
    assert refused.returncode == 1 and "--calls must be at least" in refused.stderr
