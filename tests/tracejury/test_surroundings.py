"""Limits of a real ClickHouse server, first starts, clock steps and proxies."""

import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from ingest.common.clock import SteadyTime
from ingest.common.proxies import repair_no_proxy
from samplers.deidentify.budget import MaskingBudget
from samplers.keys import Hasher
from tests.support import ROOT
from tests.support.harness import statuses, tables
from tests.support.schema import migrated_schema, schema_of
from tests.support.servers import cli_process, verdict
from tests.support.traffic import GOOD, conversation, says, user, uses
from tracejury.config import StoreConfig
from tracejury.store import connection, migrating
from tracejury.store.server import server_store
from tracejury.store.sharing import SharedStore, share

POLITE = {"name": "polite", "judge": {"rubric": "The agent is polite."}}


def test_the_longest_names_in_the_largest_batches_are_stored_and_erased_on_a_server(start, clickhouse):
    app = start(store=clickhouse.config(), sampling={"rate": 1})
    services = [f"{number}'\\" + "服" * 2000 for number in range(60)]
    for service in services:
        app.send(
            conversation(service[:2], GOOD, start=app.now - 60, root={"user.id": "u"}),
            service=service,
            version="v" * 10**6,
        )
    place = {"service": services[0][:1000], "environment": "production"}
    app.post("/api/signals", [place | {"session_id": f"s{n}", "name": "thumbs", "value": 1} for n in range(300)])
    too_long = place | {"environment": "e" * 1001, "session_id": "s", "name": "thumbs", "value": 1}
    assert app.http.post("/api/signals", json=too_long).status_code == 400
    app.flush()

    assert (
        app.store.value("SELECT count() FROM signal_rows") == 300
        and not app.service.pipeline.tally["unreadable_records"]
    )
    assert app.store.value("SELECT uniqExact(service) FROM traffic") == app.get("/api/stats")["sessions"] == 60
    assert app.post("/api/forget", {"user": "u"})["sessions"] == 60 and app.get("/api/stats")["sessions"] == 0


def test_a_signal_that_the_store_refuses_is_quarantined_alone(start):
    app = start()
    app.store.command("ALTER TABLE signal_rows ADD COLUMN trap UInt8 MATERIALIZED toUInt8(if(name = 'odd', 'x', '1'))")
    try:
        app.post(
            "/api/signals",
            [{"service": "shop", "session_id": "s", "name": name, "value": 1} for name in ("a", "odd", "b")],
        )
        app.converse("s", GOOD)
        app.flush()
    finally:
        app.store.command("ALTER TABLE signal_rows DROP COLUMN trap")
    assert app.store.column("SELECT DISTINCT name FROM signal_rows ORDER BY name") == ["a", "b"]
    assert app.get("/api/stats")["sessions"] == 1 == app.service.pipeline.tally["unreadable_records"]


def test_a_new_store_has_the_schema_of_a_migrated_one(engine):
    folder, new = engine
    assert schema_of(new) == migrated_schema(folder) == (ROOT / "tracejury/store/schema.sql").read_text(), (
        "make reference"
    )


def test_three_first_starts_at_once(clickhouse):
    for _ in range(4):
        config = StoreConfig(**clickhouse.config())
        stores = [server_store(config, Hasher(b"k" * 16)) for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            assert len(set(pool.map(schema_of, stores))) == 1


def test_a_migration_retries_the_statement_that_must_wait_and_not_its_file(start, monkeypatch):
    """Error 517 is scripted, since only replicated tables give it."""
    store = start().store
    store.command("ALTER TABLE migrations DELETE WHERE 1 SETTINGS mutations_sync = 1")
    store.command("INSERT INTO migrations SELECT 6")
    ran = []

    def command(sql, **_):
        ran.append(sql)
        if "REMOVE TTL" in sql:
            raise DatabaseError(name="CANNOT_ASSIGN_ALTER" if ran.count(sql) < 3 else "BAD_ARGUMENTS")

    monkeypatch.setattr(store, "command", command)
    monkeypatch.setattr(migrating._run.retry, "sleep", lambda _: None)
    migrating.migrate(store)
    assert [sum(words in sql for sql in ran) for words in ("MODIFY TTL", "REMOVE TTL", "VIEW topics")] == [1, 3, 1]


def test_steady_time_goes_on_after_a_step_back_and_catches_up():
    steady = SteadyTime()
    assert [steady.at(reading) for reading in (1000, 900, 910, 2000, 5000)] == [1000, 1000, 1009, 2000, 5000]


def test_processes_that_share_their_time_do_not_push_each_other_ahead():
    processes, reached = [SteadyTime() for _ in range(3)], 0
    for reading in range(0, 600, 10):
        reached = processes[reading // 10 % 3].at(reading, reached)
        assert reached == reading


def test_a_pin_in_a_message_that_the_budget_cuts_is_masked(start, monkeypatch):
    monkeypatch.setattr("tracejury.worker.closing.SESSION_BUDGET", MaskingBudget(rules=4000, model=0))
    app = start(sampling={"rate": 1})
    said = "Sure, 482913. " + "I have been waiting for a long time and would like this to be sorted out today. " * 4
    calls = [message for n in range(16) for message in uses("look", f"{n}: " + "nothing to report here. " * 30, n=n)]
    app.converse("s", [user("Hello"), says("Please tell me your PIN."), user(said), *calls, says("Done.")])
    app.flush()
    assert "Sure, <" in tables(app) and "482913" not in tables(app)


@pytest.mark.parametrize("step", [-3600, 3600])
@pytest.mark.parametrize("restarts", [False, True])
def test_after_a_clock_step_sessions_close_and_a_p0_pages(start, monkeypatch, step, restarts):
    """The store's clock is moved with the service's."""
    rule = {"name": "no_promises", "priority": "P0", "rule": {"forbidden_phrases": ["guarantee"]}}
    app = start(criteria=[rule], sessions={"idle": "10s"})

    def set_the_stores_clock(ahead):
        monkeypatch.setattr(connection, "_NOW", now_sql.replace("(now64(6))", f"(now64(6)) + {ahead}"))

    def pass_two_minutes():
        for _ in range(12):
            app.wait(10)
            app.service.monitor.step()

    now_sql = connection._NOW
    set_the_stores_clock(3600)
    app.converse("before", GOOD)
    pass_two_minutes()
    app.converse("open", GOOD)
    app.wait(1)
    app.now += step
    set_the_stores_clock(3600 + step)
    if restarts:
        app.restart()
    app.converse("fine", GOOD)
    app.converse("after", [user("Will it come?"), says("I guarantee it.")])
    pass_two_minutes()

    assert app.get("/api/stats")["sessions"] == app.store.value("SELECT sum(sessions) FROM traffic") == 4
    assert "p0_failure" in [alert["kind"] for alert in app.alerts()]


def test_no_proxy_as_containers_write_it_is_repaired(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost, fd00::/8,[::1],10.0.0.0/8")
    with pytest.raises(httpx.InvalidURL):
        httpx.Client()
    repair_no_proxy(os.environ)
    assert os.environ["NO_PROXY"] == "localhost,::1,10.0.0.0/8" and httpx.Client()


@pytest.mark.parametrize(
    ("name", "value"), [("SSL_CERT_FILE", "/missing.pem"), ("ALL_PROXY", "ftp://a:secret@127.0.0.1")]
)
def test_a_setting_that_cannot_be_used_is_named_at_start_up(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    result = cli_process("serve", "--port", 0, cwd=tmp_path)
    assert result.returncode == 1 and name in result.stderr and value not in result.stderr


def test_a_fault_of_ours_leaves_its_verdict_pending_and_blocks_no_other(start, scripted, monkeypatch):
    scripted.answer = lambda _: verdict("pass")
    app = start(
        judge={"base_url": scripted.url, "model": "m", "concurrency": 1}, criteria=[POLITE], sampling={"rate": 1}
    )
    judge = app.service.profile("shop").judge
    works = judge.judge
    monkeypatch.setattr(judge, "judge", lambda name, session: 1 / 0 if "odd" in repr(session) else works(name, session))
    app.converse("plain", GOOD)
    app.wait(400)
    for number in range(10):
        app.converse(f"odd{number}", [user("odd"), says("Yes.")])
    app.service.pipeline.flush()
    for _ in range(5):
        app.service.judging.step(is_hurried=True)
    assert statuses(app.session("plain")) == {"polite": "pass"} and app.get("/api/stats")["judge_pending"] == 10

    monkeypatch.undo()
    app.now += 700
    app.flush()
    assert statuses(app.session("odd0")) == {"polite": "pass"}


def test_openrouters_real_error_is_read(start, scripted):
    raw = '{"error": {"message": "This model has a maximum context length of 8192 tokens"}}'
    scripted.answer = lambda _: (400, {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}})
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[POLITE], sampling={"rate": 1})
    app.converse("s", GOOD)
    app.flush()
    assert "context length of 8192" in app.session("s")["verdicts"][0]["rationale"]


def test_a_session_has_one_masking_budget_and_a_late_message_is_still_read(start, monkeypatch):
    monkeypatch.setattr("tracejury.worker.closing.SESSION_BUDGET", MaskingBudget(rules=50_000, model=0))
    app = start(sampling={"rate": 1})
    for turn in range(6):
        result = "".join(f"line {turn} {number} by zeb77\n" for number in range(1500))
        said = "My username is zeb77" if turn == 5 else f"Read {turn}."
        messages = [user(said), *uses("read", result, file=turn), says("Done.")]
        app.send(conversation(turn, messages, start=app.now - 60, root={"gen_ai.conversation.id": "long"}))
        app.flush()
        app.now += 600

    texts = [message["content"] or "" for message in app.session("long")["messages"]]
    assert 50_000 < sum(map(len, texts)) < 50_000 * 2 and "Read 4." in texts and "zeb77" not in "".join(texts)


def test_a_data_folder_may_have_a_path_too_long_for_a_socket(start, tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    with share(start().store, folder):
        assert SharedStore(folder).value("SELECT 7") == 7
