import asyncio
import threading
from types import SimpleNamespace

import pytest
from ag2 import Agent, Context, MemoryStream
from ag2.events import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
    Usage,
)
from ag2.testing import TestConfig
from ag2.tools import CodeExecutionTool, WebSearchTool
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import TealEngine
from tealtiger.actions import read_row
from tests.faults.support import Recording
from tests.support.core import guard_with
from tests.v1.support import entries, spend_of


def limit(dollars):
    return {"type": "cost_limit", "max_per_session": dollars}


class Client:
    """Keeps its settings where one of AG2's clients does, whose SDK need not be installed."""

    def __init__(self, response=None, **settings):
        vars(self).update(settings)
        self.response = response or ModelResponse(ModelMessage("hello"))

    async def __call__(self, messages, context, **options):
        return self.response


def config_of(client, **settings):
    return SimpleNamespace(create=lambda: client, **settings)


async def test_a_budget_ends_a_runaway_agent_within_its_limit(desk):
    guard = guard_with(limit(0.005))
    config = desk.config(lambda request: Call("search", {"query": "x" * 100}), cached_tokens=8)
    reply = await desk.agent(guard=guard, config=config).ask("go")

    assert "BUDGET_EXCEEDED" in reply.body and len(desk.ran) > 1
    assert spend_of(guard) == desk.bill and spend_of(guard) <= 0.005
    assert entries(guard, "model_result")[-1].metadata["cache_read_tokens"] == 8


@pytest.mark.parametrize(
    ("provider", "prompt", "completion"),
    [
        ("openai", 1000, 100),
        ("anthropic", 400, 100),
        ("bedrock", 400, 100),
        ("google", 1000, 70),
        ("xai", 1000, 70),
    ],
)
async def test_each_providers_usage_comes_to_the_same_cost(desk, provider, prompt, completion):
    usage = Usage(prompt, completion, None, 500, 100, thinking_tokens=30)
    client = Client(ModelResponse(usage=usage, model="m", provider=provider))
    guard = TealTigerGuard(prices={"m": {"input": 1e6, "output": 1e4, "cache_read": 1e2, "cache_write": 1}})
    await desk.agent(guard=guard, config=config_of(client)).ask("go")
    assert spend_of(guard) == pytest.approx(400 + 100 * 1e-2 + 500 * 1e-4 + 100 * 1e-6, abs=1e-8)


@pytest.mark.parametrize(
    "config_with",
    [
        lambda cap: config_of(Client(_create_options={"model": "metered", "max_tokens": cap})),
        lambda cap: config_of(Client(_create_options={"model": "metered", "max_completion_tokens": cap})),
        lambda cap: config_of(Client(_create_options={"model": "metered", "max_output_tokens": cap})),
        lambda cap: config_of(Client(_model="metered", _create_options={"num_predict": cap})),
        lambda cap: config_of(Client(_model_name="metered", _create_config={"max_output_tokens": cap})),
        lambda cap: config_of(Client(), model="metered", max_tokens=cap),
        lambda cap: config_of(Client(model="metered"), max_tokens=cap),
        lambda cap: config_of(Client(), model="metered", max_tokens=1, n=cap),
    ],
    ids=["anthropic", "openai", "openai responses", "ollama", "gemini", "a user's own", "split", "choices"],
)
async def test_each_providers_output_cap_is_held(desk, config_with):
    agent = desk.agent(guard=guard_with(limit(2.0)))
    assert "BUDGET_EXCEEDED" in (await agent.ask("go", config=config_with(2001))).body
    assert (await agent.ask("go", config=config_with(1999))).body == "hello"


async def test_a_config_given_to_a_later_turn_is_the_one_that_is_held(desk):
    reply = await desk.agent([], guard_with(limit(0.01))).ask("go")
    reply = await reply.ask("more", config=desk.config(max_tokens=5000))
    # AG2's own client is sent a lower cap. The scripted one cannot be, so it is refused.
    assert max(request["max_tokens"] for request in desk.requests) < 1000
    assert ("BUDGET_EXCEEDED" in reply.body) is (len(desk.requests) == 1)


@pytest.mark.parametrize("way", ["ask", "run"])
async def test_a_later_config_counts_even_if_its_client_says_nothing(desk, way):
    async def follow_up(reply, config):
        if way == "ask":
            return await reply.ask("more", config=config)
        async with reply.run("more", config=config) as run:
            return await run.result()

    guard, answer = guard_with(limit(2.0)), ModelResponse(ModelMessage("hello"), usage=Usage(0, 100))
    first = await desk.agent([], guard).ask("go")
    dear, cheap = (config_of(Client(answer), model="metered", max_tokens=cap) for cap in (2001, 100))
    assert "BUDGET_EXCEEDED" in (await follow_up(first, dear)).body
    await (await follow_up(first, cheap)).ask("with the same config")
    await first.ask("with the first config")
    assert spend_of(guard) - 0.2 == desk.bill


async def test_a_served_agent_is_priced_by_its_own_config(desk):
    agent = desk.agent(guard=guard_with(limit(2.0)), config=config_of(Client(), model="metered"))
    request = ModelRequest([TextInput("go")])
    reply = await agent._execute(request, context=Context(MemoryStream()), client=agent.config.create())
    assert reply.body == "hello"


async def test_a_config_that_names_no_model_is_refused_until_it_is_priced(desk):
    class Homemade:
        def create(self):
            return Client(ModelResponse(ModelMessage("hello"), usage=Usage(0, 100)))

    guard = guard_with(limit(2))
    refusal = (await desk.agent(guard=guard, config=Homemade()).ask("go")).body
    (advice,) = (entry.reason for entry in guard.audit_trail if entry.action == "DENY")
    assert "prices={'Homemade'" in advice and "give its configuration a 'model'" in advice
    assert "MODEL_UNPRICED" in refusal and "prices=" not in refusal

    guard = TealTigerGuard(TealEngine([limit(2)]), prices={"Homemade": {"input": 0, "output": 1000}})
    assert (await desk.agent(guard=guard, config=Homemade()).ask("go")).body == "hello"
    assert spend_of(guard) == pytest.approx(0.1)


async def test_ag2s_test_config_needs_no_price_and_is_charged_what_it_reports(desk):
    billed = ModelResponse(tool_calls=ToolCallsEvent([ToolCallEvent("search")]), usage=Usage(0, 600))
    billed.model, guard = "metered", guard_with(limit(1))
    agent = desk.agent(guard=guard, config=TestConfig(billed, "hello"))

    assert (await agent.ask("go")).body == "hello" and spend_of(guard) == pytest.approx(0.6)
    assert "BUDGET_EXCEEDED" in (await agent.ask("again")).body and len(desk.ran) == 1


async def test_what_an_assembly_policy_adds_is_held(desk):
    class Library:
        name = "library"

        async def apply(self, prompts, events, context):
            return [*prompts, "a long book " * 5000], events

    guard = guard_with(limit(0.01))
    reply = await desk.agent(plugins=[guard.plugin()], assembly=[Library()]).ask("go")
    assert "BUDGET_EXCEEDED" in reply.body and desk.requests == []


async def test_a_tool_that_uses_the_agents_model_is_charged_once(desk):
    """An MCP server's sampling request is answered the first way."""

    async def consult(context: Context) -> str:
        config = context.dependencies[MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY]
        options = {"tools": (), "response_schema": None, "serializer": agent.serializer}
        await config.create()(
            [ModelRequest([TextInput("sample")])], context=Context(MemoryStream()), **options
        )
        return (await Agent("adviser", config=config).ask("advise")).body

    guard = guard_with(limit(1))
    agent = desk.agent([Call("consult")], guard, tools=[consult])
    await agent.ask("go")
    assert len(entries(guard, "model_call")) == len(desk.requests) == 4 and spend_of(guard) == desk.bill


async def test_a_failed_call_is_free_and_a_cancelled_one_is_charged_its_cap(desk):
    guard, entered, release = (
        guard_with(limit(0.11), budget_wait_seconds=0),
        threading.Event(),
        threading.Event(),
    )
    agent = desk.agent(guard=guard)

    with pytest.raises(Exception, match="down"):
        await agent.ask("go", config=desk.config([RuntimeError("down")], max_tokens=5000))

    def hang(request):
        entered.set()
        release.wait(10)
        return "late"

    asking = asyncio.create_task(agent.ask("go", config=desk.config(hang, max_tokens=5000)))
    await asyncio.to_thread(entered.wait, 10)
    asking.cancel()
    await asyncio.wait([asking])
    release.set()

    assert (await agent.ask("go", config=desk.config(max_tokens=5000))).body == "done"
    outcomes = [entry.teec.execution_outcome for entry in entries(guard, "model_result")]
    assert outcomes == ["failed", "cancelled", "executed"]
    failed, cancelled, _ = entries(guard, "model_result")
    assert (failed.cost_tracked, cancelled.reason_codes) == (0, ["USAGE_ESTIMATED"])
    assert cancelled.cost_tracked == pytest.approx(0.05, abs=0.001)


async def test_a_cancelled_tool_is_recorded_and_costs_nothing(desk):
    async def hang():
        asking.cancel()
        await asyncio.Event().wait()

    guard = guard_with(limit(2), tool_costs={"hang": 1})
    asking = asyncio.create_task(desk.agent([Call("hang")], guard, tools=[hang]).ask("go"))
    await asyncio.wait([asking])
    assert [entry.teec.execution_outcome for entry in entries(guard, "tool_result")] == ["cancelled"]
    assert spend_of(guard) == desk.bill


@pytest.mark.parametrize(
    ("policy", "mode", "offered"),
    [
        ({"type": "tool_allowlist", "allowed": ["web_search"]}, "ENFORCE", ["web_search"]),
        (
            {"type": "rate_limit", "tool": "web_search", "max_calls": 1, "window_seconds": 1},
            "ENFORCE",
            ["code_execution"],
        ),
        ({"type": "tool_allowlist", "allowed": ["web_search"]}, "MONITOR", ["web_search", "code_execution"]),
    ],
)
async def test_provider_side_tools_that_would_escape_a_policy_are_not_offered(desk, policy, mode, offered):
    guard, model, desk.tools = (
        guard_with(policy, mode=mode),
        ScriptedModel(),
        [WebSearchTool(), CodeExecutionTool()],
    )
    await (await desk.agent(guard=guard, config=ScriptedConfig(model)).ask("go")).ask("more")

    assert [[tool["type"] for tool in request["tools"]] for request in model.requests] == [offered] * 2
    assert len(entries(guard, "tool_call")) == 2 - len(offered)


async def test_a_settlement_goes_with_the_next_decision(desk, shared_url):
    guard = guard_with(limit(1), backend=(store := Recording(shared_url)))
    config = desk.config(
        [Call("search", {"query": "tides"}), "Low.", Call("search", {"query": "moon"}), "Full."]
    )
    reply = await desk.agent(guard=guard, config=config).ask("Tides?")
    store.batches.clear()

    await reply.ask("And the moon?")

    assert [[read_row(line).kind for line in batch.entries] for batch in store.batches] == [
        ["message"],
        ["model_call"],
        ["model_result", "tool_call"],
        ["tool_result"],
        ["model_call"],
        ["model_result", "message"],
    ]
    assert spend_of(guard) == desk.bill


async def test_a_turn_that_ends_with_no_decision_is_settled_before_it_returns(desk, shared_url):
    guard = guard_with(limit(1), backend=shared_url)
    await desk.agent(guard=guard, config=desk.config([""])).ask("Anything?")
    assert spend_of(guard) == desk.bill != 0
