"""Queries that rebuild the sampler's in-memory traffic history from the store."""

from collections.abc import Collection

from samplers.pick import SHARE_WINDOW, Hour, Past
from samplers.undecided import UNDECIDED_REASON, Undecided
from tracejury.store.connection import Store
from tracejury.store.filters import IN_DEPLOYMENT, DeploymentKey

_HOURS_CACHED = 72
_LONGEST_UNDECIDED = 7 * 86400  # Age at which a release stops getting extra picks.
_LAST_WEEK = f"""
    SELECT version, count() AS total, groupUniqArrayArray(tools) AS tools FROM sessions
    WHERE {IN_DEPLOYMENT}
        AND started_at >= (SELECT toInt64(max(minute)) * 60 - 7 * 86400 FROM minute_rows WHERE {IN_DEPLOYMENT})
    GROUP BY version"""
_HOURS = f"""
    SELECT intDiv(toUnixTimestamp(started_at), 60) AS minute, version, reasons, count() AS total,
        countIf(picked) AS picks
    FROM sessions WHERE {IN_DEPLOYMENT} AND started_at >= {{first:Int64}} * 3600
        AND intDiv(toUnixTimestamp(started_at), 3600) IN {{hours:Array(Int64)}}
    GROUP BY ALL"""


_DECISIONS = f"""SELECT version, decision, baseline, ifNull(toUnixTimestamp(first_seen), 0) AS began
    FROM releases WHERE {IN_DEPLOYMENT}"""
_SPENT = f"""
    SELECT reason, intDiv(toUnixTimestamp(started_at), 86400) AS day, uniqExact(id) AS picks
    FROM session_rows ARRAY JOIN reasons AS reason
    WHERE {IN_DEPLOYMENT} AND started_at >= {{since:UInt32}} AND startsWith(reason, {{prefix:String}}) GROUP BY ALL"""


def load_past(store: Store, deployment: DeploymentKey) -> Past:
    """Return the versions and tools of the deployment's last week. `load_hours` adds hourly counts."""
    past = Past()
    for row in store.rows(_LAST_WEEK, **deployment._asdict()):
        past.versions[row["version"]] = row["total"]
        past.tools.update(row["tools"])
    return past


def load_hours(store: Store, deployment: DeploymentKey, past: Past, starts: Collection[float]) -> None:
    """Load the hourly counts that picks of sessions with these start times need, and evict old ones."""
    needed = {int(start) // 3600 for start in starts}
    needed |= {int(start - SHARE_WINDOW * 60) // 3600 for start in starts}
    spare = [number for number in past.hours if number not in needed]
    for number in spare[:-_HOURS_CACHED]:
        del past.hours[number]

    missing = sorted(needed - past.hours.keys())
    if not missing:
        return
    rows = store.rows(_HOURS, **deployment._asdict(), first=missing[0], hours=missing)
    past.hours.update({number: Hour() for number in missing})
    for row in rows:
        hour = past.hours[row["minute"] // 60]
        hour.sessions[row["minute"]][row["version"]] += row["total"]
        hour.picked += row["picks"]
        for reason in row["reasons"]:
            hour.reasons[row["version"], reason] += row["total"]


def load_undecided(store: Store, deployment: DeploymentKey, now: float) -> Undecided:
    """Return the monitor's decisions, and the extra picks that all workers have spent on undecided releases."""
    undecided = Undecided()
    since = now // 86400 * 86400
    for release in store.rows(_DECISIONS, **deployment._asdict()):
        undecided.known.add(release["version"])
        if release["decision"] == "rollback":
            undecided.rolled_back.add(release["version"])
        elif release["decision"] == "wait" and release["baseline"] and release["began"] > now - _LONGEST_UNDECIDED:
            undecided.baselines[release["version"]] = release["baseline"]
            since = min(since, release["began"])
    for row in store.rows(_SPENT, **deployment._asdict(), since=int(since), prefix=UNDECIDED_REASON):
        undecided.spend(row["reason"].removeprefix(UNDECIDED_REASON), row["day"], row["picks"])
    return undecided
