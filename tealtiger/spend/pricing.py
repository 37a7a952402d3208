"""What a model call costs: the user's price, else the agent's own, else genai-prices."""

from collections.abc import Mapping
from functools import lru_cache

from tealtiger.actions import ModelRequest, Usage
from tealtiger.settings import Price
from tealtiger.spend.money import NANOS_PER_DOLLAR, to_nanos


def how_to_price(model: str) -> str:
    return (
        f"Model {model!r} has no known price. Give it one in dollars per million tokens:"
        f" prices={{{model!r}: {{'input': 1.0, 'output': 2.0}}}}."
    )


def cost_of(request: ModelRequest, usage: Usage, overrides: Mapping[str, Price]) -> int | None:
    """None when the model is unpriced. The name that the provider reports goes before the configured one."""
    price = overrides.get(usage.model) or overrides.get(request.model)
    if price is None and request.price_per_1k is not None:
        price = Price(request.price_per_1k[0] * 1000, request.price_per_1k[1] * 1000)
    if price is not None:
        return _at_price(price, usage)
    for model in (usage.model, request.model):
        if listing := _listing(model, request.provider):
            return _at_list_price(listing, usage)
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


@lru_cache(maxsize=1024)
def _listing(model: str, provider: str | None) -> tuple[str, str] | None:
    """The model and provider under which genai-prices knows a name such as `openai/gpt-4o`."""
    import genai_prices

    prefix, _, bare = model.rpartition("/")
    for name, provider_id in ((model, provider), (bare, prefix or None), (bare, None)):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider_id)
        except LookupError:
            continue
        return name, found.provider.id
    return None


def _at_list_price(listing: tuple[str, str], usage: Usage) -> int:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return round(
        genai_prices.calc_price(tokens, listing[0], provider_id=listing[1]).total_price * NANOS_PER_DOLLAR
    )
