"""Parsing of each model provider's message format into `Message`.

One module per provider defines a `Provider` table (see `parts`). A message does not say which format it has, and
libraries mix them, so the tables are merged here and each content part is read by its own type. Start with `payloads`
for a whole request or response, and `messages` for a list of messages.
"""

import functools
from typing import Any

from ingest.common.values import parse
from ingest.providers import anthropic, bedrock, gemini, genai, langchain, openai, vercel
from ingest.providers.parts import FinishKind, Provider

PROVIDERS: tuple[Provider, ...] = (
    genai.PROVIDER,
    openai.CHAT_COMPLETIONS,
    openai.RESPONSES,
    anthropic.PROVIDER,
    gemini.PROVIDER,
    bedrock.PROVIDER,
    langchain.PROVIDER,
    vercel.PROVIDER,
    genai.AGENT_FRAMEWORK,
)
PARTS = {kind: read for provider in PROVIDERS for kind, read in provider.parts.items()}
KEYED_PARTS = {key: read for provider in PROVIDERS for key, read in provider.keyed_parts.items()}
ROLES = {name: role for provider in PROVIDERS for name, role in provider.roles.items()}
FINISH_KINDS = {reason: kind for provider in PROVIDERS for reason, kind in provider.finish_kinds.items()}


def first_reason(reasons: Any) -> str:
    """Return the first choice's finish reason, given one reason, a list of them, or that list as JSON text."""
    if isinstance(reasons, str) and reasons.startswith("["):
        reasons, _ = parse(reasons.replace("'", '"'))
    if isinstance(reasons, list):
        reasons = next(iter(reasons), None)
    return str(reasons or "")


@functools.lru_cache(256)
def classify_finish_reason(reason: str) -> FinishKind | None:
    """Return what any provider's finish reason means, or None if it is missing or unrecognised."""
    name = reason.rpartition(".")[2].lower().replace("-", "_")  # Python prints an enum as `FinishReason.STOP`.
    # LangChain concatenates stream chunks, so a reason sent in two chunks is doubled.
    half = name[: len(name) // 2]
    return FINISH_KINDS.get(half if name == half * 2 else name)
