"""Tells from its spelling and its neighbours that a word is no person's name, so that the model need not be asked."""

import re

from samplers.deidentify.chat_names import is_no_name
from samplers.deidentify.model import NameModel
from samplers.deidentify.names import BEFORE_A_STATE, is_label
from samplers.deidentify.things import is_in_a_date
from samplers.deidentify.words import is_family_name, is_listed_name, is_ordinary, is_popular_given_name, plain_words

Word = re.Match[str]

_CAMEL_CASE = re.compile("[A-Z][a-z]{2,}[A-Z]|[a-z]+[A-Z][a-z]+[A-Z]")
_JOINED = re.compile(r"[\d_/@]|\.\w|'t")  # It is a part of a code.
_METHOD = re.compile(r"[\w)]\.\w+\(")
_FIGURE = re.compile(r"[ *]*(?:[$€£¥]|\.{3})")  # The dots stand for a figure that has been blanked.
_AFTER_A_WORD = re.compile(r"[a-z],? $")
_AFTER_A_LETTER = re.compile(r"(?<=\b[A-Z]-)")
_WAYS_TO_PAY = {"visa", "mastercard", "paypal", "amex", "maestro", "unionpay", "alipay", "klarna", "zelle", "venmo"}
_TECHNOLOGIES = {"wi", "fi", "wifi", "bluetooth", "ethernet", "android", "google", "wechat", "whatsapp"}
_BRANDS = _WAYS_TO_PAY | _TECHNOLOGIES
_AFTER_AN_ARTICLE = re.compile(r"\b(?:[Tt]he|[Aa]n?|[Yy]our|[Oo]ur) +$")
_AFTER_IN = re.compile(r"\bin +$")
_GOES_ON = re.compile(r" +[a-z]")
_INTERJECTION = re.compile(r"(?:Ah|Oh|Uh|Um|Nah|Yeah|Huh|Aw|Whoa|Alright),")
AS_A_PERSON = re.compile(
    r" ?' ?s\b| (?:is|was|has|had|did|can|could|would|will|and|said|told|[a-z]{2,}(?:ed|s))\b| ?[,?!]"
)
_INFLECTED = re.compile(r"(?:ly|ing|ed|s|ion|ment|able)$")
# These open many sentences, and some are on the name lists, which cover the whole world.
_OPENERS = """each every she they their these those this that among via upon about after before during since until
    within without both either neither some many most such then when where while which what however furthermore
    moreover therefore otherwise meanwhile nevertheless nonetheless besides hence thus"""
_OPENING_WORDS = frozenset(_OPENERS.title().split())


def is_explained(match: Word, model: NameModel) -> bool:
    word = match[0]
    return (
        is_no_name(word)
        or is_a_brand(word)
        or is_label(word)
        or is_in_a_compound(match)
        or is_in_a_date(match.string, *match.span())
        or _is_in_code(match)
        or _is_a_caption(match, model)
        or _only_opens_a_sentence(match, model)
        or _is_a_common_noun(match, model)
        or _is_a_place(match, model)
    )


def is_a_brand(word: str) -> bool:
    return word.lower() in _BRANDS or bool(_CAMEL_CASE.match(word) and not word.startswith("Mac"))


def is_everyday(word: str, model: NameModel) -> bool:
    return is_ordinary(word) and model.knows(word.lower())


def is_inside_a_sentence(word: Word) -> bool:
    return bool(_AFTER_A_WORD.search(word.string, max(0, word.start() - 3), word.start()))


def is_in_a_compound(word: Word) -> bool:
    """Says whether it is a dictionary word after a letter and a hyphen, as in "T-Shirt"."""
    return bool(_AFTER_A_LETTER.match(word.string, word.start())) and is_ordinary(word[0])


def _is_in_code(match: Word) -> bool:
    """Says whether it is a unit or a part of a code, as in "20mAh", "page.goto(" and "kwargs="."""
    word = match[0]
    text = match.string
    if _JOINED.match(text, match.end()):
        return True
    if match.start() and text[match.start() - 1].isdigit() and not word.istitle() and len(word) < 4:
        return True
    is_called = _METHOD.match(text, max(0, match.start() - 2)) is not None
    return word[0].islower() and (is_called or text.startswith("=", match.end()))


def _is_a_caption(match: Word, model: NameModel) -> bool:
    """A listed name before a colon may be a speaker's, unless a figure follows, as in "Price: $5"."""
    word = match[0]
    if not match.string.startswith(":", match.end()):
        return False
    is_plain = word.lower() in plain_words()
    if _FIGURE.match(match.string, match.end() + 1):
        return is_plain or (is_everyday(word, model) and not is_popular_given_name(word))
    return is_plain and not is_family_name(word)


def _only_opens_a_sentence(match: Word, model: NameModel) -> bool:
    """Says whether its capital is that of a sentence's first word, as in "Each item" and "Refunds take a week"."""
    word = match[0]
    text = match.string
    if is_inside_a_sentence(match):
        return False
    goes_on = _GOES_ON.match(text, match.end()) is not None
    if word in _OPENING_WORDS:
        return goes_on or text.startswith(",", match.end())
    is_only_a_word = word.istitle() and is_ordinary(word) and not is_listed_name(word) and not model.knows(word)
    if is_only_a_word and _INFLECTED.search(word):
        return goes_on and not AS_A_PERSON.match(text, match.end())
    return _INTERJECTION.match(text, match.start()) is not None


def _is_a_common_noun(match: Word, model: NameModel) -> bool:
    """Says it of a dictionary word in lower case after an article, unless the model knows it as a proper name."""
    word = match[0]
    may_be_proper = model.knows(word.title()) or is_popular_given_name(word) or not is_ordinary(word)
    return word.islower() and not may_be_proper and _follows(_AFTER_AN_ARTICLE, match)


def _is_a_place(match: Word, model: NameModel) -> bool:
    """Says it of a well-known proper name before a state's code, or after "in" if no list has it as a person's."""
    word = match[0]
    if not word.istitle() or not model.knows(word) or is_popular_given_name(word):
        return False
    is_before_a_state = BEFORE_A_STATE.match(match.string, match.end()) is not None
    return is_before_a_state or (_follows(_AFTER_IN, match) and not is_listed_name(word))


def _follows(pattern: re.Pattern[str], word: Word) -> bool:
    return pattern.search(word.string, max(0, word.start() - 8), word.start()) is not None
