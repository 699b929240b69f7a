"""Routes for posting signals and offline scores."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from ingest.otlp.requests import BadRequest
from tracejury.receive.posted import OFFLINE_SCORES, SIGNALS, PostedList
from tracejury.runtime.intake import Intake
from tracejury.web.requests import Receiving, body_of

router = APIRouter(prefix="/api", tags=["Signals"])


def _one_or_many(model: type[BaseModel]) -> dict[str, Any]:
    one = model.model_json_schema()
    schema = {"anyOf": [one, {"type": "array", "items": one}]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post("/signals", openapi_extra=_one_or_many(SIGNALS.model))
async def signals(request: Request, service: Receiving) -> dict[str, int]:
    """Accept a session's outcome or feedback, or a list of those. A later value of one name replaces the earlier."""
    return await _receive(request, service, SIGNALS)


@router.post("/offline-scores", openapi_extra=_one_or_many(OFFLINE_SCORES.model))
async def offline_scores(request: Request, service: Receiving) -> dict[str, int]:
    """Accept a version's offline score on one criterion, or a list of those."""
    return await _receive(request, service, OFFLINE_SCORES)


async def _receive(request: Request, service: Intake, kind: PostedList[Any]) -> dict[str, int]:
    try:
        async with body_of(request) as body:
            return {
                "accepted": await run_in_threadpool(
                    kind.receive, service.log, body, request.state.caller.check_services
                )
            }
    except BadRequest as error:
        raise HTTPException(400, str(error)) from None
