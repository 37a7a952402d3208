"""What a call costs, and what it is expected to cost: by the user's price, the agent's, or genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING

from tealtiger.actions import ModelRequest, Usage
from tealtiger.cache import BoundedCache
from tealtiger.forks import no_fork
from tealtiger.money import NANOS_PER_DOLLAR, to_nanos
from tealtiger.settings import Price, Settings
from tealtiger.tokens import count_all_tokens

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

UNCAPPED_OUTPUT_TOKENS = 1024
# Providers frame each message, tokenise in their own ways, and charge extra for writing a cache.
_TOKENS_PER_PART = 8
_INPUT_MARGIN = 1.25


class Quoter:
    def __init__(self, settings: Settings) -> None:
        self.tool_costs = {tool: to_nanos(dollars) for tool, dollars in settings.tool_costs.items()}
        self._prices = settings.prices
        self._uncounted: BoundedCache[tuple[str, str], int] = BoundedCache(10_000)

    def quote(self, agent: str, request: ModelRequest) -> tuple[int | None, int]:
        """The most that a model call should cost, or None if it has no price, and its input tokens."""
        parts = list(request.input_parts())
        counted = int((count_all_tokens(parts) + len(parts) * _TOKENS_PER_PART) * _INPUT_MARGIN)
        expected = Usage(
            request.model,
            counted + self._uncounted.get((agent, request.model), 0),
            request.max_output_tokens or UNCAPPED_OUTPUT_TOKENS,
        )
        return cost_of(request, expected, self._prices), counted

    def learn(self, agent: str, request: ModelRequest, counted: int, usage: Usage) -> None:
        """Input that only the provider sees, such as images, is added to the agent's next quote."""
        if counted:
            self._uncounted.put((agent, request.model), max(0, usage.input_tokens - counted))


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
        if listed := _listed(model, request.provider, _library().data_snapshot.get_snapshot().timestamp):
            return _at_list_price(listed, usage)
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


def _at_list_price(listed: "PriceCalculation", usage: Usage) -> int:
    tokens = _library().Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return round(listed.model.calc_price(tokens, listed.provider).total_price * NANOS_PER_DOLLAR)


@lru_cache(maxsize=1024)
def _listed(model: str, provider: str | None, edition: object) -> "PriceCalculation | None":
    """Also finds a name such as `openai/gpt-4o`. `edition` changes when a program updates the list."""
    library = _library()
    prefix, _, bare = model.rpartition("/")
    for name, provider_id in ((model, provider), (bare, prefix or None), (bare, None)):
        with suppress(LookupError):
            found: PriceCalculation = library.calc_price(library.Usage(), name, provider_id=provider_id)
            return found
    return None


@cache
def _library() -> ModuleType:
    with no_fork.lock:
        import genai_prices

    return genai_prices
