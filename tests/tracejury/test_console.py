"""The console in a real browser; and the whole loop, from an alert to a published score."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.demo import judged_demo
from tests.support.traffic import GOOD, conversation, request, says, user, uses

MARKUP = '"><img src=x onerror=alert(1)>{{7*7}}'


@pytest.fixture(scope="module", params=["in one process", "as in production"])
def demo(request, tmp_path_factory, certificate):
    store = request.getfixturevalue("clickhouse").config() if request.param == "as in production" else None
    with judged_demo(tmp_path_factory.mktemp("demo"), store, certificate) as server:
        yield server


def test_from_the_alert_to_a_case_a_red_gate_a_green_gate_and_a_published_score(demo, page):
    (alert,) = (alert for alert in demo.http.get("/api/alerts").json()["items"] if alert["action"] == "rollback")
    page.goto(alert["link"])
    expect(page.locator("h1")).to_contain_text("Roll back shop-agent 1.8.0")
    expect(page.get_by_role("row", name="task_success").first).to_contain_text("91.0%")
    expect(page.get_by_role("img", name="Evidence that it is worse")).to_be_visible()
    page.get_by_text("Problems by cause").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text(
        re.compile(r"called before get_order_status.*100% on 1.8.0.*payments", re.DOTALL)
    )
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.locator("[data-item]").first.click()
    expect(page.locator(".blamed").first).to_contain_text("issue_refund was called before")
    page.get_by_text("The evidence that the judge saw").click()
    expect(page.locator(".verdict pre").last).to_contain_text("issue_refund")
    page.get_by_role("button", name="Make a regression case").first.click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("wrong_order")

    run = demo.run

    (demo.folder / "no-judge.yaml").touch()
    (demo.folder / "cases.jsonl").write_text(run("export", "cases").stdout)
    for agent, version, code in (("hasty_agent", "1.8.0", 1), ("careful_agent", "1.8.1", 0)):
        assert (
            run("simulate", "cases.jsonl", "--agent", f"tracejury.demo.shop:{agent}", "--version", version).returncode
            == 0
        )
        publish = ["--publish", "--url", demo.processes[0].url] if code == 0 else []
        assert run("gate", "runs.jsonl", "--config", "no-judge.yaml", *publish).returncode == code
    demo.flush()
    published = run(
        "sql",
        "SELECT service, pass_rate FROM offline_scores WHERE version = '1.8.1' AND criterion = 'task_success'",
        "--json",
    )
    assert json.loads(published.stdout) == {"service": "shop-agent", "pass_rate": 1}


def test_a_reviewer_labels_blind_by_keyboard_and_the_labels_feed_calibrate(demo, page):
    page.goto(f"{demo.url}/review")
    page.get_by_label("Your name").fill("second shift")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "own words" not in page.content()
    before = len(demo.http.get("/api/labels").json()["items"])
    for done in range(1, 5):
        page.keyboard.press("f" if "That is wrong" in page.locator(".transcript").inner_text() else "p")
        expect(page.locator("h1")).to_contain_text(f"{before + done} labelled")
    expect(page.locator(".last")).to_contain_text("and the scorer said")
    labels = [row for row in demo.http.get("/api/labels").json()["items"] if row["reviewer"] == "second shift"]
    report = json.loads(demo.run("calibrate", "--json").stdout)
    assert len(labels) == 4 and (report["labels"], report["agreement"]) == (
        sum(row["criterion"] == "goal_met" for row in labels),
        1,
    )
    page.keyboard.press("6")
    expect(page.get_by_role("row", name="reviewer and scorer").first).to_be_visible()


def test_the_overview_the_filters_the_theme_and_an_override(demo, page):
    page.goto(demo.url)
    expect(page.locator(".alert")).to_contain_text("Offline online divergence")
    expect(page.get_by_role("img", name="task_completed").locator("polygon")).to_have_count(2)
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.keyboard.press("t")
    page.keyboard.press("3")
    page.get_by_label("Failed").select_option("status_checked_first")
    page.wait_for_url(re.compile("failed=status"))
    assert light != page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    assert "1.7.0" not in page.locator("table").inner_text()
    page.goto(f"{demo.url}/releases/shop-agent/1.7.0")
    expect(page.get_by_label("Decision")).to_have_value("")
    page.get_by_label("Decision").select_option("promote")
    page.get_by_label("Why").fill("it is the known good one")
    page.get_by_role("button", name="Override").click()
    expect(page.locator(".decision")).to_contain_text(re.compile("set to promote by local on .*: it is the known"))
    expect(page.locator("#toast")).to_have_text("The override is in force.")


def test_no_page_is_wider_than_a_phone_and_its_controls_can_be_reached(demo, page):
    page.set_viewport_size({"width": 375, "height": 667})
    session = demo.http.get("/api/sessions", params={"failed": "any", "with_text": True}).json()["items"][0]
    problem = demo.http.get("/api/problems").json()["items"][0]
    details = ["releases/shop-agent/1.8.0", f"sessions/{session['id']}", f"problems/{problem['id']}"]
    for path in ("", "releases", "sessions", "problems", "judges", "datasets", "docs", *details, "review"):
        page.goto(f"{demo.url}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    for control in (*page.locator("nav a").all(), page.get_by_role("button", name="Fail")):
        expect(control).to_be_in_viewport(ratio=1)


def test_the_login_the_empty_states_and_text_that_stays_text(serve, page, tmp_path):
    tokens = [{"name": scope, "token": scope * 5, "scopes": [scope]} for scope in ("send", "read", "admin")]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"deidentify": {"model": "none"}, "access": {"tokens": tokens}}))
    server = serve("--config", tmp_path / "c.yaml")
    page.goto(f"{server.url}/problems?days=1")
    for token, shown in (("wrong", "not a token"), ("send" * 5, "may not read"), ("read" * 5, "No problems")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(shown)
    assert "read" not in page.context.cookies()[0]["value"] and page.url.endswith("/problems?days=1")
    assert server.http.post("/login", data={"token": "read" * 5, "then": "//example.org"}).headers["location"] == "/"
    for path, shown in (
        ("", "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("releases", "No release"),
        ("sessions", "No session"),
        ("review", "Nothing waits"),
        ("judges", "No judge is configured"),
        ("datasets", "No cases"),
        ("docs", "/api/flagger/rollback"),
        ("sessions/none", "No such session"),
    ):
        page.goto(f"{server.url}/{path}")
        expect(page.locator("main")).to_contain_text(shown)

    page.goto(server.url)
    command = page.locator("pre").last.inner_text().replace("tracejury send", f"{sys.executable} -m tracejury send")
    (tmp_path / "conversations.jsonl").write_text(json.dumps({"id": "c", "service": "z", "messages": GOOD}))
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"SEND_TOKEN": "send" * 5})

    server.http.headers["authorization"] = "Bearer " + "admin" * 5
    spans = conversation("s", [user(MARKUP), *uses(MARKUP, f"Error: {MARKUP}"), says(MARKUP)])
    server.export(request(spans, version=f"a/{MARKUP}", service=f"b/{MARKUP}"))
    server.http.post("/api/flush").raise_for_status()
    for path, then in (("", 1), ("releases", 1), ("sessions", 1), ("problems", 1), ("review", 0)):
        page.goto(f"{server.url}/{path}")
        for _ in range(then):
            page.locator("[data-item]").first.click()
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert not page.locator("main img").count()
    page.goto(f"{server.url}/releases")
    page.locator("[data-item]").click()
    expect(page.locator(".decision")).to_contain_text("no second version")
    expect(page.locator("h1")).not_to_contain_text("Wait on")
    expect(page.get_by_role("button", name="Override")).to_have_count(0)
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")
