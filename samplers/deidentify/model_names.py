"""Finds names that only the model can find.

It is slow, so it reads only sentences with a word that nothing else explains.
"""

import functools
import re
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from samplers.deidentify.chat_names import is_no_name
from samplers.deidentify.found import Found
from samplers.deidentify.model import NameModel, Reading
from samplers.deidentify.names import BEFORE_A_STATE, NEVER, extend, is_label, names_a_thing, with_initials
from samplers.deidentify.words import (
    WORD,
    is_chiefly_a_name,
    is_family_name,
    is_given_name,
    is_ordinary,
    is_popular_given_name,
    plain_words,
)

_SENTENCE = re.compile(
    r"[^\n]{1,600}?(?:(?<=[^\W\d_]{3})[.!?](?=\s)|[!?](?=\s)|$|(?=\n))|[^\n]{1,600}(?!\S)|[^\n]{1,600}"
)
# This matches a generated token, such as a call's id.
_TOKEN = re.compile(r"(?:[a-z]{2,8}_)?(?=.{0,60}(?:\d[A-Za-z]|[A-Z]{3}))[A-Za-z0-9]{20,64}")
_CAMEL_CASE = re.compile("[A-Z][a-z]{2,}[A-Z]")
_JOINED = re.compile(r"[\d_/@]|\.\w|'t|=[^\s>=]")  # It is a part of a code, or the name of an argument.
_AFTER_A_WORD = re.compile(r"[a-z],? $")
_AS_A_PERSON = re.compile(r" ?' ?s\b| (?:is|was|has|had|did|does|can|could|would|will|and|[a-z]{2,}(?:ed|s))\b| ?[,?!]")
_FIGURE = re.compile(r"[ *]*(?:[$€£¥]|\.{3})")  # The dots stand for a figure that has been blanked.
_CAPITAL_AFTER = re.compile(" [A-Z]")
_WAYS_TO_PAY = {"visa", "mastercard", "paypal", "amex", "maestro", "unionpay", "alipay", "klarna", "zelle", "venmo"}
Extent = tuple[int, int]
Word = re.Match[str]
_NOTHING = Reading("O", 0.0)


class _Sentence(NamedTuple):
    words: list[Word]
    suspects: list[Word]  # These words may be names.
    is_prose: bool


def in_doubt(text: str, covered: bytearray, model: NameModel) -> list[Extent]:
    """Returns the sentences that have a word which may be a name and is not covered yet."""
    if _TOKEN.fullmatch(text):
        return []
    extents = [match.span() for match in _SENTENCE.finditer(text)]
    return [extent for extent in extents if _read_sentence(text, extent, covered, model).suspects]


def _read_sentence(text: str, span: Extent, covered: bytearray, model: NameModel) -> _Sentence:
    words = list(WORD.finditer(text, *span))
    spelt = [word[0] for word in words]
    # A list of products is all capitals and no grammar, and there the model takes a Desk Lamp for a person.
    lower_case_words = sum(map(str.islower, spelt))
    is_prose = len(words) > 1 and 2 * lower_case_words >= len(words) and text.find("**", *span) < 0
    suspects = []
    harmless = _harmless_words(model)
    for word, spelling in zip(words, spelt, strict=True):
        if spelling not in harmless and not covered[word.start()] and _is_suspect(word, is_prose, model):
            suspects.append(word)
    return _Sentence(words, suspects, is_prose)


@functools.cache
def _harmless_words(model: NameModel) -> frozenset[str]:
    """Returns the words that are no suspects in any sentence, which most words are."""
    everyday = [word for word in model.words if word.islower() and is_ordinary(word) and not is_chiefly_a_name(word)]
    return frozenset([*everyday, *NEVER, *map(str.title, NEVER)])


def find_by_model(
    text: str, span: Extent, covered: bytearray, model: NameModel, is_known: Callable[[str], bool]
) -> Iterator[Found]:
    """Yields the names that the model finds in one sentence. It is not run if every suspect is already known."""
    words, suspects, is_prose = _read_sentence(text, span, covered, model)
    if all(is_known(word[0]) for word in suspects):
        return
    # The model goes by capitals, which people leave out or hold down.
    start = span[0]
    shown = list(text[span[0] : span[1]])
    for word in suspects:
        if len(word[0].title()) == len(word[0]) and (word[0].islower() or word[0].isupper()):
            shown[word.start() - start : word.end() - start] = word[0].title()
    found = model.read("".join(shown))
    readings = [found.get(word.start() - start, _NOTHING) for word in words]
    for index, word in enumerate(words):
        beside = range(max(0, index - 1), min(len(words), index + 2))
        has_partner = any(readings[n].label == "PER" and not is_ordinary(words[n][0]) for n in beside)
        is_candidate = word[0][0].isupper() or word in suspects or readings[index].person > 0.6
        if is_candidate and not is_label(word[0]) and _is_name(word, readings[index], is_prose, has_partner, model):
            name = words[_name_start(words, index) : extend(text, words, index)]
            if not names_a_thing(text, name[0].start(), name[-1].end()):
                yield from with_initials(text, name[0].start())
                yield from (Found(*part.span(), "NAME") for part in name)


def is_a_word_here(word: str, written: Container[str]) -> bool:
    """Says whether a capitalised word is nobody's listed name, and is among those `written` in lower case nearby."""
    return word.lower() in written and is_ordinary(word) and not is_given_name(word) and not is_family_name(word)


def _is_a_brand(word: str) -> bool:
    return word.lower() in _WAYS_TO_PAY or bool(_CAMEL_CASE.match(word) and not word.startswith("Mac"))


def _is_everyday(word: str, model: NameModel) -> bool:
    return is_ordinary(word) and model.knows(word.lower())


def _is_inside_a_sentence(word: Word) -> bool:
    return bool(_AFTER_A_WORD.search(word.string, max(0, word.start() - 3), word.start()))


def _is_used_as_a_word(match: re.Match[str]) -> bool:
    """Says whether it is a unit or a caption, as in "20mAh" and "Reason:"."""
    word = match[0]
    text = match.string
    if match.start() and text[match.start() - 1].isdigit() and not word.istitle() and len(word) < 4:
        return True
    if not text.startswith(":", match.end()) or word.lower() not in plain_words():
        return False
    return not is_family_name(word) or bool(_FIGURE.match(text, match.end() + 1))


def _is_suspect(match: re.Match[str], is_prose: bool, model: NameModel) -> bool:
    word = match[0]
    text = match.string
    if (
        len(word) < 2
        or word.lower() in NEVER
        or is_no_name(word)
        or _JOINED.match(text, match.end())
        or _is_a_brand(word)
    ):
        return False
    if is_label(word) or _is_used_as_a_word(match):
        return False
    listed = is_given_name(word) or is_family_name(word)
    if word.islower() or word.isupper():  # A word in capitals is mostly a code.
        if word.islower() and is_chiefly_a_name(word):
            return is_prose
        if len(word) < 4 or _is_everyday(word, model) or not (is_prose or word.isupper()):
            return False
        if listed:
            return is_prose or not is_ordinary(word)
        is_mostly_capitalised = model.knows(word.title()) and not model.knows(word.lower())
        return is_prose and word.islower() and (is_mostly_capitalised or not is_ordinary(word))
    return (
        not is_ordinary(word)
        or is_popular_given_name(word)
        or (listed and is_prose)
        or (is_prose and (not model.knows(word.lower()) or _is_inside_a_sentence(match)))
    )


def _is_name(match: re.Match[str], reading: Reading, is_prose: bool, has_partner: bool, model: NameModel) -> bool:
    word = match[0]
    if word.lower() in NEVER or is_no_name(word) or len(word) < 2 or BEFORE_A_STATE.match(match.string, match.end()):
        return False
    listed = is_given_name(word) or is_family_name(word)
    everyday = _is_everyday(word, model)
    if word.islower():
        return reading.person > (0.3 if listed and not everyday else 0.7)
    if (word.isupper() and len(word) < 4 and reading.person < 0.5) or _is_a_brand(word):
        return False
    if reading.label == "PER":
        return (
            not is_ordinary(word)
            or has_partner
            or is_popular_given_name(word)
            or (is_prose and (listed or not everyday or reading.person > 0.6))
        )
    # It often takes a bare name for a company or a product; its second guess and the name lists settle those.
    if everyday or len(word) < 3:
        return is_prose and reading.person > 0.25 and (listed or _is_inside_a_sentence(match))
    if reading.label != "LOC" and is_given_name(word):
        return True
    is_rare = reading.label != "O" and not model.knows(word) and word.istitle()
    is_treated_as_a_person = is_rare and bool(_AS_A_PERSON.match(match.string, match.end()))
    stands_alone = not _CAPITAL_AFTER.match(match.string, match.end()) and _is_inside_a_sentence(match)
    is_treated_as_a_person |= is_rare and is_prose and stands_alone and reading.label != "LOC"
    if is_ordinary(word):
        return is_prose and reading.person > 0.15
    return is_treated_as_a_person or reading.person > (0.03 if is_prose else 0.2)


def _name_start(words: list[Word], index: int) -> int:
    """Returns the index of a name's first word. An unknown capitalised word just before a name is part of it."""
    if index == 0:
        return index
    before = words[index - 1]
    is_adjacent = before.end() + 1 == words[index].start()
    if (
        is_adjacent
        and before[0].istitle()
        and before[0].lower() not in NEVER
        and not is_ordinary(before[0])
        and not is_label(before[0])
    ):
        return index - 1
    return index
