"""Each fault must leave the same sessions, counts and rule verdicts as an undisturbed run."""

import contextlib
import itertools
import json
import os
import resource
import signal
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from clickhouse_connect.driver.exceptions import OperationalError
from kafka import KafkaProducer
from prometheus_client.parser import text_string_to_metric_families

from tests.support import CAPTURES
from tests.support.harness import counts
from tests.support.parts import ClickHouse, Part, Proxy, build_collector
from tests.support.rollouts import CAREFUL, HASTY, P0
from tests.support.servers import cli, cli_process, free_port, verdict, wait_until
from tests.support.traffic import GOOD, TOOL_FAILS, conversation, request, says, turns, user
from tracejury.config import Config
from tracejury.runtime.stored import open_store
from tracejury.store.migrating import as_replicated
from tracejury.store.server import create_database
from tracejury.worker import batch

KEY = "a key that all of them share"
BASE = {
    "deidentify": {"model": "none", "key": KEY},
    "sampling": {"rate": 1},
    "criteria": [{"name": name, "rule": name} for name in ("tool_error", "empty_reply")] + [P0[0] | {"priority": "P1"}],
}
SCRIPTS = [GOOD + CAREFUL + TOOL_FAILS, HASTY + GOOD + GOOD, [*GOOD, user("Hello?"), says(""), *HASTY]]
SESSIONS = [turns(f"s{number}", SCRIPTS[number % 3]) for number in range(60)]
# Turn by turn, so that every session is open until the end. A root, with the session's id, comes after its children.
REQUESTS = [
    request([span for session in SESSIONS[first : first + 10] for span in session[turn][part]])
    for turn in range(3)
    for first in range(0, 60, 10)
    for part in (slice(-1), slice(-1, None))
]
STORED = """SELECT id, turns, model_calls, tool_calls, input_tokens, picked, arrayMap(r -> (r.criterion, r.status),
    rules) AS verdicts,
    arrayMap(step -> JSONExtractString(step, 'text'), JSONExtractArrayRaw(steps)) AS texts
    FROM sessions LEFT JOIN (SELECT session_id AS id, steps FROM transcript_rows FINAL) AS t USING id ORDER BY id"""


@pytest.fixture
def undisturbed(start):
    app = start(**BASE)
    for item in REQUESTS:
        app.export(item)
    app.flush()
    rows = app.store.rows(STORED)
    assert len(rows) == 60 and {row["turns"] for row in rows} == {3}
    return rows


class Cluster:
    def __init__(self, serve, folder, config):
        self._serve = serve
        self.folder = folder
        self.config = BASE | config
        self._count = 0

    def run(self, *arguments, python=sys.executable, **changes):
        self._count += 1
        path = self.folder / f"{self._count}.yaml"
        path.write_text(yaml.safe_dump(self.config | changes))
        return self._serve("--config", path, *arguments, python=python)

    def stored(self, sql=STORED):
        with open_store(Config.model_validate(self.config), self.folder / "data") as store:
            return store.rows(sql)


@pytest.fixture
def cluster(serve, tmp_path, broker, clickhouse):
    return Cluster(serve, tmp_path, {"log": {"kafka": broker.config()}, "store": clickhouse.config()})


def send(server, requests):
    """As an exporter does: again, until it is acknowledged."""
    for item in requests:
        wait_until(lambda item=item: server.export(item).status_code == 200)


def flush(server):
    wait_until(lambda: server.http.post("/api/flush", timeout=200).is_success)


def metric(server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == f"tracejury_{name}")


@pytest.mark.parametrize("part", ["log", "store"])
def test_either_part_by_itself_gives_what_the_embedded_ones_give(start, undisturbed, request, part):
    setting = (
        {"kafka": request.getfixturevalue("broker").config()}
        if part == "log"
        else request.getfixturevalue("clickhouse").config()
    )
    app = start(**BASE, **{part: setting})
    for item in REQUESTS + REQUESTS[:9]:
        assert app.export(item).status_code == 200
    app.post("/api/signals", {"service": "shop", "session_id": "s1", "name": "thumbs", "value": 0})
    app.flush()
    assert app.store.rows(STORED) == undisturbed
    assert (
        app.session("s1")["signals"]["thumbs"]["value"] == 0 and "no second version" in app.release("1.0")["reasons"][0]
    )
    assert app.post("/api/forget", {"session": "s1"})["sessions"] == 1


def test_log_records_and_a_span_larger_than_a_record_pass_through_kafka(start, broker):
    for capture in ("otel-genai-openai-event", "pydantic-ai"):
        app = start(**BASE, log={"kafka": broker.config()})
        app.replay(CAPTURES / capture)
        long = " ".join(f"word{number * 7919 % 100_003}" for number in range(150_000))
        app.converse("large", [user("Tell me all."), says(long)])
        app.flush()
        assert counts(app.session("conv-1001")) == (2, 4, 2, 720, 74)
        assert app.session("large")["messages"][1]["content"].startswith(long[:900_000])  # The rest is over the budget.


def test_a_worker_killed_in_the_middle_of_its_batches(cluster, undisturbed):
    cluster.config["sessions"] = {"idle": "1s"}
    receiver = cluster.run("--role", "receiver")
    worker = cluster.run("--role", "worker")
    send(receiver, REQUESTS[:20])
    wait_until(lambda: metric(worker, "sessions_total"))
    send(receiver, REQUESTS[20:29])
    worker.kill()
    send(receiver, REQUESTS[25:])
    cluster.run("--role", "worker")
    flush(receiver)
    assert cluster.stored() == undisturbed


def test_a_worker_joins_and_one_leaves_on_sigterm_while_sessions_are_open(cluster, undisturbed):
    receiver = cluster.run("--role", "receiver")
    first = cluster.run("--role", "worker")
    send(receiver, REQUESTS[:13])
    wait_until(lambda: metric(first, "open_sessions") == 60)
    second = cluster.run("--role", "worker")
    wait_until(lambda: 0 < metric(second, "open_sessions") == 60 - metric(first, "open_sessions") < 60)
    send(receiver, REQUESTS[13:25])
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait(30) == 0
    send(receiver, REQUESTS[25:])
    flush(receiver)
    assert cluster.stored() == undisturbed
    assert all(json.loads(line)["level"] == "info" for line in first.output)


def test_two_workers_share_a_quota(cluster):
    cluster.config["sampling"] = {"rate": 1e-9, "quota": 12}
    cluster.config["log"]["kafka"]["partitions"] = 3
    workers = [cluster.run("--role", "receiver,worker") for _ in range(2)]
    send(workers[0], [request([span for number in range(60) for span in conversation(f"s{number}", GOOD)])])
    wait_until(lambda: 0 < metric(workers[1], "open_sessions") == 60 - metric(workers[0], "open_sessions") < 60)
    flush(workers[0])
    picks = [round(metric(worker, "pick_rate") * metric(worker, "sessions_total")) for worker in workers]
    # Their parts are 4 and 8. The later one takes fewer if it finds the other's picks in the store.
    assert sorted(picks) in ([4, 8], [2, 8], [4, 6])


def test_the_broker_restarted(cluster, broker, undisturbed):
    server = cluster.run()
    send(server, REQUESTS[:15])
    broker.kill()
    try:
        refusal = server.export(REQUESTS[15])
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "5")
    finally:
        broker.start()
    send(server, REQUESTS[15:])
    flush(server)
    assert cluster.stored() == undisturbed and metric(server, "rejects_total") >= 1


@pytest.mark.parametrize("fails", ["the server", "the proxy"])
def test_clickhouse_over_tls_is_down_for_a_minute(start, tmp_path, certificate, undisturbed, fails):
    server = ClickHouse(tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        proxy = stack.enter_context(Proxy(server.port, certificate))
        app = start(**BASE, store=server.config(proxy.url) | {"ca_file": certificate[0]}, sessions={"idle": "5s"})
        for item in REQUESTS[:12]:
            app.export(item)
        app.wait(6)
        proxy.is_down = fails == "the proxy"
        if not proxy.is_down:
            server.kill()
        for item in REQUESTS[12:]:
            assert app.export(item).status_code == 200
            with contextlib.suppress(OperationalError):
                app.wait(6)
        # It has read no further than the batch that it cannot store.
        assert app.service.pipeline.tally["spans"] < sum(len(turn) for session in SESSIONS for turn in session) / 2
        assert app.release("1.0")["reasons"] == ["The store cannot be reached."]
        assert app.http.get("/api/stats").status_code == 503
        app.restart()
        if not proxy.is_down:
            server.start()
        proxy.is_down = False
        app.flush()
        assert app.store.rows(STORED) == undisturbed


def test_the_judge_is_down_and_then_two_shards_catch_up(cluster, scripted, undisturbed):
    cluster.config["judge"] = {"base_url": scripted.url, "model": "m"}
    cluster.config["criteria"] = [*BASE["criteria"], {"name": "goal_met", "judge": "goal_met"}]
    scripted.answer = lambda request: (503, "down")
    server = cluster.run("--role", "receiver,worker")
    judge = cluster.run("--role", "judge", "--shard", "0/2")
    send(server, REQUESTS)
    flush(cluster.run("--role", "receiver"))
    wait_until(lambda: scripted.requests)
    assert cluster.stored() == undisturbed and metric(judge, "judge_backlog") == 60
    scripted.answer = lambda request: verdict("pass")
    other = cluster.run("--role", "judge", "--shard", "1/2")
    wait_until(lambda: server.http.get("/api/stats").json()["judge_pending"] == 0)
    tokens = [metric(shard, "judge_tokens_total") for shard in (judge, other)]
    assert sum(tokens) == 60 * 120 and min(tokens) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's files")
def test_the_disk_is_full_and_later_sigterm_comes(serve, tmp_path, undisturbed):
    """A limit on the size of files makes every write fail, in the log and in the engine, as a full disk would."""
    alone = Cluster(serve, tmp_path, {})
    server = alone.run(sessions={"idle": "1s"})
    send(server, REQUESTS[:12])
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert server.export(REQUESTS[12]).status_code == 503
    wait_until(lambda: "pipeline" in server.http.get("/readyz").json())
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    send(server, REQUESTS[12:27])
    wait_until(lambda: metric(server, "sessions_total") == 60)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(30) == 0
    server = alone.run()
    send(server, REQUESTS[27:])
    flush(server)
    assert alone.stored() == undisturbed


def test_a_collectors_topics_however_keyed_and_records_that_cannot_be_read(start, broker, undisturbed):
    kafka = broker.config()
    theirs = f"{kafka['prefix']}.otlp"
    producer = KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])
    for number, item in enumerate(REQUESTS):
        producer.send(theirs, item.SerializeToString(), key=b"%d" % number)
    producer.send(theirs, b"not OTLP: ann@example.com").get()
    app = start(**BASE, log={"kafka": kafka | {"collector_topics": {"traces": theirs}}})
    app.service.log.check()
    for topic, headers in ((".spans", [("kind", b"\x01")]), (".turns", [("kind", b"\x06")]), (".turns", [])):
        producer.send(kafka["prefix"] + topic, b"\xff broken", headers=headers).get()
    producer.close()
    app.flush()
    assert (app.store.rows(STORED), app.service.pipeline.tally["unreadable_records"]) == (undisturbed, 4)


def test_a_piece_of_a_trace_stored_by_two_workers_at_once_ends_as_one_session(start, broker, monkeypatch):
    app = start(**BASE, log={"kafka": broker.config()})
    spans = conversation("s", GOOD)
    app.send(spans[:1])
    app.flush()
    # As if the other worker's insert had not been visible at the first lookup.
    lookups = itertools.chain([lambda *given, **options: []], itertools.repeat(batch.find_sessions))
    monkeypatch.setattr(batch, "find_sessions", lambda *given, **options: next(lookups)(*given, **options))
    app.send(spans[1:])
    app.flush()
    assert (app.get("/api/stats")["sessions"], counts(app.session("s"))) == (1, (1, 2, 1, 200, 20))


def test_a_second_monitor_sends_the_same_ids(start, scripted):
    for _ in range(2):  # neither sees what the other has stored, which is the worst case
        app = start(criteria=P0, alerts={"webhooks": [{"url": scripted.url}]})
        app.converse("s", HASTY)
        app.flush()
    first, second = (request.headers["webhook-id"] for request in scripted.requests)
    assert first == second


def test_start_up_says_what_is_wrong_in_one_line(cluster, clickhouse, tmp_path):
    cluster.run("--role", "monitor")
    cases = [
        ({"deidentify": {"key": "another key entirely"}}, "worker", "another hashing key"),
        ({"deidentify": {}}, "worker", "set deidentify.key"),
        ({"store": cluster.config["store"] | {"password": "wrong"}}, "worker", "Authentication failed"),
        ({"log": {}}, "receiver", "need Kafka"),
        ({"store": {}}, "judge", "set store.url"),
    ]
    for changes, role, words in cases:
        (tmp_path / "wrong.yaml").write_text(yaml.safe_dump(cluster.config | changes))
        result = cli_process("serve", "--config", "wrong.yaml", "--role", role, "--port", 0, cwd=tmp_path)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1) and words in result.stderr, result.stderr


def test_a_sidecar_loads_no_engine_and_no_model(cluster):
    """TRACEJURY_TEST_SIDECAR may name a Python that has only what deploy/install-sidecar.sh installs."""
    python = os.environ.get("TRACEJURY_TEST_SIDECAR", sys.executable)
    for_others = {"judge": {"api_key": "${UNSET}"}, "criteria": [{"name": "it", "rule": {"each_call": "true"}}]}
    receiver = cluster.run("--role", "receiver", "--grpc-port", free_port(), python=python, deidentify={}, **for_others)
    send(receiver, REQUESTS[:1])
    thumbs = {"service": "shop", "session_id": "s1", "name": "thumbs", "value": 0}
    assert receiver.http.post("/api/signals", json=thumbs).is_success
    assert receiver.http.post("/v1/traces", json={"resourceSpans": []}).is_success
    loaded = Path(f"/proc/{receiver.process.pid}/maps").read_text()
    assert not [name for name in ("chdb", "onnx", "numpy", "scipy", "pyarrow") if name in loaded]
    assert [receiver.http.get(path).status_code for path in ("/readyz", "/metrics", "/api/stats")] == [200, 200, 404]


def test_the_statements_for_a_cluster_parse(engine):
    """No Keeper runs here, so that is all that is checked."""
    migration = (Path(__file__).parents[2] / "tracejury/store/schema.sql").read_text()
    tables = [as_replicated(statement) for statement in migration.split(";\n") if "CREATE TABLE" in statement]
    for statement in (*tables, create_database("it's", "main")):
        assert "ENGINE = Replicated" in engine[1].value("SELECT formatQuery({text:String})", text=statement)


@pytest.mark.skipif("TRACEJURY_TEST_GO" not in os.environ, reason="opt-in: set TRACEJURY_TEST_GO; it needs Go")
def test_the_shipped_collector_config(start, broker, tmp_path, undisturbed):
    kafka = broker.config()
    port = free_port()
    environment = {"KAFKA_BROKER": kafka["bootstrap_servers"][0], "LISTEN_HOST": "127.0.0.1"}
    ports = {name: {"endpoint": f"127.0.0.1:{number}"} for name, number in (("http", port), ("grpc", free_port()))}
    here = {"receivers": {"otlp": {"protocols": ports}}, "service": {"telemetry": {"metrics": {"level": "none"}}}}
    (tmp_path / "here.yaml").write_text(yaml.safe_dump(here))
    configs = ["--config", Path(__file__).parents[2] / "deploy/collector.yaml", "--config", tmp_path / "here.yaml"]
    collector = Part([build_collector(), *configs], port, tmp_path / "collector.log", **environment)
    try:
        for item in REQUESTS:
            headers = {"content-type": "application/x-protobuf"}
            httpx.post(
                f"http://127.0.0.1:{port}/v1/traces", content=item.SerializeToString(), headers=headers, timeout=60
            ).raise_for_status()
        assert cli("send", CAPTURES / "otel-genai-openai-event", "--url", f"http://127.0.0.1:{port}").returncode == 0
    finally:
        collector.kill()
    topics = yaml.safe_load((Path(__file__).parents[2] / "deploy/compose/tracejury.yaml").read_text())["log"]["kafka"][
        "collector_topics"
    ]
    app = start(**BASE, log={"kafka": kafka | {"collector_topics": topics}})
    app.flush()
    capture = app.session("conv-1001")
    assert [row for row in app.store.rows(STORED) if row["id"] != capture["id"]] == undisturbed
    assert counts(capture) == (2, 4, 2, 720, 74) and capture["messages"][-1]["content"]
