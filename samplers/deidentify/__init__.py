"""Replaces personal data with placeholders that stay the same throughout a session."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import re2

from samplers.config import DeidentifyConfig
from samplers.deidentify import addresses, chinese, model_names, names, numbers, patterns, words
from samplers.deidentify.carry import Carried
from samplers.deidentify.decode import Piece, pieces
from samplers.deidentify.fields import KEEP, field_type
from samplers.deidentify.found import Found, coverage, merge
from samplers.deidentify.model import NameModel
from samplers.deidentify.model_names import Extent
from samplers.deidentify.words import HAN, WORD
from samplers.keys import Hasher

_PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{1,40}_[0-9a-f]{4}>")
_HAS_HAN, _HAS_DIGIT = re.compile(HAN), re.compile(r"\d")
_CHAT_APP = re.compile("wx|wechat|weixin|qq", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"#?[A-Z]?[0-9.]{1,30}")
_CACHED_PIECES = 50_000


@dataclass(slots=True, frozen=True)
class Replacement:
    start: int
    end: int
    type: str
    placeholder: str


@dataclass(slots=True)
class _Read:
    piece: Piece
    found: list[Found]
    doubts: list[Extent]


def apply(text: str, replacements: Sequence[Replacement]) -> str:
    parts: list[str] = []
    at = 0
    for item in replacements:
        parts += text[at : item.start], item.placeholder
        at = item.end
    return "".join(parts) + text[at:]


class Masker:
    def __init__(self, config: DeidentifyConfig, hasher: Hasher, model: NameModel | None = None) -> None:
        self._hasher, self._model = hasher, model
        self._own_patterns = {kind.upper(): re2.compile(pattern) for kind, pattern in config.patterns.items()}
        allowed = [
            *(f"(?i:{re2.escape(value)})" for value in sorted(config.allow, key=len, reverse=True)),
            *config.allow_patterns,
        ]
        self._allowed = re2.compile("|".join(f"(?:{pattern})" for pattern in allowed)) if allowed else None
        self._cache: dict[tuple[object, ...], tuple[list[Found], list[Extent]]] = {}
        words.load()

    def mask(self, session_id: str, texts: Sequence[str]) -> list[str]:
        return [apply(text, found) for text, found in zip(texts, self.find(session_id, texts), strict=True)]

    def find(self, session_id: str, texts: Sequence[str]) -> list[list[Replacement]]:
        """The texts are one session's, in order: a question is the label of the answer that follows it."""
        carried = Carried()
        read: list[list[_Read]] = []
        asked = ""
        for text in texts:
            read.append([_Read(piece, *self._detect(piece, asked)) for piece in pieces(text)])
            asked = text[-400:] if len(text) < 2000 and len(read[-1]) == 1 and not read[-1][0].piece.key else ""
        every = [item for items in read for item in items if item.found or item.doubts]
        for item in every:
            carried.add_all(item.piece.text, item.found)
        # The model comes last, so that it is not asked about a name that the session has already given away.
        for item in (item for item in every if item.doubts):
            if names := self._ask_model(item, carried):
                item.found = merge([*item.found, *names])
                carried.add_all(item.piece.text, item.found)
        placeholders = _Placeholders(self._hasher, session_id)
        return [
            [
                replacement
                for item in items
                if (elsewhere := carried.find(item.piece.text, item.piece.is_key)) or item.found
                for replacement in self._replace(item, elsewhere, carried, placeholders)
            ]
            for items in read
        ]

    def _ask_model(self, item: "_Read", carried: Carried) -> list[Found]:
        assert self._model
        text, taken = item.piece.text, coverage(item.found, len(item.piece.text))
        found = (
            name
            for span in item.doubts
            for name in model_names.find_by_model(text, span, taken, self._model, carried.is_name)
        )
        return self._not_allowed(text, [name for name in found if not taken[name.start]])

    def _replace(
        self, read: "_Read", elsewhere: list[Found], carried: Carried, placeholders: "_Placeholders"
    ) -> Iterator[Replacement]:
        piece, found = read.piece, read.found
        if elsewhere and not (piece.quote and field_type(piece) == KEEP):
            found = merge([*found, *self._not_allowed(piece.text, elsewhere)])
        if piece.quote and found:
            found = [found[0]._replace(start=0, end=len(piece.text))]
        for item in found:
            value = piece.text[item.start : item.end]
            kind = carried.type_of(value) or item.type
            placeholder = piece.quote + placeholders.get(kind, value) + piece.quote
            yield Replacement(piece.positions[item.start], piece.positions[item.end], kind, placeholder)

    def _detect(self, piece: Piece, asked: str) -> tuple[list[Found], list[Extent]]:
        """What the rules find, and the sentences that they leave in doubt."""
        text, kind = piece.text, field_type(piece) if piece.key else None
        asked = "" if piece.key or piece.is_key else asked
        # System prompts, keys and stock phrases repeat. The cache holds positions, and no text.
        key = hash(text), len(text), kind, hash(asked), piece.is_key
        if (result := self._cache.get(key)) is None:
            if len(self._cache) >= _CACHED_PIECES:
                self._cache.clear()
            model, is_whole = None if piece.is_key else self._model, kind and kind != KEEP
            found = list(_whole_field(text, kind)) if kind and is_whole else _scan(text, asked, kind, bool(model))
            is_settled = is_whole or (kind == KEEP and len(text) < 40)
            doubts = model_names.in_doubt(text, coverage(found, len(text)), model) if model and not is_settled else []
            for name, pattern in self._own_patterns.items():
                spans = (match.span(min(1, pattern.groups)) for match in pattern.finditer(text))
                found += [Found(start, end, name) for start, end in spans]
            result = self._cache[key] = merge(self._not_allowed(text, found)), doubts
        return result

    def _not_allowed(self, text: str, found: list[Found]) -> list[Found]:
        if not found:
            return found
        spared = [*_PLACEHOLDER.finditer(text), *(self._allowed.finditer(text) if self._allowed else ())]
        covered = coverage((Found(match.start(), match.end(), "") for match in spared), len(text))
        return [item for item in found if not all(covered[item.start : item.end])]


def _whole_field(text: str, kind: str) -> Iterator[Found]:
    """A name goes word by word and an address part by part, so that each matches its mentions in prose."""
    if kind == "NAME" and not re.search(rf"[\d@]|{HAN}", text) and (parts := list(WORD.finditer(text))):
        yield from (Found(*word.span(), kind) for word in parts)
        yield from (Found(*rest.span(), kind) for rest in re.finditer("[\u2e80-\U0010ffff]+", text))
    elif kind == "ADDRESS":
        for part in re.finditer(r"[^,\s](?:[^,\n]*[^,\s])?", text):
            yield Found(*part.span(), kind, "anywhere" if _HAS_DIGIT.search(part[0]) else "whole_value")
    else:
        yield Found(len(text) - len(text.lstrip()), len(text.rstrip()), kind)


def _scan(text: str, asked: str, kind: str | None, has_model: bool) -> list[Found]:
    if kind == KEEP and _PLAIN_NUMBER.fullmatch(text):
        return []
    found = [item for item in patterns.find_shapes(text) if not (kind == KEEP and item.type in ("ID", "IP"))]
    found += patterns.find_labelled(text, asked)
    if _HAS_DIGIT.search(text):
        found += addresses.find_addresses(text)
        if kind != KEEP:
            taken = coverage(found, len(text))
            found += [item for item in numbers.find_numbers(text, asked) if not all(taken[item.start : item.end])]
    has_han = not text.isascii() and _HAS_HAN.search(text)
    if has_han:
        found += chinese.find_chinese(text, asked)
    if has_han or _CHAT_APP.search(text) or (not asked.isascii() and _HAS_HAN.search(asked)):
        found += chinese.find_chat_ids(text, asked)
    found += names.find_in_identifiers(text)
    if kind == KEEP and len(text) < 40:
        return found
    taken = coverage(found, len(text))
    found += [item for item in names.find_by_rules(text, asked, has_model) if not taken[item.start]]
    return found


class _Placeholders:
    def __init__(self, hasher: Hasher, session_id: str) -> None:
        self._hasher, self._session_id = hasher, session_id
        self._values: dict[str, str] = {}
        self.get = functools.cache(self._make)

    def _make(self, kind: str, value: str) -> str:
        if kind != "SECRET":
            value = unicodedata.normalize("NFC", value).casefold()
            value = re.sub(r"[\s().+-]" if kind in ("PHONE", "CARD", "BANK", "ID") else r"\s", "", value)
            value = value[-10:] if kind == "PHONE" else value  # with its country code or without
        digest = self._hasher.digest("value", self._session_id, value).hex()
        # Four digits collide now and then; two people must never look like one.
        candidates = (f"<{kind}_{digest[at : at + 4]}>" for at in range(60))
        return next(
            (name for name in candidates if self._values.setdefault(name, value) == value), f"<{kind}_{digest[:12]}>"
        )
