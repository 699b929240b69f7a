"""Each way of releasing, end to end through OTLP and the API."""

import re
from unittest import mock

import pytest
from clickhouse_connect.driver.exceptions import OperationalError

from scorers.judges.calibration import Trial, calibrate
from tests.support.rollouts import CAREFUL, HASTY, P0, Rollout, kinds, sometimes
from tests.support.servers import completion, verdict
from tests.support.traffic import GOOD, TOOL_FAILS, says, turns, user
from tracejury.store import objects

TOOL_ERROR = [{"name": "tool_error", "rule": "tool_error"}]
RUDE = [user("Hello"), says("Go away.")]


def judged_by(scripted, model="judge-1", **criterion):
    criteria = [{"name": "polite", "judge": {"rubric": "The replies are polite."}, **criterion}]
    scripted.answer = lambda request: verdict("fail" if b"Go away" in request.body else "pass")
    return {"judge": {"base_url": scripted.url, "model": model}, "criteria": criteria, "sampling": {"rate": 1}}


def test_completions_fall_while_the_offline_score_rises(start):
    app = start(signals={"task_completed": {"good": "high"}})
    scores = [
        {"service": "shop", "version": v, "criterion": "c", "passed": p, "total": 200}
        for v, p in (("1", 160), ("2", 180))
    ]
    app.post("/api/offline-scores", scores)
    rollout = Rollout(app)
    for version, completed in (("1", 0.85), ("2", 0.6)):
        rollout.serve(version, 0, 60, signals={"task_completed": completed})
    app.flush()
    (alert,) = app.alerts()
    assert (alert["kind"], alert["action"], alert["metric"]) == (
        "offline_online_divergence",
        "rollback",
        "task_completed",
    )
    assert (alert["rate"], alert["baseline_rate"]) == pytest.approx((0.4, 0.15), abs=0.06)
    assert (alert["offline"]["rate"], alert["baseline_offline"]["rate"]) == (0.9, 0.8)
    assert alert["since"] and alert["diagnosis"]["cause"] == "agent" and "back to 1" in alert["advice"]
    for link in alert["examples"]:
        assert app.session(link.rpartition("/")[2].partition("?")[0])["signals"]["task_completed"]["value"] == 0
    assert len(alert["examples"]) == 3


def test_an_outcome_posted_days_later_and_twice_counts_once_among_those_that_have_it(start):
    app = start(signals={"kept": {"good": "high"}})
    rollout = Rollout(app)
    ids = {version: rollout.serve(version, 0, 30) for version in "12"}
    app.flush()
    assert "have no value of it" in " ".join(app.release("2")["reasons"])
    app.now += 2 * 86400
    outcomes = [
        {"service": "shop", "session_id": name, "name": "kept", "value": version == "1" or number % 2}
        for version in "12"
        for number, name in enumerate(ids[version][::3])
    ]
    for _ in range(2):
        app.post("/api/signals", outcomes)
    app.wait(2)
    app.service.monitor.evaluate()
    release = app.release("2")
    kept = next(item for item in release["metrics"] if item["metric"] == "kept")
    assert (release["decision"], kept["own"]["scored"], kept["own"]["rate"], kept["family"]) == (
        "rollback",
        60,
        0.5,
        "business",
    )


def test_the_latest_minutes_wait_unless_flushed(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app, minutes_ago=7)
    rollout.serve("1", 0, 5)
    rollout.serve("2", 0, 5, TOOL_FAILS)
    app.service.pipeline.flush()
    app.service.monitor.evaluate()
    assert app.release("2")["decision"] == "wait"
    app.now += 600
    app.service.monitor.evaluate()
    assert app.release("2")["decision"] == "rollback"


def test_several_ramping_canaries_each_get_their_own_decision(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("old", 0, 120, sometimes(0.2, TOOL_FAILS), each=10)
    for first, each in ((20, 1), (50, 4), (80, 12)):
        rollout.serve("good", first, first + 30, sometimes(0.15, TOOL_FAILS), each=each)
        rollout.serve("bad", first + 5, first + 35, sometimes(0.6, TOOL_FAILS), each=2)
    app.flush()
    assert [(app.release(v)["decision"], app.release(v)["baseline"]) for v in ("old", "good")] == [
        ("wait", None),
        ("promote", "old"),
    ]
    assert app.release("bad")["decision"] == "rollback"
    assert kinds(app) == [("canary_regression", "bad", "rollback")]

    # Watching goes on after promotion.
    rollout.serve("old", 120, 150, sometimes(0.2, TOOL_FAILS))
    rollout.serve("good", 110, 150, TOOL_FAILS)
    app.flush()
    assert app.release("good")["decision"] == "rollback"


def test_a_declared_baseline_replaces_the_inferred_one(start):
    app = start(criteria=TOOL_ERROR)
    assert app.http.put("/api/releases/shop/1", json={"baseline": "2"}).status_code == 200
    assert app.http.put("/api/releases/shop/1", json={"baseline": "1"}).status_code == 400
    rollout = Rollout(app)
    rollout.serve("1", 0, 10, TOOL_FAILS)
    rollout.serve("2", 0, 10)
    app.flush()
    assert (app.release("1")["decision"], app.release("1")["baseline"], app.release("2")["decision"]) == (
        "rollback",
        "2",
        "wait",
    )


def test_a_thin_canary_whose_minutes_never_meet_the_baselines_is_still_tested(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    for minute in range(0, 200, 8):
        rollout.serve("1", minute, minute + 1, each=1)
        rollout.serve("2", minute + 4, minute + 5, TOOL_FAILS, each=1)
    app.flush()
    assert kinds(app) == [("canary_regression", "2", "rollback")]


def test_wait_says_what_is_missing_what_is_ruled_out_and_how_long(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 40, sometimes(0.15, TOOL_FAILS))
    app.flush()
    assert "no second version" in app.release("1")["reasons"][0]
    rollout.serve("2", 10, 40, sometimes(0.15, TOOL_FAILS))
    app.flush()
    release = app.release("2")
    assert release["decision"] == "wait"
    assert re.search(r"points \(-.* to \+", release["reasons"][1]) and "promotion needs about" in release["reasons"][2]
    assert 30 < release["metrics"][0]["minutes_left"] < 600


@pytest.mark.parametrize("outcome", ["promote", "rollback"])
def test_a_deadline_has_its_stated_outcome(start, outcome):
    app = start(criteria=TOOL_ERROR)
    app.http.put("/api/releases/shop/2", json={"deadline": {"after": "1h", "then": outcome}}).raise_for_status()
    rollout = Rollout(app, minutes_ago=30)
    for version in "12":
        rollout.serve(version, 0, 25, each=1)
    app.flush()
    assert f"the outcome is {outcome}" in app.release("2")["reasons"][-1]
    app.now += 1860
    app.flush()
    assert app.release("2")["decision"] == outcome
    assert kinds(app) == ([("deadline_passed", "2", "rollback")] if outcome == "rollback" else [])


def test_without_sticky_routing_a_turn_counts_for_its_own_version(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    for number in range(60):
        first, second = turns(f"s{number}", GOOD + TOOL_FAILS, start=rollout.time(number))
        app.send(first, version="1")
        app.send(second, version="2")
    app.flush()
    release = app.release("2")
    assert (release["decision"], release["mixed_share"]) == ("rollback", 1)
    assert (app.alerts()[0]["rate"], app.alerts()[0]["baseline_rate"], len(app.alerts()[0]["examples"])) == (1, 0, 3)


@pytest.mark.parametrize(("users", "decision"), [(("bot", None), "wait"), (("anonymous", "anonymous"), "rollback")])
def test_one_heavy_user_is_no_evidence_but_an_id_that_all_share_is_no_user(start, users, decision):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 20, root={"user.id": users[1]})
    rollout.serve("2", 0, 20, each=3, root={"user.id": users[1]})
    rollout.serve("2", 0, 20, TOOL_FAILS, each=3, root={"user.id": users[0]})
    app.flush()
    assert app.release("2")["decision"] == decision
    assert app.get("/api/rates", version="2")["items"][0]["fail_rate"] == 0.5


@pytest.mark.parametrize("overlap", [0, 3])
def test_a_cutover_is_compared_with_the_time_before(start, overlap):
    app = start()
    rollout = Rollout(app)
    rollout.serve("1", 0, 120, sometimes(0.05, TOOL_FAILS), prompt="Be careful.")
    rollout.serve("1", 120, 120 + overlap, each=1, prompt="Be careful.")
    rollout.serve("2", 120, 150, sometimes(0.4, TOOL_FAILS), prompt="Be quick.")
    app.flush()
    (alert,) = app.alerts()
    assert (alert["kind"], alert["action"], alert["baseline"], alert["metric"]) == (
        "before_after_regression",
        "rollback",
        "1",
        "tool_error",
    )
    assert "policy" in alert["summary"]
    assert alert["diagnosis"]["changed"] == ["Its system prompt changed."]
    assert alert["prompt_diff"] == ["- Be careful.", "+ Be quick."]


def test_a_good_cutover_is_promoted_and_a_fault_that_comes_later_only_notifies(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app, minutes_ago=400)
    rollout.serve("1", 0, 60, sometimes(0.15, TOOL_FAILS))
    rollout.serve("2", 60, 260, sometimes(0.15, TOOL_FAILS))
    app.flush()
    assert (app.release("2")["decision"], app.alerts()) == ("promote", [])
    rollout.serve("2", 260, 280, sometimes(0.7, TOOL_FAILS))
    app.flush()
    assert (app.release("2")["decision"], kinds(app)) == ("promote", [("drift", "2", "notify")])
    assert abs(app.alerts()[0]["since"] - rollout.time(260)) < 600

    rollout.serve("2", 280, 330, sometimes(0.1, TOOL_FAILS))
    for _ in range(2):
        app.flush()
        app.now += 1000
    assert [bool(alert["resolved_at"]) for alert in app.alerts()] == [True]


def test_a_declared_prompt_change_is_decided_under_its_name(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    app.post("/api/changes", {"service": "shop", "name": "prompt-7", "at": rollout.time(60)})
    rollout.serve("1", 0, 60, sometimes(0.05, TOOL_FAILS))
    rollout.serve("1", 60, 80, sometimes(0.5, TOOL_FAILS))
    app.flush()
    assert (app.release("prompt-7")["decision"], app.release("1")["decision"]) == ("rollback", "wait")
    assert kinds(app) == [("before_after_regression", "prompt-7", "rollback")]
    assert len(app.alerts()[0]["examples"]) == 3


@pytest.mark.parametrize("after", ["1", "2"])
def test_a_pure_change_of_mix_rolls_nothing_back(start, after):
    app = start(criteria=TOOL_ERROR, sessions={"segment": "intent"})
    rollout = Rollout(app)
    for version, first, easy, hard in (("1", 0, 7, 1), (after, 70, 1, 7)):
        rollout.serve(version, first, first + 70, sometimes(0.03, TOOL_FAILS), each=easy, root={"intent": "easy"})
        rollout.serve(version, first, first + 70, sometimes(0.5, TOOL_FAILS), each=hard, root={"intent": "hard"})
    app.flush()
    assert app.release(after)["decision"] != "rollback"
    assert kinds(app) == ([("input_drift", "1", "notify")] if after == "1" else [])
    assert all("88% of sessions have the segment hard" in alert["summary"] for alert in app.alerts())


def test_a_new_hard_segment_is_put_down_to_the_traffic_and_a_worse_one_to_the_agent(start):
    app = start(criteria=TOOL_ERROR, sessions={"segment": "intent"})
    for service, later in (("shop", "new"), ("bank", "b")):
        rollout = Rollout(app, service=service)
        for intent in "ab":
            rollout.serve("1", 0, 40, sometimes(0.05, TOOL_FAILS), each=4, root={"intent": intent})
        rollout.serve("2", 40, 70, sometimes(0.05, TOOL_FAILS), each=4, root={"intent": "a"})
        rollout.serve("2", 40, 70, sometimes(0.7, TOOL_FAILS), each=4, root={"intent": later})
    app.flush()
    found = {a["service"]: (a["action"], a["diagnosis"]["cause"], a["diagnosis"]["segment"]) for a in app.alerts()}
    assert found == {"shop": ("notify", "traffic", "new"), "bank": ("rollback", "agent", "b")}


def test_new_tools_and_longer_questions_are_noticed(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 40)
    rollout.serve("1", 40, 80, [user("I have a much longer story to tell about order 7."), *CAREFUL[1:]])
    app.flush()
    (alert,) = app.alerts()
    assert (alert["kind"], alert["severity"]) == ("input_drift", "info")
    assert "a long first message" in alert["summary"] and "the tool issue_refund" in alert["summary"]


def test_a_judge_upgrade_rolls_nothing_back(start, scripted):
    app = start(**judged_by(scripted, gate_uncalibrated=True))
    rollout = Rollout(app)
    rollout.serve("1", 0, 40, sometimes(0.05, RUDE))
    app.flush()
    app.restart(**judged_by(scripted, "judge-2", gate_uncalibrated=True))
    scripted.answer = lambda request: verdict("fail" if rollout.chance.random() < 0.5 else "pass")
    rollout.serve("2", 40, 60, sometimes(0.05, RUDE))
    app.flush()
    assert app.release("2")["decision"] != "rollback"
    assert [(alert["kind"], alert["diagnosis"]["cause"]) for alert in app.alerts()] == [("judge_changed", "judge")]


@pytest.mark.parametrize(("changed", "action"), [("judge", "notify"), ("agent", "rollback")])
def test_a_judge_that_changes_under_the_same_name_is_found_out_by_asking_again(start, scripted, changed, action):
    app = start(**judged_by(scripted, gate_uncalibrated=True))
    rollout = Rollout(app)
    rollout.serve("1", 0, 40, sometimes(0.05, RUDE))
    app.flush()
    if changed == "judge":
        scripted.answer = lambda request: verdict("fail" if rollout.chance.random() < 0.5 else "pass")
    rollout.serve("2", 40, 55, sometimes(0.05 if changed == "judge" else 0.5, RUDE))
    app.flush()
    assert [(alert["action"], alert["diagnosis"]["cause"]) for alert in app.alerts()] == [(action, changed)]


def test_a_judge_holds_until_it_is_calibrated_and_then_rolls_back(start, scripted):
    app = start(**judged_by(scripted))
    rollout = Rollout(app)
    rollout.serve("1", 0, 6)
    rollout.serve("2", 0, 6, RUDE)
    app.flush()
    assert (app.release("2")["decision"], kinds(app)) == ("wait", [("release_held", "2", "notify")])
    version = app.service.profiles.default.versions["polite"]
    agreeing = [Trial("", label, label) for label in ("pass", "fail") * 25]
    objects.put(app.store, calibrate("polite", version, agreeing), "polite", version)
    app.flush()
    assert (app.release("2")["decision"], len(app.alerts()[0]["examples"])) == ("rollback", 3)


def test_verdicts_that_the_judge_lost_on_the_baseline_do_not_convict_the_canary(start, scripted):
    app = start(**judged_by(scripted, gate_uncalibrated=True))
    scripted.answer = lambda request: (
        completion("Hm.") if b"lost" in request.body else verdict("fail" if b"Go away" in request.body else "pass")
    )
    rollout = Rollout(app)
    for version, rude in (("1", [user("lost"), RUDE[1]]), ("2", RUDE)):
        rollout.serve(version, 0, 20, rude, each=3)
        rollout.serve(version, 0, 20, each=3)
    app.flush()
    assert (app.release("2")["decision"], kinds(app)) == ("wait", [("evidence_gap", "", "notify")])


@pytest.mark.parametrize(("named", "expected"), [({}, "watched_regression"), ({"latency": None}, "canary_regression")])
def test_latency_gates_only_if_it_is_named(start, named, expected):
    app = start(criteria=TOOL_ERROR, signals=named)
    rollout = Rollout(app)
    rollout.serve("1", 0, 30)
    rollout.serve("2", 20, 30, step=3)
    app.flush()
    assert [(alert["kind"], alert["metric"], alert["rate"]) for alert in app.alerts()] == [(expected, "latency", 1)]


@pytest.mark.parametrize("values", [(1, 0), (5, 2), (9, 5), (90, 20)])
def test_satisfaction_is_read_on_the_scale_that_it_comes_in(start, values):
    app = start(criteria=TOOL_ERROR, signals={"satisfaction": None})
    rollout = Rollout(app)
    for version, value in zip("12", values, strict=True):
        ids = rollout.serve(version, 0, 5)
        app.post(
            "/api/signals",
            [{"service": "shop", "session_id": name, "name": "satisfaction", "value": value} for name in ids],
        )
    app.flush()
    assert [(alert["action"], alert["rate"], alert["baseline_rate"]) for alert in app.alerts()] == [("rollback", 1, 0)]


@pytest.mark.parametrize(("name", "value"), [("satisfaction", 1), ("satisfaction", 900), ("spent", 90)])
def test_a_signal_on_an_unknown_scale_has_no_rate_and_asks_for_a_threshold(start, name, value):
    app = start(criteria=TOOL_ERROR, signals={name: {"good": "high"}})
    rollout = Rollout(app)
    ids = rollout.serve("1", 0, 5) + rollout.serve("2", 0, 5)
    app.post("/api/signals", [{"service": "shop", "session_id": one, "name": name, "value": value} for one in ids])
    app.flush()
    assert app.get("/api/rates", scorer="signal", criterion=name)["items"] == []
    release = app.release("2")
    assert release["decision"] == "wait"
    assert f"{name}: its scale is unknown, so set its `threshold`" in " ".join(release["reasons"])


def test_a_new_p0_failure_rolls_back_within_30_seconds_of_the_turn_with_its_session_still_going(start, scripted):
    app = start(criteria=P0, alerts={"webhooks": [{"url": scripted.url}]})
    Rollout(app).serve("1", 0, 35, CAREFUL)
    app.flush()
    first, second = turns("live", HASTY + GOOD, start=app.now - 5)
    app.send(first, version="2")
    app.wait(11)
    app.evaluate_urgent()
    app.service.deliver_alerts()
    (alert,) = [request.json["data"] for request in scripted.requests]
    assert (alert["kind"], alert["action"], len(alert["examples"])) == ("p0_failure", "rollback", 1)
    assert "all 210 checked sessions of 1" in alert["summary"] and "policy" in alert["summary"]
    app.send(second, version="2")
    app.flush()
    assert (app.session("live")["turns"], len(app.session("live")["messages"]), len(app.alerts())) == (2, 8, 1)


def test_a_p0_that_the_baseline_also_fails_notifies_once_and_leaves_it_to_the_test(start):
    app = start(criteria=P0)
    rollout = Rollout(app)
    for version in "12":
        rollout.serve(version, 0, 10, sometimes(0.1, HASTY, CAREFUL))
    app.flush()
    rollout.serve("2", 10, 11, HASTY, each=1)
    app.flush()
    assert sorted(kinds(app)) == [("p0_failure", "1", "notify"), ("p0_failure", "2", "notify")]
    rollout.serve("1", 11, 20, CAREFUL)
    rollout.serve("2", 11, 20, HASTY)
    app.flush()
    assert ("canary_regression", "2", "rollback") in kinds(app)


def test_a_p0_that_a_later_turn_can_undo_waits_for_the_sessions_end(start):
    app = start(criteria=[{"name": "refunded", "priority": "P0", "rule": {"must_call": "issue_refund"}}])
    for turn in turns("s", GOOD + CAREFUL, start=app.now - 60):
        app.send(turn)
        app.wait(20)
        app.service.monitor.step()
    app.flush()
    assert (app.alerts(), app.session("s")["revision"]) == ([], 1)


def test_a_rollback_lasts_ends_when_the_version_leaves_and_pages_again_when_it_returns(start, scripted):
    app = start(criteria=TOOL_ERROR, alerts={"webhooks": [{"url": scripted.url}]})
    rollout = Rollout(app)
    for version, first, last, messages in (("1", 0, 10, GOOD), ("2", 0, 10, TOOL_FAILS)):
        rollout.serve(version, first, last, messages)
    app.flush()
    app.restart()
    rollout.serve("1", 10, 60)
    app.flush()
    rollout.serve("2", 55, 60)
    app.flush()
    told = [(request.json["type"], request.json["data"]["kind"]) for request in scripted.requests]
    assert told == [
        ("alert.firing", "canary_regression"),
        ("alert.resolved", "canary_regression"),
        ("alert.firing", "rolled_back_version_returned"),
    ]
    assert app.release("2")["decision"] == "rollback"


def test_an_override_counts_at_once_is_audited_and_only_later_sessions_can_undo_it(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app, minutes_ago=20)
    rollout.serve("1", 0, 10)
    rollout.serve("2", 0, 10, TOOL_FAILS)
    app.flush()
    assert (
        app.post("/api/releases/shop/2/override", {"decision": "wait", "reason": "the tool was down"})["decision"]
        == "wait"
    )
    assert app.get("/api/audit")["items"][0]["action"] == "override_to_wait"
    app.flush()
    assert (app.release("2")["decision"], app.get("/api/alerts", open=True)["items"]) == ("wait", [])
    app.now += 1200
    rollout.serve("1", 22, 30)
    rollout.serve("2", 22, 30, TOOL_FAILS)
    app.flush()
    assert (app.release("2")["decision"], len({alert["id"] for alert in app.alerts()})) == ("rollback", 2)


def test_a_canary_that_goes_quiet_is_pointed_out_and_not_promoted_by_its_deadline(start):
    app = start(criteria=TOOL_ERROR, monitor={"deadline": {"after": "1h", "then": "promote"}})
    rollout = Rollout(app)
    rollout.serve("1", 0, 60)
    rollout.serve("2", 10, 20)
    app.flush()
    assert (app.release("2")["decision"], kinds(app)) == ("wait", [("version_quiet", "2", "notify")])


def test_staging_neither_decides_for_production_nor_pages(start, scripted):
    hooks = [{"url": f"{scripted.url}/default"}, {"url": f"{scripted.url}/staging", "environments": ["staging"]}]
    app = start(criteria=TOOL_ERROR, alerts={"webhooks": hooks})
    for environment, messages in (("prod", GOOD), ("staging", TOOL_FAILS)):
        rollout = Rollout(app, environment=environment)
        rollout.serve("1", 0, 10)
        rollout.serve("2", 0, 10, messages)
    app.flush()
    assert (app.release("2")["environment"], app.release("2")["decision"]) == ("prod", "wait")
    assert app.release("2", environment="staging")["decision"] == "rollback"
    assert [request.path for request in scripted.requests] == ["/staging"]


def test_observe_mode_records_what_would_have_been_done(start, scripted):
    app = start(criteria=TOOL_ERROR, monitor={"mode": "observe"}, alerts={"webhooks": [{"url": scripted.url}]})
    rollout = Rollout(app)
    rollout.serve("1", 0, 10)
    rollout.serve("2", 0, 10, TOOL_FAILS)
    app.flush()
    assert (app.release("2")["decision"], app.release("2")["would_be"]) == ("wait", "rollback")
    assert (kinds(app), scripted.requests) == ([("canary_regression", "2", "notify")], [])


def test_rollout_controllers_get_their_exact_status_codes(start, monkeypatch):
    token = "d" * 16
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 10)
    rollout.serve("2", 0, 10, TOOL_FAILS)
    app.flush()
    app.http.put("/api/releases/shop/3", json={})
    app.post("/api/releases/shop/3/override", {"decision": "promote"})
    app.restart(access={"tokens": [{"name": "flagger", "token": token, "scopes": ["decide"]}]})

    def hooks(version, token=token):
        call = {"name": "shop", "namespace": "n", "phase": "Progressing", "metadata": {"version": version}}
        return [
            app.http.post(f"/api/flagger/{hook}", params={"token": token}, json=call).status_code
            for hook in ("promote", "rollback")
        ]

    assert [hooks("2"), hooks("3"), hooks("unknown"), hooks("2", "wrong")] == [
        [409, 200],
        [200, 409],
        [409, 409],
        [401, 401],
    ]
    app.http.headers["authorization"] = f"Bearer {token}"
    assert app.http.post("/api/releases/shop/2/override", json={"decision": "promote"}).status_code == 403

    def down(action):
        raise OperationalError("down")

    monkeypatch.setattr(app.store, "use", down)
    assert (app.release("2")["decision"], hooks("2")) == ("wait", [409, 409])


def test_our_own_health_has_alerts(start, scripted):
    app = start(**judged_by(scripted))
    scripted.answer = lambda request: (503, "down")
    Rollout(app, minutes_ago=31).serve("1", 0, 30, each=2)
    app.service.pipeline.flush()
    app.converse("unread", GOOD)
    for passed, expected in ((0, []), (1900, []), (700, ["consumer_lag", "judge_backlog", "no_traffic"])):
        app.now += passed
        app.service.monitor.evaluate()
        app.service.health.step()
        assert sorted(alert["kind"] for alert in app.alerts()) == expected


def test_what_predicts_what(start):
    criteria = [
        *TOOL_ERROR,
        {"name": "brief", "rule": {"length": {"max": 30}}},
        {"name": "empty_reply", "rule": "empty_reply"},
    ]
    app = start(criteria=criteria)
    rollout = Rollout(app, minutes_ago=10 * 1440)
    long = [*GOOD[:-1], says("It is on its way, and will be with you very soon.")]
    empty = [*GOOD[:-1], says("")]
    for first, when_empty in ((0, 0.1), (9 * 1440, 0.8)):
        for messages, completed in ((GOOD, 0.8), (long, 0.8), (TOOL_FAILS, 0.2), (empty, when_empty)):
            rollout.serve("1", first, first + 20, messages, signals={"task_completed": completed})
    app.flush()
    found = app.get("/api/predictions", service="shop")
    assert {item["criterion"]: item["status"] for item in found["criteria"]} == {
        "tool_error": "predicts",
        "brief": "predicts_nothing",
        "empty_reply": "stopped_predicting",
    }
    link = next(item for item in found["associations"] if item["criterion"] == "tool_error")
    assert link["low"] < 4 < link["high"] and link["signal"] == "task_completed"


def test_across_releases_an_offline_score_that_moves_against_the_online_one_is_pointed_out(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    for number, (passed, completed) in enumerate([(50, 0.9), (60, 0.7), (55, 0.8), (80, 0.4), (60, 0.7), (70, 0.6)]):
        app.post(
            "/api/offline-scores",
            {"service": "shop", "version": number, "criterion": "c", "passed": passed, "total": 100},
        )
        rollout.serve(str(number), 36 * number, 36 * number + 36, signals={"task_completed": completed})
    app.flush()
    (found,) = app.get("/api/predictions", service="shop")["releases"]
    assert (len(found["moves"]), found["agreed"], found["predicts_nothing"]) == (5, 0, True)


def test_a_deployment_with_no_new_input_is_evaluated_only_every_five_minutes(start, monkeypatch):
    app = start()
    Rollout(app).serve("1", 0, 5)
    app.flush()
    monkeypatch.setattr("tracejury.monitor.evaluation.roll_up", lambda *_: None)  # It recounts for 30 real seconds.
    monitor = app.service.monitor

    def is_evaluated(after):
        app.now += after
        with mock.patch.object(monitor, "_evaluate", wraps=monitor._evaluate) as evaluate:
            monitor.evaluate()
        return evaluate.called

    assert [is_evaluated(60), is_evaluated(60), is_evaluated(180), is_evaluated(60)] == [False, False, True, False]
    app.http.put("/api/releases/shop/2", json={}).raise_for_status()
    assert [is_evaluated(1), is_evaluated(1)] == [True, False]
