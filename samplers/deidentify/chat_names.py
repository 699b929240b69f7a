"""Finds names in chat that is typed in lower case, where the name model and the capitals are no help.

Many given names are also words, such as mark, hope and bill. So the words around each one decide.
"""

import re
from collections.abc import Iterator

from samplers.deidentify.found import Found
from samplers.deidentify.labels import type_of_label
from samplers.deidentify.words import WORD, is_family_name, is_given_name, is_ordinary, is_popular_given_name

_KIN = (
    "mum|mom|mother|dad|father|wife|husband|partner|son|daughter|brother|sister|uncle|aunt|auntie|cousin|nephew|niece"
    r"|grand\w+|nan|gran|friend|mate|(?:boy|girl)friend|bf|gf|fianc[eé]e?|ex|kid|child|baby|twin|(?:room|flat|house)mate"
    "|neighbou?r|landlord|landlady|tenant|colleague|coworker|boss|manager|assistant|carer|agent|rep|driver|courier"
    "|technician|engineer|doctor|nurse|teacher|guest|passenger|recipient|holder|contact|law|guy|lady|woman|man"
)
# After one of these, a word that can be a name is one.
_INTRODUCES = re.compile(
    rf"\b(?:(?:{_KIN})(?:'?s name)?(?: is|,|:)?|names?(?:'s| is| was|:)?|called|named|call me|i go by|signed(?: by)?"
    r"|i'?m|i am|this is|(?:hi|hey|hello|yes|yeah|btw),? it'?s|^it'?s|attn:?|care of|c/o|dear) \(?$"
)
# After one of these, it is one unless the words around it use it as a word.
_TAKES_A_PERSON = re.compile(
    r"(?:\b(?:told|tell|ask(?:ed)?|thanks?|thank you|thx|cheers|hi|hey|hello|morning|with|by|to|for|from|and|or|not|it'?s"
    r"|under|add|remove|cc|put|met|email|call|text|ping|is|was|be|said|think|if|when|but|so|that|i),? |^|[.,!?-] )$"
)
_ONLY_A_PERSON = re.compile(
    r"\b(?:told|tell|asked|thanks|thank you|thx|cheers|hi|hey|hello|(?:sp\w+|talk\w*|chat\w*|booked) (?:to|with)|cc),? $"
)
_NAMED = re.compile(r"\b(?:not|put|under|for|to|with|by|and) $")
_ACTS = re.compile(
    r" (?:here\b|speaking|is my \w+|(?:said|says|told|asked|approved|promised|sent|called|ordered|booked|paid|signed|wants"
    r"|helped|thinks|mentioned|emailed|confirmed|passed away)\b|from (?:your|the|support|sales|accounts|billing))"
)
_ENDS_THERE = re.compile(
    r"$|[,.!?)]|'s\b| (?:and|btw|from|here|again|by|who|she|he|but|i|on|at|in|is|was|has|had|took|got|\w+ed\b|\d)"
)
_NO_NAMES = {
    *(
        "i a an and the is not no yes so to in on at of or it my me he we you be do go ok hi as if us for can the his her".split()
    ),
    *(
        "im ive youve youre shes hes theyre thats dont cant wont didnt isnt pls plz thx btw dr mr mrs ms lol idk asap tho ur".split()
    ),
    *("just here there sure sorry fine good done back still new well only very an any all else one long young".split()),
    *("happy ready late early home true free right left lost first last other more mine".split()),
}
_CHAT_SLANG = re.compile(
    r"lo+l|lmf?ao+|omg|smh|bru?[ao]?h?|a?(?:h[ae]+)+h?|alot|lotta|kinda|sorta|\w*(\w)\1\1\w*", re.I
)
_ALSO_GRAMMAR = {
    "will",
    "may",
    "hope",
    "mark",
    "bill",
    "grant",
    "chase",
    "sue",
    "rob",
    "pat",
    "drew",
    "max",
    "art",
    "april",
    "june",
}
_PARTICLES = {"van", "von", "de", "der", "al", "el", "bin", "da", "di", "la", "le", "o", "mc", "abu"}


def is_no_name(word: str) -> bool:
    return word in _NO_NAMES or bool(_CHAT_SLANG.fullmatch(word))


def find_chat_names(text: str) -> Iterator[Found]:
    words = list(WORD.finditer(text))
    end = 0
    for index, word in enumerate(words):
        if index < end or not word[0].islower() or len(word[0]) < 2 or not _can_be_given(word[0]):
            continue
        if text[word.end() : word.end() + 1] in ("_", "@", "/", "=") or text[word.start() - 1 : word.start()] in (
            "_",
            "/",
        ):
            continue
        length = _length(text, words, index)
        if _is_name(text, words[index : index + length]):
            end = index + length
            yield from (Found(*part.span(), "NAME") for part in words[index:end])


def _can_be_given(word: str) -> bool:
    return not is_no_name(word) and not re.fullmatch(_KIN, word) and (is_given_name(word) or not is_ordinary(word))


def _length(text: str, words: list[re.Match[str]], index: int) -> int:
    """Returns how many words the name has that may begin at `index`."""
    length = 1
    for place in range(index + 1, min(len(words), index + 4)):
        word = words[place][0]
        if text[words[place - 1].end() : words[place].start()] not in (" ", "-", "'") or is_no_name(word):
            break
        if type_of_label(word) and not is_family_name(word):
            break
        is_listed = is_family_name(word) or (is_given_name(word) and not is_ordinary(word))
        if word in _PARTICLES:
            continue
        if len(word) < 2 or (is_ordinary(word) and (not is_listed or length > 1)):
            break
        length = place - index + 1
    return length


def _is_only_a_family_name(word: str) -> bool:
    return is_family_name(word) and not is_ordinary(word)


def _is_name(text: str, name: list[re.Match[str]]) -> bool:
    first = name[0][0]
    last = name[-1][0]
    before = text[max(0, name[0].start() - 32) : name[0].start()].lower()
    after = text[name[-1].end() : name[-1].end() + 24]
    is_given = is_given_name(first)
    is_only_a_name = is_given and not is_ordinary(first)
    is_popular = is_popular_given_name(first)
    is_full = len(name) > 1 and is_given
    stands_alone = bool(_ENDS_THERE.match(after))
    is_no_verb = first not in _ALSO_GRAMMAR or stands_alone

    if _INTRODUCES.search(before):
        is_plausible = is_given or is_family_name(last) or len(name) > 1
        return is_full or is_only_a_name or (is_popular and is_no_verb) or (is_plausible and stands_alone)
    if not is_given or not _TAKES_A_PERSON.search(before):
        return False
    if is_full:
        return first not in ("will", "may") and (is_popular or is_only_a_name or _is_only_a_family_name(last))
    if _ACTS.match(after) or (_ONLY_A_PERSON.search(before) and is_no_verb):
        return is_only_a_name or is_popular
    ends_the_clause = after[:1] in ("", ",", ".") and first not in _ALSO_GRAMMAR and is_popular
    return (is_only_a_name and (len(first) > 3 or is_popular)) or (
        ends_the_clause and _NAMED.search(before) is not None
    )
