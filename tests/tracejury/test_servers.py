"""What a ClickHouse server, a Kafka broker and a Collector need of us."""

import json
import shutil
from types import SimpleNamespace

import pytest
from kafka import KafkaProducer, TopicPartition
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from ingest.log.kafka_connection import admin_client
from tests.support.rollouts import HASTY, P0
from tests.support.servers import cli, cli_process, wait_until
from tests.support.traffic import GOOD, conversation, request
from tracejury.judging import export
from tracejury.store import connection
from tracejury.store.migrating import migrate
from tracejury.store.objects import prune_objects
from tracejury.store.server import settings_for
from tracejury.store.sessions import find_sessions

ONE_RULE = [{"name": "answers", "rule": "empty_reply"}]


def test_with_our_settings_writing_a_b_a_reads_back_a(engine):
    _, store = engine
    known = {row["name"]: row["value"] for row in store.rows("SELECT name, value FROM system.settings")}
    ours = ", ".join(f"{name} = {value!r}" for name, value in settings_for(known, is_a_cluster=False).items())
    read = []
    for settings in ("async_insert = 0", ours):
        # A table that is not replicated deduplicates in the same way once it has a window.
        table = "t (k Int8, v String) ENGINE = ReplacingMergeTree ORDER BY k"
        store.command(f"CREATE OR REPLACE TABLE {table} SETTINGS non_replicated_deduplication_window = 100")
        for value in "ABA":
            store.command(f"INSERT INTO t SETTINGS {settings} VALUES (1, '{value}')")
        read.append(store.value("SELECT v FROM t FINAL"))
    store.command("DROP TABLE t")
    assert read == ["B", "A"]
    everything = settings_for(known | {"cloud_mode": "1"}, is_a_cluster=True)
    assert everything["select_sequential_consistency"] == 1 and "distributed_ddl_output_mode" in everything
    assert store.value(f"SELECT 1 SETTINGS {', '.join(f'{name} = {value!r}' for name, value in everything.items())}")
    assert settings_for({"async_insert": "0"}, is_a_cluster=True) == {"async_insert": 0}


def test_a_start_on_a_store_that_is_up_to_date_changes_no_table_and_so_waits_for_no_replica(start, monkeypatch):
    app = start()
    monkeypatch.setattr(app.store, "command", pytest.fail)
    migrate(app.store, replicated=True)


def test_the_embedded_store_is_copied_to_a_server_whole_and_only_once(serve, start, clickhouse, tmp_path):
    (tmp_path / "old.yaml").write_text("deidentify: {model: none}")
    old = serve("--config", tmp_path / "old.yaml")
    old.export(request([item for number in range(30) for item in conversation(f"s{number}", GOOD)]))
    old.http.post("/api/signals", json={"service": "shop", "session_id": "s1", "name": "thumbs", "value": 0})
    old.http.post("/api/flush")
    paths = ("/api/stats", "/api/sessions/s1", "/api/releases?service=shop")
    before = [old.http.get(path).json() for path in paths]
    audited = old.http.get("/api/audit").json()
    (tmp_path / "new.yaml").write_text(json.dumps({"deidentify": {"model": "none"}, "store": clickhouse.config()}))
    command = ("copy-store", "--config", tmp_path / "new.yaml", "--data", tmp_path / "data")
    assert "is locked" in cli(*command).stderr
    old.kill()
    shutil.copytree(tmp_path / "data", tmp_path / "backup", symlinks=True, ignore=shutil.ignore_patterns("*.sock"))
    for folder in ("backup", "data"):  # The second is as a run that follows an interrupted one.
        copied = cli_process(*command[:-1], tmp_path / folder)
        assert copied.returncode == 0 and "rows are moved" in copied.stdout, copied.stderr
    assert not (tmp_path / "data/clickhouse").exists()
    new = serve("--config", tmp_path / "new.yaml")
    assert new.http.get("/api/audit").json() == audited and audited["items"]
    assert [new.http.get(path).json() for path in paths] == before


@pytest.mark.parametrize("more_come", [False, True])
def test_records_that_left_a_collectors_topic_unread_are_counted(start, broker, more_come):
    kafka = broker.config()
    topic = f"{kafka['prefix']}.collected"
    producer = KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])

    def produce(name):
        producer.send(topic, request(conversation(name, GOOD)).SerializeToString(), partition=0).get(30)

    produce("read")
    app = start(log={"kafka": kafka | {"collector_topics": {"traces": [topic]}}})
    app.flush()
    app.restart()
    for number in range(3):
        produce(f"lost {number}")
    admin = admin_client(app.service.config.log.kafka)
    admin.delete_records({TopicPartition(topic, 0): 4})
    if more_come:
        produce("later")
    wait_until(lambda: app.wait(1) or app.service.log.lost, patience=60)
    app.flush()
    assert (app.service.log.lost, app.get("/api/stats")["sessions"]) == (3, 1 + more_come)
    producer.close()
    admin.close()


def exported_services(server, status=200):
    found = []
    for received in server.requests:
        if server.answer(received)[0] == status:
            for group in ExportLogsServiceRequest.FromString(received.body).resource_logs:
                found += [group.resource.attributes[0].value.string_value] * len(group.scope_logs[0].log_records)
    return sorted(found)


def test_the_export_skips_only_what_is_refused_for_good_and_no_row_at_a_batchs_end(start, scripted, monkeypatch):
    monkeypatch.setattr(export, "_BATCH", 3)
    scripted.answer = lambda received: (400 if b"refused" in received.body else 200, "")
    app = start(criteria=ONE_RULE, export_verdicts={"endpoint": scripted.url})
    services = ["a", "b", "c", "d", "e", "refused"]
    for service in services:  # Their verdicts have the same place in the order.
        app.send(conversation(service, GOOD, root={"gen_ai.conversation.id": "same"}), service=service)
    app.flush()
    assert not app.service.exporter.step()  # An earlier insert may still be under way.
    exporter = export.Exporter(app.service.config.export_verdicts, app.store, settled=0)
    while exporter.step():
        pass
    assert (exported_services(scripted), exporter.refused) == (services[:-1], 1)


def test_an_endpoint_that_takes_only_small_requests_gets_every_verdict(start, scripted, monkeypatch):
    monkeypatch.setattr(export, "_MAX_REQUESTS", 8)
    scripted.answer = lambda received: (413 if received.body.count(b"gen_ai.evaluation.name") > 2 else 200, "")
    app = start(criteria=ONE_RULE, export_verdicts={"endpoint": scripted.url})
    app.send([span for number in range(30) for span in conversation(str(number), GOOD)])
    app.flush()
    exporter = export.Exporter(app.service.config.export_verdicts, app.store, settled=0)
    while exporter.step():
        pass
    assert (len(exported_services(scripted)), exporter.refused) == (30, 0)


def test_an_insert_that_took_so_long_that_readers_passed_its_stamp_is_made_again(start, monkeypatch):
    app = start()
    app.converse("s", GOOD)
    app.flush()
    (row,) = find_sessions(app.store, [app.session("s")["id"]])
    inserts = []
    monkeypatch.setattr(app.store, "use", inserts.append)
    monkeypatch.setattr(app.store, "now", lambda: app.now)
    times = iter([0, 40, 40, 41])
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: next(times)))
    app.store.insert("session_rows", [row])
    assert len(inserts) == 2


def test_documents_go_once_nothing_needs_them(start, scripted):
    app = start(criteria=P0, alerts={"webhooks": [{"url": scripted.url}]})
    app.converse("s", HASTY)
    app.flush()
    app.post("/api/silences", {"duration": "1h", "service": "other"})

    def kinds_after(days):
        app.now += days * 86400
        prune_objects(app.store, app.now, app.service.config.retention.numbers)
        return set(app.store.column("SELECT kind FROM record_rows")) - {"RollupMark"}

    about_the_release = {"HashingKey", "Release", "Predictions", "Incident"}
    assert kinds_after(0) == about_the_release | {"Delivery", "Silence"}
    assert kinds_after(30) == about_the_release | {"Delivery"}  # Its alert is still open.
    for _ in range(2):
        app.now += 4000
        app.flush()
    assert kinds_after(30) == about_the_release
    app.store.command("TRUNCATE TABLE minute_rows")  # These have a time to live.
    assert kinds_after(400) == {"HashingKey"}
