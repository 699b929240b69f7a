"""Remembers a session's values without their text, so that whatever comes later is masked with them too.

A fingerprint is a value's type, its length and 32 bits of a keyed hash. The key differs for each session.
"""

import hashlib
from collections.abc import Iterable, Iterator

from samplers.deidentify.carry import Carried, edges, fold
from samplers.deidentify.found import Found
from samplers.keys import Hasher

_ONLY_AS_A_WHOLE_TEXT = 0  # This stands for the length of a value that is too common to seek inside prose.


class Fingerprints:
    def __init__(self, hasher: Hasher, session_id: str, stored: Iterable[str]) -> None:
        self._key = hasher.digest("fingerprint", session_id)
        self._types: dict[tuple[int, str], str] = {}
        for fingerprint in stored:
            kind, length, digest = fingerprint.split()
            self._types[int(length), digest] = kind
        self._lengths = {length for length, _ in self._types} - {_ONLY_AS_A_WHOLE_TEXT}

    def __bool__(self) -> bool:
        return bool(self._types)

    def find(self, text: str) -> Iterator[Found]:
        """Yields where a text has a remembered value."""
        folded = fold(text)
        if kind := self._types.get((_ONLY_AS_A_WHOLE_TEXT, self._digest(folded))):
            yield Found(0, len(text), kind, carry="whole_value")
        places = edges(text)
        for start in sorted(places):
            for length in self._lengths:
                end = start + length
                if end in places and (kind := self._types.get((length, self._digest(folded[start:end])))):
                    yield Found(start, end, kind)

    def with_those_of(self, carried: Carried) -> list[str]:
        """Returns what to store: the remembered fingerprints, and those of the values that have just been found."""
        types = {}
        for value, kind, is_sought_anywhere in carried.values():
            length = len(value) if is_sought_anywhere else _ONLY_AS_A_WHOLE_TEXT
            types[length, self._digest(value)] = kind
        return sorted(f"{kind} {length} {digest}" for (length, digest), kind in (types | self._types).items())

    def _digest(self, value: str) -> str:
        return hashlib.blake2s(value.encode(errors="replace"), key=self._key, digest_size=4).hexdigest()
