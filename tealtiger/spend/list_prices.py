"""The prices that genai-prices lists. Asking it about each call would add several percent to a turn.

A price is linear in the tokens, for as long as the same dated or off-peak rates and the same tier apply.
So the library prices a few sample calls for each of those, and their differences price the rest.
"""

from bisect import bisect_left
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from functools import cache, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING

from tealtiger.actions import Usage
from tealtiger.forks import no_fork
from tealtiger.spend.money import NANOS_PER_DOLLAR

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_DIGITS = 21
"""Rates keep this many digits below a nanodollar, so that only a call's total is rounded."""
_SCALE: int = 10**_DIGITS


class _Tier:
    def __init__(self, prices: "ModelPrice", start: int) -> None:
        """It applies to calls with more input tokens than `start`."""

        def sample(input_tokens: int = start + 1, **tokens: int) -> int:
            usage = _library().Usage(input_tokens=input_tokens, **tokens)
            dollars = Fraction(prices.calc_price(usage)["total_price"])
            return round(dollars * NANOS_PER_DOLLAR * _SCALE)

        least = sample()
        self._input = sample(start + 2) - least
        self._output = sample(output_tokens=1) - least
        self._cache_read = sample(cache_read_tokens=1) - least
        self._cache_write = sample(cache_write_tokens=1) - least
        self._per_call = least - (start + 1) * self._input

    def cost(self, input_tokens: int, usage: Usage) -> int:
        total = (
            self._per_call
            + input_tokens * self._input
            + usage.output_tokens * self._output
            + usage.cache_read_tokens * self._cache_read
            + usage.cache_write_tokens * self._cache_write
        )
        return round(total, -_DIGITS) // _SCALE


class Listing:
    """One model's entry in the list."""

    def __init__(self, model: "ModelInfo") -> None:
        self._model = model
        self._tiers: dict[int, tuple[list[int], list[_Tier]]] = {}
        """By the id of each set of rates, which the model keeps alive: where tiers start, and the tiers."""

    def cost(self, usage: Usage, when: datetime) -> int:
        prices = self._model.get_prices(when)
        if id(prices) not in self._tiers:
            starts = sorted(
                {tier.start for rate in vars(prices).values() for tier in getattr(rate, "tiers", ())}
            )
            self._tiers[id(prices)] = starts, [_Tier(prices, start) for start in (0, *starts)]
        starts, tiers = self._tiers[id(prices)]
        input_tokens = max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens)
        return tiers[bisect_left(starts, input_tokens)].cost(input_tokens, usage)


def listing_of(model: str, provider: str | None) -> Listing | None:
    """Also finds a name such as `openai/gpt-4o`. A program may update the list while it runs."""
    return _find(model, provider, _library().data_snapshot.get_snapshot().timestamp)


@lru_cache(maxsize=1024)
def _find(model: str, provider: str | None, edition: datetime) -> Listing | None:
    library = _library()
    prefix, _, bare = model.rpartition("/")
    for name, provider_id in ((model, provider), (bare, prefix or None), (bare, None)):
        with suppress(LookupError):
            return Listing(library.calc_price(library.Usage(), name, provider_id=provider_id).model)
    return None


@cache
def _library() -> ModuleType:
    with no_fork.lock:
        import genai_prices

    return genai_prices
