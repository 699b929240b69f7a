"""Inference of the versions' order, each one's baseline, and when it served, from session counts."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from alerts.stats.counts import Counts

_TIE_MINUTES = 2  # Versions first seen this close together were already running when the traces began.
_SAMPLE_MINUTES = 10  # Window for comparing versions' traffic.
_MUCH_MORE_TRAFFIC = 3
_MORE_TRAFFIC = 1.5
_STRAGGLER_SHARE = 0.05  # A version with less than this share of the other's traffic does not count as serving.
_QUIET_MINUTES = 15
_MISSED_SESSIONS = 10
_SESSIONS_OF_A_RETURN = 5  # Fewer than this in an hour are stragglers.

_NUMBERED = re.compile(r"v?\d{1,4}(\.\d+)*([-+].*)?")
_CONTROL_VARIANTS = {"control", "baseline", "off", "false"}
_SOUNDS_OLD = re.compile("stable|base|control|old|main|prod")
_SOUNDS_NEW = re.compile("canary|candidate|new|next|beta")


def release_order(traffic: Mapping[str, Counts], first_seen: Mapping[str, float]) -> list[str]:
    """Return the versions in the order in which they were deployed, oldest first."""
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
    served = version.split("+")
    for other in versions:
        parts = other.split("+")
        differences = [pair for pair in zip(served, parts, strict=False) if pair[0] != pair[1]]
        if len(parts) == len(served) and len(differences) == 1:
            variant, control = (part.lower() in _CONTROL_VARIANTS for part in differences[0])
            if control and not variant:
                return other
    return None


def _guess_oldest(tied: list[str], traffic: Mapping[str, Counts]) -> str:
    """Return the likely oldest of versions that were first seen together.

    Much more traffic decides first, and then the lowest version number. Versions without numbers go by words such as
    "stable" in their names, then by more traffic, and last by which was seen first.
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
    """Return -1 for a name like "stable", 1 for one like "canary", and 0 for neither or both."""
    newness = 0
    if _SOUNDS_NEW.search(version):
        newness += 1
    if _SOUNDS_OLD.search(version):
        newness -= 1
    return newness


def cutover(served: Counts, older: Counts) -> int:
    """Return the minute from which the older version has only stragglers beside the candidate."""
    if not older.total or older.last < served.first:
        return served.first
    is_beside = (older.minute >= served.first) & (older.minute <= served.last)
    length = served.last - served.first + 2
    older_sessions = np.bincount(older.minute[is_beside] - served.first + 1, older.units[is_beside], length)
    its_sessions = np.bincount(served.minute - served.first + 1, served.units, length)
    # The running sum rises while the older version has more than stragglers, so its peak is where that ends.
    surplus = older_sessions - _STRAGGLER_SHARE * its_sessions
    return served.first + int(surplus.cumsum().argmax())


def choose_baseline(
    version: str,
    order: list[str],
    traffic: Mapping[str, Counts],
    promoted: Mapping[str, float],
    rolled_back: Collection[str],
) -> str | None:
    """Return the baseline of a version, or None if it has none.

    Older versions with the same feature flag variant come first, and then that flag's control variant. Among those that
    serve concurrently, the last promoted is chosen, or else the earliest. If none serves, the replaced one is. A
    rolled-back version is the last resort.
    """
    served = traffic[version]
    older = order[: order.index(version)]
    service_version, _, variant = version.partition("+")
    if variant.lower() in _CONTROL_VARIANTS:
        # Sessions that never evaluate the flag take another path, with the same code.
        older = [name for name in older if name != service_version]
    overlapping = [name for name in older if cutover(served, traffic[name]) > served.first]
    sessions = {name: traffic[name].total_between(served.first, served.last) for name in overlapping}
    most = max(sessions.values(), default=0)
    served_beside = [name for name in overlapping if sessions[name] > _STRAGGLER_SHARE * most]
    still_serving = [name for name in served_beside if not is_quiet(traffic[name].between(0, served.last), served)]

    sound = [name for name in still_serving if name not in rolled_back]
    same_variant = [name for name in sound if name.partition("+")[2] == variant]
    if not same_variant and (control := control_of(version, older)):
        return control
    if sound := same_variant or sound:
        trusted = [name for name in sound if name in promoted]
        return max(trusted, key=lambda name: promoted[name]) if trusted else sound[0]
    if replaced := [name for name in served_beside if name not in rolled_back]:
        return max(replaced, key=lambda name: (cutover(served, traffic[name]), sessions[name]))
    if still_serving:  # Rolled back by decision, but still serving.
        return still_serving[-1]
    return _busiest_before(served.first, [name for name in older if name not in rolled_back], traffic)


def _busiest_before(minute: int, versions: list[str], traffic: Mapping[str, Counts]) -> str | None:
    """Return the version with the most sessions in the last ten minutes that any of them served, up to `minute`."""
    earlier = {}
    for name in versions:
        before = traffic[name].between(0, minute)
        if before.total:
            earlier[name] = before
    if not earlier:
        return None
    end = max(before.last for before in earlier.values())
    return max(earlier, key=lambda name: earlier[name].between(end - _SAMPLE_MINUTES, end).total)


def is_quiet(served: Counts, rest: Counts) -> bool:
    """Return whether a version has stopped: at its recent share of traffic, it should have had many more sessions."""
    if not rest.total or rest.last - served.last < _QUIET_MINUTES:
        return False
    since = rest.between(served.last + 1, np.inf)
    last_hour_start = max(served.first, served.last - 59)
    its_sessions = served.between(last_hour_start, served.last).total
    other_sessions = rest.between(last_hour_start, served.last).total
    expected_sessions = since.total * its_sessions / (its_sessions + other_sessions)
    return expected_sessions >= _MISSED_SESSIONS


def last_return(served: Counts, rest: Counts, after: int) -> int | None:
    """Return the last minute past `after` at which a stopped version resumed serving, or None."""
    minutes = np.unique(served.minute)
    resumptions = minutes[1:][np.diff(minutes) > _QUIET_MINUTES]
    for minute in reversed(resumptions[resumptions > after]):
        is_back = served.between(minute, minute + 59).total >= _SESSIONS_OF_A_RETURN
        if is_back and is_quiet(served.between(0, minute - 1), rest.between(0, minute - 1)):
            return int(minute)
    return None
