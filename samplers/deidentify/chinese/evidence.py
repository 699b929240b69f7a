"""A logistic regression that scores whether a surname and the characters after it are a name.

Its features come from the characters, their context, and jieba's word segmentation and part-of-speech tags.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from samplers.deidentify.chinese.characters import FREQUENT_SURNAMES, GIVEN, NOT_GIVEN, ONLY_IN_NAMES, ROLES

# Log odds times four, fitted by `benchmarks/chinese_weights.py`. Run it again after changing a feature.
_WEIGHTS = {
    "any candidate": -24,
    "a compound surname": 13,
    "a frequent surname": 6,
    "a surname that is also grammar": -3,
    "one usual character": 9,
    "two usual characters": 21,
    "only the first is usual": 5,
    "only the second is usual": 7,
    "neither of two is usual": 3,
    "a character that only names have": 2,
    "the form of a village's name": -4,
    "it starts inside a word": -8,
    "it ends inside a word": -15,
    "the dictionary has it as a name": -6,
    "the dictionary has the two as a name": 0,
    "the dictionary has it as a place or a term": 2,
    "the dictionary has it as a plain word": 1,
    "it starts with a plain word": 2,
    "the surname stands apart": 8,
    "the surname is tagged as one": 3,
    "the given name is a common word": -2,
    "the last character is a verb or grammar": -8,
    "jieba guesses this name": 9,
    "jieba guesses a longer name": -2,
    "after a role": 8,
    "after a word that takes a person": 6,
    "after counting or buying": -5,
    "at the start of a clause": 6,
    "after a verb": 4,
    "beside personal data": 7,
    "before a word for a place or a product": -7,
    "before what a person does": 10,
    "at the end of a clause": 6,
    "before grammar": 6,
    "a he or a she follows": 2,
    "before a verb": 5,
    "before a character that only names have": -16,
    "before a lone usual character": -12,
}

GRAMMAR_SURNAMES = "于由向时万成常曾单应过全付查谢从来连经能却路年高多后包车计米明通边别祝"
_AFTER_A_ROLE = re.compile(rf'(?:{ROLES}|老人|师傅|实习生|隔壁|尊敬的|亲爱的)[:,“"(]?$')
_TAKES_A_PERSON = re.compile(
    r"(?:[给由与和跟同把向对叫请让找替被据]|通知|提醒|联系上?|告知|建议|委托|转交|变更为|[换改]成|回访|回复|确认|核实"
    r"|安排|陪同|答复|接待|协助|一下|接到|找到|对于|交给|[劝帮告听])了?$"
)
_LINKS = re.compile("[是为在到及经]了?$")
_COUNTS_OR_BUYS = re.compile("[买卖吃喝穿]了?$|[盆束瓶盒双件款条斤袋箱份片朵套]$")
_ACTS = re.compile(
    "[说称已曾因]|声称|本人|今[天年日]|[上下本]周|上个?月|昨|目前|表示|反映|来电|申请|购买|提[出交供到]|要求|投诉|咨询|办理|负责"
    "|联系|签[收字]|委托|同意|希望|预[约订]|名下|致电|留言|认为|询问|报修|下单|证明"
    "|夫妇|一家|家[的里]|母[子女]|父[子女]|等[人\\d二三四两]"
)
_GOES_ON = re.compile("[的是在于将和与向把被为也就还正从对给则又等要想没未不住系持、]")
_NAMES_A_THING = re.compile(
    "[路街镇村牌店市省县区]|公司|集团|大厦|酒店|超市|医院|大学|银行|旗舰店|专柜|品牌|天气|附近|景区|这[款双件个]|那款"
)
_HE_OR_SHE = re.compile("(?<!其)[他她](?![们人])")
_A_PLACE = re.compile(".家[界庄嘴口港湾屯村汇]|.府井")
DATA_AFTER = re.compile(r"[\s,:、/()]{0,3}(?:收(?![到货件款费条])|电话|電話|手机|手機|身份证|\+?\d{3}[\d -]{5})")
_DATA_BEFORE = re.compile(r"\d{4}[\s,]{0,2}$")


class TaggedWord(NamedTuple):
    word: str
    tag: str

    @property
    def is_a_name(self) -> bool:
        """Whether jieba tags the word as a person's name, as it does many plain words too."""
        return self.tag.startswith("nr")

    @property
    def is_common(self) -> bool:
        return len(self.word) > 1 and self.tag in ("n", "v", "vn", "p", "c", "d", "r", "t", "f", "a", "ad", "m")


class Tags(dict[int, TaggedWord]):
    """Tagged words by start offset. An offset inside a word gives an empty word."""

    def __missing__(self, position: int) -> TaggedWord:
        return TaggedWord("", "")

    def ending_at(self, position: int) -> TaggedWord:
        starts = range(position - 1, max(-1, position - 7), -1)
        return next((self[start] for start in starts if start + len(self[start].word) == position), self[-1])


def tag_words(text: str, guesses: bool) -> Tags:
    """Segment and tag a text with jieba. `guesses` turns on its HMM for unknown words, of use only for names."""
    import rjieba  # Its dictionary takes a second and 60 MB, which English traffic need not pay.

    tags = Tags()
    at = 0
    for word, tag in rjieba.tag(text, guesses):
        tags[at] = TaggedWord(word, tag)
        at += len(word)
    return tags


class PossibleName(NamedTuple):
    start: int
    given_start: int
    end: int


class SplitText(NamedTuple):
    """A text with jieba's two segmentations: by dictionary alone (`tags`), and with its HMM (`guessed`)."""

    text: str
    tags: Tags
    guessed: Tags


def evidence(split: SplitText, candidate: PossibleName) -> int:
    """Return a candidate's score. Above zero, it is taken for a name."""
    return sum(_WEIGHTS[feature] for feature in features(split, candidate))


def is_spoken_of_as_a_person(text: str, start: int, end: int) -> bool:
    return bool(_AFTER_A_ROLE.search(text, max(0, start - 6), start) or _ACTS.match(text, end))


def features(split: SplitText, candidate: PossibleName) -> Iterator[str]:
    before = list(_before(split, candidate.start))
    is_expected = "after a role" in before or "after a word that takes a person" in before
    yield "any candidate"
    if not split.tags[candidate.start].word and not is_expected:
        yield "it starts inside a word"
    yield from _of_the_characters(split.text, candidate)
    yield from _of_the_splitting(split, candidate)
    yield from before
    yield from _after(split, candidate.end)


def _of_the_characters(text: str, candidate: PossibleName) -> Iterator[str]:
    surname = text[candidate.start : candidate.given_start]
    given = text[candidate.given_start : candidate.end]
    if len(surname) > 1:
        yield "a compound surname"
    if surname in FREQUENT_SURNAMES:
        yield "a frequent surname"
    if surname in GRAMMAR_SURNAMES:
        yield "a surname that is also grammar"
    usual = [character in GIVEN for character in given]
    if usual and all(usual):
        yield "one usual character" if len(given) == 1 else "two usual characters"
    elif any(usual):
        yield "only the first is usual" if usual[0] else "only the second is usual"
    elif len(given) == 2:
        yield "neither of two is usual"
    if any(character in ONLY_IN_NAMES for character in given):
        yield "a character that only names have"
    if _A_PLACE.match(text, candidate.start):
        yield "the form of a village's name"


def _of_the_splitting(split: SplitText, candidate: PossibleName) -> Iterator[str]:
    start, given_start, end = candidate
    tags = split.tags
    first = tags[start]
    if end < len(split.text) and not tags[end].word:
        yield "it ends inside a word"
    if len(first.word) == end - start and first.is_a_name:
        yield "the dictionary has it as a name" if end - start > 2 else "the dictionary has the two as a name"
    elif len(first.word) == end - start == 2 and not first.is_common:
        yield "the dictionary has it as a place or a term"
    elif len(first.word) == end - start:
        yield "the dictionary has it as a plain word"
    elif len(first.word) == 2 and end - start == 3 and first.is_common:
        yield "it starts with a plain word"
    elif len(first.word) == given_start - start:
        yield "the surname stands apart"
        if first.is_a_name:
            yield "the surname is tagged as one"
    if tags[given_start].is_common and given_start + len(tags[given_start].word) >= end:
        yield "the given name is a common word"
    if end - given_start == 2 and len(tags[end - 1].word) == 1 and tags[end - 1].tag[:1] in "vpdcurfmq":
        yield "the last character is a verb or grammar"
    guess = split.guessed[start]
    if guess.is_a_name and len(guess.word) == end - start:
        yield "jieba guesses this name"
    elif guess.is_a_name and len(guess.word) > end - start:
        yield "jieba guesses a longer name"


def _before(split: SplitText, start: int) -> Iterator[str]:
    before = split.text[max(0, start - 6) : start]
    previous = split.tags.ending_at(start)
    if _AFTER_A_ROLE.search(before):
        yield "after a role"
    elif _TAKES_A_PERSON.search(before):
        yield "after a word that takes a person"
    elif _COUNTS_OR_BUYS.search(before):
        yield "after counting or buying"
    elif not before[-1:].isalpha():
        yield "at the start of a clause"
    elif _LINKS.search(before) or previous.tag == "v":
        yield "after a verb"
    if _DATA_BEFORE.search(before):
        yield "beside personal data"


def _after(split: SplitText, end: int) -> Iterator[str]:
    text = split.text
    following = split.tags[end]
    if DATA_AFTER.match(text, end):
        yield "beside personal data"
    elif _NAMES_A_THING.match(text, end):
        yield "before a word for a place or a product"
    elif _ACTS.match(text, end):
        yield "before what a person does"
    elif not text[end : end + 1].isalpha():
        yield "at the end of a clause"
    elif _GOES_ON.match(text, end) or following.tag in ("d", "p", "t"):
        yield "before grammar"
    elif following.tag == "v":
        yield "before a verb"
    if _HE_OR_SHE.search(text, end, end + 24):
        yield "a he or a she follows"
    if end < len(text) and text[end] in ONLY_IN_NAMES:
        yield "before a character that only names have"
    elif end < len(text) and text[end] in GIVEN and text[end] not in NOT_GIVEN and len(following.word) < 2:
        yield "before a lone usual character"
