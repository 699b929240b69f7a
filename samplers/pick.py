"""Unequal-probability sampling of the sessions that keep their text.

A session's inclusion probability depends only on the session and on earlier traffic, so inverse-probability weights
give unbiased rates.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from samplers.config import Allowance, SamplingConfig
from samplers.risk import Risk
from samplers.undecided import UNDECIDED_REASON, ExtraRate, Undecided, extra_rates

SHARE_WINDOW = 30  # Minutes of traffic from which the versions' shares are estimated.
_STILL_SERVING_MINUTES = 10
_ENOUGH_FOR_SHARES = 30
_BUDGET_FLOOR = 0.01  # Share of the rate left past the budget: a probability of zero has no inverse weight.


@dataclass(slots=True, frozen=True)
class Pick:
    """A sampling decision. `probability` is the inclusion probability, and `base_rate` what it is without risk."""

    picked: bool
    probability: float
    base_rate: float
    reasons: tuple[str, ...]


@dataclass(slots=True)
class Hour:
    """One service's traffic and picks in one hour of event time.

    `sessions`, `rates` and `extra_rates` are keyed by minute and version, and `reasons` by version and reason.
    """

    sessions: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    reasons: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    picked: float = 0
    rates: dict[tuple[int, str], float] = field(default_factory=dict)
    extra_rates: dict[tuple[int, str], list[ExtraRate]] = field(default_factory=dict)


@dataclass(slots=True)
class Past:
    """The sampler's state for one service and environment: its traffic and picks so far."""

    versions: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    tools: set[str] = field(default_factory=set)
    hours: dict[int, Hour] = field(default_factory=lambda: defaultdict(Hour))
    undecided: Undecided | None = None  # None if no judge could help a decision.
    # A worker with a third of the sessions counts each three times, so that the limits apply to all together.
    one_in: float = 1


def equal_split(counts: Mapping[str, int], budget: float) -> dict[str, float]:
    """Return sampling rates that pick equally many sessions of each version, and the share `budget` of them all.

    A version with too few sessions is picked whole, and the others share what it leaves.
    """
    left = budget * sum(counts.values())
    rates: dict[str, float] = {}
    for version, count in sorted(counts.items(), key=lambda item: item[1]):
        versions_left = len(counts) - len(rates)
        rates[version] = min(1.0, left / versions_left / count)
        left -= rates[version] * count
    return rates


def pick(risk: Risk, version: str, start: float, draw: float, past: Past, config: SamplingConfig) -> Pick:
    """Decide whether to pick a session, given its uniform `draw` in [0, 1), and record it in `past`."""
    minute = int(start // 60)
    hour = past.hours[minute // 60]
    if (minute, version) not in hour.rates:
        hour.rates[minute, version] = _uniform_rate(past, version, minute, config.rate)
    uniform_rate = hour.rates[minute, version]
    extra = _extra_rate(past, version, minute, config.undecided)
    extra_rate = extra.rate if extra else 0.0
    reasons = _reasons(risk, version, past, hour, config.quota)
    high_risk_rate = 1.0 if reasons else 0.0

    if config.budget:
        # A release's extra picks give way over the second quarter of the budget, high-risk ones over its second half,
        # and the uniform rate over its last tenth.
        left = 1 - hour.picked / config.budget
        extra_rate *= min(1.0, 4 * left - 2)
        high_risk_rate *= min(1.0, 2 * left)
        uniform_rate *= min(1.0, max(_BUDGET_FLOOR, 10 * left))
        uniform_rate = _rounded(uniform_rate)
    base_rate = max(uniform_rate, _rounded(extra_rate))
    probability = max(base_rate, _rounded(high_risk_rate))

    picked = draw < probability
    hour.sessions[minute][version] += round(past.one_in)
    for reason in reasons:
        hour.reasons[version, reason] += past.one_in
    past.versions[version] += past.one_in
    past.tools |= risk.tools
    if not picked:
        return Pick(False, probability, base_rate, tuple(reasons))
    hour.picked += past.one_in
    if extra and past.undecided and draw >= max(uniform_rate, high_risk_rate):
        past.undecided.spend(extra.release, day=minute // 1440, picks=round(past.one_in))
        reasons.append(UNDECIDED_REASON + extra.release)
    return Pick(True, probability, base_rate, tuple(reasons or ["random"]))


def _reasons(risk: Risk, version: str, past: Past, hour: Hour, quota: int) -> list[str]:
    common = list(risk.common)
    if risk.tools - past.tools:
        common.append("new_tool")
    if past.versions[version] < quota:
        common.append("new_version")
    within_quota = [reason for reason in common if hour.reasons[version, reason] < quota]
    return [*risk.always, *within_quota]


def _extra_rate(past: Past, version: str, minute: int, allowance: Allowance) -> ExtraRate | None:
    """Return the highest sampling rate that an undecided release with allowance left needs of the version."""
    if past.undecided is None or not allowance.per_release:
        return None
    known = past.hours[minute // 60].extra_rates
    if (minute, version) not in known:
        known[minute, version] = extra_rates(version, _recent(past, minute), past.versions, past.undecided, allowance)
    for extra in known[minute, version]:
        if past.undecided.may_spend(extra.release, minute // 1440, allowance):
            return extra
    return None


def _recent(past: Past, minute: int) -> list[Counter[str]]:
    """Return session counts by version for each of the SHARE_WINDOW minutes before `minute`."""
    minutes = range(minute - SHARE_WINDOW, minute)
    return [past.hours[earlier // 60].sessions.get(earlier, Counter()) for earlier in minutes]


def _uniform_rate(past: Past, version: str, minute: int, rate: float) -> float:
    recent = _recent(past, minute)
    counts: Counter[str] = sum(recent, Counter())
    serving = {version}.union(*recent[-_STILL_SERVING_MINUTES:])
    if len(serving) == 1 or counts.total() < _ENOUGH_FOR_SHARES:
        return rate
    # A version that has only just appeared is taken for a tenth of the traffic, in case it is all of it.
    sizes = {name: counts[name] or counts.total() // 10 for name in serving}
    return _rounded(equal_split(sizes, rate)[version])


def _rounded(probability: float) -> float:
    """Round to two significant digits, because counts are stored for each distinct inclusion probability."""
    return float(f"{probability:.2g}")
