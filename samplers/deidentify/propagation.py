"""Propagation: a value detected once is masked wherever else its session has it, even inside `ann_lee_9620`.

`Propagator` does so within one call of the masker. `Fingerprints` does so for text that comes later: further turns,
comments and judges' rationales.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from samplers.deidentify.names.cascade import leading_parts
from samplers.deidentify.names.cues import is_brand
from samplers.deidentify.spans import NUMBERED, EntitySpan
from samplers.deidentify.words import is_ordinary
from samplers.keys import Hasher

_MAX_LENGTH = 200
_RUN = re.compile(r"\d+|[A-Z]*[^\W\d_A-Z\u2e80-\U0010ffff]+|[A-Z]+|\S")

_ALWAYS = "!"  # Suffix of the stored type of a value that is masked even where it reads as an ordinary word.
_CONTEXT = "CONTEXT"  # Stored as the type of a fact about the session, such as that a PIN was asked for.
_ONLY_AS_A_WHOLE_TEXT = 0  # Stored as the length of a value that is too common to search for in prose.


def fold(text: str) -> str:
    """Return the text in lower case, with its offsets unchanged."""
    return text.replace("İ", "i").lower()


class Propagator:
    """The values detected in one session, with their entity types, and a search for them."""

    def __init__(self) -> None:
        self._anywhere: dict[str, str] = {}
        self._whole: dict[str, str] = {}
        self._always: set[str] = set()
        self._searcher: AhoCorasick | None = None

    def add_all(self, text: str, found: list[EntitySpan]) -> None:
        for item in found:
            self._add(text[item.start : item.end], item)

    def is_name(self, word: str) -> bool:
        """Return whether a word is already known as a name, and so will be masked in any case."""
        return not word.islower() and self._anywhere.get(fold(word)) == "NAME"

    def values(self) -> Iterator[tuple[str, str, bool]]:
        """Yield each value in lower case, with its type as stored and whether it is searched for inside longer text."""
        for value, kind in self._anywhere.items():
            yield value, kind + _ALWAYS * (value in self._always), True
        yield from ((value, kind, False) for value, kind in self._whole.items() if value not in self._anywhere)

    def _add(self, value: str, found: EntitySpan) -> None:
        value = fold(value)
        shortest = 2 if found.type == "NAME" else 5
        too_common = len(value) < shortest or (found.type != "NAME" and is_ordinary(value))
        if len(value) > 1:
            self._whole.setdefault(value, found.type)
        is_always = found.propagation == "always" and len(value) > 1
        if (is_always or (found.propagation == "anywhere" and not too_common)) and len(value) <= _MAX_LENGTH:
            if is_always:
                self._always.add(value)
            self._anywhere.setdefault(value, found.type)
            if found.type in NUMBERED and len(digits := re.sub(r"\D", "", value)) >= 7:
                self._anywhere.setdefault(digits[-10:] if found.type == "PHONE" else digits, found.type)

    def type_of(self, value: str) -> str | None:
        return self._whole.get(fold(value))

    def find(self, text: str, is_key: bool) -> list[EntitySpan]:
        """Return the spans of the known values in a text. Every `add_all` must come before the first call."""
        folded = fold(text)
        found = []
        if folded in self._whole:
            is_plain_word = is_ordinary(text) and (text.islower() or is_key)
            is_small_number = text.isdigit() and len(text) < 5
            if not is_plain_word and not is_small_number:
                found.append(EntitySpan(0, len(text), self._whole[folded]))
        if not self._anywhere:
            return found
        self._searcher = self._searcher or AhoCorasick(
            list(self._anywhere), MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA
        )
        if matches := self._searcher.find_matches_as_indexes(folded):
            found += self._whole_words(text, folded, [(start, end) for _, start, end in matches], is_key)
        return found

    def _whole_words(self, text: str, folded: str, hits: list[tuple[int, int]], is_key: bool) -> Iterator[EntitySpan]:
        """Yield the hits that are the value itself, and not a part of another word or number."""
        starts = {start for start, _ in hits}
        ends = {end for _, end in hits}
        for start, end in hits:
            # Two hits may touch, as in a name written without its space.
            if (start in ends or _is_edge(text, start)) and (end in starts or _is_edge(text, end)):
                kind = self._anywhere[folded[start:end]]
                value = text[start:end]
                follows_another = bool({start, start - 1} & ends)
                beside_another = follows_another or bool({end, end + 1} & starts)
                # A guess that someone is named Brown does not make every brown jacket personal. Nor does any name
                # change a record's keys.
                is_certain = not is_key and folded[start:end] in self._always
                is_a_word = value.islower() and (is_ordinary(value) or is_brand(value))
                if is_certain or beside_another or not is_a_word:
                    yield EntitySpan(start, end, kind)
                    if kind == "NAME" and not follows_another and text[start - 1 : start] == " ":
                        yield from leading_parts(text, start)


def _is_edge(text: str, at: int) -> bool:
    """Return whether a value may begin or end at an offset, that is, not inside a word or a number."""
    if at in (0, len(text)):
        return True
    before = text[at - 1]
    after = text[at]
    if before.isdigit() or after.isdigit():
        in_decimal = re.search(r"\d\.\d", text[max(0, at - 2) : at + 2])
        return not (before.isdigit() and after.isdigit()) and not in_decimal
    in_a_word = before.isalpha() and after.isalpha() and max(before, after) < "\u2e80"
    return not in_a_word or (before.islower() and after.isupper())


def edges(text: str) -> set[int]:
    """Return a superset of the offsets at which a value may begin or end."""
    return {place for run in _RUN.finditer(text) for place in run.span()}


class Fingerprints:
    """A session's detected values in a form that can be stored without their text.

    A fingerprint is a value's entity type, its length and 32 bits of a hash whose key differs for each session.
    """

    def __init__(self, hasher: Hasher, session_id: str, stored: Iterable[str]) -> None:
        self._key = hasher.digest("fingerprint", session_id)
        self._types: dict[tuple[int, str], str] = {}
        self.context: set[str] = set()  # Facts that later text is read by. Those added are stored too.
        for fingerprint in stored:
            kind, length, digest = fingerprint.split()
            if kind == _CONTEXT:
                self.context.add(digest)
            else:
                self._types[int(length), digest] = kind
        self._lengths = {length for length, _ in self._types} - {_ONLY_AS_A_WHOLE_TEXT}

    def __bool__(self) -> bool:
        return bool(self._types)

    def find(self, text: str) -> Iterator[EntitySpan]:
        """Yield the spans of a text that match a fingerprint."""
        folded = fold(text)
        if kind := self._types.get((_ONLY_AS_A_WHOLE_TEXT, self._digest(folded))):
            yield EntitySpan(0, len(text), kind, propagation="whole_value")
        places = edges(text)
        for start in sorted(places):
            for length in self._lengths:
                end = start + length
                if end in places and (kind := self._types.get((length, self._digest(folded[start:end])))):
                    propagation: Literal["always", "anywhere"] = "always" if kind.endswith(_ALWAYS) else "anywhere"
                    yield EntitySpan(start, end, kind.removesuffix(_ALWAYS), propagation)

    def merged_with(self, propagator: Propagator) -> list[str]:
        """Return the fingerprints to store: the existing ones, and those of the propagator's values."""
        types = dict(self._types)
        for value, kind, is_sought_anywhere in propagator.values():
            key = len(value) if is_sought_anywhere else _ONLY_AS_A_WHOLE_TEXT, self._digest(value)
            if key not in types or kind == types[key] + _ALWAYS:
                types[key] = kind
        values = (f"{kind} {length} {digest}" for (length, digest), kind in types.items())
        return sorted([*values, *(f"{_CONTEXT} 0 {fact}" for fact in self.context)])

    def _digest(self, value: str) -> str:
        return hashlib.blake2s(value.encode(errors="replace"), key=self._key, digest_size=4).hexdigest()
