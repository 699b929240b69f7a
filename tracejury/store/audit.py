"""Stores who read a transcript, overrode a decision or erased something."""

from dataclasses import dataclass

from ingest.formats.catalog import LOGOUT
from ingest.formats.stored_object import StoredObject
from tracejury.store.connection import Store


@dataclass(slots=True)
class AuditRow:
    happened_at: float
    actor: str
    action: str
    subject: str  # It holds stored ids only, and never the agent's own.


def write_audit(store: Store, row: AuditRow) -> None:
    store.insert("audit", [row])


def audit_trail(store: Store, limit: int) -> list[AuditRow]:
    return store.select(AuditRow, "audit ORDER BY happened_at DESC LIMIT {limit:UInt32}", limit=limit)


class Logout(StoredObject):
    stored_as = LOGOUT

    until: float  # The cookie expires then, and this is no longer needed.
