"""The cap that a provider receives, and what happens when it refuses ours."""

import httpx
import pytest

from ag2_tealtiger.wire import a_metered, metered
from tests.wire.support import Recorder

HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "https://llm.example/v1/chat/completions"
ANTHROPIC = "https://api.anthropic.com/v1/messages"


def post(allowed, url=CHAT, headers=None, **body):
    payer = Recorder(allowed)
    with httpx.Client(verify=False) as client, metered(payer):
        response = client.post(url, json={"model": "m", "messages": HELLO, **body}, headers=headers)
    return response.status_code, payer.states


def caps(provider):
    return [request.caps for request in provider.received]


@pytest.mark.parametrize(
    ("url", "body", "allowed", "sent"),
    [
        (CHAT, {}, 100, {"max_tokens": 100}),
        (CHAT, {"max_tokens": 50}, 100, {"max_tokens": 50}),
        (CHAT, {"max_completion_tokens": 500}, 100, {"max_tokens": 100}),
        (CHAT, {"n": 3, "max_tokens": 50}, 100, {"max_tokens": 33}),
        (CHAT, {"model": "o3"}, 100, {"max_completion_tokens": 100}),
        ("https://api.openai.com/v1/chat/completions", {}, 100, {"max_completion_tokens": 100}),
        ("https://api.openai.com/v1/responses", {"input": "Hello"}, 5, {"max_output_tokens": 16}),
        ("http://llm.example/api/chat", {"options": {"num_predict": -1}}, 9, {"options.num_predict": 9}),
    ],
)
def test_the_cap_goes_in_the_field_that_is_obeyed(url, body, allowed, sent, provider):
    assert post(allowed, url, **body) == (200, ["answered"])
    assert caps(provider) == [sent]


@pytest.mark.parametrize(("allowed", "budget"), [(9000, 8000), (6000, 3000), (1500, 1024), (1024, None)])
def test_anthropics_thinking_budget_stays_below_the_cap(allowed, budget, provider):
    thinking = {"type": "enabled", "budget_tokens": 8000}
    assert post(allowed, ANTHROPIC, max_tokens=10_000, thinking=thinking) == (200, ["answered"])
    assert provider.received[0].body.get("thinking", {}).get("budget_tokens") == budget


def test_a_refused_field_is_swapped_for_the_other_and_remembered(provider):
    provider.unknown_fields = ("max_tokens",)
    assert post(100) == post(100) == (200, ["answered"])
    assert caps(provider) == [{"max_tokens": 100}] + [{"max_completion_tokens": 100}] * 2


def test_a_server_that_takes_no_cap_is_not_sent_an_uncapped_request(provider):
    provider.unknown_fields = ("max_tokens", "max_completion_tokens")
    assert post(100) == (400, ["free"])
    assert caps(provider) == [{"max_tokens": 100}, {"max_completion_tokens": 100}]


@pytest.mark.parametrize(
    ("refusal", "then", "next_call"),
    [
        ("max_tokens: {cap} > {most}, which is the maximum allowed number of output tokens", 2000, [2000]),
        ("`max_tokens` must be less than or equal to `{most}`, less than the `context_window`", 2000, [2000]),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, {most}]", 2000, [2000]),
        ("The maximum tokens you requested exceeds the model limit of {most}.", 2000, [2000]),
        ("maxOutputTokens is {cap} but the range is from 1 (inclusive) to 2001 (exclusive).", 2000, [2000]),
        ("max_tokens is too large for this model.", None, [None]),
        (
            "This model's maximum context length is 4096 tokens. However, you requested {cap}.",
            None,
            [9000, None],
        ),
        ("Request too large on tokens per minute (TPM): Limit 6000, Requested 13500", 1500, [9000, 1500]),
        ("You requested up to {cap} tokens, but can only afford 700.", 700, [9000, 700]),
    ],
)
def test_a_cap_that_is_too_high_is_replaced(refusal, then, next_call, provider):
    provider.max_output, provider.too_large = 2000, refusal
    assert post(9000) == post(9000) == (200, ["answered"])
    assert [request.cap for request in provider.received] == [9000, then, *next_call]


def test_a_lower_cap_is_still_sent_after_a_higher_one_was_dropped(provider):
    provider.max_output, provider.too_large = 2000, "max_tokens is too large for this model."
    post(9000)
    post(100)
    assert provider.received[-1].cap == 100


@pytest.mark.parametrize("status", [400, 401, 429])
def test_a_refusal_for_another_reason_reaches_the_caller(status, provider):
    provider.script = [status]
    assert post(100) == (status, ["free"])
    assert len(provider.received) == 1


async def test_aiohttp_can_still_stream_a_refusal_that_we_have_read(provider):
    aiohttp = pytest.importorskip("aiohttp")
    provider.script = [400]
    async with aiohttp.ClientSession() as session, a_metered(Recorder(100)):
        response = await session.post(
            f"{provider.url}/chat/completions", json={"model": "m", "messages": HELLO}
        )
        assert b"Try again." in await response.content.read()
    assert caps(provider) == [{"max_tokens": 100}]


def test_a_rate_limit_never_takes_the_cap_off():
    sent = []

    def refuse(request):
        sent.append(request.content)
        return httpx.Response(429, text="Your max_tokens is too large for the maximum context per minute.")

    with httpx.Client(transport=httpx.MockTransport(refuse)) as client, metered(Recorder(100)):
        client.post(CHAT, json={"model": "m", "messages": HELLO})
    assert [b'"max_tokens":100' in content for content in sent] == [True]


def test_a_request_that_cannot_be_signed_again_is_left_whole(provider, caplog):
    assert post(100, headers={"Authorization": "AWS4-other"}) == (200, ["answered"])
    assert caps(provider) == [{}]
    assert "cannot be capped" in caplog.text
