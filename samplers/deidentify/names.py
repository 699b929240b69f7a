"""Finds people's names in alphabetic scripts: by the words before them, and by name lists."""

import re
from collections.abc import Iterator

from samplers.deidentify.chat_names import is_kin, is_no_name
from samplers.deidentify.labels import type_of_label
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan
from samplers.deidentify.things import names_a_thing
from samplers.deidentify.words import (
    WORD,
    is_chiefly_a_name,
    is_family_name,
    is_given_name,
    is_listed_name,
    is_ordinary,
    is_popular_given_name,
    plain_words,
)

_SURE_CUE = Prefilter(
    re.compile(
        r"(?:\b(?:my|her|his|first|last|full|maiden|given|family|middle|legal|customer|passenger)(?:'s)? ?name(?: is"
        r"| was|'s|:)|\b(?:first|last|full) name\?"
        r"|\b(?:first|last|family|given|sur) ?names?(?= (?-i:[A-Z]{3}))"
        r"|\bsurname(?: is|:)|\b(?:mr|mrs|ms|miss|mx|dr|prof)\.?|\bunder the name(?: of)?)[\s*\"']{1,4}",
        re.IGNORECASE,
    )
)
_LIKELY_CUE = re.compile(
    r"(?:\b(?:i am|i'm|im|this is|it's|named|called:?|calls? me|name(?: is|'s)?|dear|hi|hello|hey|thanks|thank you"
    r"|regards|sincerely"
    r"|welcome|attn|signed by|wife|husband|son|daughter|mother|father|friend|brother|sister)[,:]?)[\s*\"']{1,4}$",
    re.IGNORECASE,
)
_ASKS_NAME = re.compile(r"\b(?:your|first|last|full|passenger'?s?) names?\b", re.IGNORECASE)
_PARTICLES = {"van", "von", "de", "der", "den", "del", "da", "di", "la", "le", "bin", "al", "el", "dos", "binti", "ibn"}
_TITLES = {"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "sir", "madam", "doña", "señor", "señora", "herr", "frau"}
_GRAMMAR = "i a an and the is not no yes so to in on at of or it my me he we you be do go ok hi as if us for can add"
NEVER = _TITLES | set(_GRAMMAR.split())  # None of these is ever taken for a name.
# Before a state or an airport code, Charlotte is a city. Codes that are also degrees, such as MD and PA, are left out.
_STATES = (
    "A[BKLRZ]|BC|C[AOT]|D[CE]|FL|GA|HI|I[ALN]|K[SY]|LA|M[BEINOT]|N[BCDEHJMSVY]|O[HKNR]|QC|RI|S[CDK]|T[NX]|U[KST]|V[AT]"
    "|W[AIVY]"
)
_TITLES_OF_PEOPLE = "C[A-Z]O|[AES]VP|VIP|CPA|MBA|PHD|DDS|MRS|ADT|CHD|INF"
BEFORE_A_STATE = re.compile(rf", ?(?:{_STATES})\b| \((?!{_TITLES_OF_PEOPLE})[A-Z]{{3}}\)")
REST_OF_A_CODE = re.compile(r"(?<=[A-Z]{2})\d[A-Z\d]")
_INITIALS = re.compile(
    r"(?<![\w.'/-])(?:[B-HJ-Z]\.? |[A-Z] ?\. ?|(?i:[a-z]j) |[b-hj-mp-tvz] |[a-z]\. ){0,3}"
    r"(?:(?i:lil|van|von|de[nr]?|el|al|bin|ten)[ -]|o'){0,2}$"
)
_WORD_BEFORE = re.compile(r"(?<![\w'./-])([^\W\d_]{3,20}) $")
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


def _is_only_a_name(word: str) -> bool:
    return not is_ordinary(word) and is_listed_name(word)


def _continues(text: str, previous: re.Match[str], word: re.Match[str]) -> bool:
    gap = text[previous.end() : word.start()]
    return gap in (" ", "-") or (gap == ". " and len(previous[0]) == 1)


def is_label(word: str) -> bool:
    """Some labels are names too, as Iban and Nino are, but only with a capital and small letters."""
    kind = type_of_label(word)
    return kind is not None and (not is_listed_name(word) or (not word.istitle() and kind in ("ID", "BANK")))


def words_of_a_name(text: str, start: int, end: int) -> Iterator[EntitySpan]:
    return (EntitySpan(*word.span(), "NAME") for word in WORD.finditer(text, start, end))


def leading_parts(text: str, start: int) -> Iterator[EntitySpan]:
    """Yields the initials, the particles or the given name just before a name."""
    window = max(0, start - 24)
    if (leading := _INITIALS.search(text, window, start)) and leading[0]:
        yield from words_of_a_name(text, *leading.span())
    elif (before := _WORD_BEFORE.search(text, window, start)) and _is_its_given_name(before[1], text[start]):
        yield EntitySpan(*before.span(1), "NAME")


def _is_its_given_name(word: str, next_letter: str) -> bool:
    if word[0].isupper() != next_letter.isupper() or word.lower() in NEVER or is_label(word):
        return False
    return is_given_name(word) and (not is_ordinary(word) or is_chiefly_a_name(word.lower()))


def extend(text: str, words: list[re.Match[str]], index: int) -> int:
    """Returns the index after the last word of the name that starts at `index`."""
    end = index + 1
    while end < min(len(words), index + 5) and _continues(text, words[end - 1], words[end]):
        word = words[end][0]
        following = words[end + 1][0] if end + 1 < len(words) and _continues(text, words[end], words[end + 1]) else ""
        is_an_initial = len(word) == 1 and word not in "anu"
        is_in_a_code = REST_OF_A_CODE.match(text, words[end].end())
        if word in _PARTICLES or is_an_initial:  # These count only on the way to more of the name.
            belongs = (len(following) > 1 and not is_ordinary(following)) or (word.isupper() and word != "I")
        elif word.lower() in NEVER or is_no_name(word) or is_label(word) or is_in_a_code:
            belongs = False
        elif text[words[end].start() - 1] == "-" and word.istitle() and len(words[end - 1][0]) > 1:
            belongs = True
        elif text[words[end].start() - 1] == "-" and word.islower() and words[index][0][0].isupper():
            belongs = len(word) <= 5 and not (is_ordinary(word) and len(word) > 3)  # This is as in Min-jun.
        elif word[0].isupper():
            belongs = not is_ordinary(word) or is_listed_name(word)
        else:
            is_second_word = end == index + 1
            starts_in_lower_case = words[index][0].islower()
            belongs = starts_in_lower_case and (_is_only_a_name(word) or (is_second_word and not is_ordinary(word)))
        if not belongs:
            break
        end += 1
    return end


def find_in_identifiers(text: str) -> Iterator[EntitySpan]:
    """Yields the names inside user ids such as given_family_1234."""
    for match in _IDENTIFIER.finditer(text):
        given = match[1]
        family = match[2]
        if is_given_name(given) and is_family_name(family) and not (is_ordinary(given) and is_ordinary(family)):
            yield from (EntitySpan(*match.span(group), "NAME") for group in (1, 2))


def find_in_records(text: str) -> Iterator[EntitySpan]:
    """Yields names as airlines, hospitals and banks write them."""
    for match in _IN_RECORDS.finditer(text):
        if _is_a_recorded_name(match):
            yield from words_of_a_name(text, *match.span())


def _is_a_recorded_name(match: re.Match[str]) -> bool:
    if match.re is _FAMILY_THEN_GIVEN:
        return is_given_name(match["given"]) and _is_only_a_name(match["family"])
    if match.re is _WITH_INITIALS:
        is_listed = is_family_name(match["family"]) and bool(match["dot"] or not is_ordinary(match["family"]))
        return is_listed and not names_a_thing(match.string, *match.span())
    return True


def find_by_rules(text: str, words: list[re.Match[str]], asked: str, has_model: bool) -> Iterator[EntitySpan]:
    """`words` are all the words of the text."""
    is_answer = len(words) <= 6 and _ASKS_NAME.search(asked) is not None
    announced = {cue.end() for cue in _SURE_CUE.finditer(text)}
    end = 0
    plain = plain_words()
    for index, match in enumerate(words):
        word = match[0]
        if word in plain:
            continue
        is_announced = match.start() in announced
        is_expected = is_announced or is_answer
        if not is_expected and (word.lower() in plain or not (is_given_name(word) or _is_only_a_name(word))):
            continue
        is_plain_word = word.islower() and is_ordinary(word) and not is_given_name(word)
        if index < end or is_plain_word or word.lower() in NEVER or is_label(word):
            continue
        name = words[index : extend(text, words, index)]
        before = text[max(0, match.start() - 32) : match.start()]
        after = text[name[-1].end() : name[-1].end() + 1]
        is_in_a_code = before.endswith(("_", "/")) or after.isdigit()
        if not is_in_a_code and _is_name(name, before, is_answer, has_model, is_announced):
            if not names_a_thing(text, match.start(), name[-1].end()):
                yield from leading_parts(text, match.start())
                yield from (EntitySpan(*part.span(), "NAME") for part in name)
            end = index + len(name)


def _is_name(words: list[re.Match[str]], before: str, is_answer: bool, has_model: bool, is_announced: bool) -> bool:
    word = words[0][0]
    last = words[-1][0]
    ordinary = is_ordinary(word)
    given = is_given_name(word)
    listed = is_listed_name(word)
    if given and len(words) > 1 and (not ordinary or _is_a_word_as_a_name(word, last)):
        return len(word) > 1
    may_be_a_city = word.istitle() or before.endswith((" to ", " from ", " at ", " in "))
    if given and not ordinary and len(word) > 3 and not (has_model and may_be_a_city):  # The model can tell a city.
        return not BEFORE_A_STATE.match(words[0].string, words[0].end())
    if is_answer and len(word) > 1 and (not ordinary or (listed and word.istitle())):
        return True
    if before[-1:] not in " *\"'\n" or not before:
        return False
    likely = len(word) > 1 and ((listed and not ordinary) or (given and word.istitle()))
    return is_announced or bool(likely and _LIKELY_CUE.search(before))


def _is_a_word_as_a_name(word: str, last: str) -> bool:
    """Some locale has nearly any word as a given name, so "said Gladys" and "son Marcin" must not be full names."""
    if not _is_only_a_name(last) or word in ("will", "may") or is_kin(word.lower()):
        return False
    return not word.islower() or (last.islower() and (is_popular_given_name(word) or not is_given_name(last)))
