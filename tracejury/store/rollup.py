"""The rollup of sessions into one-minute counts. A minute is rebuilt whenever one of its rows changes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from alerts.config import MEASURED_SIGNALS, SignalConfig
from ingest.formats.catalog import ROLLUP_MARK
from ingest.formats.stored_object import StoredObject
from scorers.groups import RuleGroup
from scorers.versions import fingerprint
from tracejury.store import objects
from tracejury.store.connection import IN_FLIGHT, Store
from tracejury.store.exposures import (
    ADMITTED_A_DAY,
    EACH_EXPOSURE,
    EXPOSURE,
    HAS_FAILED,
    IS_POSTED_IN_EXPOSURE,
    OPEN_ENDED,
    STRATUM,
)
from tracejury.store.filters import (
    DeploymentKey,
    bad_ranges,
    is_bad,
    signals_with_thresholds,
)
from tracejury.store.signals import MEASURED, link_evaluations

BINS_PER_DOUBLING = 4  # Repeated in the view `histograms`.
_MINUTES_PER_QUERY = 720
_SHARED_ACCOUNT_SHARE = 0.9
_MINUTE = "intDiv(toUnixTimestamp(started_at), 60)"

_EXPOSURE_MINUTES = "arrayMap(start -> intDiv(toUInt32(start), 60), exposures.start)"

_CHANGED_SESSIONS = """
    SELECT service, environment, started_at FROM session_rows WHERE stored_at >= {since:UInt32}
    UNION ALL
    SELECT service, environment, started_at FROM judgement_rows WHERE stored_at >= {since:UInt32}
    UNION ALL
    SELECT service, environment, started_at FROM place_rows
    WHERE id IN (SELECT session_id FROM signal_rows WHERE stored_at >= {since:UInt32})"""
_CHANGED = f"""
    SELECT DISTINCT service, environment, minute FROM (
        SELECT service, environment, {_MINUTE} AS minute FROM ({_CHANGED_SESSIONS})
        UNION ALL
        SELECT service, environment, arrayJoin({_EXPOSURE_MINUTES}) AS minute FROM session_rows
        WHERE notEmpty(exposures) AND (service, environment, started_at) IN ({_CHANGED_SESSIONS}))
    ORDER BY minute"""

# One query counts the minutes of many deployments. The conditions on single columns are for the table's index.
_IN_DEPLOYMENTS = "service IN {services:Array(String)} AND environment IN {environments:Array(String)}"
_BEGUN_IN_CHANGED_MINUTES = f"""started_at >= {{first:Int64}} * 60 AND started_at < ({{last:Int64}} + 1) * 60
    AND {_MINUTE} IN {{minutes:Array(UInt32)}}
    AND (service, environment, {_MINUTE}) IN {{changed:Array(Tuple(String, String, UInt32))}}"""
_IN_CHANGED_MINUTES = f"""{_IN_DEPLOYMENTS} AND ({_BEGUN_IN_CHANGED_MINUTES} OR started_at IN (
    SELECT started_at FROM session_rows WHERE {_IN_DEPLOYMENTS} AND ended_at >= {{first:Int64}} * 60
        AND hasAny({_EXPOSURE_MINUTES}, {{minutes:Array(UInt32)}})))"""
_IN_THEIR_DAYS = f"""{_IN_DEPLOYMENTS} AND started_at >= intDiv({{first:Int64}}, 1440) * 86400
    AND started_at < (intDiv({{last:Int64}}, 1440) + 1) * 86400"""

# One user's failures are correlated, so the tests take only their first few sessions of a day. This query gives the
# last of those for each user who has more.
_HEAVY_USERS = f"""
    SELECT service, environment, toDate(started_at) AS day, user_id,
        groupArraySorted({ADMITTED_A_DAY})((started_at, id))[-1] AS last_admitted, true AS is_heavy
    FROM (
        SELECT DISTINCT service, environment, user_id, started_at, id FROM session_rows
        WHERE {_IN_THEIR_DAYS} AND user_id IN (
            SELECT user_id FROM session_rows
            WHERE {_IN_THEIR_DAYS} AND user_id IN (
                SELECT user_id FROM session_rows WHERE {_IN_CHANGED_MINUTES} AND user_id != '')
            GROUP BY user_id HAVING count() > {ADMITTED_A_DAY})
            AND (service, environment, user_id) NOT IN {{not_people:Array(Tuple(String, String, String))}})
    GROUP BY service, environment, day, user_id"""
_COMMONEST_USER_BY_VERSION = f"""
    SELECT service, environment, count() AS sessions, (approx_top_k(1)(user_id)[1] AS top).item AS user,
        top.count - top.error AS users_sessions
    FROM session_rows
    WHERE {_IN_DEPLOYMENTS} AND started_at >= ({{first:Int64}} - 1440) * 60 AND started_at < ({{last:Int64}} + 1) * 60
    GROUP BY service, environment, version"""

_ITEM_TYPE = """Tuple(kind String, version String, metric String, scorer_version String, status String,
    probability Float64, base_rate Float64, bin Int16)"""


def _item(
    kind: str,
    version: str = "own_version",
    metric: str = "''",
    scorer_version: str = "''",
    status: str = "''",
    only_if_picked: bool = False,
    histogram_bin: str = "0",
) -> str:
    """Return SQL for one count that an exposure adds to its minute, as an `_ITEM_TYPE`."""
    probabilities = "pick_probability, pick_base_rate" if only_if_picked else "1.0, 1.0"
    return f"('{kind}', {version}, {metric}, {scorer_version}, {status}, {probabilities}, toInt16({histogram_bin}))"


_SIGNAL_STATUS = f"if({is_bad('name', 'known[name]')}, 'fail', 'pass')"
_POSTED_IN_EXPOSURE = f"""mapApply((name, post) -> (name, post.1),
    mapFilter((name, post) -> {IS_POSTED_IN_EXPOSURE.replace("posted_time", "post.2")}, posts))"""
_FAILED_TURN = _item("failed_turn", version="turn_versions[turn]", metric="criterion", scorer_version="scorer")
# A group passes in part, and is then counted as unknown too, if some of its rules passed and others could not say.
_GROUP_VERDICT = """arrayMap(members -> (
        arrayStringConcat(arraySort(arrayMap(n -> toString(rule_scorers[n]), members)), '+'),
        multiIf(
            arrayExists(n -> rule_statuses[n] = 'fail' AND NOT has(ignored, rule_codes[n]), members), 'fail',
            arrayExists(n -> rule_statuses[n] IN ('unknown', 'error'), members),
                if(arrayExists(n -> rule_statuses[n] IN ('pass', 'fail'), members), 'pass_in_part', 'unknown'),
            arrayExists(n -> rule_statuses[n] IN ('pass', 'fail'), members), 'pass',
            'not_applicable'),
        arrayDistinct(arrayFlatten(arrayMap(n -> if(has(ignored, rule_codes[n]), [], rule_failed_turns[n]), members)))),
    [arrayFilter(n -> has(criteria, rule_criteria[n]), arrayEnumerate(rule_criteria))])[1]"""
_GROUP_VERDICTS = f"""arrayMap((criteria, ignored) -> {_GROUP_VERDICT},
    {{group_criteria:Array(Array(String))}}, {{group_ignored:Array(Array(String))}})"""
_HISTOGRAM_ENTRY = _item("histogram", metric="name", histogram_bin=f"floor({BINS_PER_DOUBLING} * log2(measures[name]))")
_JUDGED = f"""arrayConcat(
    [{_item("pick", only_if_picked=True)}],
    arrayMap((criterion, scorer, status)
            -> {_item("judge", metric="criterion", scorer_version="scorer", status="status", only_if_picked=True)},
        judge_criteria, judge_scorers, judge_statuses))"""
# A judge reads the whole session, so its verdict counts for the first visit and for the latest.
_ITEMS = f"""arrayConcat(
    if(has_turns, [{_item("session")}], []),
    arrayMap(turn -> {_item("turn", version="turn_versions[turn]")}, own_turns),
    if(kind_of_exposure = '' OR own_until = {OPEN_ENDED}, {_JUDGED}, []),
    arrayMap((criterion, scorer, status)
            -> {_item("rule", metric="criterion", scorer_version="scorer", status="status")},
        rule_criteria, rule_scorers, rule_statuses),
    arrayFlatten(arrayMap((criterion, scorer, failed) -> arrayMap(turn -> {_FAILED_TURN}, failed),
        rule_criteria, rule_scorers, rule_failed_turns)),
    arrayMap((name, verdict) -> {_item("group", metric="name", scorer_version="verdict.1", status="verdict.2")},
        {{groups:Array(String)}}, group_verdicts),
    arrayFlatten(arrayMap((criterion, scorer, failed) -> arrayMap(turn -> {_FAILED_TURN}, failed),
        {{groups:Array(String)}}, group_verdicts.1, group_verdicts.3)),
    arrayMap(name -> {_item("signal", metric="name", status=_SIGNAL_STATUS)},
        arrayIntersect(mapKeys(mapUpdate(derived, {_POSTED_IN_EXPOSURE}) AS known), {{signals:Array(String)}})),
    arrayMap(name -> {_HISTOGRAM_ENTRY},
        arrayFilter(name -> measures[name] > 0 AND kind_of_exposure = '', mapKeys(measures))))"""
# A removed session adds an item that nothing counts, so that its minute is written again even if it is now empty.
_ITEMS_OF_AN_EXPOSURE = f"CAST(if(is_removed, [{_item('removed')}], {_ITEMS}), 'Array({_ITEM_TYPE})')"

_EXPOSURES = f"""
    WITH {EXPOSURE}
    SELECT service, environment, id, revision, removed OR empty(own_turns) AS is_removed, user_id, own_version,
        own_start, own_until, kind_of_exposure, own_turns, is_mixed, derived,
        intDiv(toUInt32(own_start), 60) AS minute, {STRATUM} AS stratum,
        started_at, created_at, turns > 0 OR notEmpty(signals) AS has_turns, turn_versions,
        toDate(started_at) AS day, picked, probability AS pick_probability, base_rate AS pick_base_rate,
        {MEASURED} AS measures,
        rules.criterion AS rule_criteria, rules.scorer_version AS rule_scorers, rules.code AS rule_codes,
        arrayMap((status, failed) -> if(status = 'fail' AND NOT {HAS_FAILED}, 'pass', toString(status)),
            rules.status, rules.failed_turns) AS rule_statuses,
        arrayMap(failed -> arrayFilter(turn -> has(own_turns, turn), failed), rules.failed_turns) AS rule_failed_turns,
        {_GROUP_VERDICTS} AS group_verdicts
    FROM (SELECT * FROM session_rows FINAL WHERE {_IN_CHANGED_MINUTES}) {EACH_EXPOSURE}
    WHERE (service, environment, minute) IN {{changed:Array(Tuple(String, String, UInt32))}}"""
_JUDGEMENTS = f"""
    SELECT service, environment, session_id AS id, revision, groupArray(criterion) AS judge_criteria,
        groupArray(scorer_version) AS judge_scorers, groupArray(status) AS judge_statuses
    FROM judgement_rows FINAL WHERE {_IN_CHANGED_MINUTES} GROUP BY ALL"""
# A signal with no environment applies in each.
_POSTED_SIGNALS = f"""
    SELECT service, held_in AS environment, id, mapFromArrays(groupArray(name), groupArray(latest)) AS posts FROM (
        SELECT service, arrayJoin(if(environment = '', {{environments:Array(String)}}, [environment])) AS held_in,
            session_id AS id, name, argMax((value, sequence / 1e9), sequence) AS latest
        FROM signal_rows
        WHERE service IN {{services:Array(String)}}
            AND session_id IN (SELECT id FROM session_rows WHERE {_IN_CHANGED_MINUTES})
        GROUP BY ALL)
    GROUP BY ALL"""
_USAGE = f"""
    SELECT service, environment, minute,
        groupArray((version, segment, model, calls, input, cache_read, cache_write, output, cost)) AS used
    FROM (
        SELECT service, environment, {_MINUTE} AS minute, version, segment,
            u.model AS model, sum(u.calls) AS calls,
            sum(u.input_tokens) AS input, sum(u.cache_read_tokens) AS cache_read,
            sum(u.cache_write_tokens) AS cache_write, sum(u.output_tokens) AS output, sum(u.cost) AS cost
        FROM session_rows FINAL ARRAY JOIN usage AS u
        WHERE {_IN_DEPLOYMENTS} AND {_BEGUN_IN_CHANGED_MINUTES} AND NOT removed GROUP BY ALL)
    GROUP BY service, environment, minute"""

# A row is stamped with the query's start. So of two that run at once, the one that has seen more wins.
_REBUILD = f"""
    INSERT INTO minute_rows (service, environment, minute, counts, session_counts, turn_counts, failed_turn_counts,
        pick_counts, bins, usage, closed_at, expires_at, built_at)
    SELECT service, environment, minute,
        groupArrayIf((version, segment, admitted, kind, metric, scorer_version, probability, base_rate, first_seen,
            total, failed, passed, unknown, errors), kind IN ('rule', 'judge', 'signal', 'group')),
        groupArrayIf((version, segment, admitted, total, total_mixed), kind = 'session'),
        groupArrayIf((version, segment, admitted, total), kind = 'turn'),
        groupArrayIf((version, segment, admitted, metric, scorer_version, total), kind = 'failed_turn'),
        groupArrayIf((version, segment, admitted, probability, base_rate, first_seen, total, total_picked),
            kind = 'pick'),
        groupArrayIf((version, segment, admitted, metric, bin, total), kind = 'histogram'),
        any(used), max(last_closed), now() + {{keep:UInt32}}, toDateTime64({{built:Float64}}, 6)
    FROM (
        SELECT every.service AS service, every.environment AS environment, minute, stratum AS segment,
            NOT is_heavy OR (started_at, id) <= last_admitted AS admitted,
            item.kind AS kind, item.version AS version, item.metric AS metric, item.scorer_version AS scorer_version,
            item.probability AS probability, item.bin AS bin,
            min(item.base_rate) AS base_rate, min(own_start) AS first_seen, max(created_at) AS last_closed,
            count() AS total, countIf(is_mixed) AS total_mixed, countIf(picked) AS total_picked,
            countIf(item.status = 'fail') AS failed, countIf(item.status IN ('pass', 'pass_in_part')) AS passed,
            countIf(item.status IN ('unknown', 'pass_in_part')) AS unknown, countIf(item.status = 'error') AS errors
        FROM ({_EXPOSURES}) AS every
        LEFT JOIN ({_JUDGEMENTS}) AS judged USING (service, environment, id, revision)
        LEFT JOIN ({_POSTED_SIGNALS}) AS posted USING (service, environment, id)
        LEFT JOIN ({_HEAVY_USERS}) AS heavy USING (service, environment, day, user_id)
        ARRAY JOIN {_ITEMS_OF_AN_EXPOSURE} AS item
        GROUP BY service, environment, minute, segment, admitted, kind, version, metric, scorer_version, probability,
            bin) AS counted
    LEFT JOIN ({_USAGE}) AS usage_by_minute USING (service, environment, minute)
    GROUP BY service, environment, minute"""


class RollupMark(StoredObject):
    """The rollup's watermark: rows stored before `since` are counted."""

    stored_as = ROLLUP_MARK

    signals: dict[str, str]  # Hash of each service's signal thresholds and rule groups. A change forces a full recount.
    since: int


class _ChangedMinute(NamedTuple):
    service: str
    environment: str
    minute: int


class Counting(NamedTuple):
    """How one service's sessions are counted."""

    signals: Mapping[str, SignalConfig]
    groups: Sequence[RuleGroup]
    keep: float  # Seconds after which the counts expire.

    @property
    def posted_or_derived(self) -> dict[str, SignalConfig]:
        """The signals other than latency and tokens, which go into histograms."""
        return {name: signal for name, signal in self.signals.items() if name not in MEASURED_SIGNALS}


def roll_up(store: Store, counting_of: Callable[[str], Counting]) -> None:
    """Rebuild every minute whose rows have changed since the last call."""
    mark = objects.get(store, RollupMark) or RollupMark(signals={}, since=0)
    began = store.settled_time()
    link_evaluations(store, mark.since)
    changes = store.rows_as(_ChangedMinute, _CHANGED, since=mark.since)

    services = {*mark.signals, *(change.service for change in changes)}
    hashes = {service: _hash_of_meanings(counting_of(service)) for service in services}
    stale = {service for service, earlier in mark.signals.items() if earlier != hashes[service]}
    if stale:
        everything = store.rows_as(_ChangedMinute, _CHANGED, since=0)
        changes = [change for change in changes if change.service not in stale]
        changes += [change for change in everything if change.service in stale]

    by_meanings = defaultdict(list)
    for change in changes:
        by_meanings[hashes[change.service], counting_of(change.service).keep].append(change)
    for alike in by_meanings.values():
        _rebuild(store, alike, counting_of(alike[0].service))
    objects.put(store, RollupMark(signals=hashes, since=began))


def roll_up_the_latest(store: Store, key: DeploymentKey, counting: Counting) -> None:
    """Rebuild the minutes that one deployment has just changed, without moving the watermark."""
    changes = store.rows_as(_ChangedMinute, _CHANGED, since=store.settled_time() - 2 * IN_FLIGHT)
    _rebuild(store, [change for change in changes if change[:2] == key], counting)


def _rebuild(store: Store, changes: list[_ChangedMinute], counting: Counting) -> None:
    _, groups, keep = counting
    meanings = bad_ranges(counting.posted_or_derived) | {
        "groups": [group.name for group in groups],
        "group_criteria": [group.criteria for group in groups],
        "group_ignored": [group.ignored_codes for group in groups],
    }
    for at in range(0, len(changes), _MINUTES_PER_QUERY):
        batch = changes[at : at + _MINUTES_PER_QUERY]
        services, environments, minutes = (sorted(set(column)) for column in zip(*batch, strict=True))
        span = {"services": services, "environments": environments, "first": minutes[0], "last": minutes[-1]}
        not_people = _ids_that_are_no_person(store.rows(_COMMONEST_USER_BY_VERSION, **span))
        changed = [tuple(change) for change in batch]
        stamps = {"keep": int(keep), "built": store.now()}
        store.command(_REBUILD, **span, **meanings, **stamps, minutes=minutes, changed=changed, not_people=not_people)


def _hash_of_meanings(counting: Counting) -> str:
    counted = signals_with_thresholds(counting.posted_or_derived)
    thresholds = {
        "signals": list(counted),
        "thresholds": [signal.threshold for signal in counted.values()],
        "good_high": [name for name, signal in counted.items() if signal.good == "high"],
    }
    return fingerprint(thresholds, *map(asdict, counting.groups))


def _ids_that_are_no_person(versions: list[dict[str, Any]]) -> list[tuple[str, str, str]]:
    """Return the user ids of shared accounts: those with most sessions of nearly every version in the last day."""
    totals: Counter[tuple[str, str]] = Counter()
    of_versions_led: Counter[tuple[str, str, str]] = Counter()
    for version in versions:
        totals[version["service"], version["environment"]] += version["sessions"]
        if 2 * version["users_sessions"] > version["sessions"]:
            of_versions_led[version["service"], version["environment"], version["user"]] += version["sessions"]
    return [key for key, sessions in of_versions_led.items() if sessions >= _SHARED_ACCOUNT_SHARE * totals[key[:2]]]
