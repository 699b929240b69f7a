"""The whole service in this process, on the real ClickHouse engine, with a clock that the test sets."""

import time
from concurrent import futures

from fastapi.testclient import TestClient

from tests.support import traffic
from tracejury.config import Config
from tracejury.runtime.service import Service
from tracejury.web.api import create_app

DAY = 86400
KEY = "the same key in every run"
URL = "http://127.0.0.1:4318"


class Harness:
    def __init__(self, folder, open_store, config):
        self.folder = folder
        self._open_store = open_store
        # Every run starts at noon, so that minutes, hours and days begin at the same places. The day is tomorrow, and
        # not a fixed one, since ClickHouse applies TTLs by the real clock.
        self.now = time.time() // DAY * DAY + 1.5 * DAY
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "key").exists():
            (folder / "key").write_text(KEY)  # The key decides which sessions are picked.
        self._start(config)

    def _start(self, config):
        self.config = config
        # The models run only in the tests that ask for them.
        config = (
            {"topics": {"model": "none"}} | config | {"deidentify": {"model": "none"} | config.get("deidentify", {})}
        )
        self.service = Service(
            Config.model_validate(config), self.folder, URL, lambda: self.now, store=self._open_store()
        )
        self.store = self.service.store
        self.http = TestClient(create_app(self.service), base_url=URL)

    def restart(self, **changes):
        """As after a crash: nothing that is only in memory survives."""
        self.service.close()
        self._start(self.config | changes)

    def export(self, body, path="/v1/traces", content_type="application/x-protobuf", **headers):
        body = body.SerializeToString() if hasattr(body, "SerializeToString") else body
        return self.http.post(path, content=body, headers={"content-type": content_type, **headers})

    def send(self, spans, **resource):
        assert self.export(traffic.request(spans, **resource)).status_code == 200

    def converse(self, session_id, messages, version="1.0", **options):
        self.send(traffic.conversation(session_id, messages, **{"start": self.now - 60} | options), version=version)

    def replay(self, folder, after_each=None):
        for file in sorted(folder.glob("[0-9]*")):
            content_type = "application/json" if file.suffix == ".json" else "application/x-protobuf"
            assert self.export(file.read_bytes(), f"/v1/{file.stem[3:]}", content_type).status_code == 200
            if after_each:
                after_each()

    def wait(self, seconds):
        """Lets the pipeline catch up, moves the clock, and lets it catch up again."""
        for passed in (0, seconds):
            self.now += passed
            while self.service.pipeline.step():
                pass

    def evaluate_urgent(self):
        self.service.monitor.evaluate_urgent()
        futures.wait(self.service.monitor._urgent_evaluations.values())

    def post(self, path, body=None):
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def flush(self):
        self.post("/api/flush")

    def get(self, path, **parameters):
        response = self.http.get(path, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def session(self, session_id):
        return self.get(f"/api/sessions/{session_id}")

    def release(self, version, service="shop", **parameters):
        return self.get(f"/api/releases/{service}/{version}", **parameters)

    def alerts(self):
        return self.get("/api/alerts")["items"]


def statuses(session):
    return {verdict["criterion"]: verdict["status"] for verdict in reversed(session["verdicts"])}


def counts(session):
    return tuple(session[name] for name in ("turns", "model_calls", "tool_calls", "input_tokens", "output_tokens"))


def tables(app):
    """Every row of every table, as the engine decompresses it."""
    names = app.store.columns("SELECT name FROM system.tables WHERE database = currentDatabase() AND engine != 'View'")
    return "".join(repr(app.store.rows(f"SELECT * FROM {name}")) for name in names["name"])
