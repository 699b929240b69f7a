"""Evaluation of rules on stored, masked transcripts. A verdict that could depend on a masked value is `unknown`."""

import contextlib
import functools
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from rstr.xeger import Xeger

from ingest.formats.dedup_index import load_dedup_index
from ingest.model import Session, Step
from ingest.sessions.conversation import build_session
from samplers.deidentify.placeholders import PLACEHOLDER, Placeholders
from samplers.keys import Hasher
from samplers.names import with_own_names
from scorers.config import Criterion
from scorers.rubric import Rubric
from scorers.verdict import Status
from tracejury.store.sessions import SessionRow, TranscriptRow

_NEEDS_WHAT_IS_NOT_STORED = ("valid_arguments",)
# Two realistic formats for each entity type. The variable part comes from the placeholder.
_REALISTIC_FORMATS = {
    "NAME": ["Jo{letters}", "Maximiliana{letters}"],
    "EMAIL": ["a{number}@b.co", "firstname.lastname{number}@example.com"],
    "PHONE": ["+1 415-555-{number}", "415555{number}"],
    "CARD": ["4111 1111 1111 {number}", "411111111111{number}"],
    "BANK": ["DE8937040044053201{number}", "1234{number}"],
    "ID": ["123-45-{number}", "X123{number}"],
    "BIRTHDATE": ["1990-01-02T{number}", "01/02/{number}"],
    "POSTCODE": ["1{number}", "A{number} 1AA"],
    "ADDRESS": ["{number} Elm Street", "Springfield{letters}"],
    "IP": ["10.0.0.1:{number}", "2001:db8::{number}"],
    "SECRET": ["sk-abcdefghijklmnopqrstuvwxyz{number}", "{number}"],
}
_ANY_TYPE = ["x{number}", "{number}{number}"]
_QUOTED = re.compile(r"""(["'])(.+?)\1""")
_PART_OF_A_VALUE = re.compile(r"(?=.*[@\d])[\w.@+:() -]{2,80}|[\w.-]+\.[a-z]{2,6}")
_LIKE_A_PATTERN = re.compile(r"[\\\[^$|{]")
_MATCHES_TRIED = 5

Substitution = Callable[[str, str], str]  # (entity type, a placeholder's hex digits) -> substitute value.


class StoredSession(NamedTuple):
    row: SessionRow
    session: Session  # With masked text.
    kinds: set[str]  # The entity types of its placeholders.


def stored_session(row: SessionRow, transcript: TranscriptRow) -> StoredSession:
    masked = transcript.session()
    counted = build_session(row.key, load_dedup_index(row.ledger))
    kinds = {placeholder[1:].rpartition("_")[0] for placeholder in PLACEHOLDER.findall(transcript.steps)}
    return StoredSession(row, replace(counted, steps=masked.steps, attributes=masked.attributes), kinds)


class StoredRule:
    def __init__(self, criterion: Criterion, hasher: Hasher) -> None:
        assert criterion.rule
        self._criterion = criterion
        self._hasher = hasher
        self._rubric = Rubric([criterion])
        self._lacks_its_evidence = criterion.rule.name in _NEEDS_WHAT_IS_NOT_STORED
        self._own_texts = set(_texts_in(criterion.rule.chosen.model_dump()))
        self._attributes = set(criterion.when.attribute) if criterion.when else set()
        self._substitutions = _substitutions(self._own_texts)

    def status(self, stored: StoredSession) -> Status:
        """Run the rule with several substitutions for the placeholders, and return `unknown` unless all agree."""
        row, session, kinds = stored
        if self._criterion.names:
            session = with_own_names(session, self._criterion.names, self._hasher)
        if self._attributes - session.attributes.keys():
            return "unknown"  # Only attributes that the config used at ingestion were stored.
        if self._lacks_its_evidence:
            return "unknown" if row.tool_calls else "not_applicable"
        placeholders = Placeholders(self._hasher, row.id)
        # A literal in the rule's parameters can be recognised exactly, by computing its placeholder.
        literals = {placeholders.get(kind, text): text for kind in kinds for text in self._own_texts}
        substitutions = self._substitutions if kinds else self._substitutions[:1]
        found = {
            self._rubric.score(_substituted(session, literals, substitution))[0].finding.status
            for substitution in substitutions
        }
        return found.pop() if len(found) == 1 else "unknown"


def with_likely_values(session: Session) -> Session:
    """Replace each placeholder with a realistic fake value, for rules that match on format."""
    return _substituted(session, {}, functools.partial(_realistic_value, 0))


def _substitutions(own_texts: set[str]) -> list[Substitution]:
    """Return the substitutions to try: realistic values, and values that contain what the rule looks for."""
    looked_for = own_texts.union(*map(_matches_of, own_texts))
    substitutions: list[Substitution] = [functools.partial(_realistic_value, form) for form in (0, 1)]
    for part in sorted(filter(_PART_OF_A_VALUE.fullmatch, looked_for)):
        substitutions += [
            functools.partial(_with_a_part, part, form) for form in ("{part}", "{part}{value}", "{value}{part}")
        ]
    return substitutions


def _realistic_value(form: int, kind: str, digits: str) -> str:
    five_digits = f"{int(digits, 16):05d}"
    number = five_digits[:4] if form else five_digits[1:]  # No two placeholders are equal in both forms.
    letters = digits.translate(str.maketrans("0123456789", "ghijklmnop"))
    return _REALISTIC_FORMATS.get(kind, _ANY_TYPE)[form].format(number=number, letters=letters)


def _with_a_part(part: str, form: str, kind: str, digits: str) -> str:
    value = _realistic_value(1, kind, digits)
    could_have_it = kind != "NAME" and ("@" not in part or kind == "EMAIL")
    return form.format(part=part, value=value) if could_have_it else value


def _matches_of(text: str) -> set[str]:
    """Generate a few strings that match `text`, if it is a regular expression."""
    if not _LIKE_A_PATTERN.search(text):
        return set()
    generator = Xeger(random.Random(0))
    short = re.sub(r"(?<!\\)(?<![(\[])[*+]", "{1,4}", text)  # Unbounded repeats would generate up to 100 characters.
    with contextlib.suppress(re.error, KeyError, ValueError):
        return {generator.xeger(short) for _ in range(_MATCHES_TRIED)}
    return set()


def _texts_in(value: Any) -> Iterator[str]:
    """Yield every string in a rule's parameters, their quoted substrings, and the words of both."""
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None:
        text = str(value).removesuffix(".0")
        for part in (text, *(quoted for _, quoted in _QUOTED.findall(text))):
            yield from (part, *part.split())


def _substituted(session: Session, literals: dict[str, str], substitution: Substitution) -> Session:
    def value_of(placeholder: re.Match[str]) -> str:
        kind, _, digits = placeholder[0][1:-1].rpartition("_")
        return literals.get(placeholder[0]) or substitution(kind, digits)

    def substituted(step: Step) -> Step:
        text, arguments = (given and PLACEHOLDER.sub(value_of, given) for given in (step.text, step.arguments))
        return (
            step if (text, arguments) == (step.text, step.arguments) else replace(step, text=text, arguments=arguments)
        )

    return replace(session, steps=list(map(substituted, session.steps)))
