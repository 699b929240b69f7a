"""Normalisation of speech transcripts to the written form that the detectors read.

"four one five" and "4 1 5" become 415, and "O-K-O" becomes Oko. "march ninth nineteen eighty" becomes march 9 1980.
"""

import re
from collections.abc import Iterator

from samplers.deidentify.prefilter import Prefilter

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
_ORDINAL = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth
    fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_VALUES = {word: value for value, word in enumerate(_SMALL.split())} | {"oh": 0}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS, 2)}
_ORDINALS = {word: value for value, word in enumerate(_ORDINAL.split(), 1)} | {"thirtieth": 30}
_REPEATS = {"double": 2, "triple": 3}
_SCALES = {"hundred": 2, "thousand": 3}

_NUMBER = rf"(?:(?:double|triple) )?(?:{'|'.join(_VALUES)}|\d)\b(?: (?:hundred|thousand)\b(?: and(?= ))?)?"
_DAY = rf"(?:(?:twenty|thirty)[ -])?(?:{'|'.join([*_ORDINALS, *_VALUES])})\b"
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_YEAR = rf"(?:nineteen|{'|'.join(_TENS)}|two thousand(?: and)?)(?:[ -](?:{'|'.join(_VALUES)})\b){{0,2}}"
_GAP = r"(?:(?:[,…]|\.{1,3})? (?:(?:uh|um|dash),? )?|-)"
_SPELT = r"(?:double )?[a-z](?: (?:as in|for) [a-z]{3,12})?\b"
_HAN_DIGITS = str.maketrans("零〇幺一二两三四五六七八九", "0011223456789")
_HAN_DIGIT = "[零〇幺一二两三四五六七八九]"
_HAN_DAY = "[二三]?十[一二三四五六七八九]?|[一二三四五六七八九]"

_DATE = re.compile(
    rf"\b(?:(?P<month>{_MONTH}) (?:the )?(?P<day>{_DAY})|(?P<day_first>{_DAY})(?: of)? (?P<month_last>{_MONTH}))"
    rf",? (?P<year>{_YEAR}|\d{{4}})\b",
    re.IGNORECASE,
)
_DIGITS = re.compile(rf"(?<![\w.:/-]){_NUMBER}(?:{_GAP}{_NUMBER}){{1,40}}(?![.:/]?\d)", re.IGNORECASE)
_LETTERS = re.compile(rf"(?<![\w'.-]){_SPELT}(?:(?:[,.]? |-){_SPELT}){{2,30}}(?!')", re.IGNORECASE | re.ASCII)
_HAN_DATE = re.compile(rf"({_HAN_DIGIT}{{4}})年({_HAN_DAY})月({_HAN_DAY})(?=[日号])")
_HAN_NUMBER = re.compile(rf"{_HAN_DIGIT}(?:[ ,、]?{_HAN_DIGIT}){{3,30}}")
_SPOKEN = Prefilter(_DATE, _DIGITS, _LETTERS, _HAN_DATE, _HAN_NUMBER)
_FEWEST_DIGITS = 3


def may_be_spoken(text: str) -> bool:
    return bool(_SPOKEN.candidates(text))


def written_forms(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the written form of each spoken value, in order."""
    end = 0
    for match in sorted(_SPOKEN.finditer(text), key=lambda match: match.start()):
        if match.start() >= end and (written := _written(match)):
            end = match.end()
            yield match.start(), end, written


def _written(match: re.Match[str]) -> str:
    if match.re is _DATE:
        month = match["month"] or match["month_last"]
        return f"{month} {_digits(match['day'] or match['day_first'])} {('19' + _digits(match['year']))[-4:]}"
    if match.re is _LETTERS:
        spelt = re.findall(rf"\b{_SPELT}", match[0].lower())
        return "".join(letter[7] * 2 if letter.startswith("double ") else letter[0] for letter in spelt).title()
    if match.re is _HAN_DATE:
        return f"{match[1].translate(_HAN_DIGITS)}年{_han_number(match[2])}月{_han_number(match[3])}"
    digits = _digits(match[0]) if match.re is _DIGITS else re.sub(r"\D", "", match[0].translate(_HAN_DIGITS))
    return digits if len(digits) >= _FEWEST_DIGITS else ""


def _digits(spoken: str) -> str:
    """Return the digits of number words that are read out in groups, as in "eight hundred, double five, sixty two"."""
    digits = ""
    open_zeros = 0  # Trailing zeros that a smaller number fills, as "two" does after "sixty".
    times = 1
    for word in re.findall(r"\w+|[,.]", spoken.lower()):
        if word in _REPEATS:
            times = _REPEATS[word]
        elif word in _SCALES:
            open_zeros = _SCALES[word]
            digits += "0" * open_zeros
        elif word.isdigit() or word in _VALUES or word in _ORDINALS:
            written = word if word.isdigit() else str((_VALUES | _ORDINALS)[word])
            fills = len(written) <= open_zeros and written != "0" and times == 1
            digits = digits[: -len(written)] + written if fills else digits + written * times
            open_zeros = int(word in _TENS)
            times = 1
        elif word != "and":
            open_zeros = 0
    return digits


def _han_number(spoken: str) -> int:
    tens, ten, units = spoken.translate(_HAN_DIGITS).rpartition("十")
    return (10 * int(tens or 1) if ten else 0) + int(units or 0)
