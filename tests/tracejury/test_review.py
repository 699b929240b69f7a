"""The review queue, problems, cases and exports, through the API."""

import codecs
import csv
import io
import json

import pytest

from tests.support.rollouts import CAREFUL, HASTY, P0, Rollout, sometimes
from tests.support.servers import completion, verdict
from tests.support.traffic import GOOD, TOOL_FAILS, TWO_TURNS, conversation, says, turns, user, uses
from tracejury.offline.simulate.scenario import Scenario

POLITE = {"name": "polite", "judge": {"rubric": "The replies are polite."}}
RULES = [P0[0] | {"priority": "P1", "owner": "payments"}, {"name": "tool_error", "rule": "tool_error"}]


def saying(text):
    return [user("Hello"), says(text)]


def judged(start, scripted, **config):
    scripted.answer = lambda request: verdict("fail" if b"Go away" in request.body else "pass")
    return start(
        **{"judge": {"base_url": scripted.url, "model": "m"}, "criteria": [POLITE], "sampling": {"rate": 1}} | config
    )


def label(app, item, value, **more):
    return app.post("/api/labels", item | {"label": value} | more)


def test_what_is_routed_to_the_queue(start, scripted):
    app = judged(
        start,
        scripted,
        judge={"base_url": scripted.url, "model": "m", "jury": [{"model": "n"}, {"model": "o"}]},
        criteria=[POLITE | {"overlaps": "tool_error"}, RULES[1]],
        sampling={"rate": 1e-9, "high_risk": {"tools": ["issue_refund"]}},
    )
    # Those that are `unknown` cannot be drawn for the audit, which would otherwise claim so few.
    answers = {
        b"unsure": lambda model: verdict("unknown", confidence=0.3),
        b"split": lambda model: verdict({"m": "pass", "n": "fail"}.get(model, "unknown")),
    }
    scripted.answer = lambda r: next(
        (answer for word, answer in answers.items() if word in r.body), lambda model: verdict("unknown")
    )(r.json["model"])
    cases = {
        "low_confidence": saying("unsure"),
        "split_jury": saying("split"),
        "high_risk": CAREFUL,
        "after_change": GOOD,
    }
    for name, messages in cases.items():
        app.converse(name, messages)
    app.flush()
    items = app.get("/api/review")["items"]
    assert {item["source"]: item["session_id"] for item in items} == {name: app.session(name)["id"] for name in cases}
    assert all(item.keys() == {"session_id", "criterion", "source"} for item in items)


def test_a_rule_that_fails_where_its_judge_passes_is_a_conflict(start, scripted, monkeypatch):
    monkeypatch.setattr("tracejury.review.queue.AUDITED", {"fail": 0, "pass": 0})
    app = judged(start, scripted, criteria=[POLITE | {"overlaps": "tool_error"}, RULES[1]])
    app.converse("a", TOOL_FAILS)
    app.converse("b", GOOD)
    app.flush()
    conflicts = [item for item in app.get("/api/review")["items"] if item["source"] == "conflict"]
    assert [(item["session_id"], item["criterion"]) for item in conflicts] == [(app.session("a")["id"], "polite")]


def test_two_reviewers_and_their_agreement(start, scripted):
    app = judged(start, scripted)
    for name in "abcd":
        app.converse(name, saying("Go away" if name < "c" else "Welcome"))
    app.flush()
    for item in app.get("/api/review")["items"]:
        given = label(app, item, "unsure", reviewer="one")
        assert (given["reviewer"], given["source"], given["labelled_at"]) == ("one", "audit", app.now) and given[
            "rubric_version"
        ]
        label(app, item, given["verdict"], reviewer="one")
    assert app.get("/api/review")["items"] == app.get("/api/review", reviewer="one", second=True)["items"] == []
    for item in app.get("/api/review", reviewer="two", second=True)["items"]:
        label(app, item, "fail" if item["session_id"] == app.session("a")["id"] else "pass", reviewer="two")
    found = {
        item["between"]: (item["items"], item["agreement"], item["kappa"])
        for item in app.get("/api/review")["agreement"]
    }
    assert found == {"reviewer and scorer": (4, 1, 1), "two reviewers": (4, 0.75, 0.5)}
    exported = [json.loads(line) for line in app.http.get("/api/export/labels").text.splitlines()]
    assert sorted(row["label"] for row in exported) == ["fail", "pass", "pass"]
    assert [given["reviewer"] for given in exported[0]["source"]["labels"]] == ["one", "two"]
    assert len(app.http.get("/api/export/training").text.splitlines()) == 2


def test_only_the_audit_corrects_the_rate_and_it_draws_by_weight(start, scripted):
    """The judge misses half of the failures. High-risk sessions, all bad and all missed, are always picked."""
    app = judged(start, scripted, sampling={"rate": 0.25, "quota": 0, "high_risk": {"tools": ["issue_refund"]}})
    rollout = Rollout(app)
    good = set(map(app.service.hasher.session_id, rollout.serve("1", 0, 80, saying("Welcome"), each=16)))
    for messages in (saying("Go away"), [*HASTY[:-1], says("Whatever")]):
        rollout.serve("1", 0, 80, messages, each=2)
    app.flush()
    audit = [item for item in app.get("/api/review")["items"] if item["source"] == "audit"]
    doubtful = [item for item in app.get("/api/review")["items"] if item["source"] != "audit"]
    for item in doubtful[:10]:
        label(app, item, "fail")
    assert app.get("/api/rates")["items"][0]["corrected"] is None
    given = [label(app, item, "pass" if item["session_id"] in good else "fail") for item in audit[:75]]
    assert sum(row["verdict"] == "fail" for row in given) in (24, 25, 26)
    (rate,) = app.get("/api/rates")["items"]
    corrected = rate["corrected"]
    assert (rate["fail_rate"], corrected["labels"]) == (pytest.approx(0.1, abs=0.05), 75)
    assert corrected["fail_rate"] == pytest.approx(0.2, abs=0.15) and corrected["high"] > rate["high"]


def test_failures_are_grouped_by_cause_and_close_when_they_stop(start):
    app = start(criteria=RULES, modules=[{"name": "orders api", "owner": "platform", "tools": "get_order_status"}])
    rollout = Rollout(app)
    both = [
        HASTY[0],
        *uses("issue_refund", order="7"),
        *uses("get_order_status", "Error: down", order="7"),
        says("Done."),
    ]
    rollout.serve("1.7", 0, 30, both, each=1)
    rollout.serve("1.8", 0, 30, HASTY, each=3)
    rollout.serve("1.7", 0, 30, TOOL_FAILS, each=1)
    causes = [{"code": "wrong_order", "subject": "issue_refund", "count": 4}]
    app.post(
        "/api/offline-scores",
        {"service": "shop", "version": "1.9", "criterion": "checked_first", "passed": 6, "total": 10, "causes": causes},
    )
    app.flush()
    first, second = app.get("/api/problems")["items"]
    assert (first["title"], first["sessions"], first["versions"], first["offline"]) == (
        "issue_refund was called before get_order_status",
        120,
        {"1.8": 0.75, "1.7": 0.25},
        {"1.9": 4},
    )
    assert [(p["module"], p["owner"], p["state"]) for p in (first, second)] == [
        ("planning", "payments", "open"),
        ("orders api", "platform", "open"),
    ]
    assert (second["title"], second["sessions"]) == ("get_order_status returned an error", 60)
    item = app.get(f"/api/problems/{first['id']}/action-item")
    assert "120 sessions, 75% on 1.8" in item["scope"] and len(item["evidence"]) == 3 and item["acceptance_test"]
    app.post(f"/api/problems/{first['id']}/state", {"state": "in_progress"})
    for minute, messages, is_resolved in ((30, HASTY, False), (50, CAREFUL, True), (70, HASTY, False)):
        rollout.serve("1.9", minute, minute + 20, messages)
        app.flush()
        problem = app.get(f"/api/problems/{first['id']}")
        assert (problem["state"], problem["has_ceased"]) == ("in_progress", is_resolved)
    assert app.get(f"/api/problems/{second['id']}")["state"] == "closed"


def test_a_judges_problem_is_weighted_and_its_module_is_only_a_suggestion(start, scripted):
    app = judged(start, scripted, sampling={"rate": 0.25, "quota": 0})
    Rollout(app).serve("1", 0, 40, sometimes(0.5, saying("Go away")))
    app.flush()
    (problem,) = app.get("/api/problems")["items"]
    assert (problem["sessions"], problem["module"]) == (4 * problem["seen"], "")
    scripted.answer = lambda request: completion('{"reason": "It told ann@example.com to leave.", "module": "replies"}')
    assert "example.com" not in app.post(f"/api/problems/{problem['id']}/suggest")["suggestion"]["reason"]
    (problem,) = app.get("/api/problems")["items"]
    assert (problem["module"], problem["suggestion"]["module"]) == ("", "replies")


def test_what_may_become_a_case(start):
    app = start(criteria=RULES, sampling={"rate": 1e-9, "quota": 5})
    formula = [user("Refund order 7 to ann@example.com"), *HASTY[1:]]
    for name, messages in (("a", formula), ("twin", HASTY), ("good", CAREFUL), ("disputed", TOOL_FAILS)):
        app.converse(name, messages)
    app.converse("blank", HASTY, content=False)
    app.flush()
    Rollout(app).serve("1.0", 0, 1, GOOD, each=1)
    app.flush()
    app.post("/api/labels", {"session_id": "disputed", "criterion": "tool_error", "label": "pass", "reviewer": "other"})

    def make(name, criterion="checked_first", **more):
        return app.http.post("/api/cases", json={"session_id": name, "criterion": criterion} | more)

    assert make("a", expected="=1+1, says bob@example.com").json()["cause"]["code"] == "wrong_order"
    refusals = [make("twin"), make("good"), make("disputed", "tool_error"), make("blank"), make("shop-production-0")]
    for refusal, words in zip(
        refusals,
        ("already has a case", "give the `cause`", "not confirmed", "not whole", "no de-identified"),
        strict=True,
    ):
        assert refusal.status_code == 409 and words in refusal.json()["detail"]
    text = app.http.get("/api/export/cases").text
    case = json.loads(text)
    assert (case["suite"], case["source"]["id"], case["fixtures"][0]["tool"]) == (
        "regression",
        app.session("a")["id"],
        "get_order_status",
    )
    assert case["date"] and "example.com" not in text
    (row,) = csv.DictReader(io.StringIO(app.http.get("/api/export/cases", params={"format": "csv"}).text))
    assert row["expected"].startswith("'=1+1")
    app.post("/api/forget", {"session": "a"})
    assert app.get("/api/cases")["items"] == []


def test_sessions_are_filtered_and_searched(start):
    app = start(criteria=RULES)
    app.converse("a", HASTY, "1", root={"user.id": "u-1"})
    app.converse("b", saying('A "quoted" C:\\path, 100%'), "2")
    app.converse("c", TOOL_FAILS, "2")
    app.flush()
    names = {app.session(name)["id"]: name for name in "abc"}

    def found(**query):
        return "".join(sorted(names[row["id"]] for row in app.get("/api/sessions", **query)["items"]))

    assert [found(), found(version="2"), found(failed="any"), found(failed="tool_error"), found(offset=3)] == [
        "abc",
        "bc",
        "ac",
        "c",
        "",
    ]
    assert [found(q="u-1"), found(q="c"), found(q='"QUOTED" c:\\path'), found(q="' OR 1")] == ["a", "bc", "b", ""]


def test_search_finds_what_people_have_in_hand(start):
    app = start(sampling={"rate": 1})
    city = json.dumps({"city": "北京"})
    app.converse("city", [user("Where?"), *uses("locate", city), says("Eine Überweisung.")])
    app.send(turns("login", TWO_TURNS, start=app.now - 60)[0])
    app.flush()
    app.send(turns("login", TWO_TURNS, start=app.now - 60, root={"user.id": "u-2"})[1])
    app.send(conversation("elsewhere", GOOD, start=app.now - 30 * 86400), service="web")
    app.flush()
    names = {app.session(name)["id"]: name for name in ("city", "login", "elsewhere")}

    def found(text):
        return [names[row["id"]] for row in app.get("/api/sessions", service="shop", q=text)["items"]]

    assert found(app.session("city")["id"][:10]) == found("北京") == found("überweisung") == ["city"]
    assert (found("u-2"), found("elsewhere")) == (["login"], ["elsewhere"])
    assert found("error") == found("agent") == found("model") == []
    trace_id = app.store.value("SELECT trace_ids[1] FROM session_rows WHERE has(tools, 'locate')")
    assert found(trace_id) == found(app.session("city")["id"][:10].upper()) == found("U\u0308berweisung") == ["city"]


def exported(app, kind):
    return [json.loads(line) for line in app.http.get(f"/api/export/{kind}").text.splitlines()]


def test_a_label_belongs_to_what_was_read(start, scripted):
    app = judged(start, scripted)
    first, second = turns("s", [*saying("Welcome"), user("And?"), says("Go away")], start=app.now - 60)
    app.send(first)
    app.flush()
    (item,) = app.get("/api/review")["items"]
    label(app, item, "pass")
    app.send(second)
    app.flush()
    for kind in ("labels", "training"):
        assert [row["messages"][-1]["content"] for row in exported(app, kind)] == ["Welcome"]
    assert [again["session_id"] for again in app.get("/api/review")["items"]] == [item["session_id"]]
    assert app.http.post("/api/labels", json=item | {"label": "pass", "revision": 1}).status_code == 409


def test_agreement_is_the_present_judges_and_a_new_rubric_retires_labels(start, scripted):
    app = judged(start, scripted)
    rollout = Rollout(app)
    rollout.serve("1", 0, 10, sometimes(0.4, saying("Go away"), saying("Welcome")), each=3)
    Rollout(app, environment="staging").serve("1", 0, 1, saying("Welcome"), each=2)
    app.flush()
    for environment in ("production", "staging"):
        for item in app.get("/api/review", environment=environment)["items"]:
            said = app.session(item["session_id"])["messages"][-1]["content"]
            label(app, item, "pass" if said == "Welcome" and environment == "production" else "fail")

    def standing():
        queue = app.get("/api/review")
        return [(row["items"], row["agreement"]) for row in queue["agreement"]], queue["labelled"], len(queue["items"])

    assert standing() == ([(30, 1)], 30, 0) and app.get("/api/review")["needed"] == {"polite": 18}
    true_rate = app.get("/api/rates")["items"][0]["fail_rate"]

    scripted.answer = lambda request: verdict("pass" if b"Go away" in request.body else "fail")
    app.restart(judge=app.config["judge"] | {"model": "contrary"})
    app.flush()
    assert standing() == ([(30, 0)], 30, 0)
    assert app.get("/api/rates")["items"][0]["corrected"]["fail_rate"] == pytest.approx(true_rate)

    scripted.answer = lambda request: completion("No idea." if b"Go away" in request.body else '{"verdict": "pass"}')
    app.restart(judge=app.config["judge"] | {"model": "halting"})
    app.flush()
    assert standing()[0] == [(round(30 * (1 - true_rate)), 1)]

    scripted.answer = lambda request: verdict("pass")
    app.restart(criteria=[{"name": "polite", "judge": {"rubric": "The replies are warm."}}])
    app.flush()
    assert standing() == ([], 0, 30) and exported(app, "labels") == []


def test_a_case_stays_until_it_is_withdrawn_corrected_or_forgotten(start, scripted):
    app = judged(start, scripted, retention={"text": "1d"})
    names = ("withdrawn", "corrected", "forgotten", "kept")
    for name in names:
        app.converse(name, saying("Go away"), root={"user.id": name})
    app.send(conversation("twin", saying("Go away"), start=app.now - 60), service="web")
    app.flush()
    items = {name: {"session_id": name, "service": "shop", "criterion": "polite"} for name in names}
    ids = {name: app.post("/api/cases", item | {"reviewer": "Ana"})["id"] for name, item in items.items()}
    ids["web"] = app.post("/api/cases", {"session_id": "twin", "criterion": "polite"})["id"]
    label(app, items["corrected"], "pass", reviewer=" ana")
    app.http.delete(f"/api/cases/{ids['withdrawn']}").raise_for_status()
    app.wait(90 * 86400)
    app.post("/api/forget", {"user": "forgotten"})
    assert sorted(case["id"] for case in exported(app, "cases")) == sorted({ids["kept"], ids["web"]})
    assert "TTL" not in app.store.value("SHOW CREATE TABLE case_rows") and len(set(ids.values())) == 5


def test_a_confirmed_failure_outlasts_a_new_rubric_and_another_reviewers_doubt(start, scripted):
    rule = {"name": "empty_reply", "rule": "empty_reply"}
    app = judged(start, scripted, criteria=[POLITE, rule])
    app.converse("s", saying("Go away"))
    app.flush()
    item = {"session_id": "s", "criterion": "polite"}
    app.post("/api/cases", item | {"reviewer": "Ana"})
    label(app, item | {"criterion": "empty_reply"}, "pass")
    app.restart(criteria=[{"name": "polite", "judge": {"rubric": "The replies are warm."}}, rule])
    label(app, item, "unsure", reviewer="Bob")
    assert (len(exported(app, "cases")), exported(app, "training")) == (1, [])


def test_a_guest_who_types_their_name_corrects_their_own_label(start, scripted):
    app = judged(start, scripted)
    app.converse("s", saying("Go away"))
    app.flush()
    app.http.cookies["tracejury_guest"] = "guest%201"
    item = {"session_id": "s", "criterion": "polite"}
    label(app, item, "pass", reviewer="guest 1")
    app.post("/api/cases", item | {"reviewer": "Ana"})
    assert [row["label"] for row in exported(app, "labels")] == ["fail"]


def test_a_tools_failure_is_not_closed_by_sessions_that_never_call_it_and_its_case_borrows_a_good_result(start):
    app = start(criteria=RULES, sampling={"rate": 1})
    rollout = Rollout(app)
    rollout.serve("1", 0, 1, [user("Hm."), *uses("get_order_status", "Shipped.", order="1"), says("So.")], each=1)
    rollout.serve("1", 10, 40, TOOL_FAILS, each=2)
    app.converse("last", TOOL_FAILS)
    rollout.serve("1", 40, 100, saying("Welcome"), each=5)
    app.flush()
    assert [problem["state"] for problem in app.get("/api/problems")["items"]] == ["open"]
    app.post("/api/cases", {"session_id": "last", "criterion": "tool_error"})
    assert [fixture["result"] for fixture in exported(app, "cases")[0]["fixtures"]] == ["Shipped."]


def test_a_late_turn_with_a_reply_of_one_word_is_still_a_turn(start):
    app = start(sampling={"rate": 1})
    for spans in turns("s", [*saying("Go away"), user("thanks"), says("bye")], start=app.now - 60):
        app.send(spans)
        app.flush()
    assert [step["text"] for step in app.session("s")["steps"]] == ["Hello", "Go away", "thanks", "bye"]


def test_a_case_about_wrong_arguments_passes_once_they_are_right(start):
    rule = {"name": "has_reason", "rule": {"each_call": "has(args.reason)"}}
    app = start(criteria=[rule], sampling={"rate": 1})
    app.converse("bad", [user("Cancel."), *uses("cancel", "Error: give a reason", order="7"), says("Sorry.")])
    app.converse("good", [user("Cancel."), *uses("cancel", "Cancelled.", order="8", reason="late"), says("Done.")])
    app.flush()
    app.post("/api/cases", {"session_id": "bad", "criterion": "has_reason"})
    fixtures = Scenario.model_validate(exported(app, "cases")[0]).fixtures
    assert [item.result for item in fixtures if item.answers("cancel", {"order": "7", "reason": "late"})] == [
        "Cancelled."
    ]


def test_csv_opens_in_excel(start, scripted):
    app = judged(start, scripted)

    def table():
        content = app.http.get("/api/export/labels", params={"format": "csv"}).content
        assert content.startswith(codecs.BOM_UTF8)
        return list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))

    assert table()[0][0] == "id"
    text = "天气很好。" * 8000 + "a----" * 8000
    app.converse("s", saying(text))
    app.flush()
    label(app, {"session_id": "s", "criterion": "polite"}, "pass")
    header, row = table()
    assert max(map(len, row)) <= 32_767
    assert json.loads("".join(row[header.index("messages") :]))[-1]["content"] == text
