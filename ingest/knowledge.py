"""Extraction of the ids of the documents that a session retrieved."""

import re
from collections.abc import Iterator
from typing import Any

from ingest.common.values import first, parse
from ingest.model import Session, Step

MAX_DOCUMENTS = 100
_MAX_ID_LENGTH = 200
_MOST_WORDS = 4  # In a `source`, which some retrievers use for a title and others for a quotation.
_MAX_DEPTH = 3
# A chunk's own id comes last: it is the parent document that someone can fix.
_ID_KEYS = ("document_id", "doc_id", "ref_doc_id", "file_id", "source_id", "id", "id_", "_id")
_PLACE_KEYS = ("source", "url", "uri", "file_name", "filename", "path")
_TEXT_KEYS = ("content", "page_content", "pageContent", "text", "snippet", "chunk", "passage")
_FILE_ENDING = re.compile(r"\.[a-z]{2,4}$", re.IGNORECASE)
_SEARCH_TOOL = re.compile(r"search|retriev|knowledge|docs?\b|document|faq|(?:^|_)(?:kb|rag)(?:_|$)", re.IGNORECASE)


def document_ids(session: Session) -> list[str]:
    """Return the ids of retrieved documents, in order of first retrieval.

    They are unmasked and may name a person, so the caller must mask them.
    """
    found: list[str] = []
    for operation in (*session.operations("retrieval"), *session.operations("agent")):
        found += _ids_in(operation.result, needs_text=False)
    for step in session.steps:
        if is_a_search(step) and not step.inherited:
            # Tools also search flights and customers, whose records have ids but no text.
            found += _ids_in(step.text, needs_text=True)
    return list(dict.fromkeys(found))[:MAX_DOCUMENTS]


def is_a_search(step: Step) -> bool:
    """Return whether a step calls a tool whose name suggests a document search."""
    return step.kind == "tool" and bool(_SEARCH_TOOL.search(step.name))


def _ids_in(value: Any, needs_text: bool, depth: int = 0) -> Iterator[str]:
    value, _ = parse(value)
    if isinstance(value, dict) and depth and (name := _id_of(value)):
        if not needs_text or first(value, *_TEXT_KEYS):
            yield name
    elif isinstance(value, dict | list) and depth < _MAX_DEPTH:
        for inner in value.values() if isinstance(value, dict) else value:
            if isinstance(inner, dict | list):
                yield from _ids_in(inner, needs_text, depth + 1)


def _is_prose(name: str) -> bool:
    """Return whether a `source` is a quotation rather than an id or a title."""
    return (name.count(" ") >= _MOST_WORDS and not _FILE_ENDING.search(name)) or name.endswith(".")


def _id_of(document: dict[str, Any]) -> str:
    metadata, _ = parse(document.get("metadata"))
    for place, keys in ((metadata, _ID_KEYS), (document, _ID_KEYS), (metadata, _PLACE_KEYS), (document, _PLACE_KEYS)):
        name = first(place, *keys)
        is_usable = isinstance(name, str | int) and 0 < len(str(name)) <= _MAX_ID_LENGTH and "\n" not in str(name)
        if is_usable and (keys is _ID_KEYS or not _is_prose(str(name))):
            return str(name)
    return ""
