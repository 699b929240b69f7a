"""Runs rules on stored transcripts, and answers `unknown` where masking may have changed their verdict."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ingest.formats.ledger import load_ledger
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
# Each stands in for a value of its type. A number in it keeps different values apart.
_LIKE_REAL_ONES = {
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
_PART_OF_A_VALUE = re.compile(r"[\w.@+-]*[@\d][\w.@+-]{2,}|[\w-]+\.[a-z]{2,6}")

Filling = Callable[[str, str], str]  # Given a placeholder's type and its digits, it returns a value.


class StoredRule:
    def __init__(self, criterion: Criterion, hasher: Hasher) -> None:
        assert criterion.rule
        self._criterion = criterion
        self._hasher = hasher
        self._rubric = Rubric([criterion])
        self._lacks_its_evidence = criterion.rule.name in _NEEDS_WHAT_IS_NOT_STORED
        self._own_texts = set(_texts_in(criterion.rule.chosen.model_dump()))
        self.version = self._rubric.versions[criterion.name]

    def status(self, row: SessionRow, transcript: TranscriptRow) -> Status:
        """Tries the rule with the masked values filled in several ways. Only a verdict that stays the same counts."""
        masked = with_own_names(transcript.session(), self._criterion.names, self._hasher)
        counted = build_session(row.key, load_ledger(row.ledger))
        session = replace(counted, key=row.key._replace(id=row.id), steps=masked.steps, attributes=masked.attributes)
        if self._lacks_its_evidence:
            return "unknown" if row.tool_calls else "not_applicable"
        placeholders = Placeholders(self._hasher, row.id)
        # A value that the rule itself spells is known exactly, by its placeholder.
        kinds = {placeholder[1:].rpartition("_")[0] for placeholder in PLACEHOLDER.findall(transcript.steps)}
        spelt = {placeholders.get(kind, text): text for kind in kinds for text in self._own_texts}
        fillings = self._fillings() if kinds else [lambda kind, digits: ""]
        found = {self._rubric.score(_filled(session, spelt, filling))[0].finding.status for filling in fillings}
        return found.pop() if len(found) == 1 else "unknown"

    def _fillings(self) -> list[Filling]:
        def like_a_real_one(form: int) -> Filling:
            def fill(kind: str, digits: str) -> str:
                number = f"{int(digits, 16):04d}"[-4:]
                letters = digits.translate(str.maketrans("0123456789", "ghijklmnop"))
                return _LIKE_REAL_ONES.get(kind, _ANY_TYPE)[form].format(number=number, letters=letters)

            return fill

        def with_a_part(part: str, comes_first: bool) -> Filling:
            def fill(kind: str, digits: str) -> str:
                value = like_a_real_one(1)(kind, digits)
                could_have_it = kind != "NAME" and ("@" not in part or kind == "EMAIL")
                return value if not could_have_it else part + value if comes_first else value + part

            return fill

        parts = [text for text in self._own_texts if _PART_OF_A_VALUE.fullmatch(text)]
        with_parts = [with_a_part(part, comes_first) for part in parts for comes_first in (True, False)]
        return [like_a_real_one(0), like_a_real_one(1), *with_parts]


def _texts_in(value: Any) -> Iterator[str]:
    """Yields each text of a rule's parameters, what is quoted in it, and the words of both."""
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None:
        text = str(value).removesuffix(".0")
        for part in (text, *(quoted for _, quoted in _QUOTED.findall(text))):
            yield from (part, *part.split())


def _filled(session: Session, spelt: dict[str, str], filling: Filling) -> Session:
    def value_of(placeholder: re.Match[str]) -> str:
        kind, _, digits = placeholder[0][1:-1].rpartition("_")
        return spelt.get(placeholder[0]) or filling(kind, digits)

    def filled(step: Step) -> Step:
        text, arguments = (given and PLACEHOLDER.sub(value_of, given) for given in (step.text, step.arguments))
        return replace(step, text=text, arguments=arguments)

    return replace(session, steps=list(map(filled, session.steps)))
