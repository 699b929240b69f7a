"""Sends the same traffic twice, once among seeded faults, and compares every session that was stored."""

import contextlib
import gzip
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import yaml
from common import arguments, print_table

from tests.support import bad_inputs
from tests.support.parts import Broker, ClickHouse, make_certificate
from tests.support.rollouts import CAREFUL, HASTY, P0
from tests.support.servers import Process, Scripted, verdict, wait_until
from tests.support.traffic import GOOD, TOOL_FAILS, request, span, turns
from tracejury.config import Config
from tracejury.runtime.stored import open_store

parser = arguments(__doc__)
parser.add_argument("log", choices=("embedded", "kafka"))
parser.add_argument("--faults", type=int, default=120)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
chance = random.Random(options.seed)
SESSIONS_FOR_EACH_FAULT = 10
STORED = """
    SELECT id, turns, model_calls, tool_calls, input_tokens, arrayMap(r -> (r.criterion, r.status), rules) AS verdicts,
        arrayMap(step -> JSONExtractString(step, 'text'), JSONExtractArrayRaw(steps)) AS texts
    FROM sessions LEFT JOIN (SELECT session_id AS id, steps FROM transcript_rows FINAL) AS t USING id
    WHERE service = 'shop' ORDER BY id"""
BAD_INPUTS = (
    bad_inputs.wrappers_of_equal_times,
    bad_inputs.recursive_schema,
    bad_inputs.pasted_log,
    bad_inputs.large_results,
    bad_inputs.constant_id,
    bad_inputs.rootless,
    bad_inputs.many_versions,
    bad_inputs.hangs_the_scorer,
)


def traffic():
    """Return a request for each fault. A session's three turns are in three of them, so it is open across faults."""
    spans = [[] for _ in range(options.faults + 2)]
    for number in range(options.faults * SESSIONS_FOR_EACH_FAULT):
        messages = [message for _ in range(3) for message in chance.choice([GOOD, TOOL_FAILS, CAREFUL, HASTY])]
        for later, turn in enumerate(turns(f"s{number}", messages)):
            spans[number // SESSIONS_FOR_EACH_FAULT + min(later, 2)] += turn
    return [request(own) for own in spans]


class Installation:
    """The processes of one run: one that does all, or a receiver and two workers on Kafka."""

    def __init__(self, folder, outside, on_kafka):
        folder.mkdir()
        (folder / "mine.py").write_text(bad_inputs.HANGING_SCORER)
        scorer = {"name": "mine", "rule": {"python": {"function": f"{folder}/mine.py:check", "timeout": 3}}}
        rules = [{"name": name, "rule": name} for name in ("tool_error", "empty_reply", "valid_arguments")]
        self.config = {
            "deidentify": {"model": "none", "key": "the same key in both runs"},
            "sampling": {"rate": 1},
            "sessions": {"idle": "4s"},
            "criteria": [
                *rules,
                *P0,
                scorer,
                {"name": "fine", "judge": {"rubric": "It is fine."}, "when": {"service": "bad"}},
            ],
            "judge": {"base_url": outside.url, "model": "m", "timeout": 2},
            "alerts": {"webhooks": [{"url": outside.url + "/hook"}]},
        }
        self.folder = folder
        self.parts = {}
        self.peak = Counter()
        roles = {"all": "receiver,worker,judge,monitor"}
        if on_kafka:
            for name in ("broker", "store"):
                (folder / name).mkdir()
            self.parts = {
                "broker": Broker(folder / "broker", make_certificate(folder)),
                "store": ClickHouse(folder / "store"),
            }
            self.config |= {"log": {"kafka": self.parts["broker"].config()}, "store": self.parts["store"].config()}
            roles = {"worker 1": "worker,judge,monitor", "worker 2": "worker", "receiver": "receiver"}
        (folder / "config.yaml").write_text(yaml.safe_dump(self.config))
        self.roles = roles
        self.processes = {}
        for name in roles:
            self.start(name)

    @property
    def front(self):
        return self.processes.get("receiver") or self.processes["all"]

    def start(self, name):
        self.processes[name] = Process(
            self.folder / "data", "--config", self.folder / "config.yaml", "--role", self.roles[name]
        )

    def note_memory(self):
        for name, server in self.processes.items():
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            kilobytes = next(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))
            self.peak[name] = max(self.peak[name], kilobytes // 1024)

    def send(self, item):
        wait_until(lambda: self.front.export(item).status_code == 200, patience=300)

    def finish(self):
        server = next(iter(self.processes.values()))
        wait_until(lambda: server.http.post("/api/flush", timeout=900).is_success, patience=900)
        self.note_memory()
        with open_store(Config.model_validate(self.config), self.folder / "data") as store:
            return store.rows(STORED)

    def close(self):
        for part in (*self.processes.values(), *self.parts.values()):
            part.kill()


def faults(run, sent, outside):
    """Return each fault by its name. One is given its number."""

    def restart(is_kind):
        name = chance.choice(list(run.processes))
        process = run.processes[name].process
        process.terminate() if is_kind else process.kill()
        process.wait(60)
        run.start(name)

    def outage(name):
        run.parts[name].kill()
        time.sleep(chance.uniform(0, 3))
        run.parts[name].start()

    def large_bodies(number):
        spans = [span((number, n), "http", {"note": "plain words " * 43_000}) for n in range(30)]
        body = gzip.compress(request(spans, service="bad").SerializeToString(), 1)
        headers = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
        with ThreadPoolExecutor(12) as pool, contextlib.suppress(httpx.TransportError):
            list(pool.map(lambda _: run.front.http.post("/v1/traces", content=body, headers=headers), range(12)))

    def hang_outside(number):
        outside.is_up.clear()
        threading.Timer(5, outside.is_up.set).start()

    def forget(number):
        next(iter(run.processes.values())).http.post("/api/forget", json={"session": "constant"})

    known = {make.__name__.replace("_", " "): lambda n, make=make: run.send(make(f"bad {n}")) for make in BAD_INPUTS}
    known |= {
        "kill": lambda number: restart(is_kind=False),
        "SIGTERM": lambda number: restart(is_kind=True),
        "resend": lambda number: run.send(chance.choice(sent)),
        "large bodies at once": large_bodies,
        "judge and webhook hang": hang_outside,
        "forget": forget,
    }
    return known | {f"{name} outage": lambda number, name=name: outage(name) for name in run.parts}


def main(folder):
    outside = Scripted()
    outside.is_up = threading.Event()
    outside.is_up.set()
    outside.answer = lambda request: outside.is_up.wait() and verdict("pass")
    requests = traffic()
    with contextlib.closing(Installation(folder / "calm", outside, on_kafka=False)) as calm:
        for item in requests:
            calm.send(item)
        expected = calm.finish()

    drawn = Counter()
    with contextlib.closing(Installation(folder / "soak", outside, options.log == "kafka")) as run:
        sent = []
        known = faults(run, sent, outside)
        weights = [{"kill": 3, "resend": 3}.get(name, 1) for name in known]
        for number, item in enumerate(requests):
            run.send(item)
            sent.append(item)
            if number < options.faults:
                (name,) = chance.choices(list(known), weights)
                drawn[name] += 1
                time.sleep(chance.uniform(0, 0.5))
                run.note_memory()
                known[name](number)
        stored = run.finish()

    by_id = {row["id"]: row for row in stored}
    differing = [(row, by_id[row["id"]]) for row in expected if by_id.get(row["id"], row) != row]
    print_table(["Fault", "Times"], *drawn.most_common())
    print_table(["Process", "Peak MB"], *run.peak.items())
    lost = len({row["id"] for row in expected} - by_id.keys())
    print_table(
        ["Sessions", "Lost", "Extra", "Different"],
        [len(expected), lost, len(stored) + lost - len(expected), len(differing)],
    )
    for pair in differing[:3]:
        print(*pair, sep="\n")
    return stored != expected


with tempfile.TemporaryDirectory() as scratch:
    raise SystemExit(main(Path(scratch)))
