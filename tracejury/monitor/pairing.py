"""Decides which sessions of a release are held against which others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alerts.stats.baseline import cutover
from alerts.stats.drift import LEAST_REFERENCE
from tracejury.monitor.load import NO_END, Arm, Deployment
from tracejury.store.releases import Change, Release

_NOT_STICKY = 0.1  # Once this share of a version's sessions has turns on another, rules are counted by turn.


@dataclass(slots=True, frozen=True)
class Pairing:
    own: Arm
    baseline: Arm
    history: Arm  # Before and after takes this: the baseline, and older versions too if it was short-lived.
    cutover: int  # From this minute on, the baseline no longer serves.
    by_turn: bool = False

    def arms_in_view(self) -> tuple[Arm, Arm]:
        """Returns the release and its baseline, in the same minutes if they have served side by side."""
        if self.cutover > self.own.first:
            return self.own.within(0, self.cutover - 1), self.baseline.within(self.own.first, self.cutover - 1)
        return self.own, self.baseline.within(0, self.cutover - 1)


def pair(
    deployment: Deployment, release: Release, own: Arm, changes: Sequence[Change], older_versions: Sequence[str]
) -> Pairing | None:
    """Returns None if the release has no baseline with sessions. `older_versions` are the sound ones, oldest first."""
    traffic = deployment.traffic
    if release.version not in traffic:  # It is a declared change, and is held against its own versions before it.
        minute = int((release.first_seen or 0) // 60)
        before = Arm(own.versions, 0, minute - 1)
        return Pairing(own, baseline=before, history=before, cutover=minute)
    if release.baseline not in traffic:
        return None

    alone_from = cutover(traffic[release.version], traffic[release.baseline])
    last = last_minute_before_a_change(changes, [release.version], after=alone_from + 1)
    history = [release.baseline]
    for version in reversed(older_versions):
        is_enough = sum(traffic[name].total for name in history) >= LEAST_REFERENCE
        if version != release.baseline and not is_enough:
            history.append(version)
    return Pairing(
        own=own.within(traffic[release.version].first, last),
        baseline=Arm((release.baseline,)),
        history=Arm(tuple(history)),
        cutover=alone_from,
        by_turn=release.mixed_share >= _NOT_STICKY,
    )


def arm_of_change(deployment: Deployment, change: Change, changes: Sequence[Change], newest: Sequence[str]) -> Arm:
    """Returns the sessions from a declared change to the next. If no version served then, they are `newest`'s."""
    minute = int(change.at // 60)
    if change.version:
        versions = [change.version]
    else:
        traffic = deployment.traffic
        serving = [version for version, sessions in traffic.items() if sessions.between(minute - 60, minute + 1).total]
        versions = serving or list(newest)
    last = last_minute_before_a_change(changes, versions, after=minute + 1)
    return Arm(tuple(versions), math.ceil(change.at / 60), last)


def last_minute_before_a_change(changes: Sequence[Change], versions: Sequence[str], after: int) -> int:
    for change in changes:
        minute = int(change.at // 60)
        if minute >= after and change.version in (None, *versions):
            return minute - 1
    return NO_END
