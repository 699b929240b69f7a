"""FastAPI dependencies for routes and pages that need the store. A sidecar never imports this module."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple
from urllib.parse import unquote

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict

from alerts.notify.routing import production
from tracejury.runtime.service import Service
from tracejury.store.connection import Store
from tracejury.store.deployments import deployments
from tracejury.store.filters import DeploymentKey, Period
from tracejury.store.topics import read_topics
from tracejury.web.reads.sessions import SessionQuery
from tracejury.web.requests import Calling, the_service

MOST_DAYS = 400

Running = Annotated[Service, Depends(the_service)]
Searched = Annotated[SessionQuery, Depends()]


class PostedBody(BaseModel):
    """A request body that rejects unknown keys, since they are most likely typos."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class ReleaseName(NamedTuple):
    service: str
    version: str


def _period(
    running: Running,
    service: Annotated[str | None, Query(description="Left out: the first one")] = None,
    environment: str | None = None,
    days: Annotated[float, Query(gt=0, le=MOST_DAYS, description="Counted back from the latest session")] = 7,
) -> Period:
    latest_sessions = deployments(running.store)
    service = service or next((key.service for key in latest_sessions), "")
    seen = [key.environment for key in latest_sessions if key.service == service]
    environment = environment or next(iter(production(seen) or seen), "production")
    until = int(latest_sessions.get(DeploymentKey(service, environment), running.clock())) + 1
    return Period(service, environment, max(0, until - int(days * 86400)), until)


@dataclass(slots=True, frozen=True)
class Subset:
    topic: Annotated[str, Query(description="A topic's id, or `none`")] = ""
    segment: str = ""

    def of(self, period: Period, store: Store) -> Period:
        """Return the period, narrowed to the topic and the segment."""
        topics = read_topics(store, period.service).stored(self.topic) if self.topic else []
        return replace(period, topics=topics, segment=self.segment)


Viewed = Annotated[Period, Depends(_period)]
Narrowing = Annotated[Subset, Depends()]


def _narrowed(running: Running, period: Viewed, subset: Narrowing) -> Period:
    return subset.of(period, running.store)


def _allowed_release(request: Request, service: str, version: str, caller: Calling) -> ReleaseName:
    name = _release_name(request, service, version)
    caller.check_services([name.service])
    return name


def _release_name(request: Request, service: str, version: str) -> ReleaseName:
    """Split a release's path by its raw form, since the router decodes `%2F` in a service's name before matching."""
    _, _, raw_name = request.scope["raw_path"].decode().partition("/releases/")
    service_as_sent = unquote(raw_name.partition("/")[0])
    if "/" not in service_as_sent:
        return ReleaseName(service, version)
    return ReleaseName(service_as_sent, f"{service}/{version}".removeprefix(f"{service_as_sent}/"))


Narrowed = Annotated[Period, Depends(_narrowed)]
Named = Annotated[ReleaseName, Depends(_allowed_release)]
