"""Reviewers' labels: the audit's estimate, corrections, cases and calibration."""

import random
from statistics import fmean

import pytest
from playwright.sync_api import expect

from tests.support.audit import simulated_audit
from tests.support.rollouts import Rollout, sometimes
from tests.support.servers import verdict
from tests.support.traffic import says, turns, user
from tests.tracejury.test_review import POLITE, exported, judged, label, saying
from tracejury.monitor.metrics import calibrated_judges

WARM = [{"name": "polite", "judge": {"rubric": "The replies are warm."}}]


def label_truly(app, items):
    for item in items:
        said = app.session(item["session_id"])["messages"][-1]["content"]
        label(app, item, "pass" if said == "Welcome" else "fail")


@pytest.mark.parametrize(
    "story",
    [
        {"rounds": [(1500, 0.25, (0.7, 0.05))], "labels": 150},
        {"rounds": [(1500, 0.25, (0.7, 0.05)), (0, 0, (0.9, 0.15))], "labels": 150},
        {"rounds": [(1500, 0.25, (0.4, 0.02)), (0, 0, (0.9, 0.1)), (0, 0, (0.7, 0.05))], "labels": 60},
        {"rounds": [(1500, 0.25, (0.7, 0.05))], "labels": 90, "cases": 200},
        {"rounds": [(200, 0.1, (0.7, 0.05)), (2000, 0.3, (0.7, 0.05))], "labels": 150},
        {"rounds": [(300, 0.1 + day / 20, (0.5, 0.05)) for day in range(5)], "labels": 30},
    ],
    ids=["one model", "a second model", "three, partly labelled", "cases first", "traffic grows", "a little each day"],
)
def test_the_corrected_rate_is_unbiased_and_its_interval_covers_the_truth(story):
    runs = [simulated_audit(random.Random(seed), **story) for seed in range(150)]
    assert abs(fmean(rate.rate - truth for rate, truth in runs)) < 0.01
    assert fmean(rate.low <= truth <= rate.high for rate, truth in runs) >= 0.92


def test_making_cases_does_not_take_failures_out_of_the_audit(start, scripted):
    app = judged(start, scripted)
    rollout = Rollout(app)
    rollout.serve("1", 0, 10, saying("Welcome"), each=3)
    for number in range(10):
        app.converse(f"bad {number}", [user(f"Hello {number}"), says("Go away")], "1")
    app.flush()
    for number in range(10):
        app.post("/api/cases", {"session_id": f"bad {number}", "criterion": "polite"})
    label_truly(app, app.get("/api/review")["items"])
    assert app.get("/api/rates")["items"][0]["corrected"]["fail_rate"] == pytest.approx(0.25)


@pytest.mark.parametrize("change", ["a new rubric", "a late turn"])
def test_unsure_on_an_item_that_came_back_keeps_its_case_and_its_old_label(start, scripted, visit, page, change):
    app = judged(start, scripted)
    first, second = turns("s", [*saying("Go away"), user("And?"), says("Go away")], start=app.now - 60)
    app.send(first)
    app.flush()
    app.post("/api/cases", {"session_id": "s", "criterion": "polite", "reviewer": "Ana"})
    app.restart(criteria=WARM) if change == "a new rubric" else app.send(second)
    app.flush()
    main = visit(app, "/review")
    page.get_by_label("Your name").fill("Ana")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.keyboard.press("u")
    expect(main.locator("h1")).to_contain_text("1 labelled")
    assert len(exported(app, "cases")) == 1
    assert app.store.value("SELECT arraySort(groupArray(label)) FROM label_rows FINAL") == ["fail", "unsure"]


def test_a_label_is_corrected_from_its_session_and_withdrawn_with_its_case(start, scripted, visit, page):
    app = judged(start, scripted)
    for name in "ab":
        app.converse(name, [user(f"Hello {name}"), says("Go away")])
    app.flush()
    page.on("dialog", lambda dialog: dialog.accept())
    for name in "ab":
        visit(app, f"/sessions/{name}").get_by_role("button", name="Make a regression case").click()
        page.wait_for_url("**/datasets*")
    main = visit(app, "/sessions/a")
    main.get_by_text("Correct your label").click()
    with page.expect_navigation():
        main.get_by_role("button", name="Pass").click()
    assert sorted(row["label"] for row in exported(app, "labels")) == ["fail", "pass"]
    with page.expect_navigation():
        visit(app, "/datasets").get_by_role("button", name="It was no failure").click()
    assert ([row["label"] for row in exported(app, "labels")], exported(app, "cases")) == (["pass"], [])


def test_labels_calibrate_a_judge_with_no_command_and_the_page_says_what_is_short(start, scripted, visit):
    app = judged(start, scripted)
    Rollout(app).serve("1", 0, 10, sometimes(0.4, saying("Go away"), saying("Welcome")))
    app.flush()
    expect(visit(app, "/judges").locator(".shortfall")).to_contain_text("it has no labels")
    items = app.get("/api/review")["items"]
    label_truly(app, items[:20])
    main = visit(app, "/judges")
    expect(main).to_contain_text("agrees with 100.0% of 20 labels")
    expect(main.locator(".shortfall")).to_contain_text("50")
    label_truly(app, items[20:])
    expect(visit(app, "/judges").locator("h3 .tag")).to_have_text("calibrated")

    scripted.answer = lambda request: verdict("pass")
    app.restart(criteria=[POLITE], judge=app.config["judge"] | {"model": "lenient"})
    app.flush()
    expect(visit(app, "/judges").locator(".shortfall")).to_contain_text("κ")


def test_cases_do_not_calibrate_a_judge(start, scripted):
    app = judged(start, scripted)
    for number in range(49):
        app.converse(str(number), [user(f"Hello {number}"), says("Go away")])
    app.converse("good", saying("Welcome"))
    app.flush()
    for number in range(49):
        app.post("/api/cases", {"session_id": str(number), "criterion": "polite"})
    label(app, {"session_id": "good", "criterion": "polite"}, "pass")
    assert not calibrated_judges(app.store)


@pytest.mark.parametrize(
    ("criteria", "answers", "cases"),
    [
        ([POLITE], ["unsure"], 1),
        ([POLITE], ["unsure", "pass"], 0),
        (WARM, ["pass"], 1),
        (WARM, ["fail", "pass"], 0),
    ],
)
def test_only_a_correction_to_pass_withdraws_a_case(start, scripted, criteria, answers, cases):
    app = judged(start, scripted)
    app.converse("s", saying("Go away"))
    app.flush()
    case = app.post("/api/cases", {"session_id": "s", "criterion": "polite"})
    app.restart(criteria=criteria)
    app.flush()
    (item,) = app.get("/api/review")["items"]
    for answer in answers:
        app.now += 1
        label(app, item, answer)
    assert len(exported(app, "cases")) == cases
    if cases:
        app.http.delete(f"/api/cases/{case['id']}?with_label=true").raise_for_status()
        assert [row["label"] for row in app.get("/api/labels")["items"]] == answers
