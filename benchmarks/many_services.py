"""What an evaluation costs with many services and versions, and how long a P0 alert waits beside them."""

import random
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from common import arguments, print_table

from tests.support.harness import Harness
from tests.support.traffic import GOOD, TOOL_FAILS, conversation, request, says, user, uses
from tracejury.store.connection import Store
from tracejury.store.incidents import stored_alerts

parser = arguments(__doc__)
parser.add_argument("--services", type=int, default=100)
parser.add_argument("--versions", type=int, default=200, help="of the one service that has many")
parser.add_argument("--pods", type=int, default=2000, help="versions of one session each, beside the P0 alert")
options = parser.parse_args()
chance = random.Random(1)
NO_DELETE = {"name": "no_delete", "priority": "P0", "rule": {"must_not_call": "delete_all"}}


def send(app, service, version, starts, environment="production"):
    spans = []
    for start in starts:
        messages = TOOL_FAILS if chance.random() < 0.1 else GOOD
        root = {"channel": f"channel {chance.randrange(20)}"}
        spans += conversation(f"s{chance.random()}", messages, start=start, step=chance.uniform(0.5, 2), root=root)
    assert app.export(request(spans, version, service, {"deployment.environment.name": environment})).is_success


def send_minutes(app, minutes, sessions):
    def starts():
        return [app.now - 660 - chance.uniform(0, minutes * 60) for _ in range(sessions)]

    for number in range(options.services):
        for version in ("1.0", "1.1"):
            send(app, f"service-{number}", version, starts())
    for number in range(options.versions):
        send(app, "many", f"1.{number}", starts())
    app.service.pipeline.flush()


def cpu_of(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def looks(app):
    send_minutes(app, minutes=60, sessions=30)
    first = cpu_of(app.service.monitor.evaluate)
    later = []
    for _ in range(3):
        app.now += 60
        send_minutes(app, minutes=1, sessions=1)
        later.append(cpu_of(app.service.monitor.evaluate))
    return [
        ["the first evaluation, in depth", first],
        ["an evaluation, with new sessions of every version", sorted(later)[1]],
    ]


def flushes(app):
    for number in range(200):
        send(app, "preview", "1.0", [app.now - 60] * 3, f"pull-{number}")
    first = cpu_of(app.flush)
    app.now += 60
    send(app, "preview", "1.0", [app.now - 60], "pull-0")
    return [
        ["a flush with 200 new environments", first],
        ["a flush after a session in one of them", cpu_of(app.flush)],
    ]


def p0_beside_a_look(app):
    app.restart(criteria=[NO_DELETE])
    for number in range(options.pods):
        send(app, "pods", f"build-{number:04x}", [app.now - 600 + number / 4])
    app.service.pipeline.flush()
    app.send(conversation("bad", [user("Go."), *uses("delete_all"), says("Done.")], start=app.now - 60), service="zoo")
    app.service.pipeline.flush()
    began = time.perf_counter()
    look = threading.Thread(target=app.service.monitor.evaluate)
    look.start()
    app.service.monitor.evaluate_urgent()
    while not any(alert.service == "zoo" for alert in stored_alerts(app.store)):
        time.sleep(0.1)
    alerted = time.perf_counter() - began
    look.join()
    whole = time.perf_counter() - began
    return [
        [f"wall time to a P0 alert, beside an evaluation with {options.pods:,} more versions", alerted],
        ["that evaluation", whole],
    ]


if __name__ == "__main__":
    rows = []
    for parts in ([flushes], [looks, p0_beside_a_look]):
        with tempfile.TemporaryDirectory() as scratch:
            config = {"sessions": {"segment": "channel"}}
            app = Harness(Path(scratch) / "service", partial(Store.embedded, Path(scratch) / "store"), config)
            rows += [row for part in parts for row in part(app)]
            app.service.close()
    print_table(["", "CPU-seconds"], *([name, f"{seconds:.1f}"] for name, seconds in rows))
