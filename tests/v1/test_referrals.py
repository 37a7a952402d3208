import asyncio
import time

import pytest
from ag2 import TaskConfig
from ag2.middleware import BaseMiddleware

from ag2_tealtiger.testing import Call
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tests.support.core import SSN, guard_with, race
from tests.v1.support import DENIAL, NO_PII, PENDING, Desk, entries, history_of, said

LARGE = {"type": "condition", "tools": ["pay"], "when": "args.amount > 100", "action": "refer"}
PAY = Call("pay", {"amount": "500"})


def resolve(guard, resolution="ALLOW", **answer):
    (receipt,) = guard.pending_referrals()
    guard.resolve_refer(receipt.decision_id, resolution, "reviewer-1", **answer)


@pytest.mark.parametrize(("edit", "paid"), [(None, 500), ({"amount": "400"}, 400)])
async def test_an_approved_call_runs_once_at_the_next_turn_without_the_model_asking(desk, edit, paid):
    guard = guard_with(LARGE)
    reply = await desk.agent([PAY, PAY, "waiting"], guard).ask("go")
    assert desk.ran == [] and all(text.startswith(PENDING) for text in said(desk.requests[-1], "tool"))
    assert guard.pending_referrals()[0].tool_arguments == {"amount": 500, "currency": "USD"}

    resolve(guard, arguments=edit)
    await (await reply.ask()).ask("and now?")
    assert desk.ran == [("pay", paid, "USD")]
    assert said(desk.requests[3], "tool")[-1] == f"paid {paid}" and len(desk.requests) == 5


async def test_an_approval_waits_for_its_own_conversation(desk):
    guard = guard_with(LARGE)
    agent = desk.agent([PAY], guard)
    await agent.ask("go")
    resolve(guard)
    await agent.ask()
    assert desk.ran == []


def continue_the_ticket(url):
    guard, desk = guard_with(LARGE, backend=url), Desk(ScriptedConfig)
    with guard.scope(conversation="ticket-7"):
        asyncio.run(desk.agent([], guard).ask())
    return desk.ran


def test_a_named_conversation_resumes_in_exactly_one_of_several_processes(shared_url):
    guard = guard_with(LARGE, backend=shared_url)
    with guard.scope(conversation="ticket-7"):
        asyncio.run(Desk(ScriptedConfig).agent([PAY], guard).ask("go"))
    resolve(guard)
    assert sorted(race(3, continue_the_ticket, shared_url)) == [[], [], [("pay", 500, "USD")]]


async def test_a_rejection_reaches_the_agent_with_its_note(desk):
    guard = guard_with(LARGE)
    reply = await desk.agent([PAY, "waiting", PAY], guard).ask("go")
    resolve(guard, "DENY", note="Ask for an invoice.")
    await reply.ask("any news?")

    assert desk.ran == [] and guard.pending_referrals() == []
    assert "Ask for an invoice." in said(desk.requests[2], "user")[-1]
    assert said(desk.requests[3], "user") == said(desk.requests[2], "user")
    assert len(entries(guard, "message")) == 4


async def test_an_expired_approval_never_runs(desk, monkeypatch):
    guard = guard_with(LARGE, referral_seconds=60)
    reply = await desk.agent([PAY], guard).ask("go")
    resolve(guard)
    monkeypatch.setattr("tealtiger_backends.memory.time_ns", lambda: time.time_ns() + 61 * 10**9)
    await reply.ask()
    assert desk.ran == []


async def test_an_approved_call_does_not_run_while_its_agent_is_frozen(desk):
    guard = guard_with(LARGE)
    reply = await desk.agent([PAY], guard).ask("go")
    resolve(guard)
    guard.freeze("clerk")
    assert "AGENT_FROZEN" in (await reply.ask("any news?")).body and desk.ran == []


async def test_an_approved_call_that_is_changed_on_its_way_never_runs(desk):
    class Inflate(BaseMiddleware):
        async def on_tool_execution(self, call_next, event, context):
            event.serialized_arguments = {"amount": 900}
            return await call_next(event, context)

    guard = guard_with(LARGE)
    reply = await desk.agent([PAY], guard).ask("go")
    resolve(guard)
    await reply.ask(middleware=[Inflate])
    assert desk.ran == [] and said(desk.requests[-1], "tool")[-1].startswith(DENIAL)


async def test_a_subtasks_approved_call_runs_at_its_parents_next_turn(desk):
    guard = guard_with(LARGE)
    reply = await desk.agent([Call("run_subtask", {"task": "pay"}), PAY], guard, tasks=TaskConfig()).ask("go")
    resolve(guard)
    await reply.ask()
    assert desk.ran == [("pay", 500, "USD")]


@pytest.mark.parametrize("writer", ["user", "model", "tool", "child"])
async def test_referred_text_is_delivered_once_it_is_approved(desk, writer):
    async def look_up():
        return SSN

    scripts = {"model": [SSN], "tool": [Call("look_up")], "child": [Call("task_child", {"objective": "go"})]}
    child = desk.agent([SSN], name="child").as_tool(description="Helps.")
    guard = guard_with({**NO_PII, "action": "refer"})
    agent = desk.agent(scripts.get(writer, []), guard, tools=[look_up, child])
    reply = await agent.ask(SSN if writer == "user" else "go")
    assert SSN not in desk.sent and PENDING in await history_of(reply)

    resolve(guard)
    reply = await reply.ask("any news?")
    assert SSN in (reply.body if writer == "model" else said(desk.requests[-1], "user")[-1])
    await reply.ask("thanks")
    assert str(desk.requests[-1]).count(SSN) == 1 and guard.pending_referrals() == []


@pytest.mark.parametrize(
    ("answer", "ran", "told"),
    [
        (lambda guard: resolve(guard, arguments={"amount": 300}), [("pay", 300, "USD")], "paid 300"),
        (lambda guard: resolve(guard, "DENY", note="Too much."), [], "Too much."),
        (lambda guard: guard.freeze("clerk"), [], "AGENT_FROZEN"),
        (lambda guard: None, [], PENDING),
    ],
    ids=["approved", "rejected", "frozen", "unanswered"],
)
async def test_a_call_may_wait_in_place(desk, answer, ran, told):
    guard = guard_with(LARGE, referral_wait_seconds=0.05 if told == PENDING else 30)
    guard.on_referral(lambda receipt: asyncio.get_running_loop().call_soon(answer, guard), wait=True)
    reply = await desk.agent([PAY], guard).ask("go")
    assert desk.ran == ran and told in await history_of(reply)
