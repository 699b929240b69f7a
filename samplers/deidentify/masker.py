"""Replaces personal data with placeholders that stay the same throughout a session."""

import functools
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import re2

from samplers.config import DeidentifyConfig
from samplers.deidentify import model_names, scanning, suspects, words
from samplers.deidentify.budget import OVER_BUDGET, TooSlow
from samplers.deidentify.decode import pieces
from samplers.deidentify.explained import Word
from samplers.deidentify.fields import field_type
from samplers.deidentify.labels import KEEP
from samplers.deidentify.model import NameModel
from samplers.deidentify.placeholders import PLACEHOLDER, Placeholders
from samplers.deidentify.propagation import Fingerprints, Propagator
from samplers.deidentify.spans import EntitySpan, Piece, Replacement, apply, coverage, merge
from samplers.deidentify.structures import blanked, read_structures
from samplers.deidentify.suspects import Extent
from samplers.keys import Hasher

_CACHED_PIECES = 50_000
_SHORTEST_RUN = 40  # A run of the model costs at least as much as a sentence of this length.


class Findings(NamedTuple):
    by_text: list[list[Replacement]]
    fingerprints: list[str]  # Given to a later call, these mask the same values in its texts.


class _Detection(NamedTuple):
    found: list[EntitySpan]
    doubts: list[Extent]  # Only the model can settle these sentences.
    blanks: list[Extent]  # A label says that these are not personal.


# It is given a piece, what its key says that it is, and the question before it.
_Detect = Callable[[Piece, str | None, str], _Detection]


@dataclass(slots=True)
class _ScannedPiece:
    """It stands for all the equal pieces of a session. Most of those are keys of JSON, and ids."""

    piece: Piece
    kind: str | None  # Its key says that it is this.
    found: list[EntitySpan]
    doubts: list[Extent]
    blanks: list[Extent]
    occurrences: list[tuple[int, Sequence[int]]]  # Each has the number of a text, and the piece's positions in it.
    ends_a_text: bool = False  # A text's prose is its last piece.


def _in_order(replacements: Iterable[Replacement]) -> list[Replacement]:
    """Sorts by position, and leaves out any that lies inside another."""
    ordered: list[Replacement] = []
    for item in sorted(replacements, key=lambda item: item.start):
        if not ordered or item.start >= ordered[-1].end:
            ordered.append(item)
    return ordered


def _recalled(scanned_pieces: list[_ScannedPiece], remembered: Fingerprints) -> Propagator:
    propagator = Propagator()
    if remembered:
        for text in dict.fromkeys(scanned.piece.text for scanned in scanned_pieces):
            propagator.add_all(text, list(remembered.find(text)))
    return propagator


def _past_the_budget(in_doubt: list[_ScannedPiece], budget: float) -> set[str]:
    """Returns the sentences that the model has no time for. Short texts go first, so a log cannot crowd out a chat."""
    shortest_first = sorted(in_doubt, key=lambda scanned: len(scanned.piece.text))
    sentences = [scanned.piece.text[start:end] for scanned in shortest_first for start, end in scanned.doubts]
    unaffordable = set()
    for sentence in dict.fromkeys(sentences):
        budget -= max(len(sentence), _SHORTEST_RUN)
        if budget < 0:
            unaffordable.add(sentence)
    return unaffordable


def _plainly_written(scanned_pieces: list[_ScannedPiece]) -> set[str]:
    """Returns the words of the prose as they are, and in lower case those of fields that are labelled as things."""
    fields = [scanned.piece.text for scanned in scanned_pieces if scanned.kind == KEEP]
    prose = [scanned.piece.text for scanned in scanned_pieces if scanned.ends_a_text]
    return {*" ".join(fields).lower().split(), *" ".join(prose).split()}


def _nothing_found(piece: Piece, kind: str | None, asked: str) -> _Detection:
    return _Detection([], [], [])


def _scan_texts(texts: Sequence[str], detect: _Detect, deadline: float) -> list[_ScannedPiece]:
    """Returns the distinct pieces of the texts, in the order in which they first occur."""
    distinct: dict[tuple[object, ...], _ScannedPiece] = {}
    pieces_of = functools.cache(pieces)  # The names of tools and models come again at every step.
    question = ""
    for number, text in enumerate(texts):
        _keep_to(deadline)
        own = pieces_of(text)
        for piece in own:
            kind = field_type(piece) if piece.key else None
            asked = "" if piece.key or piece.is_key else question
            identity = piece.text, kind, asked, piece.is_key, piece.quote
            scanned = distinct.get(identity)
            if scanned is None:
                scanned = _ScannedPiece(piece, kind, *detect(piece, kind, asked), occurrences=[])
                distinct[identity] = scanned
            scanned.occurrences.append((number, piece.positions))
            scanned.ends_a_text |= piece is own[-1]
        may_be_question = len(text) < 2000 and len(own) == 1 and not own[0].key
        question = text[-400:] if may_be_question else ""
    return list(distinct.values())


def _keep_to(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TooSlow


class Masker:
    """Finds and replaces personal data. Whatever stores, shows or sends a session's text calls it first.

    Making one blocks for about a second, while the word lists load. `mask` and `find` use neither disk nor network,
    but hold their thread for a time that grows with the text, most of it in the model. Any error of a rule or of the
    model is raised, and the caller must then withhold the text, as the functions in `samplers.transcript` do.
    """

    def __init__(self, config: DeidentifyConfig, hasher: Hasher, model: NameModel | None = None) -> None:
        self._hasher = hasher
        self._model = model
        self._own_patterns = {kind.upper(): re2.compile(pattern) for kind, pattern in config.patterns.items()}
        longest_first = sorted(config.allow, key=len, reverse=True)
        allowed = [f"(?i:{re2.escape(value)})" for value in longest_first]
        allowed += config.allow_patterns
        self._allowed = re2.compile("|".join(f"(?:{pattern})" for pattern in allowed)) if allowed else None
        self._cache: dict[tuple[object, ...], _Detection] = {}
        words.load()

    def mask(self, session_id: str, texts: Sequence[str], fingerprints: Collection[str] = ()) -> list[str]:
        findings = self.read(session_id, texts, fingerprints)
        return [apply(text, found) for text, found in zip(texts, findings.by_text, strict=True)]

    def find(self, session_id: str, texts: Sequence[str]) -> list[list[Replacement]]:
        return self.read(session_id, texts).by_text

    def read(
        self,
        session_id: str,
        texts: Sequence[str],
        fingerprints: Collection[str] = (),
        model_budget: float = math.inf,
        deadline: float = math.inf,
    ) -> Findings:
        """Returns what to replace in each text, by position.

        The texts must be one session's, in order: a question is the label of the answer that follows it, and a value
        found in one text is masked in them all. The model reads `model_budget` characters, and any further sentence
        that it should have read is replaced whole. When `time.monotonic` passes `deadline`, this raises TooSlow.
        """
        remembered = Fingerprints(self._hasher, session_id, fingerprints)
        scanned_pieces = _scan_texts(texts, self._detect_or_recall, deadline)
        propagator = _recalled(scanned_pieces, remembered)
        for scanned in scanned_pieces:
            if scanned.found:
                propagator.add_all(scanned.piece.text, scanned.found)
        in_doubt = [scanned for scanned in scanned_pieces if scanned.doubts]
        unaffordable = _past_the_budget(in_doubt, model_budget)
        written = functools.cache(lambda: _plainly_written(scanned_pieces))

        def is_settled(word: Word) -> bool:
            return propagator.is_name(word[0]) or (suspects.may_be_a_word(word) and word[0].lower() in written())

        # The model comes last, so that it is not asked about a name that the session has already given away.
        for scanned in in_doubt:
            if names := self._ask_model(scanned, is_settled, unaffordable, deadline):
                propagator.add_all(scanned.piece.text, [name for name in names if name.type != OVER_BUDGET])
                scanned.found = merge([*scanned.found, *names])
        by_text = self._replacements(session_id, len(texts), scanned_pieces, propagator)
        return Findings(by_text, remembered.with_those_of(propagator))

    def mask_remembered(self, session_id: str, texts: Sequence[str], fingerprints: Collection[str]) -> list[str]:
        """Masks these values and no others, in texts that were masked before they were known."""
        scanned_pieces = _scan_texts(texts, _nothing_found, math.inf)
        propagator = _recalled(scanned_pieces, Fingerprints(self._hasher, session_id, fingerprints))
        return list(map(apply, texts, self._replacements(session_id, len(texts), scanned_pieces, propagator)))

    def _detect_or_recall(self, piece: Piece, kind: str | None, asked: str) -> _Detection:
        """System prompts, keys and stock phrases repeat across sessions. The cache holds positions, and no text."""
        cache_key = hash(piece.text), len(piece.text), kind, hash(asked), piece.is_key
        detection = self._cache.get(cache_key)
        if detection is None:
            if len(self._cache) >= _CACHED_PIECES:
                self._cache.clear()
            detection = self._detect(piece, kind, asked)
            self._cache[cache_key] = detection
        return detection

    def _detect(self, piece: Piece, kind: str | None, asked: str) -> _Detection:
        """Runs the rules on a piece. `kind` is what its JSON key says that it is, if anything."""
        text = piece.text
        model = None if piece.is_key else self._model
        doubts = []
        blanks: list[Extent] = []
        if kind and kind != KEEP:
            found = list(scanning.whole_field(text, kind))
        else:
            found, blanks = read_structures(text)
            rest = blanked(text, blanks)
            found += scanning.scan(rest, asked, kind, has_model=model is not None)
            if model and scanning.may_mention_names(text, kind):
                doubts = suspects.in_doubt(rest, coverage(found, len(text)), model)
        for name, pattern in self._own_patterns.items():
            group = 1 if pattern.groups else 0
            for match in pattern.finditer(text):
                start, end = match.span(group)
                found.append(EntitySpan(start, end, name))
        return _Detection(merge(self._not_allowed(text, found)), doubts, blanks)

    def _ask_model(
        self, scanned: _ScannedPiece, is_settled: Callable[[Word], bool], unaffordable: set[str], deadline: float
    ) -> list[EntitySpan]:
        assert self._model
        text = blanked(scanned.piece.text, scanned.blanks)
        covered = coverage(scanned.found, len(text))
        names: list[EntitySpan] = []
        withheld = []
        for start, end in scanned.doubts:
            _keep_to(deadline)
            if scanned.piece.text[start:end] in unaffordable:
                withheld.append(EntitySpan(start, end, OVER_BUDGET))
            else:
                names += model_names.find_by_model(text, (start, end), covered, self._model, is_settled)
        return self._not_allowed(text, [name for name in names if not covered[name.start]]) + withheld

    def _replacements(
        self, session_id: str, text_count: int, scanned_pieces: list[_ScannedPiece], propagator: Propagator
    ) -> list[list[Replacement]]:
        """Returns the replacements for each of so many texts, at their positions in it."""
        placeholders = Placeholders(self._hasher, session_id)
        by_text: list[list[Replacement]] = [[] for _ in range(text_count)]
        for scanned in scanned_pieces:
            piece = scanned.piece
            for item in self._found_here_or_elsewhere(scanned, propagator):
                value = piece.text[item.start : item.end]
                kind = propagator.type_of(value) or item.type
                placeholder = piece.quote + placeholders.get(kind, value) + piece.quote
                for number, positions in scanned.occurrences:
                    by_text[number].append(Replacement(positions[item.start], positions[item.end], kind, placeholder))
        return [_in_order(replacements) if replacements else [] for replacements in by_text]

    def _found_here_or_elsewhere(self, scanned: _ScannedPiece, propagator: Propagator) -> list[EntitySpan]:
        piece = scanned.piece
        found = scanned.found
        from_elsewhere = propagator.find(piece.text, piece.is_key)
        if from_elsewhere and not (piece.quote and scanned.kind == KEEP):
            found = merge([*found, *self._not_allowed(piece.text, from_elsewhere)])
        if piece.quote and found:  # A JSON number is replaced whole, or the JSON would be invalid.
            return [found[0]._replace(start=0, end=len(piece.text))]
        return found

    def _not_allowed(self, text: str, found: list[EntitySpan]) -> list[EntitySpan]:
        """Drops the findings that lie wholly inside a placeholder or something that the config allows."""
        if not found:
            return found
        spared = list(PLACEHOLDER.finditer(text))
        if self._allowed:
            spared += self._allowed.finditer(text)
        if not spared:
            return found
        covered = coverage((EntitySpan(match.start(), match.end(), "") for match in spared), len(text))
        return [item for item in found if not all(covered[item.start : item.end])]
