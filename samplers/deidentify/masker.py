"""The masker, which replaces personal data with placeholders that are consistent within a session."""

import functools
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import re2

from samplers.config import DeidentifyConfig
from samplers.deidentify import dialogue, languages, scanning, words
from samplers.deidentify.budget import TooSlow
from samplers.deidentify.decode import pieces
from samplers.deidentify.fields import field_type
from samplers.deidentify.labels import IDENTIFIER, KEEP, snake
from samplers.deidentify.model import NameModel
from samplers.deidentify.names import cascade, suspects
from samplers.deidentify.placeholders import PLACEHOLDER, Placeholders
from samplers.deidentify.propagation import Fingerprints, Propagator
from samplers.deidentify.spans import (
    WITHHELD,
    EntitySpan,
    Extent,
    Piece,
    Replacement,
    apply,
    coverage,
    identifiers_among,
    merge,
)
from samplers.deidentify.structures import blanked, read_structures
from samplers.deidentify.words import Word
from samplers.keys import Hasher

_CACHED_PIECES = 50_000
_CACHED_CHARACTERS = 10_000_000
_IN_LANGUAGE = "language:"
_MOST_RARE_WORDS = 200  # Of one text. Each is stored as a fingerprint.
_MIN_SENTENCE_COST = 40  # Characters charged for a shorter sentence, since each inference has a fixed cost.


class Findings(NamedTuple):
    by_text: list[list[Replacement]]
    fingerprints: list[str]  # Hashes of the detected values, with which a later call masks the same values.
    values: Propagator  # The raw values, with which stored text is masked far faster than by their hashes.


class _Detection(NamedTuple):
    found: list[EntitySpan]
    for_model: list[Extent]  # Sentences that need the NER model.
    exempt: list[Extent]  # Extents that a label marks as not personal.
    foreign: languages.Foreign | None = None
    secrets_named: Collection[str] = ()


# Arguments: a piece, the entity type that its key implies, and the preceding question.
_Detect = Callable[[Piece, str | None, str], _Detection]


@dataclass(slots=True)
class _ScannedPiece:
    """A distinct piece of text (a JSON key, a JSON value or prose), scanned once for all its occurrences."""

    piece: Piece
    kind: str | None  # Entity type that the piece's key implies.
    question: str
    found: list[EntitySpan]
    for_model: list[Extent]
    exempt: list[Extent]
    foreign: languages.Foreign | None
    secrets_named: Collection[str]
    occurrences: list[tuple[int, Sequence[int]]]  # A text's index, and the piece's offsets in that text.
    ends_a_text: bool = False  # A text's prose is its last piece.


def _in_order(replacements: Iterable[Replacement]) -> list[Replacement]:
    """Sort replacements by offset, dropping any that overlaps an earlier one."""
    ordered: list[Replacement] = []
    for item in sorted(replacements, key=lambda item: item.start):
        if not ordered or item.start >= ordered[-1].end:
            ordered.append(item)
    return ordered


def _propagator_for(scanned_pieces: list[_ScannedPiece], remembered: Fingerprints) -> Propagator:
    propagator = Propagator()
    if remembered:
        for text in dict.fromkeys(scanned.piece.text for scanned in scanned_pieces):
            propagator.add_all(text, list(remembered.find(text)))
    return propagator


def _over_budget(need_model: list[_ScannedPiece], budget: float) -> set[str]:
    """Return the sentences over the model's budget. Short texts go first, so a log cannot crowd out a chat."""
    shortest_first = sorted(need_model, key=lambda scanned: len(scanned.piece.text))
    sentences = [scanned.piece.text[start:end] for scanned in shortest_first for start, end in scanned.for_model]
    unaffordable = set()
    for sentence in dict.fromkeys(sentences):
        budget -= max(len(sentence), _MIN_SENTENCE_COST)
        if budget < 0:
            unaffordable.add(sentence)
    return unaffordable


def _plain_words_of(scanned_pieces: list[_ScannedPiece]) -> set[str]:
    """Return the words of the session's prose as written, and those of its non-personal fields in lower case.

    A capitalised dictionary word that is among them in lower case needs no run of the NER model.
    """
    fields = [scanned.piece.text for scanned in scanned_pieces if scanned.kind == KEEP]
    prose = [scanned.piece.text for scanned in scanned_pieces if scanned.ends_a_text]
    return {*" ".join(fields).lower().split(), *" ".join(prose).split()}


def _nothing_found(piece: Piece, kind: str | None, question: str) -> _Detection:
    return _Detection([], [], [])


def _scan_texts(
    texts: Sequence[str], detect: _Detect, deadline: float, identifiers: Collection[str] = ()
) -> list[_ScannedPiece]:
    """Return the distinct pieces of the texts, in the order in which they first occur."""
    distinct: dict[tuple[object, ...], _ScannedPiece] = {}
    pieces_of = functools.cache(pieces)  # The names of tools and models come again at every step.
    last_question = ""
    for number, text in enumerate(texts):
        _check_deadline(deadline)
        text_pieces = pieces_of(text)
        for piece in text_pieces:
            kind = field_type(piece) if piece.key else IDENTIFIER if text in identifiers else None
            question = "" if piece.key or piece.is_key or kind else last_question
            identity = piece.text, kind, question, piece.is_key, piece.quote
            scanned = distinct.get(identity)
            if scanned is None:
                scanned = _ScannedPiece(piece, kind, question, *detect(piece, kind, question), occurrences=[])
                distinct[identity] = scanned
            scanned.occurrences.append((number, piece.positions))
            scanned.ends_a_text |= piece is text_pieces[-1]
        may_be_question = len(text) < 2000 and len(text_pieces) == 1 and not text_pieces[0].key
        last_question = text[-400:] if may_be_question else ""
    return list(distinct.values())


def _is_a_turn(piece: Piece, kind: str | None) -> bool:
    return not (piece.key or piece.is_key or kind) and len(piece.text) < dialogue.LONGEST_TURN


def _suspect_values(
    scanned_pieces: list[_ScannedPiece], asked: set[str], not_personal: set[str]
) -> Iterable[tuple[_ScannedPiece, EntitySpan]]:
    """Yield the values that are shaped like a secret that was asked for, and add to `asked` along the way."""
    for scanned in scanned_pieces:
        asked.update(scanned.secrets_named)
        text = scanned.piece.text
        if asked and _is_a_turn(scanned.piece, scanned.kind):
            for item in dialogue.suspect_values(blanked(text, scanned.exempt), scanned.question, asked):
                if text[item.start : item.end] not in not_personal:
                    yield scanned, item


def _may_be_foreign(scanned: _ScannedPiece) -> bool:
    """Return whether a piece of a foreign conversation, too short to identify, may be in its language too."""
    piece = scanned.piece
    if scanned.kind or piece.is_key or languages.is_plainly_english(piece.text):
        return False
    return not piece.key or languages.has_unknown_word(f"{snake(piece.key).replace('_', ' ')} {piece.text}")


def _check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TooSlow


class Masker:
    """Detector and replacer of personal data, run before any session text is stored, shown or sent.

    Construction blocks for about a second while the word lists load. The methods do no I/O, but are CPU-bound for a
    time that grows with the text, most of it in the NER model. They raise any error of a detector, and the caller must
    then withhold the text, as `samplers.transcript` does.
    """

    def __init__(
        self,
        config: DeidentifyConfig,
        hasher: Hasher,
        model: NameModel | None = None,
        language_models: Mapping[str, NameModel] | None = None,
    ) -> None:
        self._hasher = hasher
        self._model = model
        self._languages = config.languages
        self._language_models = language_models or {}
        self._user_patterns = {kind.upper(): re2.compile(pattern) for kind, pattern in config.patterns.items()}
        longest_first = sorted(config.allow, key=len, reverse=True)
        allowed = [f"(?i:{re2.escape(value)})" for value in longest_first]
        allowed += config.allow_patterns
        self._allowed = re2.compile("|".join(f"(?:{pattern})" for pattern in allowed)) if allowed else None
        self._cache: dict[tuple[object, ...], _Detection] = {}
        self._decoded_texts: dict[str, set[str]] = {}
        self._decoded_size = 0
        words.load()

    def mask_identifier(self, name: str) -> str:
        """Mask what is certainly personal in the name of a tool, an agent or a model, alike in every session."""
        return apply(name, self.read("", [name], identifiers=identifiers_among([name])).by_text[0])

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
        identifiers: Collection[str] = (),
        from_users: Collection[str] | None = None,
    ) -> Findings:
        """Return the replacements for each text, and fingerprints: hashes with which later calls mask the same values.

        `texts` must be one session's, in order: a question labels the answer after it, and a value detected in one text
        is masked in all. The model reads up to `model_budget` characters, and any further sentence that needs it is
        withheld, as is text in a language that masking does not cover. Texts among `identifiers` are not searched for
        names. `from_users` has the texts that users wrote, if that is known.

        Raises TooSlow when `time.monotonic()` passes `deadline`.
        """
        remembered = Fingerprints(self._hasher, session_id, fingerprints)
        scanned_pieces = _scan_texts(texts, self._detect_cached, deadline, identifiers)
        not_personal = {scanned.piece.text for scanned in scanned_pieces if scanned.kind == KEEP}
        for scanned, item in _suspect_values(scanned_pieces, remembered.context, not_personal):
            if from_users is None or any(texts[number] in from_users for number, _ in scanned.occurrences):
                scanned.found = merge([*scanned.found, *self._not_allowed(scanned.piece.text, [item])])
        self._spread_language(scanned_pieces, remembered.context)
        propagator = _propagator_for(scanned_pieces, remembered)
        for scanned in scanned_pieces:
            if scanned.found:
                propagator.add_all(scanned.piece.text, scanned.found)
            if scanned.foreign:
                self._handle_foreign(scanned, propagator, not_personal)
        need_model = [scanned for scanned in scanned_pieces if scanned.for_model]
        unaffordable = _over_budget(need_model, model_budget)
        written = functools.cache(lambda: _plain_words_of(scanned_pieces))

        def is_settled(word: Word) -> bool:
            return propagator.is_name(word[0]) or (suspects.may_be_a_word(word) and word[0].lower() in written())

        # The model runs last, so that it can skip names that the rules have found elsewhere in the session.
        for scanned in need_model:
            if names := self._ask_model(scanned, is_settled, unaffordable, deadline):
                propagator.add_all(scanned.piece.text, [name for name in names if name.type != WITHHELD])
                scanned.found = merge([*scanned.found, *names])
        by_text = self._replacements(session_id, len(texts), scanned_pieces, propagator)
        return Findings(by_text, remembered.merged_with(propagator), propagator)

    def mask_values(self, session_id: str, texts: Sequence[str], values: Propagator) -> list[str]:
        """Mask only the given values, in texts that were masked before those values were known."""
        affected = [text if any(values.find(part, False) for part in self._decoded(text)) else "" for text in texts]
        scanned_pieces = _scan_texts(affected, _nothing_found, math.inf)
        return list(map(apply, texts, self._replacements(session_id, len(texts), scanned_pieces, values)))

    def _decoded(self, masked: str) -> set[str]:
        """Return the pieces of a masked text through a cache, since each late turn searches its whole transcript."""
        if (parts := self._decoded_texts.get(masked)) is None:
            self._decoded_size += len(masked)
            if self._decoded_size > _CACHED_CHARACTERS:
                self._decoded_texts, self._decoded_size = {}, len(masked)
            parts = self._decoded_texts[masked] = {piece.text for piece in pieces(masked)}
        return parts

    def _keeps(self, language: str) -> bool:
        return language in self._languages or "*" in self._languages

    def _model_for(self, foreign: languages.Foreign | None) -> NameModel | None:
        """Return the user's own model for the language, if there is one."""
        return foreign and self._language_models.get(foreign.language if foreign.language in self._languages else "*")

    def _spread_language(self, scanned_pieces: list[_ScannedPiece], context: set[str]) -> None:
        """If the conversation is foreign, take its unidentified pieces, such as a bare name, to be so too."""
        turns = [scanned for scanned in scanned_pieces if _is_a_turn(scanned.piece, scanned.kind)]
        foreign = [turn.foreign for turn in turns if turn.foreign and turn.foreign.is_whole and turn.foreign.sure_words]
        if foreign:
            english = (turn.piece.text for turn in turns if not turn.foreign)
            english_words = sum(len(text.split()) for text in english if languages.is_plainly_english(text))
            # The system prompt is English in many conversations that are not.
            if 3 * sum(item.sure_words for item in foreign) > english_words:
                context.update(_IN_LANGUAGE + item.language for item in foreign)
        spoken = [fact.removeprefix(_IN_LANGUAGE) for fact in sorted(context) if fact.startswith(_IN_LANGUAGE)]
        if not spoken:
            return
        language = min(spoken, key=self._keeps)
        for scanned in scanned_pieces:
            if not scanned.foreign and _may_be_foreign(scanned):
                scanned.foreign = languages.Foreign(language, [(0, len(scanned.piece.text))], True, 0)

    def _handle_foreign(self, scanned: _ScannedPiece, propagator: Propagator, not_personal: set[str]) -> None:
        """Withhold a piece's foreign parts, and their rare words elsewhere; or pass them to their language's model."""
        assert scanned.foreign
        text = scanned.piece.text
        if self._model_for(scanned.foreign):
            scanned.for_model = suspects.sentences(text)
        elif not self._keeps(scanned.foreign.language):
            extents = scanned.foreign.extents
            withheld = [
                EntitySpan(*extent, f"{WITHHELD}: in language {scanned.foreign.language}") for extent in extents
            ]
            scanned.found = merge([*withheld, *scanned.found])
            scanned.for_model = [] if scanned.foreign.is_whole else scanned.for_model
            rare = [word for extent in extents for word in languages.rare_words(text, extent)][:_MOST_RARE_WORDS]
            propagator.add_all(
                text,
                [EntitySpan(*word, "FOREIGN", "always") for word in rare if text[slice(*word)] not in not_personal],
            )

    def _detect_cached(self, piece: Piece, kind: str | None, question: str) -> _Detection:
        """Call `_detect` through a cache, as prompts and keys repeat across sessions. The cache has no raw text."""
        cache_key = hash(piece.text), len(piece.text), kind, hash(question), piece.is_key
        detection = self._cache.get(cache_key)
        if detection is None:
            if len(self._cache) >= _CACHED_PIECES:
                self._cache.clear()
            detection = self._detect(piece, kind, question)
            self._cache[cache_key] = detection
        return detection

    def _detect(self, piece: Piece, kind: str | None, question: str) -> _Detection:
        """Run the rule-based detectors on a piece. `kind` is the entity type that its JSON key implies, if any."""
        text = piece.text
        has_model = bool(self._model) and not piece.is_key
        for_model = []
        exempt: list[Extent] = []
        foreign = None
        if kind and kind not in (KEEP, IDENTIFIER):
            found = list(scanning.whole_field(text, kind))
        else:
            found, exempt = read_structures(text)
            rest = blanked(text, exempt)
            found += scanning.scan(rest, question, kind, has_model)
            if scanning.may_mention_names(text, kind) and not piece.is_key:
                foreign, names = languages.find_foreign(text, found, self._languages)
                found += names
                if self._model:
                    for_model = suspects.suspect_sentences(rest, coverage(found, len(text)), self._model)
        for name, pattern in self._user_patterns.items():
            group = 1 if pattern.groups else 0
            for match in pattern.finditer(text):
                start, end = match.span(group)
                found.append(EntitySpan(start, end, name))
        named = dialogue.secrets_named(text) if _is_a_turn(piece, kind) else ()
        return _Detection(merge(self._not_allowed(text, found)), for_model, exempt, foreign, named)

    def _ask_model(
        self, scanned: _ScannedPiece, is_settled: Callable[[Word], bool], unaffordable: set[str], deadline: float
    ) -> list[EntitySpan]:
        own_model = self._model_for(scanned.foreign)
        text = blanked(scanned.piece.text, scanned.exempt)
        covered = coverage(scanned.found, len(text))
        names: list[EntitySpan] = []
        withheld = []
        for start, end in scanned.for_model:
            _check_deadline(deadline)
            if scanned.piece.text[start:end] in unaffordable:
                withheld.append(EntitySpan(start, end, WITHHELD))
            elif own_model:
                names += (EntitySpan(start + at, start + to, "NAME") for at, to in own_model.people(text[start:end]))
            elif self._model:
                names += cascade.find_with_model(text, (start, end), covered, self._model, is_settled)
        return self._not_allowed(text, [name for name in names if not covered[name.start]]) + withheld

    def _replacements(
        self, session_id: str, text_count: int, scanned_pieces: list[_ScannedPiece], propagator: Propagator
    ) -> list[list[Replacement]]:
        """Return the replacements for each text, with offsets into that text."""
        placeholders = Placeholders(self._hasher, session_id)
        by_text: list[list[Replacement]] = [[] for _ in range(text_count)]
        for scanned in scanned_pieces:
            piece = scanned.piece
            for item in self._with_propagated(scanned, propagator):
                value = piece.text[item.start : item.end]
                kind = item.type if item.type.startswith(WITHHELD) else propagator.type_of(value) or item.type
                placeholder = piece.quote + placeholders.get(kind, value) + piece.quote
                for number, positions in scanned.occurrences:
                    by_text[number].append(Replacement(positions[item.start], positions[item.end], kind, placeholder))
        return [_in_order(replacements) if replacements else [] for replacements in by_text]

    def _with_propagated(self, scanned: _ScannedPiece, propagator: Propagator) -> list[EntitySpan]:
        piece = scanned.piece
        found = scanned.found
        propagated = propagator.find(piece.text, piece.is_key)
        if propagated and not (piece.quote and scanned.kind == KEEP):
            found = merge([*found, *self._not_allowed(piece.text, propagated)])
        if piece.quote and found:  # A JSON number is replaced whole, or the JSON would be invalid.
            return [found[0]._replace(start=0, end=len(piece.text))]
        return found

    def _not_allowed(self, text: str, found: list[EntitySpan]) -> list[EntitySpan]:
        """Drop the spans that lie wholly inside a placeholder or a match of the config's allowlist."""
        if not found:
            return found
        spared = list(PLACEHOLDER.finditer(text))
        if self._allowed:
            spared += self._allowed.finditer(text)
        if not spared:
            return found
        covered = coverage((EntitySpan(match.start(), match.end(), "") for match in spared), len(text))
        return [item for item in found if not all(covered[item.start : item.end])]
