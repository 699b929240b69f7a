"""Which version a release is held against, and when each version served."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from alerts.stats.counts import NO_COUNTS, Counts

_TIE_MINUTES = 2  # versions first seen this close together were already running when the traces began
_OPENING_MINUTES = 10
_STRAGGLER_SHARE = 0.05
_QUIET_MINUTES = 15
_MISSED_SESSIONS = 10
_NO_STRAGGLERS = 5  # sessions in an hour
_SOUNDS_OLD, _SOUNDS_NEW = re.compile("stable|base|control|old|main|prod"), re.compile("canary|candidate|new|next|beta")


def release_order(traffic: Mapping[str, Counts], first_seen: Mapping[str, float]) -> list[str]:
    """Oldest first."""
    waiting = sorted(traffic, key=lambda version: (first_seen[version], version))
    ordered = []
    while waiting:
        tied = [version for version in waiting if first_seen[version] - first_seen[waiting[0]] < _TIE_MINUTES * 60]
        ordered.append(_oldest(tied, traffic))
        waiting.remove(ordered[-1])
    return ordered


def _oldest(tied: list[str], traffic: Mapping[str, Counts]) -> str:
    """The one with much more traffic; else the lowest number; else by its name, by more traffic, or the first seen."""
    start = min(traffic[version].minute.min() for version in tied)
    sizes = {version: traffic[version].between(start, start + _OPENING_MINUTES).sessions.sum() for version in tied}
    large = [version for version in tied if 3 * sizes[version] > max(sizes.values())]
    if all(re.fullmatch(r"v?\d{1,4}(\.\d+)*([-+].*)?", version) for version in large):
        return min(
            large, key=lambda version: [int(number) for number in re.findall(r"\d+", re.split("[-+]", version)[0])]
        )
    return min(
        large,
        key=lambda version: (
            bool(_SOUNDS_NEW.search(version)) - bool(_SOUNDS_OLD.search(version)),
            1.5 * sizes[version] < max(sizes.values()),
        ),
    )


def cutover(own: Counts, older: Counts) -> int:
    """The minute from which the older version no longer serves beside this one, but for stragglers."""
    older = older.between(own.first, own.last)
    length = own.last - own.first + 1
    lead = np.bincount(older.minute - own.first, older.sessions, length)
    lead = lead - _STRAGGLER_SHARE * np.bincount(own.minute - own.first, own.sessions, length)
    return own.first + int(np.r_[0, lead.cumsum()].argmax())


def choose_baseline(
    version: str,
    order: list[str],
    traffic: Mapping[str, Counts],
    promoted: Mapping[str, float],
    rolled_back: Collection[str],
) -> str | None:
    """Of the older versions that serve beside it, the last promoted, else the earliest; else the one it replaced."""
    own = traffic[version]
    every = order[: order.index(version)]
    older = [name for name in every if name not in rolled_back]
    sizes = {
        name: traffic[name].between(own.first, own.last).total
        for name in every
        if cutover(own, traffic[name]) > own.first
    }
    beside = [name for name, size in sizes.items() if size > _STRAGGLER_SHARE * max(sizes.values())]
    serving = [name for name in beside if not is_quiet(traffic[name].between(0, own.last), own)]
    if sound := [name for name in serving if name in older]:
        trusted = [name for name in sound if name in promoted]
        return max(trusted, key=promoted.__getitem__) if trusted else sound[0]
    if replaced := [name for name in beside if name in older]:
        return max(replaced, key=lambda name: (cutover(own, traffic[name]), sizes[name]))
    if serving:  # a rollback that nobody carried out
        return serving[-1]
    earlier = {name: before for name in older if (before := traffic[name].between(0, own.first)).total}
    end = max((before.last for before in earlier.values()), default=0)
    return max(earlier, key=lambda name: earlier[name].between(end - _OPENING_MINUTES, end).total, default=None)


def others(traffic: Mapping[str, Counts], version: str) -> Counts:
    return Counts.join([NO_COUNTS, *(counts for name, counts in traffic.items() if name != version)])


def is_quiet(own: Counts, rest: Counts) -> bool:
    """Whether the rest have served for so long since its last session that, at its share, it should have had many."""
    since = rest.between(own.last + 1, np.inf)
    if not since.total or since.last - own.last < _QUIET_MINUTES:
        return False
    lately = max(own.first, own.last - 59), own.last
    ours, theirs = own.between(*lately).total, rest.between(*lately).total
    return since.total * ours / (ours + theirs) >= _MISSED_SESSIONS


def last_return(own: Counts, rest: Counts, after: int) -> int | None:
    """The minute at which it last served again after being quiet."""
    minutes = np.unique(own.minute)
    for back in minutes[1:][(np.diff(minutes) > _QUIET_MINUTES) & (minutes[1:] > after)][::-1]:
        is_back = own.between(back, back + 59).total >= _NO_STRAGGLERS
        if is_back and is_quiet(own.between(0, back - 1), rest.between(0, back - 1)):
            return int(back)
    return None
