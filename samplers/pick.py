"""Decides which sessions keep their text, and with what odds. The odds depend only on the session and on the past."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from samplers.config import SamplingConfig
from samplers.risk import Risk

SHARE_WINDOW = 30  # The versions' shares are taken from so many minutes of traffic.
_STILL_SERVING_MINUTES = 10
_ENOUGH_FOR_SHARES = 30
_BUDGET_FLOOR = 0.01  # This share of the rate is always left, since odds of zero would make the weights meaningless.


@dataclass(slots=True, frozen=True)
class Pick:
    picked: bool
    probability: float
    base_rate: float
    reasons: tuple[str, ...]


@dataclass(slots=True)
class Hour:
    """This is what one service has had in one hour of event time.

    `sessions` and `rates` are keyed by minute and version, and `reasons` by version and reason.
    """

    sessions: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)
    picked: int = 0
    rates: dict[tuple[int, str], float] = field(default_factory=dict)


@dataclass(slots=True)
class Past:
    """This is what one service has had so far in one environment."""

    versions: Counter[str] = field(default_factory=Counter)
    tools: set[str] = field(default_factory=set)
    hours: dict[int, Hour] = field(default_factory=lambda: defaultdict(Hour))


def equal_split(counts: Mapping[str, int], budget: float) -> dict[str, float]:
    """Returns rates that give each version the same number of picks. What a small one cannot use goes to the others."""
    left = budget * sum(counts.values())
    rates: dict[str, float] = {}
    for version, count in sorted(counts.items(), key=lambda item: item[1]):
        versions_left = len(counts) - len(rates)
        rates[version] = min(1.0, left / versions_left / count)
        left -= rates[version] * count
    return rates


def pick(risk: Risk, version: str, start: float, lot: float, past: Past, config: SamplingConfig) -> Pick:
    """Decides whether a session is picked, and adds it to `past`."""
    minute = int(start // 60)
    hour = past.hours[minute // 60]
    if (minute, version) not in hour.rates:
        hour.rates[minute, version] = _uniform_rate(past, version, minute, config.rate)
    base_rate = hour.rates[minute, version]

    common = list(risk.common)
    if risk.tools - past.tools:
        common.append("new_tool")
    if past.versions[version] < config.quota:
        common.append("new_version")
    within_quota = [reason for reason in common if hour.reasons[version, reason] < config.quota]
    reasons = [*risk.always, *within_quota]
    probability = 1.0 if reasons else base_rate
    if config.budget:
        # High-risk odds give way over the second half of the budget, and the uniform rate over its last tenth.
        left = 1 - hour.picked / config.budget
        base_rate = _rounded(base_rate * min(1.0, max(_BUDGET_FLOOR, 10 * left)))
        probability = max(base_rate, _rounded(min(1.0, 2 * left))) if reasons else base_rate

    picked = lot < probability
    hour.sessions[minute][version] += 1
    hour.reasons.update((version, reason) for reason in reasons)
    if picked:
        hour.picked += 1
    past.versions[version] += 1
    past.tools |= risk.tools
    if picked and not reasons:
        reasons = ["random"]
    return Pick(picked, probability, base_rate, tuple(reasons))


def _uniform_rate(past: Past, version: str, minute: int, rate: float) -> float:
    counts: Counter[str] = Counter()
    serving = {version}
    for earlier in range(minute - SHARE_WINDOW, minute):
        seen = past.hours[earlier // 60].sessions.get(earlier, Counter())
        counts.update(seen)
        if earlier >= minute - _STILL_SERVING_MINUTES:
            serving.update(seen)
    if len(serving) == 1 or counts.total() < _ENOUGH_FOR_SHARES:
        return rate
    # A version that has only just appeared is taken for a tenth of the traffic, in case it is all of it.
    sizes = {name: counts[name] or counts.total() // 10 for name in serving}
    return _rounded(equal_split(sizes, rate)[version])


def _rounded(probability: float) -> float:
    """Rounds to two significant digits, because counts are kept for each distinct probability."""
    return float(f"{probability:.2g}")
