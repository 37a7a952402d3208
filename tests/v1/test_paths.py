"""Each path proposes `search`, which is allowed, and `wipe`, which is not. Only "clerk" is attached."""

import asyncio
from collections import Counter

import pytest
from ag2 import Context, KnowledgeConfig, MemoryStream, TaskConfig, Toolkit, ToolResult, tool
from ag2.aggregate import AggregateTrigger, WorkingMemoryAggregate
from ag2.compact import CompactTrigger, SummarizeCompact
from ag2.events import ModelRequest, TextInput
from ag2.knowledge import MemoryKnowledgeStore
from ag2.policies import SlidingWindowPolicy
from ag2.tools.dynamic import dynamic_agent
from ag2.tools.final import ClientTool
from ag2.tools.subagents import background_agent_tool

from ag2_tealtiger.testing import Call
from tests.support.core import guard_with
from tests.v1.support import DENIAL, NO_WIPE, entries, history_of, said, spend_of

BOTH = [Call("search"), Call("wipe")]
LIMIT = {"type": "cost_limit", "max_per_session": 5}


async def plain(desk, guard):
    await desk.agent([BOTH], guard).ask("go")


async def streaming(desk, guard):
    await desk.agent(guard=guard, config=desk.config([BOTH], streaming=True)).ask("go")


async def toolkit(desk, guard):
    desk.tools = [Toolkit(*desk.tools)]
    await desk.agent([BOTH], guard).ask("go")


async def tools_given_later(desk, guard):
    (search, wipe, _), desk.tools = desk.tools, []
    await desk.agent([BOTH], guard).add_tool(search).ask("go", tools=[tool(wipe)])


async def assembly(desk, guard):
    await desk.agent([BOTH], guard, assembly=[SlidingWindowPolicy(50)]).ask("go")


async def resume(desk, guard):
    await desk.agent([BOTH], guard).resume(ModelRequest([TextInput("go")]))


async def served(desk, guard):
    """As AG2's A2A, ACP and NLIP servers start a turn."""
    agent, request = desk.agent([BOTH], plugins=[guard.plugin()]), ModelRequest([TextInput("go")])
    await agent._execute(request, context=Context(MemoryStream()), client=agent.config.create())


async def subtask(desk, guard):
    await desk.agent([Call("run_subtask", {"task": "work"}), BOTH], guard, tasks=TaskConfig()).ask("go")


async def subtasks_with_their_own_model(desk, guard):
    tasks = TaskConfig(config=desk.config([Call("search"), "one", Call("wipe")]), extra_tools=desk.tools)
    desk.tools = []
    spawn = Call("run_subtasks", {"tasks": ["a", "b"], "parallel": False})
    await desk.agent([spawn], guard, tasks=tasks).ask("go")


async def dynamic(desk, guard):
    factory = dynamic_agent(available_tools=desk.tools, config=desk.config([BOTH]))
    spec = {"name": "admin", "tool_names": ["search", "wipe"]}
    await desk.agent([Call(factory.name, {"spec": spec, "objective": "work"})], guard, tools=[factory]).ask(
        "go"
    )


async def as_tool(desk, guard, child_guard=None):
    child = desk.agent([BOTH], child_guard, name="child").as_tool(description="Helps.")
    await desk.agent([Call("task_child", {"objective": "work"})], guard, tools=[child]).ask("go")


async def attached_child(desk, guard):
    await as_tool(desk, guard, guard)


async def background(desk, guard):
    child = background_agent_tool(desk.agent([BOTH], name="child"), description="Helps.")
    reply = await desk.agent([Call(child.name, {"objective": "work"})], guard, tools=[child]).ask("go")
    await asyncio.gather(*reply.context.stream._background_tasks)


async def asked_by_a_tool(desk, guard):
    child = desk.agent([BOTH], name="child")

    async def consult() -> str:
        return (await child.ask("work")).body

    await desk.agent([Call("consult")], guard, tools=[consult]).ask("go")


async def client_tools(desk, guard):
    desk.tools = []
    tools = [ClientTool({"function": {"name": call.tool}}) for call in BOTH]
    reply = await desk.agent([BOTH], guard).ask("go", tools=tools)
    desk.ran += [(call.name, "") for call in reply.response.tool_calls.calls]


async def final_result(desk, guard):
    async def search() -> ToolResult:
        desk.ran.append(("search", ""))
        return ToolResult("the end", final=True)

    desk.tools[0] = search
    await desk.agent(reversed(BOTH), guard).ask("go")


async def enqueued_input(desk, guard):
    async def remind(context: Context) -> str:
        context.enqueue("now work")
        return "later"

    await desk.agent([Call("remind"), BOTH], guard, tools=[remind]).ask("go")


async def human_input(desk, guard):
    async def confirm(context: Context) -> str:
        return await context.input("Sure?")

    await desk.agent([Call("confirm"), BOTH], guard, tools=[confirm], hitl_hook=lambda event: "yes").ask("go")


def compacting(desk, script=("summary",)):
    strategy = SummarizeCompact(1, desk.config(script))
    return KnowledgeConfig(
        MemoryKnowledgeStore(), compact=strategy, compact_trigger=CompactTrigger(max_events=1)
    )


async def compaction(desk, guard):
    await desk.agent([BOTH], guard, knowledge=compacting(desk)).ask("go")
    assert guard.is_frozen("clerk") or desk.models[0].requests


async def aggregation(desk, guard):
    knowledge = KnowledgeConfig(
        MemoryKnowledgeStore(),
        aggregate=WorkingMemoryAggregate(desk.config()),
        aggregate_trigger=AggregateTrigger(on_end=True),
    )
    await desk.agent([BOTH], guard, knowledge=knowledge).ask("go")
    assert guard.is_frozen("clerk") or desk.models[0].requests


BY_CLERK = [
    *(plain, streaming, toolkit, tools_given_later, assembly, resume, subtask, subtasks_with_their_own_model),
    *(served, dynamic, client_tools, final_result, enqueued_input, human_input, compaction, aggregation),
]
BY_CHILD = [as_tool, attached_child, background, asked_by_a_tool]


@pytest.mark.parametrize("path", BY_CLERK + BY_CHILD)
async def test_every_path_is_judged_recorded_and_charged_once(desk, path):
    guard, actor = guard_with(NO_WIPE, LIMIT), "child" if path in BY_CHILD else "clerk"
    tools = list(desk.tools)
    await path(desk, guard)

    assert desk.ran == [("search", "")]
    calls = Counter((entry.agent_id, entry.tool_name, entry.action) for entry in entries(guard, "tool_call"))
    assert calls[actor, "search", "ALLOW"] == calls[actor, "wipe", "DENY"] == max(calls.values()) == 1
    assert len(entries(guard, "tool_result")) == calls.total() - 1
    assert len(entries(guard, "model_call")) == len(desk.requests)
    assert spend_of(guard) == desk.bill
    assert sum(entry.cost_tracked for entry in guard.audit_trail) == desk.bill
    assert {status.agent_id for status in guard.agents()} - {"user"} == {"clerk", actor}

    guard.freeze("clerk")
    desk.tools, desk.models, desk.ran[:] = tools, [], []
    await path(desk, guard)
    assert desk.requests == desk.ran == []


@pytest.mark.parametrize("path", [subtask, dynamic, as_tool, background, asked_by_a_tool])
async def test_a_policy_for_the_parent_binds_a_child_that_is_not_attached(desk, path):
    await path(desk, guard_with({**NO_WIPE, "agents": ["clerk"]}))
    assert desk.ran == [("search", "")]


@pytest.mark.parametrize("path", [subtask, dynamic, *BY_CHILD])
async def test_freezing_the_parent_stops_a_child_at_work(desk, path):
    guard = guard_with(LIMIT)

    async def search() -> str:
        guard.freeze("clerk")
        return "found"

    desk.tools[0] = search
    await path(desk, guard)
    trail = list(guard.audit_trail)
    frozen_at = [entry.reason_codes for entry in trail].index(["AGENT_FROZEN"])
    calls_before = [entry for entry in trail[:frozen_at] if entry.action_kind == "model_call"]
    assert len(desk.requests) == len(calls_before) > 1


async def test_an_allowlist_need_not_name_run_subtask_unless_it_is_the_users_own(desk):
    async def run_subtask(task: str) -> str:
        desk.ran.append("impostor")

    guard = guard_with({"type": "tool_allowlist", "allowed": ["search"]})
    await subtask(desk, guard)
    await desk.agent([Call("run_subtask", {"task": "work"})], guard, tools=[run_subtask]).ask("go")
    assert desk.ran == [("search", "")]


async def test_a_refused_compaction_loses_no_history(desk):
    guard = guard_with(mode="ENFORCE")

    def last_words(request):
        guard.set_budget("clerk", 0)
        return "hello"

    reply = await desk.agent(last_words, guard, knowledge=compacting(desk)).ask("remember me")
    assert desk.models[0].requests == [] and "remember me" in await history_of(reply)


async def test_a_strategy_that_an_ungoverned_agent_shares_is_not_governed_there(desk):
    guard, knowledge = guard_with(LIMIT), compacting(desk)
    await desk.agent([], guard, knowledge=knowledge).ask("go")
    guard.freeze("*")
    await desk.agent(name="other", knowledge=knowledge).ask("go")
    assert len(desk.models[0].requests) == 2


async def test_unknown_tools_are_judged_and_recorded(desk):
    guard = guard_with({"type": "tool_blocklist", "blocked": ["format_*"]})
    await desk.agent([[Call("format_disk"), Call("fly")]], guard).ask("go")

    denied, missing = said(desk.requests[1], "tool")
    assert denied.startswith(DENIAL) and "fly" in missing and DENIAL not in missing
    assert [entry.teec.execution_outcome for entry in entries(guard, "tool_result")] == ["failed"]


async def test_a_model_that_insists_on_a_denied_call_is_stopped(desk):
    guard = guard_with(NO_WIPE)
    reply = await desk.agent(lambda request: Call("wipe"), guard).ask("go")

    assert reply.body.startswith(DENIAL)
    assert len(desk.requests) == 10 and guard.audit_trail[-1].reason_codes == ["LOOP_LIMIT_EXCEEDED"]
