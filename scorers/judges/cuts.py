"""Finds out whether a server dropped a part of a prompt, as Ollama does in silence."""

from scorers.judges.endpoint import Messages
from scorers.judges.excerpt import count_tokens

_USUAL_CONTEXT = 512  # Context lengths are multiples of this.
_SLACK = 8  # Tokens of the context that a server may reserve.
_PADDING = " pad" * 300


def estimated_tokens(messages: Messages) -> int:
    return sum(count_tokens(message["content"]) for message in messages)


def lengthened(messages: Messages) -> Messages:
    return [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + _PADDING}]


class CutDetector:
    """Detection of silent prompt truncation, as Ollama does it.

    The only sign is the reported input token count. When that looks like a context limit, the caller resends a padded
    prompt: if the count does not grow, the server is truncating.
    """

    def __init__(self) -> None:
        self.limits: set[int] = set()  # Token counts at which truncation was confirmed.
        self._fewest_for_each = 1.0  # Lowest ratio of reported to estimated tokens on an untruncated prompt.

    def is_suspect(self, messages: Messages, counted: int) -> bool:
        if counted < _USUAL_CONTEXT - _SLACK:
            return False
        is_round = min(counted % _USUAL_CONTEXT, -counted % _USUAL_CONTEXT) <= _SLACK
        return is_round or counted < 0.9 * self._fewest_for_each * estimated_tokens(messages)

    def learn(self, messages: Messages, counted: int, counted_when_longer: int) -> None:
        if abs(counted_when_longer - counted) <= _SLACK:
            self.limits.add(counted)
        else:
            self._fewest_for_each = min(self._fewest_for_each, counted / estimated_tokens(messages))
