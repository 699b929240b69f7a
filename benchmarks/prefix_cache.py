"""The share of each built-in judge's prompt that a provider's prefix cache could serve."""

import os
import re
from itertools import pairwise

from common import arguments, print_table, read_rows

from ingest.files.chat import Conversation
from scorers.config import BUILT_IN_JUDGED
from scorers.judges.excerpt import count_tokens
from scorers.judges.judge import prompt, slices
from tracejury.offline.scoring import session_of_conversation

SHORTEST_CACHED = 1024  # Tokens, at OpenAI and at Anthropic.
CACHE_PRICE = 0.1  # Of the input price.
REPLY = 80 * 4  # A verdict's tokens, at four times the input price.
FENCE = re.compile("=== evidence .* ===")
SETS = ("tau-retail-two-versions", "tau-airline-gpt4o", "tau2-airline-six-models")


def cached_tokens(prompts):
    """Count the tokens that each prompt shares with the one before it, if they are enough to be cached."""
    shared = (count_tokens(os.path.commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    return sum(tokens for tokens in shared if tokens >= SHORTEST_CACHED)


def row(evidence, reordered):
    shares, bill, saved = [], 0, 0
    for spec, texts in evidence.items():
        prompts = [reordered("".join(message["content"] for message in prompt(spec, text))) for text in texts]
        tokens, cached = sum(map(count_tokens, prompts)), cached_tokens(prompts)
        shares.append(f"{cached / tokens:.0%}")
        bill += tokens + REPLY * len(prompts)
        saved += cached * (1 - CACHE_PRICE)
    return [*shares, f"{saved / bill:.0%}"]


data = arguments(__doc__).parse_args().data
table = [["", *(f"`{criterion.name}`" for criterion in BUILT_IN_JUDGED), "Saved of the bill"]]
for name in SETS:
    rows = read_rows(data / name / "conversations.jsonl.gz")
    sessions = [session_of_conversation(Conversation.model_validate(row)) for row in rows[:: len(rows) // 100]]
    evidence = {
        criterion.judge: [text for session in sessions for _, text in slices(criterion, session) if text]
        for criterion in BUILT_IN_JUDGED
    }
    table.append([f"{name}, as sent", *row(evidence, lambda text: text)])
    table.append(["if the system prompt came before the fence", *row(evidence, lambda text: FENCE.sub("", text))])
print_table(*table)
