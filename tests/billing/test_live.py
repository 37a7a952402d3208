"""Compares our charge with a live provider's own report. It costs a fraction of a cent, and needs a key:

LIVE_OPENAI_API_KEY=sk-... pytest tests/billing/test_live.py

LIVE_MODEL and LIVE_BASE_URL choose another model, or another provider with OpenAI's API.
"""

import os

import genai_prices
import pytest

from tests.support.core import guard_with

KEY = os.environ.get("LIVE_OPENAI_API_KEY")


@pytest.mark.skipif(not KEY, reason="needs LIVE_OPENAI_API_KEY")
async def test_the_charge_is_the_price_of_the_usage_that_the_provider_reported():
    from ag2 import Agent
    from ag2.config import OpenAIConfig
    from openai import DefaultAsyncHttpxClient

    reported = []

    async def note(response):
        await response.aread()
        reported.append(response.json())

    config = OpenAIConfig(
        os.environ.get("LIVE_MODEL", "gpt-4o-mini"),
        api_key=KEY,
        base_url=(url := os.environ.get("LIVE_BASE_URL", "https://api.openai.com/v1")),
        http_client=DefaultAsyncHttpxClient(event_hooks={"response": [note]}),
    )
    guard = guard_with({"type": "cost_limit", "max_per_session": 0.002})

    await Agent("assistant", config=config, plugins=[guard.plugin()]).ask("Name three rivers.")

    usage = genai_prices.extract_usage(reported[-1], provider_api_url=url, api_flavor="chat")
    assert (
        0 < guard.session_spend("default") == pytest.approx(float(usage.calc_price().total_price), abs=1e-9)
    )
