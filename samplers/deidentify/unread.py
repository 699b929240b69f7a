"""Withholds what a session repeats from text that was over the budget, where a label may have shown it personal."""

import re
from collections.abc import Collection

from samplers.deidentify.budget import OVER_BUDGET
from samplers.deidentify.words import may_identify

_LETTER = r"[^\W\u2e80-\U0002ffff]"  # Scripts that are written without spaces have no words to match.
# The first two alternatives step over the escapes of JSON.
_WORD = re.compile(rf"\\u[0-9a-fA-F]{{4}}|\\.|({_LETTER}+(?:[-.@+!#$%&*]+{_LETTER}+)*)")


def without_words_from(unread: Collection[str], read: Collection[str], texts: dict[str, str]) -> dict[str, str]:
    """Returns the texts without the rare words that occur in the unread ends of long texts, and not in their heads."""
    rare = {word for text in texts.values() for word in _words_of(text) if may_identify(word)}
    for head in read:
        rare -= _words_of(head)
    doubtful = set().union(*(rare & _words_of(end) for end in unread)) if rare else set()

    def withheld(match: re.Match[str]) -> str:
        return f"<{OVER_BUDGET}>" if match[0].lower() in doubtful else match[0]

    return {key: _WORD.sub(withheld, text) for key, text in texts.items()}


def _words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
