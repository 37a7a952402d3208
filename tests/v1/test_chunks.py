"""Streaming under a policy, where it is particular to AG2 1.x. The rest is in tests/streaming."""

import asyncio
import json
import random

import pytest
from ag2 import Agent, MemoryStream
from ag2.events import BaseEvent, ModelMessage, ModelMessageChunk, ModelReasoning, ModelResponse
from ag2.middleware import RetryMiddleware

from ag2_tealtiger.testing import Call
from tests.streaming.support import DENIAL, PII, PROSE, V1Model, cut, cut_anywhere, redacting
from tests.support.core import SSN, guard_with
from tests.v1.support import entries
from tests.v1.test_outcomes import remote

SAID = f"{PROSE}Yours is {SSN}, as you said. {PROSE}"
REDACTED = SAID.replace(SSN, "[REDACTED:ssn]")


def watched():
    stream, events = MemoryStream(), []

    @stream.subscribe
    async def keep(event: BaseEvent):
        if isinstance(event, (ModelMessage, ModelMessageChunk, ModelReasoning)):
            events.append(event)

    return stream, events


def text_of(events, kind=ModelMessageChunk):
    return "".join(event.content for event in events if type(event) is kind)


async def test_a_clients_stream_flows_before_the_one_decision(desk):
    guard, stream, decided = guard_with(redacting(PII)), MemoryStream(), {}

    async def keep(event: ModelMessageChunk):
        decided[len(decided), event.content] = len(entries(guard, "message")) == 2

    stream.where(ModelMessageChunk).subscribe(keep)
    reply = await desk.agent(guard=guard, config=desk.config([SAID], streaming=True)).ask("go", stream=stream)
    assert "".join(text for _, text in decided) == reply.body == REDACTED
    assert not any(list(decided.values())[:-1]) and len(decided) > 10
    assert len(entries(guard, "message")) == 2


@pytest.mark.parametrize("action", ["redact", "deny", "refer"])
async def test_reasoning_is_scanned_by_itself_and_comes_before_the_reply(desk, action):
    guard, rng = guard_with({**PII, "action": action}), random.Random(1)
    for _ in range(5):
        published = [*map(ModelReasoning, cut_anywhere(SAID, rng)), *map(ModelMessageChunk, cut(PROSE))]
        stream, events = watched()
        await desk.agent(guard=guard, config=V1Model(published.copy)).ask("go", stream=stream)
        expected = {"redact": REDACTED, "deny": f"{PROSE}Yours is ", "refer": ""}[action]
        assert (text_of(events, ModelReasoning), text_of(events)) == (expected, PROSE)
        kinds = [type(event) for event in events]
        assert kinds == sorted(kinds, key=[ModelReasoning, ModelMessageChunk, ModelMessage].index)


@pytest.mark.parametrize(("said", "thought"), [(PROSE, PROSE), (SAID, "")])
async def test_held_reasoning_goes_only_with_a_reply_that_is_allowed(desk, said, thought):
    stream, events = watched()
    model = V1Model(lambda: [ModelReasoning(PROSE), ModelMessageChunk(said)])
    await desk.agent(guard=guard_with({**PII, "action": "refer"}), config=model).ask("go", stream=stream)
    assert text_of(events, ModelReasoning) == thought


async def test_text_before_a_tool_call_is_whole_before_the_tool_runs(desk):
    (stream, events), shown = watched(), []
    client = desk.config([Call("look"), "Done."], streaming=True).create()

    async def look() -> str:
        shown.append(text_of(events))
        return "seen"

    class Talkative(V1Model):
        async def __call__(self, messages, context, **options):
            response = await client(messages, context, **options)
            if response.message is None:
                response.message = (await super().__call__(messages, context)).message
            return response

    model = Talkative(lambda: map(ModelMessageChunk, cut(f"I will look up {SSN}")))
    await desk.agent(guard=guard_with(redacting(PII)), config=model, tools=[look]).ask("go", stream=stream)
    assert shown == ["I will look up [REDACTED:ssn]"] and text_of(events) == f"{shown[0]}Done."


async def test_a_retry_starts_afresh_without_the_broken_tail(desk):
    (stream, events), attempts = watched(), iter([SSN[:-1], SAID])

    def publish():
        yield from map(ModelMessageChunk, cut(text := next(attempts)))
        if text != SAID:
            raise ConnectionError

    agent = desk.agent(guard=guard_with(redacting(PII)), config=V1Model(publish))
    await agent.ask("go", stream=stream, middleware=[RetryMiddleware()])
    assert text_of(events) == REDACTED


async def test_chunks_that_differ_from_the_response_are_scanned_and_not_repeated(desk):
    class Terse(V1Model):
        async def __call__(self, messages, context, **options):
            await super().__call__(messages, context)
            return ModelResponse(ModelMessage("In short, yes."))

    stream, events = watched()
    model = Terse(lambda: map(ModelMessageChunk, cut(SAID)))
    await desk.agent(guard=guard_with(redacting(PII)), config=model).ask("go", stream=stream)
    assert (text_of(events), text_of(events, ModelMessage)) == (REDACTED, "In short, yes.")


async def test_children_on_one_stream_each_keep_their_own_tail(desk):
    (stream, events), texts = watched(), {"ann": SAID.upper(), "bob": SAID.lower()}
    children = [
        Agent(name, config=V1Model(lambda text=text: map(ModelMessageChunk, cut(text, 3))))
        for name, text in texts.items()
    ]
    tools = [child.as_tool(description="Helps.", stream=stream) for child in children]
    calls = [Call(f"task_{name}", {"objective": "work"}) for name in texts]
    agent = desk.agent([calls], guard_with(redacting(PII)), tools=tools)
    await asyncio.wait_for(agent.ask("go"), 60)
    assert sorted(text_of(events)) == sorted("".join(texts.values()).replace(SSN, "[REDACTED:ssn]"))


@pytest.mark.parametrize("action", ["redact", "deny"])
async def test_an_ag_ui_client_gets_one_message_that_flows(desk, action):
    pytest.importorskip("ag_ui")
    from ag2.ag_ui import AGUIStream
    from ag_ui.core import RunAgentInput

    agent = desk.agent(
        guard=guard_with({**PII, "action": action}), config=desk.config([SAID], streaming=True)
    )
    fields = {"state": {}, "tools": [], "context": [], "forwarded_props": {}}
    messages = [{"id": "m", "role": "user", "content": "go"}]
    request = RunAgentInput(thread_id="t", run_id="r", messages=messages, **fields)
    events = [json.loads(line.removeprefix("data:")) async for line in AGUIStream(agent).dispatch(request)]
    deltas = [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
    assert len(deltas) > 5 and [event["type"] for event in events].count("TEXT_MESSAGE_END") == 1
    assert "".join(deltas).startswith(REDACTED if action == "redact" else f"{PROSE}Yours is \n\n{DENIAL}")


@pytest.mark.parametrize("guarded", ["server", "caller"])
@pytest.mark.parametrize("action", ["redact", "deny"])
async def test_either_side_of_a2a_governs_the_chunks(desk, guarded, action):
    guard, (stream, events) = guard_with({**PII, "action": action}), watched()
    caller = remote(server := desk.agent(config=desk.config([SAID], streaming=True)))
    guard.attach(server if guarded == "server" else caller)
    reply = await caller.ask("go", stream=stream)
    assert len(events) > 5
    if action == "redact":
        assert text_of(events) == reply.body == REDACTED
    else:
        assert text_of(events).startswith(f"{PROSE}Yours is \n\n") and reply.body.count(DENIAL) == 1
