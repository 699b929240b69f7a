"""Finds names in chat that is typed in lower case, where the name model and the capitals are no help.

Many given names are also words, such as mark, hope and bill. So the words around each one decide.
"""

import re
from collections.abc import Iterator

from samplers.deidentify.labels import type_of_label
from samplers.deidentify.spans import EntitySpan
from samplers.deidentify.words import (
    is_chiefly_a_name,
    is_family_name,
    is_given_name,
    is_listed_name,
    is_ordinary,
    is_popular_given_name,
    plain_words,
)

_KIN = (
    "mum|mom|mother|dad|father|wife|husband|partner|son|daughter|brother|sister|uncle|aunt|auntie|cousin|nephew|niece"
    r"|grand\w+|step(?:son|daughter|dad|mum|mom|\w+ther)|nan|gran|friend|mate|(?:boy|girl)friend|bf|gf|fianc[eé]e?|ex"
    "|kid|child|baby|twins?|(?:room|flat|house)mate"
    "|neighbou?r|landlord|landlady|tenant|colleague|coworker|boss|manager|assistant|carer|agent|rep|driver|courier"
    "|technician|engineer|doctor|nurse|teacher|guest|passenger|recipient|holder|contact|law|guy|lady|woman|man"
)
_ONE_OF_KIN = re.compile(_KIN)
_AFTER_KIN = re.compile(rf"\bmy (?:{_KIN}) $")
# After one of these, a word that can be a name is one.
_INTRODUCES = re.compile(
    rf"\b(?:(?:{_KIN})(?:'?s name)?(?: is|,|:)?|names?(?:'s| is| was|:)?|called|named|call me|i go by"
    r"|spelt|spelled|signed(?: by)?"
    r"|i'?m|i am|this is|(?:hi|hey|hello|yes|yeah|yo|btw|typo),? it'?s|^it'?s"
    r"|attn:?|care of|c/o|dear|mrs?|ms|miss|dr) \(?$"
)
# After one of these, it is one unless the words around it use it as a word.
_TAKES_A_PERSON = re.compile(
    r"(?:\b(?:told|tell|ask(?:ed)?|thanks?|thank you|thx|cheers|hi|hey|hello|morning|with|by|to|for|from|and|or|not"
    r"|it'?s"
    r"|under|add|remove|cc|put|met|email|call|text|ping|is|was|be|said|think|if|when|but|so|that|i),? |^|[.,!?-] )$"
)
_ONLY_A_PERSON = re.compile(
    r"\b(?:told|tell|ask(?:ed)?|thanks|thank you|thx|cheers|hi|hey|hello|ask for|love from|(?:out|thanks) to"
    r"|(?:sp\w+|talk\w*|chat\w*|booked) (?:to|with)|cc),? $"
)
_ADDRESSES_SOMEONE = re.compile(r"\b(?:ask for|cheers,|regards,|thanks,) $")
_NAME_IS = re.compile(r"\bname(?:'s| is|:|d) $")
_ENDS_THE_CLAUSE = re.compile(r"$|[,.!?]")
_AND_ANOTHER = re.compile(r"\w and $")
_GREETING = re.compile(r"\b(?:hi|hey|hello|morning),? $", re.IGNORECASE)
_TITLE = re.compile(r"(?<!\d )\b(?:mrs?|ms|dr) $", re.IGNORECASE)
_MAY_NAME_ANY_WORD = re.compile(r" (?:here\b|(?:mrs?|ms|dr) )|name (?:is|[a-z]) |surname ")
_MY_SURNAME_IS = re.compile(r"\b(?:my|her|his) (?:maiden |last |family |sur)name is $")
_BEFORE_A_SURNAME = re.compile(r"\b(?:surname|name(?: is)?(?: [a-z]){2,3}) $")
_SAID_OF_A_NAME = re.compile(
    r"\w+(?:ed|ing|ly|elt)|wrong|(?:in)?correct|different|now|also|too|that|this|what|cut|blank|short|like|same|under"
    r"|has|was|needs|should|please|change|field|but|empty|null"
)
_NOT_A_SPEAKER = {"anyone", "anybody", "someone", "somebody", "everyone", "customer", "support", "from", "over", "its"}
_NAMED = re.compile(r"\b(?:not|put|under|for|to|with|by|and) $")
_ACTS = re.compile(
    r" (?:here\b|speaking|is my \w+|(?:said|says|told|asked|approved|promised|sent|called|ordered|booked|paid|signed"
    r"|wants"
    r"|helped|thinks|mentioned|emailed|confirmed|passed away)\b|from (?:your|the|support|sales|accounts|billing)"
    r"|at your|needs)"
)
_ENDS_THERE = re.compile(
    r"$|[,.!?)]|'s\b| (?:and|btw|from|here|again|by|who|she|he|but|i|on|at|in|is|was|has|had|took|got|\w+ed\b|\d"
    r"|not|earlier|yesterday|today|last|about|back|here|uses|needs|wants|said|says|are|will|would|can)"
)
_AFTER_AN_AUXILIARY = re.compile(r" (?:not|i|he|she|need|proceed|exceed|back|about|by|on|at|in)\b")
_SMALL_WORDS = """i a an and the is not no yes so to in on at of or it my me he we you be do go ok hi as if us for can
    his her im ive youve youre shes hes theyre thats dont cant wont didnt isnt pls plz thx btw dr mr mrs ms lol idk asap
    tho ur just here there sure sorry fine good done back still new well only very any all else one long young happy
    ready late early home true free right left lost first last other more mine hiya heya tonite xmas tryna
    congrats appt acct bc nada sim tues weds thurs"""
_NO_NAMES = frozenset(_SMALL_WORDS.split())
_CHAT_SLANG = re.compile(
    r"lo+l|lmf?ao+|omg|smh|bru?[ao]?h?|a?(?:h+[ae]+){2,9}h*|alot|lotta|kinda|sorta|yall|aka|ftw|(?:w|c|sh)oulda"
    r"|hmm|ugh|nope|yep|yup|wow|yikes|oops|eek"
    r"|(?:has|have|had|was|were|are|does|[wc]ould|should|ai)nt|(?:else|what|there|here|where|who|let)s|\w*(\w)\1\1\w*",
    re.I,
)
ALSO_GRAMMAR = {"will", "may", "hope", "mark", "bill", "grant", "chase", "sue", "rob", "pat", "drew", "max", "art"}
ALSO_GRAMMAR |= {"april", "june"}
_VERBS_THAT_ARE_SURNAMES = {"said", "hung", "will", "may", "rang", "came", "went", "sent"}
_SHORT_SURNAMES = {"le", "vo", "ng", "li", "wu", "xu", "yu", "ho", "lu", "hu", "ko", "lim", "min", "tan", "lam"}
_PARTICLES = {"van", "von", "de", "der", "al", "el", "bin", "da", "di", "la", "le", "o", "mc", "abu"}


def is_no_name(word: str) -> bool:
    return word in _NO_NAMES or bool(_CHAT_SLANG.fullmatch(word))


def is_kin(word: str) -> bool:
    """Says whether a word names a relative, or someone else whose name may follow it."""
    return bool(_ONE_OF_KIN.fullmatch(word))


def is_introduced(word: re.Match[str]) -> bool:
    """Says whether a name is to be expected here, as after "my daughter" or "ask"."""
    before = word.string[max(0, word.start() - 32) : word.start()].lower()
    return bool(_INTRODUCES.search(before) or _ONLY_A_PERSON.search(before))


def find_chat_names(text: str, words: list[re.Match[str]]) -> Iterator[EntitySpan]:
    """`words` are all the words of the text."""
    end = 0
    plain = frozenset() if _MAY_NAME_ANY_WORD.search(text) else plain_words()
    for index, word in enumerate(words):
        if word[0] in plain or index < end or not word[0].islower() or len(word[0]) < 2:
            continue
        if _speaks_as(text, word) or _follows_a_title(text, word) or _is_announced(text, word):
            yield EntitySpan(*word.span(), "NAME")
        if not _can_be_given(word[0]):
            continue
        if text.startswith(("_", "@", "/", "="), word.end()) or text.endswith(("_", "/"), 0, word.start()):
            continue
        length = _length(text, words, index)
        length += _has_a_word_for_a_surname(text, words[index : index + length + 1], length)
        if _is_name(text, words[index : index + length]):
            end = index + length
            yield from (EntitySpan(*part.span(), "NAME") for part in words[index:end])


def _speaks_as(text: str, word: re.Match[str]) -> bool:
    """Says whether it is the one word in "hello, ... here", which is a name whatever else it may mean."""
    if not text.startswith(" here", word.end()) or is_no_name(word[0]) or word[0] in _NOT_A_SPEAKER:
        return False
    return bool(_GREETING.search(text, max(0, word.start() - 12), word.start())) and not is_kin(word[0])


def _follows_a_title(text: str, word: re.Match[str]) -> bool:
    return is_family_name(word[0]) and bool(_TITLE.search(text, max(0, word.start() - 8), word.start()))


def _is_announced(text: str, word: re.Match[str]) -> bool:
    """After "my maiden name is" a word is a name, unless it says something of the name, as "misspelt" does."""
    before = text[max(0, word.start() - 24) : word.start()]
    is_plausible = is_listed_name(word[0]) or not is_ordinary(word[0])
    is_expected = _MY_SURNAME_IS.search(before) or (is_plausible and _BEFORE_A_SURNAME.search(before))
    return bool(is_expected) and not is_no_name(word[0]) and not _SAID_OF_A_NAME.fullmatch(word[0])


def _can_be_given(word: str) -> bool:
    return not is_no_name(word) and not is_kin(word) and (is_given_name(word) or not is_ordinary(word))


def _length(text: str, words: list[re.Match[str]], index: int) -> int:
    """Returns how many words the name has that may begin at `index`."""
    length = 1
    for place in range(index + 1, min(len(words), index + 4)):
        word = words[place][0]
        if text[words[place - 1].end() : words[place].start()] not in (" ", "-", "'") or is_no_name(word):
            break
        if word in _VERBS_THAT_ARE_SURNAMES or (type_of_label(word) and not is_family_name(word)):
            break
        is_listed = is_family_name(word) or (is_given_name(word) and not is_ordinary(word))
        if word in _SHORT_SURNAMES and length == 1:
            length = place - index + 1
        if word in _PARTICLES:
            continue
        follows_a_particle = words[place - 1][0] in _PARTICLES and place > index + 1
        ends_the_name = is_family_name(word) and bool(_ENDS_THERE.match(text, words[place].end()))
        is_a_plain_word = is_ordinary(word) and (not is_listed or (length > 1 and not ends_the_name))
        if len(word) < 2 or (is_a_plain_word and not follows_a_particle):
            break
        length = place - index + 1
    return length


def _has_a_word_for_a_surname(text: str, words: list[re.Match[str]], length: int) -> bool:
    """In "my name is declan furlong, ..." a word that ends the clause is the surname, though no list has it."""
    if length != 1 or len(words) != 2 or text[words[0].end() : words[1].start()] != " ":
        return False
    is_announced = _NAME_IS.search(text, max(0, words[0].start() - 12), words[0].start())
    last = words[1][0]
    is_unlike_a_name = is_no_name(last) or last in ("please", "thanks", "again", "too", "now", "speaking", "though")
    return bool(is_announced and _ENDS_THE_CLAUSE.match(text, words[1].end())) and not is_unlike_a_name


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
    is_an_auxiliary = last in ("will", "may") and bool(_AFTER_AN_AUXILIARY.match(after))
    stands_alone = bool(_ENDS_THERE.match(after)) and not is_an_auxiliary
    is_no_verb = first not in ALSO_GRAMMAR or stands_alone

    if _INTRODUCES.search(before):
        is_plausible = is_given or is_family_name(last) or len(name) > 1
        is_no_word = len(first) > 2 and not is_ordinary(first) and not first.endswith(("ed", "ing", "ly", "s", "t"))
        is_plausible |= is_no_word and bool(_AFTER_KIN.search(before))
        is_sure = is_full or is_only_a_name or _follows_a_title(text, name[0])
        return is_sure or (is_popular and is_no_verb) or (is_plausible and stands_alone)
    is_unknown_word = len(first) > 2 and not is_ordinary(first)
    if is_unknown_word and _ADDRESSES_SOMEONE.search(before) and _ENDS_THE_CLAUSE.match(after):
        return True
    if is_full and is_chiefly_a_name(first):
        return True
    if not is_given or not _TAKES_A_PERSON.search(before):
        return False
    if is_full:
        return (first not in ("will", "may") or (stands_alone and is_family_name(last))) and (
            is_popular or is_only_a_name or _is_only_a_family_name(last)
        )
    is_beside_a_name = bool(_AND_ANOTHER.search(before)) and is_given_name(before.split()[-2]) and stands_alone
    if is_beside_a_name or _ACTS.match(after) or (_ONLY_A_PERSON.search(before) and is_no_verb):
        return is_only_a_name or is_popular
    ends_the_clause = after[:1] in ("", ",", ".") and first not in ALSO_GRAMMAR and is_popular
    return (is_only_a_name and (len(first) > 3 or is_popular)) or (
        ends_the_clause and _NAMED.search(before) is not None
    )
