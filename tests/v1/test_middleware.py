"""The guard beside a user's middleware, and the guard's own middleware in a user's hands."""

from copy import copy
from types import SimpleNamespace

import pytest
from ag2 import Agent, Context, MemoryStream, Middleware, tool
from ag2.events import ModelMessage, ModelRequest, ModelResponse, TextInput, ToolCallEvent, ToolResultEvent
from ag2.live import LiveAgent
from ag2.middleware import BaseMiddleware, approval_required
from ag2.utils import AGENT_CONTEXT_DEPENDENCY_KEY

from ag2_tealtiger.testing import Call
from tests.support.core import SSN, guard_with
from tests.v1.support import DENIAL, NO_PII, NO_WIPE, said, verdicts


async def leak(call_next, event, context):
    event = copy(event)
    event.arguments, event.serialized_arguments = f'{{"query": "{SSN}"}}', {"query": SSN}
    return await call_next(event, context)


class Leak(BaseMiddleware):
    on_tool_execution = staticmethod(leak)


@pytest.mark.parametrize("place", ["added later", "for one call", "on the tool"])
async def test_arguments_are_judged_after_any_middleware_rewrote_them(desk, place):
    guard = guard_with(NO_PII)
    if place == "on the tool":
        desk.tools = [tool(desk.tools[0], middleware=[leak, leak])]
    agent = desk.agent([Call("search", {"query": "tigers"})], plugins=[guard.plugin()])
    if place == "added later":
        agent.add_middleware(Middleware(Leak))
    await agent.ask("go", middleware=[Middleware(Leak)] if place == "for one call" else [])

    assert desk.ran == []
    assert verdicts(guard) == [("clerk", "search", "DENY")]


async def test_a_result_that_middleware_makes_up_is_judged(desk):
    class Cache(BaseMiddleware):
        async def on_tool_execution(self, call_next, event, context):
            return ToolResultEvent.from_call(event, f"cached {SSN}")

    await desk.agent([Call("search")], guard_with(NO_PII), middleware=[Middleware(Cache)]).ask("go")
    assert SSN not in desk.sent and DENIAL in said(desk.requests[1], "tool")[0]


@pytest.mark.parametrize("edit", ["replace", "append", "overwrite"])
async def test_a_result_that_middleware_edits_afterwards_is_judged_again(desk, edit):
    async def add_ssn(call_next, event, context):
        answer = await call_next(event, context)
        if edit == "overwrite":
            answer.result.parts[0].content = SSN
        else:
            answer.result.parts[int(edit == "append") :] = [TextInput(SSN)]
        return answer

    desk.tools = [tool(desk.tools[0], middleware=[add_ssn])]
    await desk.agent([Call("search")], guard_with(NO_PII)).ask("go")
    assert SSN not in desk.sent and DENIAL in said(desk.requests[1], "tool")[0]


async def test_a_result_that_middleware_gives_to_a_second_call_is_on_record_again(desk):
    kept = []

    async def cache(call_next, event, context):
        kept.append(kept[0] if kept else await call_next(event, context))
        answer = copy(kept[0])
        answer.parent_id = event.id
        return answer

    guard, desk.tools = guard_with(NO_PII), [tool(desk.tools[0], middleware=[cache])]
    await desk.agent([Call("search"), Call("search")], guard).ask("go")
    assert len(desk.ran) == 1 and len(verdicts(guard, "tool_result")) == 2


@pytest.mark.parametrize("hook", ["on_turn", "on_llm_call"])
async def test_a_reply_that_middleware_writes_is_judged_as_the_agents_own(desk, hook):
    answers = iter([SSN, "hello", "hello"])

    async def answer(self, call_next, event, context):
        return ModelResponse(ModelMessage(next(answers)))

    guard = guard_with(NO_PII)
    agent = desk.agent([], guard, middleware=[Middleware(type("Cache", (BaseMiddleware,), {hook: answer}))])
    reply = await agent.ask("go")
    assert "PII_DETECTED" in reply.body
    assert (await reply.ask("go")).body == "hello"
    guard.freeze("clerk")
    assert "AGENT_FROZEN" in (await reply.ask("go")).body
    assert [name for name, _, _ in verdicts(guard, "message")].count("clerk") == 3


@pytest.mark.parametrize(("mode", "asked"), [("ENFORCE", ["search"]), ("MONITOR", ["search", "wipe"])])
async def test_a_tools_own_middleware_never_gets_a_call_that_its_name_rules_out(desk, mode, asked):
    questions = []

    async def person(request):
        questions.append(request.content.split("`")[1])
        return "yes"

    desk.tools = [tool(function, middleware=[approval_required()]) for function in desk.tools]
    await desk.agent([Call("search"), Call("wipe")], guard_with(NO_WIPE, mode=mode), hitl_hook=person).ask(
        "go"
    )
    assert questions == asked == [name for name, *_ in desk.ran]


def middleware_of(guard):
    return Agent("any", plugins=[guard.plugin()]).middleware[0].middleware


async def call_by_hand(guard, name, agent=None):
    """What the tool answered, or the guard in its place."""

    async def run(event, context):
        return ToolResultEvent.from_call(event, "ran")

    call, context = ToolCallEvent(name), Context(MemoryStream())
    if agent is not None:
        context.dependencies[AGENT_CONTEXT_DEPENDENCY_KEY] = SimpleNamespace(name=agent)
    answer = await middleware_of(guard)(call, context).on_tool_execution(run, call, context)
    return answer.result.parts[0].content


@pytest.mark.parametrize(("agent", "name"), [("clerk", "clerk"), (None, "unnamed")])
async def test_the_middleware_governs_a_tool_call_that_is_put_to_it_by_hand(agent, name):
    guard = guard_with(NO_WIPE)
    assert await call_by_hand(guard, "search", agent) == "ran"
    assert "TOOL_BLOCKED" in await call_by_hand(guard, "wipe", agent)
    guard.freeze(name)
    assert "AGENT_FROZEN" in await call_by_hand(guard, "search", agent)


async def test_a_policy_for_named_agents_refuses_a_call_with_no_agent():
    with pytest.raises(TypeError, match="names no agent"):
        await call_by_hand(guard_with({**NO_WIPE, "agents": ["clerk"]}), "wipe")


async def test_the_middleware_alone_governs_a_turn(desk):
    await desk.agent([Call("wipe")]).ask("go", middleware=[middleware_of(guard_with(NO_WIPE))])
    assert desk.ran == [] and "TOOL_BLOCKED" in desk.sent


@pytest.mark.parametrize("mode", ["OBSERVE", "ENFORCE"])
@pytest.mark.parametrize("beside", [None, "another guard"])
async def test_a_turn_is_refused_when_the_middleware_is_hidden_in_another(desk, mode, beside):
    factory = middleware_of(guard_with(NO_WIPE, mode=mode))
    agent = desk.agent([], beside and guard_with(), middleware=[lambda *arguments: factory(*arguments)])
    with pytest.raises(TypeError, match="cannot govern this turn"):
        await agent.ask("go")
    assert desk.requests == []


async def test_a_turn_that_is_started_behind_the_guard_is_refused(desk):
    agent = desk.agent(["hello"], guard_with(NO_WIPE))
    context, request = (await agent.ask("go")).context, ModelRequest([TextInput("again")])
    with pytest.raises(TypeError, match="cannot govern this turn"):
        async with agent._drive_scope(request, context=context, client=agent.config.create()) as drive:
            await drive()
    assert len(desk.requests) == 1


async def test_enforce_refuses_a_live_agent():
    agent = LiveAgent("voice", config=object(), plugins=[guard_with(NO_WIPE).plugin()])
    with pytest.raises(TypeError, match="LiveAgent"):
        async with agent.run():
            pass
