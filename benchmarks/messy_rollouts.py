"""Measures the release policy on the rollouts in `scenarios.py`.

Each goes through the monitor's own review of releases. Only the store is left out: the counts by minute are drawn.
"""

from collections import Counter
from dataclasses import replace
from multiprocessing import Pool

import numpy as np
from common import arguments, print_table
from scenarios import SCENARIOS

from scorers.rubric import Rubric
from tracejury.config import Config
from tracejury.monitor.diagnosis import Diagnoser
from tracejury.monitor.load import Deployment, EvaluationTime
from tracejury.monitor.metrics import metrics_of
from tracejury.monitor.releases import ReleaseReview
from tracejury.store.counts import CountCache, Counted, CountedDeployment, CountsDelta
from tracejury.store.exposures import ADMITTED_A_DAY, RepeatUsers
from tracejury.store.objects import UnitOfWork
from tracejury.store.releases import Declaration

ORIGIN = 20_000 * 1440 + 120
KEY = "shop", "production"
IDLE = 5  # A session is stored after so many minutes.


class NoStore:
    """Answers the one query that a decision depends on. The others only describe a release, and get no rows."""

    traffic = None

    def rows_as(self, kind, *_, **__):
        if kind is not RepeatUsers:
            return []
        known = self.traffic.where((self.traffic.user >= 0) & (self.traffic.minute >= 0) & admitted(self.traffic))
        own, other = (np.bincount(known.user, known.is_candidate == arm, 1) for arm in (True, False))
        return [RepeatUsers(own.sum(), other.sum(), own @ own, other @ other, own @ other)]

    def rows(self, *_, **__):
        return []

    select = column = value = rows


def admitted(traffic):
    """Return which sessions are among their user's first few of the day."""
    key = traffic.user * 100 + (ORIGIN + traffic.minute) // 1440 % 100
    order = np.argsort(key, kind="stable")
    place = np.empty(len(key), dtype=int)
    place[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return (traffic.user < 0) | (place < ADMITTED_A_DAY)


def count_rows(traffic, metrics, strata):
    """Yield the rows that the store would give for this traffic."""
    everyone = np.ones(len(traffic.minute), dtype=bool)
    # Each metric has the sessions that it has a verdict for, and those that fail it.
    verdicts = {
        "task_completed": (traffic.has_outcome, traffic.fails),
        "complaint": (everyone, traffic.complains),
        "unanswered": (everyone, traffic.crashes | traffic.is_unfinished),
        "broken_replies": (~traffic.is_unfinished, traffic.crashes),
        "symptoms": (everyone, ~everyone),
    } | dict.fromkeys(("asks_for_human", "repeated_question", "handoff"), (everyone, ~everyone))
    series = [(counted, "", "", everyone, ~everyone) for counted in (Counted.SESSIONS, Counted.STARTED_SESSIONS)]
    series += [(m.counted, m.name, m.scorer_version, *verdicts[m.name]) for m in metrics if m.name in verdicts]
    is_admitted = admitted(traffic)
    for is_candidate, segment, admits in set(zip(traffic.is_candidate, traffic.segment, is_admitted, strict=True)):
        own = (traffic.is_candidate == is_candidate) & (traffic.segment == segment) & (is_admitted == admits)
        minutes, place = np.unique(ORIGIN + traffic.minute[own], return_inverse=True)
        for counted, name, scorer_version, is_known, fails in series:
            total, known, failed = (np.bincount(place, item[own]) for item in (everyone, is_known, is_known & fails))
            units = known if counted == Counted.SIGNAL_VALUES else total
            tallies = {"units": units, "failed": failed, "passed": known - failed, "unknown": units - known}
            if units.any():
                tallies |= {"minutes": minutes, "strata": np.full(len(minutes), strata.index(segment))}
                yield {key: values[units > 0] for key, values in tallies.items()} | {
                    "version": "2" if is_candidate else "1",
                    "counted": counted,
                    "metric": name,
                    "scorer_version": scorer_version,
                    "admitted": bool(admits),
                    "bin": 0,
                    "first_seen": 60.0 * minutes[0],
                }


def evaluations(scenario, seed):
    """Yield the minute of each evaluation and the candidate's release, up to a rollback."""
    traffic = scenario.draw(np.random.default_rng(seed))
    config = Config.model_validate(scenario.settings)
    metrics = metrics_of(config, Rubric(config.rubric).versions, config.all_signals, calibrated=())
    diagnoser = Diagnoser(None, lambda: 0.0)
    store = NoStore()
    strata = np.unique(traffic.segment).tolist()
    unit_of_work = UnitOfWork(store, KEY)
    if scenario.declares_share:
        unit_of_work.put(Declaration().with_share(scenario.share, 0), *KEY, "2")
    for minute in range(scenario.looks_every + 1, scenario.minutes + 2, scenario.looks_every):
        now = 60.0 * (ORIGIN + minute)
        store.traffic = traffic.where(traffic.minute < minute - IDLE)
        counted = CountedDeployment(*KEY, last=ORIGIN + int(store.traffic.minute.max()), closed_at=now, built=now)
        cache = CountCache()
        cache.add(CountsDelta(counted, 0, 0, rows=list(count_rows(store.traffic, metrics, strata)), strata=strata))
        deployment = Deployment(
            store, unit_of_work, counted, cache, config.monitor, "", EvaluationTime(now, 0.0, 0.0, False)
        )
        for release, _ in ReleaseReview(deployment, metrics, [], diagnoser, []).review_all():
            if release.version == "2":
                yield minute, release
                if release.decision == "rollback":
                    return


def outcomes_of(name, seed):
    """Return what happened at any time in one rollout."""
    scenario = SCENARIOS[name]
    seen = set()
    for minute, release in evaluations(scenario, [seed, *name.encode()]):
        seen.add("held" if release.held else release.decision)
        if release.decision == "promote" and minute <= (scenario.deadline or 0) + 1:
            seen.add("in time")
    return seen


def small_segment(seed):
    """Return the minutes to the rollback of a 10% canary that breaks one segment, and whether that is named."""
    scenario = replace(SCENARIOS["breaks a small segment"], share=0.1, deadline=None, minutes=600, looks_every=15)
    *_, (minute, release) = evaluations(scenario, seed)
    is_rolled_back = release.decision == "rollback"
    return minute if is_rolled_back else np.inf, is_rolled_back and "island" in " ".join(release.reasons)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("names", nargs="*", default=[*SCENARIOS, "segment"])
    options = parser.parse_args()
    rows = []
    with Pool() as pool:
        for name in filter(SCENARIOS.__contains__, options.names):
            runs = pool.starmap(outcomes_of, [(name, seed) for seed in range(options.runs)])
            counts = Counter(outcome for seen in runs for outcome in seen)
            shares = [f"{counts[outcome] / options.runs:.1%}" for outcome in ("promote", "in time", "held", "rollback")]
            rows.append([name, SCENARIOS[name].truth, *shares])
        print_table(["The candidate", "Truth", "Promoted", "by the deadline", "Held", "Rolled back"], *rows)
        if "segment" in options.names:
            minutes, is_named = np.array(pool.map(small_segment, range(options.runs))).T
            print(f"One segment of 5%, 10→60%: median {np.median(minutes):.0f} min; named {is_named.mean():.1%}")


if __name__ == "__main__":
    main()
