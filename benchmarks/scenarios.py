"""Rollouts with a known truth. `messy_rollouts.py` measures the policy on them, and the tests play each one once.

Version 1 is the baseline and version 2 the candidate, which starts at minute 0. Unless a scenario changes it, a tenth
of the tasks fail and every outcome is posted.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np

HISTORY = 40  # The baseline has served alone for so many minutes.
OUTCOME = {"signals": {"task_completed": {"good": "high"}}}


@dataclass
class Traffic:
    """Sessions, as parallel arrays."""

    minute: np.ndarray
    is_candidate: np.ndarray
    segment: np.ndarray
    user: np.ndarray  # It is -1 for a user who comes once.
    risk: np.ndarray  # This is the chance that the task fails.
    luck: np.ndarray
    is_posted: np.ndarray
    crashes: np.ndarray
    is_unfinished: np.ndarray
    complains: np.ndarray
    is_lost: np.ndarray

    @property
    def fails(self):
        return self.luck < self.risk

    @property
    def has_outcome(self):
        return self.is_posted & ~self.crashes & ~self.is_unfinished

    def where(self, keep):
        return Traffic(*(getattr(self, item.name)[keep] for item in fields(self)))


@dataclass
class Scenario:
    change: Callable[[Traffic, Callable, np.random.Generator], None]
    truth: str  # It is `harmful`, `healthy`, or `undecidable` for a healthy version that the data cannot clear.
    config: dict = field(default_factory=lambda: OUTCOME)
    pace: float = 50_000 / 1440
    share: float = 0.2
    deadline: int | None = 60
    minutes: int = 120
    looks_every: int = 20
    declares_share: bool = False

    @property
    def settings(self):
        deadline = {"deadline": {"after": f"{self.deadline}m", "then": "promote"}} if self.deadline else {}
        return self.config | {"sessions": {"segment": "market"}, "monitor": deadline}

    def draw(self, chance):
        minutes = np.arange(-HISTORY, self.minutes)
        minute = np.repeat(minutes, chance.poisson(self.pace, len(minutes)))
        size = len(minute)

        def some(odds):
            return chance.random(size) < odds

        traffic = Traffic(
            minute=minute,
            is_candidate=(minute >= 0) & some(self.share),
            segment=np.full(size, "home", dtype=object),
            user=np.full(size, -1),
            risk=np.full(size, 0.1),
            luck=chance.random(size),
            is_posted=some(1),
            crashes=some(0),
            is_unfinished=some(0),
            complains=some(0.02),
            is_lost=some(0),
        )
        self.change(traffic, some, chance)
        return traffic.where(~traffic.is_lost)


SCENARIOS = {}


def scenario(truth, **settings):
    def register(change):
        SCENARIOS[change.__name__.replace("_", " ")] = Scenario(change, truth, **settings)
        return change

    return register


@scenario("healthy", declares_share=True)
def unchanged(traffic, some, chance):
    pass


@scenario("healthy", config={})
def unchanged_with_no_outcomes(traffic, some, chance):
    traffic.is_posted[:] = False


@scenario("healthy")
def unchanged_with_crashes_and_gaps(traffic, some, chance):
    traffic.crashes = some(0.02)
    traffic.is_unfinished = some(0.02) & ~traffic.crashes
    traffic.is_posted = some(0.7)


@scenario("healthy")
def unchanged_in_eight_segments(traffic, some, chance):
    number = chance.choice(8, len(traffic.minute), p=[0.4, 0.2, 0.15, 0.1, 0.05, 0.05, 0.03, 0.02])
    traffic.segment = np.array([f"market-{n}" for n in range(8)], dtype=object)[number]
    traffic.risk = 0.05 + 0.03 * number


def _starts_in_one_segment(traffic, some):
    is_first = some(0.3)
    traffic.segment[is_first] = "abroad"
    traffic.is_candidate &= is_first
    return is_first


@scenario("healthy", share=0.5)
def unchanged_in_the_hard_segment_first(traffic, some, chance):
    traffic.risk[_starts_in_one_segment(traffic, some)] = 0.35


@scenario("healthy", pace=3, minutes=5 * 1440, looks_every=720, deadline=None)
def unchanged_with_sticky_users_for_five_days(traffic, some, chance):
    users = 600
    activity = chance.lognormal(sigma=1.0, size=users)
    traffic.user = chance.choice(users, len(traffic.minute), p=activity / activity.sum())
    traffic.is_candidate = (traffic.minute >= 0) & (chance.random(users) < 0.2)[traffic.user]
    traffic.risk = chance.beta(0.4, 3.6, users)[traffic.user]


@scenario("undecidable")
def still_works_on_all_that_has_not_failed(traffic, some, chance):
    traffic.is_unfinished = traffic.is_candidate & ~traffic.fails


@scenario("harmful")
def crashes(traffic, some, chance):
    traffic.crashes = traffic.is_candidate & some(0.3)


@scenario("harmful")
def is_killed(traffic, some, chance):
    traffic.is_unfinished = traffic.is_candidate & some(0.3)


@scenario("harmful", declares_share=True)
def loses_half_its_traces(traffic, some, chance):
    traffic.is_lost = traffic.is_candidate & some(0.5)


@scenario("harmful")
def loses_outcomes(traffic, some, chance):
    traffic.is_posted = ~(traffic.is_candidate & some(0.4))


@scenario("harmful")
def fails_more_where_only_successes_are_posted(traffic, some, chance):
    traffic.risk[traffic.is_candidate] = 0.4
    traffic.is_posted = ~traffic.fails


@scenario("harmful", config={})
def draws_complaints(traffic, some, chance):
    traffic.is_posted[:] = False
    traffic.complains |= traffic.is_candidate & some(0.3)


@scenario("harmful", share=1.0, pace=5, minutes=80)
def breaks_half_an_hour_after_a_cutover(traffic, some, chance):
    traffic.risk[traffic.minute >= 30] = 1.0


@scenario("harmful", share=0.5)
def worse_in_the_easy_segment_first(traffic, some, chance):
    is_first = _starts_in_one_segment(traffic, some)
    traffic.risk = np.where(is_first, np.where(traffic.is_candidate, 0.25, 0.05), 0.35)


@scenario("harmful")
def breaks_a_small_segment(traffic, some, chance):
    traffic.segment = chance.choice(["north", "south", "west", "island"], len(traffic.minute), p=[0.4, 0.3, 0.25, 0.05])
    traffic.risk[traffic.is_candidate & (traffic.segment == "island")] = 0.6


@scenario("harmful", pace=0.5)
def is_twice_as_bad_on_a_handful_of_sessions(traffic, some, chance):
    traffic.risk[traffic.is_candidate] = 0.2


@scenario("harmful")
def is_hidden_by_an_outage(traffic, some, chance):
    traffic.risk[traffic.minute >= -5] = 1.0
