"""The cost of model calls, from the config's prices or else from `genai-prices`."""

import functools
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pydantic import Field

from ingest.common.config import Section
from ingest.model import Operation

_TIER_STEP = 8000  # Price tiers start at multiples of this, such as 128,000 or 200,000 prompt tokens.
_BEDROCK_NAME = re.compile(r"(?:\w+\.)?[a-z][\w-]+\.[a-z]")


class Price(Section):
    """Dollars per million tokens. Cache prices default to the input price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)

    def cost(self, input_tokens: int, output_tokens: int, cache_read: int = 0, cache_write: int = 0) -> float:
        """Return the cost of a call, whose `input_tokens` include its cache reads and writes."""
        total = self.input * input_tokens + self.output * output_tokens
        for price, tokens in ((self.cache_read, cache_read), (self.cache_write, cache_write)):
            if price is not None:
                total += (price - self.input) * tokens
        return total / 1e6

    def cost_of(self, call: Operation) -> float:
        return self.cost(call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_write_tokens)


def price_of(model: str, prices: Mapping[str, Price]) -> Price | None:
    """Return the price whose name is the longest prefix of `model`, so that `gpt-4o-mini` covers dated snapshots."""
    names = [name for name in prices if model.startswith(name)]
    return prices[max(names, key=len)] if names else None


def cost_of(calls: Sequence[Operation], prices: Mapping[str, Price]) -> float | None:
    """Return the total in dollars, or None if no tokens were recorded or a model that used tokens has no price."""
    costs = []
    for call in calls:
        if call.input_tokens or call.output_tokens:
            tier = call.input_tokens // _TIER_STEP
            price = price_of(call.name, prices) or _listed_price(call.name, tier, day=int(call.start // 86400))
            if price is None:
                return None
            costs.append(price.cost_of(call))
    return sum(costs) if costs else None


@functools.lru_cache(maxsize=4096)
def _listed_price(model: str, tier: int, day: int) -> Price | None:
    """Look up a list price. Cached by size tier and day, since a lookup per call would dominate the worker's time."""
    import genai_prices  # Not installed in a sidecar, which still loads the config.

    size = tier * _TIER_STEP + _TIER_STEP // 2
    # Gateways prefix the provider, as in `openai/gpt-4o`.
    name = re.split(r"[/:](?=[a-z])", model)[-1]
    provider = "aws" if _BEDROCK_NAME.match(name) else None
    noon = datetime.fromtimestamp(min(day, 100_000) * 86400 + 43200, UTC)

    def per_million(**cached: int) -> tuple[float, float]:
        usage = genai_prices.Usage(input_tokens=size, output_tokens=size, **cached)
        listed = genai_prices.calc_price(usage, name, provider_id=provider, genai_request_timestamp=noon)
        return float(listed.input_price) * 1e6 / size, float(listed.output_price) * 1e6 / size

    try:
        input_price, output_price = per_million()
        cache_read, _ = per_million(cache_read_tokens=size)
        cache_write, _ = per_million(cache_write_tokens=size)
    except LookupError:
        return None
    return Price(input=input_price, output=output_price, cache_read=cache_read, cache_write=cache_write)
