"""Finds Chinese names: a surname and one or two characters, backed by the words around it or by jieba's tags."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from samplers.deidentify.chinese_characters import (
    COMPOUND_SURNAMES,
    FREQUENT_SURNAMES,
    GIVEN,
    NAME_PARTS,
    ONLY_IN_NAMES,
    ROLES,
    SURNAMES,
)
from samplers.deidentify.found import Found, matches
from samplers.deidentify.words import HAN

_SURNAME = f"(?:{COMPOUND_SURNAMES}|[{SURNAMES}])"
# These characters often follow a name, and are all but unknown inside one.
_NOT_GIVEN = (
    "的了是在和跟给把被说吗呢吧啊呀哦嘛就也都还要去到让请电手地收订这那"
    "我你他她们不没有已下买寄发退帮对与及或号身本先女个用卡票单款费些仍"
)
_GIVEN = f"(?:(?![{_NOT_GIVEN}]){HAN})"
_NAME = re.compile(f"{_SURNAME}(?P<given>(?:{_GIVEN}|有(?=[福才志德为])){{1,2}})")
_SURE_CUE = re.compile(
    "(?:(?:我|他|她|人|名字?)叫[做作]?|姓名|名字|户名|戶名|署名|户主|机主|车主"
    "|(?:收[件货貨款]|寄件|发件|联系|聯繫|聯絡|乘[机车客]|持卡|申请|投保|被保|入住|签收|开户|负责|经办)人)"
    '(?:姓名|名字)?(?P<link>是|为|為|叫|[写填改换][成为的]?是?|:)?[\\s:"“【]{0,3}'
)
_LIKELY_CUE = re.compile(
    "(?:本人|乘客|旅客|客户|用户|会员|客服|快递员|骑手|司机|师傅|经理|老公|老婆|爱人|妈|爸|母亲|父亲|儿子|女儿"
    "|朋友|同事|室友|孩子|姐|哥|弟|妹|尊敬的|亲爱的|联系|备注|[写填改换][成为的]|[是给找叫和跟请帮替])[\\s:,]?$"
)
_TITLE = "先生|女士|小姐|老师|师傅|经理|同学|医生|阿姨|太太|大爷|大妈|奶奶|爷爷|叔叔|律师|教授|主任|先森|童鞋"
_TITLED = re.compile(rf"{_SURNAME}{_GIVEN}{{0,2}}?(?= ?(?:{_TITLE}))|(?<=[我贵免位他她]姓){_SURNAME}")
_DATA_AFTER = re.compile(r"[\s,:、/()]{0,3}(?:收(?![到货件款费条])|电话|電話|手机|手機|身份证|\+?\d{3}[\d -]{5})")
_DATA_BEFORE = re.compile(r"\d{4}[\s,]{0,2}$")
_BETWEEN_DATA = re.compile(rf"(?<=[\d号室栋楼][\s,])(?P<value>{HAN}{{2,4}})(?=[\s,]1[3-9]\d{{9}})")
_DOTTED = re.compile(f"{HAN}{{2,5}}[·•]{HAN}{{2,5}}")
_OF_PARTS = re.compile(f"(?!尼玛(?!{NAME_PARTS}))(?:{NAME_PARTS}){{1,2}}")  # By itself, 尼玛 is an oath.
_AFTER_A_ROLE = re.compile(f'(?:{ROLES})[:,“"(]?$')
_OPENS = re.compile(
    r"(?:^|[^\w]|\d|[给为由按与和跟同把向对说了的是叫请让找到替及称被据经]|通知|提醒|联系|告知|建议|关于|委托)$"
)
_CLOSES = re.compile(
    "$|[^一-鿿]|[的是在于已将说称曾因和与向把被为也就还正从对给则又等要想没未不住系持]|今年|上[周个月]|昨|本[人周月]|目前"
    "|表示|反映|来电|申请|购买|提[出交]|要求|投诉|咨询|办理|负责|联系|先生|女士"
)
_ASKS_NAME = re.compile("姓名|名字|称呼|贵姓")
# jieba's dictionary tags these everyday words of a support chat as names.
_SHOP = re.compile("路|街|镇|村|牌|公司|集团|大厦|酒店|超市|医院|大学|银行|旗舰店|[市省县区]")
# The key is the length of a given name, and how many of its characters are usual in names. A surname of two
# characters may stand alone.
_OF_CHARACTERS = {(2, 2): 3, (2, 1): 0, (2, 0): -1, (1, 1): 1, (1, 0): -1, (0, 0): 1}
_ENOUGH = 5
_ALSO_GRAMMAR = "于由向时万成常曾单应过全付查谢从来连经能却路年高多后包车计米明通边别"
_FAMILIAR = re.compile(f"[小老阿](?P<value>[{''.join(sorted(FREQUENT_SURNAMES))}])")
# Among friends a name has no surname, as in 小雯, 婷婷, 杰哥 and 嘉欣.
_GIVEN_ALONE = re.compile(f"[小阿][{ONLY_IN_NAMES}]|[{ONLY_IN_NAMES}][哥姐妹{ONLY_IN_NAMES}]")
_NOT_NAMES = re.compile(
    "顾客|白领|谢谢|謝謝|多谢|支付宝|余额宝|明白|白金|黄金|金额|顺丰|高铁|高峰|安静|宝贝|宝宝|麻烦|马上|邮费|居民|安全|[由向于]客户"
)


class _TaggedWord(NamedTuple):
    """This is a word as jieba splits the text, with its part of speech. The tags of people's names begin with `nr`."""

    word: str
    tag: str


Tags = dict[int, _TaggedWord]  # The key is the position at which the word starts.
_NO_WORD = _TaggedWord("", "")


def find_names(text: str, asked: str) -> Iterator[Found]:
    tags = _tag(text, guesses=False)
    found = [*_dotted(text, tags), *matches(_OF_PARTS, text, "NAME"), *_after_labels(text, tags)]
    found += _by_context(text, asked, tags)
    found += (item for item in matches(_FAMILIAR, text, "NAME") if _is_familiar_name(tags, item))
    found += [item for item in matches(_BETWEEN_DATA, text, "NAME") if not _DATA_AFTER.match(text, item.end - 2)]
    found += _with_titles(text, tags)
    found += (item for item in matches(_GIVEN_ALONE, text, "NAME") if _is_no_other_word(tags, item))
    return (item for item in found if not _NOT_NAMES.match(text, item.start))


def _tag(text: str, guesses: bool) -> Tags:
    """With `guesses`, jieba also joins characters that its dictionary leaves apart. Only its `nr` is then of use."""
    import rjieba  # Its dictionary takes a second and 60 MB, which English traffic need not pay.

    tags: Tags = {}
    at = 0
    for word, tag in rjieba.tag(text, guesses):
        tags[at] = _TaggedWord(word, tag)
        at += len(word)
    return tags


def _dotted(text: str, tags: Tags) -> Iterator[Found]:
    """Yields names such as 艾力·买买提, without the plain words that touch them."""
    for match in _DOTTED.finditer(text):
        dot = match.start() + max(match[0].find("·"), match[0].find("•"))
        plain = [start for start in tags if match.start() - 1 <= start < match.end() and _is_common_word(tags, start)]
        start = max([match.start(), *(at + len(tags[at].word) for at in plain if at + len(tags[at].word) < dot - 1)])
        end = min([match.end(), *(at for at in plain if at > dot + 2)])
        if not (_is_common_word(tags, dot - 2) or _is_common_word(tags, dot + 1)):  # The dot also parts titles.
            yield Found(start, end, "NAME")


def _is_common_word(tags: Tags, start: int) -> bool:
    word, tag = tags.get(start, _NO_WORD)
    return len(word) > 1 and tag in ("n", "v", "vn", "p", "c", "d", "r", "t", "f", "a", "ad", "m")


def _with_titles(text: str, tags: Tags) -> Iterator[Found]:
    for item in matches(_TITLED, text, "NAME"):
        word = tags.get(item.start, _NO_WORD).word
        may_start_name = word and not _is_plain_word(tags, item.start)
        before = text[max(0, item.start - 5) : item.start]
        if may_start_name or re.search(_TITLE, word) or _LIKELY_CUE.search(before):
            yield item._replace(carry="anywhere" if item.end - item.start > 1 else "whole_value")


def _is_plain_word(tags: Tags, start: int) -> bool:
    """Says whether a word of several characters starts here that jieba does not take for a name."""
    word, tag = tags.get(start, _NO_WORD)
    return len(word) > 1 and not tag.startswith("nr") and not re.match(COMPOUND_SURNAMES, word)


def _name_end(text: str, tags: Tags, start: int) -> int:
    """Returns the end of the name that starts here, or 0 if none does."""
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
        is_grammar = tags.get(last, _NO_WORD).tag[:1] in ("p", "d", "u", "c", "r", "y", "f", "m")
        begins_next_word = _is_plain_word(tags, last) or is_grammar or bool(_CLOSES.match(text, last))
    return last if begins_next_word else match.end()


def _after_labels(text: str, tags: Tags) -> Iterator[Found]:
    for cue in _SURE_CUE.finditer(text):
        start = cue.end()
        alone = re.match(rf"{_GIVEN}{{2,4}}(?!{HAN})", text[start : start + 5])
        end = _name_end(text, tags, start)
        if alone and (end or cue["link"] == ":"):
            yield Found(start, start + alone.end(), "NAME")
        elif end and (not _is_plain_word(tags, start) or text[start] in FREQUENT_SURNAMES):
            yield Found(start, end, "NAME")


def _is_familiar_name(tags: Tags, item: Found) -> bool:
    """Says whether 小 or 老 with a surname is someone's name, and not a word such as 小时 or the start of one."""
    word, tag = tags.get(item.start - 1, _NO_WORD)
    return tag.startswith("nr") or (len(word) == 1 and len(tags.get(item.start, _NO_WORD).word) == 1)


def _is_no_other_word(tags: Tags, item: Found) -> bool:
    """Says whether jieba takes the characters for a name, or leaves each of them by itself."""
    word, tag = tags.get(item.start, _NO_WORD)
    if len(word) == item.end - item.start:
        return tag.startswith("nr")
    return all(len(tags.get(at, _NO_WORD).word) == 1 for at in range(item.start, item.end))


def _by_context(text: str, asked: str, tags: Tags) -> Iterator[Found]:
    guessed = {start: len(word) for start, (word, tag) in _tag(text, guesses=True).items() if tag.startswith("nr")}
    end = 0
    for surname in re.finditer(_SURNAME, text):
        start = surname.start()
        if start < end or not (candidate_end := _name_end(text, tags, start)):
            continue
        is_answer = len(text) < 8 and _ASKS_NAME.search(asked)
        if is_answer or _evidence(text, tags, surname, candidate_end, guessed.get(start, 0)) >= _ENOUGH:
            word, tag = tags.get(start, _NO_WORD)
            end = max(candidate_end, start + min(len(word), 4)) if tag.startswith("nr") else candidate_end
            yield Found(start, end, "NAME")


def _evidence(text: str, tags: Tags, surname: re.Match[str], end: int, guessed_length: int) -> int:
    """Weighs the candidate's own characters, how jieba splits the text there, and the words on either side."""
    start = surname.start()
    given = text[surname.end() : end]
    name_characters = sum(character in GIVEN for character in given)
    word, tag = tags.get(start, _NO_WORD)
    is_verb_and_object = _is_common_word(tags, surname.end()) and name_characters < 2  # This is as in 查物流.
    is_a_place = tag == "ns" and len(word) > 2
    if (
        is_verb_and_object
        or is_a_place
        or _SHOP.match(text, end)
        or (len(word) > end - start + 1 and not tag.startswith("nr"))
    ):
        return 0

    is_compound = len(surname[0]) > 1
    evidence = _OF_CHARACTERS[len(given), name_characters] + 2 * is_compound + (surname[0] in FREQUENT_SURNAMES)
    if not word:  # The surname is inside another word.
        evidence -= 2
    elif len(word) <= len(surname[0]):
        evidence += 1 + 2 * (guessed_length > 1) - (surname[0] in _ALSO_GRAMMAR)
    elif tag.startswith("nr"):
        # The dictionary gives this tag to many plain words too, most of which begin with a rare surname.
        evidence += (4 if len(word) > 2 else 2) - 2 * (surname[0] not in FREQUENT_SURNAMES)
    else:
        evidence -= 1 + (len(word) > 2)
    jieba_agrees = (
        guessed_length == end - start and surname[0] in FREQUENT_SURNAMES and not _is_common_word(tags, start)
    )
    return evidence + jieba_agrees + _evidence_around(text, tags, start, end)


def _evidence_around(text: str, tags: Tags, start: int, end: int) -> int:
    before = text[max(0, start - 6) : start]
    follows_a_role = bool(_AFTER_A_ROLE.search(before))
    previous_word, previous_tag = tags.get(start - 2, _NO_WORD)
    follows_a_verb = previous_tag == "v" and len(previous_word) == 2
    opens = follows_a_role or follows_a_verb or bool(_OPENS.search(before) or _LIKELY_CUE.search(before))
    closes = bool(_CLOSES.match(text, end)) or tags.get(end, _NO_WORD).tag in ("v", "d", "p", "t")
    is_beside_data = bool(_DATA_AFTER.match(text, end) or _DATA_BEFORE.search(before))
    return opens + closes + 3 * follows_a_role + 3 * is_beside_data
