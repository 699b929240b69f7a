"""The session list, the session page, and the topics."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response

from ingest.model import Step
from tracejury.runtime.service import Service
from tracejury.store.cases import stored_cases
from tracejury.store.deployments import segments
from tracejury.store.filters import Period, signals_with_thresholds
from tracejury.store.topics import read_topics
from tracejury.web.console.render import render_view
from tracejury.web.parameters import Narrowed, Running, Searched, Viewed
from tracejury.web.reads.releases import read_releases
from tracejury.web.reads.review import read_problem, read_reviewed
from tracejury.web.reads.sessions import MOST_SKIPPED, PAGE_SIZE, read_session, search_sessions
from tracejury.web.reads.topics import read_topic_list
from tracejury.web.requests import Actor, Calling

router = APIRouter()

_STATUS_ORDER = ("fail", "error", "unknown", "pass", "not_applicable")


@router.get("/sessions")
def session_list(request: Request, running: Running, period: Narrowed, caller: Calling, query: Searched) -> Response:
    releases = read_releases(running, period.deployment)
    problem = read_problem(running, period, query.problem) if query.problem else None
    found = search_sessions(running, caller, period, query, problem)
    older = query.offset + PAGE_SIZE
    return render_view(
        request,
        "sessions",
        period,
        found=found,
        offset=query.offset,
        newer=max(0, min(query.offset, found.total) - PAGE_SIZE) if query.offset else None,
        older=older if older < found.total and older <= MOST_SKIPPED else None,
        problem=problem,
        versions=[release.version for release in releases if release.version in release.versions],
        criteria=list(running.profile(period.service).versions),
        signals=list(signals_with_thresholds(running.scorers(period.service).signals)),
        **subsets(running, period),
    )


def subsets(running: Service, period: Period) -> dict[str, Any]:
    """Return the topics and the segments that a page can be narrowed to."""
    return {"topics": read_topics(running.store, period.service).names, "segments": segments(running.store, period)}


@router.get("/topics")
def topics(request: Request, running: Running, period: Viewed, actor: Actor, segment: str = "") -> Response:
    found = read_topic_list(running, actor, replace(period, segment=segment))
    outcomes = sorted({name for item in found.items for name in item.outcomes})
    return render_view(
        request,
        "topics",
        period,
        found=found,
        outcomes=outcomes,
        segments=segments(running.store, period),
        is_on=running.config.has_topics,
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
    reviewed = read_reviewed(running, found.service)
    return render_view(
        request,
        "session",
        Period(found.service, found.environment, since=0, until=0),
        session=found,
        steps=steps_worth_showing(found.steps, blamed={failed.step for failed in found.failed_steps}),
        verdicts=sorted(found.verdicts, key=lambda verdict: _STATUS_ORDER.index(verdict.status)),
        versions=running.profile(found.service).versions,
        reviewed={item.criterion: labels for item, labels in reviewed.items() if item.session == found.key},
        with_cases={
            case.cause.criterion for case in stored_cases(running.store, found.service) if case.source.key == found.key
        },
        topics=read_topics(running.store, found.service).names,
        trace_url=running.config.console.trace_url,
    )


def steps_worth_showing(steps: list[Step], blamed: Collection[str] = ()) -> list[Step]:
    """Drop the assistant messages that only request tools, since the tool calls follow."""
    return [step for step in steps if step.text or step.error or not step.requests or step.id in blamed]
