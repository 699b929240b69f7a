"""A release's figures as sentences: the metrics that moved, those that did not, and changes in behaviour."""

from collections.abc import Sequence

from alerts.evidence import Comparison
from alerts.notify.alert import Alert
from alerts.notify.wording import GOOD_SHARE, as_sentence, event_text, listed
from tracejury.monitor.behaviour import describe_habits
from tracejury.store.behaviour import Behaviour
from tracejury.store.releases import Release

_DIFF_LINES_IN_AN_ALERT = 12
_MOST_SEGMENTS = 3


def describe_difference(item: Comparison, baseline: str | None) -> str:
    unit = ("turn" if item.by_turn else "session") + ("" if item.own.scored == 1 else "s")
    against = f"on {baseline}"
    if item.method == "before_after":
        against = f"{against} before" if baseline else "before"
    event = event_text(item.metric, item.family)
    if item.metric.removesuffix(GOOD_SHARE) not in event:
        event = f"{event} ({item.metric})"
    candidate = f"{item.own.rate:.1%} of {item.own.scored:,} {unit}"
    of_baseline = f"{item.baseline.rate:.1%} of {item.baseline.scored:,} {against}"
    sentence = f"{as_sentence(event, item.metric)} in {candidate}, against {of_baseline}"
    if change := item.difference:
        return f"{sentence}: {change.points:+.1f} points ({change.low:+.1f} to {change.high:+.1f})."
    return f"{sentence}."


def describe_segments(item: Comparison, baseline: str | None) -> list[str]:
    """Return a sentence for each of the segments in which a metric stands out most."""
    event = event_text(item.metric, item.family)
    return [
        f"In {segment.name}, {event} in {segment.own.rate:.1%} of {segment.own.scored:,}, against"
        f" {segment.baseline.rate:.1%} of {segment.baseline.scored:,} on {baseline}."
        for segment in item.segments[:_MOST_SEGMENTS]
    ]


def leading_member(group: Comparison, comparisons: Sequence[Comparison]) -> Comparison | None:
    """Return the rule of a group that rose most, or None if the comparison is not of a group."""
    members = [item for item in comparisons if item.family == "rule" and item.metric in group.members]
    return max(members, key=lambda item: item.own.rate - item.baseline.rate, default=None)


def has_a_rate(item: Comparison) -> bool:
    """Return whether both arms have verdicts, and at least one has a failure."""
    return bool(item.own.scored and item.baseline.scored and (item.own.rate or item.baseline.rate))


def never_failing(comparisons: Sequence[Comparison]) -> list[str]:
    return [item.metric for item in comparisons if item.own.scored and item.baseline.scored and not has_a_rate(item)]


def report_lines(comparisons: Sequence[Comparison], baseline: str | None, behaviour: Behaviour | None) -> list[str]:
    lines = [describe_difference(item, baseline) for item in comparisons if has_a_rate(item)]
    if clean := never_failing(comparisons):
        lines.append(f"Neither version ever did badly on {listed(clean)}.")
    if behaviour:
        lines += [*behaviour.changes, describe_habits(behaviour)]
    return lines


def add_report(alert: Alert, release: Release) -> None:
    """Add to an alert those of the release's reasons and figures that its summary lacks."""
    lines = dict.fromkeys([*release.reasons, *release.report, *release.caveats])
    said = alert.summary + (alert.diagnosis.text if alert.diagnosis else "")
    alert.report = [line for line in lines if line not in said]
    if release.behaviour:
        diff = release.behaviour.prompt_diff
        alert.prompt_diff = diff[:_DIFF_LINES_IN_AN_ALERT]
        if len(diff) > _DIFF_LINES_IN_AN_ALERT:
            alert.prompt_diff.append("The release's page has more.")
