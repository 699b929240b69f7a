"""Chooses the sentences for the name model. It is slow, so it reads only those with a word that nothing explains."""

import functools
import re
from itertools import pairwise
from typing import NamedTuple

from samplers.deidentify.chat_names import ALSO_GRAMMAR, is_introduced
from samplers.deidentify.explained import Word, is_everyday, is_explained, is_inside_a_sentence
from samplers.deidentify.model import NameModel
from samplers.deidentify.names import NEVER
from samplers.deidentify.words import (
    WORD,
    is_chiefly_a_name,
    is_listed_name,
    is_ordinary,
    is_popular_given_name,
)

Extent = tuple[int, int]

_SIGNATURE = r"[ ]+[A-Z]\w*(?:,?[ ][A-Z]\w*)?\.?[ \r]*$"
# The model judges a name by the words around it, so a signature stays with the sentence before it.
_SENTENCE_END = re.compile(
    rf"""\n
    | [!?](?=\s)(?!{_SIGNATURE})
    | \.(?<=[^\W\d_]{{3}}\.)(?=\s)(?!{_SIGNATURE})  # After fewer letters, it may be that of an initial or a title.
    | \.(?<=[\d.)]\.)(?<=.{{40}})(?=[ ]+[A-Z][^\n.!?]{{30}})  # After a figure, it parts only two long sentences.
    """,
    re.VERBOSE | re.MULTILINE,
)
_STRETCH = re.compile(r".{1,600}(?!\S)|.{1,600}")  # The model reads a longer sentence in parts.
# This matches a generated token, such as a call's id.
_TOKEN = re.compile(r"(?:[a-z]{2,8}_)?(?=.{0,60}(?:\d[A-Za-z]|[A-Z]{3}))[A-Za-z0-9]{20,64}")


class Sentence(NamedTuple):
    words: list[Word]
    suspects: list[Word]  # These words may be names.
    is_prose: bool


def in_doubt(text: str, covered: bytearray, model: NameModel) -> list[Extent]:
    """Returns the sentences that have a word which may be a name and is not covered yet."""
    if _TOKEN.fullmatch(text):
        return []
    harmless = _harmless_words(model)
    extents = (extent for extent in _sentences(text) if not harmless.issuperset(WORD.findall(text, *extent)))
    return [extent for extent in extents if read_sentence(text, extent, covered, model).suspects]


def _sentences(text: str) -> list[Extent]:
    edges = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    return [part.span() for extent in pairwise(edges) for part in _STRETCH.finditer(text, *extent)]


def read_sentence(text: str, span: Extent, covered: bytearray, model: NameModel) -> Sentence:
    words = list(WORD.finditer(text, *span))
    spelt = [word[0] for word in words]
    # A list of products is all capitals and no grammar, and there the model takes a Desk Lamp for a person.
    lower_case_words = sum(map(str.islower, spelt))
    is_prose = len(words) > 1 and 2 * lower_case_words >= len(words) and text.find("**", *span) < 0
    suspects = []
    is_in_lower_case = is_prose and lower_case_words >= len(words) - spelt.count("I") and spelt[0].islower()
    harmless = _harmless_words(model)
    for word, spelling in zip(words, spelt, strict=True):
        if spelling in harmless or covered[word.start()]:
            continue
        if _is_suspect(word, is_prose, model) or (is_in_lower_case and _is_a_short_or_plain_name(word, model)):
            suspects.append(word)
    return Sentence(words, suspects, is_prose)


def worth_a_reading(words: list[Word], model: NameModel) -> list[Word]:
    """Leaves out a harmless word unless its neighbour is not one, since "van" may then be a part of a name."""
    harmless = _harmless_words(model)
    spelt = [word[0] for word in words]
    return [word for at, word in enumerate(words) if not harmless.issuperset(spelt[max(0, at - 1) : at + 2])]


def may_be_a_word(match: Word) -> bool:
    """Says whether a capitalised word is settled if the session also has it in lower case."""
    word = match[0]
    return word.istitle() and is_ordinary(word) and not is_listed_name(word) and not is_introduced(match)


@functools.cache
def _harmless_words(model: NameModel) -> frozenset[str]:
    """Returns the words that are no suspects in any sentence, which most words are."""
    everyday = [
        word for word in model.words if word.islower() and is_ordinary(word) and not is_popular_given_name(word)
    ]
    return frozenset([*everyday, *NEVER, *map(str.title, NEVER)])


def _is_suspect(match: Word, is_prose: bool, model: NameModel) -> bool:
    word = match[0]
    if len(word) < 2 or word.lower() in NEVER:
        return False
    if word.islower():
        may_be_a_name = is_prose and _may_be_a_name_in_lower_case(word, model)
    elif word.isupper():
        may_be_a_name = _may_be_a_name_in_capitals(word, is_prose, model)
    elif not is_ordinary(word) or is_popular_given_name(word):
        may_be_a_name = True
    else:
        is_unusual = is_listed_name(word) or not model.knows(word.lower()) or is_inside_a_sentence(match)
        may_be_a_name = is_prose and is_unusual
    return may_be_a_name and not is_explained(match, model)


def _may_be_a_name_in_lower_case(word: str, model: NameModel) -> bool:
    if is_chiefly_a_name(word):
        return True
    if len(word) < 4 or is_everyday(word, model):
        return False
    is_mostly_capitalised = model.knows(word.title()) and not model.knows(word)
    return is_listed_name(word) or is_mostly_capitalised or not is_ordinary(word)


def _is_a_short_or_plain_name(match: Word, model: NameModel) -> bool:
    """From someone who types no capitals, even "jon" or "amber" may be a name."""
    word = match[0]
    if len(word) < 3 or word in ALSO_GRAMMAR or is_explained(match, model):
        return False
    return is_popular_given_name(word) or (is_listed_name(word) and not is_everyday(word, model))


def _may_be_a_name_in_capitals(word: str, is_prose: bool, model: NameModel) -> bool:
    """Such a word is mostly a code."""
    if len(word) < 4:
        return False
    if is_chiefly_a_name(word.lower()):
        return True
    return is_listed_name(word) and not is_everyday(word, model) and (is_prose or not is_ordinary(word))
