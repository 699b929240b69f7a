"""The demo's driver: start a service and a webhook receiver, send traffic, and show the rollback alert."""

import base64
import random
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from rich.panel import Panel
from rich.progress import track
from standardwebhooks import Webhook

from tracejury.common.client import ServiceClient
from tracejury.common.errors import UserError
from tracejury.common.terminal import stdout
from tracejury.config import Config
from tracejury.demo.shop import BASELINE, CANARY
from tracejury.demo.traffic import SERVICE, TracedAgent
from tracejury.web.server import running

_MINUTES = 240
_SESSIONS_A_MINUTE = 8
_CANARY_FROM = 60
_CANARY_SHARE = 0.25
_OFFLINE_PASSES = {BASELINE: 168, CANARY: 182}
_OFFLINE_RUNS = 200

CRITERIA = [
    {
        "name": "status_checked_first",
        "owner": "payments",
        "rule": {"tool_order": {"first": "get_order_status", "then": "issue_refund"}},
    },
    *({"name": name, "rule": name} for name in ("empty_reply", "tool_error", "repeated_call")),
]


def run_demo(data: Path | None, serve_on: Callable[[], None] | None) -> None:
    if data and data.exists():
        raise UserError(
            f"{data} is already there. The demo needs a new folder, so that its traffic mixes with no other."
        )
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    received: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory(prefix="tracejury-demo-") as folder, _webhook(secret, received) as hook:
        config = Config.model_validate(
            {
                "deidentify": {"model": "none"},  # The traffic has no names, so skip the model download.
                "sampling": {"rate": 0.5},  # So that one hour keeps enough text to learn topics from.
                "criteria": CRITERIA,
                "signals": {"task_completed": {"good": "high"}},
                "alerts": {"webhooks": [{"url": hook, "secret": secret}]},
            }
        )
        with running(config, data or Path(folder), port=0) as url:
            stdout.print(f"tracejury is listening on {url}.")
            stdout.print(f"{SERVICE} {BASELINE} serves alone for an hour; then the canary {CANARY} takes a quarter.")
            send_traffic(url)
            stdout.print("Scoring the sessions, and comparing the versions...")
            client = ServiceClient(url)
            client.request("POST", "/api/flush")
            stats = client.request("GET", "/api/stats").json()
            stdout.print(f"{stats['sessions']} sessions scored; {stats['sessions_picked']} kept as de-identified text.")
            _show(next((alert for alert in received if alert["action"] == "rollback"), None))
            if serve_on:
                stdout.print(f"\nThe console is at {url}/  (Ctrl-C ends the demo)")
                serve_on()


def send_traffic(url: str, minutes: int = _MINUTES) -> None:
    client = ServiceClient(url)
    rng = random.Random(1)
    scores = [
        {"service": SERVICE, "version": version, "criterion": "task_success", "passed": passed, "total": _OFFLINE_RUNS}
        for version, passed in _OFFLINE_PASSES.items()
    ]
    client.request("POST", "/api/offline-scores", json=scores)
    agents = {version: TracedAgent(version, url) for version in (BASELINE, CANARY)}
    start = time.time() - (minutes + 2) * 60
    signals = []
    description = f"Sending {minutes // 60} hours of traffic"
    for number in track(range(minutes * _SESSIONS_A_MINUTE), description, console=stdout):
        minute = number / _SESSIONS_A_MINUTE
        if minute == _CANARY_FROM:  # In real time, the topics would have been learnt by now.
            agents[BASELINE].provider.force_flush()
            client.request("POST", "/api/flush")
        version = CANARY if minute >= _CANARY_FROM and rng.random() < _CANARY_SHARE else BASELINE
        completed = agents[version].converse(f"chat-{number}", start + minute * 60, rng)
        signals.append(
            {"service": SERVICE, "session_id": f"chat-{number}", "name": "task_completed", "value": completed}
        )
    for agent in agents.values():
        agent.provider.shutdown()
    client.request("POST", "/api/signals", json=signals)


@contextmanager
def _webhook(secret: str, received: list[dict[str, Any]]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(Webhook(secret).verify(body, dict(self.headers))["data"])
            self.send_response(204)
            self.end_headers()

        def log_message(self, *args: Any) -> None:
            """Silence the access log."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _show(alert: dict[str, Any] | None) -> None:
    if alert is None:
        raise UserError("The demo's webhook received no rollback alert.")
    lines = [
        alert["summary"],
        "",
        f"kind     {alert['kind']}",
        f"action   {alert['action']}",
        f"online   {alert['metric']} fails: {alert['rate']:.1%} on {alert['version']},"
        f" {alert['baseline_rate']:.1%} on {alert['baseline']}",
        f"offline  passes: {alert['offline']['rate']:.1%} on {alert['version']},"
        f" {alert['baseline_offline']['rate']:.1%} on {alert['baseline']}",
    ]
    stdout.print(
        Panel("\n".join(lines), title="The webhook received this alert; its signature is valid"), soft_wrap=False
    )
    stdout.print("Example sessions:", *alert["examples"], sep="\n  ")
