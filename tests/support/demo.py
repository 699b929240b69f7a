"""A running service with the demo's traffic, and a scripted judge that fails every session with a complaint."""

import contextlib

import yaml

from tests.support.servers import Process, Scripted, verdict
from tracejury.demo.run import CRITERIA, send_traffic


@contextlib.contextmanager
def judged_demo(folder):
    judge = Scripted()
    judge.answer = lambda sent: verdict("fail" if b"That is wrong" in sent.body else "pass", "The judge's own words.")
    config = {
        "deidentify": {"model": "none"},
        "criteria": [*CRITERIA, {"name": "goal_met", "judge": "goal_met"}],
        "judge": {"base_url": judge.url, "model": "m", "price": {"input": 1000, "output": 5000}},
        "prices": {"scripted": {"input": 1, "output": 5}},
        "signals": {"task_completed": None},
    }
    (folder / "judged.yaml").write_text(yaml.safe_dump(config))
    server = Process(folder / "tracejury-data", "--config", folder / "judged.yaml")
    server.folder = folder
    server.data = folder / "tracejury-data"
    try:
        send_traffic(server.url)
        server.http.post("/api/flush").raise_for_status()
        yield server
    finally:
        server.kill()
        judge.close()
