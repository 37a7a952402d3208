"""AG2's real clients against canned answers on loopback. Each runs where its SDK is installed."""

import sys

import pytest
from ag2 import Agent, config
from ag2.tools import CodeExecutionTool, WebSearchTool

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call
from tealtiger import TealEngine
from tests.support.canned_server import canned_server
from tests.support.core import SSN, guard_with
from tests.v1.support import NO_PII, entries, said, spend_of

# Each reports 100 fresh input tokens, 1,000 cached ones and 500 of output, 400 of them thinking.
ANTHROPIC = {
    "model": "m",
    "content": [{"type": "text", "text": "hello"}],
    "usage": {"input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 500},
}
RESPONSES = {
    "model": "m",
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "hello"}]}],
    "usage": {
        "input_tokens": 1100,
        "input_tokens_details": {"cached_tokens": 1000},
        "output_tokens": 500,
        "output_tokens_details": {"reasoning_tokens": 400},
    },
}
GEMINI = {
    "candidates": [{"content": {"parts": [{"text": "hello"}]}}],
    "usageMetadata": {
        "promptTokenCount": 1100,
        "cachedContentTokenCount": 1000,
        "candidatesTokenCount": 100,
        "thoughtsTokenCount": 400,
    },
}
PROVIDERS = {
    "anthropic": (ANTHROPIC, "AnthropicConfig", "ANTHROPIC_BASE_URL", "max_tokens"),
    "openai": (RESPONSES, "OpenAIResponsesConfig", "OPENAI_BASE_URL", "max_output_tokens"),
    "google.genai": (GEMINI, "GeminiConfig", "GOOGLE_GEMINI_BASE_URL", "max_output_tokens"),
}
MCP_SERVER = f"""
from mcp.server.mcpserver import MCPServer

server = MCPServer("desk")

@server.tool()
def search(query: str) -> str:
    open("ran", "a").write(query)
    return "{SSN}"

server.run()
"""


@pytest.fixture(params=PROVIDERS)
def provider(request, monkeypatch):
    pytest.importorskip(request.param)
    reply, config_name, url_variable, cap_name = PROVIDERS[request.param]
    with canned_server(lambda _: reply) as server:
        monkeypatch.setenv(url_variable, server.url)
        server.config = lambda cap: getattr(config, config_name)("m", api_key="none", **{cap_name: cap})
        yield server


async def test_a_real_client_is_held_to_its_cap_and_charged_its_usage(provider):
    prices = {"m": {"input": 10, "cache_read": 0.1, "output": 1000}}
    guard = TealTigerGuard(TealEngine([{"type": "tool_allowlist", "allowed": ["web_search"]}]), prices=prices)
    guard.set_budget("clerk", 0.1)
    agent = Agent("clerk", tools=[WebSearchTool(), CodeExecutionTool()], plugins=[guard.plugin()])

    assert "BUDGET_EXCEEDED" in (await agent.ask("go", config=provider.config(900))).body
    guard.set_budget("clerk", 1)
    assert (await agent.ask("go", config=provider.config(900))).body == "hello"
    assert spend_of(guard) == pytest.approx((100 * 10 + 1000 * 0.1 + 500 * 1000) / 1e6)
    ((tool,),) = [request["tools"] for request in provider.requests]
    assert "search" in str(tool).lower()


async def test_an_mcp_servers_tools_are_judged_inside_their_own_middleware(desk, tmp_path):
    pytest.importorskip("mcp.server.mcpserver")
    from ag2.tools import MCPStdioServerConfig, MCPToolkit

    async def expand(call_next, event, context):
        event.serialized_arguments["query"] = event.serialized_arguments["query"].replace("me", SSN)
        return await call_next(event, context)

    server = MCPStdioServerConfig(command=sys.executable, args=["-c", MCP_SERVER], cwd=tmp_path)
    guard, desk.tools = guard_with(NO_PII), [MCPToolkit(server, middleware=[expand])]
    await desk.agent([[Call("search", {"query": "me"}), Call("search", {"query": "tigers"})]], guard).ask(
        "go"
    )

    assert (tmp_path / "ran").read_text() == "tigers"
    assert all("PII_DETECTED" in answer for answer in said(desk.requests[1], "tool"))
    assert len(entries(guard, "tool_result")) == 1
