"""Prices come from genai-prices' list."""

from copy import deepcopy
from decimal import Decimal

import genai_prices
import pytest
from genai_prices import data_snapshot
from genai_prices.types import ModelPrice
from msgspec.structs import replace

from tealtiger.actions import ModelRequest, Usage
from tealtiger.money import NANOS_PER_DOLLAR
from tealtiger.pricing import cost_of
from tealtiger.settings import Price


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


MILLION = Usage("", 1_000_000, 0)


@pytest.mark.parametrize(
    ("model", "provider", "endpoint", "dollars"),
    [
        ("deepseek-r1:8b", "ollama", None, 0),
        ("llama3.2", "ollama", "http://localhost:11434/api/chat", 0),
        ("deepseek-r1:8b", "openai", "http://127.0.0.1:8000/v1", 0),
        ("gpt-oss-120b", "openai", "http://[::1]:1234/v1", 0),
        ("my-own-weights", "openai", "http://0.0.0.0:8080/v1", 0),
        ("gpt-4o", "openai", "http://localhost:4000/v1", 2.5),
        ("deepseek-r1:8b", "ollama", "http://gpu.example:11434", None),
        ("my-own-weights", "openai", "http://localhost.example/v1", None),
    ],
)
def test_where_a_model_is_served_decides_its_price(model, provider, endpoint, dollars):
    request = ModelRequest(model, list, provider=provider, endpoint=endpoint)
    cost = cost_of(request, replace(MILLION, model=model), {})
    assert cost == (dollars and round(dollars * NANOS_PER_DOLLAR))
    assert cost_of(request, MILLION, {model: Price(3, 0)}) == 3 * NANOS_PER_DOLLAR


def test_a_known_endpoint_goes_before_the_clients_provider():
    request = ModelRequest(
        "openai/gpt-oss-120b", list, provider="openai", endpoint="https://api.groq.com/openai/v1"
    )
    listed = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=10**6), request.model, provider_id="groq"
    )
    assert cost_of(request, MILLION, {}) == listed.total_price * NANOS_PER_DOLLAR


def test_details_that_contradict_the_totals_do_not_make_a_call_free():
    usage = Usage("gpt-audio", 1000, 0, details={"input_audio_tokens": 5000})
    assert cost_of(ModelRequest("gpt-audio", list), usage, {}) > 0
