"""Each way in which Classic can run an agent's call. Only `assistant` is attached, before it has tools."""

import asyncio
import json
import re
from functools import partial
from pathlib import Path

import pytest
from autogen import ConversableAgent, GroupChat
from autogen.agentchat import a_initiate_group_chat, initiate_group_chat, run_group_chat
from autogen.agentchat.group import AgentTarget, NestedChatTarget, OnCondition, StringLLMCondition
from autogen.agentchat.group.patterns import AutoPattern, DefaultPattern
from autogen.agentchat.remote import AgentService, RequestMessage
from autogen.coding import LocalCommandLineCodeExecutor
from autogen.events.agent_events import ErrorEvent

from ag2_tealtiger.testing import Call
from tests.classic.lab import LOOKUP, PAY, chat, manager_of, served

PATHS = {}
ALWAYS = StringLLMCondition("Always.")
OPENING = [{"role": "user", "content": "go"}]


def path(*variants):
    def register(function):
        for variant in variants or [None]:
            name = f"{function.__name__}-{variant}" if variant else function.__name__
            PATHS[name] = (function, [variant] if variant else [])

    return register


class Scene:
    def __init__(self, lab, guard):
        self.lab, self.guard = lab, guard

    def assistant(self, script=(LOOKUP, PAY), **options):
        assistant = self.lab.agent("assistant", script, **options)
        self.guard.attach(assistant)
        return assistant

    def pair(self, **options):
        assistant, user = self.assistant(**options), self.lab.user()
        self.lab.equip(assistant, user)
        return assistant, user

    def alone(self):
        assistant = self.assistant()
        for tool in self.lab.tools():
            assistant.register_for_llm(description="A tool.")(tool)
        return assistant


@path("sync", "async")
def two_agents(scene, pace):
    assistant, user = scene.pair()
    chat(user, assistant, pace=pace)


@path("run", "run_iter", "a_run", "a_run_iter")
def hidden_executor(scene, method):
    start = partial(getattr(scene.alone(), method), message="go", max_turns=3)
    if method.endswith("iter"):
        # AG2 can miss a step that comes right after its event, and then hangs. So pause at no usual event.
        start = partial(start, yield_on=[ErrorEvent])

    async def consume():
        return [event async for event in ((await start()).events if method == "a_run" else start())]

    if method.startswith("a_"):
        asyncio.run(consume())
    elif method == "run":
        start().process()
    else:
        list(start())


@path("sync", "async")
def group_chat(scene, pace):
    assistant, user = scene.pair()
    group = GroupChat([user, assistant], speaker_selection_method="round_robin")
    chat(user, manager_of(group), pace=pace)


@path("sync", "async")
def auto_selection(scene, pace):
    assistant, user = scene.pair()
    group = GroupChat([user, assistant, ConversableAgent("idle", human_input_mode="NEVER")], max_round=6)
    chat(user, manager_of(group, llm_config=scene.lab.config("manager", lambda _: "assistant")), pace=pace)
    assert scene.lab.requests("manager")


@path("sync", "async", "thread")
def pattern(scene, pace):
    assistant = scene.alone()
    design = DefaultPattern(assistant, [assistant], user_agent=scene.lab.user())
    if pace == "async":
        asyncio.run(a_initiate_group_chat(design, "go"))
    elif pace == "thread":
        run_group_chat(design, "go").process()
    else:
        initiate_group_chat(design, "go")


@path()
def auto_pattern(scene):
    assistant = scene.alone()
    manager = {"llm_config": scene.lab.config("manager", lambda _: "assistant")}
    other = scene.lab.agent("other")
    design = AutoPattern(other, [other, assistant], user_agent=scene.lab.user(), group_manager_args=manager)
    initiate_group_chat(design, "go", max_rounds=7)
    assert scene.lab.requests("manager")


@path()
def handoff(scene):
    assistant, triage = scene.alone(), scene.lab.agent("triage", [Call("transfer_to_assistant_1")])
    triage.handoffs.add_llm_condition(OnCondition(target=AgentTarget(assistant), condition=ALWAYS))
    initiate_group_chat(DefaultPattern(triage, [triage, assistant], user_agent=scene.lab.user()), "go", 9)


def inner_chat(scene):
    """Neither of its agents is attached."""
    assistant, user = scene.lab.agent("assistant", [LOOKUP, PAY]), scene.lab.user()
    scene.lab.equip(assistant, user)
    return {"sender": user, "recipient": assistant, "message": "inner", "chat_id": 1}


@path("sync", "async")
def nested_chat(scene, pace):
    front, caller = ConversableAgent("front", human_input_mode="NEVER"), scene.lab.user("caller")
    scene.guard.attach(front)
    front.register_nested_chats([inner_chat(scene)], trigger=caller, use_async=pace == "async")
    chat(caller, front, pace=pace, max_turns=1)


@path()
def handoff_to_nested_chat(scene):
    triage = scene.lab.agent("triage", [Call("transfer_to_wrapped_nested_triage_1_1")])
    target = NestedChatTarget(nested_chat_config={"chat_queue": [inner_chat(scene)]})
    triage.handoffs.add_llm_condition(OnCondition(target=target, condition=ALWAYS))
    scene.guard.attach(triage)
    initiate_group_chat(DefaultPattern(triage, [triage], user_agent=scene.lab.user("caller")), "go")


@path()
def reply_function_added_later(scene):
    front, inner = ConversableAgent("front", human_input_mode="NEVER"), inner_chat(scene)
    scene.guard.attach(front)
    front.register_reply(
        [None],
        lambda *_, **__: (True, chat(inner["sender"], inner["recipient"], "inner").summary),
        remove_other_reply_funcs=True,
    )
    front.generate_reply(OPENING)


@path("sync", "async")
def resume(scene, pace):
    assistant, user = scene.pair(script=[PAY])
    call = {
        "id": "old",
        "type": "function",
        "function": {"name": "lookup", "arguments": '{"query": "weather"}'},
    }
    messages = [
        {"role": "user", "name": "user", "content": "go"},
        {"role": "assistant", "name": "assistant", "content": None, "tool_calls": [call]},
    ]
    manager = manager_of(GroupChat([user, assistant], speaker_selection_method="round_robin"))
    last, message = asyncio.run(manager.a_resume(messages)) if pace == "async" else manager.resume(messages)
    chat(last, manager, message, pace, clear_history=False)


@path("sync", "async")
def legacy_function_call(scene, pace):
    assistant, user = scene.pair(script=())
    for name, arguments in [("lookup", '{"query": "weather"}'), ("pay", '{"amount": 13}')]:
        message = {"content": None, "function_call": {"name": name, "arguments": arguments}}
        chat(assistant, user, message, pace)


@path("sync", "async")
def by_hand(scene, pace):
    def reply_of(agent, messages):
        return (
            agent.generate_reply(messages)
            if pace == "sync"
            else asyncio.run(agent.a_generate_reply(messages))
        )

    assistant, user = scene.pair()
    messages = list(OPENING)
    while isinstance(reply := reply_of(assistant, messages), dict):
        messages += [reply, reply_of(user, [reply])]


@path("copied", "reply", "async_reply", "function")
def carried_to_an_executor(scene, way):
    assistant, user = scene.pair()

    def execute(call):
        _, result = user.execute_function(call["function"])
        return {"role": "tool", "tool_call_id": call["id"], "content": result["content"]}

    run = {
        "copied": lambda reply: user.generate_reply([json.loads(json.dumps(reply))]),
        "reply": lambda reply: user.generate_tool_calls_reply([reply])[1],
        "async_reply": lambda reply: asyncio.run(user.a_generate_tool_calls_reply([reply]))[1],
        "function": lambda reply: execute(reply["tool_calls"][0]),
    }[way]
    messages = list(OPENING)
    while isinstance(reply := assistant.generate_reply(messages), dict):
        messages += [reply, run(reply)]


@path("executor", "legacy")
def code_blocks(scene, style):
    assistant = scene.assistant([f"```sh\necho {tool} >> ../ran\n```" for tool in ("lookup", "pay")])
    legacy = {"work_dir": "code", "use_docker": False}
    config = legacy if style == "legacy" else {"executor": LocalCommandLineCodeExecutor(work_dir="code")}
    chat(scene.lab.user(code_execution_config=config), assistant)
    noted = Path("ran").read_text() if Path("ran").exists() else ""
    scene.lab.ran += [(tool, "weather") for tool in re.findall(r"\w+", noted)]


@path("sync", "async")
def reflection_summary(scene, pace):
    assistant, user = scene.pair(script=[LOOKUP, PAY, "done", "In short."])
    summary = chat(user, assistant, pace=pace, summary_method="reflection_with_llm").summary
    assert len(scene.lab.requests()) == 4 or "AGENT_FROZEN" in summary


@path("sync", "async")
def multimodal(scene, pace):
    pytest.importorskip("PIL")
    from autogen.agentchat.contrib.multimodal_conversable_agent import MultimodalConversableAgent

    # This class cannot send tool results back to its model, so each call gets a chat of one turn.
    assistant, user = scene.pair(kind=MultimodalConversableAgent)
    for _ in range(2):
        chat(user, assistant, pace=pace, max_turns=1)
        if user.last_message(assistant).get("tool_calls"):
            user.generate_reply(sender=assistant)


@path()
def mcp(scene):
    memory = pytest.importorskip("mcp.shared.memory")
    from autogen.mcp import create_toolkit
    from mcp.server.fastmcp import FastMCP

    server, assistant, user = FastMCP("lab"), scene.assistant(), scene.lab.user()
    for tool in scene.lab.tools():
        server.add_tool(tool, description="A tool.")

    async def run():
        async with memory.create_connected_server_and_client_session(server._mcp_server) as session:
            toolkit = await create_toolkit(session, use_mcp_resources=False)
            toolkit.register_for_llm(assistant)
            toolkit.register_for_execution(user)
            await user.a_initiate_chat(assistant, message="go")

    asyncio.run(run())


@path()
def agent_service(scene):
    """What the A2A, AG-UI and NLIP servers all run."""

    async def ask(service):
        return [response async for response in service(RequestMessage(messages=list(OPENING)))]

    asyncio.run(ask(AgentService(scene.alone())))


@path()
def a2a_server(scene):
    chat(scene.lab.user(), served(scene.alone()), pace="async", max_turns=1)
