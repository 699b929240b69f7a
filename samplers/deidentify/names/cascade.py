"""The cascade that decides whether a word begins a person's name.

A candidate is a name if any step says so: the cues around it, the name lists, or the NER model's prediction. The masker
runs the cascade on every text without predictions, and again, with them, on the few sentences that `suspects` selects.
Names in fixed formats, such as user ids and airline records, need no context and are found by their own patterns.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from samplers.deidentify.model import NameModel, Prediction
from samplers.deidentify.names import cues
from samplers.deidentify.names.suspects import Sentence, is_everyday, read_sentence, words_to_predict
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan, Extent
from samplers.deidentify.words import (
    WORD,
    Word,
    is_chiefly_a_name,
    is_family_name,
    is_given_name,
    is_listed_name,
    is_ordinary,
    is_popular_given_name,
    plain_words,
)

_MAX_WORDS = 5
_RULED_OUT = 0.01  # Under this probability of PER, the model is seldom wrong that a word is no name.
_NO_ENTITY = Prediction("O", 0.0)
_INITIALS_AND_PARTICLES = re.compile(
    r"(?<![\w.'/-])(?:[B-HJ-Z]\.? |[A-Z] ?\. ?|(?i:[a-z]j) |[b-hj-mp-tvz] |[a-z]\. ){0,3}"
    rf"(?:(?i:{cues.PARTICLE})|o'){{0,2}}$"
)
_WORD_BEFORE = re.compile(r"(?<![\w'./-])([^\W\d_]{3,20}) $")
_CAPITAL_AFTER = re.compile(" (?:& )?[A-Z]")
_CAPITAL_BEFORE = re.compile(r"[A-Z]\w+ (?:& )?$")
# Airlines write a passenger as FAMILY/GIVEN, after a number or before a title.
_AIRLINE = re.compile(
    r"(?:(?<=\d\.)|(?<=\d\. )|(?<=NM1)|(?<=PAX )|(?<=PAX: ))[A-Z'-]{2,30}/[A-Z]{2,30}\b"
    r"|\b[A-Z'-]{2,30}/[A-Z]{2,30}(?: [A-Z]{1,30})??(?= ?(?:MRS?|MS|MISS|MSTR|DR)\b)"
)
_FAMILY_THEN_GIVEN = re.compile(r"\b(?P<family>[A-Z]{3,30})(?:[*^]|, ?)(?P<given>[A-Z]{3,30})\b(?:\^[A-Z]\b)?")
_WITH_INITIALS = re.compile(
    r"(?<![\w.'&/-])(?:(?P<dot>(?:[A-Z]\. ?){2,3})|(?:[B-HJ-Z]\.? ){1,2})(?P<family>[A-Z][A-Za-z]{2,30})\b"
    r"(?:-[A-Z][a-z]{2,30}\b)?"
)
_IN_RECORDS = Prefilter(_AIRLINE, _FAMILY_THEN_GIVEN, _WITH_INITIALS)
_IDENTIFIER = Prefilter(re.compile(r"(?<![A-Za-z0-9])([a-z]{2,20})[._]([a-z]{2,20})(?=[._-]?\d)", re.I | re.ASCII))


class _ModelOutput(NamedTuple):
    model: NameModel
    sentence: Sentence
    predictions: list[Prediction]  # One for each word of the sentence.


def find_names(text: str, question: str, has_model: bool) -> Iterator[EntitySpan]:
    """Yield a span for each word of each name that is found without the model. Spans may overlap.

    `question` is the message that the text answers. `has_model` leaves words that may be cities to `find_with_model`.
    """
    words = list(WORD.finditer(text))
    is_answer = len(words) <= 6 and cues.ASKS_NAME.search(question) is not None
    yield from _cascade(text, words, cues.announced_offsets(text), is_answer, has_model)
    for match in _IN_RECORDS.finditer(text):
        if _is_a_recorded_name(match):
            yield from word_spans(text, *match.span())


def find_with_model(
    text: str, extent: Extent, covered: bytearray, model: NameModel, is_settled: Callable[[Word], bool]
) -> Iterator[EntitySpan]:
    """Yield the names that the NER model helps to find in the sentence at `extent`.

    The model is skipped if `is_settled` is true of every suspect, that is, every unmasked word that may be a name.
    """
    sentence = read_sentence(text, extent, covered, model)
    if all(map(is_settled, sentence.suspects)):
        return
    offsets = [word.start() - extent[0] for word in words_to_predict(sentence.words, model)]
    by_offset = model.predict(_truecased(text, extent, sentence.suspects), offsets)
    predictions = [by_offset.get(word.start() - extent[0], _NO_ENTITY) for word in sentence.words]
    output = _ModelOutput(model, sentence, predictions)
    yield from _cascade(text, sentence.words, announced=set(), is_answer=False, has_model=True, output=output)


def _cascade(
    text: str,
    words: list[Word],
    announced: set[int],
    is_answer: bool,
    has_model: bool,
    output: _ModelOutput | None = None,
) -> Iterator[EntitySpan]:
    plain = plain_words()
    end_of_last = 0
    for index, word in enumerate(words):
        is_announced = word.start() in announced
        is_predicted = output is not None and _model_says_name(output, index)
        is_expected = is_announced or is_answer or is_predicted
        if not is_expected and (word[0].lower() in plain or index < end_of_last):
            continue
        if word[0].lower() in cues.STOP_WORDS or cues.is_label(word[0]):
            continue
        end = _name_end(words, index)
        name = words[index:end]
        if is_predicted:
            name = words[_name_start(words, index) : end]
        elif _is_in_a_code(name) or not (
            _cues_say_name(name, is_announced, is_answer) or _lists_say_name(name, has_model)
        ):
            continue
        end_of_last = end
        if not cues.names_a_thing(text, name[0].start(), name[-1].end()):
            yield from leading_parts(text, name[0].start())
            yield from (EntitySpan(*part.span(), "NAME") for part in name)


def _is_in_a_code(name: list[Word]) -> bool:
    text = name[0].string
    return text.endswith(("_", "/"), 0, name[0].start()) or text[name[-1].end() : name[-1].end() + 1].isdigit()


def _is_a_product(name: list[Word]) -> bool:
    """Return whether a brand that is also a given name is not followed by a surname, as in "claude-sonnet"."""
    return cues.is_brand(name[0][0]) and not (len(name) > 1 and _is_only_a_name(name[-1][0]))


def _cues_say_name(name: list[Word], is_announced: bool, is_answer: bool) -> bool:
    """Return whether the words around a candidate show it to be a name. A weaker cue needs more from the name lists."""
    first = name[0][0]
    if first in plain_words():
        is_titled = is_family_name(first) and cues.follows_a_title(name[0])
        return is_titled or cues.is_given_as_a_surname(name[0])
    if is_announced:
        return True
    if len(first) < 2:
        return False
    if is_answer and (not is_ordinary(first) or (is_listed_name(first) and first.istitle())):
        return True
    if first.islower():
        return cues.is_given_as_a_surname(name[0]) or _is_cued_in_lower_case(name)
    is_plausible = _is_only_a_name(first) or (is_given_name(first) and first.istitle())
    return is_plausible and cues.is_introduced(name[0])


def _is_cued_in_lower_case(name: list[Word]) -> bool:
    """Return whether the context shows that a lower-case word such as "mark" is a name."""
    first = name[0][0]
    is_modal = first in ("will", "may") and cues.precedes(cues.AFTER_A_MODAL, name[0])
    if is_modal or cues.is_chat_word(first) or cues.is_role(first) or _is_a_product(name):
        return False
    is_popular = is_popular_given_name(first)
    is_likely = is_popular or (is_given_name(first) and not is_ordinary(first))
    is_unambiguous = is_likely and first not in cues.AMBIGUOUS_GIVEN_NAMES
    ends_here = cues.precedes(cues.END_OF_NAME, name[-1])
    if cues.is_introduced(name[0]):
        if is_popular and cues.follows(cues.I_AM, name[0]):
            return True
        if is_unambiguous or _is_only_a_name(first) or (is_given_name(first) and len(name) > 1):
            return True
        return ends_here and (
            is_given_name(first) or len(name) > 1 or (len(first) > 2 and cues.may_be_a_surname(first))
        )
    if is_likely and cues.precedes(cues.PERSONAL_ACTION, name[-1]):
        return first not in ("will", "may") or len(name) == 1
    is_seldom_a_word = is_chiefly_a_name(first) or (is_likely and not is_ordinary(first) and len(first) > 3)
    return (is_seldom_a_word or (is_popular and len(name) > 1)) and cues.follows(cues.PREPOSITION, name[0])


def _lists_say_name(name: list[Word], has_model: bool) -> bool:
    """Return whether the name lists alone show a candidate to be a name, with no cue from the words around it."""
    first = name[0][0]
    if not is_given_name(first) or len(first) < 2 or _is_a_product(name):
        return False
    if len(name) > 1:
        return not is_ordinary(first) or _is_a_full_name(first, name[-1][0])
    may_be_a_city = first.istitle() or name[0].string.endswith((" to ", " from ", " at ", " in "), 0, name[0].start())
    if is_ordinary(first) or len(first) < 4 or (has_model and may_be_a_city):
        return False
    return not cues.precedes(cues.BEFORE_A_STATE, name[0])


def _is_a_full_name(first: str, last: str) -> bool:
    """Return whether a given name that is also a dictionary word begins a full name.

    Some locale has nearly any word as a given name, and "said Gladys" and "son Marcin" must not count.
    """
    if first in ("will", "may") or cues.is_role(first.lower()):
        return False
    if not first.islower():
        return _is_only_a_name(last)
    if is_popular_given_name(first) and first not in cues.AMBIGUOUS_GIVEN_NAMES:
        return last.islower()
    return last.islower() and _is_only_a_name(last) and (is_popular_given_name(first) or not is_given_name(last))


def _is_only_a_name(word: str) -> bool:
    return not is_ordinary(word) and is_listed_name(word)


def _model_says_name(output: _ModelOutput, index: int) -> bool:
    """Return whether to take a word for a name, given the model's prediction. Listed names need a lower probability."""
    model, sentence, predictions = output
    word = sentence.words[index]
    spelling = word[0]
    prediction = predictions[index]
    is_candidate = spelling[0].isupper() or prediction.person > 0.6 or word in sentence.suspects
    if not is_candidate or _is_something_else(word):
        return False
    if spelling.islower():
        threshold = 0.3 if is_listed_name(spelling) and not is_everyday(spelling, model) else 0.7
        return prediction.person > threshold and not cues.is_role(spelling)
    if (spelling.isupper() and len(spelling) < 4 and prediction.person < 0.5) or cues.is_brand(spelling):
        return False
    if _is_a_rare_pair(sentence.words[index : index + 2], model):
        return True
    if prediction.label == "PER":
        return _confirms_person(word, prediction, sentence.is_prose, _is_in_a_full_name(output, index), model)
    return _is_a_missed_person(word, prediction, sentence.is_prose, model)


def _is_something_else(word: Word) -> bool:
    if len(word[0]) < 2 or cues.is_chat_word(word[0]) or cues.is_in_a_compound(word):
        return True
    if cues.precedes(cues.AMONG_BOOKING_CODES, word) and not is_listed_name(word[0]):
        return True
    return cues.precedes(cues.REST_OF_A_CODE, word) or cues.precedes(cues.BEFORE_A_STATE, word)


def _is_a_rare_pair(pair: list[Word], model: NameModel) -> bool:
    """Return whether two words are adjacent, capitalised and unknown. The model often mislabels such a person ORG."""
    if len(pair) < 2 or pair[0].end() + 1 != pair[1].start():
        return False
    spelt = [word[0] for word in pair]
    return all(word.istitle() and len(word) > 3 and not is_ordinary(word) and not model.knows(word) for word in spelt)


def _is_in_a_full_name(output: _ModelOutput, index: int) -> bool:
    """Return whether a word and its neighbours that are labelled PER read as a full name."""
    words = output.sentence.words
    beside = range(max(0, index - 1), min(len(words), index + 2))
    labelled = [words[place][0] for place in beside if output.predictions[place].label == "PER"]
    is_likely = len(labelled) > 1 and any(map(is_listed_name, labelled)) and output.predictions[index].person > 0.75
    return is_likely or not all(map(is_ordinary, labelled))


def _confirms_person(word: Word, prediction: Prediction, is_prose: bool, in_full_name: bool, model: NameModel) -> bool:
    """Return whether to accept a PER label, which the model also gives to capitalised dictionary words."""
    spelling = word[0]
    is_only_a_word = is_everyday(spelling, model) and not is_listed_name(spelling)
    if is_only_a_word and not cues.is_mid_sentence(word):
        return (in_full_name and cues.follows(_CAPITAL_BEFORE, word)) or (is_prose and prediction.person > 0.9)
    if not is_ordinary(spelling) or in_full_name or is_popular_given_name(spelling):
        return True
    return is_prose and (not is_only_a_word or prediction.person > 0.6)


def _is_a_missed_person(word: Word, prediction: Prediction, is_prose: bool, model: NameModel) -> bool:
    """Return whether to overrule a label other than PER, as the model often takes a bare name for a company."""
    spelling = word[0]
    label, person = prediction
    if is_everyday(spelling, model) and is_prose and is_popular_given_name(spelling) and _stands_alone(word):
        return person > 0.03
    if is_everyday(spelling, model) or len(spelling) < 3:
        return is_prose and person > 0.25 and (is_listed_name(spelling) or cues.is_mid_sentence(word))
    if label != "LOC" and is_given_name(spelling) and (person >= _RULED_OUT or _is_no_company(word, model)):
        return True
    if is_ordinary(spelling):
        return is_prose and person > 0.15
    is_rare = label != "O" and not model.knows(spelling) and spelling.istitle() and person >= _RULED_OUT
    if is_rare and cues.precedes(cues.PREDICATE, word):
        return True
    is_mentioned = is_prose and cues.is_mid_sentence(word) and _stands_alone(word) and label != "LOC"
    return (is_rare and is_mentioned) or person > (0.03 if is_prose else 0.2)


def _is_no_company(given_name: Word, model: NameModel) -> bool:
    """Return whether a given name is unlikely to be a company's, by how common it is and by the capitals around it."""
    if is_ordinary(given_name[0]):
        return is_popular_given_name(given_name[0]) and _stands_alone(given_name)
    return not model.knows(given_name[0]) or _stands_alone(given_name)


def _stands_alone(word: Word) -> bool:
    return not cues.precedes(_CAPITAL_AFTER, word) and not cues.follows(_CAPITAL_BEFORE, word)


def _truecased(text: str, extent: Extent, suspects: list[Word]) -> str:
    """Return the sentence with its possible names in title case, since the model relies on capitals."""
    start, end = extent
    shown = list(text[start:end])
    for word in suspects:
        if len(word[0].title()) == len(word[0]) and (word[0].islower() or word[0].isupper()):
            shown[word.start() - start : word.end() - start] = word[0].title()
    return "".join(shown)


def _name_start(words: list[Word], index: int) -> int:
    """Return the index of a name's first word, taking in an unknown word of the same case just before `index`."""
    if index == 0 or words[index - 1].end() + 1 != words[index].start():
        return index
    before = words[index - 1][0]
    if before.lower() in cues.STOP_WORDS or cues.is_label(before):
        return index
    if before.istitle():
        belongs = not is_ordinary(before) or (len(before) < 3 and is_popular_given_name(before))
    else:
        belongs = before.islower() and words[index][0].islower() and len(before) > 4 and not is_ordinary(before)
    return index - 1 if belongs else index


def _name_end(words: list[Word], index: int) -> int:
    """Return the index after the last word of the name that starts at `index`."""
    end = index + 1
    while end < min(len(words), index + _MAX_WORDS) and _are_joined(words[end - 1], words[end]):
        has_next = end + 1 < len(words) and _are_joined(words[end], words[end + 1])
        if not _continues_name(words[index:end], words[end], words[end + 1][0] if has_next else ""):
            break
        end += 1
    return end


def _are_joined(previous: Word, word: Word) -> bool:
    gap = word.string[previous.end() : word.start()]
    return gap in (" ", "-") or (gap == ". " and len(previous[0]) == 1) or (gap == "'" and previous[0] == "o")


def _continues_name(name: list[Word], word: Word, following: str) -> bool:
    """Return whether a word belongs to the name before it. `following` is the word joined to it, if any."""
    spelling = word[0]
    is_second = len(name) == 1
    if is_second and spelling in cues.SHORT_SURNAMES and name[0][0].islower():
        return True
    if spelling in cues.PARTICLES or (len(spelling) == 1 and spelling not in "anu"):
        leads_on = following in cues.PARTICLES or (len(following) > 1 and not is_ordinary(following))
        return leads_on or (spelling.isupper() and spelling != "I")
    if spelling.lower() in cues.STOP_WORDS or cues.is_chat_word(spelling) or cues.is_label(spelling):
        return False
    if cues.precedes(cues.REST_OF_A_CODE, word):
        return False
    is_hyphenated = word.string[word.start() - 1] == "-"
    if is_hyphenated and spelling.istitle() and len(name[-1][0]) > 1:
        return True
    if is_hyphenated and spelling.islower() and name[0][0][0].isupper():  # As in Min-jun.
        return len(spelling) <= 5 and not (is_ordinary(spelling) and len(spelling) > 3)
    if spelling[0].isupper():
        return not is_ordinary(spelling) or is_listed_name(spelling)
    if not name[0][0].islower() or spelling in cues.AMBIGUOUS_FAMILY_NAMES:
        return False
    if not is_ordinary(spelling):
        return True
    if is_family_name(spelling):
        return is_second or cues.precedes(cues.END_OF_NAME, word)
    # In "my name is declan furlong, ..." the word that ends the clause is the surname, though no list has it.
    is_announced = is_second and cues.follows(cues.NAME_IS, name[0])
    return is_announced and cues.may_be_a_surname(spelling) and cues.precedes(cues.END_OF_CLAUSE, word)


def word_spans(text: str, start: int, end: int) -> Iterator[EntitySpan]:
    return (EntitySpan(*word.span(), "NAME") for word in WORD.finditer(text, start, end))


def leading_parts(text: str, start: int) -> Iterator[EntitySpan]:
    """Yield the initials, the particles or the given name just before the name that begins at `start`."""
    window = max(0, start - 24)
    if (leading := _INITIALS_AND_PARTICLES.search(text, window, start)) and leading[0]:
        yield from word_spans(text, *leading.span())
    elif (before := _WORD_BEFORE.search(text, window, start)) and _is_its_given_name(before[1], text[start]):
        yield EntitySpan(*before.span(1), "NAME")


def _is_its_given_name(word: str, next_letter: str) -> bool:
    if word[0].isupper() != next_letter.isupper() or word.lower() in cues.STOP_WORDS or cues.is_label(word):
        return False
    return is_given_name(word) and (not is_ordinary(word) or is_chiefly_a_name(word.lower()))


def find_in_identifiers(text: str) -> Iterator[EntitySpan]:
    """Yield the names inside user ids such as given_family_1234."""
    for match in _IDENTIFIER.finditer(text):
        given = match[1]
        family = match[2]
        are_words = cues.is_brand(given) or (is_ordinary(given) and is_ordinary(family))
        if is_given_name(given) and is_family_name(family) and not are_words:
            yield from (EntitySpan(*match.span(group), "NAME") for group in (1, 2))


def _is_a_recorded_name(match: re.Match[str]) -> bool:
    if match.re is _FAMILY_THEN_GIVEN:
        return is_given_name(match["given"]) and _is_only_a_name(match["family"])
    if match.re is _WITH_INITIALS:
        is_listed = is_family_name(match["family"]) and bool(match["dot"] or not is_ordinary(match["family"]))
        return is_listed and not cues.names_a_thing(match.string, *match.span())
    return True
