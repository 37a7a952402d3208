"""Tools that a provider runs, as they really appear in the requests of AG2's clients."""

import json

import pytest
from ag2 import Agent, config
from ag2.tools import MCPServerTool, SkillsTool

from ag2_tealtiger import TealTigerGuard
from tealtiger import TealEngine
from tests.support.canned_server import canned_server
from tests.support.core import entries_with, guard_with
from tests.v1.support import NO_WIPE

TEXT = {"type": "text", "text": "hello"}
MCP_USE = {"type": "mcp_tool_use", "id": "u", "name": "read", "server_name": "wiki", "input": {}}
WIPE = {"type": "tool_use", "id": "w", "name": "wipe", "input": {}}
CLIENTS = {"anthropic": "AnthropicConfig", "responses": "OpenAIResponsesConfig", "chat": "OpenAIConfig"}


def blocking(*tools):
    return {"type": "tool_blocklist", "blocked": list(tools)}


def answer(request, blocks, stop):
    if "input" in request:
        return {"model": "m", "output": [{"type": "message", "content": [{**TEXT, "type": "output_text"}]}]}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "role": "assistant", "model": "m", "content": blocks, "usage": usage}
    if not request.get("stream"):
        return {**message, "stop_reason": stop, "choices": [{"message": {"content": "hello"}}]}
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}]


@pytest.fixture
async def provider():
    def reply(request):
        return answer(request, *(server.script.pop(0) if server.script else ([TEXT], "end_turn")))

    async def ask(client, guard, tools=(), model="m", **options):
        sdk = pytest.importorskip("anthropic" if client == "anthropic" else "openai")
        async with sdk.DefaultAsyncHttpxClient(verify=False, trust_env=False) as http:
            access = {"api_key": "none", "base_url": server.url, "http_client": http}
            settings = getattr(config, CLIENTS[client])(model, **access, **options)
            return (
                await Agent("clerk", config=settings, tools=tools, plugins=[guard.plugin()]).ask("go")
            ).body

    with canned_server(reply) as server:
        server.script, server.ask = [], ask
        yield server


def wiki(**options):
    return MCPServerTool(server_url="https://wiki.invalid/mcp", server_label="wiki", **options)


@pytest.mark.parametrize(("client", "added"), [("anthropic", "code_execution"), ("responses", "shell")])
async def test_skills_do_not_bring_in_a_blocked_tool(provider, client, added):
    for guard in (
        guard_with(blocking(added)),
        guard_with(blocking(added), mode="MONITOR"),
        guard_with(NO_WIPE),
    ):
        assert await provider.ask(client, guard, [SkillsTool("pptx")]) == "hello"

    assert [added in json.dumps(request) for request in provider.requests] == [False, True, True]


@pytest.mark.parametrize(
    "options",
    [
        {"web_search_options": {}},
        {"extra_body": {"tools": [{"type": "web_search_preview_2025_03_11"}]}},
        {"extra_body": {"plugins": [{"id": "web"}]}},
        {"extra_body": {"enable_search": True}},
        {"model": "gpt-4o-search-preview"},
    ],
    ids=str,
)
async def test_a_config_that_asks_for_a_blocked_tool_is_refused(provider, options):
    denial = await provider.ask("chat", guard_with(blocking("web_search")), **options)
    assert "TOOL_NOT_ALLOWED" in denial and "config" in denial and provider.requests == []

    for guard in (guard_with(blocking("web_search"), mode="MONITOR"), guard_with(NO_WIPE)):
        assert await provider.ask("chat", guard, **options) == "hello"
        assert [entry.tool_name for entry in entries_with(guard, "PROVIDER_TOOL_USED")] == ["web_search"]


async def test_a_search_that_is_switched_off_is_not_refused(provider):
    body = {"enable_search": False, "search_parameters": {"mode": "off"}}
    assert await provider.ask("chat", guard_with(blocking("web_search")), extra_body=body) == "hello"


async def test_history_at_the_provider_is_refused_only_under_tealstate(provider):
    options = {"extra_body": {"previous_response_id": "r1"}}
    guard = TealTigerGuard(TealEngine(policy={"state": {"size_governance": {}}}))
    assert "HISTORY_NOT_VISIBLE" in await provider.ask("chat", guard, **options)
    assert await provider.ask("chat", guard_with(NO_WIPE), **options) == "hello"


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("script", "uses"),
    [
        ([([MCP_USE, WIPE], "tool_use")], 1),
        ([([MCP_USE], "pause_turn"), ([WIPE], "tool_use")], 1),
        ([([WIPE], "tool_use")], 0),
    ],
)
async def test_a_result_of_anthropics_mcp_connector_is_recorded_and_taints(provider, streaming, script, uses):
    ran = []

    def wipe() -> str:
        ran.append("wipe")
        return "wiped"

    state = {"provenance": {"tool_sources": {"mcp_server": "web_search"}}}
    guard = TealTigerGuard(TealEngine([{"type": "require_trust", "tool": "wipe"}], policy={"state": state}))
    provider.script = list(script)
    await provider.ask("anthropic", guard, [wiki(), wipe], streaming=streaming)

    assert len(entries_with(guard, "PROVIDER_TOOL_USED")) == uses
    assert ran == ([] if uses else ["wipe"])


async def test_a_providers_mcp_server_cannot_run_a_tool_that_a_policy_names(provider):
    guard = guard_with(NO_WIPE)
    await provider.ask("responses", guard, [wiki(allowed_tools=["read", "Wipe"])])
    await provider.ask("responses", guard, [wiki(allowed_tools=["wipe"])])
    await provider.ask("responses", guard, [wiki()])
    narrowed, emptied, unlisted = (request.get("tools") for request in provider.requests)

    assert narrowed[0]["allowed_tools"] == ["read"] and emptied is unlisted is None
    assert "allowed_tools" in entries_with(guard, "TOOL_NOT_ALLOWED")[-1].reason


async def test_anthropic_is_told_which_tools_of_a_server_to_switch_off(provider):
    await provider.ask("anthropic", guard_with(NO_WIPE), [wiki()])
    await provider.ask("anthropic", guard_with(blocking("wipe_*")), [wiki()])

    assert provider.requests[0]["tools"][0]["configs"] == {"wipe": {"enabled": False}}
    assert "wiki" not in json.dumps(provider.requests[1])


async def test_an_mcp_server_stays_if_no_policy_could_be_got_round(provider):
    def wipe() -> str:
        return "wiped"

    await provider.ask("responses", guard_with(NO_WIPE), [wiki(), wipe])
    await provider.ask(
        "responses", guard_with({"type": "tool_allowlist", "allowed": ["mcp_server"]}), [wiki()]
    )
    await provider.ask("responses", guard_with({**NO_WIPE, "agents": ["other"]}), [wiki()])
    await provider.ask("responses", guard_with(NO_WIPE, mode="MONITOR"), [wiki()])

    assert ["wiki" in json.dumps(request) for request in provider.requests] == [True] * 4
