"""Decides which version a release is held against, and when each version served."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from alerts.stats.counts import Counts

_TIE_MINUTES = 2  # Versions first seen this close together were already running when the traces began.
_SAMPLE_MINUTES = 10  # Versions' traffic is compared over this long.
_MUCH_MORE_TRAFFIC = 3
_MORE_TRAFFIC = 1.5
_STRAGGLER_SHARE = 0.05
_QUIET_MINUTES = 15
_MISSED_SESSIONS = 10
_SESSIONS_OF_A_RETURN = 5  # Fewer than this in an hour are stragglers.

_NUMBERED = re.compile(r"v?\d{1,4}(\.\d+)*([-+].*)?")
_CONTROL_VARIANTS = {"control", "baseline", "off", "false"}
_SOUNDS_OLD = re.compile("stable|base|control|old|main|prod")
_SOUNDS_NEW = re.compile("canary|candidate|new|next|beta")


def release_order(traffic: Mapping[str, Counts], first_seen: Mapping[str, float]) -> list[str]:
    """Returns the versions in the order of their release, oldest first."""
    waiting = sorted(traffic, key=lambda version: (first_seen[version], version))
    ordered = []
    while waiting:
        earliest = first_seen[waiting[0]]
        tied = [version for version in waiting if first_seen[version] - earliest < _TIE_MINUTES * 60]
        oldest = _guess_oldest(tied, traffic)
        oldest = control_of(oldest, waiting) or oldest
        ordered.append(oldest)
        waiting.remove(oldest)
    return ordered


def control_of(version: str, versions: Iterable[str]) -> str | None:
    """Return the version that differs from this one only by having a flag's control variant, as `1.4+off` does."""
    own = version.split("+")
    for other in versions:
        parts = other.split("+")
        differences = [pair for pair in zip(own, parts, strict=False) if pair[0] != pair[1]]
        if len(parts) == len(own) and len(differences) == 1:
            variant, control = (part.lower() in _CONTROL_VARIANTS for part in differences[0])
            if control and not variant:
                return other
    return None


def _guess_oldest(tied: list[str], traffic: Mapping[str, Counts]) -> str:
    """Returns the likely oldest of versions that were first seen together.

    Much more traffic decides first, and then the lowest number. Versions without numbers go by how their names sound,
    then by more traffic, and last by which was seen first.
    """
    start = min(traffic[version].first for version in tied)
    sessions = {version: traffic[version].total_between(start, start + _SAMPLE_MINUTES) for version in tied}
    most = max(sessions.values())
    large = [version for version in tied if _MUCH_MORE_TRAFFIC * sessions[version] > most]
    if all(_NUMBERED.fullmatch(version) for version in large):
        return min(large, key=_version_numbers)
    return min(large, key=lambda version: (_newness_of_name(version), _MORE_TRAFFIC * sessions[version] < most))


def _version_numbers(version: str) -> list[int]:
    without_suffix = re.split("[-+]", version)[0]
    return [int(number) for number in re.findall(r"\d+", without_suffix)]


def _newness_of_name(version: str) -> int:
    """Returns -1 for a name that sounds old, 1 for one that sounds new, and 0 for neither or both."""
    newness = 0
    if _SOUNDS_NEW.search(version):
        newness += 1
    if _SOUNDS_OLD.search(version):
        newness -= 1
    return newness


def cutover(own: Counts, older: Counts) -> int:
    """Returns the minute from which the older version no longer serves beside this one, but for stragglers."""
    if not older.total or older.last < own.first:
        return own.first
    is_beside = (older.minute >= own.first) & (older.minute <= own.last)
    length = own.last - own.first + 2
    older_sessions = np.bincount(older.minute[is_beside] - own.first + 1, older.units[is_beside], length)
    own_sessions = np.bincount(own.minute - own.first + 1, own.units, length)
    # The running sum rises while the older version has more than stragglers, so its peak is where that ends.
    surplus = older_sessions - _STRAGGLER_SHARE * own_sessions
    return own.first + int(surplus.cumsum().argmax())


def choose_baseline(
    version: str,
    order: list[str],
    traffic: Mapping[str, Counts],
    promoted: Mapping[str, float],
    rolled_back: Collection[str],
) -> str | None:
    """Returns the version that this one is held against, or None if there is none.

    Of the older versions that serve beside it, that is the last promoted, or else the earliest. If none does, it is
    the one that was replaced. A rolled-back version is chosen only if nothing else has served beside this one.
    """
    own = traffic[version]
    older = order[: order.index(version)]
    if control := control_of(version, older):
        return control
    overlapping = [name for name in older if cutover(own, traffic[name]) > own.first]
    sessions = {name: traffic[name].total_between(own.first, own.last) for name in overlapping}
    most = max(sessions.values(), default=0)
    served_beside = [name for name in overlapping if sessions[name] > _STRAGGLER_SHARE * most]
    still_serving = [name for name in served_beside if not is_quiet(traffic[name].between(0, own.last), own)]

    if sound := [name for name in still_serving if name not in rolled_back]:
        trusted = [name for name in sound if name in promoted]
        return max(trusted, key=lambda name: promoted[name]) if trusted else sound[0]
    if replaced := [name for name in served_beside if name not in rolled_back]:
        return max(replaced, key=lambda name: (cutover(own, traffic[name]), sessions[name]))
    if still_serving:  # These were rolled back, and nobody carried that out.
        return still_serving[-1]
    return _busiest_before(own.first, [name for name in older if name not in rolled_back], traffic)


def _busiest_before(minute: int, versions: list[str], traffic: Mapping[str, Counts]) -> str | None:
    """Returns the version with the most sessions in the last stretch that any of them served, up to the minute."""
    earlier = {}
    for name in versions:
        before = traffic[name].between(0, minute)
        if before.total:
            earlier[name] = before
    if not earlier:
        return None
    end = max(before.last for before in earlier.values())
    return max(earlier, key=lambda name: earlier[name].between(end - _SAMPLE_MINUTES, end).total)


def is_quiet(own: Counts, rest: Counts) -> bool:
    """Returns whether the rest have served for so long since a version's last session that it should have had many."""
    if not rest.total or rest.last - own.last < _QUIET_MINUTES:
        return False
    since = rest.between(own.last + 1, np.inf)
    last_hour_start = max(own.first, own.last - 59)
    own_sessions = own.between(last_hour_start, own.last).total
    other_sessions = rest.between(last_hour_start, own.last).total
    expected_sessions = since.total * own_sessions / (own_sessions + other_sessions)
    return expected_sessions >= _MISSED_SESSIONS


def last_return(own: Counts, rest: Counts, after: int) -> int | None:
    """Returns the last minute past `after` at which a version served again after being quiet, if there is one."""
    minutes = np.unique(own.minute)
    resumptions = minutes[1:][np.diff(minutes) > _QUIET_MINUTES]
    for minute in reversed(resumptions[resumptions > after]):
        is_back = own.between(minute, minute + 59).total >= _SESSIONS_OF_A_RETURN
        if is_back and is_quiet(own.between(0, minute - 1), rest.between(0, minute - 1)):
            return int(minute)
    return None
