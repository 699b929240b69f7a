"""Splits Chinese into words with their parts of speech, by jieba."""

from typing import NamedTuple


class TaggedWord(NamedTuple):
    word: str
    tag: str

    @property
    def is_a_name(self) -> bool:
        """Its dictionary says so of many plain words too."""
        return self.tag.startswith("nr")

    @property
    def is_common(self) -> bool:
        return len(self.word) > 1 and self.tag in ("n", "v", "vn", "p", "c", "d", "r", "t", "f", "a", "ad", "m")


class Tags(dict[int, TaggedWord]):
    """The key is the position at which a word starts. Inside a word there is an empty one."""

    def __missing__(self, position: int) -> TaggedWord:
        return TaggedWord("", "")

    def ending_at(self, position: int) -> TaggedWord:
        starts = range(position - 1, max(-1, position - 7), -1)
        return next((self[start] for start in starts if start + len(self[start].word) == position), self[-1])


def tag_words(text: str, guesses: bool) -> Tags:
    """With `guesses`, jieba also joins characters that its dictionary leaves apart. Only its names are then of use."""
    import rjieba  # Its dictionary takes a second and 60 MB, which English traffic need not pay.

    tags = Tags()
    at = 0
    for word, tag in rjieba.tag(text, guesses):
        tags[at] = TaggedWord(word, tag)
        at += len(word)
    return tags
