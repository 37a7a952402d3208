"""What a model call costs: the user's price, else the agent's own, else genai-prices."""

from collections.abc import Mapping
from datetime import UTC, datetime

from tealtiger.actions import ModelRequest, Usage
from tealtiger.settings import Price
from tealtiger.spend.list_prices import listing_of
from tealtiger.spend.money import to_nanos


def how_to_price(model: str) -> str:
    return (
        f"Model {model!r} has no known price. Give it one in dollars per million tokens:"
        f" prices={{{model!r}: {{'input': 1.0, 'output': 2.0}}}}."
        " If that is not its name, give its configuration a 'model'."
    )


def cost_of(request: ModelRequest, usage: Usage, overrides: Mapping[str, Price]) -> int | None:
    """None when the model is unpriced. The name that the provider reports goes before the configured one."""
    price = overrides.get(usage.model) or overrides.get(request.model)
    if price is None and request.price_per_1k is not None:
        price = Price(request.price_per_1k[0] * 1000, request.price_per_1k[1] * 1000)
    if price is not None:
        return _at_price(price, usage)
    for model in (usage.model, request.model):
        if listing := listing_of(model, request.provider):
            return listing.cost(usage, datetime.now(UTC))
    return None


def _at_price(price: Price, usage: Usage) -> int:
    uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
    per_million = (
        uncached * price.input
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return to_nanos(per_million / 1e6)
