"""Rollouts whose comparison is not plainly valid, through the whole service."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.scenarios import SCENARIOS
from tests.support import ROOT, takes_long
from tests.support.rollouts import CAREFUL, HASTY, P0, Rollout, kinds
from tests.support.traffic import GOOD, TOOL_FAILS, attributes, says, turns, user

EMPTY = [user("Hello?"), says("")]
OUTCOME = {"task_completed": {"good": "high"}}
DEADLINE = {"deadline": {"after": "1h", "then": "promote"}}
EXPECTED = {
    "still works on all that has not failed": "held: missing",
    "crashes": "rollback",
    "is killed": "held: missing",
    "loses half its traces": "held: sample_ratio",
    "loses outcomes": "held: missing",
    "fails more where only successes are posted": "held: missing",
    "draws complaints": "held: complaints",
    "breaks half an hour after a cutover": "held: leans_worse",
    "worse in the easy segment first": "rollback",
    "breaks a small segment": "rollback",
    "is twice as bad on a handful of sessions": "held: too_few",
    "is hidden by an outage": "held: outage",
    "unchanged with sticky users for five days": "wait",
}


def standing(app, version="2"):
    app.flush()
    release = app.release(version)
    return f"held: {release['hold']}" if release["held"] else release["decision"]


def checklist(app):
    return {item["name"]: item["state"] for item in app.release("2")["checklist"]}


def play(app, traffic):
    origin = (app.now // 60 - traffic.minute.max() - 2) * 60
    spans = {"1": [], "2": []}
    for number, minute in enumerate(traffic.minute):
        question = "This is useless." if traffic.complains[number] else "Where is it?"
        root = {
            "market": traffic.segment[number],
            "user.id": str(traffic.user[number]) if traffic.user[0] >= 0 else None,
        }
        ((call, end),) = turns(f"s{number}", [user(question), says("It is here.")], origin + 60 * minute, root=root)
        if traffic.crashes[number]:
            call.status.code = 2
        if traffic.is_unfinished[number]:
            call.attributes.extend(attributes({"gen_ai.conversation.id": f"s{number}"}))
        spans["2" if traffic.is_candidate[number] else "1"] += [call] if traffic.is_unfinished[number] else [call, end]
    for version, own in spans.items():
        app.send(own, version=version)
    outcomes = [
        {"service": "shop", "session_id": f"s{number}", "name": "task_completed", "value": not traffic.fails[number]}
        for number in np.flatnonzero(traffic.has_outcome)
    ]
    for first in range(0, len(outcomes), 1000):
        app.post("/api/signals", outcomes[first : first + 1000])


@pytest.mark.parametrize("name", SCENARIOS)
def test_one_run_of_each_scenario(start, name):
    scenario = SCENARIOS[name]
    if "small segment" not in name:
        scenario = replace(scenario, pace=min(scenario.pace, 2000 / scenario.minutes))
    app = start(**scenario.settings)
    if scenario.declares_share:
        app.http.put("/api/releases/shop/2", json={"share": scenario.share})
    play(app, scenario.draw(np.random.default_rng(1)))
    assert standing(app) == EXPECTED.get(name, "promote")
    told = " ".join(app.release("2")["reasons"] + app.release("2")["caveats"])
    assert ("the segment island" in told) == ("small segment" in name)
    assert ("The mix of traffic differs" in told) == ("segment first" in name)
    assert ("Routing is sticky" in told) == ("sticky" in name)


def test_the_benchmark_runs_against_the_current_monitor():
    takes_long()
    script = ROOT / "benchmarks" / "messy_rollouts.py"
    table = subprocess.check_output([sys.executable, script, "--runs", "1", "crashes", "segment"], encoding="utf-8")
    assert "| crashes | harmful | 0.0% | 0.0% | 0.0% | 100.0% |" in table
    assert "named 100.0%" in table


def resume(app, rollout, number, version, messages, minute):
    """Send a conversation that began on version 1 two days ago, and has a further turn now."""
    first, _ = turns(f"thread{number}", GOOD + messages, start=rollout.time(-2880))
    _, later = turns(f"thread{number}", GOOD + messages, start=rollout.time(minute))
    return ("1", first), (version, later)


def test_a_candidate_that_breaks_resumed_conversations_is_blamed_for_them(start):
    app = start()
    rollout = Rollout(app, minutes_ago=70)
    for version in "12":
        rollout.serve(version, 0, 60, each=2)
    for number in range(60):
        for version, spans in resume(app, rollout, number, *(("2", EMPTY) if number % 2 else ("1", GOOD)), number):
            app.send(spans, version=version)
    assert standing(app) == "rollback"
    (broken,) = [item for item in app.release("2")["metrics"] if item["metric"] == "broken_replies"]
    assert (broken["own"]["rate"], broken["baseline"]["rate"]) == (pytest.approx(0.2, abs=0.02), 0)
    assert [segment["name"] for segment in broken["segments"]] == ["resumed conversations"]


@pytest.mark.parametrize("is_overridden", [False, True])
def test_a_p0_failure_in_an_old_conversation_pages(start, is_overridden):
    app = start(criteria=P0)
    rollout = Rollout(app, minutes_ago=60)
    rollout.serve("1", 0, 59, CAREFUL, each=4)
    rollout.serve("2", 30, 59, CAREFUL, each=1)
    first, _ = turns("thread", EMPTY + HASTY, start=app.now - 21 * 86400)
    app.send(first, version="1")
    app.flush()
    if is_overridden:
        app.post("/api/releases/shop/2/override", {"decision": "promote"})
        app.now += 1
    app.send(turns("thread", EMPTY + HASTY, start=app.now - 30)[1], version="2")
    assert (standing(app), kinds(app)) == ("rollback", [("p0_failure", "2", "rollback")])


def test_regions_are_strata_without_any_config(start):
    app = start(signals=OUTCOME, monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=90)
    for version, region, completes in (("1", "near", 0.95), ("1", "far", 0.6), ("2", "far", 0.6)):
        first = 0 if version == "1" else 10
        rollout.serve(version, first, 90, signals={"task_completed": completes}, root={"cloud.region": region})
    assert standing(app) == "promote"
    assert "100% of its sessions are in cloud.region far" in " ".join(app.release("2")["caveats"])


def test_a_segment_that_the_baseline_does_not_serve_holds_at_the_deadline(start):
    app = start(monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=90)
    rollout.serve("1", 0, 90, root={"cloud.region": "near"})
    for region in ("near", "far"):
        rollout.serve("2", 10, 90, root={"cloud.region": region})
    assert (standing(app), checklist(app)["like for like"]) == ("held: comparable", "pending")


def test_a_worse_segment_in_a_better_whole_is_a_trade_off(start):
    app = start(signals=OUTCOME, sessions={"segment": "market"})
    rollout = Rollout(app, minutes_ago=90)
    for version, home, abroad in (("1", 0.5, 0.95), ("2", 0.95, 0.4)):
        rollout.serve(version, 0, 80, signals={"task_completed": home}, root={"market": "home"})
        rollout.serve(version, 0, 80, each=1, signals={"task_completed": abroad}, root={"market": "abroad"})
    assert standing(app) == "held: trade_off"
    assert "but is worse in the segment abroad" in app.release("2")["headline"]


@pytest.mark.parametrize("control", ["control", "off", "False"])
def test_a_flags_control_variant_is_the_baseline_though_it_came_later(start, control):
    app = start(sessions={"version": ["service.version", "feature_flag.new_prompt"]})
    rollout = Rollout(app, minutes_ago=70)
    for number in range(240):
        is_on = number % 2 == 0 or number < 20
        (spans,) = turns(f"s{number}", EMPTY if is_on and number % 3 else GOOD, start=rollout.time(number / 4))
        flag = {"feature_flag.key": "new_prompt", "feature_flag.result.variant": "a" if is_on else control}
        spans[-1].events.add(name="feature_flag.evaluation", attributes=attributes(flag))
        app.send(spans, version="1")
    assert (standing(app, "1+a"), app.release("1+a")["baseline"]) == ("rollback", f"1+{control}")


def test_coverage_points_out_a_prompt_version_that_changes_under_one_service_version(start):
    app = start()
    rollout = Rollout(app, minutes_ago=40)
    for first, prompt in ((0, "3"), (15, "4")):
        rollout.serve("1", first, first + 15, root={"gen_ai.prompt.version": prompt})
    app.flush()
    assert any("gen_ai.prompt.version" in str(gap) for gap in app.get("/api/coverage")["items"])


def test_an_outage_of_one_tool_on_both_versions_is_named(start):
    app = start(signals=OUTCOME, monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=130)
    rollout.serve("1", 0, 60, signals={"task_completed": 0.9})
    for version in "12":
        rollout.serve(version, 60, 130, TOOL_FAILS, signals={"task_completed": 0.05})
    assert standing(app) == "held: outage"
    assert f"the tool {TOOL_FAILS[1]['tool_calls'][0]['function']['name']} " in app.release("2")["headline"]


def test_a_deadline_does_not_promote_while_the_worker_is_behind(start, monkeypatch):
    app = start(monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=90)
    for version in "12":
        rollout.serve(version, 0, 70, each=2)
    app.service.pipeline.flush()
    monkeypatch.setattr(app.service.monitor, "_read_lag", lambda: 900.0)
    app.service.monitor.evaluate()
    assert (app.release("2")["hold"], checklist(app)["all sessions read"]) == ("behind", "pending")
    assert standing(app) == "promote"


def test_a_controller_declares_the_share_as_it_asks(start, visit):
    app = start(signals=OUTCOME)
    rollout = Rollout(app, minutes_ago=0)
    rollout.serve("1", -20, 0, signals={"task_completed": 0.9})
    app.http.get("/api/releases/shop/2?share=0.5")
    app.now += 3600
    rollout.serve("1", 0, 60, signals={"task_completed": 0.9})
    rollout.serve("2", 0, 60, each=1, signals={"task_completed": 0.9})
    assert standing(app) == "held: sample_ratio"
    assert (
        checklist(app).items() >= {"sample ratio": "failed", "no outage": "passed", "task_completed": "pending"}.items()
    )
    assert "for a declared share of 50%" in visit(app, "/releases/shop/2").inner_text()


def send_killed(app, rollout, version, minutes, each):
    """Send turns whose root span, which has the segment, never comes."""
    calls = []
    for minute, place in itertools.product(minutes, range(each)):
        name = f"killed {version} {minute} {place}"
        ((call, _),) = turns(name, [user("Hello?"), says("Yes.")], start=rollout.time(minute))
        call.attributes.extend(attributes({"gen_ai.conversation.id": name}))
        calls.append(call)
    app.send(calls, version=version)


def test_killed_turns_count_though_they_have_no_segment(start):
    app = start(monitor=DEADLINE, sessions={"segment": "market"})
    rollout = Rollout(app, minutes_ago=80)
    for version, minutes in (("1", range(0, 80, 20)), ("2", range(80))):
        rollout.serve(version, 0, 80, root={"market": "home"})
        send_killed(app, rollout, version, minutes, each=1)
    assert standing(app) == "held: missing"


def test_turns_that_are_killed_on_both_versions_are_an_outage(start):
    app = start(monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=120)
    rollout.serve("1", 0, 40)
    for version in "12":
        rollout.serve(version, 40, 120, each=1)
        send_killed(app, rollout, version, range(40, 120), each=4)
    assert standing(app) == "held: outage"


@pytest.mark.parametrize(
    ("baseline_region", "shared", "expected"), [("near", 6, "held: leans_worse"), (None, 0, "rollback")]
)
def test_a_region_that_the_baseline_lacks_is_not_left_out(start, baseline_region, shared, expected):
    app = start(monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=80)
    rollout.serve("1", 0, 80, root={"cloud.region": baseline_region})
    rollout.serve("2", 5, 80, each=shared, root={"cloud.region": baseline_region})
    rollout.serve("2", 5, 80, EMPTY, each=1, root={"cloud.region": "far"})
    assert standing(app) == expected


def test_small_segments_are_not_compared_as_one_where_routing_tells_them_apart(start):
    app = start(signals=OUTCOME, sessions={"segment": "tenant"})
    rollout = Rollout(app, minutes_ago=70)
    for tenant in range(26):
        version, completes = ("2", 0.5) if tenant > 23 else ("1", 0.95)
        minutes = (5, 60) if tenant >= 20 else (0, 65)
        rollout.serve(version, *minutes, each=1, signals={"task_completed": completes}, root={"tenant": str(tenant)})
    assert standing(app) == "wait"


def test_a_rare_conversion_is_no_outage(start):
    app = start(signals={"bought": {"good": "high"}}, monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=100)
    for version, first in (("1", 0), ("2", 30)):
        rollout.serve(version, first, 100, signals={"bought": 0.1})
    assert standing(app) == "promote"


def test_the_next_step_of_a_ramp_keeps_a_sample_ratio_mismatch_and_the_deadline(start):
    app = start()
    app.http.put("/api/releases/shop/2", json={"share": 0.5} | DEADLINE)
    rollout = Rollout(app, minutes_ago=70)
    rollout.serve("1", 0, 70)
    rollout.serve("2", 0, 70, each=2)
    assert standing(app) == "held: sample_ratio"
    assert app.http.put("/api/releases/shop/2", json={"share": 0.8}).json()["deadline"]["then"] == "promote"
    assert standing(app) == "held: sample_ratio"


def test_a_share_that_comes_only_after_a_promotion_is_checked_before_flagger_promotes(start):
    app = start(monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=70)
    hook = {"metadata": {"service": "shop", "version": "2", "share": "0.5"}}
    for first, stop in ((0, 70), (70, 100)):
        app.now = rollout.time(stop)
        rollout.serve("1", first, stop)
        rollout.serve("2", first, stop, each=1)
        assert standing(app) == ("held: sample_ratio" if first else "promote")
        app.now += 1
        assert app.http.post("/api/flagger/promote", json=hook).status_code == 409


def test_an_outcome_on_a_return_counts_for_the_version_that_caused_the_return(start):
    app = start(signals={"refund": {"good": "low"}})
    rollout = Rollout(app, minutes_ago=120)
    for number in range(600):
        version, minute = str(1 + number % 2), number // 10
        first, _ = turns(f"s{number}", GOOD + GOOD, start=rollout.time(minute))
        app.send(first, version=version)
        if number // 2 % 10 < (4 if version == "2" else 1):
            app.send(turns(f"s{number}", GOOD + GOOD, start=rollout.time(minute + 45))[1], version=version)
            app.post("/api/signals", {"service": "shop", "session_id": f"s{number}", "name": "refund", "value": 1})
    assert standing(app) == "rollback"


@pytest.mark.parametrize(("is_killed", "expected"), [(False, "promote"), (True, "held: missing")])
def test_with_routing_by_turn_a_killed_turn_counts_for_its_own_version(start, is_killed, expected):
    app = start(signals=OUTCOME, monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=75)
    spans = {"1": [], "2": []}
    for number in range(500):
        for place, turn in enumerate(turns(f"s{number}", GOOD[::3] * 4, start=rollout.time(number / 7))):
            version = "2" if rollout.chance.random() < 0.2 else "1"
            turn[0].attributes.extend(attributes({"gen_ai.conversation.id": f"s{number}"}))
            spans[version] += turn[:1] if is_killed and place and version == "2" else turn
    for version, own in spans.items():
        app.send(own, version=version)
    outcome = {"service": "shop", "name": "task_completed"}
    app.post("/api/signals", [outcome | {"session_id": f"s{n}", "value": n % 10 > 0} for n in range(500)])
    assert standing(app) == expected


def test_each_variant_of_a_flag_has_the_baseline_that_differs_in_one_thing(start):
    app = start()
    rollout = Rollout(app, minutes_ago=70)
    for version, first in (("1", 0), ("1+off", 10), ("1+on", 10), ("2+off", 40), ("2+on", 40)):
        rollout.serve(version, first, 60, each=2)
    app.flush()
    baselines = [app.release(version)["baseline"] for version in ("1+off", "1+on", "2+off", "2+on")]
    assert baselines == [None, "1+off", "1+off", "1+on"]


def test_a_flag_that_is_evaluated_in_a_later_turn_applies_to_the_whole_visit(start):
    app = start(sessions={"version": ["service.version", "feature_flag.new_prompt"]})
    first, second = turns("s", GOOD + GOOD, start=app.now - 60)
    flag = {"feature_flag.key": "new_prompt", "feature_flag.result.variant": "on"}
    second[-1].events.add(name="feature_flag.evaluation", attributes=attributes(flag))
    app.send(first + second, version="1")
    app.flush()
    assert app.session("s")["turn_versions"] == ["1+on", "1+on"]


def test_after_a_cutover_an_easier_mix_does_not_hide_a_regression(start):
    app = start(signals=OUTCOME, monitor=DEADLINE, sessions={"segment": "market"})
    rollout = Rollout(app, minutes_ago=140)
    rollout.serve("1", 0, 60, each=3, signals={"task_completed": 0.96}, root={"market": "easy"})
    rollout.serve("1", 0, 60, signals={"task_completed": 0.55}, root={"market": "hard"})
    rollout.serve("2", 60, 140, signals={"task_completed": 0.8}, root={"market": "easy"})
    assert standing(app) in ("rollback", "held: leans_worse")
