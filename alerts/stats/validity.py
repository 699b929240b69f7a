"""Validity tests for a comparison: sample ratio mismatch, covariate imbalance, and clustering by user."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, logsumexp

from alerts.stats.counts import Array, Counts, Stratum
from alerts.stats.rates import difference_z

CONVERSATION = "conversation"  # The dimension that tells a later exposure from a session's first.
TOPIC = "topic"
OTHER_SEGMENTS = "(other)"  # The value that stands for all small segments of a dimension.
# Routers miss their weight by a few points, so only a version with a quarter fewer sessions has a mismatch.
TOLERATED_SHORTFALL = 0.25
_SHORTFALLS = np.array([0.9, 0.75, 0.5, 0.2])  # Alternatives, as further ratios of the tolerated odds.
# Where routing is sticky, the sessions of one user count as at most this many, on average.
SESSIONS_A_USER = 3
_NOTABLE_MIX = 0.1
_CONVINCING_Z = 3.0
_MOVED_Z = 2.5
# Dimensions that have a value even where none is stored.
_DEFAULT_VALUES = {CONVERSATION: "new"}


class SampleRatio(NamedTuple):
    """The evidence that a version gets too few sessions for its declared share."""

    e_value: float
    p_value: float


def sample_ratio(periods: Sequence[tuple[int, int, float]]) -> SampleRatio:
    """Test for a sample ratio mismatch, both sequentially and with a fixed sample.

    Each period has the candidate's sessions, all versions' sessions, and the candidate's declared share.
    """
    candidate, total, share = np.array(periods, dtype=float).T
    share = np.minimum(share, 0.99)  # Even after a cut-over, older versions have stragglers.
    odds = (1 - TOLERATED_SHORTFALL) * share / (1 - share)
    log_ratios = candidate.sum() * np.log(_SHORTFALLS) - np.log((1 + _SHORTFALLS[:, None] * odds) / (1 + odds)) @ total
    log_e = float(logsumexp(log_ratios)) - math.log(len(_SHORTFALLS))
    least_share = np.average(odds / (1 + odds), weights=total)
    return SampleRatio(math.exp(min(log_e, 700)), float(bdtr(candidate.sum(), int(total.sum()), least_share)))


class Matching(NamedTuple):
    """The strata within which two arms can be compared."""

    strata: list[Stratum]
    indices: Array  # Into `strata`, for each original stratum.
    matched: Array  # Indices of the strata that have a valid baseline.

    def split(self, counts: Counts) -> tuple[Counts, Counts]:
        """Return the counts in the matched strata, and the rest."""
        counts = replace(counts, stratum=self.indices[counts.stratum])
        is_matched = np.isin(counts.stratum, self.matched)
        return counts.where(is_matched), counts.where(~is_matched)


def match_strata(
    strata: Sequence[Stratum], candidate: Counts, baseline: Counts, ignored: Collection[str] = ()
) -> Matching:
    """Match two arms' strata, given their session counts, without the `ignored` dimensions.

    A dimension that the baseline never reports is ignored too. The pool of small segments is matched only if both arms
    have the same share of it, since it may otherwise have different segments in each.
    """
    reported = {name for index in np.unique(baseline.stratum) for name, value in strata[index] if value}
    kept = (reported | _DEFAULT_VALUES.keys()) - set(ignored)
    reduced: dict[Stratum, int] = {}
    indices = [
        reduced.setdefault(tuple(item for item in stratum if item[0] in kept), len(reduced)) for stratum in strata
    ]
    matching = Matching(list(reduced), np.array(indices), np.arange(len(reduced)))
    arms = matching.split(candidate)[0], matching.split(baseline)[0]
    pool = np.array([index for stratum, index in reduced.items() if OTHER_SEGMENTS in dict(stratum).values()])
    is_pool_unequal = len(pool) and mix_difference(*arms, [Segment(OTHER_SEGMENTS, pool)])
    return matching._replace(matched=np.setdiff1d(arms[1].stratum, pool if is_pool_unequal else []))


def lost_dimensions(strata: Sequence[Stratum], candidate: Counts, baseline: Counts) -> set[str]:
    """Return the dimensions that are missing from significantly more of the candidate's sessions, all unanswered.

    The counts are of the signal `unanswered`. A killed turn has no root span, which may be the only one with the
    dimension, and stratifying by it would compare only the turns that happened to finish.
    """
    lost = set()
    for name in {name for stratum in strata for name, _ in stratum} - _DEFAULT_VALUES.keys():
        without = np.array([index for index, stratum in enumerate(strata) if not dict(stratum).get(name)])
        here, there = (float(arm.in_strata(without).failed.sum()) / max(1, arm.total) for arm in (candidate, baseline))
        if here and baseline.total and difference_z(here, candidate.total, there, baseline.total) >= _CONVINCING_Z:
            lost.add(name)
    return lost


class Segment(NamedTuple):
    """One value of one dimension, with the numbers of the strata that have it."""

    name: str
    strata: Array
    topic: str = ""  # Its id, if the segment is a topic.
    # For a topic: those of its strata into which the agent cannot have moved sessions.
    unprompted: Array | None = None


def segments_of(strata: Sequence[Stratum], present: Array) -> list[Segment]:
    """Return the segments of each dimension that has several values among the strata numbered in `present`."""
    values = {int(number): dict(strata[number]) for number in np.unique(present)}
    segments = []
    for dimension in dict.fromkeys(name for stratum in values.values() for name in stratum):
        members: dict[str, list[int]] = {}
        for number, stratum in values.items():
            members.setdefault(stratum.get(dimension) or _DEFAULT_VALUES.get(dimension, "(none)"), []).append(number)
        if len(members) > 1:
            segments += [Segment(segment_name(dimension, value), np.array(members[value])) for value in sorted(members)]
    return segments


class SessionTopic(NamedTuple):
    id: str  # Empty for no topic.
    set: int  # 0 if the sessions were matched against none.
    is_unprompted: bool


def topic_of(stratum: Stratum) -> SessionTopic:
    topic_id, number, is_unprompted = dict(stratum).get(TOPIC, ":0:0").split(":")
    return SessionTopic(topic_id, int(number), is_unprompted == "1")


def topic_segments(topics: Sequence[SessionTopic], present: Array, names: Mapping[str, str]) -> list[Segment]:
    """Return a segment for each named topic, if the strata in `present` have several. `topics` has each stratum's."""
    members: dict[str, list[int]] = {}
    for number in np.unique(present).tolist():
        members.setdefault(topics[number].id, []).append(number)
    return [
        Segment(
            segment_name(TOPIC, names[topic]),
            np.array(numbers),
            topic,
            np.array([number for number in numbers if topics[number].is_unprompted]),
        )
        for topic, numbers in members.items()
        if topic in names and len(members) > 1
    ]


def has_moved(segment: Segment, topics: Sequence[SessionTopic], candidate: Counts, baseline: Counts) -> bool:
    """Return whether a topic's share differs between the arms, as when a new template surrounds the user's words.

    Shares are of the sessions that were matched against the same sets as the topic's. `topics` has each stratum's.
    """
    sets = np.array([topic.set for topic in topics])
    same_sets = np.isin(sets, sets[segment.strata])
    shares = []
    for arm in (candidate, baseline):
        sessions = np.bincount(arm.stratum, arm.units, len(topics))
        total = max(1, round(sessions[same_sets].sum()))
        shares += [sessions[segment.strata].sum() / total, total]
    return abs(difference_z(*shares)) >= _MOVED_Z


def segment_name(dimension: str, value: str) -> str:
    if dimension == CONVERSATION:
        return f"{value} conversations"
    if dimension == TOPIC:
        return f"the topic “{value}”"
    return f"the segment {value or '(none)'}" if dimension == "segment" else f"{dimension} {value}"


def mix_difference(
    candidate: Counts, baseline: Counts, segments: Sequence[Segment]
) -> tuple[Segment, float, float] | None:
    """Return the segment that the candidate has most in excess, with its share in both arms, if the mix differs."""
    if not (segments and candidate.total and baseline.total):
        return None
    shares = [
        (
            item,
            candidate.in_strata(item.strata).total / candidate.total,
            baseline.in_strata(item.strata).total / baseline.total,
        )
        for item in segments
    ]
    segment, here, there = max(shares, key=lambda item: item[1] - item[2])
    is_significant = difference_z(here, candidate.total, there, baseline.total) >= _CONVINCING_Z
    return (segment, here, there) if is_significant and here - there >= _NOTABLE_MIX else None


def rose_most(before: Counts, now: Counts, segments: Sequence[Segment]) -> Segment | None:
    """Return the segment whose rate surely rose by more points than that of the rest, if there is one."""

    def rise_beyond_the_rest(segment: Segment) -> float:
        parts = [
            arm.where(np.isin(arm.stratum, segment.strata) == inside)
            for inside in (True, False)
            for arm in (now, before)
        ]
        if not all(part.scored for part in parts):
            return 0.0
        smoothed = [(part.rate * part.effective_size + 1) / (part.effective_size + 2) for part in parts]
        variance = sum(rate * (1 - rate) / part.effective_size for rate, part in zip(smoothed, parts, strict=True))
        return (parts[0].rate - parts[1].rate - parts[2].rate + parts[3].rate) / math.sqrt(variance)

    leader = max(segments, key=rise_beyond_the_rest)
    return leader if rise_beyond_the_rest(leader) >= _CONVINCING_Z else None


def session_weight(cluster_size: float, sampled: float) -> float:
    """Return a session's weight: `SESSIONS_A_USER` over the design effect and at most 1, so that no user dominates.

    `cluster_size` is a typical user's number of sessions on one version. `sampled` is the share of sessions that have
    the metric: a judge seldom sees two sessions of one user.
    """
    return min(1.0, SESSIONS_A_USER / (1 + (cluster_size - 1) * sampled))
