"""English phrases for metrics, times and lists, shared by alerts, the API and the console."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

# Suffix of an outcome's second metric: the share of all sessions for which no good value was posted, or none at all.
GOOD_SHARE = ":not_good"
_EVENTS = {
    "task_completed": "the task is not completed",
    "thumbs": "the user gives a thumbs-down",
    "thumbs_up": "the user gives no thumbs-up",
    "thumbs_down": "the user gives a thumbs-down",
    "satisfaction": "satisfaction is low",
    "handoff": "a person has to take over",
    "asks_for_human": "the user asks for a person",
    "unanswered": "a turn is left unfinished, is cancelled or fails",
    "repeated_question": "the user has to ask again",
    "complaint": "the user complains",
    "errors": "a call ends in an error",
    "latency": "the slowest turn takes unusually long",
    "tokens": "unusually many tokens are used",
}
_EVENTS_OF_GROUPS = {
    "broken_replies": "a reply is missing, cut off or leaks",
    "symptoms": "the agent shows signs of struggling",
}


def event_text(metric: str, family: str) -> str:
    """Return a clause for the event that the metric counts, such as "the task is not completed"."""
    if family in ("rule", "judge"):
        return f"{metric} fails"
    if family == "group":
        return _EVENTS_OF_GROUPS[metric]
    if metric.endswith(GOOD_SHARE):
        return f"no good value of {metric.removesuffix(GOOD_SHARE)} is posted"
    return _EVENTS.get(metric, f"{metric} has a bad value")


def as_sentence(clause: str, metric: str) -> str:
    """Capitalize a clause, unless it begins with the metric's name."""
    return clause if clause.startswith(metric) else clause[0].upper() + clause[1:]


def listed(names: Sequence[str]) -> str:
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def first_few(items: Sequence[str], most: int) -> list[str]:
    if len(items) <= most:
        return list(items)
    return [*items[:most], f"{len(items) - most:,} more"]


def times_text(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def dollars_text(amount: float) -> str:
    """Return an amount with at least two significant digits."""
    decimals = 2 if amount >= 1 or not amount else max(4, 1 - math.floor(math.log10(abs(amount))))
    return f"${amount:,.{decimals}f}"


def short_version(version: str) -> str:
    """Shorten the hashes in a version's name. Any other part may be what tells two versions apart."""
    return re.sub("([0-9a-f]{12})[0-9a-f]{8,}", r"\1…", version)


def time_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def span_text(minutes: float) -> str:
    """Format a duration in the largest unit of which it has at least two, so that the unit is always plural."""
    for unit, unit_minutes in (("days", 1440), ("hours", 60)):
        if minutes >= 2 * unit_minutes:
            return f"{round(minutes / unit_minutes)} {unit}"
    return f"{max(2, round(minutes))} minutes"
