"""Parsing of token usage under each provider's and library's field names.

In an `Operation`, as in the GenAI conventions, input includes cached tokens and output includes reasoning tokens.
"""

from typing import Any

from ingest.common.values import as_count, first
from ingest.model import Operation

_INPUT = (
    "input_tokens",
    "prompt_tokens",
    "inputTokens",
    "promptTokens",
    "prompt_token_count",
    "promptTokenCount",
    "prompt",
    "input",
)
_OUTPUT = (
    *("output_tokens", "completion_tokens", "outputTokens", "completionTokens"),
    *("candidates_token_count", "candidatesTokenCount", "completion", "output"),
)
_CACHE_READ = (
    *("cache_read.input_tokens", "cache_read_input_tokens", "cache_read_tokens", "cacheReadInputTokens"),
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "input_tokens.cached"),
    *("prompt_details.cache_read", "input_token_details.cache_read", "details.cache_read_tokens"),
    *("cachedInputTokens", "inputTokenDetails.cacheReadTokens", "input_cached_tokens", "input_cache_read"),
    *("cached_content_token_count", "cachedContentTokenCount"),
)
_CACHE_WRITE = (
    *("cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"),
    *("cache_creation_tokens", "cacheWriteInputTokens", "prompt_details.cache_write", "input_cache_creation"),
    *("input_token_details.cache_creation", "details.cache_write_tokens", "inputTokenDetails.cacheWriteTokens"),
)
_OF_THE_CACHE = {*_CACHE_READ, *_CACHE_WRITE}
# Anthropic and Bedrock count cached tokens beside the input, and Gemini counts thoughts beside the output.
_CACHED_APART = {
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "cacheReadInputTokens",
    "cacheWriteInputTokens",
}
_THOUGHTS = ("thoughts_token_count", "thoughtsTokenCount")


def fill_usage(operation: Operation, usage: Any) -> None:
    """Set the operation's empty token counts from a provider's usage object."""
    if isinstance(usage, dict):
        counts = _flattened(usage)
        is_apart = not _CACHED_APART.isdisjoint(counts) and "prompt_tokens" not in counts
        _fill(operation, counts, cached_apart=is_apart)


def fill_usage_from_attributes(operation: Operation, attributes: dict[str, Any], prefix: str) -> None:
    """Set the operation's empty token counts from the span attributes that start with `prefix`."""
    counts = {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix)}
    if counts:
        _fill(operation, counts, cached_apart=False)


def _fill(operation: Operation, counts: dict[str, Any], cached_apart: bool) -> None:
    if not _OF_THE_CACHE.isdisjoint(counts):
        operation.cache_read_tokens = operation.cache_read_tokens or as_count(first(counts, *_CACHE_READ))
        operation.cache_write_tokens = operation.cache_write_tokens or as_count(first(counts, *_CACHE_WRITE))
    cached = operation.cache_read_tokens + operation.cache_write_tokens
    if not operation.input_tokens:
        operation.input_tokens = as_count(first(counts, *_INPUT)) + (cached if cached_apart else 0)
    if cached > operation.input_tokens:  # Then the input count cannot include them, whatever the fields are called.
        operation.input_tokens += cached
    if not operation.output_tokens:
        operation.output_tokens = as_count(first(counts, *_OUTPUT)) + as_count(first(counts, *_THOUGHTS))


def _flattened(usage: dict[str, Any]) -> dict[str, Any]:
    counts = {}
    for key, value in usage.items():
        if isinstance(value, dict):
            counts.update({f"{key}.{inner}": count for inner, count in value.items()})
        else:
            counts[key] = value
    return counts
