"""Masking of retrieved documents' ids, which are stored for every session, picked or not."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING

from ingest.common.failures import describe_failure
from ingest.knowledge import document_ids, is_a_search
from ingest.model import Session
from samplers.deidentify.words import may_identify
from samplers.keys import Hasher
from samplers.transcript import user_ids_to_mask

if TYPE_CHECKING:
    from samplers.deidentify.masker import Masker

logger = logging.getLogger(__name__)

_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_]+")  # Also splits "AnnLee".
_WORD_OR_NUMBER = re.compile(rf"{_WORD.pattern}|\d(?:[ ()._-]{{0,2}}\d)*")
_SEPARATORS = re.compile(r"[\W_]+")
_SHORTEST_VALUE = 3
_AROUND = 120  # Characters of context on each side of a mention.
_MOST_READ = 200_000


def masked_document_ids(session: Session, masker: Masker, hasher: Hasher) -> list[str]:
    """Return the ids of a session's retrieved documents, with personal parts masked; or none if masking fails.

    A part is personal if its shape proves that, or if the conversation has the same word or number as a personal one.
    """
    ids = document_ids(session)
    if not ids:
        return []
    # With dashes and spaces for its separators, an id shows a phone or a card as the detectors know them.
    forms = {name.replace("_", "-").replace("/", " "): name for name in ids} | {name: name for name in ids}
    identifiers = {form for form, name in forms.items() if " " not in name}  # A title is read as prose.
    texts = [*forms, *_excerpts_about(ids, session)]
    try:
        found = masker.read("", texts, identifiers=identifiers).by_text
    except Exception as error:  # Fail closed.
        logger.error("Masking failed, so the ids of some documents are withheld: %s", describe_failure(error))
        return []
    values = {text[item.start : item.end] for text, items in zip(texts, found, strict=True) for item in items}
    values |= user_ids_to_mask(session)
    spellings = [_in_any_spelling(value) for value in values if len(_bare(value)) >= _SHORTEST_VALUE]
    if not spellings:
        return sorted(ids)

    def placeholder(value: re.Match[str]) -> str:
        return f"<ID_{hasher.digest('document', value[0])[:2].hex()}>"

    personal = re.compile("|".join(sorted(spellings, key=lambda spelling: (-len(spelling), spelling))), re.IGNORECASE)
    return sorted({personal.sub(placeholder, name) for name in ids})


def _excerpts_about(ids: list[str], session: Session) -> list[str]:
    """Return the text around the first mention of each rare part of an id. Masking all text would cost too much."""
    in_ids = "\n".join(map(_bare, ids))
    steps = [step for step in session.steps if step.kind != "retrieval" and not is_a_search(step)]
    talk = "\n".join(step.text for step in steps if step.text)[:_MOST_READ]
    excerpts: dict[str, str] = {}
    for part in _WORD_OR_NUMBER.finditer(talk):
        bare = part[0].lower() if part[0].isalpha() else _bare(part[0])
        if bare in in_ids and bare not in excerpts and may_identify(bare):
            excerpts[bare] = talk[max(0, part.start() - _AROUND) : part.end() + _AROUND]
    return list(dict.fromkeys(excerpts.values()))


def _bare(text: str) -> str:
    return _SEPARATORS.sub("", text.lower())


def _in_any_spelling(value: str) -> str:
    """Return a pattern for the value with any separators, or none, between its characters."""
    return r"[\W_]{0,2}".join(map(re.escape, _bare(value)))
