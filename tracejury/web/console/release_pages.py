"""The overview page and the release pages."""

import math

from fastapi import APIRouter, Request, Response

from tracejury.monitor.coverage import coverage_gaps
from tracejury.monitor.report import has_a_rate, never_failing
from tracejury.runtime.service import Service
from tracejury.store.deployments import deployments
from tracejury.store.filters import Period, signals_with_thresholds
from tracejury.store.releases import Release
from tracejury.store.topic_figures import period_totals
from tracejury.web.access import Caller
from tracejury.web.console.charts import evidence_chart, rate_charts
from tracejury.web.console.render import render_view
from tracejury.web.parameters import MOST_DAYS, Named, Running, Viewed
from tracejury.web.reads.rates import read_series
from tracejury.web.reads.releases import (
    check_is_known,
    only_offline,
    read_alerts,
    read_offline,
    read_predictions,
    read_release,
    read_releases,
)
from tracejury.web.requests import Calling

router = APIRouter()


@router.get("/")
def overview(request: Request, running: Running, period: Viewed, caller: Calling) -> Response:
    releases = read_releases(running, period.deployment)
    recent = [release for release in releases if (release.last_seen or period.until) >= period.since]
    charts, clean = rate_charts(read_series(running, period), releases)
    scorers = running.scorers(period.service)
    health = {
        "lag": running.log.lag(),
        "pending": sum(running.judging.pending_in(period.deployment).values()),
        "spans": 0 if caller.services else running.pipeline.tally["spans"],  # Of every service.
    }
    gaps = coverage_gaps(running.store)
    alerts = [alert for alert in read_alerts(running, only_open=True) if caller.may_use(alert.service)]
    # An alert with no service is about tracejury itself, and so bears on every one.
    own = [alert for alert in alerts if not alert.service or (alert.service, alert.environment) == period.deployment]
    return render_view(
        request,
        "overview",
        period,
        charts=charts,
        clean=clean,
        releases=recent[:4],
        alerts=own,
        other_alerts=[alert for alert in alerts if alert not in own and alert.severity != "info"],
        health=health,
        totals=period_totals(running.store, period, scorers),
        earlier=period_totals(running.store, period.previous, scorers),
        conditions=_conditions(running, period.service, caller),
        gaps=[gap.message for gap in gaps if (gap.service, gap.environment) == period.deployment],
        without_sessions=[gap for gap in gaps if not gap.traces and caller.may_use(gap.service)],
        own_service=period.service if caller.services else "",
        url=running.url if "receiver" in running.roles else "http://A-RECEIVER:4318",
    )


def _conditions(running: Service, service: str, caller: Caller) -> list[str]:
    def of_the_config(problem: str) -> str:
        return problem.partition(".")[0] + "." if problem and caller.services else problem  # It may name other teams.

    conditions = [f"The {part} is failing: {cause}" for part, cause in running.loops.problems.items()]
    conditions += [running.why_not_ready(), running.judge_condition(service), of_the_config(running.reloaded.problem)]
    for other in running.other_processes():
        elsewhere = [*other.by_part.values(), of_the_config(other.config_problem)]
        if other.config and other.config != running.profiles.fingerprint:
            elsewhere.append(
                f"It runs another config ({other.config}) than this process ({running.profiles.fingerprint})."
            )
        conditions += [f"On {other.process}: {text}" for text in elsewhere if text]
    return list(filter(None, conditions))


@router.get("/releases")
def release_list(request: Request, running: Running, period: Viewed) -> Response:
    releases = only_offline(running, period.deployment) + read_releases(running, period.deployment)
    alerts = read_alerts(running, period.service, period.environment)
    return render_view(request, "releases", period, releases=releases, alerts=alerts)


@router.get("/releases/{service}/{version:path}")
def release(
    request: Request, named: Named, running: Running, caller: Calling, environment: str | None = None
) -> Response:
    found = read_release(running, named.service, named.version, environment)
    environments = {key.environment for key in deployments(running.store, found.service)} or {"production"}
    offline = read_offline(running, found)
    if not (offline.rows and found.environment in environments):
        check_is_known(running, found.key, caller.may_use)
    period = _period_around(found, running.clock())
    compared = {*found.versions, found.baseline}
    series = [point for point in read_series(running, period) if point.version in compared]
    charts, _ = rate_charts(series, read_releases(running, period.deployment))
    chart_of = {chart.title: chart for chart in charts}
    notable = sorted(found.metrics, key=lambda item: item.metric != found.metric)
    alerts = read_alerts(running, found.service, found.environment)
    return render_view(
        request,
        "release",
        period,
        release=found,
        alerts=[alert for alert in alerts if alert.version == found.version][:3],
        moved=[item for item in found.metrics if has_a_rate(item)],
        filters={
            *running.profile(found.service).versions,
            *signals_with_thresholds(running.scorers(found.service).signals),
        },
        never_failing=never_failing(found.metrics),
        offline=offline,
        overridden=[item for item in found.overridden.metrics if has_a_rate(item)] if found.overridden else [],
        evidence=evidence_chart(found.metrics),
        charts=[chart_of[item.metric] for item in notable if item.metric in chart_of][:2],
        days=_days_back_to(found, running),
        predictions=read_predictions(running, period.deployment),
    )


def _period_around(release: Release, now: float) -> Period:
    """Return the period in which the release served, with a lead-in before it."""
    until = int(release.last_seen or now) + 60
    began = int(release.first_seen or until)
    lead = max(3600, (until - began) // 2)
    return Period(release.service, release.environment, max(0, until - 30 * 86400, began - lead), until)


def _days_back_to(release: Release, running: Service) -> int:
    """Return how many days, counted back from the latest session, cover all of the release's sessions."""
    latest = max(deployments(running.store, release.service).values(), default=0)
    return min(MOST_DAYS, max(7, math.ceil((latest + 120 - (release.first_seen or 0)) / 86400)))
