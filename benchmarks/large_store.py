"""Millions of stored sessions: how long an evaluation, a dashboard and a page take. Part of speed.py."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from common import ROOT, print_table
from fastapi.testclient import TestClient
from otlp_traffic import requests

from deploy.grafana.dashboards import VARIABLES
from ingest.log import RecordKind
from samplers.topics.encoder import ENGLISH_MODEL
from tests.support.servers import Scripted, verdict
from tests.test_deploy import expand
from tracejury.config import Config
from tracejury.runtime.service import Service
from tracejury.store import objects
from tracejury.store.topics import Topic, TopicSet, packed
from tracejury.web.api import create_app

DAYS = 30
CONFIG = {
    "deidentify": {"model": "none"},
    "signals": {"task_completed": None},
    "sessions": {"segment": "channel"},
    "sampling": {"quota": 0},
}
# Real rows under new ids over a month, with 20 segments and 25 topics. A tenth are picked. There is a release a week,
# and a canary for the last day.
COPY = """
    INSERT INTO session_rows SELECT * EXCEPT (place, n, ago, release) REPLACE (
        lower(hex(MD5(toString(n)))) AS id, lower(hex(MD5(toString(intDiv(n, 2) + 1e12)))) AS user_id,
        release AS version, arrayMap(v -> release, turn_versions) AS turn_versions,
        'channel ' || toString(cityHash64(n, 1) % 20) AS segment,
        'topic-' || toString(cityHash64(n, 5) % 25 + 1) AS topic, 1 AS topic_set, true AS topic_is_unprompted,
        arrayMap(e -> (release, {now:UInt32} - ago, e.kind, e.turns, {now:UInt32} - ago + 60, e.is_mixed, e.signals),
            exposures) AS exposures,
        arrayMap(c -> (c.criterion, c.code, c.subject, c.rationale, c.position, c.turn, release, {now:UInt32} - ago),
            causes) AS causes,
        cityHash64(n, 6) % 10 = 0 AS picked, cityHash64(n, 6) % 10 = 0 AS has_text, 0.1 AS probability,
        0.1 AS base_rate, if(cityHash64(n, 6) % 10 = 0, ['random'], []) AS reasons,
        arrayMap(t -> {now:UInt32} - ago + 60, turns_received) AS turns_received,
        arrayMap(t -> lower(hex(MD5(t || toString(n)))), trace_ids) AS trace_ids,
        toDateTime64({now:UInt32} - ago, 3) AS started_at, toDateTime64({now:UInt32} - ago + 60, 3) AS ended_at,
        toDateTime64({now:UInt32} - ago + 400, 3) AS created_at, toDateTime64({now:UInt32} - ago + 400, 3) AS stored_at)
    FROM (
        SELECT number AS n, cityHash64(n) % {real:UInt32} AS place,
            600 + {seconds:UInt32} * (1 - n / {total:UInt64}) AS ago,
            if(ago < 86400 AND cityHash64(n, 2) % 10 = 0, '2.0',
                '1.' || toString(9 - floor((ago + 345600) / 604800))) AS release
        FROM numbers({first:UInt64}, {count:UInt64})) AS copies
    JOIN (SELECT *, rowNumberInAllBlocks() AS place FROM real_rows) AS real USING place
    SETTINGS prefer_column_name_to_alias = 1"""
JUDGE = """
    INSERT INTO judgement_rows (service, environment, session_id, revision, criterion, scorer_version, status, code,
        confidence, judged_at, started_at, created_at, text_expires_at, expires_at, stored_at)
    SELECT service, environment, id, revision, criterion, scorer, if(cityHash64(id, criterion) % 10, 'pass', 'fail'),
        criterion, 0.6 + cityHash64(id, 4) % 40 / 100, created_at, started_at, created_at, expires_at, expires_at,
            stored_at
    FROM session_rows ARRAY JOIN {criteria:Array(String)} AS criterion, {versions:Array(String)} AS scorer
        WHERE picked"""
TRANSCRIBE = """
    INSERT INTO transcript_rows (service, environment, session_id, revision, picked, started_at, created_at, expires_at,
        stored_at, steps)
    SELECT service, environment, id, revision, true, started_at, created_at, expires_at, stored_at, steps
    FROM (SELECT *, cityHash64(id) % {real:UInt32} AS place FROM session_rows
        WHERE picked AND started_at > {now:UInt32} - 4 * 86400) AS copies
    JOIN (SELECT steps, rowNumberInAllBlocks() AS place FROM transcript_rows) AS real USING place"""
ANY_PERIOD = ("datasets", "metrics", "api/stats", "api/coverage", "api/alerts", "api/labels")
PAGES = (
    *("", "releases", "releases/retail/2.0", "sessions", "sessions?failed=any", "sessions?q=nowhere", "topics"),
    *("problems", "problems/{problem}", "sessions?problem={problem}", "sessions/{session}", "review", "judges"),
    *("api/rates", "api/series", "api/problems/documents", *ANY_PERIOD),
)


def address_of(page, days):
    period = f"since={int(time.time() - days * 86400)}" if page == "api/rates" else f"days={days}"
    return f"/{page}" if page in ANY_PERIOD else f"/{page}{'&' if '?' in page else '?'}{period}"


def timed(action):
    """The middle of three."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return sorted(times)[1]


def fill(service, batches, total):
    store = service.store
    for body, _ in batches:
        service.log.append(RecordKind.TRACES, body)
    service.pipeline.flush()
    store.command("CREATE TABLE real_rows ENGINE = Memory AS SELECT * FROM session_rows")
    store.command("TRUNCATE TABLE session_rows")
    shape = {"now": int(time.time()), "real": store.value("SELECT count() FROM real_rows"), "seconds": DAYS * 86400}
    for first in range(0, total, 250_000):
        store.command(COPY, **shape, total=total, first=first, count=min(250_000, total - first))
    centroids = np.eye(25, 384)
    topics = [
        Topic(id=f"topic-{n + 1}", name=f"topic {n}", share=0.04, centroid=packed(centroids[n])) for n in range(25)
    ]
    about = {"number": 1, "model": ENGLISH_MODEL, "openings": 2000, "effective_size": 2000, "last_id": 25}
    objects.put(
        store,
        TopicSet(service="retail", environment="production", learnt_at=shape["now"], topics=topics, **about),
        "retail",
    )
    store.command("INSERT INTO place_rows SELECT id, service, environment, started_at, expires_at FROM session_rows")
    store.command("""INSERT INTO signal_rows SELECT service, '', id, 'task_completed', cityHash64(id, 3) % 10 < 7,
        '', 1,
        expires_at, expires_at, stored_at FROM session_rows WHERE cityHash64(id) % 2 = 0""")
    store.command(
        JUDGE,
        criteria=list(service.profiles.default.judge.versions),
        versions=list(service.profiles.default.judge.versions.values()),
    )
    store.command(TRANSCRIBE, now=shape["now"], real=store.value("SELECT count() FROM transcript_rows"))
    while store.value("SELECT count() FROM system.merges"):
        time.sleep(1)


def measure_large_store(rows, total):
    with tempfile.TemporaryDirectory() as folder:
        judge = Scripted()
        judge.answer = lambda request: verdict("pass")
        config = Config.model_validate(CONFIG | {"judge": {"base_url": judge.url, "model": "scripted"}})
        service = Service(config, Path(folder), "http://127.0.0.1")
        fill(service, requests(rows, 1000), total)
        measure(service, rows, total)
        service.close()


def measure(service, rows, total):
    store = service.store
    began = time.perf_counter()
    service.monitor.evaluate()
    table = [["", "Seconds"], ["the first evaluation, which counts all from the start", time.perf_counter() - began]]
    serving = [row | {"agent_version": "1.9" if n % 10 else "2.0"} for n, row in enumerate(rows)]
    closes = []
    looks = []
    for _ in range(5):
        for body, _ in requests(serving, total // DAYS // 1440, seed=time.time(), ago=400, over=60, in_one_hour=False):
            service.log.append(RecordKind.TRACES, body)
        began = time.perf_counter()
        service.pipeline.flush()
        closes.append(time.perf_counter() - began)
        service.monitor.evaluate()
        looks.append(time.perf_counter() - began - closes[-1])
    table += [
        ["an evaluation, after a minute's new sessions", sorted(looks)[2]],
        ["reading and storing those sessions", sorted(closes)[2]],
    ]
    table.append(["the hourly evaluation, or a flush's", timed(lambda: service.monitor.evaluate(flush=True))])
    queries = dict(VARIABLES)
    for file in (ROOT / "deploy/grafana/dashboards").glob("*.json"):
        queries |= {panel["title"]: panel["targets"][0]["rawSql"] for panel in json.loads(file.read_text())["panels"]}
    for days in (1, DAYS):
        period = time.time() - days * 86400, time.time(), 300 if days == 1 else 3600, "retail"
        times = {
            title: timed(lambda sql=sql, period=period: store.formatted(expand(sql, *period), "Native"))
            for title, sql in queries.items()
        }
        table.append([f"the slowest Grafana query over {days} d: {max(times, key=times.get)}", max(times.values())])
    while service.judging.step():  # A running judge has caught up, and the pages then search only what is newer.
        pass
    http = TestClient(create_app(service), base_url="http://127.0.0.1")
    ids = {name: http.get(f"/api/{name}s").json()["items"][0]["id"] for name in ("problem", "session")}
    for page in PAGES:  # over as many days as hold a million sessions
        address = address_of(page.format(**ids), DAYS * min(1, 1e6 / total))
        table.append([f"/{page}", timed(lambda address=address: http.get(address).raise_for_status())])
    size = store.value("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table != 'transcript_rows'")
    print(f"{total:,} sessions stored\n")
    print_table(table[0], *([name, f"{seconds:.2f}"] for name, seconds in table[1:]))
    print(f"{size / total:.0f} bytes a session; copies compress better than real rows would\n")
