"""A session's opening: the user's first messages, from which its topic is read."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from samplers.deidentify.placeholders import PLACEHOLDER

ENOUGH_WORDS = 12  # Many users begin with "Hi", or with their name.
MAX_MESSAGES = 4
MAX_CHARACTERS = 400  # Of each message.

_WORD = re.compile(r"[\u2e80-\u9fff]{1,2}|[^\W\d_\u2e80-\u9fff]+(?:['’][a-z]+)?")
# Topics are learnt from masked text and assigned from raw text, so both lose what masking would have changed.
_NOISE = re.compile(rf"{PLACEHOLDER.pattern}|<[A-Z_]+:[^>]*>|(?<![!-~])[!-~]*[\d@][!-~]*")


class Opening(NamedTuple):
    """`text` has the first messages up to `ENOUGH_WORDS`, and `unprompted` those sent before the agent spoke."""

    text: str
    unprompted: str


def opening_of(messages: Iterable[tuple[bool, str]]) -> Opening:
    """Return the opening of a conversation, given each message as (is from the user, text)."""
    said: list[str] = []
    unprompted = None
    for is_users, text in messages:
        if not is_users:
            unprompted = " ".join(said) if unprompted is None else unprompted
            continue
        said.append(" ".join(_NOISE.sub(" ", text[:MAX_CHARACTERS].replace("<", " <")).split()))
        if len(said) == MAX_MESSAGES or count_words(" ".join(said)) >= ENOUGH_WORDS:
            break
    text = " ".join(said)
    return Opening(text.strip(), (text if unprompted is None else unprompted).strip())


def count_words(text: str) -> int:
    """Count words, taking two Chinese characters for one."""
    return len(_WORD.findall(text))
