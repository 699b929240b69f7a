"""Prefilter for the NER model, which is too slow to run on every sentence.

A suspect is a word that may be a name, that no rule has masked, and that neither its spelling nor its context rules
out. Only sentences with a suspect go to the model.
"""

import functools
import re
from itertools import pairwise
from typing import NamedTuple

from samplers.deidentify.model import NameModel
from samplers.deidentify.names import cues
from samplers.deidentify.spans import Extent
from samplers.deidentify.words import (
    WORD,
    Word,
    is_chiefly_a_name,
    is_family_name,
    is_listed_name,
    is_ordinary,
    is_popular_given_name,
    plain_words,
)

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
_CHUNK = re.compile(r".{1,600}(?!\S)|.{1,600}")  # The model reads a longer sentence in parts.
# A generated id, such as a tool call's.
_GENERATED_ID = re.compile(r"(?:[a-z]{2,8}_)?(?=.{0,60}(?:\d[A-Za-z]|[A-Z]{3}))[A-Za-z0-9]{20,64}")
_JOINED = re.compile(r"[\d_/@]|\.\w|'t")  # What follows a word that is part of an identifier.
_METHOD = re.compile(r"[\w)]\.\w+\(")
_FIGURE = re.compile(r"[ *]*(?:[$€£¥]|\.{3})")  # Dots are a figure that `structures.blanked` has hidden.
_AFTER_AN_ARTICLE = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Yy]our|[Oo]ur) +$")
_AFTER_IN = re.compile(r"\bin +$")
_GOES_ON = re.compile(r" +[a-z]")
_INTERJECTION = re.compile(r"(?:Ah|Oh|Uh|Um|Nah|Yeah|Huh|Aw|Whoa|Alright),")
_INFLECTED = re.compile(r"(?:ly|ing|ed|s|ion|ment|able)$")
# Common first words of sentences. Some are on the name lists, which cover the whole world.
_OPENERS = """each every she they their these those this that among via upon about after before during since until
    within without both either neither some many most such then when where while which what however furthermore
    moreover therefore otherwise meanwhile nevertheless nonetheless besides hence thus"""
_OPENING_WORDS = frozenset(_OPENERS.title().split())


class Sentence(NamedTuple):
    words: list[Word]
    suspects: list[Word]  # Words that may be names.
    is_prose: bool


def suspect_sentences(text: str, covered: bytearray, model: NameModel) -> list[Extent]:
    """Return the extents of the sentences that have a suspect outside the `covered` mask."""
    if _GENERATED_ID.fullmatch(text):
        return []
    safe = _safe_words(model)
    extents = (extent for extent in sentences(text) if not safe.issuperset(WORD.findall(text, *extent)))
    return [extent for extent in extents if read_sentence(text, extent, covered, model).suspects]


def sentences(text: str) -> list[Extent]:
    edges = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    return [part.span() for extent in pairwise(edges) for part in _CHUNK.finditer(text, *extent)]


def read_sentence(text: str, extent: Extent, covered: bytearray, model: NameModel) -> Sentence:
    words = list(WORD.finditer(text, *extent))
    spelt = [word[0] for word in words]
    # A list of products is all capitals and no grammar, and there the model takes a Desk Lamp for a person.
    lower_case_words = sum(map(str.islower, spelt))
    is_prose = len(words) > 1 and 2 * lower_case_words >= len(words) and text.find("**", *extent) < 0
    suspects = []
    is_in_lower_case = is_prose and lower_case_words >= len(words) - spelt.count("I") and spelt[0].islower()
    safe = _safe_words(model)
    for word, spelling in zip(words, spelt, strict=True):
        if spelling in safe or covered[word.start()]:
            continue
        if _is_suspect(word, is_prose, model) or (is_in_lower_case and _is_a_short_or_plain_name(word, model)):
            suspects.append(word)
    return Sentence(words, suspects, is_prose)


def words_to_predict(words: list[Word], model: NameModel) -> list[Word]:
    """Return the words that need a prediction: each that may be a name, and its neighbours, such as a name's "van"."""
    safe = _safe_words(model)
    spelt = [word[0] for word in words]
    return [word for at, word in enumerate(words) if not safe.issuperset(spelt[max(0, at - 1) : at + 2])]


def may_be_a_word(match: Word) -> bool:
    """Return whether a capitalised word is probably just a dictionary word.

    The masker skips the model for such a word if the session also has it in lower case.
    """
    word = match[0]
    return word.istitle() and is_ordinary(word) and not is_listed_name(word) and not cues.is_introduced(match)


@functools.cache
def _safe_words(model: NameModel) -> frozenset[str]:
    """Return the common words that are never suspects, whatever their context."""
    everyday = [
        word for word in model.vocabulary if word.islower() and is_ordinary(word) and not is_popular_given_name(word)
    ]
    return frozenset([*everyday, *cues.STOP_WORDS, *map(str.title, cues.STOP_WORDS)])


def _is_suspect(match: Word, is_prose: bool, model: NameModel) -> bool:
    word = match[0]
    if len(word) < 2 or word.lower() in cues.STOP_WORDS:
        return False
    if word.islower():
        may_be_a_name = is_prose and _may_be_a_name_in_lower_case(word, model)
    elif word.isupper():
        may_be_a_name = _may_be_a_name_in_capitals(word, is_prose, model)
    elif not is_ordinary(word) or is_popular_given_name(word):
        may_be_a_name = True
    else:
        is_unusual = is_listed_name(word) or not model.knows(word.lower()) or cues.is_mid_sentence(match)
        may_be_a_name = is_prose and is_unusual
    return may_be_a_name and not _is_ruled_out(match, model)


def _may_be_a_name_in_lower_case(word: str, model: NameModel) -> bool:
    if is_chiefly_a_name(word):
        return True
    if len(word) < 4 or is_everyday(word, model):
        return False
    is_mostly_capitalised = model.knows(word.title()) and not model.knows(word)
    return is_listed_name(word) or is_mostly_capitalised or not is_ordinary(word)


def _is_a_short_or_plain_name(match: Word, model: NameModel) -> bool:
    """Return whether a word such as "jon" or "amber" may be a name, in a sentence typed without capitals."""
    word = match[0]
    if len(word) < 3 or word in cues.AMBIGUOUS_GIVEN_NAMES or _is_ruled_out(match, model):
        return False
    return is_popular_given_name(word) or (is_listed_name(word) and not is_everyday(word, model))


def _may_be_a_name_in_capitals(word: str, is_prose: bool, model: NameModel) -> bool:
    """Return whether an upper-case word may be a name, though most are codes."""
    if len(word) < 4:
        return False
    if is_chiefly_a_name(word.lower()):
        return True
    return is_listed_name(word) and not is_everyday(word, model) and (is_prose or not is_ordinary(word))


def _is_ruled_out(match: Word, model: NameModel) -> bool:
    word = match[0]
    return (
        cues.is_chat_word(word)
        or cues.is_brand(word)
        or cues.is_label(word)
        or cues.is_in_a_compound(match)
        or cues.is_in_a_date(match.string, *match.span())
        or _is_in_code(match)
        or _is_a_caption(match, model)
        or _only_opens_a_sentence(match, model)
        or _is_a_common_noun(match, model)
        or _is_a_place(match, model)
    )


def is_everyday(word: str, model: NameModel) -> bool:
    return is_ordinary(word) and model.knows(word.lower())


def _is_in_code(match: Word) -> bool:
    """Return whether a word is a unit or part of an identifier, as in "20mAh", "page.goto(" and "kwargs="."""
    word = match[0]
    text = match.string
    if _JOINED.match(text, match.end()):
        return True
    if match.start() and text[match.start() - 1].isdigit() and not word.istitle() and len(word) < 4:
        return True
    is_called = _METHOD.match(text, max(0, match.start() - 2)) is not None
    return word[0].islower() and (is_called or text.startswith("=", match.end()))


def _is_a_caption(match: Word, model: NameModel) -> bool:
    """Return whether a word before a colon is a caption, as in "Price: $5", and not a speaker's name."""
    word = match[0]
    if not match.string.startswith(":", match.end()):
        return False
    is_plain = word.lower() in plain_words()
    if _FIGURE.match(match.string, match.end() + 1):
        return is_plain or (is_everyday(word, model) and not is_popular_given_name(word))
    return is_plain and not is_family_name(word)


def _only_opens_a_sentence(match: Word, model: NameModel) -> bool:
    """Return whether a word is capitalised only as a sentence's first, as in "Each item" and "Refunds take a week"."""
    word = match[0]
    text = match.string
    if cues.is_mid_sentence(match):
        return False
    goes_on = _GOES_ON.match(text, match.end()) is not None
    if word in _OPENING_WORDS:
        return goes_on or text.startswith(",", match.end())
    is_only_a_word = word.istitle() and is_ordinary(word) and not is_listed_name(word) and not model.knows(word)
    if is_only_a_word and _INFLECTED.search(word):
        return goes_on and not cues.PREDICATE.match(text, match.end())
    return _INTERJECTION.match(text, match.start()) is not None


def _is_a_common_noun(match: Word, model: NameModel) -> bool:
    """Return whether a word is a lower-case noun after an article, and unknown to the model as a proper name."""
    word = match[0]
    may_be_proper = model.knows(word.title()) or is_popular_given_name(word) or not is_ordinary(word)
    return word.islower() and not may_be_proper and cues.follows(_AFTER_AN_ARTICLE, match)


def _is_a_place(match: Word, model: NameModel) -> bool:
    """Return whether a well-known proper name precedes a state's code, or follows "in" and is on no name list."""
    word = match[0]
    if not word.istitle() or not model.knows(word) or is_popular_given_name(word):
        return False
    is_before_a_state = cues.BEFORE_A_STATE.match(match.string, match.end()) is not None
    return is_before_a_state or (cues.follows(_AFTER_IN, match) and not is_listed_name(word))
