"""What a model call costs: by the user's price, else the agent's own, else genai-prices."""

import logging
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from ipaddress import ip_address
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from tealtiger.actions import ModelRequest, Usage
from tealtiger.forks import no_fork
from tealtiger.money import NANOS_PER_DOLLAR, to_nanos
from tealtiger.settings import Price

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_LOCAL_SERVER_PORTS = (11434, 1234)
"""Those of Ollama and LM Studio."""
_OLLAMA_TAG = re.compile(r"(?!ft:)[^:]+:(latest|[\d.x]+[bm])\b")

logger = logging.getLogger("tealtiger")


def cost_of(request: ModelRequest, usage: Usage, overrides: Mapping[str, Price]) -> int | None:
    """None when the model is unpriced. The name that the provider reports goes before the configured one."""
    price = overrides.get(usage.model) or overrides.get(request.model)
    if price is None and request.price_per_1k is not None:
        price = Price(request.price_per_1k[0] * 1000, request.price_per_1k[1] * 1000)
    if price is not None:
        return _at_price(price, usage)
    if listed := listing(request, usage.model) or listing(request, request.model):
        return _at_list_price(listed, usage, usage.tier or request.tier)
    return 0 if _is_on_this_machine(request.provider, request.endpoint) else None


def listing(request: ModelRequest, model: str) -> "PriceCalculation | None":
    """The model's entry in genai-prices' list. A model that Ollama or the like serves has none."""
    return _find(model, request.provider, request.endpoint, edition())


def edition() -> object:
    """It changes when a program updates the list."""
    return _library().data_snapshot.get_snapshot().timestamp


@lru_cache(maxsize=1024)
def _find(
    model: str, provider: str | None, endpoint: str | None, edition: object
) -> "PriceCalculation | None":
    # A proxy on this machine passes calls on, so a listed name there is charged unless it is plainly local.
    if provider == "ollama" or (
        _is_on_this_machine(provider, endpoint)
        and (_OLLAMA_TAG.match(model) or urlsplit(endpoint or "").port in _LOCAL_SERVER_PORTS)
    ):
        return None
    named = _look_up(model, provider_id=provider)
    # An OpenAI client may be pointed at any provider, and two of OpenAI's price lists share a URL.
    if endpoint and not (named and provider and re.match(named.provider.api_pattern, endpoint)):
        named = _look_up(model, provider_api_url=endpoint) or named
    prefix, _, bare = model.rpartition("/")
    found = named or _look_up(bare, provider_id=prefix or None) or _look_up(bare)
    return found or _look_up(model, provider_id="aws")  # Anthropic's own client also takes Bedrock's names.


def _look_up(model: str, **where: str | None) -> "PriceCalculation | None":
    try:
        found: PriceCalculation = _library().calc_price(_library().Usage(), model, **where)
    except LookupError:
        return None
    return found


def _is_on_this_machine(provider: str | None, endpoint: str | None) -> bool:
    if endpoint is None:
        return provider == "ollama"
    try:
        host = urlsplit(endpoint).hostname or ""
        return host == "localhost" or ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return False


def _at_list_price(listed: "PriceCalculation", usage: Usage, tier: str | None) -> int:
    totals = {
        "input_tokens": max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }
    context = {"service_tier": tier} if tier else None
    try:
        tokens = _library().Usage(**usage.details | {name: count for name, count in totals.items() if count})
        price = listed.model.calc_price(tokens, listed.provider, price_context=context)
    except ValueError:
        if not usage.details:
            raise
        # The provider's details contradict its totals, and the totals must still be charged.
        return _at_list_price(listed, replace(usage, details={}), tier)
    return round(price.total_price * NANOS_PER_DOLLAR)


def _at_price(price: Price, usage: Usage) -> int:
    uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
    per_million = (
        uncached * price.input
        + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return to_nanos(per_million / 1e6)


def how_to_price(model: str) -> str:
    return (
        f"Model {model!r} has no known price. Give it one in dollars per million tokens:"
        f" prices={{{model!r}: {{'input': 1.0, 'output': 2.0}}}}."
        " If that is not its name, give its configuration a 'model'."
    )


@lru_cache(maxsize=1024)
def warn_unpriced(model: str) -> str:
    """Log once how to price a model, and give that advice."""
    logger.warning(advice := how_to_price(model))
    return advice


@cache
def _library() -> ModuleType:
    with no_fork.lock:
        import genai_prices

    return genai_prices
