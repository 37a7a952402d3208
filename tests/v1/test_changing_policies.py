"""A new engine or mode holds from the next decision, whatever the adapter has remembered."""

import pytest
from ag2 import MemoryStream
from ag2.events import ModelMessage, ModelMessageChunk, ModelResponse
from ag2.tools import WebSearchTool

from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import TealEngine
from tests.support.core import SSN, guard_with
from tests.v1.support import NO_PII, NO_WIPE, entries, history_of
from tests.v1.test_paths import compacting


@pytest.fixture(params=["mode", "engine"])
def lax(request):
    """A guard that lets everything pass, and a function that makes it enforce NO_PII and NO_WIPE."""
    if request.param == "mode":
        guard = guard_with(NO_PII, NO_WIPE, mode="MONITOR")
        return guard, lambda: setattr(guard, "mode", "ENFORCE")
    guard = guard_with(mode="ENFORCE")
    return guard, lambda: setattr(guard, "engine", TealEngine([NO_PII, NO_WIPE]))


async def test_history_is_judged_again_at_the_next_turn(desk, lax):
    guard, tighten = lax
    script = [Call("search", {"query": "tigers"}), SSN, "fine", Call("wipe")]
    reply = await (await desk.agent(script, guard).ask(SSN)).ask("more")
    tighten()
    await reply.ask("again")

    assert SSN in str(desk.requests[2]) and SSN not in str(desk.requests[3]) + await history_of(reply)
    assert "found tigers" in str(desk.requests[3]) and ("wipe",) not in desk.ran
    assert [entry.teec.turn_id for entry in entries(guard, "model_call")] == [1, 1, 2, 3, 3]


async def test_history_is_judged_again_in_the_middle_of_a_turn(desk, lax):
    guard, tighten = lax

    async def look_up() -> str:
        return f"it is {SSN}"

    script = [Call("look_up"), Call("tighten"), Call("wipe")]
    agent = desk.agent(script, guard, tools=[look_up])
    agent.tool(tighten, name="tighten")
    reply = await agent.ask(SSN)
    assert SSN in str(desk.requests[1]) and SSN not in str(desk.requests[2:]) + await history_of(reply)
    assert desk.ran == []


async def test_a_request_is_made_up_again_if_the_change_comes_while_it_is_decided(desk, lax):
    guard, tighten = lax
    changes = [tighten]
    guard.on_decision(
        lambda entry: entry.action_kind == "model_call" and changes and changes.pop()(), wait=True
    )
    assert (await desk.agent([], guard).ask(SSN)).body == "done"
    assert len(desk.requests) == 1 and SSN not in desk.sent


async def test_a_summary_is_made_from_the_history_as_it_is_judged_now(desk, lax):
    guard, tighten = lax
    await desk.agent(lambda request: tighten() or "hello", guard, knowledge=compacting(desk)).ask(SSN)
    assert desk.models[0].requests and SSN not in str(desk.models[0].requests)


async def test_chunks_are_held_back_from_the_moment_of_the_change(desk, lax):
    guard, tighten = lax
    stream, chunks = MemoryStream(), []
    stream.where(ModelMessageChunk).subscribe(lambda event: chunks.append(event.content))

    class Streaming:
        def create(self):
            return self

        async def __call__(self, messages, context, **options):
            await context.send(ModelMessageChunk("It is "))
            tighten()
            await context.send(ModelMessageChunk(SSN))
            return ModelResponse(ModelMessage(f"It is {SSN}"))

    reply = await desk.agent(guard=guard, config=Streaming()).ask("go", stream=stream)
    assert chunks == ["It is ", "\n\n", reply.body] and "PII_DETECTED" in reply.body


async def test_a_provider_side_tool_is_offered_and_recorded_by_the_present_engine(desk):
    blocking = {"type": "tool_blocklist", "blocked": ["web_search"]}
    guard, model, desk.tools = guard_with(blocking), ScriptedModel(), [WebSearchTool()]
    reply = await desk.agent(guard=guard, config=ScriptedConfig(model)).ask("go")
    for policies in ([], [blocking]):
        guard.engine = TealEngine(policies)
        await reply.ask("more")

    assert [len(request["tools"]) for request in model.requests] == [0, 1, 0]
    assert len(entries(guard, "tool_call")) == 2
