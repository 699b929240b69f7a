"""`tracejury gate` and `tracejury simulate`."""

import json
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import DATA, public_rows
from tests.support.rollouts import CAREFUL, HASTY, P0
from tests.support.servers import cli, completion
from tests.support.traffic import GOOD, TOOL_FAILS, conversation, request, says, user


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gate(*arguments):
    result = cli("gate", *arguments, "--json")
    return result.returncode, json.loads(result.stdout)


def write(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps({"messages": GOOD} | row) + "\n" for row in rows)
    return path


def read(path="runs.jsonl"):
    with open(path) as file:
        return sorted(map(json.loads, file), key=lambda row: row["id"])


def test_the_row_that_tau_bench_publishes():
    public_rows("tau-airline-gpt4o")
    code, report = gate(DATA / "tau-airline-gpt4o/conversations.jsonl.gz", "--outcome", "reward")
    assert (code, report["pass_hat_k"]) == (
        0,
        pytest.approx({"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}, abs=5e-4),
    )
    assert report["pass_rate"]["low"] < 0.33 and report["flaky"] and report["never_pass"]


@pytest.mark.parametrize(
    ("name", "field", "own", "baseline", "code", "verdict"),
    [
        ("tau-retail-two-versions", "agent_version", "preconditions", "baseline", 0, "cannot tell"),
        ("tau2-airline-six-models", "model", "qwen2.5-7b", "claude-sonnet-4-5", 1, "worse"),
        ("tau2-airline-six-models", "model", "claude-sonnet-4-5", "qwen2.5-7b", 0, "better"),
    ],
)
def test_real_versions_against_each_other(name, field, own, baseline, code, verdict):
    public_rows(name)
    sides = "--only", f"{field}={own}", "--baseline-only", f"{field}={baseline}"
    found, report = gate(DATA / name / "conversations.jsonl.gz", "--outcome", "reward", *sides)
    against = report["comparison"]
    assert (found, against["verdict"]) == (code, verdict)
    if verdict == "cannot tell":
        figures = against["baseline_pass_rate"], against["pass_rate"], against["p_value"]
        assert figures == pytest.approx((0.73, 0.70, 0.69), abs=0.005)
        assert against["tasks_needed"] > 1000 and len(against["broke"]) - len(against["fixed"]) == 3


def test_a_p0_fails_it_whatever_the_outcome(tmp_path):
    (tmp_path / "tracejury.yaml").write_text(yaml.safe_dump({"criteria": P0}))
    code, report = gate(write("r.jsonl", [{"task_id": 1, "ok": True, "messages": HASTY}]), "--outcome", "ok")
    assert (code, report["failures"]) == (1, ["The P0 criterion checked_first failed in 1 runs."])


@pytest.mark.parametrize(("varies", "failing", "code"), [(False, 0, 0), (False, 1, 1), (True, 1, 0), (True, 2, 1)])
def test_the_regression_suites_bar(varies, failing, code):
    rows = [
        {
            "task_id": "a",
            "suite": "regression",
            "non_deterministic": varies,
            "messages": TOOL_FAILS if n < failing else GOOD,
        }
        for n in range(20)
    ]
    rows += [{"task_id": "new", "suite": "capability"}] * 3 + [
        {"task_id": "hard", "suite": "capability", "messages": TOOL_FAILS}
    ] * 3
    found, report = gate(write("r.jsonl", rows))
    assert (found, report["ready_to_graduate"], report["never_pass"]) == (code, ["new"], ["hard"])


@pytest.mark.parametrize(("least", "code"), [(0.02, 1), (0.1, 0)])
def test_a_significant_drop_fails_only_beyond_the_minimum_change(least, code):
    before = write("a.jsonl", [{"task_id": n, "ok": "pass"} for n in range(100)])
    after = write("b.jsonl", [{"task_id": float(n), "ok": n >= 8} for n in range(100)])
    found, report = gate(after, "--baseline", before, "--outcome", "ok", "--min-change", least)
    assert (found, report["comparison"]["verdict"], report["comparison"]["broke"]) == (code, "worse", list("01234567"))


def test_traced_runs_give_cost_latency_and_slices(tmp_path):
    (tmp_path / "tracejury.yaml").write_text("prices: {model-1: {input: 1000, output: 10000}}")
    for n in range(4):
        root = {"task.id": f"t{n}", "solved": int(n < 2), "channel": "web" if n else "app"}
        (tmp_path / f"{n}.pb").write_bytes(request(conversation(f"s{n}", GOOD, root=root)).SerializeToString())
    _, report = gate(*tmp_path.glob("*.pb"), "--outcome", "solved", "--slice", "channel")
    assert (report["cost_per_success"], report["tokens_per_success"], report["latency"]["p50"]) == pytest.approx(
        (0.8, 440, 4)
    )
    assert {name: share["rate"] for name, share in report["slices"].items()} == pytest.approx(
        {"channel=app": 1, "channel=web": 1 / 3}
    )


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"id": "a", "ok": 1}, "line 1: task_id: Field required"),
        ({"task_id": "a"}, "line 1: ok: expected true or false"),
        ({"task_id": "a", "ok": 7}, "line 1: ok: expected"),
        ({"task_id": "a", "ok": 1, "criteria": ["nope"]}, "the config has no nope"),
        ({"task_id": "a", "ok": 1, "criteria": [{"name": "x", "rule": {"python": "this:s"}}]}, "belongs in the config"),
    ],
)
def test_a_bad_row_is_named_and_decides_nothing(row, words):
    result = cli("gate", write("r.jsonl", [row]), "--outcome", "ok")
    assert result.returncode == 2 and words in result.stderr and "The Zen" not in result.stdout + result.stderr


def test_names_stay_text_in_every_output(tmp_path):
    name = "<b>|[x](y) @all \x1b[31m"
    rows = [
        {"task_id": name, "suite": "regression", "messages": TOOL_FAILS},
        {"task_id": "other", "messages": TOOL_FAILS},
    ]
    result = cli("gate", write("r.jsonl", rows), "--markdown", "r.md", "--junit", "r.xml")
    assert result.returncode == 1 and "<b>|[x](y)" in result.stdout and "\x1b" not in result.stdout
    assert r"\<b\>\|\[x\](y) @" + "\u200ball" in (tmp_path / "r.md").read_text()
    suite = ElementTree.parse("r.xml").getroot()
    assert [case[0].tag for case in suite] == ["failure", "failure", "skipped"] and suite.get("failures") == "2"


AGENT = """
import os
asked = 0
def counts(messages):
    global asked
    asked += 1
    open("calls", "a").write(".")
    return f"Answer {asked}"
async def stubborn(messages):
    return "I cannot help."
def looks_up(messages):
    if messages[-1]["role"] == "tool":
        return "It is " + messages[-1]["content"]
    if "7" not in messages[-1]["content"]:
        return "Which order?"
    return {"tool_calls": [{"function": {"name": "status", "arguments": {"order": "7"}}}]}
def raises(messages):
    raise KeyError("x")
def dies(messages):
    os._exit(1)
"""


def simulate(tmp_path, agent, scenario, *options):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "s.yaml").write_text(yaml.safe_dump([{"id": "s", "opening": "Where is my order?"} | scenario]))
    return cli("simulate", "s.yaml", "--agent", agent if "://" in agent else f"agent.py:{agent}", *options)


def test_trials_are_isolated_and_can_be_resumed(tmp_path):
    assert simulate(tmp_path, "counts", {"script": ["And?"]}, "--trials", 3).returncode == 0
    assert [[m["content"] for m in row["messages"][1::2]] for row in read()] == [["Answer 1", "Answer 2"]] * 3
    path = tmp_path / "runs.jsonl"
    path.write_bytes(path.read_bytes()[:-20])
    simulate(tmp_path, "counts", {"script": ["And?"]}, "--trials", 4, "--resume")
    assert ([row["trial"] for row in read()], len((tmp_path / "calls").read_text())) == ([0, 1, 2, 3], 10)


def test_a_user_reacts_and_a_call_with_no_fixture_is_our_error(tmp_path):
    scenario = {
        "reactions": [{"if_agent_says": "Which order", "say": "Number 7"}],
        "done_when": "shipped",
        "suite": "regression",
    }
    assert simulate(tmp_path, "looks_up", scenario).returncode == 2
    code, report = gate("runs.jsonl")
    assert (code, report["failures"], report["errors"]) == (2, [], ["1 runs: no fixture answers a call of status"])
    fixtures = [
        {"tool": "status", "result": "unknown"},
        {"tool": "status", "arguments": {"order": 7}, "result": "shipped"},
    ]
    for tool, code in (("status", 0), ("refund", 1)):
        checklist = [{"name": "calls", "priority": "P2", "rule": {"must_call": tool}}]
        simulate(tmp_path, "looks_up", scenario | {"fixtures": fixtures, "criteria": checklist})
        assert (read()[0]["messages"][-1]["content"], gate("runs.jsonl")[0]) == ("It is shipped", code)


@pytest.mark.parametrize(
    ("agent", "code", "why"),
    [
        ("stubborn", 1, "the user gave up after 2 turns"),
        ("raises", 1, "the agent raised KeyError"),
        ("dies", 2, "process died"),
    ],
)
def test_whose_fault_an_unfinished_trial_is(tmp_path, agent, code, why):
    simulate(tmp_path, agent, {"done_when": "shipped", "suite": "regression"})
    found, report = gate("runs.jsonl")
    assert found == code and why in report["tasks"]["s"]["why"]


def test_an_endpoint_as_the_agent_and_a_model_as_the_user(tmp_path, scripted):
    """A scripted server stands in for both models."""

    def answer(request):
        last = request.json["messages"][-1]
        if request.json["model"] == "customer":
            return completion(
                json.dumps({"progress": True, "done": "Done." in last["content"], "message": "Refund order 7."})
            )
        script = [user("Where is my order?"), says("How can I help?"), *CAREFUL]
        following = script[len(request.json["messages"])]
        return completion(following.get("content"), tool_calls=following.get("tool_calls"))

    scripted.answer = answer
    scenario = {
        "goal": "a refund",
        "persona": "in a hurry",
        "fixtures": [{"tool": name, "result": {}} for name in ("get_order_status", "issue_refund")],
    }
    assert "has no script" in simulate(tmp_path, scripted.url, scenario).stderr
    assert (
        simulate(tmp_path, scripted.url, scenario, "--user-url", scripted.url, "--user-model", "customer").returncode
        == 0
    )
    assert [message["role"] for message in read()[0]["messages"]] == [
        "user",
        "assistant",
        *(m["role"] for m in CAREFUL),
    ]
    assert (
        len(scripted.requests[0].json["tools"]) == 2
        and "in a hurry" in scripted.requests[1].json["messages"][0]["content"]
    )


def test_a_wrong_scenario_names_its_line(tmp_path):
    result = simulate(tmp_path, "counts", {"scripts": []})
    assert result.returncode == 2 and "s.yaml, line 3" in result.stderr and "did you mean `script`" in result.stderr


def test_tasks_with_no_run_fail_the_gate():
    baseline = write("baseline.jsonl", [{"id": n, "task_id": n} for n in range(100)])
    crashed = write("runs.jsonl", [{"id": 0, "task_id": 0}])
    result = cli("gate", crashed, "--baseline", baseline)
    assert result.returncode == 2 and "99 of 100 tasks have no run" in result.stdout
    assert cli("gate", crashed, "--baseline", baseline, "--allow-missing").returncode == 0


@pytest.mark.parametrize(("without_content", "code"), [(1, 0), (2, 2), (20, 2)])
def test_runs_without_evidence_are_no_passes(tmp_path, without_content, code):
    runs = [conversation(f"s{n}", GOOD, content=n >= without_content, root={"task.id": f"t{n}"}) for n in range(20)]
    (tmp_path / "runs.pb").write_bytes(request([span for spans in runs for span in spans]).SerializeToString())
    (tmp_path / "config.yaml").write_text("criteria: [{name: no_promises, rule: {forbidden_phrases: [guarantee]}}]")
    result = cli("gate", tmp_path / "runs.pb", "--config", tmp_path / "config.yaml", "--json")
    rate = json.loads(result.stdout)["pass_rate"]
    assert (result.returncode, rate["runs"] if rate else 0) == (code, 20 - without_content)


def test_several_trials_per_task_are_compared_by_permutation():
    def trials(path, passes):
        return write(path, [{"task_id": task, "ok": n < passes(task)} for task in range(12) for n in range(4)])

    before, after = trials("a.jsonl", lambda task: 4), trials("b.jsonl", lambda task: 1 + task % 3)
    code, report = gate(after, "--baseline", before, "--outcome", "ok")
    assert (code, report["passed"], report["comparison"]["method"]) == (1, False, "paired permutation")
    assert report["comparison"]["p_value"] == pytest.approx(2 / 2**12, abs=5e-4)
