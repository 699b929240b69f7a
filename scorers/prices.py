"""Works out what a model call cost, by the config's prices or else by the list in `genai-prices`."""

import functools
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pydantic import Field

from ingest.common.config import Section
from ingest.model import Operation

_TIER_STEP = 8000  # Providers raise their prices past round sizes of prompt, such as 128,000 or 200,000 tokens.
_BEDROCK_NAME = re.compile(r"(?:\w+\.)?[a-z][\w-]+\.[a-z]")


class Price(Section):
    """A price is what a million tokens cost. Cached tokens cost as much as other input, unless that is given."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)

    def cost(self, input_tokens: int, output_tokens: int) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6

    def cost_of(self, call: Operation) -> float:
        """A call's input tokens include those that were read from the cache or written to it."""
        total = self.cost(call.input_tokens, call.output_tokens)
        for price, tokens in ((self.cache_read, call.cache_read_tokens), (self.cache_write, call.cache_write_tokens)):
            if price is not None:
                total += (price - self.input) * tokens / 1e6
        return total


def price_of(model: str, prices: Mapping[str, Price]) -> Price | None:
    """Returns the price under the longest name that begins the model's, so `gpt-4o-mini` covers dated releases."""
    names = [name for name in prices if model.startswith(name)]
    return prices[max(names, key=len)] if names else None


def cost_of(calls: Sequence[Operation], prices: Mapping[str, Price]) -> float | None:
    """Returns the cost in dollars, or None unless tokens were recorded and every model that used any has a price."""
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
    """Asks the list about one prompt of the tier's size, since asking about each call would take most of our time."""
    import genai_prices  # A sidecar reads the config, and does not have this package.

    size = tier * _TIER_STEP + _TIER_STEP // 2
    # Gateways put the provider before the name, as in `openai/gpt-4o`.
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
