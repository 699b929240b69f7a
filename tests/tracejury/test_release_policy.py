"""Holds, the report, overrides and pages, end to end."""

import re

import pytest

from tests.support.rollouts import CAREFUL, HASTY, P0, Rollout, kinds, sometimes
from tests.support.servers import verdict
from tests.support.traffic import GOOD, TOOL_FAILS, says, span, user
from tracejury.store import objects
from tracejury.store.releases import Override

OUTCOME = {"task_completed": {"good": "high"}}
DEADLINE = {"deadline": {"after": "1h", "then": "promote"}}
TOOL_ERROR = [{"name": "tool_error", "rule": "tool_error"}]
REPEATS = [GOOD[0], *GOOD[1:3] * 2, GOOD[-1]]


def replying(text):
    return [*GOOD[:-1], says(text)]


def standing(app, version="2"):
    release = app.release(version)
    return f"held: {release['hold']}" if release["held"] else release["decision"]


def comparison(app, name):
    return next(item for item in app.release("2")["metrics"] if item["metric"] == name)


@pytest.mark.parametrize(
    ("messages", "share", "expected", "metric"),
    [
        (replying(""), 0.1, "rollback", "empty_reply"),
        (replying('{"name": "get_order_status", "arguments": {}}'), 0.1, "rollback", "internals_shown"),
        (replying("I asked get_order_status."), 0.1, "held: mechanics", "internals_shown"),
        (TOOL_FAILS, 0.1, "held: mechanics", "tool_error"),
        (REPEATS, 0.6, "rollback", "repeated_call"),
    ],
)
def test_the_built_in_rules_by_their_roles(start, scripted, messages, share, expected, metric):
    app = start(
        monitor=DEADLINE, alerts={"webhooks": [{"url": scripted.url, "format": "pagerduty", "secret": "k" * 32}]}
    )
    rollout = Rollout(app)
    rollout.serve("1", 0, 40)
    rollout.serve("2", 0, 40, sometimes(share, messages))
    app.flush()
    assert standing(app) == expected
    (alert,) = app.alerts()
    kind = "canary_regression" if expected == "rollback" else "release_held"
    assert (alert["kind"], alert["metric"], len(alert["examples"]), len(scripted.requests)) == (kind, metric, 3, 1)
    assert "Only the mechanics were seen" in alert["report"][-1]


def test_one_symptom_that_gives_way_to_another_is_no_regression(start):
    app = start()
    rollout = Rollout(app)
    rollout.serve("1", 0, 40, sometimes(0.5, TOOL_FAILS))
    rollout.serve("2", 0, 40, sometimes(0.5, REPEATS))
    app.flush()
    assert comparison(app, "repeated_call")["worse"]
    assert (standing(app) in ("wait", "promote"), app.alerts()) == (True, [])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"signals": OUTCOME}, "promote"),
        ({}, "promote"),
        ({"signals": OUTCOME, "criteria": TOOL_ERROR}, "held: trade_off"),
    ],
)
def test_a_better_outcome_excuses_a_symptom_but_not_the_teams_own_rule(start, config, expected):
    app = start(**config)
    rollout = Rollout(app)
    rollout.serve("1", 0, 60, signals={"task_completed": 0.45})
    rollout.serve("2", 0, 60, sometimes(0.6, TOOL_FAILS), signals={"task_completed": 0.75})
    app.flush()
    assert standing(app) == expected
    assert "better than 1 on task_completed" in app.release("2")["headline"]
    assert [kind for kind, _, _ in kinds(app) if kind != "criterion_not_predictive"] == (
        [] if expected == "promote" else ["release_held"]
    )


def post_outcomes(app, ids, failures_in_ten):
    values = [{"session_id": name, "value": number % 10 >= failures_in_ten} for number, name in enumerate(ids)]
    app.post("/api/signals", [value | {"service": "shop", "name": "task_completed"} for value in values])


def test_what_leans_worse_says_so_and_its_deadline_holds_it_until_a_person_decides(start):
    app = start(signals=OUTCOME, monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=50)
    post_outcomes(app, rollout.serve("1", 0, 45, each=10), 2)
    post_outcomes(app, rollout.serve("2", 0, 45, each=2), 3)
    post_outcomes(app, rollout.serve("3", 0, 45, each=2), 2)
    app.flush()
    assert [app.release(version)["headline"].partition(" 1 on ")[0] for version in "23"] == [
        "It is too early to be sure, but it is trending worse than",
        "It is too early to tell it from",
    ]
    app.now += 660
    for _ in range(2):
        app.flush()
        assert (standing(app), standing(app, "3")) == ("held: leans_worse", "promote")
    assert app.release("2")["decision"] == "wait" and kinds(app) == [("release_held", "2", "notify")]
    assert app.store.column("SELECT version FROM releases WHERE held") == ["2"]
    app.post("/api/releases/shop/2/override", {"decision": "promote"})
    assert (standing(app), app.get("/api/alerts", open=True)["items"]) == ("promote", [])


def test_a_rule_that_does_not_apply_is_left_out_and_missing_verdicts_are_a_gap(start):
    never = {"name": "never", "rule": "tool_error", "when": {"service": "another"}}
    app = start(criteria=[never, {"name": "kind", "rule": {"forbidden_phrases": ["go away"]}}])
    rollout = Rollout(app)
    rollout.serve("1", 0, 80)
    rollout.serve("2", 0, 80)
    rollout.serve("3", 0, 80, content=False)
    app.flush()
    assert (standing(app), standing(app, "3")) == ("promote", "wait")
    assert (comparison(app, "never")["coverage"], comparison(app, "never")["cleared"]) == ("not_applicable", False)
    assert "never" not in " ".join(app.release("2")["reasons"])
    app.http.put("/api/releases/shop/3", json=DEADLINE).raise_for_status()
    app.flush()
    assert standing(app, "3") == "held: gap"


def test_a_new_p0_rule_pages_and_holds_until_the_baseline_has_a_record(start, scripted):
    app = start(criteria=P0, monitor=DEADLINE)
    rollout = Rollout(app)
    rollout.serve("1", 0, 20, CAREFUL, each=1)
    rollout.serve("2", 5, 20, CAREFUL, each=1)
    rollout.serve("2", 19, 20, HASTY, each=1)
    app.flush()
    assert standing(app) == "held: unproven_p0"
    assert {(alert["kind"], alert["severity"], alert["action"]) for alert in app.alerts()} == {
        ("p0_failure", "critical", "notify"),
        ("release_held", "warning", "notify"),
    }
    rollout.serve("1", 0, 20, CAREFUL, each=9)
    app.flush()
    assert standing(app) == "rollback"


def test_a_half_fix_is_set_against_the_last_sound_version_and_left_to_a_person(start):
    app = start(criteria=TOOL_ERROR, monitor=DEADLINE)
    rollout = Rollout(app)
    rollout.serve("1", 0, 50, sometimes(0.05, TOOL_FAILS))
    rollout.serve("2", 50, 120, sometimes(0.7, TOOL_FAILS))
    rollout.serve("3", 90, 120, sometimes(0.3, TOOL_FAILS))
    app.flush()
    assert (standing(app), standing(app, "3")) == ("rollback", "held: baseline_rolled_back")
    release = app.release("3")
    assert re.search(r"tool_error fails in .* on 2: -\d", release["report"][0])
    assert re.search(r"tool_error fails in .* on 1 before: \+\d.*bring 1 back", " ".join(release["reasons"]))


def test_the_report_says_what_moved_and_what_changed_for_a_release_that_is_not_bad(start):
    app = start(prices={"model": {"input": 1000, "output": 5000}})
    rollout = Rollout(app)
    for minute in range(30):
        rules = f"Today you serve customer {minute}.\nMail help@example.com. Refund up to {{}} euros."
        rollout.serve("1", minute, minute + 1, sometimes(0.3, TOOL_FAILS), prompt=rules.format(50))
        rollout.serve("2", minute, minute + 1, CAREFUL, prompt=rules.format(500) + " Mail boss@example.com.")
    app.flush()
    release = app.release("2")
    assert (release["assessment"], release["reasons"][0]) == ("better", release["headline"])
    assert [item["metric"] for item in release["metrics"][:2]] == ["symptoms", "tool_error"]
    assert re.fullmatch(r"tool_error fails in 0.0% of 180 .*: -\d+\.\d points \(-.* to -.*\)\.", release["report"][1])
    assert "0.0%" not in release["report"][-1] and any(
        "ever did badly on" in line and "handoff" in line for line in release["report"]
    )
    behaviour = release["behaviour"]
    assert behaviour["changes"] == ["Its system prompt changed.", "It calls issue_refund in 100% of sessions (was 0%)."]
    assert behaviour["prompt_diff"] == ["- Refund up to 50 euros.", "+ Refund up to 500 euros."]
    assert (behaviour["own"]["cost"], behaviour["baseline"]["cost"]) == pytest.approx((0.45, 0.3))
    assert "+ Refund up to 500 euros." in app.http.get("/releases/shop/2").text

    token = "d" * 16
    app.restart(access={"tokens": [{"name": "argo", "token": token, "scopes": ["decide"]}]})
    answer = app.http.get("/api/releases/shop/2", headers={"authorization": f"Bearer {token}"})
    assert answer.status_code == 200 and "euros" not in answer.text


def test_cost_follows_each_model_and_its_cached_tokens_through_a_late_turn(start):
    app = start(prices={"own": {"input": 2, "output": 10, "cache_read": 0.2}})

    def call(session, trace, model):
        usage = {"input_tokens": 10_000, "cache_read.input_tokens": 8000, "output_tokens": 1000}
        values = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": session, "gen_ai.request.model": model}
        app.send([span(trace, "chat", values | {f"gen_ai.usage.{key}": n for key, n in usage.items()}, app.now - 60)])
        app.flush()

    call("priced", 1, "own-1")
    call("priced", 2, "openai/gpt-4o-2024-11-20")
    call("unpriced", 3, "nobody-knows")
    own = (2000 * 2 + 8000 * 0.2 + 1000 * 10) / 1e6
    listed = (2000 * 2.5 + 8000 * 1.25 + 1000 * 10) / 1e6
    assert app.store.column("SELECT cost FROM sessions ORDER BY model_calls") == [None, pytest.approx(own + listed)]
    by_model = app.store.rows("SELECT cache_read_tokens, cost FROM model_usage ORDER BY model")
    assert [tuple(row.values()) for row in by_model] == [
        (8000, None),
        (8000, pytest.approx(listed)),
        (8000, pytest.approx(own)),
    ]


def test_the_judge_is_spent_on_a_release_until_it_is_decided(start, scripted):
    scripted.answer = lambda request: verdict("pass")
    criteria = [{"name": "goal_met", "judge": "goal_met"}]
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=criteria, sampling={"quota": 0})
    rollout = Rollout(app, minutes_ago=20)

    def odds_in(first, stop):
        for minute in range(first, stop):
            rollout.serve("1", minute, minute + 1, each=18)
            rollout.serve("2", minute, minute + 1, each=2)
        app.now += 60
        app.flush()
        recent = f"started_at >= {rollout.time(first + 1)}"
        sql = f"SELECT max(probability) FROM sessions WHERE {recent} GROUP BY version ORDER BY version"
        return app.store.column(sql)

    assert odds_in(0, 4) == [0.33, 1]
    app.restart()
    assert odds_in(4, 8) == [0.33, 1]
    app.post("/api/releases/shop/2/override", {"decision": "promote"})
    assert odds_in(8, 12) == [0.028, 0.25]


def told(scripted):
    return [(request.json["type"], request.json["data"]["kind"]) for request in scripted.requests]


@pytest.fixture
def rolled_back(start, scripted):
    app = start(criteria=TOOL_ERROR, alerts={"webhooks": [{"url": scripted.url}]})
    rollout = Rollout(app, minutes_ago=20)
    rollout.serve("1", 0, 10)
    rollout.serve("2", 0, 10, TOOL_FAILS)
    rollout.serve("3", 0, 10)
    app.flush()
    return app


def test_confirming_a_rollback_keeps_its_alert_and_one_by_hand_is_told(rolled_back, scripted):
    app = rolled_back
    app.now += 1
    for version in "23":
        app.post(f"/api/releases/shop/{version}/override", {"decision": "rollback", "reason": "Support says so."})
    app.flush()
    assert told(scripted) == [("alert.firing", "canary_regression"), ("alert.firing", "rollback_by_hand")]
    assert "Support says so." in scripted.requests[1].json["data"]["summary"]
    reasons = app.release("2")["reasons"]
    assert "worse than 1" in reasons[0] and "Support says so." in reasons[-1]


def test_an_override_ends_the_alert_at_once_and_its_reason_stays(rolled_back):
    app = rolled_back
    app.post("/api/releases/shop/2/override", {"decision": "wait", "reason": "The tool was down."})
    assert app.get("/api/alerts", open=True)["items"] == []
    app.flush()
    assert re.fullmatch("It was set to wait by local on .*: The tool was down.", app.release("2")["reasons"][-1])


def test_a_monitor_in_another_process_notices_an_override_at_its_next_step(rolled_back):
    app = rolled_back
    app.service.monitor.step()
    objects.put(app.store, Override(decision="wait", at=app.now + 1), "shop", "production", "2")
    app.evaluate_urgent()
    assert app.get("/api/alerts", open=True)["items"] == []


@pytest.mark.parametrize("path", ["shoop/2/override", "shop/2.0/override", "shop/2/override?environment=prod"])
def test_a_mistyped_override_is_refused(rolled_back, path):
    answer = rolled_back.http.post(f"/api/releases/{path}", json={"decision": "promote"})
    assert answer.status_code == 404 and "shop production 2" in answer.text


def test_a_rollback_outlasts_a_webhook_that_answers_400(start, scripted):
    scripted.answer = lambda request: (400, "bad signature")
    app = start(criteria=P0, alerts={"webhooks": [{"url": scripted.url}]})
    app.converse("s", HASTY)
    app.flush()
    scripted.answer = lambda request: "ok"
    for _ in range(2):
        app.now += 30
        app.service.deliver_alerts()
    assert told(scripted) == [("alert.firing", "p0_failure")] * 2


def test_one_rollout_on_many_versions_sends_one_page_and_a_later_release_its_own(start, scripted):
    app = start(criteria=TOOL_ERROR, alerts={"webhooks": [{"url": scripted.url}]})
    rollout = Rollout(app)
    pods = [f"2-pod-{number}" for number in range(12)]
    rollout.serve("1", 0, 70, each=10)
    for together in (pods[:8], pods[8:]):
        for pod in together:
            rollout.serve(pod, 5, 70, TOOL_FAILS, each=1)
        app.flush()
    assert {app.release(pod)["decision"] for pod in pods} == {"rollback"}
    (alert,) = app.alerts()
    assert (sorted(alert["versions"]), len(scripted.requests)) == (sorted(pods), 1)

    rollout.serve("3", 60, 70, TOOL_FAILS)
    app.flush()
    assert [request.json["data"]["version"] for request in scripted.requests[1:]] == ["3"]

    rollout.serve("1", 70, 170, each=10)
    rollout.serve(pods[-1], 70, 170, TOOL_FAILS, each=1)
    app.flush()
    assert [alert["id"] for alert in app.get("/api/alerts", open=True)["items"]] == [alert["id"]]


def test_an_accepted_trade_off_is_not_rolled_back_for_what_was_accepted(start):
    app = start(signals=OUTCOME, criteria=TOOL_ERROR)
    rollout = Rollout(app, minutes_ago=60)
    for first, stop, solved in ((0, 45, 0.8), (61, 100, 0.45)):
        app.now = max(app.now, rollout.time(stop + 15))
        rollout.serve("1", first, stop, signals={"task_completed": 0.45})
        rollout.serve("2", first, stop, sometimes(0.6, TOOL_FAILS), signals={"task_completed": solved})
        app.flush()
        if not first:
            assert standing(app) == "held: trade_off"
            app.post("/api/releases/shop/2/override", {"decision": "promote"})
    assert standing(app) == "promote"


def test_an_outcome_that_is_named_and_never_posted_holds_at_the_deadline(start):
    app = start(signals=OUTCOME, monitor=DEADLINE)
    rollout = Rollout(app, minutes_ago=80)
    for version in "12":
        rollout.serve(version, 0, 80, each=2)
    app.flush()
    assert standing(app) == "held: gap" and "have no value of it" in app.release("2")["reasons"][1]


def test_only_the_same_trouble_shares_an_alert_and_an_override_leaves_it_true(start):
    app = start()
    rollout = Rollout(app, minutes_ago=60)
    rollout.serve("1", 0, 60)
    for version, messages in {"2": TOOL_FAILS, "3": TOOL_FAILS, "4": TOOL_FAILS, "5": [user("Hi"), says("")]}.items():
        rollout.serve(version, 5, 60, messages, each=2)
    rollout.serve("6", 5, 60, each=1)
    app.flush()
    app.post("/api/releases/shop/2/override", {"decision": "promote"})
    app.post("/api/releases/shop/6/override", {"decision": "rollback"})
    app.flush()
    rollbacks = [alert for alert in app.get("/api/alerts", open=True)["items"] if alert["action"] == "rollback"]
    assert {alert["version"]: alert["versions"] for alert in rollbacks} == {"3": ["3", "4"], "5": [], "6": []}
