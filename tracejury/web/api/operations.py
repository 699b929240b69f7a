"""Routes for health checks, metrics, flush and reload."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tracejury.runtime.metrics import ProcessMetrics
from tracejury.web.requests import Actor, Receiving

router = APIRouter(tags=["Operations"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """Report that the process is alive."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(service: Receiving) -> dict[str, str]:
    """Report readiness. The answer is 503, with the reason, while a thread is stuck or the name model is not loaded."""
    if problem := service.why_not_ready():
        raise HTTPException(503, problem)
    return {"status": "ready"} | service.loops.problems | service.stuck_parts()


@router.get("/metrics")
def metrics(service: Receiving) -> Response:
    """Return this process's Prometheus metrics."""
    return Response(generate_latest(ProcessMetrics(service)), media_type=CONTENT_TYPE_LATEST)


@router.post("/api/flush")
def flush(service: Receiving) -> dict[str, str]:
    """Close all open sessions, and answer once they are stored and judged and the monitor has evaluated them."""
    service.flush()
    return {"status": "flushed"}


@router.post("/api/reload")
def reload(service: Receiving, actor: Actor) -> dict[str, Any]:
    """Read this process's config file again. An invalid one is a 400, and changes nothing."""
    reloaded = service.reload(actor)
    if reloaded.error:
        raise HTTPException(400, reloaded.problem)
    return {"status": "reloaded", "needs_restart": reloaded.needs_restart}
