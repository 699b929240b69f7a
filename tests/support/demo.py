"""A running service with the demo's traffic, and a scripted judge that fails every session with a complaint."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from tests.support.browser import TlsProxy
from tests.support.servers import Process, Scripted, cli, verdict
from tracejury.demo.run import CRITERIA, send_traffic

KEY = "k" * 32  # It is the same in every run, since it decides which sessions are picked.


@dataclass
class Demo:
    folder: Path
    url: str  # A browser goes here.
    processes: list[Process]  # The first has the receiver, and the last the monitor.

    @property
    def http(self):
        return self.processes[-1].http

    def flush(self):
        for process in self.processes:
            process.http.post("/api/flush").raise_for_status()

    def run(self, *arguments):
        return cli(*arguments, cwd=self.folder)


@contextlib.contextmanager
def judged_demo(folder, store=None, certificate=None):
    """With a `store`, it runs as in production: in two processes, with the name model, and behind TLS."""
    with contextlib.ExitStack() as stack:
        judge = stack.enter_context(contextlib.closing(Scripted()))
        judge.answer = lambda sent: verdict(
            "fail" if b"That is wrong" in sent.body else "pass", "The judge's own words."
        )
        config = {
            "deidentify": {"model": "none", "key": KEY},
            "criteria": [*CRITERIA, {"name": "goal_met", "judge": "goal_met"}],
            "judge": {"base_url": judge.url, "model": "m", "price": {"input": 1000, "output": 5000}},
            "prices": {"scripted": {"input": 1, "output": 5}},
            "signals": {"task_completed": None},
            "sampling": {"rate": 0.5, "undecided": {"per_release": 200}},
        }
        if store:
            proxy = TlsProxy(certificate)
            stack.callback(proxy.shutdown)
            config |= {"store": store, "deidentify": {"key": KEY}, "alerts": {"public_url": proxy.url}}
        (folder / "tracejury.yaml").write_text(yaml.safe_dump(config))
        processes = []
        for number, roles in enumerate(
            ["receiver,worker", "judge,monitor"] if store else ["receiver,worker,judge,monitor"]
        ):
            data = folder / ("other-data" if number else "tracejury-data")
            processes.append(Process(data, "--config", folder / "tracejury.yaml", "--role", roles))
            stack.callback(processes[-1].kill)
        demo = Demo(folder, proxy.url if store else processes[0].url, processes)
        if store:
            proxy.port_behind = httpx.URL(processes[-1].url).port
        send_traffic(processes[0].url)
        demo.flush()
        yield demo
