"""What a child agent takes over from the agent that it works for."""

import pytest
from ag2 import MemoryStream, TaskConfig
from ag2.events import ModelMessageChunk
from ag2.tools import WebSearchTool

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call, ScriptedModel
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.support.core import SSN, guard_with
from tests.v1.support import NO_PII, NO_WIPE, entries, said, spend_of

FOR_CLERK = {"agents": ["clerk"]}


def over(desk, child, guard=None, name="clerk"):
    """An agent that hands its work to `child`."""
    call = Call(f"task_{child.name}", {"objective": "work"})
    return desk.agent([call], guard, name=name, tools=[child.as_tool(description="Helps.")])


def runaway(request):
    return Call("search", {"query": "x" * 200})


def with_subtask(desk, guard):
    tasks = TaskConfig(config=desk.config(runaway))
    return desk.agent([Call("run_subtask", {"task": "work"})], guard, tasks=tasks)


def with_child(desk, guard):
    return over(desk, desk.agent(runaway, name="child"), guard)


def with_grandchild(desk, guard):
    return over(desk, over(desk, desk.agent(runaway, name="grandchild"), name="child"), guard)


@pytest.mark.parametrize("family", [with_subtask, with_child, with_grandchild])
@pytest.mark.parametrize("limit", ["set_budget", "max_per_agent"])
async def test_children_spend_their_parents_budget(desk, family, limit):
    if limit == "set_budget":
        guard = guard_with(mode="ENFORCE")
        guard.set_budget("clerk", 0.01)
    else:
        guard = guard_with({"type": "cost_limit", limit: 0.01, **FOR_CLERK})
    await family(desk, guard).ask("go")

    assert desk.ran and spend_of(guard) <= 0.01
    assert guard.get_budget_state("clerk").current_spend == spend_of(guard) == desk.bill
    assert sum(entry.cost_tracked for entry in guard.audit_trail) == desk.bill


async def test_a_child_has_its_own_budget_as_well(desk):
    guard = guard_with(mode="ENFORCE")
    guard.set_budget("clerk", 1)
    guard.set_budget("child", 0.01)
    await with_child(desk, guard).ask("go")
    assert desk.ran and desk.models[0].bill <= 0.01


async def test_a_child_shares_its_parents_rate_limit(desk):
    rate = {"type": "rate_limit", "tool": "search", "max_calls": 1, "window_seconds": 60}
    guard = guard_with({**rate, "per": "agent", "on_exceeded": "deny"})
    await desk.agent([Call("search")], guard).ask("go")
    await over(desk, desk.agent([Call("search")], name="child"), guard).ask("go")
    assert len(desk.ran) == 1


async def test_the_parents_policies_cover_what_a_child_reads_and_says(desk):
    async def look_up() -> str:
        return SSN

    guard = guard_with({**NO_PII, **FOR_CLERK})
    await over(desk, desk.agent([Call("look_up"), SSN], name="child", tools=[look_up]), guard).ask("go")

    denied = [
        (e.agent_id, e.action_kind, e.metadata["works_for"]) for e in guard.audit_trail if e.action == "DENY"
    ]
    assert denied == [("child", "tool_result", "clerk"), ("child", "message", "clerk")]
    assert SSN not in desk.sent


async def test_a_childs_chunks_wait_for_its_parents_policy(desk):
    stream, chunks = MemoryStream(), []
    stream.where(ModelMessageChunk).subscribe(lambda event: chunks.append(event.content))
    child = desk.agent(name="child", config=desk.config([SSN], streaming=True))
    helper, guard = child.as_tool(description="Helps.", stream=stream), guard_with({**NO_PII, **FOR_CLERK})
    await desk.agent([Call("task_child", {"objective": "work"})], guard, tools=[helper]).ask("go")
    assert "PII_DETECTED" in "".join(chunks) and SSN not in "".join(chunks)


async def test_a_child_is_not_offered_a_provider_side_tool_that_its_parent_may_not_use(desk):
    guard, model = guard_with({"type": "tool_blocklist", "blocked": ["web_*"], **FOR_CLERK}), ScriptedModel()
    desk.tools = []
    child = desk.agent(name="child", config=ScriptedConfig(model), tools=[WebSearchTool()])
    await over(desk, child, guard).ask("go")
    assert model.requests[0]["tools"] == []


async def test_an_attached_child_has_rights_and_a_budget_of_its_own(desk):
    guard = guard_with({**NO_WIPE, **FOR_CLERK})
    guard.set_budget("clerk", 1)
    await over(desk, desk.agent([Call("wipe")], guard, name="child"), guard).ask("go")

    assert desk.ran == [("wipe",)]
    assert guard.get_budget_state("clerk").current_spend == pytest.approx(desk.models[1].bill)


@pytest.mark.parametrize("frozen", ["clerk", "child", "grandchild"])
async def test_the_freeze_of_anyone_above_stops_a_child(desk, frozen):
    guard = TealTigerGuard()

    def script(request):
        if len(desk.models[0].requests) > 1:
            guard.freeze(frozen)
        return Call("search") if len(desk.models[0].requests) < 3 else "done"

    grandchild = desk.agent(script, guard, name="grandchild")
    await over(desk, over(desk, grandchild, guard, name="child"), guard).ask("go")
    assert len(desk.ran) == 1 and len(desk.models[0].requests) == 2


async def test_a_scope_that_a_tool_names_holds_for_the_agent_that_it_asks(desk):
    guard, child = TealTigerGuard(), desk.agent(name="child")

    async def consult() -> str:
        with guard.scope(session="bob", conversation="side"):
            return (await child.ask("work")).body

    with guard.scope(session="ann", conversation="main"):
        await desk.agent([Call("consult")], guard, tools=[consult]).ask("go")

    assert guard.session_spend("bob") == pytest.approx(desk.models[0].bill)
    (call,) = [entry.teec for entry in entries(guard, "model_call") if entry.agent_id == "child"]
    assert (call.conversation_id, call.parent_conversation_id) == ("side", "main")


async def test_an_approval_for_a_tool_that_only_a_subtask_has_is_kept_for_the_next_subtask(desk):
    guard = guard_with({"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"})
    pay, spawn = Call("pay", {"amount": 5}), Call("run_subtask", {"task": "pay"})
    tasks, desk.tools = TaskConfig(desk.config([pay, "asked", pay, pay]), extra_tools=desk.tools), []
    reply = await desk.agent([spawn, "waiting", spawn], guard, tasks=tasks).ask("go")
    guard.resolve_refer(guard.pending_referrals()[0].decision_id, resolution="ALLOW", approval_id="ann")
    await reply.ask()

    assert "Have pay called again" in said(desk.models[1].requests[2], "user")[-1]
    assert desk.ran == [("pay", 5, "USD")]
