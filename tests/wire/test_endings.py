"""Requests that are retried, continued, refused or cut off, through AG2's real clients."""

import asyncio
import socket
from contextlib import suppress

import pytest
from pydantic import BaseModel

from tests.support.providers import row_named
from tests.support.providers.formats import WORD
from tests.wire.support import Denied, Recorder


def rows(*names):
    return pytest.mark.parametrize("row", [row_named(name) for name in names], ids=str)


ASYNC = ("v1-openai", "v1-responses", "v1-anthropic", "v1-gemini", "v1-bedrock", "v1-dashscope", "v1-xai")
ASYNC_STREAMS = [f"{name}-streamed" for name in (*ASYNC, "v1-ollama")]
SYNC_STREAMS = ("classic-openai-streamed", "classic-anthropic-bedrock-streamed", "classic-gemini-streamed")


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def cancel_when_waiting(payer, row, provider, **options):
    agent = row.agent(provider, **options)
    asking = asyncio.create_task(row.question(agent, payer.around(row)))
    await until(provider.is_waiting.is_set)
    await asyncio.sleep(0.3)  # for the client to read what was sent
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking


@rows(*ASYNC, "v1-zai", "v1-mistral", "classic-openai", "classic-bedrock", "classic-gemini", "classic-vertex")
async def test_a_denial_passes_through_the_sdk_and_nothing_is_sent(row, provider):
    payer = Recorder(denies=True)
    with pytest.raises(Denied):
        await payer.ask(row, provider)
    assert (provider.received, payer.replies) == ([], [])


@rows(
    "v1-openai",
    "v1-anthropic",
    "v1-bedrock",
    "classic-openai",
    "classic-anthropic-bedrock",
    "classic-bedrock",
)
async def test_a_refused_attempt_is_free_and_the_sdks_retry_is_capped_again(row, provider):
    provider.script = [503]
    payer = Recorder(300)
    await payer.ask(row, provider)
    assert payer.states == ["free", "answered"]
    assert [request.max_output_tokens for request in payer.requests] == [row.own_cap] * 2
    assert [request.cap for request in provider.received] == [300, 300]


@rows("v1-openai", "v1-anthropic", "v1-bedrock", "classic-openai")
async def test_an_attempt_that_the_sdk_timed_out_is_unfinished(row, provider):
    provider.script = ["stall"]
    payer = Recorder()
    await payer.ask(row, provider, timeout=1)
    assert (payer.states, len(provider.billed)) == (["unfinished", "answered"], 2)


@rows("v1-anthropic", "v1-anthropic-streamed")
async def test_each_continuation_of_a_paused_turn_is_counted(row, provider):
    provider.script = ["pause"] * 5
    payer = Recorder()
    await payer.ask(row, provider)
    assert payer.states == ["answered"] * 6
    assert payer.dollars(row) == row.dollars(provider)


class Weather(BaseModel):
    degrees: int


@rows("classic-openai_v2", "classic-responses")
async def test_usage_arrives_though_the_sdk_raises_on_a_structured_reply_cut_short(row, provider):
    payer = Recorder(300)
    with pytest.raises(Exception, match=r"length limit|Invalid JSON"):
        await payer.ask(row, provider, response_format=Weather)
    assert [(reply.state, reply.hit_cap) for reply in payer.replies] == [("answered", True)]
    assert payer.dollars(row) == row.dollars(provider) > 0


@rows(*ASYNC)
async def test_a_call_cancelled_after_it_left_is_unfinished(row, provider):
    provider.script = ["stall"]
    payer = Recorder()
    await cancel_when_waiting(payer, row, provider)
    assert [(reply.state, reply.usage) for reply in payer.replies] == [("unfinished", None)]


@rows(*ASYNC_STREAMS, "v1-zai-streamed")
async def test_an_abandoned_stream_gives_the_output_seen(row, provider):
    provider.script = ["hang"]
    payer = Recorder()
    await cancel_when_waiting(payer, row, provider)
    provider.resume.set()  # the event loop cannot close while a thread is still reading
    (reply,) = payer.replies
    assert reply.state == "unfinished"
    assert reply.output_seen in (WORD * 60 * pieces for pieces in (3, 4, 5))
    if "anthropic" in row.name:
        assert reply.usage.input_tokens == 10_000


@rows(*ASYNC_STREAMS, *SYNC_STREAMS)
@pytest.mark.parametrize("step", ["break", "error"])
async def test_a_stream_that_fails_midway_is_unfinished(row, step, provider):
    provider.script = [step]
    payer = Recorder()
    with suppress(Exception):  # some SDKs raise, and some return what they have
        await payer.ask(row, provider)
    assert payer.states[0] == "unfinished"
    # aiohttp drops what it has buffered when the connection breaks.
    if step == "error" or row.sdk in ("openai", "anthropic"):
        assert WORD in payer.replies[0].output_seen


@rows("v1-openai", "v1-dashscope", "classic-openai")
async def test_a_request_that_cannot_connect_is_free(row, provider):
    payer = Recorder()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        provider.url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Exception, match=r"(?i)connect"):
            await payer.ask(row, provider, **({"max_retries": 0} if row.sdk == "openai" else {}))
    assert set(payer.states) == {"free"}


@rows("v1-zai")
async def test_a_thread_that_outlives_the_block_corrects_its_estimate(row, provider):
    provider.script = ["stall"]
    payer = Recorder()
    await cancel_when_waiting(payer, row, provider)
    assert (payer.states, payer.corrections) == (["unfinished"], [])
    provider.resume.set()
    await until(lambda: payer.corrections)
    assert [reply.usage.output_tokens for reply in payer.corrections] == [1000]
    assert payer.states == ["unfinished"]


@rows("v1-zai")
async def test_a_retry_from_a_thread_that_outlives_the_block_is_opened_and_closed(row, provider):
    provider.script = ["stall"]
    payer = Recorder()
    await cancel_when_waiting(payer, row, provider, timeout=1.5)
    await until(lambda: len(payer.replies) == 2)
    assert (payer.states, payer.corrections) == (["unfinished", "answered"], [])


@rows("v1-openai", "v1-anthropic", "v1-gemini", "v1-dashscope", "classic-openai")
async def test_a_compressed_response_is_read(row, provider):
    provider.compresses = True
    payer = Recorder()
    await payer.ask(row, provider)
    assert [reply.usage.output_tokens for reply in payer.replies] == [1000]


@rows(
    *ASYNC[:2], *ASYNC[3:], "v1-xai-streamed", "classic-openai-streamed", "classic-bedrock", "classic-vertex"
)
async def test_a_cap_above_the_models_maximum_is_lowered_and_remembered(row, provider):
    provider.max_output = 2000
    payer = Recorder(50_000)
    await payer.ask(row, provider)
    await payer.ask(row, provider)
    assert [request.cap for request in provider.received] == [50_000, 2000, 2000]
    assert payer.states == ["answered", "answered"]
