"""Routes for release decisions, for people and for Argo Rollouts and Flagger."""

import contextlib
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from alerts.evidence import Decision
from tracejury.monitor.prediction import Predictions
from tracejury.monitor.state import ReleaseAnswer
from tracejury.receive.posted import Name
from tracejury.runtime.service import Service
from tracejury.store import objects
from tracejury.store.filters import DeploymentKey
from tracejury.store.releases import Change, Declaration, Override, Release, ReleaseKey
from tracejury.web.access import Caller
from tracejury.web.parameters import Named, PostedBody, Running
from tracejury.web.reads.releases import check_is_known, deployment_of, read_predictions, read_release, read_releases
from tracejury.web.requests import Actor, Calling

router = APIRouter(prefix="/api", tags=["Releases"])


_SHARE = "The part of the traffic that the controller now sends it, from 0 to 1"


def _share(text: str, caller: Calling) -> float | None:
    """Parse a controller's traffic share. An invalid one is ignored, since an error would abort its rollout."""
    if "read" in caller.scopes and "admin" not in caller.scopes:  # A reader's token changes nothing.
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 1:
            return float(text)
    return None


class FlaggerCall(BaseModel):
    name: str = ""
    metadata: dict[str, str] | None = None


class NewChange(PostedBody):
    service: Name
    name: Name
    environment: str | None = None
    version: str | None = Field(None, description="Left out: every version that serves")
    at: datetime | None = Field(None, description="Left out: now")


@router.get("/releases")
def releases(running: Running, service: str, environment: str | None = None) -> dict[str, list[ReleaseAnswer]]:
    """List a service's releases with their decisions, the newest first."""
    return {"items": read_releases(running, deployment_of(running, service, environment))}


@router.get("/releases/{service}/{version:path}")
def release(
    named: Named,
    running: Running,
    caller: Calling,
    environment: str | None = None,
    share: Annotated[str, Query(description=_SHARE)] = "",
) -> ReleaseAnswer:
    """Return a release's decision, with its reasons and evidence.

    The answer is always 200, since a rollout controller takes an error for a failed release.
    """
    found = read_release(running, named.service, named.version, environment, _share(share, caller))
    if found.behaviour and "read" not in caller.scopes:  # A controller's token may know the decision, but no text.
        found.behaviour.prompt_diff = []
    return found


@router.put("/releases/{service}/{version:path}")
def declare(
    named: Named, declaration: Declaration, running: Running, actor: Actor, environment: str | None = None
) -> Declaration:
    """Declare a version's baseline, deadline or share of the traffic, before or after its first session.

    A declaration replaces the earlier one, unless it has only a share. The first share applies to the release
    so far, and each later one from the time that it is declared.
    """
    if declaration.baseline == named.version:
        raise HTTPException(400, "baseline: a version cannot be its own baseline")
    key = ReleaseKey(*deployment_of(running, named.service, environment), named.version)
    earlier = objects.get(running.store, Declaration, *key) or Declaration()
    share = declaration.share
    if declaration.model_fields_set == {"share"}:
        declaration = earlier
    declaration = declaration.model_copy(update={"share": share, "shares": earlier.shares if share else []})
    if share:
        declaration = declaration.with_share(share, since=running.clock() if earlier.shares else 0)
    objects.put(running.store, declaration, *key)
    running.audit(actor, "declare", " ".join(key))
    return declaration


@router.post("/releases/{service}/{version:path}/override")
def override(
    named: Named, given: Override, running: Running, actor: Actor, environment: str | None = None
) -> ReleaseAnswer:
    """Override the decision. After `wait` or `promote`, only later sessions count toward a new one."""
    key = ReleaseKey(*deployment_of(running, named.service, environment), named.version)
    if given.reason.isspace():
        raise HTTPException(400, "reason: it has only spaces")
    check_is_known(running, key, lambda _: True, " To override one before its first session, declare it with PUT first")
    given.actor = actor
    given.at = running.clock()
    if earlier := objects.get(running.store, Override, *key):
        given.at = max(given.at, earlier.at + 0.001)  # The later of two must win, whatever the clocks say.
    objects.put(running.store, given, *key)
    running.audit(actor, f"override_to_{given.decision}", ": ".join(filter(None, [" ".join(key), given.reason])))
    if "monitor" in running.roles:  # In another process, it notices the override within seconds.
        running.monitor.evaluate_deployment(DeploymentKey(key.service, key.environment))
    return read_release(running, key.service, key.version, key.environment)


@router.post("/changes")
def declare_change(given: NewChange, running: Running, actor: Actor) -> Change:
    """Declare a change that no version shows. Ask for its decision as for a version of that name."""
    key = ReleaseKey(*deployment_of(running, given.service, given.environment), given.name)
    known = objects.get(running.store, Release, *key)
    if known and known.version in known.versions:
        raise HTTPException(400, "name: a version has this name")
    earlier = objects.get(running.store, Change, *key)
    if earlier and not given.at:
        return earlier  # A retry must not move it.
    at = given.at.replace(tzinfo=given.at.tzinfo or UTC).timestamp() if given.at else running.clock()
    change = Change(service=key.service, environment=key.environment, name=given.name, version=given.version, at=at)
    objects.put(running.store, change, *key)
    running.audit(actor, "declare_change", " ".join(key))
    return change


@router.get("/predictions")
def predictions(running: Running, service: str, environment: str | None = None) -> Predictions:
    """Return how well each criterion predicts the signals. The result is computed hourly, and on a flush."""
    return read_predictions(running, deployment_of(running, service, environment))


@router.post("/flagger/promote")
def flagger_promote(call: FlaggerCall, running: Running, caller: Calling) -> JSONResponse:
    """Answer Flagger's `confirm-promotion` hook: 200 on `promote`, and 409 otherwise."""
    return _answer_flagger(call, running, caller, "promote")


@router.post("/flagger/rollback")
def flagger_rollback(call: FlaggerCall, running: Running, caller: Calling) -> JSONResponse:
    """Answer Flagger's `rollback` hook, where success means roll back: 200 on `rollback`, and 409 otherwise."""
    return _answer_flagger(call, running, caller, "rollback")


def _answer_flagger(call: FlaggerCall, running: Service, caller: Caller, wanted: Decision) -> JSONResponse:
    metadata = call.metadata or {}
    if not metadata.get("version"):
        raise HTTPException(400, "metadata.version: give the canary's service.version")
    service = metadata.get("service") or call.name
    caller.check_services([service])
    found = read_release(
        running, service, metadata["version"], metadata.get("environment"), _share(metadata.get("share", ""), caller)
    )
    status = 200 if found.decision == wanted else 409
    return JSONResponse(found.model_dump(include={"decision", "baseline", "reasons"}), status)
