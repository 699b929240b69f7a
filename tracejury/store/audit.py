"""Access records: the audit trail of transcript reads, overrides and erasures, and console logouts."""

from dataclasses import dataclass

from ingest.formats.catalog import LOGOUT
from ingest.formats.stored_object import StoredObject
from tracejury.store.connection import Store


@dataclass(slots=True)
class AuditRow:
    happened_at: float
    actor: str
    action: str
    subject: str  # Stored (hashed) ids only, never raw ones.


def write_audit(store: Store, row: AuditRow) -> None:
    store.insert("audit", [row])


def audit_trail(store: Store, limit: int) -> list[AuditRow]:
    return store.select(AuditRow, "audit ORDER BY happened_at DESC LIMIT {limit:UInt32}", limit=limit)


class Logout(StoredObject):
    """An ended console login, whose cookie no process may accept again."""

    stored_as = LOGOUT

    until: float  # The cookie's expiry, after which this object can be pruned.
