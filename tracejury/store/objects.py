"""A key-value table of stored objects (JSON), keyed by kind and a list of strings. The last write wins."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

import orjson

from ingest.formats import catalog
from ingest.formats.stored_object import StoredObject
from tracejury.store.connection import Store
from tracejury.store.filters import batches

AnyObject = TypeVar("AnyObject", bound=StoredObject)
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


@dataclass(slots=True)
class _RecordRow:
    kind: str
    key: list[str]
    body: str


def put(store: Store, item: StoredObject, *key: str) -> None:
    store.insert("record_rows", [_RecordRow(item.stored_as.name, list(key), item.to_stored())])


def get(store: Store, kind: type[AnyObject], *key: str) -> AnyObject | None:
    sql = "SELECT body FROM record_rows FINAL WHERE kind = {kind:String} AND key = {key:Array(String)}"
    body = store.value(sql, kind=kind.stored_as.name, key=list(key))
    return kind.from_stored(body) if body else None


def every(store: Store, kind: type[AnyObject], *prefix: str) -> list[AnyObject]:
    """Return the objects of a kind whose keys begin with the prefix."""
    sql = f"""SELECT body FROM record_rows FINAL
        WHERE kind = {{kind:String}} AND arraySlice(key, 1, {len(prefix)}) = {{prefix:Array(String)}}"""
    bodies = store.column(sql, kind=kind.stored_as.name, prefix=list(prefix))
    return [kind.from_stored(body) for body in bodies]


def by_key(store: Store, kind: type[AnyObject]) -> dict[tuple[str, ...], AnyObject]:
    rows = store.select(_RecordRow, "record_rows FINAL WHERE kind = {kind:String}", kind=kind.stored_as.name)
    return {tuple(row.key): kind.from_stored(row.body) for row in rows}


def last_written(store: Store, *kinds: type[StoredObject]) -> float:
    sql = "SELECT toFloat64(max(written_at)) FROM record_rows WHERE kind IN {kinds:Array(String)}"
    return float(store.value(sql, kinds=[kind.stored_as.name for kind in kinds]))


class UnitOfWork:
    """A cache of the objects under some key prefixes: loaded in one query, and saved in one insert."""

    def __init__(self, store: Store, *prefixes: tuple[str, ...]) -> None:
        self._store = store
        self._unsaved: dict[tuple[str, tuple[str, ...]], _RecordRow] = {}
        self._bodies: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        # The bounds let the table's index find the keys.
        ranges = [f"key >= {{from{n}:Array(String)}} AND key < {{to{n}:Array(String)}}" for n in range(len(prefixes))]
        bounds = {f"from{n}": list(prefix) for n, prefix in enumerate(prefixes)}
        bounds |= {f"to{n}": [*prefix[:-1], prefix[-1] + "\0"] for n, prefix in enumerate(prefixes)}
        for row in store.select(_RecordRow, f"record_rows FINAL WHERE {' OR '.join(ranges)}", **bounds):
            self._bodies[row.kind][tuple(row.key)] = row.body

    def get(self, kind: type[AnyObject], *key: str) -> AnyObject | None:
        body = self._bodies[kind.stored_as.name].get(key)
        return kind.from_stored(body) if body else None

    def every(self, kind: type[AnyObject], *prefix: str) -> list[AnyObject]:
        bodies = self._bodies[kind.stored_as.name]
        return [kind.from_stored(body) for key, body in bodies.items() if key[: len(prefix)] == prefix]

    def put(self, item: StoredObject, *key: str) -> None:
        row = _RecordRow(item.stored_as.name, list(key), item.to_stored())
        if self._bodies[row.kind].get(key) != row.body:
            self._bodies[row.kind][key] = row.body
            self._unsaved[row.kind, key] = row

    def save(self) -> None:
        self._store.insert("record_rows", list(self._unsaved.values()))
        self._unsaved = {}


def prune_objects(store: Store, now: float, keep: float) -> None:
    """Delete obsolete objects, since their table has no TTL. `keep` is the retention of sessions, in seconds."""
    keys = []
    for kind, condition in _IS_NOT_NEEDED.items():
        sql = f"SELECT {_KEY_AS_TEXT} FROM record_rows FINAL WHERE kind = {{kind:String}} AND {condition}"
        keys += store.column(sql, kind=kind.name, now=int(now), keep=int(keep))
    for batch in batches(keys):
        sql = (
            f"ALTER TABLE record_rows DELETE WHERE {_KEY_AS_TEXT} IN {{keys:Array(String)}} SETTINGS mutations_sync = 1"
        )
        store.command(sql, keys=batch)


def replace_text(store: Store, service: str, old: str, new: str) -> None:
    """Replace a text in all of a service's objects, in their earlier versions too, as an erasure needs."""
    own = "WHERE has(key, {service:String}) AND position(body, {old:String}) > 0"
    # The bodies are JSON, and the texts are within its strings.
    texts = {name: orjson.dumps(text).decode()[1:-1] for name, text in (("old", old), ("new", new))}
    if store.value(f"SELECT count() FROM record_rows {own}", service=service, **texts):
        update = "UPDATE body = replaceAll(body, {old:String}, {new:String})"
        store.command(f"ALTER TABLE record_rows {update} {own} SETTINGS mutations_sync = 1", service=service, **texts)


def delete_earlier_versions(store: Store, kind: type[StoredObject], *key: str) -> None:
    own = "WHERE kind = {kind:String} AND key = {key:Array(String)}"
    given = {"kind": kind.stored_as.name, "key": list(key)}
    latest = store.value(f"SELECT toUnixTimestamp64Micro(max(written_at)) FROM record_rows {own}", **given)
    earlier = "toUnixTimestamp64Micro(written_at) < {latest:Int64}"
    store.command(
        f"ALTER TABLE record_rows DELETE {own} AND {earlier} SETTINGS mutations_sync = 1", **given, latest=latest
    )
