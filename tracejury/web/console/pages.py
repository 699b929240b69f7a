"""Each page gathers what it shows from `web/reads`, and hands that to its template."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response

from ingest.model import SessionKey, Step
from scorers.judges.calibration import Calibration
from tracejury.monitor.coverage import coverage_gaps
from tracejury.monitor.report import has_a_rate, never_failing
from tracejury.review.labels import agreements
from tracejury.review.problems import action_item
from tracejury.runtime.service import Service
from tracejury.store import documents
from tracejury.store.cases import stored_cases
from tracejury.store.conditions import Period
from tracejury.store.deployments import deployments, traffic_totals
from tracejury.store.labels import LabelledItem, LabelRow, labels_by_item
from tracejury.store.releases import Release
from tracejury.store.troubles import present_troubles
from tracejury.store.verdicts import RateFilter
from tracejury.web.console.charts import evidence_chart, rate_charts
from tracejury.web.console.render import render
from tracejury.web.parameters import Named, Running, Searched, Viewed
from tracejury.web.reads.rates import read_rates, read_series
from tracejury.web.reads.releases import read_alerts, read_predictions, read_release, read_releases
from tracejury.web.reads.review import read_problem, read_problems, read_queue, reviewer_name
from tracejury.web.reads.sessions import read_session, search_sessions
from tracejury.web.requests import Actor

router = APIRouter()

_STATUS_ORDER = ("fail", "error", "unknown", "pass", "not_applicable")


def _page(request: Request, running: Service, page: str, period: Period, **values: Any) -> Response:
    allowed = [key for key in deployments(running.store) if request.state.caller.may_use(key.service)]
    return render(request, page, period, deployments=allowed, **values)


@router.get("/")
def overview(request: Request, running: Running, period: Viewed) -> Response:
    releases = read_releases(running, period.deployment)
    recent = [release for release in releases if (release.last_seen or period.until) >= period.since]
    charts, clean = rate_charts(read_series(running, period), releases)
    health = asdict(traffic_totals(running.store, period)) | {
        "lag": running.log.lag(),
        "pending": running.judging.count_pending(),
        "spans": running.pipeline.tally["spans"],
    }
    troubles = [f"The {part} is failing: {cause}" for part, cause in running.loops.problems.items()]
    troubles += filter(None, [running.why_not_ready(), running.judging.problem])
    for other in present_troubles(running.store, running.clock()):
        troubles += [
            f"On {other.process}: {text}" for part, text in other.by_part.items() if part not in running.stuck_parts()
        ]
    gaps = [gap for gap in coverage_gaps(running.store) if (gap.service, gap.environment) == period.deployment]
    return _page(
        request,
        running,
        "overview",
        period,
        charts=charts,
        clean=clean,
        releases=recent[:4],
        alerts=[alert for alert in read_alerts(running, only_open=True) if request.state.caller.may_use(alert.service)],
        health=health,
        troubles=troubles,
        gaps=[gap.message for gap in gaps],
        url=running.url,
    )


@router.get("/releases")
def release_list(request: Request, running: Running, period: Viewed) -> Response:
    releases = read_releases(running, period.deployment)
    alerts = read_alerts(running, period.service, period.environment)
    return _page(request, running, "releases", period, releases=releases, alerts=alerts[:50])


@router.get("/releases/{service}/{version:path}")
def release(request: Request, named: Named, running: Running, environment: str | None = None) -> Response:
    found = read_release(running, named.service, named.version, environment)
    period = _period_around(found, running.clock())
    compared = {*found.versions, found.baseline}
    series = [point for point in read_series(running, period) if point.version in compared]
    charts, _ = rate_charts(series, read_releases(running, period.deployment))
    chart_of = {chart.title: chart for chart in charts}
    notable = sorted(found.metrics, key=lambda item: item.metric != found.metric)
    alerts = read_alerts(running, found.service, found.environment)
    return _page(
        request,
        running,
        "release",
        period,
        release=found,
        alerts=[alert for alert in alerts if alert.version == found.version][:3],
        moved=[item for item in found.metrics if has_a_rate(item)],
        never_failing=never_failing(found.metrics),
        evidence=evidence_chart(found.metrics),
        charts=[chart_of[item.metric] for item in notable if item.metric in chart_of][:2],
        predictions=read_predictions(running, period.deployment),
    )


def _period_around(release: Release, now: float) -> Period:
    """Returns the release's own time, and some of the time before it."""
    until = int(release.last_seen or now) + 60
    began = int(release.first_seen or until)
    lead = max(3600, (until - began) // 2)
    return Period(release.service, release.environment, max(0, until - 30 * 86400, began - lead), until)


@router.get("/sessions")
def session_list(request: Request, running: Running, period: Viewed, actor: Actor, query: Searched) -> Response:
    releases = read_releases(running, period.deployment)
    return _page(
        request,
        running,
        "sessions",
        period,
        rows=search_sessions(running, actor, period, query),
        offset=query.offset,
        versions=[release.version for release in releases if release.version in release.versions],
        criteria=list(running.scorer_versions),
    )


@router.get("/sessions/{session_id:path}")
def session(
    request: Request,
    session_id: str,
    running: Running,
    actor: Actor,
    service: str | None = None,
    environment: str | None = None,
) -> Response:
    found = read_session(running, actor, session_id, service, environment)
    labels = labels_by_item(running.store, found.service)
    return _page(
        request,
        running,
        "session",
        Period(found.service, found.environment, since=0, until=0),
        session=found,
        steps=_steps_worth_showing(found.steps, blamed={verdict.step for verdict in found.verdicts}),
        verdicts=sorted(found.verdicts, key=lambda verdict: _STATUS_ORDER.index(verdict.status)),
        versions=running.scorer_versions,
        labels={item.criterion: rows for item, rows in labels.items() if item.session == found.key},
    )


def _steps_worth_showing(steps: list[Step], blamed: Collection[str] = ()) -> list[Step]:
    """Leaves out the messages that only ask for tools, since the calls themselves follow."""
    return [step for step in steps if step.text or step.error or not step.requests or step.id in blamed]


@router.get("/review")
def review(
    request: Request,
    running: Running,
    period: Viewed,
    actor: Actor,
    second: bool = False,
    after: str = "",
    of: str = "",
) -> Response:
    """`after` and `of` name the session and the criterion that were just labelled, whose verdict may now be shown."""
    name = unquote(request.cookies.get("tracejury_reviewer", ""))[:100]
    reviewer = reviewer_name(running, actor, name)
    queue = read_queue(running, period, reviewer, second_opinions=second)
    item = next(iter(queue.items), None)
    steps = read_session(running, actor, item.session_id, *period.deployment).steps if item else []
    just_labelled = LabelledItem(SessionKey(*period.deployment, after), of)
    return _page(
        request,
        running,
        "review",
        period,
        queue=queue,
        item=item,
        steps=_steps_worth_showing(steps),
        questions={criterion.name: criterion.question for criterion in running.config.rubric},
        last=_label_and_rationale(running, actor, reviewer, just_labelled) if after else None,
        name=name,
        second=second,
    )


def _label_and_rationale(
    running: Service, actor: str, reviewer: str, item: LabelledItem
) -> tuple[LabelRow, str] | None:
    """Returns None unless this reviewer has labelled the item, so that a verdict is never shown before a label."""
    key = item.session
    for label in labels_by_item(running.store, key.service).get(item, ()):
        if label.reviewer == reviewer:
            verdicts = read_session(running, actor, key.id, key.service, key.environment).verdicts
            return label, next((verdict.rationale for verdict in verdicts if verdict.criterion == item.criterion), "")
    return None


@router.get("/judges")
def judges(request: Request, running: Running, period: Viewed) -> Response:
    calibrations = {}
    for calibration in documents.every(running.store, Calibration):
        if calibration.scorer_version == running.scorer_versions.get(calibration.criterion):
            calibrations[calibration.criterion] = calibration
    return _page(
        request,
        running,
        "judges",
        period,
        rates=read_rates(running, period, RateFilter(scorer="judge")),
        calibrations=calibrations,
        agreement=agreements(labels_by_item(running.store, period.service)),
    )


@router.get("/problems")
def problem_list(request: Request, running: Running, period: Viewed) -> Response:
    return _page(request, running, "problems", period, problems=read_problems(running, period)[:200])


@router.get("/problems/{problem_id}")
def problem(request: Request, problem_id: str, running: Running, period: Viewed) -> Response:
    found = read_problem(running, period, problem_id)
    cases = stored_cases(running.store, period.service)
    return _page(
        request,
        running,
        "problem",
        period,
        problem=found,
        item=action_item(found, period, running.url),
        case=next((case for case in cases if case.problem == found.id), None),
        has_judge=bool(running.config.judge),
    )


@router.get("/datasets")
def datasets(request: Request, running: Running, period: Viewed) -> Response:
    cases = stored_cases(running.store, period.service)
    labelled = len(labels_by_item(running.store, period.service))
    return _page(request, running, "datasets", period, cases=cases, labelled=labelled)


@router.get("/docs")
def api_reference(request: Request) -> Response:
    schema = request.app.openapi()
    groups = defaultdict(list)
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append((method.upper(), path, operation, _body_of(operation, schema)))
    return render(request, "docs", groups=groups)


def _body_of(operation: dict[str, Any], schema: dict[str, Any]) -> Any:
    """Returns the schema of an operation's body. Where that may be one item or a list, it is the item's."""
    if "requestBody" not in operation:
        return {}
    body = operation["requestBody"]["content"]["application/json"]["schema"]
    if "$ref" in body:
        return schema["components"]["schemas"][body["$ref"].removeprefix("#/components/schemas/")]
    return body["anyOf"][0]
