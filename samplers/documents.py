"""Masks the ids of retrieved documents. They are kept for every session, also for those whose text is never masked."""

import re
from collections.abc import Callable

from ingest.knowledge import document_ids, is_a_search
from ingest.model import Session
from samplers.deidentify import words
from samplers.keys import Hasher

_PART = re.compile(r"[^\W_]+")
_INSIDE_A_NUMBER = re.compile(r"(?<=\d)[ ().-]+(?=\d)")


def masked_document_ids(session: Session, clean: Callable[[str], str], hasher: Hasher) -> list[str]:
    """Replaces each part of an id that is personal by itself, or may be because it came from this session's user.

    `clean` masks a text by itself.
    """
    ids = document_ids(session)
    from_the_user = _parts_from_the_user(session) if ids else set()

    def masked(document_id: str) -> str:
        parts = _PART.findall(document_id)
        spelt_out = " ".join(filter(str.isalpha, parts))  # In a path, a name does not look like one.
        personal = set(parts) - set(_PART.findall(clean(document_id)))
        personal |= set(spelt_out.split()) - set(_PART.findall(clean(spelt_out)))
        personal |= {part for part in parts if part.lower() in from_the_user and words.may_identify(part.lower())}
        return _PART.sub(lambda part: placeholder(part[0]) if part[0] in personal else part[0], document_id)

    def placeholder(part: str) -> str:
        return f"<ID_{hasher.digest('document', part)[:2].hex()}>"

    return sorted(set(map(masked, ids)))


def _parts_from_the_user(session: Session) -> set[str]:
    """Returns the words of the user's ids, of what they said, and of what tools that are no search gave."""
    steps = [step for step in session.steps if step.kind == "user" or (step.kind == "tool" and not is_a_search(step))]
    text = "\n".join([*session.user_ids, session.key.id, *(step.text or "" for step in steps)]).lower()
    return {*_PART.findall(text), *_PART.findall(_INSIDE_A_NUMBER.sub("", text))}
