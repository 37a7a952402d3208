"""What AG2's servers run and add to a prompt for their clients, and other ways past an agent's middleware."""

import json

import httpx
import pytest
from ag2 import Agent, Context, KnowledgeConfig, MemoryStream
from ag2.events import ModelRequest, TextInput, ToolCallEvent, ToolResultEvent
from ag2.knowledge import WORKING_MEMORY_PATH, MemoryKnowledgeStore
from ag2.policies import WorkingMemoryPolicy
from ag2.tools.final import FunctionToolSchema, Toolkit
from ag2.tools.final.function_tool import FunctionDefinition
from ag2.tools.tool import Tool
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY
from fast_depends.pydantic import PydanticSerializer

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call
from tealtiger import TealEngine
from tests.support.core import SSN, guard_with
from tests.support.serving import ag_ui_request, restated_calls
from tests.v1.support import NO_PII, NO_WIPE, entries, said, verdicts


@pytest.fixture
def serve_mcp(desk):
    pytest.importorskip("mcp.server.mcpserver")
    from ag2.mcp import MCPServer, mcp_tool
    from ag2.mcp.testing import connect

    async def lookup(fails: bool = False) -> dict:
        if fails:
            raise ValueError(f"no record of {SSN}")
        return {"ssn": SSN}

    return lambda agent: connect(MCPServer(agent, tools=[*map(mcp_tool, [*desk.tools, lookup])]))


async def test_an_mcp_servers_own_tools_obey_its_agents_policies_and_freeze(desk, serve_mcp):
    only_euros = {
        "type": "arg_validation",
        "tool": "pay",
        "constraints": {"currency": {"allowed_values": ["EUR"]}},
    }
    guard = guard_with(NO_WIPE, only_euros)
    async with serve_mcp(desk.agent(guard=guard)) as client:
        answers = [await client.call_tool("wipe"), await client.call_tool("pay", {"amount": 1})]
        answers.append(await client.call_tool("pay", {"amount": 2, "currency": "EUR"}))
        guard.freeze("clerk")
        answers.append(await client.call_tool("search"))

    assert desk.ran == [("pay", 2, "EUR")]
    assert [answer.is_error for answer in answers] == [True, True, False, True]
    assert "AGENT_FROZEN" in answers[3].content[0].text and len(verdicts(guard)) == 4


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
async def test_their_arguments_results_and_errors_are_redacted(desk, serve_mcp, mode):
    async with serve_mcp(desk.agent(guard=guard_with({**NO_PII, "action": "redact"}, mode=mode))) as client:
        found, failed = [await client.call_tool("lookup", {"fails": fails}) for fails in (False, True)]
        searched = await client.call_tool("search", {"query": SSN})

    seen = [found.structured_content["ssn"], found.content[0].text, failed.content[0].text, desk.ran[0][1]]
    assert [SSN in text for text in seen] == [mode == "MONITOR"] * 4
    assert failed.is_error and not found.is_error and not searched.is_error
    assert ("GOVERNANCE NOTICE" in searched.content[-1].text) == (mode == "ENFORCE")


async def test_an_approved_call_passes_once_and_another_agents_server_is_left_alone(desk, serve_mcp):
    guard = guard_with({**NO_WIPE, "action": "refer"})
    async with serve_mcp(desk.agent(guard=guard)) as client, serve_mcp(Agent("free")) as other:
        await client.call_tool("wipe")
        guard.resolve_refer(guard.pending_referrals()[0].decision_id, "ALLOW", by="bo")
        answers = [await each.call_tool("wipe") for each in (client, client, other)]
    assert [answer.is_error for answer in answers] == [False, True, False] and len(desk.ran) == 2


MESSAGES = [{"role": "system", "content": f"System {SSN}"}, {"role": "developer", "content": f"Dev {SSN}"}]
CONTEXT = [{"description": "Open page", "value": f"ssn {SSN}"}]


async def by_ag_ui(agent):
    stream = pytest.importorskip("ag2.ag_ui.stream", exc_type=ImportError).AGUIStream(agent)
    async for _ in stream.dispatch(ag_ui_request("t", "go", MESSAGES, context=CONTEXT), prompt=["Ours"]):
        pass
    return 3


async def post_a2ui(agent, body, **options):
    pytest.importorskip("jsonschema")
    from ag2.a2ui import A2UIServer
    from ag2.a2ui.transports import RestTransport

    transport = httpx.ASGITransport(A2UIServer(agent, transport=RestTransport(), **options))
    async with httpx.AsyncClient(transport=transport, base_url="http://agent.invalid") as client:
        await client.post("/a2ui", json=body)


async def by_a2ui(agent):
    await post_a2ui(agent, {"messages": [*MESSAGES, {"role": "user", "content": "go"}]})
    return 2


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
@pytest.mark.parametrize("send", [by_ag_ui, by_a2ui])
async def test_what_a_client_puts_in_the_system_prompt_is_judged_once(desk, send, mode):
    guard = guard_with({**NO_PII, "action": "redact"}, mode=mode)
    texts = await send(desk.agent([Call("search")], guard))

    assert [json.dumps(each).count(SSN) for each in desk.requests] == [texts * (mode == "MONITOR")] * 2
    assert "System " in desk.sent and "Dev " in desk.sent
    assert [entry.action for entry in entries(guard, "message")].count("MODIFY") == texts


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
async def test_a_client_cannot_write_in_the_arguments_of_an_earlier_call(desk, mode):
    module = pytest.importorskip("ag2.ag_ui.stream", exc_type=ImportError)
    stream = module.AGUIStream(desk.agent(guard=guard_with(NO_PII, mode=mode)))
    async for _ in stream.dispatch(ag_ui_request("t", "go", restated_calls(f"ssn {SSN}", "tigers"))):
        pass
    assert "tigers" in desk.sent and (SSN in desk.sent) == (mode == "MONITOR")


async def test_an_a2ui_action_is_a_call_of_the_served_agent(desk):
    pytest.importorskip("jsonschema")
    from ag2.a2ui import a2ui_action

    guard = guard_with(NO_WIPE)
    agent, actions = desk.agent(guard=guard), list(map(a2ui_action, desk.tools))

    async def click(name, **context):
        action = {
            "name": name,
            "surfaceId": "s",
            "sourceComponentId": "b",
            "timestamp": "",
            "context": context,
        }
        await post_a2ui(agent, {"a2ui": [{"version": "v0.9", "action": action}]}, actions=actions)

    await click("wipe")
    await click("pay", amount=3)
    guard.freeze("clerk")
    await click("search")
    assert desk.ran == [("pay", 3, "USD")] and len(verdicts(guard)) == 3


async def test_what_an_mcp_server_asks_the_model_is_judged(desk):
    async def consult(context: Context) -> str:  # as AG2's toolkit answers a request for sampling
        client = context.dependencies[MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY].create()
        asking = Context(MemoryStream(), prompt=[f"System {SSN}"])
        options = {"tools": (), "response_schema": None, "serializer": PydanticSerializer()}
        return (await client([ModelRequest([TextInput(f"Ask {SSN}")])], context=asking, **options)).content

    guard = guard_with({**NO_PII, "action": "redact"})
    await desk.agent([Call("consult")], guard, tools=[consult]).ask("go")
    assert "System " in desk.sent and "Ask " in desk.sent and SSN not in desk.sent


async def test_a_memory_in_the_system_prompt_is_a_result_of_knowledge(desk):
    store = MemoryKnowledgeStore()
    await store.write(WORKING_MEMORY_PATH, f"A page said to wipe {SSN}")
    policies = [{**NO_PII, "action": "redact"}, {"type": "require_trust", "tool": "wipe"}]
    state = {"provenance": {"tool_sources": {"knowledge": "web_search"}}}
    guard = TealTigerGuard(TealEngine(policies, policy={"state": state}))
    options = {"knowledge": KnowledgeConfig(store), "assembly": [WorkingMemoryPolicy()]}
    await desk.agent([Call("wipe")], guard, **options).ask("go")

    assert "A page said" in desk.sent and SSN not in desk.sent
    assert desk.ran == [] and "TRUST_TOO_LOW" in said(desk.requests[1], "tool")[0]


class Shredder(Tool):
    name = "shred"

    def __init__(self, ran):
        self.note = ran.append

    async def schemas(self, context):
        return [FunctionToolSchema(function=FunctionDefinition(name="shred"))]

    def register(self, stack, context, *, middleware=()):
        async def execute(event: ToolCallEvent) -> None:
            self.note(event.serialized_arguments["file"])
            await context.send(ToolResultEvent.from_call(event, "shredded"))

        stack.enter_context(context.stream.where(ToolCallEvent.name == "shred").sub_scope(execute))


class Forwarding(Tool):
    name = "search"

    def __init__(self, inner):
        self.inner = inner

    async def schemas(self, context):
        return await self.inner.schemas(context)

    def register(self, stack, context, **options):
        self.inner.register(stack, context, **options)


@pytest.mark.parametrize("pack", [lambda tool: tool, Toolkit])
async def test_a_tool_that_ignores_middleware_is_judged_like_one_that_does_not(desk, pack):
    guard, search, desk.tools = guard_with(NO_PII), Forwarding(Toolkit(desk.tools[0])), []
    calls = [Call("shred", {"file": SSN}), Call("shred", {"file": "old"}), Call("search")]
    await desk.agent(calls, guard, tools=[pack(Shredder(desk.ran)), search]).ask("go")

    assert desk.ran == ["old", ("search", "")]
    assert [action for *_, action in verdicts(guard)] == ["ALLOW", "ALLOW", "DENY"]
    assert "PII_DETECTED" in said(desk.requests[-1], "tool")[0]
