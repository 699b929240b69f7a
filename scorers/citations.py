"""Extraction of ids and money amounts from text, for grounding checks."""

import re
from collections.abc import Iterator

_WITH_DIGIT = re.compile(r"(?<![\w<])[A-Za-z_-]{0,40}+\d[\w-]{0,80}+", re.ASCII)
_DIGIT = re.compile("[0-9]")
_NOT_AN_ID = re.compile(
    r"\d{1,4}(?:-\d{1,4})*(?:T\d+)?(?:-[a-z]|[A-Za-z])*"  # Date, range, or number with a unit.
    r"|\d\d?[AaPp][Mm]-\d\d?[AaPp][Mm]"  # Hours, such as 9am-5pm.
    r"|[A-Za-z]{3,}-\d{1,2}"  # Name, such as COVID-19.
    r"|\d+(?:x\d+)+[a-z]*"  # Size, such as 10x20cm.
    r"|[a-z-]+-\d{1,4}[a-z-]*"  # Phrase, such as mid-2024.
)
_NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?!\w)", re.ASCII)
_AMOUNT = re.compile(r"[$€£¥] ?([\d,]*\d(?:\.\d+)?)|(?<![\d,.])([\d,]*+(?<=\d)(?:\.\d++)?) ?(?:USD|EUR|dollars|元)")
_MORE_DIGITS = re.compile(r"[.,]\d")
_BEFORE_AN_AMOUNT = frozenset("$€£¥.,")
_SHORTEST_ID = 5
_SHORTEST_NUMERIC_ID = 6
_SURELY_AN_ID = 24  # Characters. Longer than any date or measurement.


def find_ids(text: str) -> Iterator[re.Match[str]]:
    """Yield each word with a digit that looks like an id, rather than a date, measurement or amount."""
    position = 0
    # Skipping from digit to digit is much faster than trying the pattern at every word.
    while digit := _DIGIT.search(text, position):
        word_start = max(position, text.rfind(" ", position, digit.start()) + 1)
        match = _WITH_DIGIT.search(text, word_start)
        if not match:
            return
        position = match.end()
        if len(match[0]) >= _SHORTEST_ID and _is_id(match):
            yield match


def _is_id(match: re.Match[str]) -> bool:
    word = match[0]
    if len(word) < _SURELY_AN_ID and _NOT_AN_ID.fullmatch(word):
        return False
    if not word.replace("-", "").isdigit():
        return True
    before = match.string[match.start() - 1 : match.start()]
    is_in_amount = before in _BEFORE_AN_AMOUNT or _MORE_DIGITS.match(match.string, match.end())
    return len(word) >= _SHORTEST_NUMERIC_ID and not is_in_amount


def _plain_number(number: str) -> str:
    number = number.replace(",", "")
    return number.rstrip("0").rstrip(".") if "." in number else number


def cited(text: str) -> set[str]:
    """Return the normalised ids and money amounts in a text."""
    ids = {match[0].strip("-_").lower() for match in find_ids(text)}
    amounts = {_plain_number(match[1] or match[2]) for match in _AMOUNT.finditer(text)}
    return ids | amounts


def offered(text: str) -> set[str]:
    """Return every value in a source text that a reply could cite, normalised as in `cited`.

    An id is included both with and without a prefix such as `card_`.
    """
    ids = {match[0].strip("-_").lower() for match in _WITH_DIGIT.finditer(text)}
    without_prefixes = {re.split("[_-]", value)[-1] for value in ids}
    numbers = {_plain_number(match[0]) for match in _NUMBER.finditer(text)}
    return ids | without_prefixes | numbers
