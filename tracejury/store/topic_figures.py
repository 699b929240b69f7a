"""Each topic's traffic, failures and cost in a period, and a deployment's totals for the overview."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass

from alerts.stats.rates import Sums
from tracejury.store.connection import Store
from tracejury.store.filters import IN_PERIOD, IN_SUBSET, Period
from tracejury.store.problems import BAD_VALUES, FAILURES, Scorers
from tracejury.store.topics import SHOWN_TOPIC, Topics

TREND_POINTS = 14

_SESSIONS = f"session_rows FINAL WHERE {IN_PERIOD} AND {IN_SUBSET} AND NOT removed"
# A judge sees only a sample, so its verdicts have rates of their own.
_FAILS = f"toUInt8(notEmpty(causes) OR cityHash64(id) IN (SELECT hash FROM ({BAD_VALUES})))"
_COST = """if(arrayExists((cost, read, written) -> cost IS NULL AND read + written > 0,
    usage.cost, usage.input_tokens, usage.output_tokens), NULL, arrayReduce('sum', usage.cost))"""
# Each user offers one example, by its `merit`: a failure outranks any time, and 0 means that no session has text.
_FIGURES = f"""
    WITH {_FAILS} AS fails, {_COST} AS session_cost,
        fails OR (picked AND id IN (SELECT id FROM ({FAILURES["judge"]}))) AS has_failed,
        toInt64(toUnixTimestamp(started_at)) + has_failed * 0x100000000 AS newest_failed_first
    SELECT group, count() AS users, sum(W) AS sessions, sum(Y) AS failed, sum(W * W) AS user_ww, sum(W * Y) AS user_wy,
        sum(Y * Y) AS user_yy, sum(seen) AS failed_seen, sum(spent) AS cost, sum(with_price) AS priced,
        groupArraySortedIf(3)((-merit, example), merit > 0).2 AS examples
    FROM (
        SELECT toLowCardinality({SHOWN_TOPIC}) AS group, count() AS W, sum(fails) AS Y,
            countIf(has_failed) AS seen, ifNull(sum(session_cost), 0) AS spent, count(session_cost) AS with_price,
            maxIf(newest_failed_first, has_text) AS merit, argMaxIf(id, newest_failed_first, has_text) AS example
        FROM {_SESSIONS} GROUP BY group, cityHash64(if(user_id = '', id, user_id)))
    GROUP BY group"""
_TRAFFIC = f"""
    SELECT {SHOWN_TOPIC} AS group, intDiv(toUnixTimestamp(started_at) - {{since:UInt32}}, {{width:UInt32}}) AS part,
        count() AS sessions
    FROM {_SESSIONS} AND topic_set != 0 GROUP BY ALL"""


@dataclass(slots=True, frozen=True)
class TopicFigures:
    group: str  # A topic's id or NO_TOPIC; empty for the sessions that were matched against no set.
    users: int
    sessions: int
    failed: int  # Sessions that fail a rule or have a bad outcome.
    user_ww: float
    user_wy: float
    user_yy: float
    failed_seen: int  # Those, and the ones that a judge failed.
    cost: float
    priced: int  # Sessions whose cost is known.
    examples: list[str]  # Sessions with text, of different users. Failed ones come first.

    @property
    def sums(self) -> Sums:
        return Sums(self.users, self.sessions, self.failed, self.sessions, self.user_ww, self.user_wy, self.user_yy)


def topic_figures(store: Store, period: Period, scorers: Scorers, topics: Topics) -> list[TopicFigures]:
    return store.rows_as(TopicFigures, _FIGURES, **asdict(period), **scorers.parameters(), **topics.parameters())


def topic_traffic(store: Store, period: Period, topics: Topics) -> dict[str, Counter[int]]:
    """Count the sessions of each topic, and of NO_TOPIC, in each of the period's `TREND_POINTS` parts."""
    width = (period.until - period.since) // TREND_POINTS + 1
    traffic: dict[str, Counter[int]] = defaultdict(Counter)
    for row in store.rows(_TRAFFIC, **asdict(period), **topics.parameters(), width=width):
        traffic[row["group"]][row["part"]] = row["sessions"]
    return traffic


@dataclass(slots=True, frozen=True)
class PeriodTotals:
    sessions: int
    picked: int
    failed: int  # By a rule or an outcome.
    cost: float | None  # Of the sessions whose models have a price; None if there are none.
    priced: int


def period_totals(store: Store, period: Period, scorers: Scorers) -> PeriodTotals:
    sql = f"""SELECT count() AS sessions, countIf(is_picked) AS picked, sum(fails) AS failed,
        sumOrNull(session_cost) AS cost, count(session_cost) AS priced
        FROM (SELECT {_COST} AS session_cost, picked AS is_picked, {_FAILS} AS fails FROM {_SESSIONS})"""
    return store.rows_as(PeriodTotals, sql, **asdict(period), **scorers.parameters())[0]
