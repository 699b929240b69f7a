"""Finds Chinese names: a surname and one or two characters, backed by the words around it or by jieba's tags."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from faker.providers.person.zh_CN import Provider as Mainland
from faker.providers.person.zh_TW import Provider as Taiwan

from samplers.deidentify.found import Found, matches
from samplers.deidentify.words import HAN

_COMPOUND = (
    "欧阳|歐陽|司马|上官|诸葛|东方|皇甫|尉迟|公孙|慕容|长孙|宇文"
    "|司徒|夏侯|令狐|端木|独孤|南宫|轩辕|闻人|西门|申屠|呼延|钟离"
)
_SIMPLIFIED = ("肖", "付", "闫")
_LISTED = {*Mainland.last_names, *Taiwan.last_names, *_SIMPLIFIED}
_MOSTLY_PLAIN_WORDS = set("都那和但位计门")  # These rare surnames are far more often plain words.
_SURNAMES = "".join(sorted(name for name in _LISTED - _MOSTLY_PLAIN_WORDS if len(name) == 1))
# Faker lists surnames by frequency.
_FREQUENT = {*list(Mainland.last_names)[:150], *list(Taiwan.last_names)[:60], *_SIMPLIFIED}
_SURNAME = f"(?:{_COMPOUND}|[{_SURNAMES}])"
# These characters often follow a name, and are all but unknown inside one.
_NOT_GIVEN = (
    "的了是在和跟给把被说吗呢吧啊呀哦嘛就也都还要去到让请电手地收订这那"
    "我你他她们不没有已下买寄发退帮对与及或号身本先女个用卡票单款费些"
)
_GIVEN = f"(?:(?![{_NOT_GIVEN}]){HAN})"
_NAME = re.compile(f"{_SURNAME}{_GIVEN}{{1,2}}")
_SURE_CUE = re.compile(
    "(?:(?:我|他|她|人|名字?)叫[做作]?|姓名|名字|户名|戶名|署名|户主|机主|车主"
    "|(?:收[件货貨款]|寄件|发件|联系|聯繫|聯絡|乘[机车客]|持卡|申请|投保|被保|入住|签收|开户|负责|经办)人)"
    '(?:姓名|名字)?(?P<link>是|为|為|叫|[写填改换][成为的]?是?|:)?[\\s:"“【]{0,3}'
)
_LIKELY_CUE = re.compile(
    "(?:本人|乘客|旅客|客户|用户|会员|客服|快递员|骑手|司机|师傅|经理|老公|老婆|爱人|妈|爸|母亲|父亲|儿子|女儿"
    "|朋友|同事|室友|孩子|姐|哥|弟|妹|尊敬的|亲爱的|联系|备注|[写填改换][成为的]|[是给找叫和跟请帮替])[\\s:,]?$"
)
_TITLE = "先生|女士|小姐|老师|师傅|经理|同学|医生|阿姨|太太"
_TITLED = re.compile(rf"{_SURNAME}{_GIVEN}{{0,2}}?(?= ?(?:{_TITLE}))|(?<=[我贵免]姓){_SURNAME}")
_DATA_AFTER = re.compile(r"[\s,:、/()]{0,3}(?:收(?![到货件款费])|电话|電話|手机|手機|身份证|\+?\d{3}[\d -]{5})")
_DATA_BEFORE = re.compile(r"\d{4}[\s,]{0,2}$")
_BETWEEN_DATA = re.compile(rf"(?<=[\d号室栋楼][\s,])(?P<value>{HAN}{{2,4}})(?=[\s,]1[3-9]\d{{9}})")
_MINORITY = re.compile(f"{HAN}{{2,5}}[·•]{HAN}{{2,5}}")
_ASKS_NAME = re.compile("姓名|名字|称呼|贵姓")
# jieba's dictionary tags these everyday words of a support chat as names.
_NOT_NAMES = re.compile("谢谢|謝謝|多谢|支付宝|余额宝|明白|白金|黄金|金额|顺丰|高铁|高峰|安静|宝贝|宝宝|麻烦|马上|邮费")


class _TaggedWord(NamedTuple):
    """This is a word as jieba splits the text, with its part of speech. The tags of people's names begin with `nr`."""

    word: str
    tag: str


Tags = dict[int, _TaggedWord]  # The key is the position at which the word starts.
_NO_WORD = _TaggedWord("", "")


def find_names(text: str, asked: str) -> Iterator[Found]:
    tags = _tag(text)
    found = [*matches(_MINORITY, text, "NAME"), *_after_labels(text, tags), *_by_context(text, asked, tags)]
    found += [item for item in matches(_BETWEEN_DATA, text, "NAME") if not _DATA_AFTER.match(text, item.end - 2)]
    found += _with_titles(text, tags)
    return (item for item in found if not _NOT_NAMES.match(text, item.start))


def _tag(text: str) -> Tags:
    import rjieba  # Its dictionary takes a second and 60 MB, which English traffic need not pay.

    tags: Tags = {}
    at = 0
    for word, tag in rjieba.tag(text):
        tags[at] = _TaggedWord(word, tag)
        at += len(word)
    return tags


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
    return len(word) > 1 and not tag.startswith("nr") and not re.match(_COMPOUND, word)


def _name_end(text: str, tags: Tags, start: int) -> int:
    """Returns the end of the name that starts here, or 0 if none does."""
    match = _NAME.match(text, start)
    if not match:
        return 0
    last = match.end() - 1
    if len(match[0]) > 2 and _is_plain_word(tags, last):  # The last character is the start of the next word.
        return last
    return match.end()


def _after_labels(text: str, tags: Tags) -> Iterator[Found]:
    for cue in _SURE_CUE.finditer(text):
        start = cue.end()
        alone = re.match(rf"{_GIVEN}{{2,4}}(?!{HAN})", text[start : start + 5])
        end = _name_end(text, tags, start)
        if alone and (end or cue["link"] == ":"):
            yield Found(start, start + alone.end(), "NAME")
        elif end and (not _is_plain_word(tags, start) or text[start] in _FREQUENT):
            yield Found(start, end, "NAME")


def _by_context(text: str, asked: str, tags: Tags) -> Iterator[Found]:
    for surname in re.finditer(_SURNAME, text):
        start = surname.start()
        if not (end := _name_end(text, tags, start)):
            continue
        word, tag = tags.get(start, _NO_WORD)
        compound = len(surname[0]) > 1
        frequent = compound or surname[0] in _FREQUENT
        full = end - start > 2
        alone = not re.match(HAN, text[start - 1 : start]) and not re.match(HAN, text[end : end + 1])
        beside_data = bool(_DATA_AFTER.match(text, end) or _DATA_BEFORE.search(text[max(0, start - 6) : start]))
        cued = bool(_LIKELY_CUE.search(text[max(0, start - 5) : start]))
        starts_plain_word = _is_plain_word(tags, start)
        one_word = starts_plain_word and len(word) >= end - start
        if tag.startswith("nr") and len(word) > 1:
            is_name = len(word) > 2 or cued or beside_data or (frequent and word[1] not in "子花叶皮")
            tagged_end = start + min(len(word), 4)
            end = max(end, tagged_end) if _may_end_a_name(tags, start + len(word)) else tagged_end
        elif not word:  # The surname is inside one of jieba's words, as a name that it does not know often is.
            is_name = beside_data and (cued or (frequent and full))
        elif alone:
            is_name = (
                bool(_ASKS_NAME.search(asked))
                or (beside_data and (frequent or not one_word))
                or (frequent and not starts_plain_word)
                or (full and not one_word and len(text) < 200)
            )
        else:
            is_name = (
                (beside_data and not one_word and (full or frequent))
                or (cued and compound)
                or (cued and not starts_plain_word and (frequent or _is_tagged_as_name(tags, start + 1)))
            )
        if is_name:
            yield Found(start, end, "NAME")


def _is_tagged_as_name(tags: Tags, start: int) -> bool:
    return tags.get(start, _NO_WORD).tag.startswith("nr")


def _may_end_a_name(tags: Tags, at: int) -> bool:
    """Says whether a character left over after a tagged name is likelier its last than a word of its own."""
    word, tag = tags.get(at, _NO_WORD)
    return len(word) == 1 and tag[:1] not in ("d", "p", "u", "c", "r", "y", "f", "m")
