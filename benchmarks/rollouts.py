"""Simulated rollouts, decided by the product's own metrics, standards, sampler and policy.

A 10% canary serves 50,000 sessions a day. Only the store is left out: counts are drawn, and not rolled up from rows.
"""

from collections import defaultdict

import numpy as np

from alerts.compare import compare_side_by_side
from alerts.decide import Ground, Ruling, decide
from alerts.evidence import CAN_HOLD, ReleaseEvidence, RunningDeadline
from alerts.standards import standards_of
from alerts.stats.canary import side_by_side
from alerts.stats.counts import Counts
from ingest.files.chat import Conversation
from samplers.pick import Past, pick
from samplers.risk import Risk
from samplers.undecided import Undecided
from scorers.config import BUILT_IN_RUBRIC
from scorers.groups import rule_groups
from scorers.judges.judge import Judge
from scorers.rubric import Rubric
from scorers.signals import derive_signals
from tracejury.config import Config
from tracejury.monitor.metrics import good_share_of, metrics_of
from tracejury.offline.scoring import session_of_conversation

PACE = 50_000 / 1440
SHARE = 0.1
OUTCOME = {"signals": {"task_completed": {"good": "high"}}}
JUDGE = {
    "judge": {"base_url": "http://judge.invalid", "model": "m"},
    "criteria": [*BUILT_IN_RUBRIC, {"name": "goal_met", "judge": "goal_met"}],
}


class Policy:
    """The metrics and thresholds that the monitor derives from a config, with its judges calibrated."""

    def __init__(self, settings):
        self.config = Config.model_validate(settings)
        versions = Rubric(self.config.rubric).versions | Judge(self.config.judge, self.config.rubric).versions
        metrics = metrics_of(self.config, versions, self.config.all_signals, calibrated=set(versions.items()))
        posted = [metric for metric in metrics if metric.role != "advisory"]
        posted += [good_share_of(metric) for metric in posted if metric.is_posted_outcome]
        standards = standards_of([metric.kind for metric in posted], self.config.monitor)
        self.deciding = [pair for pair in zip(posted, standards, strict=True) if pair[0].role in CAN_HOLD]
        self.delay = int(self.config.monitor.delay // 60)

    def rulings(self, arms, looks, deadline=None, tests_non_inferiority=False):
        """Yield each evaluation's minute and ruling, up to a rollback. `arms` has both arms' counts for each metric."""
        ruling = Ruling("wait", Ground.NOTHING_NEW)
        running = RunningDeadline("promote", deadline * 60, deadline * 60, True) if deadline else None
        for minute in looks:
            comparisons = []
            for metric, standard in self.deciding:
                if metric.name not in arms:  # Every outcome is posted, so the share of good ones is not compared apart.
                    continue
                settled = [arm.between(0, minute - self.delay - 1) for arm in arms[metric.name]]
                seeks = tests_non_inferiority and ruling.decision == "wait"
                blank = metric.blank_comparison("canary")
                comparisons.append(compare_side_by_side(blank, *side_by_side(*settled), standard, seeks))
            evidence = ReleaseEvidence(
                minute * 60, ruling.decision, ruling.hold, comparisons=comparisons, deadline=running
            )
            ruling = decide(evidence)
            yield minute, ruling
            if ruling.decision == "rollback":
                return


def failures_of(row):
    """Score one real conversation with the built-in rubric, and return which deciding metrics it fails."""
    session = session_of_conversation(Conversation(**row))
    verdicts = Rubric(BUILT_IN_RUBRIC).score(session)
    codes = {verdict.criterion: verdict.finding.code for verdict in verdicts if verdict.finding.status == "fail"}
    failures = derive_signals(session) | {"task_completed": row["reward"] < 1}
    for group in rule_groups(BUILT_IN_RUBRIC):
        failures[group.name] = any(codes[name] not in group.ignored_codes for name in codes.keys() & group.criteria)
    return failures


def independent(chance, **rates):
    """Return a population of sessions that fail each metric at its rate, and independently of the others."""
    size = 1000
    columns = {name: chance.permutation(size) < rate * size for name, rate in rates.items()}
    return [{name: column[number] for name, column in columns.items()} for number in range(size)]


def draw(chance, canary, baseline, minutes):
    """Draw each minute's sessions from both populations, and return both arms' counts for each metric."""
    arms = defaultdict(list)
    for population, share in ((canary, SHARE), (baseline, 1 - SHARE)):
        sessions = chance.poisson(PACE * share, minutes)
        minute_of = np.repeat(np.arange(minutes), sessions)
        drawn = chance.integers(len(population), size=len(minute_of))
        for name in population[0]:
            fails = np.array([session.get(name, 0) for session in population])[drawn]
            arms[name].append(Counts.of(np.arange(minutes), sessions, np.bincount(minute_of, fails, minutes)))
    return arms


def draw_judged(chance, rates, minutes, sampling):
    """Put every session through the sampler. Return both arms' counts, and the minute of each pick."""
    past = Past(undecided=Undecided())
    rows = {"canary": [], "baseline": []}
    for minute in range(-60, minutes):  # The baseline serves alone for an hour first.
        for _ in range(chance.poisson(PACE)):
            version = "canary" if minute >= 0 and chance.random() < SHARE else "baseline"
            chosen = pick(Risk(), version, (minute + 1440) * 60, chance.random(), past, sampling)
            failed = chosen.picked and chance.random() < rates[version]
            if minute >= 0:
                rows[version].append((minute, chosen.picked, failed, chosen.probability, chosen.base_rate))
    arms = []
    for own in rows.values():
        minute, picked, failed, probability, base_rate = np.array(own, dtype=float).T
        arms.append(Counts.of(minute, 1, failed, picked=picked, probability=probability, base_rate=base_rate).merged())
    return arms, np.concatenate([np.repeat(arm.minute, arm.picked.astype(int)) for arm in arms])


def endings(chance, policy, canary, baseline, minutes=55):
    """Return how a rollout stands once so many minutes of it are counted: `rollback`, `held` or `wait`."""
    arms = draw(chance, canary, baseline, minutes)
    *_, (_, last) = policy.rulings(arms, range(policy.delay + 1, policy.delay + minutes + 1))
    return "held" if last.hold else last.decision


def unchanged_for_a_day(chance, policy, population):
    """Return whether it was rolled back, and whether it was ever held. It has a deadline of an hour.

    An evaluation uses the highest e-value of any minute so far, so fewer evaluations later on miss nothing.
    """
    looks = [*range(20, 120, 10), *range(120, 1441, 120)]
    rulings = [ruling for _, ruling in policy.rulings(draw(chance, population, population, 1440), looks, deadline=60)]
    return rulings[-1].decision == "rollback", any(ruling.hold for ruling in rulings)


def judged_regression(chance, policy, mechanics):
    """Return the minutes until a judged rate of 10% → 20% is rolled back, and the sessions judged by then."""
    minutes = 180
    arms = draw(chance, mechanics, mechanics, minutes)
    arms["goal_met"], picks = draw_judged(chance, {"canary": 0.2, "baseline": 0.1}, minutes, policy.config.sampling)
    *_, (minute, last) = policy.rulings(arms, range(policy.delay + 1, minutes))
    return minute if last.decision == "rollback" else np.inf, int((picks < minute).sum())


def is_promoted_by_the_deadline(chance, policy, mechanics):
    """An outcome goes from failing 20% of sessions to 30%, under a deadline of one hour that promotes."""
    arms = draw(chance, mechanics, mechanics, 60)
    arms |= draw(chance, independent(chance, task_completed=0.3), independent(chance, task_completed=0.2), 60)
    rulings = policy.rulings(arms, range(15, 61, 5), deadline=60, tests_non_inferiority=True)
    return any(ruling.decision == "promote" for _, ruling in rulings)


def minutes_to_promotion(chance, policy, population):
    arms = draw(chance, population, population, 600)
    rulings = policy.rulings(arms, range(40, 600, 2), tests_non_inferiority=True)
    return next((minute for minute, ruling in rulings if ruling.decision == "promote"), np.inf)
