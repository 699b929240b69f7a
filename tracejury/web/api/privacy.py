"""Routes for erasure and the audit trail."""

from typing import Any, Self

from fastapi import APIRouter, Query
from pydantic import model_validator

from tracejury.store.audit import AuditRow, audit_trail
from tracejury.store.erasure import CANNOT_REACH
from tracejury.web.parameters import PostedBody, Running
from tracejury.web.requests import Actor

router = APIRouter(prefix="/api", tags=["Privacy"])


class Erasure(PostedBody):
    user: str | None = None
    session: str | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if bool(self.user) == bool(self.session):
            raise ValueError("give either `user` or `session`")
        return self


@router.post("/forget")
def forget(erasure: Erasure, running: Running, actor: Actor) -> dict[str, Any]:
    """Erase a user or a session. The answer is 200 only once the data is gone; after a 503, retry."""
    if erasure.user:
        sessions = running.forget(actor, "user", erasure.user)
    else:
        sessions = running.forget(actor, "session", erasure.session or "")
    return {"sessions": sessions, "cannot_reach": CANNOT_REACH}


@router.get("/audit")
def audit(running: Running, limit: int = Query(100, ge=1, le=10_000)) -> dict[str, list[AuditRow]]:
    """List who has read, exported, overridden or erased what, the newest first."""
    return {"items": audit_trail(running.store, limit)}
