"""Our cached rates against genai-prices' own answer, for every model that it lists."""

import random
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
from genai_prices import data_snapshot
from genai_prices.types import ModelPrice

from tealtiger.actions import ModelRequest, Usage
from tealtiger.spend.list_prices import Listing
from tealtiger.spend.money import NANOS_PER_DOLLAR
from tealtiger.spend.pricing import cost_of

MODELS = [
    (provider, model) for provider in data_snapshot.get_snapshot().providers for model in provider.models
]


def tier_edges(model):
    periods = [model.prices] if isinstance(model.prices, ModelPrice) else [p.prices for p in model.prices]
    rates = [rate for prices in periods for rate in vars(prices).values()]
    return [tier.start + step for rate in rates for tier in getattr(rate, "tiers", ()) for step in (0, 1)]


def test_each_listed_model_costs_exactly_what_the_library_says():
    chance, tiered, changing = random.Random(8), 0, 0
    for provider, model in MODELS:
        listing, edges, periods = Listing(model), tier_edges(model), set()
        more_times = [1000] * 12 * isinstance(model.prices, list)
        for sent in [chance.choice([0, 1, chance.randrange(3_000_000)]), *set(edges), *more_times]:
            read = chance.randint(0, sent)
            written, received = chance.randint(0, sent - read), chance.randrange(100_000)
            when = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=chance.randrange(2_000_000))
            tokens = genai_prices.Usage(
                input_tokens=sent, output_tokens=received, cache_read_tokens=read, cache_write_tokens=written
            )
            listed = model.calc_price(tokens, provider, genai_request_timestamp=when)
            ours = listing.cost(Usage(model.id, sent, received, read, written), when)
            assert ours == round(listed.total_price * NANOS_PER_DOLLAR), (provider.id, model.id, tokens, when)
            periods.add(id(listed.model_price))
        tiered, changing = tiered + bool(edges), changing + (len(periods) > 1)
    assert tiered > 5 and changing > 5


def test_a_list_that_is_updated_while_the_program_runs_is_used():
    request, usage = ModelRequest("gpt-4o", list, provider="openai"), Usage("gpt-4o", 1_000_000, 0)
    before = cost_of(request, usage, {})
    openai = deepcopy(next(provider for provider, _ in MODELS if provider.id == "openai"))
    openai.find_model("gpt-4o").prices = ModelPrice(input_mtok=Decimal(70))
    data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([openai], from_auto_update=True))
    try:
        assert cost_of(request, usage, {}) == 70 * NANOS_PER_DOLLAR != before
    finally:
        data_snapshot.set_custom_snapshot(None)
