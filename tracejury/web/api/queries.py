"""Routes for reading sessions, rates and coverage."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query

from tracejury.monitor.coverage import CoverageGap, coverage_gaps
from tracejury.store.filters import Period
from tracejury.store.search import SessionPage
from tracejury.store.sessions import store_totals
from tracejury.store.verdicts import RateFilter
from tracejury.web.parameters import Narrowed, Narrowing, Running, Searched, Viewed
from tracejury.web.reads.rates import RatePoint, ShownRate, read_rates, read_series
from tracejury.web.reads.releases import deployment_of
from tracejury.web.reads.sessions import ShownSession, read_session, search_sessions
from tracejury.web.requests import Actor, Calling

router = APIRouter(prefix="/api", tags=["Queries"])


@router.get("/stats")
def stats(running: Running) -> dict[str, int]:
    """Count the stored sessions, calls and verdicts, and the verdicts that are pending."""
    return asdict(store_totals(running.store)) | {"judge_pending": running.judging.count_pending()}


@router.get("/coverage")
def coverage(running: Running, service: str | None = None) -> dict[str, list[CoverageGap]]:
    """List what each service's traces lack, and how to supply it."""
    return {"items": [gap for gap in coverage_gaps(running.store) if service in (None, gap.service)]}


@router.get("/sessions")
def sessions(running: Running, period: Narrowed, caller: Calling, query: Searched) -> SessionPage:
    """List sessions, fifty at a time and the newest first, with their total."""
    return search_sessions(running, caller, period, query)


@router.get("/series")
def series(running: Running, period: Viewed) -> dict[str, list[RatePoint]]:
    """Return failure rates over time with 95% intervals, for each metric and version."""
    return {"items": read_series(running, period)}


@router.get("/sessions/{session_id:path}")
def session(
    session_id: str, running: Running, actor: Actor, service: str | None = None, environment: str | None = None
) -> ShownSession:
    """Return a session, by the agent's own id or by the stored one."""
    return read_session(running, actor, session_id, service, environment)


@router.get("/rates")
def rates(
    running: Running,
    subset: Narrowing,
    service: str = "",
    version: str = "",
    criterion: str = "",
    environment: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    scorer_version: Annotated[str | None, Query(description="Left out: each criterion's present one; or `all`")] = None,
    scorer: Literal["", "rule", "judge", "signal"] = "",
) -> dict[str, list[ShownRate]]:
    """Return the weighted failure rates of criteria and outcomes with 95% intervals, by default over the last 24 hours.

    Where the random audit has enough labels, `corrected` is the rate that they imply.
    """
    if subset.topic and not service:
        raise HTTPException(400, "query.service: a topic belongs to one service, so name it")
    end = _seconds(until) if until else int(running.clock()) + 1
    start = _seconds(since) if since else max(0, end - 86400)
    period = subset.of(Period(*deployment_of(running, service, environment), start, end), running.store)
    return {"items": read_rates(running, period, RateFilter(version, criterion, scorer), scorer_version)}


def _seconds(time: datetime) -> int:
    """Convert a time to Unix seconds within ClickHouse's range. A naive time is taken as UTC."""
    seconds = int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    return min(max(0, seconds), 2**32 - 1)
