"""Finds people's names in alphabetic scripts: by the words before them, and by name lists."""

import re
from collections.abc import Iterator

from samplers.deidentify.found import Found
from samplers.deidentify.words import WORD, is_family_name, is_given_name, is_ordinary

_SURE_CUE = re.compile(
    r"(?:\b(?:my|her|his|first|last|full|maiden|given|family|middle|legal|customer|passenger)(?:'s)? ?name(?: is"
    r"| was|'s|:)"
    r"|\bsurname(?: is|:)|\b(?:mr|mrs|ms|miss|mx|dr|prof)\.?|\bunder the name(?: of)?)[\s*\"']{1,4}$",
    re.IGNORECASE,
)
_LIKELY_CUE = re.compile(
    r"(?:\b(?:i am|i'm|im|this is|it's|named|called|calls? me|name(?: is|'s)?|dear|hi|hello|hey|thanks|thank you"
    r"|regards|sincerely"
    r"|welcome|attn|signed by|wife|husband|son|daughter|mother|father|friend|brother|sister)[,:]?)[\s*\"']{1,4}$",
    re.IGNORECASE,
)
_ASKS_NAME = re.compile(r"\b(?:your|first|last|full|passenger'?s?) names?\b", re.IGNORECASE)
_PARTICLES = {"van", "von", "de", "der", "den", "del", "da", "di", "la", "le", "bin", "al", "el", "dos"}
_TITLES = {"mr", "mrs", "ms", "miss", "mx", "dr", "prof"}
_SMALL_WORDS = "i a an and the is not no yes so to in on at of or it my me he we you be do go ok hi as if us for can"
NEVER = _TITLES | set(_SMALL_WORDS.split())  # None of these is ever taken for a name.
# Before a state or an airport code, Charlotte is a city.
BEFORE_A_STATE = re.compile(r", ?[A-Z]{2}\b| \([A-Z]{3}\)")
_IDENTIFIER = re.compile(r"(?<![A-Za-z0-9])([a-z]{2,20})[._]([a-z]{2,20})(?=[._-]?\d)", re.IGNORECASE | re.ASCII)


def _is_only_a_name(word: str) -> bool:
    return not is_ordinary(word) and (is_given_name(word) or is_family_name(word))


def _continues(text: str, previous: re.Match[str], word: re.Match[str]) -> bool:
    gap = text[previous.end() : word.start()]
    return gap in (" ", "-") or (gap == ". " and len(previous[0]) == 1)


def extend(text: str, words: list[re.Match[str]], index: int) -> int:
    """Returns the index after the last word of the name that starts at `index`."""
    end = index + 1
    while end < min(len(words), index + 5) and _continues(text, words[end - 1], words[end]):
        word = words[end][0]
        following = words[end + 1][0] if end + 1 < len(words) and _continues(text, words[end], words[end + 1]) else ""
        if word in _PARTICLES or (len(word) == 1 and word != "a"):  # These count only on the way to more of the name.
            belongs = (len(following) > 1 and not is_ordinary(following)) or (word.isupper() and word != "I")
        elif word.lower() in NEVER:
            belongs = False
        elif word[0].isupper():
            belongs = not is_ordinary(word) or is_family_name(word) or is_given_name(word)
        else:
            is_second_word = end == index + 1
            starts_in_lower_case = words[index][0].islower()
            belongs = starts_in_lower_case and (_is_only_a_name(word) or (is_second_word and not is_ordinary(word)))
        if not belongs:
            break
        end += 1
    return end


def find_in_identifiers(text: str) -> Iterator[Found]:
    """Yields the names inside user ids such as given_family_1234."""
    for match in _IDENTIFIER.finditer(text):
        given = match[1]
        family = match[2]
        if is_given_name(given) and is_family_name(family) and not (is_ordinary(given) and is_ordinary(family)):
            yield from (Found(*match.span(group), "NAME") for group in (1, 2))


def find_by_rules(text: str, asked: str, has_model: bool) -> Iterator[Found]:
    words = list(WORD.finditer(text))
    is_answer = len(words) <= 6 and _ASKS_NAME.search(asked) is not None
    end = 0
    for index, match in enumerate(words):
        word = match[0]
        is_plain_word = word.islower() and is_ordinary(word) and not is_given_name(word)
        if index < end or is_plain_word or word.lower() in NEVER:
            continue
        name = words[index : extend(text, words, index)]
        before = text[max(0, match.start() - 32) : match.start()]
        after = text[name[-1].end() : name[-1].end() + 1]
        if not before.endswith(("_", "/")) and not after.isdigit() and _is_name(name, before, is_answer, has_model):
            yield from (Found(*part.span(), "NAME") for part in name)
            end = index + len(name)


def _is_name(words: list[re.Match[str]], before: str, is_answer: bool, has_model: bool) -> bool:
    word = words[0][0]
    last = words[-1][0]
    ordinary = is_ordinary(word)
    given = is_given_name(word)
    listed = given or is_family_name(word)
    if given and len(words) > 1 and (not ordinary or (_is_only_a_name(last) and word not in ("will", "may"))):
        return len(word) > 1
    if given and not ordinary and len(word) > 3 and not (has_model and word.istitle()):  # The model can tell a city.
        return not BEFORE_A_STATE.match(words[0].string, words[0].end())
    if is_answer and len(word) > 1 and (not ordinary or (listed and word.istitle())):
        return True
    if before[-1:] not in " *\"'\n" or not before:
        return False
    likely = len(word) > 1 and ((listed and not ordinary) or (given and word.istitle()))
    return bool(_SURE_CUE.search(before) or (likely and _LIKELY_CUE.search(before)))
