"""Queries for the problem list, which groups failures by cause, and each problem's triage state."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import BaseModel

from alerts.config import SignalConfig
from ingest.formats.catalog import PROBLEM_STATE
from ingest.formats.stored_object import StoredObject
from scorers.causes import Cause
from tracejury.store.connection import Store
from tracejury.store.filters import (
    BY_CURRENT_SCORER,
    IN_DEPLOYMENT,
    IN_SUBSET,
    Period,
    bad_ranges,
    current_scorers,
    is_bad,
)
from tracejury.store.signals import SIGNAL_VALUES

BAD_VALUE = "bad_value"  # The issue code of a signal's failure.
BUCKET_SECONDS = 600

# A session that began before the period may have failed in it.
_SESSIONS = f"""{IN_DEPLOYMENT} AND {IN_SUBSET} AND NOT removed AND ended_at >= {{since:UInt32}}
    AND started_at <= {{until:UInt32}}"""
_RANK = "{ranks:Array(UInt8)}[indexOf({ranked:Array(String)}, [CRITERION])]"
_RULED = f"""arraySort(cause -> ({_RANK.replace("[CRITERION]", "cause.criterion")}, cause.position),
    arrayFilter(cause -> has({{ranked:Array(String)}}, cause.criterion), causes))"""
_RULE_FAILURES = f"""
    SELECT id, has_text, cause.criterion AS criterion, cause.code AS code, cause.subject AS subject,
        cause.rationale AS rationale, cause.version AS failed_on, cause.start AS start, 1.0 AS weight, is_earliest
    FROM (SELECT id, has_text, {_RULED} AS ruled FROM session_rows FINAL WHERE {_SESSIONS} AND notEmpty(causes))
    ARRAY JOIN ruled AS cause, arrayMap(place -> place = 1, arrayEnumerate(ruled)) AS is_earliest"""
# A judge's rationale may quote the session, so it is left out. Its failure is seen only in picks, and so is weighted.
_JUDGE_FAILURES = f"""
    SELECT id, has_text, criterion, code, subject, '' AS rationale,
        turn_versions[if(turn = 0, length(turn_versions), turn) AS failed_turn] AS failed_on,
        greatest(toFloat64(started_at), arrayFirst(visit -> has(visit.turns, failed_turn), exposures).start) AS start,
        1 / probability AS weight, is_earliest
    FROM (SELECT id, cityHash64(id, revision) AS hash, has_text, started_at, turn_versions, exposures, probability,
            empty(causes) AS is_earliest
        FROM session_rows FINAL WHERE {_SESSIONS} AND picked) AS picks
    JOIN (SELECT cityHash64(session_id, revision) AS hash, criterion, code, subject, turn FROM judgement_rows FINAL
        WHERE {IN_DEPLOYMENT} AND status = 'fail' AND {BY_CURRENT_SCORER}) AS failed USING (hash)"""
_VALUES = SIGNAL_VALUES.replace("[SESSIONS]", _SESSIONS)
BAD_VALUES = f"SELECT * FROM ({_VALUES}) WHERE {is_bad('name', 'value')}"
_HASHED = f"(SELECT *, cityHash64(id) AS hash FROM session_rows FINAL WHERE {_SESSIONS}) AS own"
_BAD_OUTCOMES = f"""
    SELECT id, has_text, name AS criterion, '{BAD_VALUE}' AS code, '' AS subject, '' AS rationale,
        version AS failed_on, toFloat64(started_at) AS start, 1.0 AS weight, true AS is_earliest
    FROM {_HASHED} JOIN ({BAD_VALUES}) AS bad USING (hash)"""
# A row for each failure of a rule or a judge, and for each bad value of the `signals`.
FAILURES = {"rule": _RULE_FAILURES, "judge": _JUDGE_FAILURES, "signal": _BAD_OUTCOMES}

_BUCKET = f"intDiv(toUInt32([TIME]), {BUCKET_SECONDS})"
_SIGHTINGS = f"""
    WITH start >= {{shown_since:UInt32}} AS is_shown, [toUInt32({_BUCKET.replace("[TIME]", "start")})] AS bucket
    SELECT criterion, code, subject, uniqExactIf(cityHash64(id), is_shown) AS seen, countIf(is_shown) - seen AS repeats,
        sumIf(weight, is_shown AND is_earliest) AS earliest,
        sumMapIf([toString(failed_on)], [weight], is_shown) AS by_version, sumMap(bucket, [1]) AS cases,
        sumMapIf(bucket, [weight], is_shown) AS by_bucket,
        minIf(start, is_shown) AS first, maxIf(start, is_shown) AS last,
        groupUniqArray(500)(toString(rationale)) AS rationales,
        arrayDistinct(groupArraySortedIf(9)((NOT has_text, -start, id), is_shown).3) AS examples
    FROM ([FAILURES]) WHERE start >= {{since:UInt32}} AND start < {{until:UInt32}} + 1
    GROUP BY criterion, code, subject HAVING seen > 0"""

_STARTED = f"{_BUCKET.replace('[TIME]', 'started_at')} AS bucket"
_TRAFFIC = f"""SELECT {_STARTED}, count() AS total FROM session_rows FINAL
    WHERE {_SESSIONS} AND started_at >= {{since:UInt32}} GROUP BY bucket"""
# Each gives the sessions that could have shown a failure, by the `names` of criteria, tools or signals.
_CHANCES = {
    "rule": f"""SELECT name, {_STARTED}, count() AS total FROM session_rows FINAL
        ARRAY JOIN arrayFilter((name, status) -> status IN ('pass', 'fail') AND name IN {{names:Array(String)}},
            rules.criterion, rules.status) AS name WHERE {_SESSIONS} GROUP BY ALL""",
    "tool": f"""SELECT name, {_STARTED}, count() AS total FROM session_rows FINAL ARRAY JOIN tools AS name
        WHERE {_SESSIONS} AND name IN {{names:Array(String)}} GROUP BY ALL""",
    "judge": f"""SELECT criterion AS name, {_STARTED}, count() AS total FROM judgement_rows FINAL
        WHERE {IN_DEPLOYMENT} AND started_at >= {{since:UInt32}} AND status IN ('pass', 'fail') AND {BY_CURRENT_SCORER}
            AND session_id IN (SELECT id FROM session_rows WHERE {_SESSIONS} AND picked) GROUP BY ALL""",
    "signal": f"""SELECT name, {_STARTED}, count() AS total FROM {_HASHED} JOIN ({_VALUES}) AS known USING (hash)
        GROUP BY ALL""",
}
ChanceKind = Literal["rule", "tool", "judge", "signal"]


@dataclass(slots=True, frozen=True)
class Scorers:
    """What counts as a failure in one service."""

    versions: Mapping[str, str]  # By criterion: the scorer version whose verdicts count.
    ranks: Mapping[str, int]  # By criterion: the rank that decides which of a session's failures is the earliest.
    signals: Mapping[str, SignalConfig]
    outcomes: Sequence[str]  # The signals whose bad value makes a session a failed one.

    def parameters(self, signal: str = "") -> dict[str, Any]:
        """Return the parameters of `FAILURES`, whose signals are the one that is named, or else the outcomes."""
        ranks = {"ranked": list(self.ranks), "ranks": list(self.ranks.values())}
        wanted = [signal] if signal in self.signals else self.outcomes
        signals = {name: self.signals[name] for name in wanted if name in self.signals}
        return current_scorers(self.versions) | ranks | bad_ranges(signals)


@dataclass(slots=True, frozen=True)
class Sightings:
    """The failures of one cause in a period. Except in `seen`, a session counts for each exposure that failed."""

    seen: int
    repeats: int  # Failed exposures beyond each session's first. Only rules have any, so each has a weight of 1.
    earliest: float  # Those that had no earlier cause. Like the next two, weighted by inverse inclusion probability.
    by_version: Counter[str]
    by_bucket: Counter[int]
    cases: Counter[int]  # By time bucket, and from `since` on.
    first: float | None
    last: float | None
    rationales: list[str]
    examples: list[str]  # Session ids: those with a transcript first, and then the newest.


class Suggestion(BaseModel):
    """A judge's guess at the faulty module. Its rationale is not stored, since the text would outlive its session."""

    module: str


class ProblemState(StoredObject):
    stored_as = PROBLEM_STATE

    id: str
    state: Literal["open", "in_progress", "ignored"] = "open"
    suggestion: Suggestion | None = None


def sightings(store: Store, period: Period, scorers: Scorers, since: int) -> dict[Cause, Sightings]:
    """Return the sightings of each cause that has any in the period. `since` may be before the period."""
    parameters = asdict(period) | scorers.parameters() | {"since": since, "shown_since": period.since}
    found = {}
    for failures in FAILURES.values():
        for row in store.rows(_SIGHTINGS.replace("[FAILURES]", failures), **parameters):
            cause = Cause(row.pop("criterion"), row.pop("code"), row.pop("subject"))
            for name in ("by_version", "by_bucket", "cases"):
                row[name] = Counter(dict(zip(*row[name], strict=True)))
            found[cause] = Sightings(**row)
    return found


def sessions_by_bucket(store: Store, period: Period) -> Counter[int]:
    return Counter(dict(zip(*store.columns(_TRAFFIC, **asdict(period)).values(), strict=True)))


def chances_by_bucket(
    store: Store, period: Period, scorers: Scorers, kind: ChanceKind, names: list[str]
) -> dict[str, Counter[int]]:
    """Return, by name and time bucket, the sessions that a criterion decided, that called a tool or had a signal."""
    found: dict[str, Counter[int]] = defaultdict(Counter)
    columns = store.columns(_CHANCES[kind], **asdict(period), **scorers.parameters(), names=names)
    for name, bucket, total in zip(*columns.values(), strict=True):
        found[name][bucket] = total
    return found
