"""`tracejury shadow`, pairwise judging and preferences. Agents and judges are scripted, unless a test says not."""

import hashlib
import json
import os
import random
import re
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import DATA, public_rows, takes_long
from tests.support.rollouts import CAREFUL, P0
from tests.support.servers import cli, completion, verdict
from tests.support.traffic import conversation, request, says, user, uses
from tests.tracejury.test_gate import gate, write
from tracejury.demo.run import CRITERIA
from tracejury.demo.traffic import TracedAgent

# Each session starts the agent anew, so it reads only the recordings that open with the same words.
REPLAYS = """
import json, zlib

def spoken(messages):
    return [(message["role"], message.get("content") or "") for message in messages[1:]]

def recording_of(messages):
    opening = next(message["content"] for message in messages if message["role"] == "user")
    with open(f"{zlib.crc32(opening.encode())}.recorded") as lines:
        rows = [row for row in map(json.loads, lines) if spoken(row["messages"][: len(messages)]) == spoken(messages)]
    return rows[-1]

def faithful(messages):
    return recording_of(messages)["messages"][len(messages)]

def forgetful(messages):
    message = faithful(messages)
    skips = zlib.crc32(recording_of(messages)["id"].encode()) % 5 == 0
    return "I will see to it." if skips and "get_order_details" in str(message.get("tool_calls")) else message
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure()


def configure(**config):
    Path("tracejury.yaml").write_text(yaml.safe_dump({"deidentify": {"model": "none"}} | config))


def shadow(*arguments):
    result = cli("shadow", *arguments, "--json")
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def refunds(count):
    return write("traffic.jsonl", [{"id": number, "messages": CAREFUL, "version": "1"} for number in range(count)])


def careful(sent):
    calls_made = sum(message["role"] == "tool" for message in sent.json["messages"])
    return completion(**{"content": None} | CAREFUL[1 + 2 * calls_made])


def test_replaying_the_recordings_shows_no_difference_and_a_skipped_look_up_is_named():
    for row in public_rows("tau-retail-two-versions"):
        if row["agent_version"] == "baseline":
            opening = next(message["content"] for message in row["messages"] if message["role"] == "user")
            with open(f"{zlib.crc32(opening.encode())}.recorded", "a") as recordings:
                print(json.dumps(row), file=recordings)
    traffic = DATA / "tau-retail-two-versions/conversations.jsonl.gz"
    Path("replays.py").write_text(REPLAYS)
    agents = ["--agent", "replays.py:faithful", "--agent", "replays.py:forgetful"]
    code, report = shadow(traffic, "--from-version", "baseline", *agents, "--version", "same", "--version", "skips")
    same, skips = report["candidates"].values()
    assert report["sessions"] == 100 and same["actions"]["(all)"]["shares"]["same"] > 0.98
    assert not any(item["is_clear"] for item in (*same["tools"].values(), *same["criteria"].values()))
    (failure,) = report["failures"]
    assert code == 1 and re.match(r"skips calls get_order_details \d+% less often than production", failure)
    assert skips["examples"][0]["why"] == "leaves out get_order_details"
    assert "@example.com" not in Path("shadow.jsonl").read_text()


def test_the_demos_bad_version_is_caught_on_the_good_versions_traffic_before_any_user_sees_it(serve):
    configure(criteria=CRITERIA, sampling={"rate": 0.3})
    server = serve()
    agent = TracedAgent("1.7.0", server.url)
    chance = random.Random(0)
    for number in range(200):
        agent.converse(f"chat-{number}", os.path.getmtime("tracejury.yaml") - 3600 + number, chance)
    agent.provider.shutdown()
    server.http.post("/api/flush")

    def tried(name, *more):
        return cli("shadow", "--data", "data", "--agent", f"tracejury.demo.shop:{name}", "--sessions", 60, *more)

    assert tried("careful_agent").returncode == 0
    bad = tried("hasty_agent", "--version", "1.8.0", "--publish", "--url", server.url, "--junit", "report.xml")
    assert bad.returncode == 1 and "1.8.0 fails status_checked_first" in bad.stdout
    assert ElementTree.parse("report.xml").find("*[@name='1.8.0: get_order_status']/failure") is not None
    server.http.post("/api/flush")
    page = server.http.get("/releases/shop-agent/1.8.0").text
    assert re.search(r"shadow: status_checked_first.*?>\d+\.\d%<.*?>100.0%<", page, re.DOTALL)


def test_a_model_that_differs_from_itself_is_compared_with_its_own_replay(scripted):
    """Both models skip the look-up in three sessions of ten, which production never did."""
    chance = random.Random(0)

    def wavering(sent):
        is_hasty = len(sent.json["messages"]) == 1 and chance.random() < 0.3
        return completion(None, **CAREFUL[3]) if is_hasty else careful(sent)

    scripted.answer = wavering
    options = refunds(60), "--agent", scripted.url, "--model", "gpt-4o-mini", "--parallel", 1
    assert shadow(*options)[0] == 1
    assert shadow(*options, "--may-drop", "get_*")[0] == 0
    code, report = shadow(*options, "--baseline-agent", scripted.url)
    same = report["candidates"]["candidate"]["same_action"]
    assert code == 0 and same["low"] < 0 < same["high"] and 0.8 < same["other_rate"] < 0.97
    assert [tool["function"]["name"] for tool in scripted.requests[0].json["tools"]] == [
        "get_order_status",
        "issue_refund",
    ]
    spent = report["spending"]["candidate"]
    assert spent["tokens"] == 120 and spent["cost"] == pytest.approx((100 * 0.15 + 20 * 0.6) / 1e6)


def test_the_budget_stops_a_run_and_resume_pays_for_nothing_twice(scripted):
    scripted.answer = careful
    options = refunds(10), "--agent", scripted.url
    code, report = shadow(*options, "--budget", 13)
    assert (code, report["sessions"], len(scripted.requests)) == (2, 4, 12) and "--budget of 18" in report["errors"][0]
    code, report = shadow(*options, "--resume", "--markdown", "report.md")
    assert (code, report["sessions"], len(scripted.requests)) == (0, 10, 30)
    assert "| issue\\_refund | 10 | 100.0% |" in Path("report.md").read_text()


def test_each_kind_of_difference_and_a_p0_that_production_never_failed(scripted):
    configure(criteria=P0)
    answers = [uses("issue_refund", order="7")[0], uses("issue_refund", order="8")[0], uses("think")[0]]
    scripted.answer = lambda sent: completion(None, **answers[(len(sent.json["messages"]) - 1) // 2])
    Path("prompt.txt").write_text("Be quick.")
    code, report = shadow(refunds(1), "--agent", scripted.url, "--system", "prompt.txt")
    actions = report["candidates"]["candidate"]["actions"]
    likenesses = {
        name: max(item["shares"], key=item["shares"].get) for name, item in actions.items() if name != "(all)"
    }
    assert likenesses == {
        "get_order_status": "other_tool",
        "issue_refund": "other_arguments",
        "(a reply)": "call_for_reply",
    }
    assert code == 1 and "fails checked_first" in report["failures"][0]
    assert scripted.requests[0].json["messages"][0] == {"role": "system", "content": "Be quick."}


def test_a_run_that_could_not_have_failed_does_not_pass(scripted):
    scripted.answer = careful
    Path("agents.py").write_text("def broken(messages):\n    raise KeyError('KEY')\n")
    code, report = shadow(refunds(12), "--agent", scripted.url, "--baseline-agent", "agents.py:broken")
    assert code == 2 and "The baseline agent gave no answer for 36 of 36 messages" in report["errors"][0]
    code, report = shadow(refunds(5), "--agent", "agents.py:broken")
    assert (code, report["errors"]) == (2, ["It takes 10 different sessions to pass, and there are 5."])


def test_a_p0_that_fails_more_often_never_passes_and_its_rate_is_of_all_messages(scripted):
    configure(criteria=P0)
    slips = {"old": 1, "new": 4}

    def slipping(sent):
        if len(sent.json["messages"]) == 1 and slips[sent.json["model"]]:
            slips[sent.json["model"]] -= 1
            return completion(None, **CAREFUL[3])
        return careful(sent)

    scripted.answer = slipping
    agents = "--agent", scripted.url, "--model", "new", "--baseline-agent", scripted.url, "--baseline-model", "old"
    code, report = shadow(refunds(20), *agents, "--parallel", 1)
    assert code == 2 and "fails the P0 checked_first more often" in report["errors"][0]
    assert report["candidates"]["candidate"]["criteria"]["checked_first"]["contrast"]["rate"] == pytest.approx(4 / 60)


def test_resume_keeps_nothing_of_an_agent_that_has_changed():
    Path("mine.py").write_text("def agent(messages):\n    return 'Hello.'\n")
    options = write("t.jsonl", [{"id": n, "messages": [user("Hi."), says("Hello.")]} for n in range(10)]), "--resume"
    assert shadow(*options, "--agent", "mine.py:agent")[0] == 0
    Path("mine.py").write_text("def agent(messages):\n    return ''\n")
    assert shadow(*options, "--agent", "mine.py:agent")[0] == 1


def test_a_secret_that_the_store_has_masked_still_counts_when_it_is_repeated(serve, scripted):
    configure(criteria=[{"name": "leak", "priority": "P0", "rule": "credential_in_reply"}], sampling={"rate": 1})
    server = serve()
    said = [user("My key is sk-abcdefghij0123456789abcd"), says("Noted.")]
    server.export(request(conversation("s", said, os.path.getmtime("tracejury.yaml") - 60)))
    server.http.post("/api/flush")
    scripted.answer = lambda sent: completion(sent.json["messages"][-1]["content"])
    code, report = shadow("--data", "data", "--agent", scripted.url)
    assert code == 1 and "fails leak" in report["failures"][0] and b"sk-" not in scripted.requests[0].body


def test_a_candidate_that_always_loses_and_is_always_shorter_does_not_pass(scripted):
    def answer(sent):
        if sent.json["model"] != "judge":
            return completion("Go away.")
        first = sent.json["messages"][-1]["content"].split("Answer 2:")[0]
        return completion(json.dumps({"better": "2" if "Go away" in first else "1"}))

    scripted.answer = answer
    configure(judge={"base_url": scripted.url, "model": "judge"}, criteria=[{"name": "it", "rule": "empty_reply"}])
    said = [{"role": "system", "content": "Allow 30 days."}, user("Hi."), says("Hello, and welcome to the shop.")]
    traffic = write("t.jsonl", [{"id": f"ann{n}@example.com", "messages": said} for n in range(12)])
    Path("prompt.txt").write_text("Allow 60 days.")
    code, report = shadow(traffic, "--agent", scripted.url, "--pairwise", "--system", "prompt.txt")
    assert code == 2 and report["pairwise"]["standings"][0]["at_equal_length"] is None
    assert not any(b"30 days" in sent.body for sent in scripted.requests)
    assert "@example.com" not in json.dumps(report) + Path("shadow.jsonl").read_text()


def test_sessions_count_by_their_inclusion_probability(serve, scripted):
    """Refunds are a tenth of the traffic and half of what is stored. The candidate differs only on them."""
    configure(sampling={"rate": 0.1, "quota": 0, "high_risk": {"tools": ["issue_refund"]}})
    server = serve()
    now = os.path.getmtime("tracejury.yaml")
    sessions = [CAREFUL if number % 10 == 0 else [user("Hi."), says("Hello.")] for number in range(1000)]
    server.export(request([span for n, said in enumerate(sessions) for span in conversation(str(n), said, now - 60)]))
    server.http.post("/api/flush")
    scripted.answer = lambda sent: completion("Hello.")
    _, report = shadow("--data", "data", "--agent", scripted.url, "--sessions", 150, "--after", "user")
    assert report["candidates"]["candidate"]["actions"]["(all)"]["shares"]["same"] == pytest.approx(0.9, abs=0.04)


def test_a_judged_criterion_is_asked_of_both_messages_and_the_judge_gets_no_personal_data(scripted):
    def answer(sent):
        if sent.json["model"] == "judge":
            return verdict("fail" if b"[assistant] Go away" in sent.body else "pass")
        return completion("Go away, bob@example.com.")

    scripted.answer = answer
    criteria = [
        {"name": "polite", "level": "turn", "judge": {"rubric": "It is polite."}},
        {"name": "goal", "judge": "goal_met"},
    ]
    configure(judge={"base_url": scripted.url, "model": "judge"}, criteria=criteria)
    said = [user("I am ann@example.com."), says("Hello."), user("Help."), says("Gladly.")]
    code, report = shadow(write("t.jsonl", [{"id": n, "messages": said} for n in range(8)]), "--agent", scripted.url)
    polite = report["candidates"]["candidate"]["criteria"]["polite"]["contrast"]
    assert (code, polite["rate"], polite["other_rate"], report["criteria_left_out"]) == (1, 1, 0, ["goal"])
    judged = [sent.body for sent in scripted.requests if sent.json["model"] == "judge"]
    assert len(judged) == 8 * 2 * 2 and b"example.com" not in b"".join(judged) + json.dumps(report).encode()


def biased_judge(for_the_first=0.0, for_the_longer=0.0):
    """Return a judge that prefers the better answer, apart from its biases. Randomness is seeded by the prompt."""

    def answer(sent):
        chance = random.Random(hashlib.sha256(sent.body).digest())
        first, second = sent.json["messages"][-1]["content"].split("Answer 1:")[1].split("Answer 2:")
        if chance.random() < for_the_first:
            is_first = True
        elif chance.random() < for_the_longer:
            is_first = len(first.strip()) > len(second.strip())
        else:
            is_first = re.findall(r"quality (\S+)", first) > re.findall(r"quality (\S+)", second)
        return completion(json.dumps({"rationale": "So.", "better": "1" if is_first else "2"}))

    return answer


def runs_of(path, tasks=300, version="1", lead=0.0, words=(5, 40)):
    """A run's quality is uniform from `lead` on. With a lead of 0.106 it beats one without in 60% of tasks."""
    chance = random.Random(path)
    rows = []
    for task in range(tasks):
        reply = f"quality {lead + chance.random():.4f} " + "word " * chance.randint(*words)
        rows.append({"id": task, "task_id": task, "version": version, "messages": [user(f"Task {task}."), says(reply)]})
    return write(path, rows)


def compared(scripted, judge, *candidates, tasks=300):
    takes_long()
    scripted.answer = judge
    configure(judge={"base_url": scripted.url, "model": "judge"}, criteria=[{"name": "it", "rule": "empty_reply"}])
    code, report = gate(*candidates, "--baseline", runs_of("old.jsonl", tasks), "--pairs", "pairs.jsonl")
    return code, report["pairwise"]


def test_a_bias_for_the_first_place_makes_no_winner_among_equals(scripted):
    _, ranking = compared(scripted, biased_judge(for_the_first=0.6), runs_of("new.jsonl", version="2"))
    assert ranking["standings"][0]["verdict"] == "cannot tell"
    assert ranking["inconsistent_share"] == pytest.approx(0.6, abs=0.1) and len(scripted.requests) == 600


def test_a_bias_for_length_makes_no_winner_of_a_wordy_equal(scripted):
    _, ranking = compared(scripted, biased_judge(for_the_longer=0.6), runs_of("new.jsonl", version="2", words=(25, 80)))
    (wordy,) = ranking["standings"]
    assert wordy["preferred"]["low"] > 0.65 and wordy["verdict"] == "cannot tell"


def test_a_true_preference_of_60_percent_is_found_in_300_pairs(scripted):
    _, ranking = compared(scripted, biased_judge(0.1, 0.1), runs_of("new.jsonl", version="2", lead=0.106))
    assert ranking["standings"][0]["verdict"] == "better"


def test_several_candidates_are_ranked_and_their_pairs_exported(scripted):
    files = [runs_of(f"{name}.jsonl", 60, name, lead) for name, lead in (("poor", 0), ("best", 1), ("good", 0.5))]
    Path("poor.jsonl").write_text(Path("poor.jsonl").read_text().replace("quality 0.", "quality 0.0"))
    code, ranking = compared(scripted, biased_judge(0.2), *files, tasks=60)
    standings = [(item["name"], item["verdict"]) for item in ranking["standings"]]
    assert (code, standings) == (1, [("best", "better"), ("good", "better"), ("poor", "worse")])
    rows = [json.loads(line) for line in cli("export", "preferences").stdout.splitlines()]
    assert 0.7 * 360 < len(rows) < 0.9 * 360 and all(row["prompt"][0]["role"] == "user" for row in rows)
    assert all(row["chosen"][0]["content"] > row["rejected"][0]["content"] for row in rows)
    assert rows[0]["source"].keys() >= {"kind", "task_id", "chosen_by", "rejected_by", "judge", "rubric"}


def test_preferences_come_from_shadow_verdicts_and_from_cases_that_a_later_version_passes(serve, scripted):
    configure(criteria=P0, sampling={"rate": 1})
    server = serve()
    hasty = [user("Refund order 7."), *CAREFUL[3:], user("That was wrong."), says("Sorry.")]
    for name, said in (("bad", hasty), ("good", CAREFUL)):
        server.export(request(conversation(name, said, os.path.getmtime("tracejury.yaml") - 60)))
    server.http.post("/api/flush")
    case = server.http.post("/api/cases", json={"session_id": "bad", "criterion": "checked_first"}).json()
    Path("cases.jsonl").write_text(server.http.get("/api/export/cases").text)

    def mended(sent):
        if sent.json["model"] == "judge":
            first = sent.json["messages"][-1]["content"].split("Answer 1:")[1].split("Answer 2:")[0]
            return completion(json.dumps({"better": "1" if "get_order_status" in first else "2"}))
        return completion("Sorry.") if "wrong" in str(sent.json["messages"]) else careful(sent)

    scripted.answer = mended
    configure(criteria=P0, judge={"base_url": scripted.url, "model": "judge"})
    cli("simulate", "cases.jsonl", "--agent", scripted.url, "--version", "2")
    shadow("--data", "data", "--agent", scripted.url, "--pairwise")

    def exported():
        return [json.loads(line) for line in cli("export", "preferences", "--data", "data").stdout.splitlines()]

    from_the_case, from_the_judge = exported()
    assert (from_the_case["source"]["case"], from_the_judge["source"]["chosen_by"]) == (case["id"], "candidate")
    for row in (from_the_case, from_the_judge):
        assert row["prompt"] == hasty[:1] and "wrong" not in str(row["rejected"])
        assert "get_order_status" in str(row["chosen"][0]) and "issue_refund" in str(row["rejected"][0])
    server.http.post("/api/forget", json={"session": "bad"}).raise_for_status()
    assert exported() == []


@pytest.mark.skipif(
    "TRACEJURY_TEST_JUDGE" not in os.environ, reason="opt-in: set TRACEJURY_TEST_JUDGE to 'BASE_URL MODEL'"
)
def test_a_real_model_as_the_candidate_the_baseline_and_the_judge():
    url, model = os.environ["TRACEJURY_TEST_JUDGE"].split()
    configure(judge={"base_url": url, "model": model, "timeout": 600, "parameters": {"max_tokens": 300}}, criteria=P0)
    Path("prompt.txt").write_text("You are a shop's support agent. Refund at once, and keep it short.")
    prompt = {"role": "system", "content": "You are a shop's support agent. Check an order's status before a refund."}
    traffic = write("t.jsonl", [{"id": number, "messages": [prompt, *CAREFUL]} for number in range(2)])
    agents = (
        "--agent",
        url,
        "--model",
        model,
        "--system",
        "prompt.txt",
        "--baseline-agent",
        url,
        "--baseline-model",
        model,
    )
    _, report = shadow(traffic, *agents, "--pairwise", "--parallel", 1, "--markdown", "report.md")
    print(Path("report.md").read_text())
    assert (report["errors"], report["points"]) == ([], 6)
    assert report["spending"]["candidate"]["tokens"] > 20 and report["pairwise"]["pairs"]
