"""What a block covers, and the ways of leaving one."""

import asyncio
import gc
import socket
import subprocess
import sys

import httpx
import pytest

from ag2_tealtiger.wire import a_metered, metered
from ag2_tealtiger.wire.blocks import keep_installed, release
from tests.wire.support import Recorder

CHAT = "https://llm.example/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def test_importing_patches_nothing_and_loads_no_sdk():
    loaded = "{'ag2', 'autogen', 'httpx', 'genai_prices'} & set(sys.modules)"
    code = f"import sys, ag2_tealtiger.wire; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_patches_last_while_they_have_a_user_and_do_nothing_outside_a_block(provider):
    def is_patched():
        return hasattr(httpx.Client._send_single_request, "__wrapped__")

    gc.collect()
    before, user = is_patched(), Recorder(5)
    keep_installed(user)
    with metered(user):
        pass
    httpx.post(CHAT, json=HELLO, verify=False)
    assert (is_patched(), user.requests, provider.received[0].cap) == (True, [], None)
    release(user)
    assert is_patched() == before


async def test_calls_at_the_same_time_each_have_their_own_payer(provider):
    async def call(payer):
        async with a_metered(payer):
            await client.post(CHAT, json=HELLO)

    payers = [Recorder(cap) for cap in range(100, 112)]
    async with httpx.AsyncClient(verify=False) as client:
        await asyncio.gather(*map(call, payers))
    assert [[reply.usage.output_tokens for reply in each.replies] for each in payers] == [
        [each.cap] for each in payers
    ]


@pytest.mark.parametrize("error", [KeyboardInterrupt, GeneratorExit])
def test_leaving_a_block_in_mid_stream_closes_the_request(error, provider):
    provider.script = ["hang"]
    payer = Recorder()
    with httpx.Client(verify=False) as client, pytest.raises(error), metered(payer):
        request = client.build_request("POST", CHAT, json={**HELLO, "stream": True})
        next(client.send(request, stream=True).iter_lines())
        raise error
    assert payer.states == ["unfinished"]
    assert payer.replies[0].output_seen.startswith("word")


async def test_closing_an_async_generator_closes_its_request(provider):
    async def lines():
        async with a_metered(payer), client.stream("POST", CHAT, json={**HELLO, "stream": True}) as response:
            async for line in response.aiter_lines():
                yield line

    provider.script = ["hang"]
    payer = Recorder()
    async with httpx.AsyncClient(verify=False) as client:
        stream = lines()
        await anext(stream)
        await stream.aclose()
    assert payer.states == ["unfinished"]


async def test_a_call_cancelled_while_it_waits_for_a_connection_is_free(provider):
    provider.script = ["hang"]
    payer = Recorder()
    client = httpx.AsyncClient(verify=False, limits=httpx.Limits(max_connections=1))
    async with client, client.stream("POST", CHAT, json={**HELLO, "stream": True}):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1), a_metered(payer):
                await client.post(CHAT, json=HELLO)
    assert (payer.states, len(provider.received)) == (["free"], 1)


async def test_an_aiohttp_call_cancelled_while_it_connects_is_free():
    aiohttp = pytest.importorskip("aiohttp")
    payer = Recorder()
    with socket.create_server(("127.0.0.1", 0)) as silent:  # it never answers the TLS handshake
        url = f"https://127.0.0.1:{silent.getsockname()[1]}/v1/chat/completions"
        async with aiohttp.ClientSession() as session:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.1), a_metered(payer):
                    await session.post(url, json=HELLO)
    assert payer.states == ["free"]


def test_what_a_server_in_this_process_asks_of_a_model_is_not_the_callers(provider):
    def remote_agent(_):
        return httpx.Response(200, content=httpx.post(CHAT, json=HELLO, verify=False).content)

    payer = Recorder(5)
    with httpx.Client(transport=httpx.MockTransport(remote_agent)) as client, metered(payer):
        client.post("https://agent.example/a2a", json={"method": "message/send"})
    assert (payer.requests, provider.received[0].cap) == ([], None)


def test_a_users_own_trace_still_runs(provider):
    events = []
    with httpx.Client(verify=False) as client, metered(Recorder(5)):
        client.post(CHAT, json=HELLO, extensions={"trace": lambda name, _: events.append(name)})
    assert "http11.send_request_headers.started" in events


@pytest.mark.parametrize("agent", ["ag2.Agent('a')", "autogen.ConversableAgent('a')"])
def test_http_libraries_are_patched_from_the_first_attach_to_the_last_detach(agent):
    pytest.importorskip(package := agent.partition(".")[0])
    code = f"""
import httpx, ag2_tealtiger, {package}
guard, agent, original = ag2_tealtiger.TealTigerGuard(), {agent}, httpx.Client._send_single_request
for change in (guard.attach, guard.detach):
    change(agent)
    print(httpx.Client._send_single_request is original)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
