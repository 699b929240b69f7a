"""A topic's keywords: masked words that many of its users share, and that other topics lack."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

MIN_SHARING = 4  # Users who must have used a keyword, so that it says nothing of any one of them.

_MAX_KEYWORDS = 8
_WORD = re.compile(r"[\u4e00-\u9fff]+|[^\W\d_\u4e00-\u9fff]{3,}")
_STOP_WORDS = frozenset(
    """about after again all also and any are been but can cannot could did didn does doesn don for from get got had has
    have haven hello help her here hey him his how into isn its just know let like name need not now off one our out
    please some tell than thank thanks that the their them then there these they this too very want was wasn were what
    when where which who why will with won would yes yet you your 你好 您好 请问 谢谢 我想 我要 我们 你们 可以 一下 一个
    怎么 什么 这个 那个 帮我 麻烦 没有 已经 为什么""".split()  # noqa: SIM905
)


def words_of(text: str) -> set[str]:
    words: set[str] = set()
    for word in _WORD.findall(text.lower()):
        if "\u4e00" <= word[0] <= "\u9fff":
            import rjieba  # Its dictionary takes a second and 60 MB, which English traffic need not pay.

            words.update(part for part in rjieba.cut(word) if len(part) > 1)
        else:
            words.add(word)
    return words - _STOP_WORDS


def count_words_of(openings: Iterable[str]) -> Counter[str]:
    """Count the openings in which each word occurs."""
    return Counter(word for text in openings for word in words_of(text))


def keywords(examples: Sequence[str], overall: Counter[str], total: int) -> list[str]:
    """Return a topic's keywords by TF-IDF, the best first.

    `examples` has one opening for each of its users, and `overall` counts words in all `total` openings of the service.
    """
    shared = {word: count for word, count in count_words_of(examples).items() if count >= MIN_SHARING}
    scores = {word: count * math.log(1 + total / max(count, overall[word])) for word, count in shared.items()}
    return sorted(scores, key=lambda word: (-scores[word], word))[:_MAX_KEYWORDS]
