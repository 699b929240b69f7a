"""Serves health, metrics and flush."""

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tracejury.runtime.metrics import ProcessMetrics
from tracejury.web.requests import Receiving

router = APIRouter(tags=["Operations"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """Says that the process is up."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(service: Receiving) -> dict[str, str]:
    """Answers 503, with the reason, while a part is stuck or the name model is not loaded."""
    if problem := service.why_not_ready():
        raise HTTPException(503, problem)
    return {"status": "ready"} | service.loops.problems | service.stuck_parts()


@router.get("/metrics")
def metrics(service: Receiving) -> Response:
    """Gives this process's metrics, for Prometheus."""
    return Response(generate_latest(ProcessMetrics(service)), media_type=CONTENT_TYPE_LATEST)


@router.post("/api/flush")
def flush(service: Receiving) -> dict[str, str]:
    """Closes all that is open, and answers once it is stored, judged and looked at."""
    service.flush()
    return {"status": "flushed"}
