"""Stores documents, each under a key that is a list of texts. Of two with the same kind and key, the later counts."""

from dataclasses import dataclass
from typing import TypeVar

from ingest.formats.document import Document
from tracejury.store.connection import Store

AnyDocument = TypeVar("AnyDocument", bound=Document)


@dataclass(slots=True)
class _RecordRow:
    kind: str
    key: list[str]
    body: str


def put(store: Store, document: Document, *key: str) -> None:
    store.insert("record_rows", [_RecordRow(document.stored_as.name, list(key), document.to_stored())])


def get(store: Store, kind: type[AnyDocument], *key: str) -> AnyDocument | None:
    sql = "SELECT body FROM record_rows FINAL WHERE kind = {kind:String} AND key = {key:Array(String)}"
    body = store.value(sql, kind=kind.stored_as.name, key=list(key))
    return kind.from_stored(body) if body else None


def every(store: Store, kind: type[AnyDocument], *prefix: str) -> list[AnyDocument]:
    """Returns the documents of a kind whose keys begin with the prefix."""
    sql = f"""SELECT body FROM record_rows FINAL
        WHERE kind = {{kind:String}} AND arraySlice(key, 1, {len(prefix)}) = {{prefix:Array(String)}}"""
    bodies = store.column(sql, kind=kind.stored_as.name, prefix=list(prefix))
    return [kind.from_stored(body) for body in bodies]
