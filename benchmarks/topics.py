"""Measures topics through the service: agreement with labels on sessions not learnt from, and notices of new topics."""

import itertools
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from common import arguments, print_table, read_rows
from scipy.stats import entropy

from tests.support.harness import Harness
from tests.support.traffic import conversation, says, user
from tracejury.store.connection import Store

ON = {"topics": {}}
databases = itertools.count()


class Traffic:
    """A service, and sessions that arrive at a steady pace."""

    def __init__(self, folder, an_hour=600, **config):
        database = f"topics_{next(databases)}"
        self.app = Harness(folder / database, lambda: Store.embedded(folder / "clickhouse", database), config | ON)
        self.pause = 3600 / an_hour
        self.numbers = itertools.count()

    def send(self, labelled):
        """Store the sessions, and let the topics' loop take one step. Return the sessions' stored ids."""
        ids = [f"s{next(self.numbers)}" for _ in labelled]
        spans = []
        for session_id, (_, messages) in zip(ids, labelled, strict=True):
            self.app.now += self.pause
            spans += conversation(session_id, messages, start=self.app.now - 60)
        self.app.send(spans)
        self.app.service.pipeline.flush()
        self.app.service.topics.step(is_flush=True)
        return list(map(self.app.service.hasher.session_id, ids))

    def notices(self):
        return [alert["summary"] for alert in self.app.alerts() if alert["kind"] == "input_drift"]


def nmi(first, second):
    apart, other, joint = (entropy(list(Counter(x).values())) for x in (first, second, zip(first, second, strict=True)))
    return 2 * (apart + other - joint) / (apart + other)


def agreement(folder, labelled, learnt_from, seed):
    rows = random.Random(seed).sample(labelled, learnt_from + 1000)
    traffic = Traffic(folder, sampling={"rate": 1}, deidentify={"model": "dslim/distilbert-NER"})
    traffic.send(rows[:learnt_from])
    traffic.app.restart(sampling={"rate": 0.001, "quota": 0})
    ids = traffic.send(rows[learnt_from:])
    found = {row["id"]: row for row in traffic.app.store.rows("SELECT id, topic, topic_is_unprompted FROM sessions")}
    topics = [found[name]["topic"] for name in ids]
    unprompted = np.mean([found[name]["topic_is_unprompted"] for name in ids])
    traffic.app.service.close()
    return (
        nmi([label for label, _ in rows[learnt_from:]], topics),
        len(set(topics) - {""}),
        topics.count("") / len(ids),
        unprompted,
    )


def warmed_up(folder, steady, chance):
    """Topics are learnt from 600 openings, and then the service runs on default settings."""
    traffic = Traffic(folder, sampling={"rate": 1})
    traffic.send(chance.choices(steady, k=600))
    traffic.app.restart(sampling={})
    return traffic


def planted(folder, labelled, seed):
    """Return the sessions until a held-out label, at 10% of the traffic, is noticed, and until it is a topic."""
    chance = random.Random(seed)
    label = chance.choice(sorted({label for label, _ in labelled}))
    new, steady = ([row for row in labelled if (row[0] == label) == is_new] for is_new in (True, False))
    traffic = warmed_up(folder, steady, chance)
    traffic.send(chance.choices(steady, k=1000))
    noticed = named = np.inf
    for sent in range(100, 1001, 100):
        traffic.send([chance.choice(new if chance.random() < 0.1 else steady) for _ in range(100)])
        noticed = min(noticed, sent) if traffic.notices() else noticed
        if any("new topic" in notice for notice in traffic.notices()):
            named = sent
            break
    print(label, noticed, named, traffic.notices(), flush=True)
    traffic.app.service.close()
    return noticed, named


def false_notices(folder, labelled, sessions):
    chance = random.Random(0)
    traffic = warmed_up(folder, labelled, chance)
    for _ in range(sessions // 250):
        traffic.send(chance.choices(labelled, k=250))
    notices = traffic.notices()
    traffic.app.service.close()
    return notices


def opening(messages):
    """The first six messages with text are enough, and keep the runs short."""
    return [{"role": m["role"], "content": m["content"]} for m in messages if m["role"] != "tool" and m.get("content")][
        :6
    ]


parser = arguments(__doc__)
parser.add_argument("part", choices=["agreement", "planted", "steady"])
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--sessions", type=int, default=20_000, help="of steady traffic")
options = parser.parse_args()
star = read_rows(options.data / "star-dialogues" / "conversations.jsonl.gz")
star = [row for row in star if {"user", "assistant"} <= {message["role"] for message in opening(row["messages"])}]
banking = read_rows(options.data / "intents-banking77" / "requests.jsonl")
SETS = {
    "STAR": [(row["tasks"][0], opening(row["messages"])) for row in star if len(row["tasks"]) == 1],
    "BANKING77": [(row["intent"], [user(row["text"]), says("Let me look.")]) for row in banking],
}
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    keeper = Store.embedded(folder / "clickhouse")
    if options.part == "agreement":
        table = []
        for (name, labelled), size in itertools.product(SETS.items(), (200, 500, 1000)):
            means = np.mean([agreement(folder, labelled, size, seed) for seed in range(options.runs)], axis=0)
            table.append([name, size, f"{means[0]:.2f}", f"{means[1]:.0f}", f"{means[2]:.0%}", f"{means[3]:.0%}"])
        print_table(["", "Learnt from", "NMI", "Topics", "Near no topic", "Unprompted"], *table)
    for name, labelled in SETS.items():
        if options.part == "planted":
            noticed, named = np.array([planted(folder, labelled, seed) for seed in range(options.runs)]).T
            print(f"{name}: noticed within 500 in {(noticed <= 500).sum()} of {options.runs}, at a median of")
            print(f"{np.median(noticed)}; a topic of its own within 1,000 in {(named <= 1000).sum()}")
        if options.part == "steady":
            print(name, false_notices(folder, labelled, options.sessions))
