"""Stores documents, each under a key that is a list of texts. Of two with the same kind and key, the later counts."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

from ingest.formats.stored_object import StoredObject
from tracejury.store.connection import Store

AnyObject = TypeVar("AnyObject", bound=StoredObject)


@dataclass(slots=True)
class _RecordRow:
    kind: str
    key: list[str]
    body: str


def put(store: Store, document: StoredObject, *key: str) -> None:
    store.insert("record_rows", [_RecordRow(document.stored_as.name, list(key), document.to_stored())])


def get(store: Store, kind: type[AnyObject], *key: str) -> AnyObject | None:
    sql = "SELECT body FROM record_rows FINAL WHERE kind = {kind:String} AND key = {key:Array(String)}"
    body = store.value(sql, kind=kind.stored_as.name, key=list(key))
    return kind.from_stored(body) if body else None


def every(store: Store, kind: type[AnyObject], *prefix: str) -> list[AnyObject]:
    """Returns the documents of a kind whose keys begin with the prefix."""
    sql = f"""SELECT body FROM record_rows FINAL
        WHERE kind = {{kind:String}} AND arraySlice(key, 1, {len(prefix)}) = {{prefix:Array(String)}}"""
    bodies = store.column(sql, kind=kind.stored_as.name, prefix=list(prefix))
    return [kind.from_stored(body) for body in bodies]


class UnitOfWork:
    """Holds the documents whose keys have some beginnings. It reads them in one query, and saves changes in one."""

    def __init__(self, store: Store, *beginnings: tuple[str, ...]) -> None:
        self._store = store
        self._unsaved: dict[tuple[str, tuple[str, ...]], _RecordRow] = {}
        self._bodies: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        # The bounds let the table's index find the keys.
        ranges = [f"key >= {{from{n}:Array(String)}} AND key < {{to{n}:Array(String)}}" for n in range(len(beginnings))]
        bounds = {f"from{n}": list(beginning) for n, beginning in enumerate(beginnings)}
        bounds |= {f"to{n}": [*beginning[:-1], beginning[-1] + "\0"] for n, beginning in enumerate(beginnings)}
        for row in store.select(_RecordRow, f"record_rows FINAL WHERE {' OR '.join(ranges)}", **bounds):
            self._bodies[row.kind][tuple(row.key)] = row.body

    def get(self, kind: type[AnyObject], *key: str) -> AnyObject | None:
        body = self._bodies[kind.stored_as.name].get(key)
        return kind.from_stored(body) if body else None

    def every(self, kind: type[AnyObject], *prefix: str) -> list[AnyObject]:
        bodies = self._bodies[kind.stored_as.name]
        return [kind.from_stored(body) for key, body in bodies.items() if key[: len(prefix)] == prefix]

    def put(self, document: StoredObject, *key: str) -> None:
        row = _RecordRow(document.stored_as.name, list(key), document.to_stored())
        self._bodies[row.kind][key] = row.body
        self._unsaved[row.kind, key] = row

    def save(self) -> None:
        self._store.insert("record_rows", list(self._unsaved.values()))
        self._unsaved = {}
