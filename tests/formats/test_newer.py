"""A worker that meets what a later release wrote stops, says so, and lets go of nothing."""

import json
import time

import pytest
from kafka import KafkaProducer

from ingest.formats.turns import AddressedTurn, dump_turns
from ingest.log import RecordKind
from ingest.log.embedded import EmbeddedLog
from tests.support.servers import wait_until
from tests.support.traffic import GOOD, TWO_TURNS, session_of, turns

SIGNAL = {"service": "shop", "session_id": "s", "name": "thumbs", "value": 0}
NEWER_RECORDS = {
    "a new kind": (99, b"anything"),
    "a new field": (RecordKind.SIGNALS, json.dumps([SIGNAL | {"weight": 2}]).encode()),
    "a new version": (RecordKind.TURNS, b'{"format": 99}'),
}


def assert_stopped(app):
    response = app.http.post("/api/flush")
    assert response.status_code == 503 and "a newer tracejury wrote it" in response.text


@pytest.mark.parametrize("name", NEWER_RECORDS)
def test_a_newer_record_stays_in_the_log_with_all_behind_it(start, name):
    app = start()
    kind, payload = NEWER_RECORDS[name]
    app.service.log.append(kind, payload)
    app.converse("behind", GOOD)
    for _ in range(2):
        assert_stopped(app)
        assert (app.get("/api/stats")["sessions"], app.service.pipeline.tally["unreadable_records"]) == (0, 0)
        kept = b"".join(file.read_bytes() for file in (app.folder / "log").iterdir())
        assert payload in kept and b"behind" in kept
        app.restart()


def test_a_turn_with_a_new_field_is_not_committed_on_kafka(start, broker):
    kafka = broker.config(partitions=1)
    app = start(log={"kafka": kafka})
    app.service.log.check()
    (turn,) = session_of(GOOD).turns
    stored = json.loads(dump_turns([AddressedTurn("shop", "production", "s", turn)]))
    stored["turns"][0][3]["operations"][0]["from_the_future"] = 1
    producer = KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])
    producer.send(f"{kafka['prefix']}.turns", json.dumps(stored).encode(), headers=[("kind", b"\x06")]).get()
    producer.close()
    for _ in range(2):  # The second worker meets it too, so the first has not moved past it.
        assert_stopped(app)
        app.restart()


@pytest.mark.parametrize(("table", "column"), [("session_rows", "ledger"), ("transcript_rows", "steps")])
def test_a_late_turn_never_overwrites_a_newer_row(start, table, column):
    app = start(sampling={"rate": 1})
    first, second = turns("s", TWO_TURNS, start=app.now - 60)
    app.send(first)
    app.flush()
    app.store.command(
        f"""ALTER TABLE {table} UPDATE {column} = '{{"format": 99}}' WHERE 1 SETTINGS mutations_sync = 2"""
    )
    app.send(second)
    assert_stopped(app)
    assert app.store.column("SELECT revision FROM session_rows") == [1]


def test_a_running_service_says_why_it_has_stopped(serve, tmp_path):
    (tmp_path / "data").mkdir()
    log = EmbeddedLog(tmp_path / "data" / "log", 10**6, time.time)
    log.append(99, b"anything")
    log.close()
    (tmp_path / "config.yaml").write_text("deidentify: {model: none}")
    server = serve("--config", tmp_path / "config.yaml")
    wait_until(lambda: server.http.get("/readyz").status_code == 503)
    assert "a newer tracejury wrote it" in server.http.get("/readyz").text
    wait_until(lambda: "The pipeline has stopped at log file 000000000001.log" in "".join(server.output))
