"""The Problems page counts every failure at its own time and version, in a browser."""

from playwright.sync_api import expect

from tests.support.rollouts import HASTY, P0, Rollout, sometimes
from tests.support.traffic import GOOD, says, turns, user, uses
from tests.tracejury.test_review import judged, saying

TOOL_ERROR = {"name": "tool_error", "rule": "tool_error"}


def calling(**works):
    calls = (uses(tool, "{}" if is_working else "Error: down") for tool, is_working in works.items())
    return [user("Is it in stock?"), *(message for call in calls for message in call), says("Here you are.")]


def problem(app, subject, **period):
    return next(item for item in app.get("/api/problems", **period)["items"] if item["subject"] == subject)


def test_a_failure_stays_open_when_an_earlier_step_begins_to_fail(start, visit):
    app = start(criteria=[TOOL_ERROR])
    rollout = Rollout(app)
    for first, profile in ((0, True), (120, False)):
        for stock in (True, False):
            rollout.serve("1", first, first + 120, calling(load_profile=profile, check_stock=stock), each=1)
    app.flush()
    assert (problem(app, "check_stock")["seen"], problem(app, "load_profile")["seen"]) == (240, 240)
    rows = visit(app, "/problems").get_by_role("row")
    expect(rows.nth(1)).to_contain_text("load_profile")
    expect(rows.nth(2)).to_contain_text("check_stock")
    expect(rows.filter(has_text="closed")).to_have_count(0)


def test_a_p0_is_listed_first_though_a_p1_comes_earlier_in_its_sessions(start, visit):
    app = start(criteria=[TOOL_ERROR, *P0])
    Rollout(app).serve("1", 0, 5, [HASTY[0], *uses("load_profile", "Error: down"), *HASTY[1:]])
    app.flush()
    rows = visit(app, "/problems").get_by_role("row")
    expect(rows.nth(1)).to_contain_text("issue_refund was called before get_order_status")
    expect(rows.nth(2)).to_contain_text("load_profile")


def test_a_failure_in_a_late_turn_has_that_turns_time_and_version_and_reopens_its_problem(start, visit):
    app = start(criteria=[TOOL_ERROR])
    rollout = Rollout(app)
    messages = [*calling(check_stock=True), *calling(check_stock=False)]
    app.send(turns("late", messages, start=rollout.time(0))[0], version="1")
    rollout.serve("1", 0, 20, calling(check_stock=False))
    rollout.serve("1", 20, 100, calling(check_stock=True))
    app.flush()
    assert problem(app, "check_stock")["state"] == "closed"
    app.send(turns("late", messages, start=app.now - 60)[1], version="2")
    app.flush()
    found = problem(app, "check_stock")
    assert (found["state"], list(found["versions"])) == ("open", ["1", "2"]) and found["last_seen"] > app.now - 60
    expect(visit(app, "/problems?days=0.04").get_by_role("row", name="check_stock")).to_contain_text("100% on 2")


def test_a_nightly_failure_has_one_status_in_every_period(start, visit):
    app = start(criteria=[TOOL_ERROR])
    rollout = Rollout(app, minutes_ago=3 * 1440 + 300)
    for hour in range(77):
        rollout.serve("1", 60 * hour, 60 * hour + 2, calling(backup=hour % 24 > 0))
    app.flush()
    assert {problem(app, "backup", days=days)["state"] for days in (0.25, 1, 7, 30)} == {"open"}
    expect(visit(app, "/problems?days=0.25").get_by_role("row", name="backup")).not_to_contain_text("closed")


def test_rules_on_one_tool_have_different_titles(start, visit):
    rules = [
        {"name": f"under_{most}", "rule": {"argument": {"tool": "issue_refund", "path": "sum", "max": most}}}
        for most in (10, 20, 30)
    ]
    app = start(criteria=rules)
    Rollout(app).serve("1", 0, 2, [HASTY[0], *uses("issue_refund", sum=99), says("Done.")])
    app.flush()
    titles = visit(app, "/problems").locator("td a").all_inner_texts()
    assert len(set(titles)) == len(titles) == 3


def test_a_link_from_an_old_ticket_leads_to_the_problems_sessions(start, visit):
    app = start(criteria=[TOOL_ERROR])
    Rollout(app).serve("1", 0, 10, sometimes(0.5, calling(check_stock=False)))
    app.flush()
    found = problem(app, "check_stock")
    app.now += 20 * 86400
    app.converse("new", GOOD)
    app.flush()
    main = visit(app, f"/problems/{found['id']}")
    main.locator("a[href*='problem=']").first.click()
    expect(main.locator("h1")).to_contain_text(str(found["seen"]))


def test_a_session_that_fails_on_two_versions_counts_once(start):
    app = start(criteria=[TOOL_ERROR])
    for number, spans in enumerate(turns("s", calling(check_stock=False) * 2, start=app.now - 600)):
        app.send(spans, version=str(number))
    app.converse("good", GOOD)
    app.flush()
    found = problem(app, "check_stock")
    assert (found["seen"], found["sessions"], found["share"], found["versions"]) == (1, 1, 0.5, {"0": 0.5, "1": 0.5})


def test_a_judges_old_failure_keeps_its_version_after_a_late_turn(start, scripted):
    app = judged(start, scripted)
    messages = [*saying("Go away"), *saying("Welcome")]
    for number, ago in enumerate((5 * 3600, 60)):
        app.send(turns("s", messages, start=app.now - ago)[number], version=str(number))
        app.flush()
    assert [item["versions"] for item in app.get("/api/problems")["items"]] == [{"0": 1}]
