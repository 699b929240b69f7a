"""Traffic that tempts the monitor into a false rollback, or into missing a real one."""

from unittest import mock

from tests.support.rollouts import CAREFUL, HASTY, P0, Rollout, kinds, sometimes
from tests.support.traffic import GOOD, TOOL_FAILS, turns

TOOL_ERROR = [{"name": "tool_error", "rule": "tool_error"}]


def decisions(app, *versions):
    app.flush()
    return [app.release(version)["decision"] for version in versions]


def test_an_outage_long_after_a_clean_cutover_is_drift(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app, minutes_ago=400)
    rollout.serve("1", 0, 100)
    rollout.serve("2", 100, 350, each=2)
    assert decisions(app, "2") == ["promote"]
    rollout.serve("2", 350, 355, TOOL_FAILS)
    assert (decisions(app, "2"), kinds(app)) == (["promote"], [("drift", "2", "notify")])


def test_a_resumed_conversation_does_not_make_a_new_version_old(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    first, _ = turns("old", GOOD + GOOD, start=rollout.time(0))
    _, later = turns("old", GOOD + GOOD, start=rollout.time(60))
    app.send(first, version="1")
    rollout.serve("2", 20, 80, sometimes(0.4, TOOL_FAILS))
    assert decisions(app, "2") == ["wait"]
    app.send(later, version="3")
    rollout.serve("3", 60, 80)
    assert (decisions(app, "2", "3"), app.release("3")["baseline"]) == (["wait", "promote"], "2")


def test_back_dated_p0_failures_are_not_stored_ahead_of_the_sessions_that_pass(start):
    app = start(criteria=P0)
    rollout = Rollout(app, minutes_ago=100)
    rollout.serve("1", 0, 60, sometimes(0.1, HASTY, CAREFUL))
    app.service.pipeline.flush()
    rollout.serve("2", 0, 60, sometimes(0.1, HASTY, CAREFUL))
    app.wait(11)
    app.service.monitor.evaluate()
    assert decisions(app, "2") == ["wait"]


def test_an_erasure_that_cuts_a_live_session_short_is_no_p0_failure(start):
    app = start(criteria=[{"name": "refunded", "priority": "P0", "rule": {"must_call": "issue_refund"}}])
    Rollout(app).serve("1", 0, 35, CAREFUL)
    first, second = turns("live", GOOD + CAREFUL, start=app.now - 20)
    app.send(first, version="2")
    app.post("/api/forget", {"user": "somebody else"})
    app.service.monitor.evaluate()
    app.send(second, version="2")
    assert (decisions(app, "2"), app.alerts()) == (["wait"], [])


def test_a_p0_rollback_is_withdrawn_when_a_late_turn_disproves_it(start):
    app = start(criteria=P0)
    Rollout(app).serve("1", 0, 35, CAREFUL)
    first, second = turns("live", GOOD + HASTY, start=app.now - 20, content=False)
    app.send(second, version="2")
    assert decisions(app, "2") == ["rollback"]
    app.send(first, version="2")
    assert (decisions(app, "2"), app.get("/api/alerts", open=True)["items"]) == (["wait"], [])


def test_a_p0_failure_in_a_resumed_conversation_is_told(start):
    app = start(criteria=P0)
    first, later = turns("old", [GOOD[0], GOOD[-1], *HASTY], start=app.now - 3000)
    app.send(first)
    app.converse("other", HASTY)
    for _ in range(3):
        app.flush()
        app.now += 3700
    app.send(later)
    app.flush()
    assert [(alert["kind"], bool(alert["resolved_at"])) for alert in app.alerts()] == [
        ("p0_failure", False),
        ("p0_failure", True),
    ]


def test_one_user_alone_after_a_cutover_is_still_one_user(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 60, sometimes(0.1, TOOL_FAILS))
    rollout.serve("2", 60, 70, TOOL_FAILS, root={"user.id": "bot"})
    app.flush()
    assert max(item["own"]["scored"] for item in app.release("2")["metrics"]) <= 10


def test_a_stray_version_does_not_make_a_shared_account_a_person(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 10, root={"user.id": "anonymous"})
    rollout.serve("2", 0, 10, TOOL_FAILS, root={"user.id": "anonymous"})
    rollout.serve("3", 5, 6, each=1, root={"user.id": "tester"})
    assert decisions(app, "2") == ["rollback"]


def test_a_cutover_after_a_short_lived_version_borrows_older_history(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    for version, first, last, messages in (("1", 0, 60, GOOD), ("2", 60, 80, GOOD), ("3", 80, 90, TOOL_FAILS)):
        rollout.serve(version, first, last, messages)
    assert (decisions(app, "3"), app.release("3")["baseline"]) == (["rollback"], "2")


def test_a_canary_beside_a_version_whose_rollback_nobody_carried_out(start):
    app = start(criteria=TOOL_ERROR)
    app.http.put("/api/releases/shop/2", json={})
    app.post("/api/releases/shop/2/override", {"decision": "rollback"})
    rollout = Rollout(app)
    rollout.serve("2", 0, 30)
    rollout.serve("3", 20, 30, TOOL_FAILS)
    assert decisions(app, "3") == ["rollback"]


def test_of_unnumbered_versions_seen_together_the_larger_is_the_baseline(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("a1f3", 0, 10, TOOL_FAILS, each=3)
    rollout.serve("b7c9", 0, 10, each=7)
    assert decisions(app, "a1f3", "b7c9") == ["rollback", "wait"]


def test_neither_another_services_scale_nor_a_stray_value_moves_a_threshold(start):
    app = start(criteria=TOOL_ERROR, signals={"satisfaction": None})
    rollout = Rollout(app)
    values = [("bank", "x", 9), ("shop", "stray", 90)]
    values += [
        ("shop", name, value) for version, value in (("1", 5), ("2", 1)) for name in rollout.serve(version, 0, 20)
    ]
    app.post(
        "/api/signals",
        [{"service": s, "session_id": name, "name": "satisfaction", "value": v} for s, name, v in values],
    )
    assert decisions(app, "2") == ["rollback"]


def test_each_service_pages_from_its_own_production(start, scripted):
    app = start(criteria=P0, alerts={"webhooks": [{"url": scripted.url}]})
    for service, environment in (("shop", "production"), ("pay", "eu-west-1"), ("new", "staging")):
        Rollout(app, service=service, environment=environment).serve("1", 0, 1, HASTY, each=1)
    app.flush()
    assert sorted(request.json["data"]["service"] for request in scripted.requests) == ["pay", "shop"]


def test_one_straggler_is_no_return(start):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app)
    rollout.serve("1", 0, 60)
    rollout.serve("2", 0, 10, TOOL_FAILS)
    rollout.serve("2", 50, 51, each=1)
    assert (decisions(app, "2"), kinds(app)) == (["rollback"], [("canary_regression", "2", "rollback")])


def test_a_segment_that_outgrows_the_first_twenty_is_tested_at_once(start):
    app = start(criteria=TOOL_ERROR, sessions={"segment": "intent"})
    rollout = Rollout(app)
    for number in range(20):
        rollout.serve("1", 0, 1, each=1, root={"intent": f"rare {number}"})
    app.flush()
    for version, first, refunds_fail in (("1", 1, 0.02), ("2", 100, 0.7)):
        rollout.serve(version, first, 160, sometimes(0.3, TOOL_FAILS), each=15, root={"intent": "orders"})
        rollout.serve(version, first, 160, sometimes(refunds_fail, TOOL_FAILS), each=1, root={"intent": "refunds"})
    app.wait(301)
    app.service.monitor.evaluate()
    assert app.release("2")["decision"] == "rollback"
    assert "refunds" in app.release("2")["reasons"][0]


def test_a_deployment_with_no_new_input_is_skipped_only_once_its_delay_has_passed(start, monkeypatch):
    app = start(criteria=TOOL_ERROR)
    rollout = Rollout(app, minutes_ago=60)
    rollout.serve("1", 0, 59, each=8)
    rollout.serve("2", 57, 59, TOOL_FAILS, each=20)
    app.wait(301)
    app.service.monitor.evaluate()
    assert app.release("2")["decision"] == "wait"
    monkeypatch.setattr("tracejury.monitor.evaluation.roll_up", lambda *_: None)  # It rebuilds the latest rows twice.
    # After the first step the lag is known, so only the delay's passing can cause the second evaluation.
    for seconds, decision in ((60, "wait"), (180, "rollback")):
        app.now += seconds
        app.service.monitor.evaluate()
        assert app.release("2")["decision"] == decision

    monkeypatch.setattr(app.service.monitor, "_evaluate", evaluate := mock.Mock())
    for seconds, evaluations in ((60, 0), (240, 1)):
        app.now += seconds
        app.service.monitor.evaluate()
        assert evaluate.call_count == evaluations
