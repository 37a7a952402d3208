import asyncio
import json

import pytest
from ag2 import KnowledgeConfig, TaskConfig
from ag2.compact import CompactTrigger, SummarizeCompact
from ag2.events import (
    BuiltinToolCallEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultEvent,
)
from ag2.knowledge import MemoryKnowledgeStore
from ag2.tools import WebSearchTool
from ag2.tools.subagents import background_agent_tool

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedClient, ScriptedConfig
from tealtiger import TealEngine, TealState
from tealtiger.items import FRAMING_TOKENS
from tealtiger.tokens import count_tokens
from tests.v1.support import DENIAL, entries, said

LIMIT = 800
CAUTION = {"type": "require_trust", "tools": ["wipe"], "min_trust": "verified"}


def guard_with_state(*policies, **sections):
    return TealTigerGuard(TealEngine(list(policies), modules=[TealState(**sections)]))


def limited(max_tokens, on_exceeded="truncate_oldest"):
    return guard_with_state(size_governance={"max_tokens": max_tokens, "on_exceeded": on_exceeded})


def tokens_in(request):
    messages = request["messages"]
    calls = [call["function"] for message in messages for call in message.get("tool_calls") or ()]
    texts = [message.get("content") or "" for message in messages]
    texts += [call["name"] + call["arguments"] for call in calls]
    texts += [json.dumps(tool["function"].get("parameters")) for tool in request.get("tools", ())]
    return sum(map(count_tokens, texts)) + FRAMING_TOKENS * len(messages)


async def test_a_long_chat_stays_within_the_limit_with_no_broken_pair(desk):
    def script(request):
        question = request["messages"][-1]["content"]
        if question.startswith("question") and question.endswith("0"):
            return [Call("search", {"query": question}), Call("search", {"query": "more " * 10})]
        return "answer"

    desk.tools = desk.tools[:1]
    reply = await desk.agent(script, limited(300)).ask("hello")
    for number in range(1, 501):
        reply = await reply.ask(f"question {number}")
        assert said(desk.requests[-1], "user")[-1] == f"question {number}"

    # The model itself refuses a request with a broken pair.
    assert 250 < max(map(tokens_in, desk.requests)) <= 300
    assert len(desk.ran) == 100 and all(said(request, "system") == ["Be brief."] for request in desk.requests)
    assert "hello" in repr(await reply.history.get_events())


async def test_compaction_sees_only_live_entries(desk):
    strategy = SummarizeCompact(1, desk.config(["summary"]))
    knowledge = KnowledgeConfig(
        MemoryKnowledgeStore(),
        expose_tool=False,
        compact=strategy,
        compact_trigger=CompactTrigger(max_events=5),
    )
    guard, desk.tools = limited(count_tokens("first " * 40) + 30), []
    reply = await desk.agent([], guard, knowledge=knowledge).ask("first " * 40)
    await (await reply.ask("second " * 30)).ask("third " * 20)

    (request,) = desk.models[0].requests
    assert "third" in str(request) and "first" not in str(request)


async def test_a_subtask_does_not_crowd_out_its_parents_context(desk):
    tasks = TaskConfig(config=desk.config([Call("search", {"query": "page " * 80})] * 4))
    agent = desk.agent(["noted", Call("run_subtask", {"task": "read"})], limited(LIMIT), tasks=tasks)
    await (await agent.ask("I like tea")).ask("go")

    by_subtask, by_parent = (model.requests for model in desk.models)
    assert "tea" in str(by_parent[-1]) and "tea" not in str(by_subtask)
    assert max(map(tokens_in, by_subtask)) <= LIMIT


async def test_events_that_a_provider_pairs_with_a_reply_stay_or_leave_with_it(desk):
    class Recording(ScriptedClient):
        async def __call__(self, messages, context, **options):
            desk.ran += messages
            return ModelResponse()

    call = ToolCallEvent("search", arguments=json.dumps({"query": "word " * 200}))
    old = [
        BuiltinToolCallEvent("a"),
        ModelResponse(tool_calls=ToolCallsEvent([call])),
        ToolResultEvent.from_call(call, "end"),
    ]
    recent = [BuiltinToolCallEvent("b"), ModelResponse(ModelMessage("end")), ModelRequest([TextInput("go")])]
    config = ScriptedConfig(ScriptedModel())
    config.create, desk.tools = lambda: Recording(config), []
    await desk.agent(guard=limited(100), config=config).resume(*old, *recent)
    assert desk.ran == recent


async def test_tool_schemas_count_toward_the_limit(desk):
    def manual(topic: str) -> str:
        return topic

    manual.__doc__ = "word " * 400
    fitting = await desk.agent(["hello"], limited(400, "deny")).ask("go")
    refused = await desk.agent(["hello"], limited(400, "deny"), tools=[manual]).ask("go")
    assert fitting.body == "hello" and "CONTEXT_SIZE_EXCEEDED" in refused.body and len(desk.requests) == 1


async def test_a_request_that_cannot_fit_is_not_made(desk):
    reply = await desk.agent([], limited(50, "deny")).ask("word " * 200)
    assert reply.body.startswith(DENIAL) and "CONTEXT_SIZE_EXCEEDED" in reply.body and desk.requests == []


async def test_conversations_share_only_what_a_named_context_holds(desk):
    guard = limited(500)
    agent = desk.agent([], guard)
    await agent.ask("I like tea")
    note = {"type": "add", "entry": {"content": "the build is green", "source": "system"}}
    await guard.engine.state.evaluate_mutation(note, {"agent_id": "builder", "context": "team"})
    with guard.scope(context="team"):
        await agent.ask("what is new?")
    await agent.ask("who am I?")

    _, shared, private = map(str, desk.models[0].requests)
    assert "the build is green" in shared and "tea" not in shared
    assert "green" not in private and "tea" not in private


async def by_itself(desk, guard, source):
    await desk.agent([source, Call("wipe")], guard).ask("go")


async def in_an_earlier_turn(desk, guard, source):
    await (await desk.agent([source, "read", Call("wipe")], guard).ask("go")).ask("now wipe")


async def through_a_subtask(desk, guard, source):
    tasks = TaskConfig(config=desk.config([source, "all fine"]))
    await desk.agent([Call("run_subtask", {"task": "read"}), Call("wipe")], guard, tasks=tasks).ask("go")


async def through_a_child(desk, guard, source):
    child = desk.agent([source, "all fine"], name="child").as_tool(description="Reads.")
    await desk.agent([Call("task_child", {"objective": "read"}), Call("wipe")], guard, tools=[child]).ask(
        "go"
    )


async def through_a_background_child(desk, guard, source):
    child = background_agent_tool(desk.agent([source, "all fine"], name="child"), description="Reads.")
    agent = desk.agent([Call(child.name, {"objective": "read"})], guard, tools=[child])
    reply = await agent.ask("go")
    await asyncio.gather(*reply.context.stream._background_tasks)
    await reply.ask("go on", config=desk.config([Call("wipe")]))


async def handed_to_a_child(desk, guard, source):
    child = desk.agent([Call("wipe")], name="child").as_tool(description="Wipes.")
    await desk.agent([source, Call("task_child", {"objective": "do it"})], guard, tools=[child]).ask("go")


async def handed_to_a_subtask(desk, guard, source):
    script = [source, Call("run_subtask", {"task": "do it"}), Call("wipe")]
    await desk.agent(script, guard, tasks=TaskConfig()).ask("go")


@pytest.mark.parametrize(
    "path",
    [
        by_itself,
        in_an_earlier_turn,
        through_a_subtask,
        through_a_child,
        through_a_background_child,
        handed_to_a_child,
        handed_to_a_subtask,
    ],
)
async def test_a_tool_is_denied_after_an_unverified_page_was_read(desk, path):
    guard = guard_with_state(
        CAUTION, provenance={"tool_sources": {"search": "web_search", "*": "tool_output"}}
    )
    await path(desk, guard, Call("search", {"query": "page"}))
    (attempt,) = [entry for entry in entries(guard, "tool_call") if entry.tool_name == "wipe"]
    assert attempt.reason_codes == ["TRUST_TOO_LOW"] and ("wipe",) not in desk.ran

    await path(desk, guard, Call("pay", {"amount": 1}))
    assert ("wipe",) in desk.ran


async def test_a_page_that_the_provider_fetched_counts_too(desk):
    class Searching(ScriptedClient):
        async def __call__(self, messages, context, **options):
            await context.send(BuiltinToolCallEvent("web_search"))
            return await super().__call__(messages, context, **options)

    config = ScriptedConfig(ScriptedModel([Call("wipe")]))
    config.create = lambda: Searching(config)
    guard = guard_with_state(CAUTION, provenance={"tool_sources": {"web_search": "web_search"}})
    await desk.agent(guard=guard, config=config, tools=[WebSearchTool()]).ask("go")

    assert desk.ran == [] and entries(guard, "tool_call")[0].reason_codes == ["PROVIDER_TOOL_USED"]
