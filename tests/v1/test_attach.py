import asyncio
import re

import pytest
from ag2.middleware import RetryMiddleware

from ag2_tealtiger import TealTigerGuard
from ag2_tealtiger.testing import Call
from tealtiger import TealEngine
from tests.support.core import SSN, guard_with, stored_bytes
from tests.v1.support import DENIAL, NO_PII, NO_WIPE, entries, said, spend_of, verdicts

MIXED = [Call("search", {"query": "tigers"}), Call("wipe"), Call("search", {"query": SSN})]


async def test_only_the_allowed_call_of_three_runs(desk, store_url, tmp_path, caplog):
    caplog.set_level("DEBUG", "tealtiger")
    guard = guard_with({"type": "tool_allowlist", "allowed": ["search"]}, NO_PII, backend=store_url)
    await desk.agent([MIXED], guard).ask("go")

    assert desk.ran == [("search", "tigers")]
    found, not_allowed, with_ssn = said(desk.requests[1], "tool")
    assert found == "found tigers"
    assert not_allowed.startswith(f"{DENIAL} Tool: wipe") and "TOOL_NOT_ALLOWED" in not_allowed
    assert with_ssn.startswith(f"{DENIAL} Tool: search") and "PII_DETECTED" in with_ssn
    assert spend_of(guard) == desk.bill
    guard.export_audit_trail("audit.jsonl")
    assert SSN not in (tmp_path / "audit.jsonl").read_text() + caplog.text
    assert store_url == "memory://" or SSN.encode() not in stored_bytes(store_url, tmp_path)


async def by_attach(guard, desk, script):
    return await desk.agent(script, guard).ask("go")


async def by_plugin(guard, desk, script):
    return await desk.agent(script, plugins=[guard.plugin()]).ask("go")


async def by_plugin_of_one_call(guard, desk, script):
    return await desk.agent(script).ask("go", plugins=[guard.plugin()])


async def by_everything_twice(guard, desk, script):
    agent = desk.agent(script, guard, plugins=[guard.plugin(), guard.plugin()])
    guard.attach(agent)
    return await agent.ask("go")


async def with_another_config(guard, desk, script):
    return await desk.agent([], guard).ask("go", config=desk.config(script))


async def by_run(guard, desk, script):
    async with desk.agent(script, guard).run("go") as run:
        return await run.result()


@pytest.mark.parametrize(
    "start",
    [
        by_attach,
        by_plugin,
        by_plugin_of_one_call,
        by_everything_twice,
        with_another_config,
        by_run,
    ],
)
async def test_each_way_in_judges_and_charges_once_and_holds_for_the_next_turn(desk, start):
    guard = guard_with(NO_WIPE, NO_PII)
    reply = await start(guard, desk, [MIXED, "one", Call("wipe"), "two"])
    await reply.ask("again")

    assert desk.ran == [("search", "tigers")]
    assert [action for _, _, action in verdicts(guard)] == ["ALLOW", "DENY", "DENY", "DENY"]
    assert [entry.teec.turn_id for entry in entries(guard, "model_call")] == [1, 1, 2, 2]
    assert len({entry.teec.conversation_id for entry in entries(guard, "model_call")}) == 1
    assert len(entries(guard, "message")) == 4
    assert spend_of(guard) == desk.bill


async def test_each_retry_is_held_and_settled(desk):
    guard = guard_with({"type": "cost_limit", "max_per_session": 1})
    agent = desk.agent([RuntimeError("busy"), "hello"], guard, middleware=[RetryMiddleware()])

    assert (await agent.ask("go")).body == "hello"
    assert [entry.teec.execution_outcome for entry in entries(guard, "model_result")] == [
        "failed",
        "executed",
    ]
    assert spend_of(guard) == desk.bill


async def test_parallel_calls_overlap_and_share_one_limit(desk):
    together = asyncio.Barrier(3)

    async def meet() -> str:
        await asyncio.wait_for(together.wait(), 5)
        return "met"

    guard = guard_with(
        {"type": "cost_limit", "max_per_session": 3.5}, tool_costs={"meet": 1}, budget_wait_seconds=0
    )
    await desk.agent([[Call("meet")] * 5], guard, tools=[meet]).ask("go")

    answers = said(desk.requests[1], "tool")
    assert answers.count("met") == 3 and sum("BUDGET_EXCEEDED" in answer for answer in answers) == 2


@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR"])
async def test_requests_are_the_same_under_a_guard_that_does_not_enforce(desk, mode):
    state = {"state": {"size_governance": {"max_tokens": 20, "on_exceeded": "truncate_oldest"}}}
    guard = TealTigerGuard(TealEngine([NO_WIPE, NO_PII], policy=state), mode=mode)
    for attached in (None, guard):
        agent = desk.agent([[*MIXED, Call("pay", {"amount": "13"}), Call("nothing")], SSN], attached)
        await (await agent.ask(f"I am {SSN}", {"more": 1})).ask("and?")

    bare, watched = (re.sub(r"call_\w+", "id", str(model.requests)) for model in desk.models)
    assert bare == watched
    assert len(entries(guard, "tool_call")) == 5


@pytest.mark.parametrize("mode", ["OBSERVE", "MONITOR", "ENFORCE"])
async def test_a_freeze_stops_a_turn_under_way_until_it_is_lifted(desk, mode):
    guard = TealTigerGuard(mode=mode)

    def script(request):
        if len(desk.requests) > 1:
            return "back"
        guard.freeze("clerk")
        return Call("search")

    reply = await desk.agent(script, guard).ask("go")
    assert reply.body.startswith(DENIAL) and "AGENT_FROZEN" in reply.body
    assert desk.ran == [] and len(desk.requests) == 1

    guard.unfreeze("clerk")
    assert (await reply.ask("and now?")).body == "back"


@pytest.mark.parametrize("as_plugin", [False, True])
async def test_detach_restores_the_agent(desk, as_plugin):
    guard = guard_with(NO_WIPE)
    agent = desk.agent(["hi", Call("wipe")], plugins=[guard.plugin()] if as_plugin else [])
    guard.attach(agent)
    reply = await agent.ask("go")
    guard.detach(agent)
    recorded = len(guard.audit_trail)
    await reply.ask("again")

    assert desk.ran == [("wipe",)]
    assert len(guard.audit_trail) == recorded and agent._middleware == []


async def test_other_agents_are_untouched(desk):
    guard = guard_with(NO_WIPE)
    guard.freeze("*")
    async with desk.agent([], guard).run("go") as run:
        await asyncio.gather(run.result(), desk.agent([Call("wipe")], name="other").ask("go"))

    assert desk.ran == [("wipe",)]
    assert "other" not in {entry.agent_id for entry in guard.audit_trail}


async def test_a_second_guard_is_refused(desk):
    first, second = TealTigerGuard(), TealTigerGuard()
    with pytest.raises(ValueError, match="'clerk' has a guard already"):
        second.attach(desk.agent([], first))
    with pytest.raises(ValueError, match="'clerk' has a guard already"):
        await desk.agent(plugins=[first.plugin(), second.plugin()]).ask("go")


async def test_a_scope_names_the_session_and_conversation_for_later_turns_too(desk):
    guard = TealTigerGuard()
    agent = desk.agent([], guard)
    with guard.scope(session="ann", conversation="ticket-1"):
        reply = await agent.ask("go")
    await reply.ask("again")
    assert guard.session_spend("ann") == desk.bill

    await agent.ask("new")
    await agent.ask("newer")
    conversations = [entry.teec.conversation_id for entry in entries(guard, "model_call")]
    assert conversations[:2] == ["ticket-1"] * 2 and len(set(conversations)) == 3
