import json

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from scorers.judges.calibration import Calibration
from tests.support import CAPTURES
from tests.support.harness import statuses, tables
from tests.support.servers import cli, verdict
from tests.support.traffic import GOOD, TWO_TURNS, conversation, request, says, turns, user, uses
from tracejury.common.errors import UserError
from tracejury.judging.export import Exporter
from tracejury.store import objects
from tracejury.store.judgements import tokens_used
from tracejury.store.sharing import SharedStore

GROUNDED = {
    "name": "grounded",
    "judge": {"rubric": "Facts come from tools.", "evidence": ["assistant_messages", "tool_results"]},
}


def judged(start, scripted, **config):
    judge = {"base_url": scripted.url + "/v1", "model": "judge-1", "api_key": "sesame"}
    return start(**{"judge": judge, "criteria": [GROUNDED], "sampling": {"rate": 1}} | config)


def test_the_judge_gets_only_its_slice_and_only_masked(start, scripted):
    scripted.answer = lambda request: verdict("fail", "It made up b@example.org.")
    app = judged(start, scripted)
    app.converse("s", [user("A private question"), *uses("look", {"email": "a@example.com"}, key="k9"), says("Sent.")])
    app.flush()
    (request,) = scripted.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", "Bearer sesame")
    text = request.body.decode()
    assert "Sent." in text and "<EMAIL_" in request.json["messages"][-1]["content"]
    assert not any(hidden in text for hidden in ("private question", "a@example.com", "k9"))
    (found,) = app.session("s")["verdicts"]
    assert found["status"] == "fail" and found["rationale"].startswith("It made up <EMAIL_")


def test_an_outage_leaves_the_work_pending(start, scripted):
    scripted.answer = lambda request: (503, "down")
    app = judged(start, scripted)
    app.converse("s", GOOD)
    app.service.pipeline.flush()
    app.service.judging.step()
    assert (app.get("/api/stats")["judge_pending"], statuses(app.session("s"))) == (1, {})
    scripted.answer = lambda request: verdict("pass")
    app.restart()
    app.flush()
    assert (app.get("/api/stats")["judge_pending"], statuses(app.session("s"))) == (0, {"grounded": "pass"})


def test_with_no_judge_the_rules_still_run(start):
    app = start(criteria=[GROUNDED, {"name": "answers", "rule": "empty_reply"}], sampling={"rate": 1})
    app.converse("s", GOOD)
    app.flush()
    assert statuses(app.session("s")) == {"answers": "pass"}


def settle(app):
    app.service.pipeline.flush()
    while app.service.judging.step():
        pass


def test_retry_after_is_kept_to_and_back_off_grows(start, scripted):
    scripted.answer = lambda request: (429, "slow down", {"Retry-After": "40"})
    app = judged(start, scripted)
    app.converse("s", GOOD)
    settle(app)
    scripted.answer = lambda request: (500, "down")
    asked_at = []
    for second in range(1, 75):
        app.now += 1
        before = len(scripted.requests)
        app.service.judging.step()
        asked_at += [second] * (len(scripted.requests) - before)
    assert asked_at == [40, 44, 52, 68]


def test_the_daily_budget_stops_the_judge_until_tomorrow(start, scripted):
    scripted.answer = lambda request: verdict("pass")
    judge = {
        "base_url": scripted.url,
        "model": "m",
        "concurrency": 1,
        "daily_tokens": 200,
        "price": {"input": 1, "output": 10},
    }
    app = judged(start, scripted, judge=judge)
    for number in range(3):
        app.converse(f"s{number}", GOOD)
    app.flush()
    assert app.get("/api/stats")["judge_pending"] == 1
    assert tokens_used(app.store, 0) == {"shop": 240}
    assert app.store.value("SELECT sum(cost) FROM judge_calls") == pytest.approx(0.0006)
    app.now += 86400
    app.flush()
    assert app.get("/api/stats")["judge_pending"] == 0


def test_a_late_turn_is_judged_again_and_counted_once(start, scripted):
    scripted.answer = lambda request: verdict("fail" if b"Done." in request.body else "pass")
    app = judged(start, scripted)
    for turn, expected in zip(turns("s", TWO_TURNS), ("pass", "fail"), strict=True):
        app.send(turn)
        app.flush()
        assert (statuses(app.session("s")), app.get("/api/stats")["verdicts"]) == ({"grounded": expected}, 1)


def test_with_a_judge_and_no_criteria_the_built_in_judges_run(start, scripted):
    scripted.answer = lambda request: verdict("pass")
    app = start(judge={"base_url": scripted.url, "model": "m"})
    app.converse("s", GOOD)
    app.flush()
    assert {"empty_reply", "grounded", "goal_met", "policy_followed", "no_leaked_reasoning"} <= statuses(
        app.session("s")
    ).keys()


def test_verdicts_are_exported_as_evaluation_events_once_the_endpoint_takes_them(start, scripted):
    scripted.answer = lambda request: verdict("fail", "Made up.") if "chat" in request.path else (503, "")
    app = judged(
        start,
        scripted,
        criteria=[GROUNDED, {"name": "answers", "rule": "empty_reply"}],
        export_verdicts={"endpoint": scripted.url},
    )
    spans = conversation("s", GOOD)
    app.send(spans)
    app.flush()
    exporter = Exporter(app.service.config.export_verdicts, app.store, settled=0)
    with pytest.raises(UserError, match="HTTP 503"):
        exporter.step()
    scripted.answer = lambda request: ""
    assert [exporter.step() for _ in range(2)] == [True, False]
    events = ExportLogsServiceRequest.FromString(scripted.requests[-1].body).resource_logs[0].scope_logs[0].log_records
    found = [
        {a.key.rpartition(".")[2]: a.value.string_value or a.value.double_value for a in e.attributes} for e in events
    ]
    assert [(f["name"], f["label"], f["value"], f.get("explanation")) for f in found] == [
        ("answers", "pass", 1, None),
        ("grounded", "fail", 0, "Made up."),
    ]
    assert {(e.event_name, e.trace_id, e.span_id) for e in events} == {
        ("gen_ai.evaluation.result", spans[2].trace_id, spans[2].span_id)
    }


def write_config(tmp_path, scripted, model="m", **more):
    config = {
        "judge": {"base_url": scripted.url, "model": model},
        "criteria": [GROUNDED],
        "deidentify": {"model": "none"},
    }
    (tmp_path / f"{model}.yaml").write_text(json.dumps(config | more))
    return tmp_path / f"{model}.yaml"


def test_calibrate_and_rescore_beside_a_running_service(serve, scripted, tmp_path):
    def answer(request):
        notices = b"invented" in request.body and b"Thank you kindly" not in request.body  # padding fools it
        return verdict("fail" if notices or request.json["model"] == "strict" else "pass")

    scripted.answer = answer
    config = write_config(tmp_path, scripted)
    data = tmp_path / "data"
    server = serve("--config", config)
    rows = [
        {
            "id": n,
            "messages": [user("Hi"), says("It is invented." if n % 3 == 0 else "Fine.")],
            "label": "fail" if n % 3 == 0 or n == 1 else "pass",
            "high_risk": n < 2,
        }
        for n in range(60)
    ]
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = cli("calibrate", tmp_path / "labels.jsonl", "--config", config, "--data", data, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["calibrated"], report["agreement"]) == (0, True, 59 / 60)
    assert report["confusion"]["fail"] == {"pass": 1, "fail": 20, "undecided": 0}
    assert [report[name]["count"] for name in ("missed_high_risk", "changed_on_repeat", "flipped_by_formatting")] == [
        1,
        0,
        10,
    ]
    assert [item["id"] for item in report["disagreements"]] == ["1"]
    assert objects.get(SharedStore(data), Calibration, "grounded", report["scorer_version"]).calibrated

    server.export(request(conversation("s", GOOD)))
    server.http.post("/api/flush")
    result = cli("rescore", "--config", write_config(tmp_path, scripted, "strict"), "--data", data)
    assert "1 new verdicts" in result.stdout and "differ on 1" in result.stdout, result.stderr
    assert [item["status"] for item in server.http.get("/api/sessions/s").json()["verdicts"]] == ["pass", "fail"]


def test_show_evidence_prints_what_the_judge_is_sent(scripted, tmp_path):
    scripted.answer = lambda request: verdict("pass")
    config = write_config(tmp_path, scripted, deidentify={"model": "none", "key": "k" * 16})
    shown = cli("score", CAPTURES / "pydantic-ai", "--config", config, "--show-evidence").stdout
    assert not scripted.requests
    assert "grounded" in cli("score", CAPTURES / "pydantic-ai", "--config", config).stdout
    assert all(message["content"] in shown for message in scripted.requests[0].json["messages"])


def test_check_tries_the_judge_and_each_webhook(scripted, tmp_path):
    scripted.answer = lambda request: (404, "") if request.path == "/gone/secret" else verdict("pass")
    hooks = [{"url": scripted.url + path} for path in ("/hook", "/gone/secret")]
    result = cli("check", "--config", write_config(tmp_path, scripted, alerts={"webhooks": hooks}))
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["ok", "ok", "ok", "FAILED"]
    assert result.returncode == 1 and "HTTP 404" in result.stdout and "secret" not in result.stdout


def test_withheld_text_is_scored_by_rules_never_judged_and_shown_as_a_gap(start, scripted):
    scripted.answer = lambda _: verdict("pass")
    rule = {"name": "no_promises", "rule": {"forbidden_phrases": ["garantiere"]}}
    asked = {"name": "polite", "judge": {"rubric": "The agent is polite."}}
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[rule, asked], sampling={"rate": 1})
    app.converse("de", [user("Mein Passwort ist Sonne77blume."), says("Ich garantiere Ihnen, dass es sicher ist.")])
    app.converse("en", GOOD)
    app.flush()

    assert statuses(app.session("de")) == {"no_promises": "fail", "polite": "unknown"}
    assert len(scripted.requests) == 1 and "Sonne" not in tables(app) and "garantiere Ihnen" not in tables(app)
    (gap,) = [gap for gap in app.get("/api/coverage")["items"] if gap["missing"] == "language"]
    assert (
        gap["share"] == 0.5
        and "{de: best_effort}" in gap["message"]
        and "1 of the 2 sessions" in app.http.get("/").text
    )
