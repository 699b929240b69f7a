"""Selection of the candidate and baseline arms for a release."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from alerts.stats.baseline import cutover
from alerts.stats.drift import LEAST_REFERENCE
from tracejury.monitor.load import NO_END, Arm, Deployment
from tracejury.store.releases import Change, Release

_NOT_STICKY = 0.1  # Share of visits with turns on several versions from which rules are counted by turn.


@dataclass(slots=True, frozen=True)
class Pairing:
    candidate: Arm
    baseline: Arm
    history: Arm  # The "before" arm: the baseline, and older versions too if it was short-lived.
    cutover: int  # First minute in which the baseline no longer serves.
    by_turn: bool = False

    def arms_in_view(self) -> tuple[Arm, Arm]:
        """Return the candidate and the baseline, restricted to the minutes in which both served if there are any."""
        if self.cutover > self.candidate.first:
            return self.candidate.within(0, self.cutover - 1), self.baseline.within(
                self.candidate.first, self.cutover - 1
            )
        return self.candidate, self.baseline.within(0, self.cutover - 1)


def pair(
    deployment: Deployment, release: Release, candidate: Arm, changes: Sequence[Change], older_versions: Sequence[str]
) -> Pairing | None:
    """Return a release's arms, or None if it has no baseline. `older_versions`: not rolled back, oldest first."""
    traffic = deployment.traffic
    if release.version not in traffic:  # A declared change, whose baseline is the same versions before it.
        minute = int((release.first_seen or 0) // 60)
        before = Arm(candidate.versions, 0, minute - 1)
        return Pairing(candidate, baseline=before, history=before, cutover=minute)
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
        candidate=candidate.within(traffic[release.version].first, last),
        baseline=Arm((release.baseline,)),
        history=Arm(tuple(history)),
        cutover=alone_from,
        by_turn=release.mixed_share >= _NOT_STICKY,
    )


def arm_of_change(deployment: Deployment, change: Change, changes: Sequence[Change], newest: Sequence[str]) -> Arm:
    """Return the arm from a declared change to the next one. If no version served at the time, use `newest`."""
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
