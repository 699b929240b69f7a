"""Reads of the one-minute counts, as the arrays that the statistical tests take."""

import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from alerts.stats.counts import Array, Counts, Stratum, is_among
from alerts.stats.validity import OTHER_SEGMENTS, TOPIC
from tracejury.store.connection import Store
from tracejury.store.exposures import STRATUM_SEPARATOR, RepeatUsers
from tracejury.store.filters import DeploymentKey
from tracejury.store.rollup import BINS_PER_DOUBLING

_MOST_SEGMENTS = 20  # For each dimension. Smaller ones are pooled.
_TESTABLE = 20  # Sessions. A smaller segment proves nothing by itself.


class Counted(StrEnum):
    """What a series counts. Only the first four have verdicts."""

    RULE_VERDICTS = "rule"
    JUDGE_VERDICTS = "judge"
    SIGNAL_VALUES = "signal"
    GROUP_VERDICTS = "group"
    SESSIONS = "sessions"  # Exposures: a session counts for each visit and each version that served it.
    MIXED_SESSIONS = "mixed_sessions"  # Exposures whose visit had turns on several versions.
    STARTED_SESSIONS = "started_sessions"  # Exposures that a judge's verdict would count for.
    PICKED_SESSIONS = "picked_sessions"
    TURNS = "turns"
    HISTOGRAM = "histogram"  # Sessions in one bin of latency or tokens, which is `Series.bin`.
    FAILED_TURNS = "failed_turns"  # For each rule and each group of rules.


class Series(NamedTuple):
    version: str
    counted: Counted
    metric: str = ""
    scorer_version: str = ""
    admitted: bool = True  # False for sessions past a user's daily cap, which the tests leave out.
    bin: int = 0


_ENTRY_TYPE = """Tuple(counted String, version String, segment String, admitted Bool, metric String,
    scorer_version String, probability Float64, base_rate Float64, first_seen Float64, total UInt32,
    failed Int32, passed UInt32, unknown UInt32, unresolved UInt32, bin Int16)"""


def _entries(
    column: str,
    counted: str,
    total: str,
    metric: str = "'', ''",
    probabilities: str = "1.0, 1.0",
    first_seen: str = "0.0",
    verdicts: str = "0, 0, 0, 0",
    histogram_bin: str = "0",
) -> str:
    """Return SQL that reads each element `e` of a column of `minute_rows` as an `_ENTRY_TYPE`."""
    values = [
        counted,
        "e.version, e.segment, e.admitted",
        metric,
        probabilities,
        first_seen,
        total,
        verdicts,
        histogram_bin,
    ]
    return f"CAST(arrayMap(e -> ({', '.join(values)}), {column}), 'Array({_ENTRY_TYPE})')"


_PROBABILITIES = "e.probability, e.base_rate"
_ENTRIES = [
    _entries(
        "arrayFilter(e -> e.family IN ('rule', 'judge', 'signal', 'group'), counts)",
        counted="e.family",
        total="e.sessions",
        metric="e.metric, e.scorer_version",
        probabilities=_PROBABILITIES,
        verdicts="e.failed, e.passed, e.unknown, e.unresolved",
    ),
    _entries("session_counts", f"'{Counted.SESSIONS}'", total="e.sessions"),
    _entries("session_counts", f"'{Counted.MIXED_SESSIONS}'", total="e.mixed"),
    _entries(
        "pick_counts",
        f"'{Counted.STARTED_SESSIONS}'",
        total="e.sessions",
        probabilities=_PROBABILITIES,
        first_seen="e.first_seen",
    ),
    _entries("pick_counts", f"'{Counted.PICKED_SESSIONS}'", total="e.picked", probabilities=_PROBABILITIES),
    _entries("bins", f"'{Counted.HISTOGRAM}'", total="e.sessions", metric="e.metric, ''", histogram_bin="e.bin"),
    _entries("turn_counts", f"'{Counted.TURNS}'", total="e.turns"),
    _entries(
        "failed_turn_counts",
        f"'{Counted.FAILED_TURNS}'",
        total="e.turns",
        metric="e.criterion, e.scorer_version",
        verdicts="e.turns, 0, 0, 0",
    ),
]
# Each deployment is read from its own first minute, and only where it was built since its own time.
_WANTED = "service IN {services:Array(String)} AND minute >= arrayMin({firsts:Array(Int64)})"
_PLACE = (
    "indexOf(arrayZip({services:Array(String)}, {environments:Array(String)}), (service::String, environment::String))"
)
_TO_READ = f"""
    SELECT service, environment, minute FROM minute_rows
    WHERE {_WANTED} AND built_at >= arrayMin({{sinces:Array(UInt32)}}) AND {_PLACE} > 0
        AND minute >= {{firsts:Array(Int64)}}[{_PLACE}] AND built_at >= {{sinces:Array(UInt32)}}[{_PLACE}]"""
_LATEST = """
    SELECT service, environment, max(minute) AS last, max(closed_at) AS closed_at,
        toFloat64(max(built_at)) AS built
    FROM minute_rows WHERE {service:String} IN ('', service) GROUP BY ALL ORDER BY ALL"""
_STRATUM = f"if({{by_topic:Bool}}, c.segment, replaceRegexpOne(c.segment, '\\x1f{TOPIC}=[^\\x1f]*', ''))"
_SERIES = f"""
    SELECT service, environment, version, counted, metric, scorer_version, admitted, bin, min(seen) AS first_seen,
        groupArray(minute) AS minutes, groupArray(stratum) AS strata, groupArray(total) AS units,
        groupArray(fails) AS failed, groupArray(passes) AS passed, groupArray(unknowns) AS unknown,
        groupArray(errors) AS unresolved, groupArray(chance) AS probability, groupArray(base) AS base_rate
    FROM (
        SELECT service, environment, c.version AS version, c.counted AS counted, c.metric AS metric,
            c.scorer_version AS scorer_version, c.admitted AS admitted, c.bin AS bin, minute, {_STRATUM} AS stratum,
            c.probability AS chance, min(c.base_rate) AS base, min(c.first_seen) AS seen, sum(c.total) AS total,
            sum(c.failed) AS fails, sum(c.passed) AS passes, sum(c.unknown) AS unknowns, sum(c.unresolved) AS errors
        FROM minute_rows FINAL ARRAY JOIN arrayConcat({", ".join(_ENTRIES)}) AS c
        WHERE {_WANTED} AND (service, environment, minute) IN ({_TO_READ}) AND c.total > 0
        GROUP BY ALL)
    GROUP BY service, environment, version, counted, metric, scorer_version, admitted, bin"""
_TALLY_COLUMNS = ("passed", "unknown", "unresolved", "probability", "base_rate")


@dataclass(slots=True, frozen=True)
class CountedDeployment:
    service: str
    environment: str
    last: int  # Latest minute that has a session.
    closed_at: float  # When a session last closed.
    built: float  # When any of its counts last changed.

    @property
    def key(self) -> DeploymentKey:
        return DeploymentKey(self.service, self.environment)


@dataclass(slots=True)
class CountsDelta:
    """A deployment's counts for the minutes that were rebuilt from `since` to `until`."""

    counted: CountedDeployment
    since: int
    until: int
    read_at: float = field(default_factory=time.monotonic)
    minutes: list[int] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    strata: list[str] = field(default_factory=list)  # As stored. A row's `strata` are indices into these.


def counted_deployments(store: Store, service: str = "") -> list[CountedDeployment]:
    return store.rows_as(CountedDeployment, _LATEST, service=service)


def read_deltas(
    store: Store, sinces: Mapping[CountedDeployment, int], window_of: Callable[[str], int], by_topic: bool = False
) -> dict[DeploymentKey, CountsDelta]:
    """Read each deployment's delta since its own time, within its service's window of minutes.

    Topics are summed over unless `by_topic`, since they multiply the rows and most tests must not adjust for them.
    """
    until = store.settled_time()
    delta = {counted.key: CountsDelta(counted, since, until) for counted, since in sinces.items()}
    wanted = {
        "services": [counted.service for counted in sinces],
        "environments": [counted.environment for counted in sinces],
        "firsts": [counted.last - window_of(counted.service) for counted in sinces],
        "sinces": list(sinces.values()),
    }
    # The minutes are read first. One that is rebuilt between the two queries is then known by its rows.
    for row in store.rows(
        f"SELECT service, environment, groupUniqArray(minute) AS minutes FROM ({_TO_READ}) GROUP BY ALL", **wanted
    ):
        delta[DeploymentKey(row["service"], row["environment"])].minutes = row["minutes"]
    rows, strata = _array_rows(store, _SERIES, **wanted, by_topic=by_topic)
    for row in rows:
        own = delta[DeploymentKey(row["service"], row["environment"])]
        own.rows.append(row)
        own.strata = strata
    return delta


class CountCache:
    """One deployment's counts, kept between evaluations and updated with deltas."""

    def __init__(self) -> None:
        self.series: dict[Series, Counts] = {}
        self.first_seen: dict[str, float] = {}  # Start of each version's first exposure.
        self.strata: dict[Stratum, int] = {}  # Index of each stratum in `Counts`.
        self._segments: dict[str, set[str]] = defaultdict(set)  # Values that are not pooled, by dimension.
        self._sizes: Counter[tuple[str, str]] = Counter()  # Roughly, since a rebuilt minute counts again.
        # With the session count at the time of reading.
        self.repeat_users: dict[Hashable, tuple[int, RepeatUsers]] = {}
        self.by_topic: tuple[int, CountCache] | None = None  # The same counts by topic, from that minute on.
        self.read_until = 0
        self.added_at = 0.0

    def add(self, delta: CountsDelta) -> None:
        numbers = self._number_strata(delta)
        parts: dict[Series, list[Counts]] = defaultdict(list)
        rebuilt = np.unique(np.concatenate([delta.minutes, *(row["minutes"] for row in delta.rows)]))
        for series, counts in self.series.items():
            may_be_stale = len(rebuilt) and counts.last >= rebuilt[0]
            parts[series].append(counts.where(~is_among(counts.minute, rebuilt)) if may_be_stale else counts)
        for row in delta.rows:
            version = row["version"]
            series = Series(version, Counted(row["counted"]), *(row[name] for name in Series._fields[2:]))
            parts[series].append(_as_counts(row, numbers[row["strata"]]))
            if series.counted in (Counted.STARTED_SESSIONS, Counted.SESSIONS):
                seen = row["first_seen"] or 60.0 * (int(row["minutes"].min()) + 1)
                self.first_seen[version] = min(seen, self.first_seen.get(version, np.inf))

        joined = {series: Counts.join(found) for series, found in parts.items()}
        self.series = {series: counts for series, counts in joined.items() if len(counts.minute)}
        self.read_until = delta.until
        self.added_at = time.monotonic()

    def pools_a_large_segment(self) -> bool:
        """Return whether a pooled segment has outgrown a named one. Only a new cache can rank them again."""
        smallest = {
            dimension: min(self._sizes[dimension, value] for value in named)
            for dimension, named in self._segments.items()
        }
        return any(
            size >= max(_TESTABLE, 2 * smallest[dimension]) and value not in self._segments[dimension]
            for (dimension, value), size in self._sizes.items()
        )

    def _number_strata(self, delta: CountsDelta) -> Array:
        """Return the number of each of the delta's strata. The largest segments of each dimension keep their names."""
        present = np.unique(np.concatenate([np.zeros(0, int), *(row["strata"] for row in delta.rows)]))
        stored = {index: _parse_stratum(delta.strata[index]) for index in present.tolist()}
        sessions = np.zeros(len(delta.strata))
        for row in delta.rows:
            if row["counted"] == Counted.SESSIONS:
                np.add.at(sessions, row["strata"], row["units"])
        sizes: Counter[tuple[str, str]] = Counter()
        for index, stratum in stored.items():
            sizes.update(dict.fromkeys(stratum, int(sessions[index])))
        self._sizes.update(sizes)
        for (dimension, value), _ in sizes.most_common():
            if len(self._segments[dimension]) < _MOST_SEGMENTS or dimension == TOPIC:
                self._segments[dimension].add(value)
        numbers = np.zeros(len(delta.strata), int)
        for index, stratum in stored.items():
            pooled = tuple(
                (name, value if value in self._segments[name] else OTHER_SEGMENTS) for name, value in stratum
            )
            numbers[index] = self.strata.setdefault(pooled, len(self.strata))
        return numbers


def _parse_stratum(text: str) -> Stratum:
    segment, *others = text.split(STRATUM_SEPARATOR)
    return (("segment", segment), *(item.partition("=")[::2] for item in others))


def bin_of(value: float) -> int:
    """Return the histogram bin of a latency or a number of tokens."""
    return math.floor(BINS_PER_DOUBLING * math.log2(value))


def _array_rows(store: Store, sql: str, **parameters: Any) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a query's rows with array columns as numpy arrays, and the strings that the column `strata` indexes."""
    table = pyarrow.ipc.open_stream(store.formatted(sql, "ArrowStream", **parameters) or b"").read_all()
    columns = {}
    strata = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not pyarrow.types.is_list(column.type):
            columns[name] = column.to_pylist()
            continue
        lists = column.combine_chunks()
        flat = lists.values
        if name == "strata":
            encoded = flat.dictionary_encode()
            flat, strata = encoded.indices, encoded.dictionary.to_pylist()
        values = np.from_dlpack(flat)  # `to_numpy` would import pandas.
        columns[name] = [values[start:end] for start, end in itertools.pairwise(lists.offsets.to_pylist())]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], strata


def _as_counts(row: dict[str, Any], stratum: Array) -> Counts:
    tallies = {name: row[name] for name in _TALLY_COLUMNS if name in row}
    return Counts.of(row["minutes"], row["units"], row["failed"], stratum=stratum, **tallies)
