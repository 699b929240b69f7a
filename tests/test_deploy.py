"""What can be checked of deploy/ without Docker, Kubernetes or Grafana; and the SQL recipes of the docs."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import httpx
import jsonschema_rs
import kubernetes_validate
import pytest
import yaml
from typer.main import get_command

from deploy.grafana import dashboards
from tests.support import needs
from tests.support.demo import judged_demo
from tests.support.parts import ClickHouse
from tests.support.servers import cli, verdict
from tests.support.traffic import says, user, uses
from tracejury import cli as commands
from tracejury.config.loading import load_config
from tracejury.runtime.roles import Roles
from tracejury.store.sharing import SharedStore

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
AGENT_COST = "SELECT version, sum(input_tokens + 5 * output_tokens) / 1e6 AS spent FROM sessions GROUP BY version"
SECRETS = dict.fromkeys(
    ("HASHING_KEY", "ADMIN_TOKEN", "SEND_TOKEN", "DECIDE_TOKEN", "CLICKHOUSE_PASSWORD", "GRAFANA_STORE_PASSWORD"),
    "s" * 16,
)


def documents(path):
    return list(yaml.safe_load_all((DEPLOY / path).read_text()))


def assert_it_would_start(arguments, config_text, tmp_path, monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "config.yaml").write_text(config_text)
    config = load_config(tmp_path / "config.yaml")
    options = get_command(commands.app).commands[arguments[0]].make_context("serve", arguments[1:]).params
    Roles(frozenset(",".join(options["role"]).split(","))).check(config)
    assert bool(config.access.tokens) == (options["host"] != "127.0.0.1")


def test_compose(tmp_path, monkeypatch):
    command = [needs("docker-compose"), "-f", DEPLOY / "compose/compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, env=os.environ | SECRETS, capture_output=True, check=True).stdout)[
        "services"
    ]
    assert services.keys() == {"kafka", "topics", "clickhouse", "collector", "monitor", "worker", "grafana"}
    for service in services.values():
        assert all(Path(volume["source"]).exists() for volume in service.get("volumes", ()) if volume["type"] == "bind")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    for name in ("monitor", "worker"):
        assert_it_would_start(
            services[name]["command"], (DEPLOY / "compose/tracejury.yaml").read_text(), tmp_path, monkeypatch
        )
    assert ElementTree.parse(DEPLOY / "clickhouse/grafana-user.xml").findtext("profiles/grafana/readonly") == "1"


def test_every_image_is_pinned_and_ours_are_those_that_the_dockerfile_says_to_build():
    built = set(re.findall(r" -t (\S+)", (DEPLOY / "Dockerfile").read_text()))
    used = {image for file in DEPLOY.rglob("*.yaml") for image in re.findall(r"image: (\S+)", file.read_text())}
    assert {image for image in used if image.startswith("tracejury")} == built
    assert {image.partition(":")[2] for image in built} == {importlib.metadata.version("tracejury")}
    assert all(re.search(r":\d", image) for image in used)


@pytest.mark.parametrize("file", ["tracejury.yaml", "sidecar.yaml"])
def test_kubernetes_manifests(file, tmp_path, monkeypatch):
    settings, *rest = documents(f"kubernetes/{file}")
    for manifest in (settings, *rest):
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    for pod in (manifest["spec"]["template"]["spec"] for manifest in rest if manifest["kind"] != "Service"):
        container = pod.get("initContainers", pod["containers"])[0]
        assert container["resources"]["limits"]["memory"] and container["livenessProbe"]
        assert_it_would_start(container["args"], settings["data"]["tracejury.yaml"], tmp_path, monkeypatch)


@pytest.mark.skipif("TRACEJURY_TEST_GO" not in os.environ, reason="opt-in: set TRACEJURY_TEST_GO; it needs Go")
@pytest.mark.parametrize(
    ("file", "module", "definitions"),
    [
        ("argo-rollouts.yaml", "github.com/argoproj/argo-rollouts@v1.8.3", "manifests/crds/*-crd.yaml"),
        ("flagger.yaml", "github.com/fluxcd/flagger@v1.36.1", "artifacts/flagger/crd.yaml"),
    ],
)
def test_rollout_examples_against_their_own_projects_schemas(file, module, definitions, tmp_path):
    fetched = subprocess.run([needs("go"), "mod", "download", "-json", module], capture_output=True, cwd=tmp_path)
    folder = Path(json.loads(fetched.stdout)["Dir"])
    crds = [crd["spec"] for path in folder.glob(definitions) for crd in yaml.safe_load_all(path.read_text()) if crd]
    schemas = {crd["names"]["kind"]: crd["versions"][0]["schema"]["openAPIV3Schema"] for crd in crds}
    for manifest in documents(file):
        jsonschema_rs.validate(schemas[manifest["kind"]], manifest)


def test_argo_reaches_us_from_its_own_namespace_and_takes_over_the_deployments_pods():
    template, rollout = documents("argo-rollouts.yaml")
    (metric,) = template["spec"]["metrics"]
    address = next(item["value"] for item in template["spec"]["args"] if item["name"] == "address")
    assert re.fullmatch(r"http://tracejury\.\w+\.svc:4318", address)
    assert metric["consecutiveErrorLimit"] * 10 > 365 * 86400  # An error is retried after ten seconds.
    assert rollout["spec"]["workloadRef"]["scaleDown"] != "never"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with judged_demo(tmp_path_factory.mktemp("demo")) as server:
        server.data = server.folder / "tracejury-data"
        server.store = SharedStore(server.data)
        yield server


def expand(sql, since, until, interval, service="shop-agent"):
    """As Grafana and its ClickHouse plugin do."""
    sql = sql.replace("${service:sqlstring}", f"'{service}'").replace("${environment:sqlstring}", "'production'")
    sql = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= toDateTime({int(since)}) AND \1 <= toDateTime({int(until)})", sql)
    return re.sub(r"\$__timeInterval\((\w+)\)", rf"toStartOfInterval(toDateTime(\1), INTERVAL {interval} second)", sql)


def test_every_panel_gives_the_values_of_the_api(demo):
    panels = {}
    for name in dashboards.DASHBOARDS:
        text = (DEPLOY / f"grafana/dashboards/{name}.json").read_text()
        assert text == dashboards.render(name), "run deploy/grafana/dashboards.py"
        for panel in json.loads(text)["panels"]:
            # One bucket for all the data, wherever the day ends.
            panels[panel["title"]] = demo.store.rows(
                expand(panel["targets"][0]["rawSql"], time.time() - 86400, time.time() + 60, 10**9)
            )
    for sql, expected in zip(dashboards.VARIABLES.values(), ("shop-agent", "production"), strict=True):
        assert demo.store.value(expand(sql, 0, 0, 1)) == expected

    def series(title):
        return {row["label"]: row["value"] for row in panels.pop(title)}

    rates = [rate for rate in demo.http.get("/api/rates").json()["items"] if rate["scorer"] != "signal"]
    expected = pytest.approx({(rate["criterion"], rate["version"]): rate["fail_rate"] for rate in rates})
    assert {tuple(label.split()[:4:3]): value for label, value in series("Failure rate by version").items()} == expected
    for title in ("Failure rate in this period", "Failure rate by segment"):
        assert {(row["metric"], row["version"]): row["bad_share"] for row in panels.pop(title)} == expected
    # The picks depend on the time of day, so the judged rate is worked out from the very sessions that were picked.
    judged = next(rate for rate in rates if (rate["criterion"], rate["version"]) == ("goal_met", "1.8.0"))
    picks = demo.store.rows("SELECT status, weight FROM verdicts WHERE criterion = 'goal_met' AND version = '1.8.0'")
    failed = sum(pick["weight"] for pick in picks if pick["status"] == "fail")
    assert judged["fail_rate"] == pytest.approx(failed / sum(pick["weight"] for pick in picks))

    release = demo.http.get("/api/releases/shop-agent/1.8.0").json()
    completed = next(item for item in release["metrics"] if item["metric"] == "task_completed")
    bad = pytest.approx(completed["own"]["rate"], abs=0.01)
    assert series("Bad signals by version")["task_completed is bad on 1.8.0 "] == bad
    for title in ("Bad signals in this period", "Bad signals by segment", "Each release against its baseline"):
        assert [
            row.get("bad_share", row.get("rate"))
            for row in panels.pop(title)
            if (row["metric"], row["version"]) == ("task_completed", "1.8.0")
        ] == [bad]
    assert [(row["version"], row["decision"]) for row in panels.pop("Decisions")] == [
        ("1.8.0", "rollback"),
        ("1.7.0", "wait"),
    ]
    assert [row["pass_rate"] for row in panels.pop("Offline scores")] == [0.91, 0.84]
    assert [row["kind"] for row in panels.pop("Open alerts")] == ["offline_online_divergence"]

    stats = demo.http.get("/api/stats").json()
    sessions = series("Sessions by version")
    assert sum(sessions.values()) == series("Sessions stored")["shop-agent"] == stats["sessions"] == 1920
    assert sum(
        share * sessions[version] for version, share in series("Share of sessions picked").items()
    ) == pytest.approx(stats["sessions_picked"])
    assert series("Uniform rate")["1.7.0"] == demo.store.value(
        "SELECT min(base_rate) FROM sessions WHERE version = '1.7.0'"
    )
    spent = {row["version"]: row["spent"] for row in demo.store.rows(AGENT_COST)}
    assert series("Agent cost by version") == pytest.approx(spent)
    assert {row["version"]: row["spent"] for row in panels.pop("Agent tokens by model")} == pytest.approx(spent)
    each = {row["version"]: row["cost"] for row in panels.pop("Agent cost for each session")}
    assert each == pytest.approx({version: spent[version] / sessions[version] for version in spent})
    assert series("Judge tokens") == {"goal_met": 120 * stats["sessions_picked"]}
    assert series("Judge cost") == {"goal_met": pytest.approx(0.2 * stats["sessions_picked"])}
    assert 0 <= series("Longest wait for the judge")["goal_met"] < 300
    assert set(series("Verdicts that are unknown or error").values()) == {0}
    for metric, column in (("latency", "latency"), ("tokens", "input_tokens + output_tokens")):
        exact = demo.store.value(f"SELECT quantileExact(0.9)({column}) FROM sessions WHERE version = '1.7.0'")
        assert series(f"90th percentile of {metric}")["1.7.0"] == pytest.approx(exact, rel=0.1)
    topics = demo.http.get("/api/topics", params={"service": "shop-agent"}).json()["items"]
    assert series("Sessions by topic") == {topic["name"]: topic["sessions"] for topic in topics if topic["sessions"]}
    assert {row["topic_name"] for row in panels.pop("Failures by topic")} <= {topic["name"] for topic in topics}
    assert not panels


def test_every_recipe_gives_rows_and_the_views_agree_with_the_api(demo):
    recipes = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
    results = [demo.store.rows(recipe) for recipe in recipes]
    assert len(results) == 6 and all(results)
    api = pytest.approx(
        {
            (rate["criterion"], rate["version"]): rate["fail_rate"]
            for rate in demo.http.get("/api/rates").json()["items"]
            if rate["scorer"] != "signal"
        }
    )
    assert {(row["criterion"], row["version"]): row["fail_rate"] for row in results[0]} == api
    assert {row["version"]: row["completed"] > 0.8 for row in results[3]} == {"1.7.0": True, "1.8.0": False}


def test_the_sql_command_prints_tables_csv_and_json_and_writes_nothing(demo):
    def run(query, *options):
        return cli("sql", query, "--data", demo.data, *options)

    query = "SELECT count() AS n, '=1+1' AS text, -1 AS number FROM sessions;"
    assert "│ 1920 │" in run(query).stdout
    assert run(query, "--format", "csv").stdout.splitlines() == ["n,text,number", "1920,'=1+1,-1"]
    assert json.loads(run(query, "--json").stdout) == {"n": 1920, "text": "=1+1", "number": -1}
    for wrong, words in (("TRUNCATE TABLE audit", "readonly"), ("SELECT nothing FROM sessions", "nothing")):
        result = run(wrong)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1) and words in result.stderr
    demo.http.post("/api/flush").raise_for_status()


def test_grafanas_user_can_run_every_panel_and_read_no_text(start, scripted, tmp_path, request):
    (tmp_path / "users.d").mkdir()
    shutil.copy(DEPLOY / "clickhouse/grafana-user.xml", tmp_path / "users.d")
    server = ClickHouse(tmp_path, GRAFANA_STORE_PASSWORD="for grafana")
    request.addfinalizer(server.kill)
    scripted.answer = lambda request: verdict("fail", "A giraffe.")
    app = start(
        store=server.config() | {"url": f"{server.url}/tracejury"},
        judge={"base_url": scripted.url, "model": "m"},
        criteria=[
            {"name": "fine", "judge": {"rubric": "It is fine."}},
            {"name": "e", "rule": "tool_error", "priority": "P0"},
        ],
        sampling={"rate": 1},
    )
    for number in range(60):
        prompt = {"role": "system", "content": f"Speak of the giraffe. Be {['kind', 'a curt giraffe'][number % 2]}."}
        work = uses("look", "Error: giraffe" if number % 2 else "giraffe", what="giraffe")
        options = {"start": app.now - 7200 + number * 60, "root": {"user.id": f"user-{number}"}}
        app.converse(f"s{number}", [prompt, user("giraffe"), *work, says("giraffe")], str(number % 2), **options)
    app.post("/api/signals", {"service": "shop", "session_id": "s1", "name": "n", "value": 1, "comment": "giraffe"})
    app.flush()
    app.post("/api/cases", {"session_id": "s1", "criterion": "e"})

    def as_grafana(sql):
        settings = {"database": "tracejury", "max_execution_time": 60}
        return httpx.post(server.url, params=settings, content=sql, auth=("grafana", "for grafana"))

    panels = [panel for name in dashboards.DASHBOARDS for panel in json.loads(dashboards.render(name))["panels"]]
    queries = [*dashboards.VARIABLES.values(), *(panel["targets"][0]["rawSql"] for panel in panels)]
    answers = [as_grafana(expand(sql, 0, 2**31, 3600, "shop")) for sql in queries]
    assert [answer.text for answer in answers if not answer.is_success or "giraffe" in answer.text] == []
    assert not as_grafana("TRUNCATE TABLE minute_rows").is_success

    def places_of_the_text(read):
        return {name for name, content in read.items() if "giraffe" in content}

    everything = {name: repr(app.store.rows(f"SELECT * FROM {name}")) for name in app.store.column("SHOW TABLES")}
    assert places_of_the_text(everything) >= {
        "transcript_rows",
        "judgement_rows",
        "case_rows",
        "signal_rows",
        "verdicts",
    }
    allowed = {name: as_grafana(f"SELECT * FROM {name}").text for name in everything}
    assert places_of_the_text(allowed) == set() and "shop" in allowed["releases"] and "shop" in allowed["alerts"]
