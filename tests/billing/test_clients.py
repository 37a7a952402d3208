"""Every provider client of both AG2s, under a guard. A row runs where its SDK is installed."""

import pytest

from tests.support.core import entries_with, guard_with
from tests.support.providers import ROWS


def charged(guard):
    return guard.session_spend("default")


@pytest.mark.parametrize("row", ROWS, ids=str)
async def test_a_call_far_from_the_limit_is_left_alone_and_charged_the_listed_price(row, provider):
    # genai-prices does not list this provider's models.
    prices = {row.model: {"input": 0, "output": 0}} if row.sdk == "dashscope" else {}
    guard = guard_with({"type": "cost_limit", "max_per_day": 1000}, prices=prices)

    await row.ask(provider, guard.attach)

    assert [request.cap for request in provider.received] == [row.own_cap]
    assert charged(guard) == pytest.approx(float(row.dollars(provider)), abs=1e-9)
    codes = [code for entry in guard.audit_trail for code in entry.reason_codes]
    assert codes == (["PROVIDER_TOOL_USED"] if "sonar" in row.model else [])  # It searches on every request.


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.price and row.can_cap and not row.extra_usage], ids=str
)
async def test_a_call_that_could_pass_the_limit_is_capped(row, provider):
    provider.input_tokens, provider.cached_tokens, provider.written_tokens = 10, 0, 100_000
    uncapped = guard_with()
    await row.ask(provider, uncapped.attach)
    limit = charged(uncapped) / 2
    guard = guard_with({"type": "cost_limit", "max_per_request": limit})

    await row.ask(provider, guard.attach)

    assert len(provider.billed) == 2 and 0 < charged(guard) <= limit
    assert len(entries_with(guard, "OUTPUT_CAPPED")) == 1
