"""Bounds the work of masking one session. What is over the budget is withheld."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ingest.common.config import compiled
from samplers.deidentify.words import may_identify

OVER_BUDGET = "WITHHELD"  # This is the type of a sentence that the model had no time for.

_LETTER = r"[^\W\u2e80-\U0002ffff]"  # Scripts that are written without spaces have no words to match.
# The first two alternatives step over the escapes of JSON.
_WORD = re.compile(rf"\\u[0-9a-fA-F]{{4}}|\\.|({_LETTER}+(?:[-.@+!#$%&*]+{_LETTER}+)*)")
_LABELLED_LINE = compiled(
    r"(?i)[\w \"']{0,20}(?:(?:first|last|full|user|customer|holder)[ _]?name|passw|passport|ssn|licen[cs]e|account"
    r"|iban|card|phone|mobile|birth|address|secret|token|api.?key)[\w \"']{0,20}[:=][^\n]{1,80}"
)


@dataclass(slots=True, frozen=True)
class MaskingBudget:
    """Both are in characters, and not in seconds, so that a replay withholds the same text."""

    rules: int
    model: int


class TooSlow(Exception):
    """The masking was given up at its deadline. The caches keep what it had found."""


def longest_affordable(lengths: Collection[int], budget: int) -> int:
    """Returns the length to cut texts to, so that they fit in the budget together and short ones stay whole."""
    left = budget
    for place, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - place)
        if length > share:
            return share
        left -= length
    return budget


def beginning(text: str, length: int) -> str:
    """Returns at most so much of a text. It ends with a line or a clause, since half a value would not be known."""
    if len(text) <= length:
        return text
    head = text[:length]
    for mark in ("\n", "\\n", '", ', '",', "。", ". ", "},", ", "):
        if (end := head.rfind(mark)) >= length // 2:
            return head[: end + len(mark)]
    return head[: max(0, head.rfind(" ", 0, max(0, length - 100)))]


def labelled_lines(unread: Collection[str], budget: int) -> list[str]:
    """Returns the lines that seem to label a personal value, as far as the budget goes. They are read, and not kept."""
    lines: dict[str, None] = {}
    for match in (match for end in unread for match in _LABELLED_LINE.finditer(end.encode(errors="replace"))):
        line = match[0].decode(errors="replace")
        budget -= 0 if line in lines else len(line)
        if budget < 0:
            break
        lines[line] = None
    return list(lines)


def without_words_from(unread: Collection[str], read: Collection[str], texts: dict[str, str]) -> dict[str, str]:
    """Returns the texts without the rare words that occur in the unread ends of long texts, and not in their heads."""
    rare = {word for text in texts.values() for word in _words_of(text) if may_identify(word)}
    for head in read:
        rare -= _words_of(head)
    doubtful = set().union(*(rare & _words_of(end) for end in unread)) if rare else set()

    def withheld(match: re.Match[str]) -> str:
        return f"<{OVER_BUDGET}>" if match[0].lower() in doubtful else match[0]

    return {key: _WORD.sub(withheld, text) for key, text in texts.items()}


def _words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
