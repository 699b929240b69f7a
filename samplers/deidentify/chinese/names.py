"""Detection of Chinese names: a surname and one or two characters, supported by context or by jieba's tags."""

import re
from collections.abc import Iterator

from samplers.deidentify.chinese.characters import (
    COMPOUND_SURNAMES,
    FREQUENT_SURNAMES,
    GIVEN,
    NAME_PARTS,
    NOT_GIVEN,
    OF_SOUNDS,
    ONLY_IN_NAMES,
    SURNAMES,
)
from samplers.deidentify.chinese.evidence import (
    DATA_AFTER,
    GRAMMAR_SURNAMES,
    PossibleName,
    SplitText,
    Tags,
    evidence,
    is_spoken_of_as_a_person,
    tag_words,
)
from samplers.deidentify.spans import EntitySpan, matches
from samplers.deidentify.words import HAN

_SURNAME = f"(?:{COMPOUND_SURNAMES}|[{SURNAMES}])"
_GIVEN = f"(?:(?![{NOT_GIVEN}]){HAN})"
_OF_A_GIVEN_NAME = f"(?:{_GIVEN}|有(?=[福才财志德为根])|发(?=[、,。的和与]|$))"
_NAME = re.compile(f"{_SURNAME}(?P<given>{_OF_A_GIVEN_NAME}{{1,2}})")
_AT_A_SURNAME = re.compile(f"(?=(?P<surname>{_SURNAME})(?P<given>{_OF_A_GIVEN_NAME}{{0,2}}))")
_SURE_CUE = re.compile(
    "(?:(?:我|他|她|人|名字?)叫[做作]?|姓名|名字|户名|戶名|署名|户主|机主|车主"
    "|(?:收[件货貨款]|寄件|发件|联系|聯繫|聯絡|乘[机车客]|持卡|申请|投保|被保|入住|签收|开户|负责|经办)人)"
    '(?:姓名|名字)?(?P<link>是|为|為|叫|[写填改换][成为的]?是?|:)?[\\s:"“【]{0,3}'
)
_LIKELY_CUE = re.compile(
    "(?:本人|乘客|旅客|客户|用户|会员|客服|快递员|骑手|司机|师傅|经理|老公|老婆|爱人|妈|爸|母亲|父亲|儿子|女儿"
    "|朋友|同事|室友|孩子|姐|哥|弟|妹|尊敬的|亲爱的|联系|备注|[写填改换][成为的]|[是给找叫和跟请帮替])[\\s:,]?$"
)
_TITLE = (
    "先生|女士|小姐|老师|师傅|经理|同学|医生|阿姨|太太|大爷|大妈|奶奶|爷爷|叔叔|律师|教授|主任"
    "|伯伯|管家|大夫|护士|警官|先森|童鞋"
)
_A_TITLE = re.compile(f"{_TITLE}|总(?![是共计额部结数体价监裁经])")
_TITLED = re.compile(rf"{_SURNAME}{_GIVEN}{{0,2}}?(?= ?(?:{_TITLE}))|{_SURNAME}(?={_A_TITLE.pattern})")
_NAMED_SURNAME = re.compile(f"(?<=[我贵免位他她个]姓){_SURNAME}|(?<=姓)(?![名们氏]){HAN}(?=的)")
_BETWEEN_DATA = re.compile(rf"(?<=[\d号室栋楼][\s,])(?P<value>{HAN}{{2,4}})(?=[\s,]1[3-9]\d{{9}})")
_DOTTED = re.compile(f"{HAN}{{2,5}}[·•]{HAN}{{2,5}}")
_FOREIGN = re.compile(f"[{OF_SOUNDS}]{{3,8}}")
_OF_PARTS = re.compile(f"(?!尼玛(?!{NAME_PARTS}))(?:{NAME_PARTS}){{1,2}}")  # By itself, 尼玛 is an oath.
_CLOSES = re.compile(
    "$|[^一-鿿]|[的是在于已将说称曾因和与向把被为也就还正从对给则又等要想没未不住系持]|今年|上[周个月]|昨|本[人周月]|目前"
    "|表示|反映|来电|申请|购买|提[出交]|要求|投诉|咨询|办理|负责|联系|先生|女士"
)
_ASKS_NAME = re.compile("姓名|名字|称呼|贵姓")
_FAMILIAR = re.compile(f"[小老阿](?P<value>[{''.join(sorted(FREQUENT_SURNAMES))}])")
# Among friends a name has no surname, as in 小雯, 婷婷, 杰哥 and 嘉欣.
_GIVEN_ALONE = re.compile(f"[小阿][{ONLY_IN_NAMES}]|[{ONLY_IN_NAMES}][哥姐妹{ONLY_IN_NAMES}]")
_NOT_NAMES = re.compile(
    "信息|高峰[时期段]|顾客|白领|谢谢|謝謝|多谢|支付宝|余额宝|明白|白金|黄金|金额|顺丰|高铁|安静|宝贝|宝宝|麻烦|马上|邮费|居民|安全|[由向于]客户"
)


def find_names(text: str, question: str) -> Iterator[EntitySpan]:
    tags = tag_words(text, guesses=False)
    found = [*_dotted(text, tags), *matches(_OF_PARTS, text, "NAME"), *_after_labels(text, tags)]
    found += _by_context(text, question, tags)
    found += (item for item in matches(_FAMILIAR, text, "NAME") if _is_familiar_name(tags, item))
    found += [item for item in matches(_BETWEEN_DATA, text, "NAME") if not DATA_AFTER.match(text, item.end - 2)]
    found += _with_titles(text, tags)
    found += (item for item in matches(_FOREIGN, text, "NAME") if _is_a_foreign_name(text, tags, item))
    found += (item for item in matches(_GIVEN_ALONE, text, "NAME") if _is_no_other_word(tags, item))
    return (item for item in found if not _is_an_everyday_word(text, item))


def _is_an_everyday_word(text: str, item: EntitySpan) -> bool:
    """Return whether a span is a common word, and not a name that only begins with one, as 黄金凤 does."""
    word = _NOT_NAMES.match(text, item.start)
    return word is not None and (word.end() >= item.end or text[item.end - 1] not in GIVEN)


def _dotted(text: str, tags: Tags) -> Iterator[EntitySpan]:
    """Yield names such as 艾力·买买提, without the plain words that touch them."""
    for match in _DOTTED.finditer(text):
        dot = match.start() + max(match[0].find("·"), match[0].find("•"))
        plain = [start for start in range(match.start() - 1, match.end()) if tags[start].is_common]
        start = max([match.start(), *(at + len(tags[at].word) for at in plain if at + len(tags[at].word) < dot - 1)])
        grammar = [at for at in range(dot + 3, match.end()) if text[at] in NOT_GIVEN]
        end = min([match.end(), *grammar, *(at for at in plain if at > dot + 2)])
        is_foreign = text[dot + 1] in OF_SOUNDS and text[dot + 2] in OF_SOUNDS
        if is_foreign and tags[dot - 2].word:
            start = min(start, dot - 2)
        if is_foreign or not (tags[dot - 2].is_common or tags[dot + 1].is_common):  # The dot also parts titles.
            yield EntitySpan(start, end, "NAME")


def _with_titles(text: str, tags: Tags) -> Iterator[EntitySpan]:
    at = 0
    while match := _TITLED.search(text, at):
        start, end = match.span()
        word = tags[start].word
        may_start_name = word and not _is_plain_word(tags, start)
        is_a_preposition = text[start] in "由向" and end - start > 1 and text[start + 1] in SURNAMES
        is_plausible = may_start_name or _A_TITLE.search(word) or _LIKELY_CUE.search(text, max(0, start - 5), start)
        if is_plausible and not is_a_preposition and not text.startswith("班主任", start):
            yield _with_propagation(EntitySpan(start, end, "NAME"))
            at = end
        else:
            at = start + 1
    yield from map(_with_propagation, matches(_NAMED_SURNAME, text, "NAME"))


def _with_propagation(name: EntitySpan) -> EntitySpan:
    """Return the span with propagation limited if it is one character, which is too common to search for."""
    return name._replace(propagation="anywhere" if name.end - name.start > 1 else "whole_value")


def _is_plain_word(tags: Tags, start: int) -> bool:
    """Return whether a word of several characters starts here that jieba does not take for a name."""
    first = tags[start]
    return len(first.word) > 1 and not first.is_a_name and not re.match(COMPOUND_SURNAMES, first.word)


def _name_end(text: str, tags: Tags, start: int) -> int:
    """Return the end of the name that starts here, or 0 if none does."""
    match = _NAME.match(text, start)
    if not match:
        return 0
    last = match.end() - 1
    if len(match["given"]) == 1:
        return match.end()
    if text[last] in GIVEN:
        is_whole_without = text[last - 1] in GIVEN and last - start == 2
        begins_next_word = is_whole_without and _is_plain_word(tags, last) and not _CLOSES.match(text, last + 1)
    else:
        is_grammar = tags[last].tag[:1] in ("p", "d", "u", "c", "r", "y", "f", "m")
        begins_next_word = _is_plain_word(tags, last) or is_grammar or bool(_CLOSES.match(text, last))
    return last if begins_next_word else match.end()


def _after_labels(text: str, tags: Tags) -> Iterator[EntitySpan]:
    for cue in _SURE_CUE.finditer(text):
        start = cue.end()
        alone = re.match(rf"{_GIVEN}{{2,4}}(?!{HAN})", text[start : start + 5])
        end = _name_end(text, tags, start)
        if alone and (end or cue["link"] == ":"):
            yield EntitySpan(start, start + alone.end(), "NAME")
        elif end and (not _is_plain_word(tags, start) or text[start] in FREQUENT_SURNAMES):
            yield EntitySpan(start, end, "NAME")


def _is_familiar_name(tags: Tags, item: EntitySpan) -> bool:
    """Return whether 小 or 老 with a surname is someone's name, and not a word such as 小时 or the start of one."""
    prefix = tags[item.start - 1]
    if len(prefix.word) == 1:
        return len(tags[item.start].word) == 1 or tags[item.start].is_a_name
    return prefix.is_a_name or prefix.tag == "r"


def _is_a_foreign_name(text: str, tags: Tags, item: EntitySpan) -> bool:
    """Return whether a transliteration is used as a person's name. Brands and medicines are transliterated too."""
    first = tags[item.start]
    is_whole = first.is_a_name and len(first.word) > 1 and bool(tags.ending_at(item.end).word)
    return is_whole and is_spoken_of_as_a_person(text, item.start, item.end)


def _is_no_other_word(tags: Tags, item: EntitySpan) -> bool:
    """Return whether jieba takes the characters for a name, or leaves each of them by itself."""
    first = tags[item.start]
    if len(first.word) == item.end - item.start:
        return first.is_a_name
    return all(len(tags[at].word) == 1 for at in range(item.start, item.end))


def candidates(text: str) -> Iterator[PossibleName]:
    """Yield each surname with one and with two characters after it. A two-character surname may also stand alone."""
    for surname in _AT_A_SURNAME.finditer(text):
        start, given_start = surname.span("surname")
        shortest = 0 if given_start - start > 1 else 1
        title = _A_TITLE.search(text, given_start, given_start + 3)
        longest = min(len(surname["given"]), title.start() - given_start if title else 2)
        for length in range(shortest, longest + 1):
            yield PossibleName(start, given_start, given_start + length)


def _by_context(text: str, question: str, tags: Tags) -> Iterator[EntitySpan]:
    """Yield the candidates with a positive score. Of those that overlap, the highest score wins."""
    split = SplitText(text, tags, tag_words(text, guesses=True))
    is_answer = len(text) < 8 and _ASKS_NAME.search(question)
    weighed = [(evidence(split, candidate), candidate) for candidate in candidates(text)]
    taken = bytearray(len(text))
    for weight, candidate in sorted(weighed, reverse=True):
        start, _, end = candidate
        if (weight > 0 or is_answer) and not any(taken[start:end]):
            taken[start:end] = b"\1" * (end - start)
            yield EntitySpan(
                start - _follows_its_surname(tags, start), end + _takes_one_more(text, tags, candidate), "NAME"
            )


def _follows_its_surname(tags: Tags, start: int) -> bool:
    """Return whether the character before `start` is the real surname, or a married woman's first surname."""
    before = tags[start - 1]
    return (
        len(before.word) == 1 and before.word in SURNAMES and before.word not in GRAMMAR_SURNAMES and before.is_a_name
    )


def _takes_one_more(text: str, tags: Tags, name: PossibleName) -> bool:
    """Return whether the next character is usual in given names, begins no common word, and fits in the given name."""
    room = 2 + (text[name.given_start : name.given_start + 1] in FREQUENT_SURNAMES)
    following = text[name.end : name.end + 1]
    is_free = not tags[name.end].is_common or name.given_start - name.start > 1
    is_lone = following in GIVEN and following not in NOT_GIVEN and is_free and not _CLOSES.match(text, name.end)
    return 0 < name.end - name.given_start < room and is_lone
