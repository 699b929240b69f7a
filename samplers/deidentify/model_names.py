"""Finds the names that only the model can find, by weighing its reading of a word against what the lists say of it."""

import re
from collections.abc import Callable, Iterator

from samplers.deidentify.chat_names import is_kin, is_no_name
from samplers.deidentify.explained import (
    AS_A_PERSON,
    Word,
    is_a_brand,
    is_everyday,
    is_in_a_compound,
    is_inside_a_sentence,
)
from samplers.deidentify.model import NameModel, Reading
from samplers.deidentify.names import BEFORE_A_STATE, NEVER, REST_OF_A_CODE, extend, is_label, leading_parts
from samplers.deidentify.spans import EntitySpan
from samplers.deidentify.suspects import Extent, Sentence, read_sentence, worth_a_reading
from samplers.deidentify.things import names_a_thing
from samplers.deidentify.words import is_given_name, is_listed_name, is_ordinary, is_popular_given_name

_AMONG_CODES = re.compile(r"(?<=\b[A-Z]{6}), (?=[A-Z]{0,5}\d)[A-Z\d]{6}\b")  # Booking codes have six characters.
_CAPITAL_AFTER = re.compile(" (?:& )?[A-Z]")
_CAPITAL_BEFORE = re.compile(r"[A-Z]\w+ (?:& )?$")
_RULED_OUT = 0.01  # Under this probability, the model is seldom wrong that a word is no name.
_NOTHING = Reading("O", 0.0)


def find_by_model(
    text: str, span: Extent, covered: bytearray, model: NameModel, is_settled: Callable[[Word], bool]
) -> Iterator[EntitySpan]:
    """Yields the names that the model finds in one sentence. It is not run if every suspect is already settled."""
    sentence = read_sentence(text, span, covered, model)
    if all(map(is_settled, sentence.suspects)):
        return
    words = sentence.words
    starts = [word.start() - span[0] for word in worth_a_reading(words, model)]
    found = model.read(_with_capitals(text, span, sentence.suspects), starts)
    readings = [found.get(word.start() - span[0], _NOTHING) for word in words]
    for index in range(len(words)):
        if _is_name(sentence, readings, index, model):
            name = words[_name_start(words, index) : extend(text, words, index)]
            if not names_a_thing(text, name[0].start(), name[-1].end()):
                yield from leading_parts(text, name[0].start())
                yield from (EntitySpan(*part.span(), "NAME") for part in name)


def _with_capitals(text: str, span: Extent, suspects: list[Word]) -> str:
    """The model goes by capitals, which people leave out or hold down."""
    start, end = span
    shown = list(text[start:end])
    for word in suspects:
        if len(word[0].title()) == len(word[0]) and (word[0].islower() or word[0].isupper()):
            shown[word.start() - start : word.end() - start] = word[0].title()
    return "".join(shown)


def _is_name(sentence: Sentence, readings: list[Reading], index: int, model: NameModel) -> bool:
    match = sentence.words[index]
    word = match[0]
    reading = readings[index]
    is_candidate = word[0].isupper() or reading.person > 0.6 or match in sentence.suspects
    if not is_candidate or _is_something_else(match):
        return False
    if word.islower():
        needed = 0.3 if is_listed_name(word) and not is_everyday(word, model) else 0.7
        return reading.person > needed and not is_kin(word)
    if (word.isupper() and len(word) < 4 and reading.person < 0.5) or is_a_brand(word):
        return False
    if _begins_a_rare_pair(sentence.words[index : index + 2], model):
        return True
    if reading.label == "PER":
        has_partner = _has_partner(sentence.words, readings, index)
        return _is_rightly_a_person(match, reading, sentence.is_prose, has_partner, model)
    return _is_a_person_after_all(match, reading, sentence.is_prose, model)


def _is_something_else(match: Word) -> bool:
    word = match[0]
    if len(word) < 2 or word.lower() in NEVER or is_no_name(word) or is_label(word) or is_in_a_compound(match):
        return True
    if _AMONG_CODES.match(match.string, match.end()) and not is_listed_name(word):
        return True
    return any(pattern.match(match.string, match.end()) for pattern in (REST_OF_A_CODE, BEFORE_A_STATE))


def _begins_a_rare_pair(pair: list[Word], model: NameModel) -> bool:
    """The model takes two capitalised words that it has never seen for a firm or a place. Most are a person."""
    if len(pair) < 2 or pair[0].end() + 1 != pair[1].start():
        return False
    spelt = [word[0] for word in pair]
    return all(word.istitle() and len(word) > 3 and not is_ordinary(word) and not model.knows(word) for word in spelt)


def _has_partner(words: list[Word], readings: list[Reading], index: int) -> bool:
    """Says whether the word, with those beside it, reads as a person's full name."""
    beside = range(max(0, index - 1), min(len(words), index + 2))
    of_a_person = [words[place][0] for place in beside if readings[place].label == "PER"]
    are_all_likely = len(of_a_person) > 1 and any(map(is_listed_name, of_a_person)) and readings[index].person > 0.75
    return are_all_likely or not all(map(is_ordinary, of_a_person))


def _is_rightly_a_person(match: Word, reading: Reading, is_prose: bool, has_partner: bool, model: NameModel) -> bool:
    """The model also takes dictionary words for people, above all where a capital tells nothing."""
    word = match[0]
    is_only_a_word = is_everyday(word, model) and not is_listed_name(word)
    if is_only_a_word and not is_inside_a_sentence(match):
        return (has_partner and _follows_a_capital(match)) or (is_prose and reading.person > 0.9)
    if not is_ordinary(word) or has_partner or is_popular_given_name(word):
        return True
    return is_prose and (not is_only_a_word or reading.person > 0.6)


def _is_a_person_after_all(match: Word, reading: Reading, is_prose: bool, model: NameModel) -> bool:
    """The model often takes a bare name for a company or a product. Its second guess and the lists settle those."""
    word = match[0]
    if is_everyday(word, model) and is_prose and is_popular_given_name(word) and _stands_alone(match):
        return reading.person > 0.03
    if is_everyday(word, model) or len(word) < 3:
        return is_prose and reading.person > 0.25 and (is_listed_name(word) or is_inside_a_sentence(match))
    if reading.label != "LOC" and is_given_name(word) and (reading.person >= _RULED_OUT or _is_no_thing(match, model)):
        return True
    if is_ordinary(word):
        return is_prose and reading.person > 0.15
    is_rare = reading.label != "O" and not model.knows(word) and word.istitle() and reading.person >= _RULED_OUT
    if is_rare and AS_A_PERSON.match(match.string, match.end()):
        return True
    is_mentioned = is_prose and is_inside_a_sentence(match) and _stands_alone(match) and reading.label != "LOC"
    return (is_rare and is_mentioned) or reading.person > (0.03 if is_prose else 0.2)


def _is_no_thing(given_name: Word, model: NameModel) -> bool:
    """A name that is a word too, or a well-known one among other capitals, may well be a company's."""
    word = given_name[0]
    if is_ordinary(word):
        return is_popular_given_name(word) and _stands_alone(given_name)
    return not model.knows(word) or _stands_alone(given_name)


def _stands_alone(word: Word) -> bool:
    return not _CAPITAL_AFTER.match(word.string, word.end()) and not _follows_a_capital(word)


def _follows_a_capital(word: Word) -> bool:
    return bool(_CAPITAL_BEFORE.search(word.string, max(0, word.start() - 24), word.start()))


def _name_start(words: list[Word], index: int) -> int:
    """Returns the index of a name's first word. An unknown word just before a name, and in its case, is part of it."""
    if index == 0 or words[index - 1].end() + 1 != words[index].start():
        return index
    before = words[index - 1][0]
    if before.lower() in NEVER or is_label(before):
        return index
    if before.istitle():
        belongs = not is_ordinary(before) or (len(before) < 3 and is_popular_given_name(before))
    else:
        belongs = before.islower() and words[index][0].islower() and len(before) > 4 and not is_ordinary(before)
    return index - 1 if belongs else index
