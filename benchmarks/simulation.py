"""Simulated traffic through the monitor's own functions. Each check gives one figure, and has a limit to meet.

The setting: 50,000 sessions a day, 5% sampled, and 2% more that are high-risk and fail four times as often.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from alerts.stats.canary import evidence_worse, side_by_side
from alerts.stats.counts import Counts
from alerts.stats.drift import NAMED, cause_of_rise, episodes, mix_or_rate
from alerts.stats.promotion import ENOUGH, not_worse
from alerts.stats.rates import Sums, corrected_rate, interval, weighted_rate, wilson
from samplers.pick import equal_split
from tracejury.store.exposures import ADMITTED_A_DAY

DAY = 1440
PACE = 50_000 / DAY
SAMPLED = 0.05
RISKY = 0.02
ORDINARY = 1 / (1 - RISKY + 4 * RISKY)  # an ordinary session's failure rate, for an overall rate of 1


def arm(chance, sessions, rate, odds=SAMPLED, start=0, segment=0):
    """`sessions` has a count for each minute. With an inclusion probability of 1, it is a rule."""
    minutes = start + np.arange(len(sessions))
    risky = chance.binomial(sessions, RISKY)
    parts = []
    for size, probability, fails in ((sessions - risky, odds, rate * ORDINARY), (risky, 1.0, 4 * rate * ORDINARY)):
        scored = chance.binomial(size, probability)
        failed = chance.binomial(scored, np.minimum(fails, 1))
        extra = {"probability": probability, "base_rate": odds, "stratum": segment}
        parts.append(Counts.of(minutes, size, failed, picked=scored, **extra))
    return Counts.join(parts)


def rollout(chance, rates, minutes=DAY, share=0.1, odds=(SAMPLED, SAMPLED), daily=1.0):
    canary, baseline = (chance.poisson(PACE * part, minutes) for part in (share, 1 - share))
    return side_by_side(
        arm(chance, canary, rates[0] * daily, odds[0]), arm(chance, baseline, rates[1] * daily, odds[1])
    )


EQUALISED = tuple(equal_split({"canary": 1, "baseline": 9}, SAMPLED).values())
RAMP = {
    "share": np.repeat([0.01, 0.05, 0.25, 0.5], DAY // 4),
    "daily": 1 + 0.5 * np.sin(np.arange(DAY) / DAY * 2 * np.pi),
}


def false_rollback(chance, metrics=1, **setting):
    return any(evidence_worse(*rollout(chance, (0.1, 0.1), **setting)).peak >= metrics / 0.05 for _ in range(metrics))


def heavy_sessions(chance):
    """A day in which 1% of the users have half of the sessions, and each user has a failure rate of their own."""
    activity = np.where(np.arange(20_000) < 200, 99.0, 1.0)
    user = np.repeat(np.arange(len(activity)), chance.poisson(activity * 50_000 / activity.sum()))
    failed = chance.random(len(user)) < chance.beta(0.4, 3.6, len(activity))[user]
    return user, failed, chance.random(len(user)) < SAMPLED


def false_rollback_with_heavy_users(chance):
    user, failed, picked = heavy_sessions(chance)
    minute = chance.integers(0, DAY, len(user))
    minute = minute[np.lexsort((minute, user))]
    admitted = np.arange(len(user)) - np.searchsorted(user, user) < ADMITTED_A_DAY
    on_canary = (chance.random(20_000) < 0.1)[user]
    arms = []
    for rows in (admitted & on_canary, admitted & ~on_canary):
        sessions = np.bincount(minute[rows], minlength=DAY)
        failures = np.bincount(minute[rows & picked & failed], minlength=DAY)
        picks = np.bincount(minute[rows & picked], minlength=DAY)
        arms.append(Counts.of(np.arange(DAY), sessions, failures, picked=picks, probability=SAMPLED, base_rate=SAMPLED))
    return evidence_worse(*side_by_side(*arms)).peak >= 20


def false_promotion(chance):
    return not_worse(*rollout(chance, (0.15, 0.1), 3 * DAY, odds=EQUALISED), 1.5).peak >= ENOUGH


def hours_to_catch(chance, before, after, odds=EQUALISED, minutes=3 * DAY):
    caught = evidence_worse(*rollout(chance, (after, before), minutes, odds=odds)).first_reached(200)
    return np.inf if caught is None else (caught + 1) / 60


def displayed_rate(chance, heavy=False):
    if heavy:
        user, failed, picked = heavy_sessions(chance)
        weight = np.full(len(user), 1 / SAMPLED)
    else:
        user = np.arange(50_000)
        risky = chance.random(50_000) < RISKY
        failed = chance.random(len(user)) < 0.1 * ORDINARY * np.where(risky, 4, 1)
        picked = risky | (chance.random(len(user)) < SAMPLED)
        weight = np.where(risky, 1, 1 / SAMPLED)
    user = np.unique(user[picked], return_inverse=True)[1]
    w = weight[picked]
    y = failed[picked]
    sums = np.bincount(user, w)
    fails = np.bincount(user, w * y)
    return weighted_rate(Sums(len(sums), w.sum(), w @ y, w @ w, sums @ sums, sums @ fails, fails @ fails))


def covers(rate, truth=0.1):
    return rate.low <= truth <= rate.high


RATES = np.array([0.05, 0.1, 0.25])
MIX = np.array([0.45, 0.4, 0.15])  # With this mix, 10% of all sessions fail.


def segmented(chance, start, minutes, mix=MIX, rates=RATES):
    return Counts.join(
        [arm(chance, chance.poisson(PACE * mix[n], minutes), rates[n], start=start, segment=n) for n in range(len(mix))]
    )


def drift_hours(chance, days, **now):
    episode = next(episodes(segmented(chance, -7 * DAY, 7 * DAY), segmented(chance, 0, days * DAY, **now)), None)
    return (episode.alarm + 1) / 60 if episode else np.inf


def named_rightly(chance):
    """Five points more, from the mix or from the rates; a day of it against a week."""
    by_mix = chance.random() < 0.5
    now = {"mix": MIX + np.array([-0.25, 0, 0.25])} if by_mix else {"rates": RATES + 0.05}
    split = mix_or_rate(segmented(chance, -7 * DAY, 7 * DAY), segmented(chance, 0, DAY, **now))
    return (abs(split.mix_z) >= NAMED, abs(split.rate_z) >= NAMED) == (by_mix, not by_mix)


def corrected_covers(chance, labels=150, judged=2500):
    """A judge that misses a quarter of the failures, and fails one good session in twenty."""
    failed = chance.random(judged) < 0.1
    flagged = chance.random(judged) < np.where(failed, 0.75, 0.05)
    draws = [
        chance.choice(failed[group], size, replace=False)
        for group, size in ((flagged, labels // 3), (~flagged, labels - labels // 3))
    ]
    return covers(corrected_rate(interval(flagged.mean(), judged), *(wilson(draw.sum(), len(draw)) for draw in draws)))


def false_rollback_of_a_cutover(chance):
    """The least history that is allowed, then a day; on any of ten rules."""
    for _ in range(10):
        before = arm(chance, np.full(10, 20), 0.1, 1.0, -10)
        after = arm(chance, chance.poisson(PACE, DAY), 0.1, 1.0)
        episode = next(episodes(before, after), None)
        if episode and episode.from_start and cause_of_rise(before, after) == "agent":
            return True
    return False


@dataclass
class Check:
    name: str
    trial: object
    at_most: float = np.inf
    at_least: float = -np.inf
    unit: str = "%"  # a mean of yes or no; "h" and "min" are medians; "points" is a mean

    def run(self, runs):
        chance = np.random.default_rng(list(self.name.encode()))
        results = [self.trial(chance) for _ in range(runs)]
        return float(np.median(results) if self.unit in ("h", "min") else abs(100 * np.mean(results)))


CHECKS = [
    Check("False rollbacks, 1 metric", false_rollback, 5),
    Check("False rollbacks, 10 metrics", partial(false_rollback, metrics=10), 5),
    Check("False rollbacks, a ramp from 1% to 50% and a daily cycle", partial(false_rollback, **RAMP), 5),
    Check("False rollbacks, equalised sampling", partial(false_rollback, odds=EQUALISED), 5),
    Check("False rollbacks, a rule", partial(false_rollback, odds=(1.0, 1.0)), 5),
    Check("False rollbacks, heavy users", false_rollback_with_heavy_users, 6),
    Check("False rollbacks of a cut-over, 200 sessions of history, 10 rules", false_rollback_of_a_cutover, 5),
    Check("False promotion in 3 days, at 1.5 times worse", false_promotion, 6),
    Check("Time to catch 10→15%, judged", partial(hours_to_catch, before=0.1, after=0.15), 24, unit="h"),
    Check("Time to catch 10→20%, judged", partial(hours_to_catch, before=0.1, after=0.2), 8, unit="h"),
    Check("Time to catch 0.5→3%, judged", partial(hours_to_catch, before=0.005, after=0.03), 13, unit="h"),
    Check(
        "Time to catch 10→20%, a rule",
        lambda chance: 60 * hours_to_catch(chance, 0.1, 0.2, (1.0, 1.0), DAY),
        unit="min",
    ),
    Check("Bias of the weighted rate at 10%", lambda chance: displayed_rate(chance).rate - 0.1, 0.2, unit="points"),
    Check("Coverage of its interval", lambda chance: covers(displayed_rate(chance)), at_least=94),
    Check("Coverage of its interval, heavy users", lambda chance: covers(displayed_rate(chance, True)), at_least=92),
    Check("Drift false alarms in 30 days, steady", lambda chance: drift_hours(chance, 30) < np.inf, 5),
    Check(
        "Drift false alarms in 30 days, mix reversed", lambda chance: drift_hours(chance, 30, mix=MIX[::-1]) < np.inf, 5
    ),
    Check("Drift: time to catch 10→20%", partial(drift_hours, days=1, rates=2 * RATES), 4, unit="h"),
    Check("Mix or rate named rightly", named_rightly, at_least=93),
    Check("Coverage of the label-corrected rate", corrected_covers, at_least=92),
]
