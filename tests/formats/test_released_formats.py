"""What each release stored opens whole, and goes on where it left off."""

import base64
import gzip
import json
import re
import tarfile
from unittest import mock

import httpx
import pytest
from kafka import KafkaProducer

from alerts.config import KNOWN_SIGNALS
from ingest.formats.stored_object import StoredObject
from tests.support import FIXTURES
from tests.support.harness import Harness, counts, statuses
from tests.support.parts import ClickHouse
from tests.support.servers import verdict
from tests.support.traffic import GOOD, TWO_TURNS, conversation, says, turns, user
from tracejury.store import objects

LONG = [{"role": "system", "content": "Be kind."}, *TWO_TURNS, user("Thanks."), says("Bye.")]
# A suggestion's reason was always stored empty. What was ruled out is in the reasons, and has given way to intervals.
# A case's fixtures are not stored, but borrowed anew at each export.
DROPPED = re.compile(r',"reason":""|,"ruled_out_\w+":[\w.]+|,"fixtures":\[[^\]]*\]')
WHOLE = (3, 5, 2, 500, 50)


class Stored:
    """The files of one released format."""

    def __init__(self, name):
        self.folder = FIXTURES / name
        self.answers = json.loads(gzip.decompress((self.folder / "answers.json.gz").read_bytes()))
        self.config = json.loads((self.folder / "config.json").read_text())


@pytest.fixture(params=["format-1", "format-2"])
def stored(request):
    return Stored(request.param)


def unpack(stored, folder):
    with tarfile.open(stored.folder / "data.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "data"


@pytest.fixture
def released(stored, tmp_path, scripted):
    """This process's engine is taken, so the folder's own is served from another. The log stays where it is."""
    folder = unpack(stored, tmp_path)
    (tmp_path / "engine").mkdir()
    (folder / "clickhouse").rename(tmp_path / "engine" / "data")
    server = ClickHouse(tmp_path / "engine")
    scripted.answer = lambda request: verdict("pass")
    store = server.config() | {"url": f"{server.url}/tracejury"}
    judge = stored.config["judge"] | {"base_url": scripted.url}
    app = Harness(folder, lambda: None, stored.config | {"store": store, "judge": judge})
    app.now = stored.answers["now"]
    app.delivered = []

    def webhook(url, content, headers, seconds):
        app.delivered.append(headers["webhook-id"])
        return httpx.Response(200)

    with mock.patch("alerts.notify.delivery.outbound", mock.Mock(post=webhook)):
        yield app
    app.service.close()
    server.kill()


def losses(then, now, place):
    """Yields each place where an old answer is not found in the new one. The new one may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from losses(value, now.get(key, "missing"), f"{place}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from losses(*pair, f"{place}[{number}]")
    elif now != (pytest.approx(then) if isinstance(then, float) else then):
        yield f"{place}: {then!r} became {now!r}"


def without_outcomes(answer):
    """Bad outcomes count as failures now, beside what the answers had."""
    items = [
        item for item in answer.get("items", ()) if item.get("scorer") != "signal" and item.get("code") != "bad_value"
    ]
    for item in items:
        if isinstance(item.get("failed"), list):
            item["failed"] = [name for name in item["failed"] if name not in KNOWN_SIGNALS]
    return answer | {"items": items}


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_every_route_and_view_answers_as_it_did(released, stored):
    lost = []
    for route, text in stored.answers["routes"].items():
        then = lines(DROPPED.sub("", text))
        assert then and then != [{"items": []}], route
        now = list(map(without_outcomes, lines(released.http.get(route).text)))
        if route == "/api/problems":
            # One session began on version 1 and failed on version 2, where its failure counts now. A P0 ranks first.
            then[0]["items"][0]["versions"] = {"2": 1.0}
            then[0]["items"].sort(key=lambda item: item["priority"])
        lost += losses(then, now, route)
    for view, text in stored.answers["views"].items():
        then = lines(text)
        columns = ", ".join(f"`{name}`" for name in then[0])
        now = lines(released.store.read_only(f"SELECT {columns} FROM {view}", "JSONEachRow").decode())
        lost += losses(sorted(then, key=str), sorted(now, key=str), view)
    assert lost == []


def test_every_kind_of_document_is_there_and_can_be_read(released):
    read = {kind.stored_as.name for kind in StoredObject.__subclasses__() if objects.every(released.store, kind)}
    assert read == set(released.store.column("SELECT DISTINCT kind FROM record_rows"))
    assert len(read) == 13


def test_late_turns_join_stored_and_open_sessions_and_nothing_is_told_twice(released, stored):
    app = released
    alerts_before = {alert["id"] for alert in app.alerts()}
    sessions_before = app.get("/api/stats")["sessions"]
    stored_start = (app.now // 60 - 30 + 11) * 60
    for name, start in (("resumed", stored_start), ("open", app.now - 60)):
        app.send(conversation(name, LONG, start=start), version="1")
    app.converse("erased", GOOD, "1", start=stored_start)
    app.flush()

    for name in ("resumed", "open"):
        session = app.session(name)
        assert counts(session) == WHOLE
        assert [message["content"] for message in session["messages"]] == [said.get("content") for said in LONG]
        assert (session["signals"]["thumbs"]["value"], statuses(session)["polite"]) == (0, "pass")
    assert counts(app.session("conv-1001")) == (2, 4, 2, 720, 74)
    assert app.get("/api/stats")["sessions"] == sessions_before + 2
    assert app.store.value("SELECT total FROM offline_scores WHERE version = '4'") == 2
    after_one_p0_failure = "rollback" if stored.folder.name == "format-1" else "wait"  # Later releases held it.
    assert [app.release(version)["decision"] for version in "123"] == ["promote", "rollback", after_one_p0_failure]
    rollbacks = {alert["id"] for alert in app.alerts() if alert["action"] == "rollback"}
    assert rollbacks and rollbacks <= alerts_before
    assert alerts_before.isdisjoint(app.delivered)


def test_serve_opens_the_folder_as_it_is(serve, stored, tmp_path):
    config = {key: value for key, value in stored.config.items() if key not in ("judge", "alerts")}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    server = serve("--config", tmp_path / "config.yaml", folder=unpack(stored, tmp_path))
    server.http.post("/api/flush").raise_for_status()
    then = json.loads(stored.answers["routes"]["/api/stats"])
    assert server.http.get("/api/stats").json()["sessions"] == then["sessions"] + 2
    assert server.http.get("/api/releases/shop/2").json()["decision"] == "rollback"


@pytest.mark.parametrize("topic", ["spans", "turns"])
def test_the_records_of_each_kafka_topic_give_their_sessions(start, broker, stored, topic):
    kafka = broker.config(partitions=1)
    app = start(log={"kafka": kafka}, sampling={"rate": 1}, retention=stored.config["retention"])
    app.service.log.check()
    producer = KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])
    for record in json.loads((stored.folder / "kafka.json").read_text())[topic]:
        headers = [(name, base64.b64decode(value)) for name, value in record["headers"].items()]
        producer.send(f"{kafka['prefix']}.{topic}", base64.b64decode(record["value"]), headers=headers).get()
    producer.close()
    app.flush()
    assert counts(app.session("conv-1001")) == (2, 4, 2, 720, 74)

    app.send(turns("open", LONG, start=app.session("open")["started_at"])[2], version="1")
    app.flush()
    session = app.session("open")
    assert counts(session) == WHOLE
    assert [message["content"] for message in session["messages"]] == [said.get("content") for said in LONG]
    assert app.service.pipeline.tally["unreadable_records"] == 0
