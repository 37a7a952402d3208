"""What a model call costs: by the user's price, else the agent's own, else genai-prices."""

import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from ipaddress import ip_address
from itertools import repeat
from operator import is_, mul
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from tealtiger.forks import no_fork
from tealtiger.money import NANOS_PER_DOLLAR, to_nanos
from tealtiger.settings import Price
from tealtiger.usage import ModelRequest, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

_LOCAL_SERVER_PORTS = (11434, 1234)
"""Those of Ollama and LM Studio."""
_OLLAMA_TAG = re.compile(r"(?!ft:)[^:]+:(latest|[\d.x]+[bm])\b")
_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_DIGITS = 24
"""How many decimals of a billionth of a dollar a rate keeps."""
_FINE: int = 10**_DIGITS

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
    context = {"service_tier": tier} if tier and _has_service_tiers(listed) else None
    prices = listed.model.get_prices(datetime.now(UTC), context)
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    sent = max(usage.input_tokens, read + written)
    counts = sent - read - written, usage.output_tokens, read, written
    if min(counts) >= 0 and _depends_only_on_totals(prices, usage.details):
        call, *rates = _rates(_for_input(prices, sent))
        exact: int = call + sum(map(mul, rates, counts))
        return round(exact, -_DIGITS) // _FINE
    totals = zip(_TOTALS, (sent, *counts[1:]), strict=True)
    try:
        tokens = _library().Usage(**usage.details | {name: count for name, count in totals if count})
        price = listed.model.calc_price(tokens, listed.provider, price_context=context)
    except ValueError:
        if not usage.details:
            raise
        # The provider's details contradict its totals, and the totals must still be charged.
        return _at_list_price(listed, replace(usage, details={}), tier)
    return round(price.total_price * NANOS_PER_DOLLAR)


def _has_service_tiers(listed: "PriceCalculation") -> bool:
    """A reseller's entry may be the maker's, whose tiers it does not offer."""
    return bool(listed.model.price_variants) and any(map(is_, listed.provider.models, repeat(listed.model)))


def _depends_only_on_totals(prices: "ModelPrice", details: dict[str, int]) -> bool:
    """Most models charge for thinking, sound and images as for any other tokens."""
    return type(prices) is _library().types.ModelPrice and all(
        name.endswith("_tokens") and getattr(prices, name.replace("_tokens", "_mtok"), "unknown") is None
        for name, count in details.items()
        if count
    )


def _for_input(prices: "ModelPrice", tokens: int) -> tuple[tuple[str, Decimal], ...]:
    """The prices of a call with so much input. A long one can have dearer ones."""
    at_size = _library().types.calc_unit_price
    return tuple(
        (name, price if isinstance(price, Decimal) else at_size(price, 1, tokens, 1))
        for name, price in vars(prices).items()
        if price is not None and not name.startswith("_")
    )


@lru_cache(maxsize=1024)
def _rates(prices: tuple[tuple[str, Decimal], ...]) -> tuple[int, ...]:
    """What genai-prices charges for a call, and then for one token of each of `_TOTALS`.

    Asking it for each call's price would take several percent of a turn.
    """

    def cost(*kinds: str) -> int:
        tokens = _library().Usage(**dict.fromkeys(kinds, 1))
        dollars = _library().types.ModelPrice(**dict(prices)).calc_price(tokens)["total_price"]
        return round(Fraction(dollars) * NANOS_PER_DOLLAR * _FINE)

    call = cost()
    return call, *(cost(kind, "input_tokens" if "cache" in kind else kind) - call for kind in _TOTALS)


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
