"""Placeholders such as `<EMAIL_3fa1>`: an entity type and a keyed hash of the normalized value."""

import re
import unicodedata

from ingest.model import LANGUAGE_NOTICE
from samplers.deidentify.spans import NUMBERED
from samplers.keys import Hasher

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{1,40}_[0-9a-f]{4}>")


class Placeholders:
    """The placeholders of one session, distinct for distinct values."""

    def __init__(self, hasher: Hasher, session_id: str) -> None:
        self._hasher = hasher
        self._session_id = session_id
        self._value_of: dict[str, str] = {}
        self._made: dict[tuple[str, str], str] = {}

    def get(self, kind: str, value: str) -> str:
        if (kind, value) not in self._made:
            self._made[kind, value] = self._make(kind, value)
        return self._made[kind, value]

    def _make(self, kind: str, value: str) -> str:
        if LANGUAGE_NOTICE.fullmatch(f"<{kind}>"):
            return f"<{kind}>"
        value = _normalize(kind, value)
        digest = self._hasher.digest("value", self._session_id, value).hex()
        # Four digits collide now and then, and two people must never look like one.
        for start in range(60):
            placeholder = f"<{kind}_{digest[start : start + 4]}>"
            if self._value_of.setdefault(placeholder, value) == value:
                return placeholder
        return f"<{kind}_{digest[:12]}>"


def _normalize(kind: str, value: str) -> str:
    if kind == "SECRET":
        return value
    value = unicodedata.normalize("NFC", value).casefold()
    separators = r"[\s().+-]" if kind in NUMBERED else r"\s"
    value = re.sub(separators, "", value)
    if kind == "PHONE":
        return value[-10:]  # A number is the same with its country code and without.
    return value
