"""Reads the one-minute counts, as the arrays that the statistics take."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from alerts.stats.counts import Counts
from tracejury.store.conditions import IN_DEPLOYMENT, Minutes
from tracejury.store.connection import Store
from tracejury.store.rollup import BINS_PER_DOUBLING

OTHER_SEGMENTS = "(other)"
_MOST_SEGMENTS = 20  # The smaller ones are pooled.
_MOST_REREAD = 5000  # With more minutes changed than this, it is as quick to read them all.
_IN_MINUTE_ROWS = f"{IN_DEPLOYMENT} AND minute BETWEEN {{first:Int64}} AND {{last:Int64}}"


class Counted(StrEnum):
    """This says what a series counts. Only the first four have verdicts; of the others, just the number matters."""

    RULE_VERDICTS = "rule"
    JUDGE_VERDICTS = "judge"
    SIGNAL_VALUES = "signal"
    GROUP_VERDICTS = "group"
    SESSIONS = "sessions"  # A session counts for each version that had one of its turns.
    MIXED_SESSIONS = "mixed_sessions"  # These are the sessions that had turns on several versions.
    STARTED_SESSIONS = "started_sessions"  # A session counts once, for its first version, by its odds of a pick.
    PICKED_SESSIONS = "picked_sessions"
    TURNS = "turns"
    FAILED_TURNS = "failed_turns"  # These are counted for each rule and each group of rules.


class Series(NamedTuple):
    version: str
    counted: Counted
    metric: str = ""
    scorer_version: str = ""
    admitted: bool = True  # A heavy user's later sessions of a day are not admitted to the tests.


@dataclass(slots=True, frozen=True)
class CountedDeployment:
    service: str
    environment: str
    last: int  # This is the latest minute that has a session.
    closed_at: float  # This is when a session last closed.


_ENTRY_TYPE = """Tuple(counted String, version String, segment String, admitted Bool, metric String,
    scorer_version String, probability Float64, base_rate Float64, first_seen Float64, total UInt32,
    failed UInt32, passed UInt32, unknown UInt32, unresolved UInt32)"""


def _entries(
    column: str,
    counted: str,
    total: str,
    metric: str = "'', ''",
    odds: str = "1.0, 1.0",
    first_seen: str = "0.0",
    verdicts: str = "0, 0, 0, 0",
) -> str:
    """Returns SQL that reads each element `e` of a column of `minute_rows` as an `_ENTRY_TYPE`."""
    entry = f"({counted}, e.version, e.segment, e.admitted, {metric}, {odds}, {first_seen}, {total}, {verdicts})"
    return f"CAST(arrayMap(e -> {entry}, {column}), 'Array({_ENTRY_TYPE})')"


_OWN_ODDS = "e.probability, e.base_rate"
_ENTRIES = [
    _entries(
        "arrayFilter(e -> e.family IN ('rule', 'judge', 'signal', 'group'), counts)",
        counted="e.family",
        total="e.sessions",
        metric="e.metric, e.scorer_version",
        odds=_OWN_ODDS,
        verdicts="e.failed, e.passed, e.unknown, e.unresolved",
    ),
    _entries("session_counts", f"'{Counted.SESSIONS}'", total="e.sessions"),
    _entries("session_counts", f"'{Counted.MIXED_SESSIONS}'", total="e.mixed"),
    _entries(
        "pick_counts", f"'{Counted.STARTED_SESSIONS}'", total="e.sessions", odds=_OWN_ODDS, first_seen="e.first_seen"
    ),
    _entries("pick_counts", f"'{Counted.PICKED_SESSIONS}'", total="e.picked", odds=_OWN_ODDS),
    _entries("turn_counts", f"'{Counted.TURNS}'", total="e.turns"),
    _entries(
        "failed_turn_counts",
        f"'{Counted.FAILED_TURNS}'",
        total="e.turns",
        metric="e.criterion, e.scorer_version",
        verdicts="e.turns, 0, 0, 0",
    ),
]
_SERIES = f"""
    SELECT c.version AS version, c.counted AS counted, c.metric AS metric, c.scorer_version AS scorer_version,
        c.admitted AS admitted, c.segment AS segment, min(c.first_seen) AS first_seen,
        groupArray(minute) AS minutes, groupArray(c.total) AS units, groupArray(c.failed) AS failed,
        groupArray(c.passed) AS passed, groupArray(c.unknown) AS unknown, groupArray(c.unresolved) AS unresolved,
        groupArray(c.probability) AS probability, groupArray(c.base_rate) AS base_rate
    FROM minute_rows FINAL ARRAY JOIN arrayConcat({", ".join(_ENTRIES)}) AS c
    WHERE {_IN_MINUTE_ROWS} AND ({{everything:Bool}} OR minute IN {{changed:Array(UInt32)}}) AND c.total > 0
    GROUP BY version, counted, metric, scorer_version, admitted, segment"""
_ABOVE_A_BIN = f"""
    SELECT version, segment, groupArray(minute) AS minutes, groupArray(total) AS units, groupArray(above) AS failed
    FROM (
        SELECT b.version AS version, b.segment AS segment, minute, sum(b.sessions) AS total,
            sumIf(b.sessions, b.bin > {{limit:Int16}}) AS above
        FROM minute_rows FINAL ARRAY JOIN bins AS b
        WHERE {_IN_MINUTE_ROWS} AND b.metric = {{metric:String}} AND b.admitted
        GROUP BY version, segment, minute)
    GROUP BY version, segment"""
_TALLY_COLUMNS = ("passed", "unknown", "unresolved", "probability", "base_rate")


def counted_deployments(store: Store) -> list[CountedDeployment]:
    sql = """SELECT service, environment, max(minute) AS last, max(closed_at) AS closed_at FROM minute_rows
        GROUP BY ALL ORDER BY ALL"""
    return store.rows_as(CountedDeployment, sql)


class CountCache:
    """Holds one deployment's counts from look to look. Only the minutes that were rebuilt are read again."""

    def __init__(self) -> None:
        self.series: dict[Series, Counts] = {}
        self.first_seen: dict[str, float] = {}  # It has, by version, the start of the first session that began on it.
        self.segments = [OTHER_SEGMENTS]  # In `Counts`, a segment is its place in this list.
        self._read_until = 0

    def refresh(self, store: Store, span: Minutes) -> None:
        began = store.settled_time()
        changed = self._changed_minutes(store, span)
        rows = _array_rows(store, _SERIES, **asdict(span), everything=changed is None, changed=changed or [])
        self._add_segments(rows)

        parts: dict[Series, list[Counts]] = defaultdict(list)
        if changed is not None:
            for series, counts in self.series.items():
                is_stale = np.isin(counts.minute, changed)
                parts[series].append(counts.where(~is_stale) if is_stale.any() else counts)
        for row in rows:
            version = row["version"]
            series = Series(version, Counted(row["counted"]), row["metric"], row["scorer_version"], row["admitted"])
            parts[series].append(_as_counts(row, self.segments))
            if series.counted == Counted.STARTED_SESSIONS:
                self.first_seen[version] = min(row["first_seen"], self.first_seen.get(version, np.inf))

        joined = {series: Counts.join(found) for series, found in parts.items()}
        self.series = {series: counts for series, counts in joined.items() if len(counts.minute)}
        self._read_until = began

    def _changed_minutes(self, store: Store, span: Minutes) -> list[int] | None:
        """Returns the minutes to read again, or None if all should be read."""
        if not self.series:
            return None
        sql = f"SELECT DISTINCT minute FROM minute_rows WHERE {_IN_MINUTE_ROWS} AND built_at >= {{since:UInt32}}"
        changed = store.column(sql, **asdict(span), since=self._read_until)
        return changed if len(changed) <= _MOST_REREAD else None

    def _add_segments(self, rows: list[dict[str, Any]]) -> None:
        sizes: Counter[str] = Counter()
        for row in rows:
            if row["counted"] == Counted.SESSIONS:
                sizes[row["segment"]] += int(row["units"].sum())
        new = [name for name, _ in sizes.most_common() if name not in self.segments]
        room = _MOST_SEGMENTS + 1 - len(self.segments)
        self.segments += new[:room]


def bin_of(value: float) -> int:
    """Returns the bin that a latency or a number of tokens has in the histograms."""
    return math.floor(BINS_PER_DOUBLING * math.log2(value))


def usual_bin(store: Store, span: Minutes, metric: str, versions: Sequence[str], least_sessions: int) -> int | None:
    """Returns the bin of the metric's 90th percentile, or None if the versions had too few sessions."""
    sql = f"""SELECT quantileExactWeighted(0.9)(b.bin, b.sessions) FROM minute_rows FINAL ARRAY JOIN bins AS b
        WHERE {_IN_MINUTE_ROWS} AND b.metric = {{metric:String}} AND b.version IN {{versions:Array(String)}}
        HAVING sum(b.sessions) >= {{least:UInt32}}"""
    limit: int | None = store.value(sql, **asdict(span), metric=metric, versions=list(versions), least=least_sessions)
    return limit


def counts_above(store: Store, span: Minutes, metric: str, limit: int, segments: list[str]) -> dict[str, Counts]:
    """Returns each version's sessions, where one fails if its metric is in a bin above the limit."""
    parts = defaultdict(list)
    for row in _array_rows(store, _ABOVE_A_BIN, **asdict(span), metric=metric, limit=limit):
        parts[row["version"]].append(_as_counts(row, segments))
    return {version: Counts.join(found) for version, found in parts.items()}


def _array_rows(store: Store, sql: str, **parameters: Any) -> list[dict[str, Any]]:
    """Returns rows whose arrays are numpy's, so that no Python object is made for each number."""
    table = pyarrow.ipc.open_stream(store.formatted(sql, "ArrowStream", **parameters) or b"").read_all()
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pyarrow.types.is_list(column.type):
            columns[name] = [item.values.to_numpy() for item in column]
        else:
            columns[name] = column.to_pylist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _as_counts(row: dict[str, Any], segments: list[str]) -> Counts:
    segment = row["segment"] if row["segment"] in segments else OTHER_SEGMENTS
    tallies = {name: row[name] for name in _TALLY_COLUMNS if name in row}
    return Counts.of(row["minutes"], row["units"], row["failed"], segment=segments.index(segment), **tallies)
