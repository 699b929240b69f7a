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
_LONGEST_REMARK = 60


def _standing_alone(shape: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w#$€£¥@/:-])(?<!\d[.,])(?:{shape})(?![\w%@/-]|[.,:]\d)", re.ASCII)


# By what is asked for: the words for it, its entity type and the shape of its values.
_SECRETS = {
    "pin": (
        r"pins?|otp|passcode|(?:security|verification|one-time|access) code|验证码|密码",
        "SECRET",
        _standing_alone(r"\d{4,8}"),
    ),
    "cvv": (r"cvv2?|cvc|security code|安全码", "SECRET", _standing_alone(r"\d{3,4}")),
    "password": (
        "password|密码",
        "SECRET",
        _standing_alone(r"(?=[\w!#$%&*]{0,40}\d)(?=[\w!#$%&*]{0,40}[a-z]{3})[A-Za-z\d][A-Za-z\d!#$%&*]{5,40}+"),
    ),
    "account": (patterns.BANK_LABELS + "|bank balance", "BANK", _standing_alone(r"\d{6,18}")),
    "id": (patterns.ID_LABELS, "ID", _standing_alone(r"\d{6,18}")),
    "birth": (
        patterns.BIRTH_LABELS,
        "BIRTHDATE",
        _standing_alone(r"\d\d?[-/.]\d\d?[-/.](?:19\d|200|[4-9])\d|(?:19\d|200)\d-\d\d-\d\d"),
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
_ASKS_FOR_A_THING = re.compile(rf"\b(?:{_THINGS}) (?:id|number|code|ref)|[单编]号", re.IGNORECASE)
_LABEL_BEFORE = re.compile(
    rf"(?:\b(?:{_THINGS}|balance|total|price|error|port|version)s?|[单编]号|订单)"
    r"(?:\W{1,3}(?:id|code|number|no|is|was|of))*\W{0,4}$"
    r"|\b(?:in|since|until|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*(?: \d\d?\w{0,2},?)?) $",
    re.IGNORECASE,
)
_UNIT_AFTER = re.compile(r" ?(?:dollars|euros|pounds|bucks|credits?|points|miles|[ap]m\b|元|年)", re.IGNORECASE)

_ASKS_SECRET_WORD = re.compile(
    r"\b(?:maiden name|security (?:question|answer)|(?:memorable|secret) word|name of (?:the|your)(?: \w+)? pet"
    r"|pet'?s? name|(?:first|childhood) (?:pet|school))\b",
    re.IGNORECASE,
)
# One or two words that are a clause of their own, or that end one after "is".
_BARE_WORDS = re.compile(
    r"(?:^\s*|\b(?:is|was|it'?s|try|yes,?) )(?P<value>[^\W\d_]{2,30}(?: [^\W\d_]{2,30})??)(?= ?(?:[.,!]|$))",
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
            is_labelled = _LABEL_BEFORE.search(text, max(0, found.start - 40), found.start)
            if not (is_labelled or _UNIT_AFTER.match(text, found.end)):
                yield found


def answered_words(text: str, question: str) -> Iterator[EntitySpan]:
    """Yield the words that answer a question for a name or a security answer, however ordinary they are."""
    is_secret = _ASKS_SECRET_WORD.search(question) is not None
    if not (is_secret or cues.ASKS_NAME.search(question)):
        return
    for answer in _BARE_WORDS.finditer(text):
        words = list(WORD.finditer(text, *answer.span("value")))
        spelt = [word[0].lower() for word in words]
        are_names = all(is_listed_name(word) or not is_ordinary(word) for word in spelt)
        if all(map(cues.may_be_a_surname, spelt)) and (are_names or (is_secret and len(words) == 1)):
            yield from (EntitySpan(*word.span(), "SECRET" if is_secret else "NAME") for word in words)
