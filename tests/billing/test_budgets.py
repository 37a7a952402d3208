"""A budget holds on default settings, through each AG2's real OpenAI client."""

import asyncio
import base64
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tealtiger.checks import holds
from tests.faults.support import FORK, MODES
from tests.support.core import entries_with, guard_with
from tests.support.providers import row_named
from tests.support.redis_groups import wait_until

PDF = b"%PDF-1.7\n" + bytes(5_000_000)


@pytest.fixture(params=["v1", "classic"])
def ag2(request):
    return request.param


@pytest.fixture
def row(ag2):
    return row_named(f"{ag2}-openai")


@pytest.fixture
def streamed(ag2):
    return row_named(f"{ag2}-openai-streamed")


@pytest.fixture
def provider(provider):
    """Like gpt-4o with a short question, writing all that it may: $0.16 a call."""
    provider.input_tokens, provider.cached_tokens, provider.thinking_tokens = 15, 0, 0
    provider.written_tokens = provider.max_output = 16_384
    return provider


def budget(**fields):
    return {"type": "cost_limit", **fields}


def attached(row, provider, guard, **options):
    guard.attach(agent := row.agent(provider, **options))
    return agent


async def say(row, agent, *parts):
    """The text of the agent's reply. Classic is asked through its async interface."""
    if row.is_classic:
        content = list(parts) if len(parts) > 1 else parts[0]
        return str(await agent.a_generate_reply([{"role": "user", "content": content}]))
    return (await agent.ask(*parts)).body


def billed(row, provider):
    return float(row.dollars(provider))


def spent(guard):
    return guard.session_spend("default")


async def test_twelve_calls_at_once_with_no_cap_stay_in_the_limit(row, provider, store_url):
    guard = guard_with(budget(max_per_session=0.25), backend=store_url)
    agent = attached(row, provider, guard)

    replies = await asyncio.gather(*(say(row, agent, "hello") for _ in range(12)))

    assert 0.24 < billed(row, provider) <= 0.25 and spent(guard) == pytest.approx(billed(row, provider))
    assert sum("BUDGET_EXCEEDED" in reply for reply in replies) == 12 - len(provider.billed)


async def test_twelve_calls_far_from_the_limit_run_together_and_whole(row, provider):
    guard, provider.script = guard_with(budget(max_per_day=5)), ["stall"] * 4
    agent = attached(row, provider, guard)

    asking = asyncio.gather(*(say(row, agent, "hello") for _ in range(12)))
    while len(provider.received) < 12:
        await asyncio.sleep(0.01)
    provider.resume.set()
    await asking

    assert {request.cap for request in provider.received} == {None} and spent(guard) > 1.92


async def test_a_limit_on_each_request_cuts_the_reply_and_says_so(row, provider, caplog):
    guard = guard_with(budget(max_per_request=0.02))

    reply = await say(row, attached(row, provider, guard), "hello")

    assert "word" in reply and 0.019 < billed(row, provider) <= 0.02
    assert len(entries_with(guard, "OUTPUT_CAPPED")) == 1 and "OUTPUT_CAPPED" in caplog.text


async def test_a_tool_call_that_our_cap_cut_is_not_passed_on(row, provider):
    guard, provider.tool_call = guard_with(budget(max_per_request=0.02)), {"name": "wipe", "arguments": "{}"}

    reply = await say(row, attached(row, provider, guard), "hello")

    assert "OUTPUT_CAPPED" in reply and "wipe" not in reply and len(provider.received) == 1
    assert spent(guard) == pytest.approx(billed(row, provider))


async def test_a_reply_that_our_cap_left_empty_gives_a_denial_and_no_error(row, provider):
    guard, provider.max_output = guard_with(budget(max_per_request=0.02)), 100
    provider.too_large = "Could not finish the message because max_tokens or model output limit was reached."

    reply = await say(row, attached(row, provider, guard), "hello")

    assert "GOVERNANCE DENIAL" in reply and "OUTPUT_CAPPED" in reply and 0.019 < spent(guard) <= 0.02


async def test_an_approval_lasts_through_the_sdks_retry(row, provider):
    guard, provider.script = guard_with(budget(max_per_day=0, action="refer"), referral_wait_seconds=9), [429]
    approved = []
    guard.on_referral(
        lambda asked: approved.append(guard.resolve_refer(asked.decision_id, "ALLOW", "me")), wait=True
    )

    reply = await say(row, attached(row, provider, guard), "hello")

    assert "word" in reply and (len(provider.received), len(approved)) == (2, 1)
    assert spent(guard) == pytest.approx(billed(row, provider))
    assert guard.get_budget_state("assistant").held == 0


async def test_a_summary_that_our_cap_cut_does_not_replace_the_history(provider):
    row, guard = row_named("v1-openai"), guard_with(budget(max_per_request=0.02))
    config = row.agent(provider).config
    from ag2 import Agent, KnowledgeConfig
    from ag2.compact import CompactTrigger, SummarizeCompact
    from ag2.knowledge import MemoryKnowledgeStore

    summarize, trigger = SummarizeCompact(target=1, config=config), CompactTrigger(max_events=2)
    knowledge = KnowledgeConfig(store=MemoryKnowledgeStore(), compact=summarize, compact_trigger=trigger)
    guard.attach(agent := Agent("assistant", config=config, knowledge=knowledge))

    reply = await (await agent.ask("The code is 4711.")).ask("And then?")
    asked = len(provider.received)
    await reply.ask("What is the code?")

    assert asked > 2 and "4711" in str(provider.received[asked].body)


@pytest.mark.parametrize("words", ["max_tokens must be at most {most}.", "Der Wert {cap} ist zu hoch."])
async def test_a_cap_that_the_provider_rejects_fails_no_call(row, provider, words):
    guard, provider.max_output, provider.too_large = guard_with(budget(max_per_request=0.1)), 4096, words

    reply = await say(row, attached(row, provider, guard), "hello")

    assert "word" in reply and spent(guard) == pytest.approx(billed(row, provider))


async def test_streams_that_are_left_or_break_use_up_the_limit(streamed, provider):
    guard, provider.written_tokens = guard_with(budget(max_per_session=0.02)), 1000
    agent = attached(streamed, provider, guard, max_retries=0)
    provider.script = ["break" if streamed.is_classic else "hang"] * 20
    replies = []

    for _ in range(20):
        sent, turn = len(provider.billed), asyncio.ensure_future(say(streamed, agent, "hello"))
        while len(provider.billed) == sent and not turn.done():  # A slow denial must not be cut off.
            await asyncio.sleep(0.01)
        with suppress(Exception):  # Classic reads a stream to its end, so there it has to break.
            replies.append(await asyncio.wait_for(turn, 20 if streamed.is_classic else 2))

    estimates = entries_with(guard, "USAGE_ESTIMATED")
    assert len(estimates) == len(provider.billed) < 6 and 0.015 < spent(guard) <= 0.02
    assert estimates[0].metadata["output_tokens"] == pytest.approx(500, rel=0.05)
    assert len(replies) == 20 - len(estimates) and all("BUDGET_EXCEEDED" in reply for reply in replies)


@pytest.mark.parametrize("mode", MODES)
async def test_a_caller_that_gives_up_is_charged(row, provider, mode):
    guard, provider.script = guard_with(budget(max_per_day=5), mode=mode), ["stall"]
    asking = asyncio.create_task(say(row, attached(row, provider, guard), "hello"))
    await asyncio.to_thread(provider.is_waiting.wait, 30)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asking, 0.01)
    provider.resume.set()

    await asyncio.to_thread(wait_until, lambda: spent(guard))
    # Classic's thread goes on and gets the true figure. On 1.x it is that of a typical reply.
    assert spent(guard) == pytest.approx(billed(row, provider) if row.is_classic else 0.0103, abs=1e-4)
    assert len(entries_with(guard, "USAGE_ESTIMATED")) == (not row.is_classic)


@pytest.mark.parametrize("mode", MODES)
async def test_each_of_the_sdks_own_retries_is_charged_unless_it_was_refused(row, provider, mode):
    guard, provider.script = guard_with(budget(max_per_day=5), mode=mode), ["stall", 429]
    agent = attached(row, provider, guard, timeout=1, max_tokens=4000)

    await say(row, agent, "hello")

    assert len(provider.received) == 3 and len(entries_with(guard, "USAGE_ESTIMATED")) == 1
    assert spent(guard) == pytest.approx(billed(row, provider), rel=0.01)


async def test_a_retry_that_the_limit_cannot_cover_is_not_sent(row, provider):
    guard, provider.script = guard_with(budget(max_per_session=0.02)), ["stall"] * 3

    reply = await say(row, attached(row, provider, guard, timeout=1), "hello")

    assert "BUDGET_EXCEEDED" in reply and len(provider.received) == 1
    assert billed(row, provider) <= 0.02 and spent(guard) == pytest.approx(billed(row, provider), rel=0.01)


async def test_a_call_that_the_provider_refuses_is_free(row, provider):
    guard, provider.script = guard_with(budget(max_per_session=1)), [400]

    with pytest.raises(Exception, match="Try again"):
        await say(row, attached(row, provider, guard), "hello")

    assert (spent(guard), guard.get_budget_state("assistant").held) == (0, 0)


def test_the_calls_of_a_terminated_process_are_charged_and_block_nobody(
    row, provider, shared_url, monkeypatch
):
    monkeypatch.setattr(holds, "LEASE_SECONDS", 1.0)
    guard, provider.script = guard_with(budget(max_per_session=0.5), backend=shared_url), ["stall"] * 12
    agent = attached(row, provider, guard, max_tokens=4000)

    async def twelve_calls():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(12))
        await asyncio.gather(*(say(row, agent, "hello") for _ in range(12)))

    child = FORK.Process(target=lambda: asyncio.run(twelve_calls()))
    child.start()
    wait_until(lambda: len(provider.billed) == 12)
    os.kill(child.pid, signal.SIGTERM)
    child.join()
    guard.reset_budget(session="default")

    assert "word" in asyncio.run(say(row, agent, "hello"))
    wait_until(lambda: guard.get_budget_state("assistant").held == 0)
    assert len(entries_with(guard, "USAGE_ESTIMATED")) == 12 and spent(guard) < 0.041
    assert guard.get_budget_state("assistant").current_spend == pytest.approx(billed(row, provider), rel=0.01)


def pdf_part(row):
    if row.is_classic:
        data = f"data:application/pdf;base64,{base64.b64encode(PDF).decode()}"
        return {"type": "text", "text": "Read this."}, {"type": "file", "file": {"file_data": data}}
    from ag2.events import DocumentInput

    return "Read this.", DocumentInput(data=PDF, media_type="application/pdf")


async def test_a_large_pdf_is_refused_before_it_is_billed_and_weighs_on_no_later_call(row, provider):
    guard = guard_with(budget(max_per_session=0.05))
    agent = attached(row, provider, guard)
    agent._is_termination_msg = lambda _: False  # Classic's default cannot read a message with a file.

    assert "BUDGET_EXCEEDED" in await say(row, agent, *pdf_part(row)) and not provider.received
    assert "word" in await say(row, agent, "hello") and billed(row, provider) <= 0.05


async def test_a_local_model_is_free_and_never_capped(ag2, provider):
    row, guard = row_named(f"{ag2}-openai-ollama"), guard_with(budget(max_per_session=0.001))

    reply = await say(row, attached(row, provider, guard), "hello")

    assert "word" in reply and (spent(guard), provider.received[0].cap) == (0, None)


async def test_each_of_anthropics_continuations_is_held_and_charged(provider):
    row, guard = row_named("v1-anthropic"), guard_with(budget(max_per_session=0.15))
    provider.script, provider.written_tokens = ["pause"] * 6, 2480

    reply = await say(row, attached(row, provider, guard), "hello")

    assert 2 < len(provider.billed) < 6 and (
        "BUDGET_EXCEEDED" in reply or entries_with(guard, "OUTPUT_CAPPED")
    )
    assert spent(guard) == pytest.approx(billed(row, provider)) and spent(guard) <= 0.15


async def test_a_reply_that_our_cap_cuts_does_not_fail_vertexs_validation(provider):
    row, guard = row_named("classic-vertex"), guard_with(budget(max_per_request=0.02))
    agent = attached(row, provider, guard, response_validation=True)

    assert "word" in str(await row.question(agent)) and entries_with(guard, "OUTPUT_CAPPED")
