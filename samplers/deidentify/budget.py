"""The limit on how much of a session's text is masked. Text over the limit is withheld.

Long texts are cut to a head, which is masked, and an unread tail. Other messages may repeat a personal value from a
tail, so tails are still searched cheaply.
"""

import re
from collections.abc import Collection
from dataclasses import astuple, dataclass

from ingest.common.config import compiled
from samplers.deidentify.spans import WITHHELD
from samplers.deidentify.words import may_identify

_FOR_A_LATE_TURN = 4000
_LETTER = r"[^\W\u2e80-\U0002ffff]"  # Scripts that are written without spaces have no words to match.
# The first two alternatives step over the escapes of JSON.
_WORD = re.compile(rf"\\u[0-9a-fA-F]{{4}}|\\.|({_LETTER}+(?:[-.@+!#$%&*]+{_LETTER}+)*)")
_LABELLED_LINE = compiled(
    r"(?i)[\w \"']{0,20}(?:(?:first|last|full|user|customer|holder)[ _]?name|passw|passport|ssn|licen[cs]e|account"
    r"|iban|card|phone|mobile|birth|address|secret|token|api.?key)[\w \"']{0,20}[:=][^\n]{1,80}"
)


@dataclass(slots=True, frozen=True)
class MaskingBudget:
    """How many characters the rule-based detectors and the NER model may each read. A time limit would not replay."""

    rules: int
    model: int

    def after(self, spent: int) -> "MaskingBudget":
        """Return what is left once `spent` characters are stored. A late turn always gets enough for a few messages."""
        left = max(0.0, 1 - spent / max(1, self.rules))
        return MaskingBudget(*(max(round(left * whole), min(whole, _FOR_A_LATE_TURN)) for whole in astuple(self)))


class TooSlow(Exception):
    """Masking passed its deadline. The caches keep the work done, so a retry is faster."""


def longest_affordable(lengths: Collection[int], budget: int) -> int:
    """Return the greatest length to cut texts to so that they fit in the budget together."""
    left = budget
    for place, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - place)
        if length > share:
            return share
        left -= length
    return budget


def beginning(text: str, length: int) -> str:
    """Return at most `length` characters, cut at a line or a clause, since half a value would not be detected."""
    if len(text) <= length:
        return text
    head = text[:length]
    for mark in ("\n", "\\n", '", ', '",', "。", ". ", "},", ", "):
        if (end := head.rfind(mark)) >= length // 2:
            return head[: end + len(mark)]
    return head[: max(0, head.rfind(" ", 0, max(0, length - 100)))]


def labelled_lines(unread: Collection[str], budget: int) -> list[str]:
    """Return up to `budget` characters of the lines of unread tails that seem to label a personal value."""
    lines: dict[str, None] = {}
    for match in (match for end in unread for match in _LABELLED_LINE.finditer(end.encode(errors="replace"))):
        line = match[0].decode(errors="replace")
        budget -= 0 if line in lines else len(line)
        if budget < 0:
            break
        lines[line] = None
    return list(lines)


def without_words_from(unread: Collection[str], read: Collection[str], texts: dict[str, str]) -> dict[str, str]:
    """Return `texts` with `<WITHHELD>` for each rare word that occurs in an `unread` tail and in no `read` head.

    Only the unread tail might have shown that such a word is personal.
    """
    rare = {word for text in texts.values() for word in _words_of(text) if may_identify(word)}
    for head in read:
        rare -= _words_of(head)
    doubtful = set().union(*(rare & _words_of(end) for end in unread)) if rare else set()

    def withheld(match: re.Match[str]) -> str:
        return f"<{WITHHELD}>" if match[0].lower() in doubtful else match[0]

    return {key: _WORD.sub(withheld, text) for key, text in texts.items()}


def _words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
