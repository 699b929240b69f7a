"""Routes for alerts and silences."""

import secrets

from fastapi import APIRouter, HTTPException

from alerts.notify.alert import Alert
from alerts.notify.routing import Silence
from tracejury.store import objects
from tracejury.web.parameters import Running
from tracejury.web.reads.releases import read_alerts
from tracejury.web.requests import Actor

router = APIRouter(prefix="/api", tags=["Alerts"])


@router.get("/alerts")
def alerts(
    running: Running, service: str | None = None, environment: str | None = None, open: bool = False
) -> dict[str, list[Alert]]:
    """List alerts, the newest first."""
    return {"items": read_alerts(running, service, environment, only_open=open)}


@router.get("/silences")
def silences(running: Running) -> dict[str, list[Silence]]:
    """List the active silences."""
    stored = objects.every(running.store, Silence)
    return {"items": [silence for silence in stored if silence.until > running.clock()]}


@router.post("/silences")
def add_silence(silence: Silence, running: Running, actor: Actor) -> Silence:
    """Mute the matching alerts. Those that still fire when the silence ends are delivered then."""
    silence.id = secrets.token_hex(8)
    silence.actor = actor
    silence.until = running.clock() + silence.duration
    objects.put(running.store, silence, silence.id)
    running.audit(actor, "silence", silence.id)
    return silence


@router.delete("/silences/{silence_id}")
def end_silence(silence_id: str, running: Running) -> Silence:
    """End a silence before it expires."""
    silence = objects.get(running.store, Silence, silence_id)
    if silence is None:
        raise HTTPException(404, "no such silence")
    silence.until = min(silence.until, running.clock())
    objects.put(running.store, silence, silence.id)
    return silence
