"""Prices come from genai-prices' list."""

from contextlib import contextmanager
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices import data_snapshot
from genai_prices.types import ConditionalPrice, ModelPrice, StartDateConstraint
from msgspec.structs import replace

from tealtiger.money import NANOS_PER_DOLLAR
from tealtiger.pricing import cost_of, listing
from tealtiger.settings import Price
from tealtiger.usage import ModelRequest, Usage

GPT_4O = ModelRequest("gpt-4o", list, provider="openai")
MILLION = Usage("", 1_000_000, 0)


@pytest.mark.parametrize("model", ["gpt-4o-2024-08-06", "claude-sonnet-4-5", "gemini-2.5-pro"])
@pytest.mark.parametrize("sent", [5_000, 900_000])
def test_a_listed_model_costs_what_the_library_says(model, sent):
    tokens = genai_prices.Usage(input_tokens=sent, output_tokens=700, cache_read_tokens=1000)
    listed = genai_prices.calc_price(tokens, model).total_price
    assert cost_of(ModelRequest(model, list), Usage(model, sent, 700, 1000), {}) == listed * NANOS_PER_DOLLAR


USAGES = [
    {},
    {"input_tokens": 1237, "output_tokens": 91},
    {"input_tokens": 200_000, "output_tokens": 7, "cache_read_tokens": 150_001},
    {"input_tokens": 900_001, "output_tokens": 333, "cache_read_tokens": 41, "cache_write_tokens": 5003},
    {"input_tokens": 803, "output_tokens": 700, "output_reasoning_tokens": 611, "input_audio_tokens": 0},
    {"input_tokens": 803, "output_tokens": 7, "input_audio_tokens": 500, "web_searches": 2},
]


@pytest.mark.parametrize("tier", [None, "priority"])
def test_remembered_rates_give_the_librarys_price_for_every_listed_model(tier):
    compared = 0
    for provider in data_snapshot.get_snapshot().providers:
        names = [model.id for model in provider.models if tier is None or model.price_variants]
        for name in [*names, "gpt-5"]:  # which some providers take from OpenAI's list
            request = ModelRequest(name, list, provider=provider.id, tier=tier)
            for counts in USAGES if (listed := listing(request, name)) else ():
                context = tier and {"service_tier": tier}
                price = listed.model.calc_price(
                    genai_prices.Usage(**counts), listed.provider, price_context=context
                )
                details = dict(counts)
                totals = [details.pop(field, 0) for field in Usage.__struct_fields__[1:5]]
                cost = cost_of(request, Usage(name, *totals, details), {})
                assert cost == round(price.total_price * NANOS_PER_DOLLAR), (provider.id, name, counts)
                compared += 1
    assert compared > 100


def test_a_dated_price_applies_from_its_day_although_the_earlier_one_is_remembered():
    later = StartDateConstraint(datetime.now(UTC).date() + timedelta(days=2))
    prices = [
        ConditionalPrice(prices=ModelPrice(input_mtok=Decimal(1))),
        ConditionalPrice(later, prices=ModelPrice(input_mtok=Decimal(4))),
    ]
    with gpt_4o_at(prices):
        assert cost_of(GPT_4O, MILLION, {}) == NANOS_PER_DOLLAR
        later.start_date -= timedelta(days=2)
        assert cost_of(GPT_4O, MILLION, {}) == 4 * NANOS_PER_DOLLAR


def test_a_list_that_is_updated_while_the_program_runs_is_used():
    before = cost_of(GPT_4O, MILLION, {})
    with gpt_4o_at(ModelPrice(input_mtok=Decimal(70))):
        assert cost_of(GPT_4O, MILLION, {}) == 70 * NANOS_PER_DOLLAR != before


@contextmanager
def gpt_4o_at(prices):
    openai = deepcopy(
        next(provider for provider in data_snapshot.get_snapshot().providers if provider.id == "openai")
    )
    openai.find_model("gpt-4o").prices = prices
    data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([openai], from_auto_update=True))
    try:
        yield
    finally:
        data_snapshot.set_custom_snapshot(None)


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
