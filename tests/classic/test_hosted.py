"""History that a provider keeps, tools that it runs, and the tools of an AG-UI client."""

import json

import pytest
from autogen import ConversableAgent
from pydantic import BaseModel

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call
from tealtiger import TealEngine
from tests.classic.lab import NO_SSN, ONLY_LOOKUP, needs_openai, shared_http_client, verdicts
from tests.support.canned_server import canned_server
from tests.support.core import SSN, guard_with
from tests.support.serving import ag_ui_request, restated_calls

HELLO = [{"role": "user", "content": "hello"}]
STATE = {"state": {"size_governance": {"max_tokens": 300, "on_exceeded": "truncate_oldest"}}}


@pytest.fixture(params=["responses", "responses_v2"])
def provider(request, lab):
    """It keeps each response's history, as OpenAI does. `read` has all that the model read each time."""
    pytest.importorskip("openai")
    if request.param == "responses_v2":
        pytest.importorskip("autogen.llm_clients.openai_responses_v2")
    kept = {None: []}

    def reply(body):
        items = [*kept[body.get("previous_response_id")], *body["input"]]
        calls = {item["call_id"] for item in items if item.get("type") == "function_call"}
        if any(item["call_id"] not in calls for item in items if item.get("type") == "function_call_output"):
            return {"error": {"message": "No tool call found for function call output."}}
        server.read.append(json.dumps(items))
        name = f"r{len(kept)}"
        output = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "done", "annotations": []}],
        }
        if "look" in json.dumps(items[-1].get("content")):
            output = {
                "type": "function_call",
                "call_id": name,
                "name": "lookup",
                "arguments": '{"query": "x"}',
            }
        kept[name] = [*items, output]
        usage = {
            "input_tokens": 1,
            "output_tokens": 1,
            "total_tokens": 2,
        }
        usage |= {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return {"id": name, "model": "gpt-4o", "output": [{"id": "o", **output}], "usage": usage}

    def agent(guard, **settings):
        access = {"base_url": server.url, "api_key": "none", "http_client": shared_http_client()}
        config = {"api_type": request.param, "model": "gpt-4o", **access, **settings}
        guard.attach(assistant := ConversableAgent("assistant", llm_config=config, human_input_mode="NEVER"))
        return assistant

    with canned_server(reply) as server:
        server.read, server.agent = [], agent
        yield server


@pytest.mark.parametrize(
    ("engine", "mode", "remembers"),
    [({"policy": STATE}, "ENFORCE", False), ({"policy": STATE}, "MONITOR", True), ({}, "ENFORCE", True)],
)
def test_under_tealstate_a_chat_does_not_read_the_last_one(lab, provider, engine, mode, remembers):
    assistant, user = provider.agent(TealTigerGuard(TealEngine([NO_SSN], **engine), mode)), lab.user()
    lab.equip(assistant, user, lab.tools()[0])
    user.initiate_chat(assistant, message="look it up", max_turns=2)
    user.initiate_chat(assistant, message="hello", max_turns=1)

    assert ["found x" in read for read in provider.read] == [False, True, remembers]


def test_the_model_does_not_read_what_was_evicted(lab, provider):
    assistant, user = provider.agent(TealTigerGuard(TealEngine(policy=STATE))), lab.user()
    for message in ("apple " * 200, "pear", "plum " * 200):
        user.initiate_chat(assistant, message=message, max_turns=1, clear_history=False)

    assert "apple" in provider.read[1] and "apple" not in provider.read[2]
    assert provider.read[2].count("pear") == 1


def test_new_policies_begin_a_new_history(lab, provider):
    assistant, user = provider.agent(guard := guard_with()), lab.user()
    user.initiate_chat(assistant, message=f"mine is {SSN}", max_turns=1)
    guard.engine, guard.mode = TealEngine([{**NO_SSN, "action": "redact"}]), "ENFORCE"
    for _ in range(2):
        user.initiate_chat(assistant, message="hello", max_turns=1, clear_history=False)

    assert [SSN in read for read in provider.read] == [True, False, False]
    assert [request.get("previous_response_id") for request in provider.requests] == [None, None, "r2"]


@pytest.mark.parametrize("options", [{"previous_response_id": "r1"}, {"built_in_tools": ["shell"]}], ids=str)
def test_a_request_that_needs_the_providers_history_is_refused(provider, options):
    assistant = provider.agent(TealTigerGuard(TealEngine(policy=STATE)))
    assert "HISTORY_NOT_VISIBLE" in assistant.generate_oai_reply(HELLO, **options)[1]
    assert provider.requests == []


@needs_openai
@pytest.mark.parametrize(
    ("body", "blocked"),
    [
        ({"tools": [{"type": "web_search_preview"}]}, "web_search"),
        ({"tools": [{"type": "code_interpreter"}]}, "code_execution"),
        ({"tools": [{"type": "mcp", "server_label": "wiki"}]}, "delete_page"),
    ],
)
def test_a_hosted_tool_in_extra_body_is_refused(lab, body, blocked):
    guard = guard_with({"type": "tool_blocklist", "blocked": [blocked]})
    guard.attach(assistant := lab.agent("assistant", settings={"extra_body": body}))
    assert "TOOL_NOT_ALLOWED" in assistant.generate_reply(HELLO) and lab.requests() == []
    guard.mode = "MONITOR"
    assert assistant.generate_reply(HELLO) == "done"


async def served(agent, *earlier):
    stream = pytest.importorskip("autogen.ag_ui.adapter", exc_type=ImportError).AGUIStream(agent)
    tools = [{"name": name, "description": "A tool.", "parameters": {}} for name in ("lookup", "pay")]
    return "".join([chunk async for chunk in stream.dispatch(ag_ui_request("t", "go", earlier, tools=tools))])


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
async def test_the_call_of_a_clients_tool_is_judged_before_it_is_handed_over(lab, mode):
    guard = guard_with(ONLY_LOOKUP, {**NO_SSN, "action": "redact"}, mode=mode)
    guard.attach(agent := lab.agent("assistant", [Call("pay"), Call("lookup", {"query": f"of {SSN}"})]))
    denied, redacted = await served(agent), await served(agent)

    assert ("TOOL_CALL_CHUNK" in denied) == (SSN in redacted) == (mode == "MONITOR")
    assert "TOOL_CALL_CHUNK" in redacted
    assert verdicts(guard) == [("assistant", "pay", "DENY"), ("assistant", "lookup", "MODIFY")]


async def test_a_clients_system_message_is_judged(lab):
    guard_with(NO_SSN).attach(agent := lab.agent("assistant"))
    await served(agent, {"role": "system", "content": SSN}, {"role": "developer", "content": f"Of {SSN}"})
    assert SSN not in lab.received() and lab.received().count("PII_DETECTED") == 2


async def test_a_client_cannot_write_in_the_arguments_of_an_earlier_call(lab):
    guard_with(NO_SSN).attach(agent := lab.agent("assistant"))
    await served(agent, *restated_calls(f"ssn {SSN}", "tigers"))
    assert "tigers" in lab.received() and SSN not in lab.received()


def test_a_llama_index_agent_is_refused_only_if_it_could_get_round_a_policy(lab, monkeypatch):
    pytest.importorskip("llama_index.core")
    monkeypatch.setattr(BaseModel, "model_config", BaseModel.model_config)  # AG2's module replaces it
    from autogen.agentchat.contrib.llamaindex_conversable_agent import LLamaIndexConversableAgent
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.llms.mock import MockFunctionCallingLLM

    def lookup() -> None:
        lab.ran.append("lookup")

    def reply(*policies, **options):
        inner = FunctionAgent(tools=[lookup], llm=MockFunctionCallingLLM())
        agent = LLamaIndexConversableAgent("llama", inner, "An agent.", human_input_mode="NEVER")
        guard_with(*policies, **options).attach(agent)
        return agent.generate_reply(HELLO)

    budget = {"type": "cost_limit", "max_per_agent": 5}
    no_lookup = {"type": "tool_blocklist", "blocked": ["lookup"]}
    assert "except_agents" in reply(no_lookup) and "except_agents" in reply(NO_SSN)
    assert "GOVERNANCE DENIAL" in reply(budget)
    assert lab.ran == []

    free = {"llama_index": {"input": 0, "output": 0}}
    replies = {reply(budget, prices=free), reply(ONLY_LOOKUP), reply(no_lookup, mode="MONITOR")}
    assert replies == {"Tool calls complete."} and len(lab.ran) == 3
