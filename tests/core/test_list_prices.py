"""Prices come from genai-prices' list."""

from copy import deepcopy
from decimal import Decimal

import genai_prices
import pytest
from genai_prices import data_snapshot
from genai_prices.types import ModelPrice

from tealtiger.actions import ModelRequest, Usage
from tealtiger.money import NANOS_PER_DOLLAR
from tealtiger.pricing import cost_of


@pytest.mark.parametrize("model", ["gpt-4o-2024-08-06", "claude-sonnet-4-5", "gemini-2.5-pro"])
@pytest.mark.parametrize("sent", [5_000, 900_000])
def test_a_listed_model_costs_what_the_library_says(model, sent):
    tokens = genai_prices.Usage(input_tokens=sent, output_tokens=700, cache_read_tokens=1000)
    listed = genai_prices.calc_price(tokens, model).total_price
    assert cost_of(ModelRequest(model, list), Usage(model, sent, 700, 1000), {}) == listed * NANOS_PER_DOLLAR


def test_a_list_that_is_updated_while_the_program_runs_is_used():
    request, usage = ModelRequest("gpt-4o", list, provider="openai"), Usage("gpt-4o", 1_000_000, 0)
    before = cost_of(request, usage, {})
    openai = deepcopy(
        next(provider for provider in data_snapshot.get_snapshot().providers if provider.id == "openai")
    )
    openai.find_model("gpt-4o").prices = ModelPrice(input_mtok=Decimal(70))
    data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([openai], from_auto_update=True))
    try:
        assert cost_of(request, usage, {}) == 70 * NANOS_PER_DOLLAR != before
    finally:
        data_snapshot.set_custom_snapshot(None)
