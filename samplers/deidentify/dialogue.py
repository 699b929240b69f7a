"""Detection of values by what a conversation has asked for.

People answer late, twice, and in the middle of other talk. So once a secret has been asked for or mentioned, values of
its shape stay suspect for the rest of the session.
"""

import re
from collections.abc import Collection, Iterator

from samplers.deidentify import patterns
from samplers.deidentify.names import cues
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan, matches
from samplers.deidentify.words import WORD, is_listed_name, is_ordinary

LONGEST_TURN = 1000  # Characters. A longer text is a prompt or a document.
_LONGEST_PASSPHRASE = 5  # Words.
_LONGEST_REMARK = 60


def _standing_alone(shape: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w#$€£¥@/-])(?<!\d[.,:])(?:{shape})(?![\w%@/-]|[.,:]\d)", re.ASCII)


_IN_A_PASSWORD = r"[\w!#$%&*@-]"
_SECRET_WORD = (
    r"maiden name|security (?:question|answer)|(?:memorable|secret) word|name of (?:the|your)(?: \w+)? pet"
    r"|pet'?s? name|(?:first|childhood) (?:pet|school)"
)
# By what is asked for: the words for it, its entity type and the shape of its values.
_SECRETS = {
    "pin": (
        r"(?:my|your|the|and) pins?|(?-i:PINs?)|^pin|otp|passcode|验证码|密码"
        r"|(?:security|verification|one-time|access|digit) code|code (?:we|that|i)(?: \w+)? (?:sent|texted)",
        "SECRET",
        _standing_alone(r"\d{4,8}|\d{4}[-,/]\d{4}"),
    ),
    "cvv": (r"cvv2?|cvc|security code|安全码", "SECRET", _standing_alone(r"\d{3,4}")),
    "password": (
        r"(?:my|your)(?: \w+)? password(?! (?!is|was|please|again|for|to|and|so|but)[a-z])|密码",
        "SECRET",
        _standing_alone(
            rf"(?={_IN_A_PASSWORD}{{0,40}}\d)(?={_IN_A_PASSWORD}{{0,40}}[a-z]{{3}})[A-Za-z\d]{_IN_A_PASSWORD}{{5,40}}+"
        ),
    ),
    "word": (_SECRET_WORD, "SECRET", re.compile(r"^\W*(?P<value>[^\W\d_]{3,30})\W*$")),
    "account": (patterns.BANK_LABELS + "|bank balance", "BANK", _standing_alone(r"\d{6,18}")),
    "id": (patterns.ID_LABELS, "ID", _standing_alone(r"[A-Z]{0,2}\d{6,18}")),
    "birth": (
        patterns.BIRTH_LABELS,
        "BIRTHDATE",
        _standing_alone(
            rf"\d\d?[-/.]\d\d?[-/.][4-9]\d|\d{{2,4}}(?:19\d|200)\d|(?=.{{0,18}}\b(?:19\d|200)\d\b)(?i:{patterns.DATE})"
        ),
    ),
}
_NAMED = {
    re.compile(rf"(?<![a-z])(?:{words})(?:(?![a-z])|(?<![a-z]))", re.IGNORECASE): name
    for name, (words, _, _) in _SECRETS.items()
}
_MENTIONS = Prefilter(*_NAMED)
# A prompt or a policy may name a secret, but only a speaker says whose it is, or asks.
_SPOKEN_OF = re.compile(r"\b(?:my|your|ur)\b|[?我你您]", re.IGNORECASE)
_THINGS = (
    r"order|booking|flight|ride|trip|ticket|invoice|tracking|reservation|confirmation|item|product|room|case|claim"
)
_ASKS_FOR_A_THING = re.compile(
    rf"\b(?:{_THINGS}) (?:id|number|code|ref)|\b(?:which|what) (?:{_THINGS})|[单编]号", re.IGNORECASE
)
_LABEL_BEFORE = re.compile(
    rf"(?:\b(?:{_THINGS}|balance|total|price|error|port|version)s?|[单编]号|订单)"
    r"(?:\W{1,3}(?:id|code|number|no|is|was|of|(?-i:[A-Z]{2})))*\W{0,4}$",
    re.IGNORECASE,
)
_A_YEAR = re.compile(
    r"\b(?:in|since|until|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*(?: \d\d?\w{0,2},?)?) (?:19|20)\d\d$",
    re.IGNORECASE,
)
_UNIT_AFTER = re.compile(r" ?(?:dollars|euros|pounds|bucks|credits?|points|miles|[ap]m\b|元|年)", re.IGNORECASE)

_ASKS_SECRET_WORD = re.compile(
    rf"\b(?:{_SECRET_WORD}|(?:enter|what is|what's|tell me|confirm) your(?: \w+)? password)\b", re.I
)
# One or two words that are a clause of their own, or that end one after "is".
_BARE_WORDS = re.compile(
    r"(?:^\s*|\b(?:is|was|it'?s|try|yes,?|called|named|mrs?) )"
    r"(?!called|named)(?P<value>[^\W\d_]{2,30}(?: [^\W\d_]{2,30})??)(?= ?(?:[.,!?]|$))",
    re.IGNORECASE,
)


def secrets_named(text: str) -> set[str]:
    """Return the names of the secrets that a turn asks for or speaks of."""
    named = {_NAMED[pattern] for pattern in _MENTIONS.candidates(text) if pattern.search(text)}
    return named if named and (len(text) < _LONGEST_REMARK or _SPOKEN_OF.search(text)) else set()


def suspect_values(text: str, question: str, asked: Collection[str]) -> Iterator[EntitySpan]:
    """Yield the values in a turn that are shaped like an `asked` secret, unless labelled as another thing."""
    if _ASKS_FOR_A_THING.search(question) and not (secrets_named(question) or secrets_named(text)):
        return
    for name, (_, kind, shape) in _SECRETS.items():
        for found in matches(shape, text, kind) if name in asked else ():
            value = text[found.start : found.end]
            near = max(0, found.start - 40)
            is_labelled = _LABEL_BEFORE.search(text, near, found.start) or _UNIT_AFTER.match(text, found.end)
            is_a_plain_word = name == "word" and not _is_a_name(value.lower())
            if not (is_labelled or is_a_plain_word or (value.isdigit() and _A_YEAR.search(text, near, found.end))):
                yield found._replace(propagation="anywhere" if value.isalpha() else "always")


def _is_a_name(word: str) -> bool:
    return cues.may_be_a_surname(word) and (is_listed_name(word) or not is_ordinary(word))


def answered_words(text: str, question: str) -> Iterator[EntitySpan]:
    """Yield the words that answer a question for a name or a security answer, however ordinary they are."""
    is_secret = _ASKS_SECRET_WORD.search(question) is not None
    if not (is_secret or cues.ASKS_NAME.search(question)):
        return
    spelt = [word.lower() for word in re.findall(r"[\w']+", text)]
    if is_secret and 0 < len(spelt) <= _LONGEST_PASSPHRASE and not any(map(cues.is_chat_word, spelt)):
        yield EntitySpan(0, len(text.rstrip(" .?")), "SECRET")
    for answer in _BARE_WORDS.finditer(text):
        words = list(WORD.finditer(text, *answer.span("value")))
        spelt = [word[0].lower() for word in words]
        if all(map(_is_a_name, spelt)) or (is_secret and len(spelt) == 1 and cues.may_be_a_surname(spelt[0])):
            yield from (EntitySpan(*word.span(), "SECRET" if is_secret else "NAME") for word in words)
