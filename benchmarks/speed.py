"""CPU, memory and latency of the whole service, from the first byte to rows in ClickHouse. It needs Linux."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import yaml
from common import arguments, print_table, read_rows
from large_store import measure_large_store
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from otlp_traffic import MARK, requests

from tests.support.parts import Broker, ClickHouse, Part, make_certificate
from tests.support.servers import Process, free_port, wait_until

NO_MODEL = {"deidentify": {"model": "none"}}
PROTOBUF = {"content-type": "application/x-protobuf"}


def cpu(part):
    process = psutil.Process(part.process.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def peak_megabytes(part):
    status = Path(f"/proc/{part.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def spans_in(batches):
    return sum(count for _, count in batches)


@contextlib.contextmanager
def service(config, *options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        server = Process(Path(folder, "data"), "--config", Path(folder, "config.yaml"), *options)
        try:
            wait_until(lambda: server.http.get("/readyz").is_success)
            yield server
        finally:
            server.kill()


def post(http, body):
    while (response := http.post("/v1/traces", content=body, headers=PROTOBUF)).status_code == 503:
        time.sleep(1)
    response.raise_for_status()


def flush(server):
    server.http.post("/api/flush", timeout=3600).raise_for_status()


def metric(server, name):
    return float(server.http.get("/metrics").text.partition(f"\ntracejury_{name} ")[2].split()[0])


def run(config, batches, earlier=()):
    """Spans for each CPU-second, and the share of sessions picked. The `earlier` batches are not timed."""
    with service(config) as server:
        for body, _ in earlier:
            post(server.http, body)
        if earlier:
            flush(server)
            assert "topics" in config or server.http.get("/api/topics").json()["items"]
        before = cpu(server)
        for body, _ in batches:
            post(server.http, body)
        flush(server)
        spent = cpu(server) - before
        assert metric(server, "spans_total") == spans_in(batches) + spans_in(earlier)
        return spans_in(batches) / spent, metric(server, "pick_rate")


def floor(batches):
    began = time.process_time()
    for body, _ in batches:
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in group.scope_spans:
                for span in scope.spans:
                    # This is what is timed, so it reads each value only once and does nothing more.
                    {pair.key: (value := pair.value).string_value or value.int_value for pair in span.attributes}
    return spans_in(batches) / (time.process_time() - began)


def phoenix(python, batches):
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        settings = {"PORT": port, "GRPC_PORT": free_port(), "HOST": "127.0.0.1", "WORKING_DIR": folder}
        settings |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
        environment = {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
        server = Part([python, "-m", "phoenix.server.main", "serve"], port, Path(folder, "log"), **environment)

        def store(some, total):
            for body, _ in some:
                post(http, body)
            with contextlib.closing(sqlite3.connect(Path(folder, "phoenix.db"))) as database:
                while database.execute("SELECT count(*) FROM spans").fetchone()[0] < total:
                    time.sleep(0.2)

        try:
            http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600)
            store(batches[:1], spans_in(batches[:1]))  # its start-up work is not counted, as ours is not
            before = cpu(server)
            store(batches[1:], spans_in(batches))
            return spans_in(batches[1:]) / (cpu(server) - before)
        finally:
            server.kill()


def throughput():
    batches = list(requests(rows, options.sessions))
    size = sum(len(body) for body, _ in batches) / options.sessions / 1000
    print(f"{options.sessions} sessions, each of {spans_in(batches) / options.sessions:.0f} spans and {size:.0f} KB\n")
    fewer = list(requests(rows, options.sessions // 10))
    earlier = list(requests(rows, options.sessions + 500, seed=1, ago=3 * 3600))
    contenders = {
        "default settings": lambda: run({}, batches),
        "once topics are learnt": lambda: run({}, batches, earlier),
        "the same, with topics off": lambda: run({"topics": {"model": "none"}}, batches, earlier),
        "`model: none`": lambda: run(NO_MODEL, batches),
        "100% sampling": lambda: run({"sampling": {"rate": 1}}, fewer),
    }
    if options.phoenix:
        contenders["Phoenix"] = lambda: (phoenix(options.phoenix, batches[:21]), 1)

    def floor_now():
        return np.median([floor(batches) for _ in range(3)])

    # A virtual machine's speed wanders, so each run is set against the floor just before it and just after it.
    floors = [floor_now()]
    runs = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, measure in contenders.items():
            speed, kept = measure()
            floors.append(floor_now())
            runs[name].append((speed, np.mean(floors[-2:]) / speed, kept))
    table = [["the floor: parse, and read the attributes", f"{np.median(floors):,.0f}", "1×", "", ""]]
    for name, own in runs.items():
        speed, ratio, kept = np.median(own, axis=0)
        ratios = [ratio for _, ratio, _ in own]
        table.append(
            [name, f"{speed:,.0f}", f"{ratio:,.1f}×", f"{min(ratios):,.1f} to {max(ratios):,.1f}", f"{kept:.1%}"]
        )
    print_table(["", "Spans per CPU-second", "CPU against the floor", "Range", "Sessions kept as text"], *table)


def latency():
    """Sessions close, the name model works and the monitor evaluates every 10 s, all the while."""
    table = [["", "Spans a second", "Median", "p99", "Slowest", "Spans per CPU-second"]]
    least = floor(list(requests(rows, 500)))
    for name, config, allowed in (("default settings", {}, 40), ("`model: none`", NO_MODEL, 27)):
        pace = round(least / allowed / 2)  # half of the load that is aimed for
        batches = list(requests(rows, 2 * pace))
        waits = []
        with service(config | {"sessions": {"idle": "5s"}, "monitor": {"every": "10s", "delay": 0}}) as server:
            before = cpu(server)
            began = time.monotonic()
            for number, (body, _) in enumerate(batches):
                due = began + number * 256 / pace
                time.sleep(max(0, due - time.monotonic()))
                post(server.http, body)
                waits.append(1000 * (time.monotonic() - due))  # from when it was due, so that a stall counts in full
            flush(server)
            shown = (f"{value:.0f} ms" for value in np.percentile(waits, [50, 99, 100]))
            table.append([name, f"{pace:,}", *shown, f"{spans_in(batches) / (cpu(server) - before):,.0f}"])
    print_table(*table)


def memory():
    """Measures peak memory with whole conversations, 2,000 more of them than `sessions.max_open`."""
    with service({"sessions": {"idle": "3h", "max_age": "3h"}, "log": {"max_size": "64GiB"}}) as server:
        batches = list(requests(rows, 1000))
        for copy in range(102):
            for body, _ in batches:
                post(server.http, body.replace(MARK, b"%08d" % copy))
            wait_until(lambda copy=copy: metric(server, "spans_total") >= copy * spans_in(batches), 600)
        wait_until(lambda: metric(server, "sessions_total") >= 2000, 600)
        figures = (f"{metric(server, name):,.0f}" for name in ("open_sessions", "closed_early_total"))
        print_table(["Open sessions", "Closed early", "Peak memory"], [*figures, f"{peak_megabytes(server):,} MB"])


def scaling():
    table = [["", "Sessions", "MB", "CPU-ms for each MB", "With `model: none`"]]
    few = options.sessions // 8
    for name, sessions, repeat in (
        ("as they are", few, 1),
        ("ten times the sessions", 10 * few, 1),
        ("ten times as long", few // 10, 10),
    ):
        batches = list(requests(rows, sessions, repeat))
        megabytes = sum(len(body) for body, _ in batches) / 1e6
        costs = (1000 * spans_in(batches) / run(config, batches)[0] / megabytes for config in ({}, NO_MODEL))
        table.append([name, f"{sessions:,}", f"{megabytes:,.0f}", *(f"{cost:.1f}" for cost in costs)])
    print_table(*table)


def kafka():
    """The topics are filled while no worker runs. What a worker needs to start is measured apart, and left out."""
    batches = list(requests(rows, options.sessions))
    table = [["Workers", "Spans a second", "µs a span: receiver", "workers", "broker", "ClickHouse", "Receiver's peak"]]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as parts:
        broker = Broker(Path(folder), make_certificate(Path(folder)))
        front = ClickHouse(Path(folder))
        parts.callback(broker.kill)
        parts.callback(front.kill)
        for count in (1, 2):
            config = {"log": {"kafka": broker.config(partitions=6)}, "store": front.config()}
            table.append(work_off(batches, config | {"deidentify": {"key": "k" * 16}}, count, broker, front))
    print_table(*table)


def work_off(batches, config, count, broker, front):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        with service(config, "--role", "worker") as idle_worker:
            to_start = cpu(idle_worker)
            idle_worker.process.terminate()  # It leaves the group at once.
            idle_worker.process.wait()
        receiver = stack.enter_context(service(config, "--role", "receiver", "--grpc-port", free_port()))
        before = [cpu(receiver), count * to_start, cpu(broker), cpu(front)]
        for body, _ in batches:
            post(receiver.http, body)
        workers = list(pool.map(lambda _: stack.enter_context(service(config, "--role", "worker")), range(count)))
        began = time.monotonic()
        flush(receiver)
        took = time.monotonic() - began
        spent = np.array([cpu(receiver), sum(map(cpu, workers)), cpu(broker), cpu(front)]) - before
        assert sum(metric(worker, "sessions_total") for worker in workers) == options.sessions
        costs = (f"{1e6 * seconds / spans_in(batches):.0f}" for seconds in spent)
        return [count, f"{spans_in(batches) / took:,.0f}", *costs, f"{peak_megabytes(receiver)} MB"]


def start():
    """Each is the middle of five, with the name model and the word lists cached."""

    def until_ready():
        began = time.monotonic()
        with service({}):
            return time.monotonic() - began

    def to_score(file):
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, "-m", "tracejury", "score", file], capture_output=True)
        return sum(os.times()[2:4]) - before

    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows[:5])
        file.flush()
        print_table(
            ["`serve` is ready on a new folder", "`score` on five conversations"],
            [
                f"{np.median([until_ready() for _ in range(5)]):.1f} s",
                f"{np.median([to_score(file.name) for _ in range(5)]):.2f} CPU-s",
            ],
        )


def large_store():
    measure_large_store(rows, options.stored)


PARTS = {part.__name__: part for part in (throughput, latency, memory, scaling, kafka, start, large_store)}
parser = arguments(__doc__)
parser.add_argument("--phoenix", help="the python of a venv that has arize-phoenix")
parser.add_argument("--sessions", type=int, default=2000)
parser.add_argument("--rounds", type=int, default=5, help="of the throughput, of which the medians are given")
parser.add_argument("--stored", type=int, default=10_000_000)
parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
options = parser.parse_args()
rows = read_rows(options.data / "tau-retail-two-versions" / "conversations.jsonl.gz")
model = subprocess.getoutput("grep -m1 'model name' /proc/cpuinfo").partition(": ")[2]
print(f"{os.cpu_count()} cores of {model}\n")
for name in options.only:
    PARTS[name]()
