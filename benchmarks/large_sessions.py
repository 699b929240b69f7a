"""What a very large session costs when it is picked, and how long it holds up a small one that comes after it."""

import os
import tempfile
import time
from pathlib import Path

import yaml
from common import arguments, print_table

from ingest.log import RecordKind
from samplers.config import DeidentifyConfig
from tests.support import bad_inputs
from tests.support.harness import Harness
from tests.support.rollouts import P0
from tests.support.servers import Process, wait_until
from tests.support.traffic import GOOD, START, conversation, request, says, turns, user, uses
from tracejury.store.connection import Store

arguments(__doc__).parse_args()
CONFIG = "{sampling: {rate: 1}, sessions: {idle: 2s}, built_in: true, criteria: %s}"
SOURCE = "".join(path.read_text() for path in sorted(Path(os.__file__).parent.glob("*.py")))


def large_results():
    for turn in range(500):
        messages = [user(f"Read {turn}."), *uses("read", bad_inputs.log_lines(3700, turn), file=turn), says("Done.")]
        spans = conversation(turn, messages, start=START + 10 * turn, root={"gen_ai.conversation.id": "large"})
        yield request(spans, service="bad")


def many_turns():
    messages = [message for number in range(1500) for message in (user(f"Go {number}."), says("Done."))]
    yield request([span for turn in turns("large", messages, window=1) for span in turn], service="bad")


def used(server):
    """Return the CPU-seconds so far, and the peak memory in MB."""
    folder = Path(f"/proc/{server.process.pid}")
    ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
    peak = next(line.split()[1] for line in (folder / "status").read_text().splitlines() if line.startswith("VmHWM"))
    return sum(map(int, ticks)) / 100, int(peak) // 1024


def seconds_to_store_a_small_one(server, name):
    def is_stored():
        time.sleep(0.4)  # Each look-up costs the server 20 ms, which counts against it.
        return server.http.get(f"/api/sessions/{name}").is_success

    began = time.monotonic()
    server.export(request(conversation(name, GOOD)))
    wait_until(is_stored, patience=1800)
    return time.monotonic() - began


def measure(requests, folder):
    (folder / "config.yaml").write_text(CONFIG % P0)
    server = Process(folder / "data", "--config", folder / "config.yaml")
    try:
        alone = seconds_to_store_a_small_one(server, "first")
        before, _ = used(server)
        for item in requests:
            assert server.export(item).is_success
        behind = seconds_to_store_a_small_one(server, "second")
        assert server.http.post("/api/flush", timeout=1800).is_success
        assert server.http.get("/api/stats").json()["sessions_picked"] == 3
        after, peak = used(server)
        return [f"{after - before:.0f}", peak, f"{behind:.0f} s, against {alone:.0f} s"]
    finally:
        server.kill()


def late_turns(revision, start=START):
    """Yield the spans of one of 200 revisions of 500 turns. Each turn reads 200 KB of code, and reveals an address."""
    for turn in range(revision * 5 // 2, (revision + 1) * 5 // 2):
        result = f"# {turn}\n" + SOURCE[turn % 20 * 200_000 :][:200_000]
        messages = [user(f"Read it, and tell dev{turn}@corp.example."), *uses("read", result, n=turn), says("Done.")]
        yield conversation(turn, messages, start=start + 10 * turn, root={"gen_ai.conversation.id": "large"})


def cost_of_revisions(folder):
    """Return the CPU-seconds for all 200 revisions. The service runs in this process, so that no idle loop counts."""
    config = yaml.safe_load(CONFIG % P0) | {"deidentify": {"model": DeidentifyConfig().model}}
    app = Harness(folder / "alone", lambda: Store.embedded(folder / "clickhouse"), config)
    app.converse("loads the model", GOOD)
    app.service.pipeline.flush()
    spent = 0
    for revision in range(200):
        bodies = [request(spans).SerializeToString() for spans in late_turns(revision, app.now - 6000)]
        began = time.process_time()
        for body in bodies:
            app.service.log.append(RecordKind.TRACES, body)
        app.service.pipeline.flush()
        spent += time.process_time() - began
    assert app.session("large")["revision"] == 200
    app.service.close()
    return spent


def in_revisions(folder):
    """Send a small session after the first two revisions, which mask most, and the last twenty, which are longest."""
    (folder / "config.yaml").write_text((CONFIG % P0).replace("idle: 2s", "idle: 0.2s"))
    server = Process(folder / "data", "--config", folder / "config.yaml")
    try:
        alone = max(seconds_to_store_a_small_one(server, f"first {number}") for number in range(5))
        waits = []
        for revision in range(200):
            for spans in late_turns(revision):
                assert server.export(request(spans, service="coder")).is_success
            if revision == 179:
                assert server.http.post("/api/flush", timeout=1800).is_success
            elif not 2 <= revision < 180:
                waits.append(seconds_to_store_a_small_one(server, f"small {revision}"))
        _, peak = used(server)
    finally:
        server.kill()
    return [f"{cost_of_revisions(folder):.0f}", peak, f"{max(waits):.1f} s at most, against {alone:.1f} s"]


table = [["Session", "CPU-seconds", "Peak MB", "A small one behind it is stored in"]]
for name, requests in (
    ("a pasted log of 2 MB", [bad_inputs.pasted_log("large")]),
    ("500 turns with results of 200 KB", large_results()),
    ("1,500 turns, with a P0 rule", many_turns()),
):
    with tempfile.TemporaryDirectory() as scratch:
        table.append([name, *measure(requests, Path(scratch))])
with tempfile.TemporaryDirectory() as scratch:
    table.append(["500 such turns of source code, in 200 revisions", *in_revisions(Path(scratch))])
print_table(*table)
