"""SVG geometry for the console's charts, which a template draws."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from statistics import fmean
from typing import NamedTuple

from alerts.evidence import Comparison
from alerts.notify.wording import event_text, time_text
from tracejury.review.problems import Problem
from tracejury.store.releases import Release
from tracejury.web.reads.rates import RatePoint, with_interval

_LEFT = 42
_RIGHT = 410
_TOP = 16
_BOTTOM = 148
_LABEL_WIDTH = 70
_COLOURS = 6
_ENOUGH_VERDICTS = 15
_MOST_TICKS = 6
_TICK_MINUTES = (1, 5, 15, 30, 60, 120, 360, 720, 1440, 2880, 10080, 43200)
_SCALE_TOPS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1)


class Axis(NamedTuple):
    least: float
    most: float

    def share(self, value: float) -> float:
        return (value - self.least) / (self.most - self.least)


@dataclass(slots=True)
class PlottedLine:
    name: str
    colour: int
    points: str
    band: str = ""
    dots: list[tuple[float, float, str]] = field(default_factory=list)  # Each is x, y and a tooltip.


@dataclass(slots=True)
class Chart:
    title: str
    times: Axis
    values: Axis
    lines: list[PlottedLine] = field(default_factory=list)
    levels: list[tuple[float, str]] = field(default_factory=list)
    marks: list[tuple[float, str]] = field(default_factory=list)
    limit: float | None = None
    measure: str = ""

    def x(self, time: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * self.times.share(time), 1)

    def y(self, value: float) -> float:
        share = min(1.0, max(0.0, self.values.share(value)))
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    def path(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(time)},{self.y(value)}" for time, value in points)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        first, last = self.times
        wide_enough = [minutes for minutes in _TICK_MINUTES if (last - first) / (minutes * 60) <= _MOST_TICKS]
        step = 60 * min(wide_enough, default=_TICK_MINUTES[-1])
        times = range(math.ceil(first / step) * step, int(last) + 1, step)
        return [(self.x(time), _tick_text(time)) for time in times]


def rate_charts(series: Sequence[RatePoint], releases: Sequence[Release]) -> tuple[list[Chart], list[str]]:
    """Return a chart for each metric with failures, the highest rate first, and the names of the other metrics."""
    by_metric: dict[str, list[RatePoint]] = defaultdict(list)
    for point in series:
        by_metric[point.metric].append(point)
    failing = [points for points in by_metric.values() if any(point.rate for point in points)]
    failing.sort(key=lambda points: -_pooled(points).rate)
    clean = by_metric.keys() - {points[0].metric for points in failing}
    times = [point.time for point in series]
    return [_rate_chart(points, _time_axis(times), releases) for points in failing], sorted(clean)


def evidence_chart(metrics: Sequence[Comparison]) -> Chart | None:
    """Chart the log e-values of the gating metrics with most evidence, each as a share of its threshold."""
    tested = [item for item in metrics if item.gates and item.path and item.own.scored]
    failing = [item for item in tested if item.own.rate or item.baseline.rate]
    shown = sorted(failing, key=lambda item: -(item.evidence or 0) / (item.threshold or 1))[:4]
    if not shown:
        return None
    times = [time for item in shown for time, _ in item.path]
    chart = Chart("Evidence that it is worse", _time_axis(times), Axis(-1, 1.5))
    chart.levels = [(chart.y(share), f"{share:.0%}") for share in (-1, 0, 1)]
    chart.limit = chart.y(1)
    for colour, item in enumerate(shown, 2):
        shares = [(time, power / math.log10(item.threshold or 10)) for time, power in item.path]
        chart.lines.append(PlottedLine(item.metric, colour, chart.path(shares)))
    return chart


def trend_chart(problem: Problem) -> Chart | None:
    if not problem.trend:
        return None
    chart = _chart_of_shares("Share of sessions", _time_axis(problem.trend_times), max(problem.trend))
    points = list(zip(problem.trend_times, problem.trend, strict=True))
    dots = [(chart.x(time), chart.y(share), f"{time_text(time)}: {share:.1%}") for time, share in points]
    chart.lines = [PlottedLine("", 0, chart.path(points), dots=dots)]
    return chart


def _chart_of_shares(title: str, times: Axis, highest: float) -> Chart:
    top = next(top for top in _SCALE_TOPS if top >= min(1, 1.25 * highest))
    chart = Chart(title, times, Axis(0, top))
    chart.levels = [(chart.y(top * part), f"{100 * top * part:g}%") for part in (0, 0.5, 1)]
    return chart


def _rate_chart(points: list[RatePoint], times: Axis, releases: Sequence[Release]) -> Chart:
    by_version: dict[str, list[RatePoint]] = defaultdict(list)
    for point in points:
        by_version[point.version].append(point)
    lines = {version: _thickened(own) for version, own in by_version.items()}
    highest = max(point.rate for point in itertools.chain(*lines.values()))
    chart = _chart_of_shares(points[0].metric, times, highest)
    chart.measure = event_text(chart.title, points[0].family).removeprefix(f"{chart.title} ")
    recent = [release for release in releases if (release.first_seen or 0) > times.least]
    for release in recent[:6]:
        place = chart.x(release.first_seen or 0)
        has_room = all(abs(place - other) > _LABEL_WIDTH for other, label in chart.marks if label)
        chart.marks.append((place, release.version if has_room else ""))
    colours = _colours(releases)
    chart.lines = [_line(chart, own, colours.get(version, 0)) for version, own in lines.items()]
    return chart


def _line(chart: Chart, points: list[RatePoint], colour: int) -> PlottedLine:
    upper_edge = [(point.time, point.high) for point in points]
    lower_edge = [(point.time, point.low) for point in reversed(points)]
    return PlottedLine(
        name=points[0].version,
        colour=colour,
        points=chart.path((point.time, point.rate) for point in points),
        band=chart.path(upper_edge + lower_edge),
        dots=[(chart.x(point.time), chart.y(point.rate), _tooltip(point)) for point in points],
    )


def _tooltip(point: RatePoint) -> str:
    rate = f"{point.rate:.1%} ({point.low:.1%} to {point.high:.1%})"
    return f"{point.version}, {time_text(point.time)}: {rate} of {point.scored:,}"


def _thickened(points: list[RatePoint]) -> list[RatePoint]:
    """Merge neighbouring time buckets until each has enough verdicts to show more than noise."""
    groups: list[list[RatePoint]] = [[]]
    for point in points:
        if sum(earlier.size for earlier in groups[-1]) >= _ENOUGH_VERDICTS:
            groups.append([])
        groups[-1].append(point)
    if len(groups) > 1 and sum(point.size for point in groups[-1]) < _ENOUGH_VERDICTS:
        groups[-2:] = [groups[-2] + groups[-1]]  # Else every line would end on a spike.
    return [_pooled(group) for group in groups]


def _pooled(points: list[RatePoint]) -> RatePoint:
    weights = [point.weight for point in points]
    squared_weights = sum(point.weight**2 / point.size for point in points)
    pooled = replace(
        points[0],
        time=fmean([point.time for point in points], weights),
        rate=fmean([point.rate for point in points], weights),
        scored=sum(point.scored for point in points),
        weight=sum(weights),
        size=sum(weights) ** 2 / squared_weights,
    )
    return with_interval(pooled)


def _colours(releases: Sequence[Release]) -> dict[str, int]:
    """Assign colours by release order, so that a version has the same one on every page."""
    oldest_first = sorted(releases, key=lambda release: release.first_seen or 0)
    return {release.version: number % _COLOURS for number, release in enumerate(oldest_first)}


def _time_axis(times: Sequence[float]) -> Axis:
    margin = 0 if max(times) > min(times) else 120
    return Axis(min(times) - margin, max(times) + margin)


def _tick_text(time: int) -> str:
    is_midnight = time % 86400 == 0
    return datetime.fromtimestamp(time, UTC).strftime("%b %d" if is_midnight else "%H:%M")
