import pytest
from ag2 import Context, MemoryStream, ToolResult
from ag2.compact import CompactionSummary
from ag2.events import (
    BinaryInput,
    ModelMessage,
    ModelMessageChunk,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultEvent,
    ToolResultsEvent,
)
from ag2.history import MemoryStorage
from ag2.middleware import BaseMiddleware

from ag2_tealtiger.testing import Call
from ag2_tealtiger.v1 import memory
from tests.support.core import SSN, guard_with
from tests.v1.support import DENIAL, NO_PII, entries, history_of, said

SECRET = f"my number is {SSN}"
REDACTED = "my number is [REDACTED:ssn]"


def watched_stream(**options):
    stream, seen = MemoryStream(**options), []

    async def watch(event):
        seen.append(event)

    stream.subscribe(watch)
    return stream, seen


def chunks_in(events):
    return [event.content for event in events if isinstance(event, ModelMessageChunk)]


async def from_the_user(desk, guard, stream):
    return await desk.agent([], guard).ask(SECRET, stream=stream)


async def as_data(desk, guard, stream):
    return await desk.agent([], guard).ask("see", {"note": SECRET}, stream=stream)


async def through_a_dynamic_prompt(desk, guard, stream):
    agent = desk.agent([], guard)
    agent.prompt(lambda event: f"The user said: {event.parts[0].content}")
    return await agent.ask(SECRET, stream=stream)


async def from_the_model(desk, guard, stream):
    return await desk.agent([SECRET], guard).ask("go", stream=stream)


async def streamed(desk, guard, stream):
    return await desk.agent(guard=guard, config=desk.config([SECRET], streaming=True)).ask(
        "go", stream=stream
    )


async def from_a_child(desk, guard, stream):
    child = desk.agent([SECRET], name="child").as_tool(description="Helps.")
    agent = desk.agent([Call("task_child", {"objective": "work"})], guard, tools=[child])
    return await agent.ask("go", stream=stream)


async def from_middleware(desk, guard, stream):
    class Cache(BaseMiddleware):
        async def on_llm_call(self, call_next, events, context):
            return ModelResponse(ModelMessage(SECRET))

    return await desk.agent([], guard).ask("go", stream=stream, middleware=[Cache])


async def enqueued_before(desk, guard, stream):
    stream.enqueue(SECRET)
    return await desk.agent([], guard).ask("go", stream=stream)


def from_a_tool(function):
    async def path(desk, guard, stream):
        agent = desk.agent([Call(function.__name__)], guard, tools=[function], hitl_hook=lambda event: SECRET)
        return await agent.ask("go", stream=stream)

    return pytest.param(path, id=function.__name__)


async def enqueues(context: Context):
    context.enqueue(SECRET)
    return "later"


async def asks_a_human(context: Context):
    return await context.input("Who are you?")


async def returns_text():
    return SECRET


async def returns_parts():
    return ToolResult("fine", {"note": [SECRET]})


async def returns_an_iterator():
    return iter([SECRET])


async def ends_the_turn():
    return ToolResult(SECRET, final=True)


async def raises():
    raise LookupError(SECRET)


def transcript(text):
    call = ToolCallEvent("search", id="1")
    return [
        CompactionSummary(summary=text, event_count=1),
        ModelRequest([TextInput(f"{text}?")]),
        ModelResponse(ModelMessage(f"{text}!"), tool_calls=ToolCallsEvent([call])),
        ToolResultEvent.from_call(call, text),
        ToolResultsEvent([ToolResultEvent.from_call(call, text)]),
    ]


async def given_up_front(desk, guard, stream):
    await stream.history.replace(transcript(SECRET))
    return await desk.agent([], guard).ask("go", stream=stream)


async def from_a_client_tool(desk, guard, stream):
    *history, _, _ = transcript("fine")
    result = ToolResultEvent(parent_id="1", name="search", result=ToolResult(SECRET))
    return await desk.agent([], guard).resume(*history, ToolResultsEvent([result]), stream=stream)


@pytest.mark.parametrize(("action", "stand_in"), [("deny", DENIAL), ("redact", REDACTED)])
@pytest.mark.parametrize(
    "path",
    [
        *(from_the_user, as_data, through_a_dynamic_prompt, from_the_model, streamed, from_a_child),
        *(from_middleware, enqueued_before, given_up_front, from_a_client_tool),
        *map(from_a_tool, (enqueues, asks_a_human, returns_text, returns_parts, ends_the_turn, raises)),
        from_a_tool(returns_an_iterator),
    ],
)
async def test_withheld_text_reaches_nobody(desk, path, action, stand_in):
    guard, (stream, seen) = guard_with({**NO_PII, "action": action}), watched_stream()
    reply = await path(desk, guard, stream)
    if not reply.response.response_force:  # AG2 leaves a final result's call unanswered, guard or not
        await reply.ask("and then?")

    published = repr([event.to_dict() for event in seen]) + "".join(chunks_in(seen))
    assert SSN not in desk.sent + published + await history_of(reply) + reply.body
    assert stand_in in await history_of(reply)
    objections = [entry for entry in guard.audit_trail if "PII_DETECTED" in entry.reason_codes]
    assert len(objections) == (4 if path is given_up_front else 1)


async def test_a_text_file_is_read(desk):
    reply = await desk.agent([], guard_with(NO_PII)).ask(
        BinaryInput(SECRET.encode(), media_type="text/plain")
    )
    assert said(desk.requests[0], "user")[0].startswith(DENIAL) and reply.body == "done"


async def test_a_reply_is_withheld_when_its_author_was_frozen_meanwhile(desk):
    guard, (stream, seen) = guard_with(mode="OBSERVE"), watched_stream(storage=StoredStorage())

    def script(request):
        if len(desk.requests) == 2:
            guard.freeze("clerk")
        return "hello"

    reply = await (await desk.agent(script, guard).ask("one", stream=stream)).ask("two")
    assert "AGENT_FROZEN" in reply.body
    assert [event.content for event in seen if isinstance(event, ModelMessage)] == ["hello", reply.body]

    guard.unfreeze("clerk")
    await reply.ask("three")
    assert said(desk.requests[-1], "assistant") == ["hello", reply.body]


async def test_a_freeze_does_not_erase_what_an_agent_said_before(desk):
    guard, stream = guard_with(NO_PII), MemoryStream()
    await stream.history.replace(transcript("fine"))
    guard.freeze("clerk")
    reply = await desk.agent([], guard).ask("go", stream=stream)
    assert (await reply.history.get_events())[:5] == transcript("fine")


async def test_monitor_records_a_denial_and_delivers_the_message(desk):
    guard = guard_with(NO_PII, mode="MONITOR")
    assert (await desk.agent([SECRET], guard).ask(SECRET)).body == SECRET

    messages = entries(guard, "message")
    assert [(entry.agent_id, entry.action) for entry in messages] == [("user", "DENY"), ("clerk", "DENY")]
    assert len({entry.decision_id for entry in messages}) == 2


class StoredStorage(MemoryStorage):
    """Gives new objects at each read, as a database does."""

    async def get_history(self, stream_id):
        events = await super().get_history(stream_id)
        return [type(event).from_dict(event.to_dict()) for event in events]


@pytest.mark.parametrize("storage", [MemoryStorage, StoredStorage])
async def test_each_message_and_result_is_scanned_once(desk, storage):
    guard, stream = guard_with(NO_PII), MemoryStream(storage())
    await stream.history.replace(transcript("fine"))
    agent = desk.agent([Call("search"), "same", SECRET, "same"], guard)
    for question in ("same", "same", SECRET, "last"):
        await agent.ask(question, stream=stream)

    assert len(entries(guard, "message")) == 3 + 4 * 2
    assert len(entries(guard, "tool_result")) == 1 + 1


async def test_a_history_that_is_replaced_between_turns_is_judged(desk):
    reply = await (await desk.agent([], guard_with(NO_PII)).ask("one")).ask("two")
    events = await reply.history.get_events()
    await reply.history.replace([ModelRequest([TextInput(SECRET)]), *events[1:]])
    await reply.ask("three")
    assert SSN not in desk.sent


@pytest.mark.parametrize("limit", ["MAX_CONVERSATIONS", "MAX_VERDICTS"])
async def test_a_conversation_that_was_forgotten_is_judged_again(desk, monkeypatch, limit):
    monkeypatch.setattr(memory, limit, 1)
    guard = guard_with(NO_PII)
    reply = await desk.agent(["one"], guard).ask("first")
    await desk.agent(["other"], guard).ask("elsewhere")
    await reply.ask("second")
    assert len(entries(guard, "message")) == 6 + 2


async def test_a_history_that_is_first_seen_during_an_outage_is_not_lost(desk, tmp_path):
    reply = await desk.agent([Call("search", {"query": "tigers"}), "hello"]).ask("remember me")
    await reply.ask(SSN)
    store, away = tmp_path / "store", tmp_path / "away"
    store.mkdir()
    agent = desk.agent([], guard_with(NO_PII, backend=f"sqlite:///{store}/guard.db"))

    store.rename(away)
    assert "BACKEND_UNAVAILABLE" in (await agent.ask("go", stream=reply.context.stream)).body
    away.rename(store)
    history = await history_of(reply)
    assert all(text in history for text in ("remember me", "found tigers", "hello")) and SSN not in history
