"""What each page says, in a real browser, held against the views and against a clock that the test sets."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.rollouts import CAREFUL, HASTY, P0, Rollout, sometimes
from tests.support.servers import verdict
from tests.support.traffic import GOOD, TOOL_FAILS, says, turns, user, uses
from tests.tracejury.test_access import ACCESS, TOKENS
from tests.tracejury.test_review import POLITE, RULES, judged, saying


def test_a_session_without_text_shows_its_course_and_its_traces(start, visit):
    app = start(sampling={"rate": 1e-9, "quota": 0}, console={"trace_url": "https://traces.example/{trace_id}"})
    app.converse("s", GOOD + TOOL_FAILS)
    app.flush()
    main = visit(app, "/sessions/s")
    expect(main.locator(".failing")).to_contain_text("get_order_status returned an error in turn 2")
    expect(main.locator(".timeline").first).to_contain_text(re.compile(r"Turn 1.*get_order_status\s+0.90 s", re.DOTALL))
    links = [link.get_attribute("href") for link in main.get_by_role("link", name="trace").all()]
    assert sorted(links) == sorted(f"https://traces.example/{trace}" for trace in app.session("s")["trace_ids"])
    assert len(links) == 2 and "order 7" not in main.inner_text()


def test_a_transcript_shows_every_failing_step_and_each_result_as_it_was(start, visit, page):
    app = start(sampling={"rate": 1})
    broken = uses("c", "half of it")
    broken[1]["error"] = "the line dropped"
    calls = [*uses("a", "Error: one"), *uses("b", "Error: two"), *broken, *uses("d", "")]
    calls += uses("e", '{"total": 1.10, "count": 1e400, "city": "\\u5317\\u4eac"}')
    app.converse("s", [*GOOD, user("More."), *calls, says("Done.")])
    app.flush()
    transcript = visit(app, "/sessions/s").locator(".transcript")
    page.keyboard.press("o")
    expect(transcript.locator(".blamed")).to_have_count(3)
    expect(transcript.locator(".turn")).to_have_text(["Turn 1", "Turn 2"])
    for text in ("half of it", "the line dropped", "The result is empty.", "1.10", "1e400", "北京"):
        assert text in transcript.inner_text()


def test_a_judge_that_is_down_leaves_no_green_score_and_is_named_as_failing(start, scripted, visit):
    app = judged(start, scripted)
    scripted.answer = lambda request: (503, "down")
    app.converse("s", GOOD)
    app.service.pipeline.flush()
    app.service.judging.step()
    expect(visit(app, "/sessions/s").locator("h1 .tag.wait")).to_have_text("too little evidence to pass or fail")
    expect(visit(app, "/judges")).to_contain_text(re.compile("The judge is not answering.*pending 1", re.DOTALL))


def test_the_overview_keeps_other_alerts_apart_and_says_when_traffic_ended(start, visit):
    app = start(criteria=P0)
    Rollout(app).serve("2.0", 0, 5, CAREFUL)
    Rollout(app, environment="staging").serve("2.1", 0, 5, HASTY)
    app.flush()
    app.now += 2 * 86400
    own, others = visit(app, "/?service=shop").inner_text().split("Alerts of other services and environments")
    assert "P0 failure" not in own and "shop 2.1 failed" in others and "No session for 2" in own


def test_a_rare_p0_that_goes_on_is_open_and_leads_to_all_its_sessions(start, visit):
    app = start(criteria=P0)
    numbers = iter(range(1, 601))
    Rollout(app).serve("1", 0, 200, lambda _: CAREFUL if next(numbers) % 100 else HASTY, each=3)
    app.flush()
    main = visit(app, "/problems")
    expect(main.locator(".tag.open")).to_be_visible()
    main.locator("[data-item]").click()
    expect(main).to_contain_text("First seen in this period on")
    expect(main.get_by_role("img", name="Share of sessions").locator("text").first).to_have_text("0%")
    main.get_by_text("All 6 sessions").click()
    expect(main.locator("[data-item]")).to_have_count(6)


def test_every_count_is_that_of_the_views(start, scripted, visit):
    """The traffic has sessions on two versions, late turns that change a verdict, and a judge whose rubric changed."""
    app = judged(start, scripted, criteria=[POLITE, *RULES])
    rollout = Rollout(app)
    for version in "12":
        rollout.serve(version, 0, 10, sometimes(0.3, TOOL_FAILS, saying("Go away")), each=3)
        rollout.serve(version, 0, 10, sometimes(0.3, HASTY), each=3)
    late = [turns(f"late-{number}", GOOD + TOOL_FAILS, start=app.now - 600) for number in range(4)]
    for part, version in enumerate("12"):
        app.send([span for session in late for span in session[part]], version=version)
        app.flush()
    scripted.answer = lambda request: verdict("fail" if b"Sorry" in request.body else "pass")
    app.restart(criteria=[{"name": "polite", "judge": {"rubric": "There is no apology."}}, *RULES])
    app.flush()

    def count(source):
        return app.store.value(f"SELECT uniqExact(session_id) FROM {source}")

    def shown(path):
        return int(re.search(r"\d+", visit(app, path).locator("h1").inner_text())[0])

    present = f"verdicts WHERE scorer_version IN {tuple(app.service.profiles.default.versions.values())}"
    failed = f"{present} AND status = 'fail'"
    total = app.store.value("SELECT count() FROM sessions")
    assert shown("/sessions") == total == 124
    expect(visit(app, "/").locator(".tiles .card", has_text="sessions scored").locator("b")).to_have_text(str(total))
    assert shown("/sessions?failed=any") == count(failed)
    for criterion in ("polite", "tool_error", "checked_first"):
        for version in "12":
            of_version = f"session_id IN (SELECT id FROM sessions WHERE version = '{version}')"
            wanted = count(f"{failed} AND criterion = '{criterion}' AND {of_version}")
            assert shown(f"/sessions?failed={criterion}&version={version}") == wanted > 0
    problems = app.get("/api/problems")["items"]
    assert [shown(f"/sessions?problem={item['id']}") for item in problems] == [item["seen"] for item in problems]
    assert sum(item["seen"] for item in problems) == app.store.value(f"SELECT count() FROM {failed}")
    assert shown("/problems") == len(problems)
    cells = visit(app, "/judges").locator("td:nth-child(2)").all_inner_texts()
    assert sum(map(int, cells)) == count(f"{present} AND criterion = 'polite'")
    assert shown("/releases") == app.store.value("SELECT uniqExact(version) FROM sessions")


def test_filters_outlive_a_change_of_period_and_an_old_release_keeps_its_failures(start, visit, page):
    app = start(criteria=RULES)
    old = "a" * 40
    Rollout(app).serve(old, 0, 10, TOOL_FAILS)
    app.flush()
    app.now += 20 * 86400
    app.converse("new", GOOD, "2")
    app.flush()
    main = visit(app, f"/releases/shop/{old}")
    main.get_by_text("Its failing sessions").click()
    expect(main.locator("h1")).to_contain_text("60")
    main.get_by_role("link", name="30 d").click()
    expect(main.get_by_label("Failed")).to_have_value("any")
    main.get_by_text("Older").click()
    main.locator("[data-item]").first.click()
    page.wait_for_url(re.compile("/sessions/[0-9a-f]"))
    page.keyboard.press("b")
    expect(main).to_contain_text("51 to 60 of 60")
    expect(visit(app, "/sessions?days=abc")).to_contain_text("The address has a wrong `days`")


def test_unnamed_reviewers_are_told_apart_and_a_slip_takes_one_key(start, scripted, visit, page):
    app = judged(start, scripted, criteria=[POLITE, RULES[1]])
    app.converse("s", TOOL_FAILS)
    app.flush()
    main = visit(app, "/review?criterion=tool_error")
    expect(main.locator(".question")).to_have_text("Every tool call works: none ends in an error.")
    page.keyboard.press("p")
    expect(main.locator(".last")).to_contain_text("you said pass")
    page.keyboard.press("x")
    expect(main.locator(".last")).to_contain_text("you said fail")
    page.context.clear_cookies()
    visit(app, "/review?second=true")
    page.keyboard.press("u")
    expect(main.locator(".last")).to_contain_text("you said unsure")
    assert [row["label"] for row in app.get("/api/labels")["items"]] == ["fail", "unsure"]


def test_a_login_that_has_expired_leads_back_to_the_work(start, visit, page):
    app = start(access=ACCESS, criteria=RULES)
    app.http.headers["authorization"] = f"Bearer {TOKENS['admin']}"
    app.converse("s", TOOL_FAILS)
    app.flush()
    main = visit(app, "/review")
    for _ in range(2):
        page.get_by_label("Token").fill(TOKENS["read"])
        page.keyboard.press("Enter")
        expect(main.locator(".question")).to_be_visible()
        app.now += 8 * 86400
        page.keyboard.press("f")
        expect(page.locator("#toast")).to_contain_text("your login has expired")


@pytest.mark.parametrize(("route", "scope"), [("post /api/flush", "admin"), ("get /api/rates", "read")])
def test_every_route_has_a_description_and_its_scope(start, route, scope):
    paths = start().get("/openapi.json")["paths"]
    method, path = route.split()
    assert paths[path][method]["security"] == [{"token": [scope]}]
    assert all(len(operation["description"]) > 20 for routes in paths.values() for operation in routes.values())


def override(main, page, decision, reason):
    main.get_by_label("Decision").select_option(decision)
    main.get_by_label("Why").fill(reason)
    with page.expect_navigation():
        main.get_by_role("button", name="Override").click()


def test_an_override_resolves_the_p0_alert_and_keeps_the_evidence_and_the_history(start, visit, page):
    app = start(criteria=P0)
    rollout = Rollout(app, minutes_ago=22)
    rollout.serve("1", 0, 20, CAREFUL, each=1)
    rollout.serve("2", 5, 20, CAREFUL, each=1)
    rollout.serve("2", 19, 20, HASTY, each=1)
    app.flush()
    assert app.release("2")["held"]
    expect(visit(app, "/").locator(".alert", has_text="P0").first).to_be_visible()
    body = {"decision": "promote", "reason": "   "}
    assert app.http.post("/api/releases/shop/2/override", json=body).status_code == 400
    main = visit(app, "/releases/shop/2")
    override(main, page, "promote", "a test account did it")
    expect(main).to_contain_text(re.compile("What was overridden.*checked_first", re.DOTALL))
    expect(main.locator(".history tr").first).to_contain_text(re.compile("promote.*local.*a test account did it"))
    expect(main.locator(".history")).to_contain_text("the monitor")
    expect(visit(app, "/").locator(".alert", has_text="P0")).to_have_count(0)
    assert "a test account did it" in str(app.get("/api/audit"))
    rollout.serve("2", 22, 23, CAREFUL)
    app.now += 120
    app.flush()
    override(visit(app, "/releases/shop/2"), page, "wait", "to be sure")
    expect(main.locator(".history tr", has_text="a test account").last).to_contain_text("checked_first")


def test_a_shadow_runs_two_sides_stay_together_and_its_version_is_listed(start, visit):
    app = start()
    Rollout(app).serve("1", 0, 5)
    for version, own, theirs in (("2", 50, 90), ("3", 70, 80)):
        score = {"service": "shop", "criterion": "shadow: polite", "version": version, "passed": own, "total": 100}
        app.post("/api/offline-scores", score | {"baseline": {"version": "1", "passed": theirs, "total": 100}})
    app.flush()
    for version, sides in (("2", "50.0%.*90.0%"), ("3", "70.0%.*80.0%")):
        main = visit(app, "/releases")
        main.locator(f"a[href^='/releases/shop/{version}']").click()
        expect(main.get_by_role("row", name="shadow: polite")).to_contain_text(re.compile(sides, re.DOTALL))


def test_a_releases_page_says_that_traffic_is_stale_and_that_a_name_is_mistyped(start, visit):
    app = start()
    Rollout(app).serve("1", 0, 5)
    app.flush()
    app.now += 2 * 86400
    expect(visit(app, "/releases/shop/1")).to_contain_text("No session for 2")
    for path in ("/releases/shpo/1", "/releases/shop/1?environment=prod"):
        expect(visit(app, path)).to_contain_text("The nearest are: shop production 1")


def test_a_token_for_one_service_sees_no_other_services_spans_and_keeps_its_slash_through_login(start, visit, page):
    tokens = [{"name": "team", "token": "team" * 5, "scopes": ["read"], "services": ["team/bot"]}, *ACCESS["tokens"]]
    app = start(access={"tokens": tokens})
    app.http.headers["authorization"] = f"Bearer {TOKENS['admin']}"
    Rollout(app).serve("1", 0, 7)
    app.flush()
    main = visit(app, "/")
    page.get_by_label("Token").fill("team" * 5)
    page.keyboard.press("Enter")
    expect(main).to_contain_text("service.name=team/bot")
    assert not re.search(r"\d spans|access.tokens", main.inner_text())
    Rollout(app, service="team/bot").serve("1", 0, 1)
    app.flush()
    page.context.clear_cookies()
    main = visit(app, "/releases/team%2Fbot/1")
    page.get_by_label("Token").fill("team" * 5)
    page.keyboard.press("Enter")
    expect(main.locator("h1")).to_contain_text("team/bot 1")


def test_paging_under_live_traffic_repeats_no_row(start, visit):
    app = start()
    rollout = Rollout(app)
    rollout.serve("1", 0, 20)
    app.flush()
    main = visit(app, "/sessions")
    first = main.locator("td a").all_inner_texts()
    app.now += 60
    rollout.serve("1", 20, 23)
    app.flush()
    main.get_by_role("link", name="Older").click()
    expect(main.get_by_role("link", name="Newer")).to_be_visible()
    second = main.locator("td a").all_inner_texts()
    assert first and second and not set(first) & set(second)


def test_versions_attributes_costs_and_code_are_shown_as_they_are(start, visit, page):
    prices = {"model-1": {"input": 0.01, "output": 0.01}}
    app = start(sampling={"rate": 1}, sessions={"keep_attributes": ["plan"]}, prices=prices)
    said = [user("Show me."), says('Write `print("\\u4e2d")`.')]
    versions = ["support-agent-v1.4.0-prod", "support-agent-v1.5.0-prod"]
    for version in versions:
        app.converse(version, said, version, root={"plan": "gold"})
    app.flush()
    assert all(version in visit(app, "/releases").inner_text() for version in versions)
    main = visit(app, f"/sessions/{versions[0]}")
    for text in ('print("\\u4e2d")', "gold"):
        expect(main).to_contain_text(text)
    expect(visit(app, "/")).to_contain_text("$0.0000011")
    page.set_viewport_size({"width": 375, "height": 667})
    Rollout(app, environment="staging").serve("1", 0, 1)
    app.flush()
    visit(app, "/?service=shop&environment=staging")
    assert page.locator("option:checked").first.inner_text().startswith("staging")
