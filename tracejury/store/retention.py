"""Deletion of expired text. A table's TTL does the same, but only when ClickHouse chooses to merge."""

from tracejury.store.connection import Store
from tracejury.store.erasure import wait_for_replaced_files

_EXPIRED = "text_expires_at <= {now:Int64}"
_MUTATIONS = {
    "transcript_rows": ("DELETE", "expires_at <= {now:Int64}"),
    "judgement_rows": ("UPDATE rationale = '', evidence = ''", f"{_EXPIRED} AND (rationale != '' OR evidence != '')"),
    "signal_rows": ("UPDATE comment = ''", f"{_EXPIRED} AND comment != ''"),
}


def delete_expired_text(store: Store, now: float) -> None:
    """Rewrite the parts that have expired text, and block until the old files are gone."""
    for table, (change, condition) in _MUTATIONS.items():
        if store.value(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", now=int(now)):
            store.command(f"ALTER TABLE {table} {change} WHERE {condition} SETTINGS mutations_sync = 1", now=int(now))
    wait_for_replaced_files(store)
