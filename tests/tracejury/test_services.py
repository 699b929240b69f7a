"""Settings for each service, reloads, the judge's shared budget, and quality in Prometheus."""

import json
import re
import signal
import subprocess
import time

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ingest.files.chat import Conversation
from tests.support import ROOT, needs, traffic
from tests.support.harness import DAY, statuses
from tests.support.parts import Part
from tests.support.rollouts import Rollout, sometimes
from tests.support.servers import Scripted, cli, free_port, verdict, wait_until
from tests.support.traffic import GOOD, TOOL_FAILS, conversation, says, user
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.config.loading import ConfigFile, load_config
from tracejury.judging.budget import may_spend
from tracejury.offline.scoring import Scorer, session_of_conversation

POLITE = {"name": "polite", "judge": {"rubric": "The agent is polite."}}
RULES = ROOT / "deploy" / "prometheus" / "rules.yaml"


def forbids(word):
    return [{"name": "wording", "rule": {"forbidden_phrases": [word]}}]


def talk(app, service, session_id, messages=GOOD, **options):
    app.send(conversation(session_id, messages, start=app.now - 60, **options), service=service)


def samples(text, name):
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return [(sample.labels, sample.value) for sample in found if sample.name == f"tracejury_{name}"]


@pytest.fixture
def reloadable(start, tmp_path):
    """Starts a service on a config file. `app.write` replaces the file's content."""

    def reloadable(**config):
        app = start(**config)
        path = tmp_path / "tracejury.yaml"
        fixed = {"deidentify": {"model": "none"}, "topics": {"model": "none"}}
        app.write = lambda **keys: path.write_text(yaml.safe_dump(fixed | keys))
        app.write(**config)
        app.service._file = ConfigFile(path)
        app.service._file.load()
        return app

    return reloadable


def test_maps_merge_lists_replace_and_credentials_stay_with_their_url():
    config = Config.model_validate(
        {
            "signals": {"thumbs": None},
            "sampling": {"rate": 0.2, "high_risk": {"tools": ["refund"]}},
            "judge": {"base_url": "http://ours", "model": "m", "api_key": "secret", "daily_tokens": 9},
            "services": {
                "rag-*": {"signals": {"thumbs": False, "task_completed": None}, "judge": {"model": "big"}},
                "rag-eu": {"sampling": {"high_risk": {"tools": ["erase"]}}, "judge": None},
                "retail": {"judge": {"base_url": "http://theirs", "model": "t"}},
            },
        }
    )
    rag, europe, retail = map(config.of, ("rag-us", "rag-eu", "retail"))
    assert list(rag.signals) == ["task_completed"] and (rag.judge.model, bool(rag.judge.api_key)) == ("big", True)
    assert (europe.sampling.rate, europe.sampling.high_risk.tools, europe.judge) == (0.2, ("erase",), None)
    assert list(europe.signals) == ["thumbs"] and not any(item.judge for item in europe.rubric)
    assert (retail.judge.api_key, retail.judge.daily_tokens, retail.shares_budget) == (None, 9, True)
    assert config.of("other") is config


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("sampling:\n      raet: 1", "line 4: services.shop.sampling.raet: unknown key (did you mean `rate`?)"),
        ("deidentify: {model: none}", "`model` is the same for every service"),
        ("alerts: {}", "services.shop.alerts: unknown key"),
        ("judge: {model: m}", "services.shop.judge.base_url"),
    ],
)
def test_a_bad_override_is_named_with_its_line(tmp_path, override, said):
    (tmp_path / "c.yaml").write_text(f"services:\n  shop:\n    {override}\n")
    with pytest.raises(UserError) as refused:
        load_config(tmp_path / "c.yaml")
    assert said in str(refused.value)


def test_check_and_the_offline_commands_use_the_same_settings(tmp_path):
    own = {"criteria": forbids("way"), "deidentify": {"patterns": {"ORDER": "order (7)"}}, "sampling": {"rate": 0.5}}
    (tmp_path / "tracejury.yaml").write_text(
        yaml.safe_dump({"deidentify": {"model": "none"}, "services": {"sh*": own}})
    )
    rows = [{"id": name, "service": name, "task_id": "1", "messages": GOOD} for name in ("shop", "other")]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    shown = yaml.safe_load(cli("check", "--service", "shop", cwd=tmp_path).stdout)
    shop, other = map(json.loads, cli("score", "rows.jsonl", "--json", cwd=tmp_path).stdout.splitlines())

    assert shown["sampling"]["rate"] == 0.5 and [item["name"] for item in shown["criteria"]] == ["wording"]
    assert statuses(shop) == {"wording": "fail"} and "<ORDER_" in str(shop["messages"])
    assert "wording" not in statuses(other) and "order 7" in str(other["messages"])
    as_shop = cli("score", "rows.jsonl", "--json", "--service", "shop", cwd=tmp_path).stdout.splitlines()
    assert [json.loads(line)["service"] for line in as_shop] == ["shop", "shop"]
    gated = json.loads(cli("gate", "rows.jsonl", "--json", "--service", "shop", cwd=tmp_path).stdout)
    assert "wording" in str(gated) and "empty_reply" not in str(gated)


def test_each_service_is_read_masked_and_kept_by_its_own_settings(start):
    own = {
        "sessions": {"id_attribute": "chat", "idle": "10s"},
        "deidentify": {"patterns": {"ORDER": "order (7)"}},
        "retention": {"text": "1d"},
    }
    app = start(sampling={"rate": 1}, services={"bank": own})
    for service in ("bank", "shop"):
        talk(app, service, f"{service}-1", root={"chat": "by-chat"})
    app.wait(30)
    app.wait(6)
    assert app.get("/api/stats")["sessions"] == 1
    app.flush()

    assert "<ORDER_" in str(app.session("by-chat")["messages"]) and "order 7" in str(app.session("shop-1")["messages"])
    app.now += 2 * DAY
    assert not app.session("by-chat")["messages"] and app.session("shop-1")["messages"]


@pytest.mark.parametrize("on_kafka", [False, True])
def test_three_teams_get_their_own_decisions_while_one_changes_a_rule(request, serve, tmp_path, scripted, on_kafka):
    other_judge = Scripted()
    request.addfinalizer(other_judge.close)
    scripted.answer = other_judge.answer = lambda _: verdict("pass")
    path = tmp_path / "tracejury.yaml"
    config = {"deidentify": {"model": "none", "key": "k" * 32}, "topics": {"model": "none"}, "monitor": {"delay": 0}}
    config["judge"] = {"base_url": scripted.url, "model": "m"}
    config["services"] = {
        "retail": {"signals": {"task_completed": None}, "judge": None, "criteria": forbids("never said")},
        "rag": {"signals": {"thumbs": None}, "sampling": {"rate": 0.5}, "criteria": [POLITE | {"priority": "P2"}]},
        "bank": {"judge": {"base_url": other_judge.url, "model": "own"}, "criteria": [*forbids("Sorry"), POLITE]},
    }
    if on_kafka:
        config["log"] = {"kafka": request.getfixturevalue("broker").config()}
        config["store"] = request.getfixturevalue("clickhouse").config()
    path.write_text(yaml.safe_dump(config))
    processes = [serve("--config", path)]
    if on_kafka:
        processes.append(serve("--config", path, "--role", "worker", folder=tmp_path / "second"))
    app = Remote(processes[0])
    teams = {name: Rollout(app, service=name) for name in config["services"]}

    def serve_minutes(first, stop):
        for version, is_new in (("1", False), ("2", True)):
            teams["retail"].serve(version, first, stop, signals={"task_completed": 0.3 if is_new else 0.9})
            teams["rag"].serve(version, first, stop, signals={"thumbs": 0.8 if is_new else 0.5})
            teams["bank"].serve(version, first, stop, sometimes(0.6 if is_new else 0.05, TOOL_FAILS))

    serve_minutes(0, 20)
    config["services"]["retail"]["criteria"] = forbids("not said either")
    path.write_text(yaml.safe_dump(config))
    processes[0].process.send_signal(signal.SIGHUP)  # The other process sees the file change.
    serve_minutes(20, 40)
    wait_until(lambda: len(app.get("/api/audit")["items"]) == len(processes))
    app.post("/api/flush")

    assert app.get("/api/stats")["sessions"] == 3 * 2 * 40 * 6
    decisions = {name: app.get(f"/api/releases/{name}/2") for name in teams}
    assert {name: (item["decision"], item["metric"]) for name, item in decisions.items()} == {
        "retail": ("rollback", "task_completed"),
        "rag": ("promote", ""),
        "bank": ("rollback", "wording"),
    }
    assert {sent.json["model"] for sent in scripted.requests} == {"m"}
    assert {sent.json["model"] for sent in other_judge.requests} == {"own"}


class Remote:
    """A process, as `Rollout` uses a harness."""

    def __init__(self, process):
        self._process = process
        self.now = time.time()

    def send(self, spans, **resource):
        self._process.export(traffic.request(spans, **resource)).raise_for_status()

    def post(self, path, body=None):
        self._process.http.post(path, json=body).raise_for_status()

    def get(self, path):
        return self._process.http.get(path).raise_for_status().json()


def test_a_reload_changes_what_it_can_and_an_invalid_file_nothing(reloadable, scripted):
    app = reloadable(criteria=forbids("never"))
    talk(app, "shop", "open")
    app.wait(1)
    app.write(criteria=forbids("way"), log={"max_size": "1GiB"}, alerts={"webhooks": [{"url": scripted.url}]})
    assert app.post("/api/reload")["needs_restart"] == ["log"]
    assert app.service.config.log.max_size == 8 * 2**30 and len(app.service.outboxes) == 1
    assert "change only at a restart: log" in app.http.get("/").text

    app.write(criteria=[{"name": "wording", "rul": "empty_reply"}])
    for _ in range(2):  # A change counts once it has stood for two polls.
        app.service.watch_config()
    app.flush()

    assert statuses(app.session("open")) == {"wording": "fail"}
    assert samples(app.http.get("/metrics").text, "config_last_reload_successful") == [({}, 0)]
    assert "criteria[0].rul: unknown key" in app.http.get("/").text and app.http.post("/api/reload").status_code == 400
    assert sorted(row["action"] for row in app.get("/api/audit")["items"] if "reload" in row["action"]) == [
        "reload",
        *["reload_refused"] * 2,
    ]


def test_an_emptied_file_and_the_loss_of_all_tokens_are_refused_and_a_token_is_rotated(reloadable, tmp_path):
    def tokens(secret):
        return {"tokens": [{"name": "ops", "token": secret * 16, "scopes": ["admin"]}]}

    app = reloadable(access=tokens("a"))
    app.write()
    assert "cannot all be removed" in app.service.reload("test").error
    (tmp_path / "tracejury.yaml").write_text("")
    assert "empty" in app.service.reload("test").error
    app.write(access=tokens("b"))
    app.service.reload("test")
    answers = [app.http.get("/api/stats", headers={"authorization": f"Bearer {key * 16}"}) for key in "ab"]
    assert [answer.status_code for answer in answers] == [401, 200]


def test_a_session_that_was_read_without_an_attribute_is_not_scored_by_a_rule_that_needs_it(reloadable):
    app = reloadable(criteria=forbids("never"))
    talk(app, "shop", "before", root={"plan": "pro"})
    app.wait(30)
    app.write(criteria=[forbids("way")[0] | {"when": {"attribute": {"plan": "pro"}}}])
    app.post("/api/reload")
    app.wait(1)
    talk(app, "shop", "after", root={"plan": "pro"})
    app.flush()
    assert [statuses(app.session(name))["wording"] for name in ("before", "after")] == ["pass", "fail"]


def test_processes_with_different_configs_say_so(start, clickhouse):
    shared = {"store": clickhouse.config(), "deidentify": {"key": "k" * 32}}
    one, other = start(**shared), start(**shared, sampling={"rate": 0.5})
    other.service.process = "elsewhere"
    other.service.report_conditions()
    assert "On elsewhere: It runs another config" in one.http.get("/").text
    other.restart(sampling={})
    other.service.process = "elsewhere"
    other.service.report_conditions()
    assert "another config" not in one.http.get("/").text


def test_a_shared_budget_is_divided_and_what_it_pays_for_is_unbiased(start, scripted):
    scripted.answer = lambda sent: verdict("fail" if b"Go away" in sent.body else "pass")
    judge = {"base_url": scripted.url, "model": "m", "daily_tokens": 120 * 200}  # Three quarters of it by noon.
    app = start(judge=judge, criteria=[POLITE], sampling={"rate": 1}, services={"late": {}})
    for service in ("one", "two"):
        spans = [conversation(f"{service}{n}", GOOD, start=app.now - 7200 + n) for n in range(150)]
        spans += [
            conversation(f"rude-{service}{n}", [user("Hi"), says("Go away")], start=app.now - 600 + n)
            for n in range(50)
        ]
        app.send([span for session in spans for span in session], service=service)
    app.flush()
    app.send([span for n in range(20) for span in conversation(f"s{n}", GOOD, start=app.now - 60)], service="late")
    app.flush()

    rates = {item["service"]: item for item in app.get("/api/rates")["items"]}
    assert rates["late"]["scored"] == 20 and abs(rates["one"]["scored"] - rates["two"]["scored"]) <= 4
    assert 150 <= sum(item["scored"] for item in rates.values()) + 10 <= 165
    assert [rates[name]["fail_rate"] for name in ("one", "two")] == pytest.approx([0.25, 0.25], abs=0.03)
    page = app.http.get("/?service=one").text
    assert "has spent its part of the judge" in page and "not answering" not in page
    assert "has spent" not in app.http.get("/judges?service=late").text


def test_a_budget_that_runs_out_within_an_hour_biases_no_rate(start, scripted):
    scripted.answer = lambda sent: verdict("fail" if b"Go away" in sent.body else "pass")
    judge = {"base_url": scripted.url, "model": "m", "daily_tokens": 120 * 86, "concurrency": 1}
    app = start(judge=judge, criteria=[POLITE], sampling={"rate": 1})
    app.now = app.now // 86400 * 86400 + 86400 + 12 * 3600 + 300
    for name, count, reply in (("kind", 55, "Gladly."), ("rude", 165, "Go away")):
        messages = [user("Hi"), says(reply)]
        app.send([span for n in range(count) for span in conversation(f"{name}{n}", messages, start=app.now - 200 + n)])
        app.flush()
        app.now += 1800

    (rate,) = app.get("/api/rates", criterion="polite")["items"]
    assert rate["scored"] < 70 and rate["fail_rate"] == pytest.approx(0.75, abs=0.08) and rate["high"] > 0.75
    assert not [
        labels for labels, _ in samples(app.http.get("/metrics").text, "failure_rate") if "polite" in str(labels)
    ]


def test_an_empty_section_leaves_a_services_masking_as_it_is():
    masking = {"store_text": False, "patterns": {"project": "bluebird"}}
    config = Config.model_validate({"deidentify": masking, "services": {"bank": {"deidentify": None}, "shop": None}})
    assert config.of("bank").deidentify == config.of("shop").deidentify == config.deidentify


def test_offline_commands_mask_by_a_sessions_own_service_and_keep_it_from_other_judges():
    bank = {
        "deidentify": {"patterns": {"project": "bluebird"}},
        "judge": {"base_url": "http://localhost:2", "model": "m"},
    }
    top = {"deidentify": {"model": "none"}, "judge": {"base_url": "http://localhost:1", "model": "m"}}
    scorer = Scorer(Config.model_validate(top | {"services": {"bank": bank}}))
    for service in ("bank", "shop"):
        row = Conversation.model_validate(
            {"id": "c", "service": service, "messages": [user("bluebird?"), says("Yes.")]}
        )
        session = session_of_conversation(row)
        assert ("bluebird" in repr(scorer.masked(session, []).session.steps)) == (service == "shop")
        assert scorer.judges(session) == (service == "shop")


def test_a_session_that_is_open_at_a_reload_keeps_the_attributes_of_its_own_config(start):
    rule = {"name": "no_promises", "rule": {"forbidden_phrases": ["guarantee"]}}
    app = start(criteria=[rule | {"when": {"attribute": {"plan": "pro"}}}])
    app.send(conversation("open", [user("Hi"), says("I guarantee it.")], start=app.now - 2, root={"plan": "pro"}))
    app.service.pipeline.step()
    app.now += 1
    app.service._apply(app.service.config.model_copy(update={"criteria": Config(criteria=[rule]).criteria}))
    app.flush()
    assert statuses(app.session("open"))["no_promises"] == "fail"


def test_one_teams_rate_limit_is_its_own_and_a_slow_batch_is_not_lost_sight_of(start, scripted, monkeypatch):
    def answer(sent):
        return (429, {}, {"Retry-After": "600"}) if sent.headers["api-key"] == "a" else verdict("pass")

    scripted.answer = answer
    services = {name: {"judge": {"headers": {"api-key": name}}} for name in "ab"}
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[POLITE], services=services)
    monkeypatch.setattr("tracejury.judging.backlog._OTHERS_WAIT", 0)
    for service in "ab":
        talk(app, service, service)
    app.service.pipeline.flush()
    wait_until(app.service.judging.step)
    wait_until(lambda: app.service.judging.problems)

    assert statuses(app.session("b")) == {"polite": "pass"} and list(app.service.judging.problems) == ["a"]


def test_half_of_a_budget_is_kept_for_later_in_the_day():
    assert not may_spend("a", 100, {"a": 65}, {"a"}, elapsed=0.25, is_paced=True)
    assert may_spend("a", 100, {"a": 65}, {"a"}, elapsed=0.5, is_paced=True)
    assert may_spend("a", 100, {"a": 90, "idle": 0}, {"a"}, elapsed=0.9, is_paced=False)
    assert not may_spend("a", 100, {"a": 50, "busy": 0}, {"a", "busy"}, elapsed=0.9, is_paced=False)


def test_one_teams_dead_judge_does_not_stop_anothers(start, scripted):
    scripted.answer = lambda _: verdict("pass")
    dead = {"judge": {"base_url": f"http://127.0.0.1:{free_port()}", "model": "m"}}
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[POLITE], services={"bank": dead})
    for service in ("bank", "shop"):
        talk(app, service, service)
    app.service.pipeline.flush()
    wait_until(lambda: app.service.judging.step() or app.get("/api/stats")["judge_pending"] == 1)
    wait_until(lambda: app.service.judging.problems)

    assert statuses(app.session("shop")) == {"polite": "pass"} and list(app.service.judging.problems) == ["bank"]


def test_quality_metrics_are_bounded_and_agree_with_the_api(start):
    app = start(signals={"task_completed": None}, prices={"model-1": {"input": 1000, "output": 0}})
    rollout = Rollout(app, minutes_ago=50)
    rollout.serve("1", 0, 40, signals={"task_completed": 0.9})
    rollout.serve("2", 10, 40, signals={"task_completed": 0.3})
    for number in range(8):
        rollout.serve(f"pod-{number}", 39, 40, each=1)
    app.flush()
    text = app.http.get("/metrics").text

    own = {"service": "shop", "environment": "production", "version": "2"}
    (rate,) = app.get("/api/rates", service="shop", version="2", criterion="task_completed")["items"]
    assert (own | {"metric": "task_completed"}, pytest.approx(rate["fail_rate"])) in samples(text, "failure_rate")
    assert (own | {"decision": "rollback"}, 1) in samples(text, "release_decision")
    assert (own, 180) in samples(text, "release_sessions") and len(samples(text, "release_sessions")) == 5
    assert (own, pytest.approx(36)) in samples(text, "release_cost_dollars")
    assert (own | {"kind": "canary_regression", "severity": "critical"}, 1) in samples(text, "open_alerts")


def test_the_prometheus_rules_pass_promtool():
    for command in (["check", "rules", RULES], ["test", "rules", RULES.with_name("rules_test.yaml")]):
        result = subprocess.run([needs("promtool"), *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_a_real_prometheus_scrapes_the_monitor_and_fires_on_a_rollback(serve, tmp_path):
    config = {"deidentify": {"model": "none"}, "topics": {"model": "none"}, "signals": {"task_completed": None}}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    server = serve("--config", tmp_path / "c.yaml")
    app = Remote(server)
    rollout = Rollout(app, minutes_ago=50)
    rollout.serve("1", 0, 40, signals={"task_completed": 0.9})
    rollout.serve("2", 10, 40, signals={"task_completed": 0.3})
    app.post("/api/flush")
    scrape = {"job_name": "tracejury", "static_configs": [{"targets": [server.url.removeprefix("http://")]}]}
    settings = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "scrape_configs": [scrape]}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(settings | {"rule_files": [str(RULES)]}))
    port = free_port()
    options = [f"--config.file={tmp_path / 'p.yaml'}", f"--storage.tsdb.path={tmp_path / 'tsdb'}"]
    prometheus = Part([needs("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"], port, tmp_path / "log")

    def query(expression):
        answer = httpx.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression})
        return answer.is_success and answer.json()["data"]["result"]

    try:
        (firing,) = wait_until(lambda: query('ALERTS{alertstate="firing"}'))
        assert (firing["metric"]["alertname"], firing["metric"]["version"]) == ("TracejuryRollBack", "2")
        assert wait_until(lambda: query('service_metric:tracejury_failure_rate:weighted{metric="task_completed"}'))
    finally:
        prometheus.kill()
    exposed = {family.name for family in text_string_to_metric_families(server.http.get("/metrics").text)}
    assert {
        name.removesuffix("_total").removesuffix("_info")
        for name in re.findall(r"(?<!:)\btracejury_\w+", RULES.read_text())
    } <= {name.removesuffix("_info") for name in exposed}
