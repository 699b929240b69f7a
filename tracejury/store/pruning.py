"""Deletes the documents that nothing needs any more. Every other table has a time to live."""

from ingest.formats import catalog
from tracejury.store.conditions import batches
from tracejury.store.connection import Store

_WEEK = 7 * 86400
_RESOLVED_AT = "JSONExtractFloat(body, 'alert', 'resolved_at')"
_LIVE_ALERTS = f"""SELECT key[-1] FROM record_rows FINAL
    WHERE kind = '{catalog.INCIDENT.name}' AND ({_RESOLVED_AT} = 0 OR {_RESOLVED_AT} > {{now:Int64}} - {_WEEK})"""
_IS_PAST_RETENTION = "toFloat64(written_at) < {now:Int64} - {keep:Int64}"
_IS_OVER = f"JSONExtractFloat(body, 'until') < {{now:Int64}} - {_WEEK}"
_IS_NOT_NEEDED = {
    catalog.DELIVERY: f"key[-1] NOT IN ({_LIVE_ALERTS})",
    catalog.INCIDENT: f"{_RESOLVED_AT} BETWEEN 1 AND {{now:Int64}} - {{keep:Int64}}",
    catalog.LOGOUT: _IS_OVER,
    catalog.SILENCE: _IS_OVER,
    catalog.PROCESS_CONDITIONS: f"JSONExtractFloat(body, 'at') < {{now:Int64}} - {_WEEK}",
    **dict.fromkeys(
        (catalog.RELEASE, catalog.OVERRIDE, catalog.DECLARATION, catalog.CHANGE),
        f"""{_IS_PAST_RETENTION} AND (key[1], key[2], key[3]) NOT IN (
            SELECT DISTINCT service, environment, arrayJoin(session_counts.version) FROM minute_rows)""",
    ),
    **dict.fromkeys(
        (catalog.PREDICTIONS, catalog.PROBLEM_STATE),
        f"{_IS_PAST_RETENTION} AND (key[1], key[2]) NOT IN (SELECT DISTINCT service, environment FROM minute_rows)",
    ),
}
_KEY_AS_TEXT = "lower(hex(sipHash128(kind, key)))"


def prune_objects(store: Store, now: float, keep: float) -> None:
    """`keep` is for how many seconds sessions are kept, and so the decisions and alerts about them."""
    keys = []
    for kind, condition in _IS_NOT_NEEDED.items():
        sql = f"SELECT {_KEY_AS_TEXT} FROM record_rows FINAL WHERE kind = {{kind:String}} AND {condition}"
        keys += store.column(sql, kind=kind.name, now=int(now), keep=int(keep))
    for batch in batches(keys):
        sql = (
            f"ALTER TABLE record_rows DELETE WHERE {_KEY_AS_TEXT} IN {{keys:Array(String)}} SETTINGS mutations_sync = 1"
        )
        store.command(sql, keys=batch)
