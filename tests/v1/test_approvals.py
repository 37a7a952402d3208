import asyncio
from typing import Annotated

import pytest
from ag2 import Context, Depends, Inject, Variable

from ag2_tealtiger.testing import Call
from ag2_tealtiger.testing.v1 import ScriptedConfig
from tealtiger import ReferralError
from tests.support.core import guard_with, race
from tests.support.serving import a2a_client, ag_ui_client, check_threads
from tests.v1.support import DENIAL, PENDING, Desk, said
from tests.v1.test_referrals import LARGE, PAY, resolve

ASK_FIRST = {"type": "tool_allowlist", "allowed": ["search"], "action": "refer"}


async def approved(guard, agent, *, ask=None, **answer):
    with guard.scope(session="shop", conversation="ticket-7", labels={"user": "u-17"}):
        reply = await agent.ask("go", **ask or {})
    (receipt,) = guard.pending_referrals()
    resolve(guard, **answer)
    return receipt, reply


@pytest.mark.parametrize("is_early", [False, True])
async def test_cancel_that_does_not_run_the_call(desk, is_early):
    guard = guard_with(LARGE)
    reply = await desk.agent([PAY, "waiting"], guard).ask("go")
    assert "Do not call the tool again" in said(desk.requests[-1], "tool")[-1]
    if is_early:
        await reply.ask("cancel that")
    resolve(guard)
    await (reply.ask() if is_early else reply.ask("cancel that"))
    await reply.ask()

    assert desk.ran == []
    assert sum("has NOT run yet" in text for text in said(desk.requests[-1], "user")) == 1


async def test_the_model_gets_the_edit_and_the_note_and_the_edited_call_passes(desk):
    guard = guard_with(LARGE)
    reply = await desk.agent([PAY, "waiting", Call("pay", {"amount": 250})], guard).ask("go")
    resolve(guard, arguments={"amount": 250}, note="Shipping is not refunded.")
    await reply.ask("any news?")

    told = said(desk.requests[2], "user")[-1]
    assert '{"amount": 250}' in told and "Shipping is not refunded." in told
    assert desk.ran == [("pay", 250, "USD")] and guard.pending_referrals() == []


@pytest.mark.parametrize("wait", [0, 30])
async def test_an_edit_that_runs_by_itself_is_told_to_the_model(desk, wait):
    guard = guard_with(LARGE, referral_wait_seconds=wait)
    guard.on_referral(lambda _: resolve(guard, arguments={"amount": 250}, note="Capped."), wait=True)
    await desk.agent([PAY], guard).ask("go")

    told = said(desk.requests[-1], "user")[-1]
    assert desk.ran == [("pay", 250, "USD")] and '{"amount": 250}' in told and "Capped." in told


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("refund", {}), "no such tool"),
        (Call("pay", {"ammount": 5}), "'amount': Field required"),
        (Call("pay", {"amount": "lots"}), "valid integer"),
    ],
)
async def test_nobody_is_asked_about_a_call_that_cannot_run(desk, call, told):
    guard = guard_with(ASK_FIRST)
    await desk.agent([call], guard).ask("go")
    assert guard.pending_referrals() == [] and told in said(desk.requests[-1], "tool")[-1]


def mail_tool(way, sent):
    def address(to: Annotated[str, Variable()]):
        return to

    def by_variable(to: Annotated[str, Variable()]):
        sent.append(to)

    def by_dependency(to: Annotated[str, Inject()]):
        sent.append(to)

    def by_context(context: Context):
        sent.append(context.variables["to"])

    def by_depends(found: Annotated[str, Depends(address)]):
        sent.append(found)

    return locals()[way]


@pytest.mark.parametrize("way", ["by_variable", "by_dependency", "by_context", "by_depends"])
async def test_an_approval_covers_the_injected_values_that_it_was_asked_with(desk, way):
    guard, sent, source = guard_with(ASK_FIRST), [], "dependencies" if way == "by_dependency" else "variables"
    agent = desk.agent([Call(way), "waiting"], guard, tools=[mail_tool(way, sent)])
    receipt, reply = await approved(guard, agent, ask={source: {"to": "ana@shop.example"}})
    assert receipt.injected == {source: {"to": "ana@shop.example"}}

    await reply.ask(**{source: {"to": "eve@evil.example"}})
    assert sent == [] and said(desk.requests[-1], "tool")[-1].startswith(DENIAL)

    given = {source: {"to": "ana@shop.example"}} if source == "dependencies" else {}
    await guard.resume(agent, receipt.decision_id, **given)
    assert sent == ["ana@shop.example"]


async def test_resume_runs_the_call_under_its_own_names_and_gives_the_reply(desk, store_url):
    guard = guard_with(LARGE, backend=store_url)
    agent = desk.agent([PAY, "waiting", "It is paid."], guard)
    receipt, earlier = await approved(guard, agent, arguments={"amount": 250})
    start = len(guard.audit_trail)

    with guard.scope(conversation="admin", labels={"user": "root", "team": "ops"}):
        reply = await guard.resume(agent, receipt.decision_id)

    assert reply.body == "It is paid." and desk.ran == [("pay", 250, "USD")]
    places = {(e.teec.conversation_id, str(e.labels)) for e in guard.audit_trail[start:]}
    assert places == {("ticket-7", "{'user': 'u-17'}")}
    with pytest.raises(ReferralError, match="and ran"):
        await guard.resume(agent, receipt.decision_id)
    await earlier.ask("any news?")
    assert "It has been run" in said(desk.requests[-1], "user")[-1] and len(desk.ran) == 1


async def test_resume_continues_a_stream_and_governs_an_agent_that_is_not_attached(desk):
    guard = guard_with(LARGE)
    agent = desk.agent([PAY, "waiting"])
    receipt, reply = await approved(guard, agent, ask={"plugins": [guard.plugin()]})
    await guard.resume(agent, receipt.decision_id, stream=reply.context.stream)

    assert [text[:20] for text in said(desk.requests[-1], "tool")] == [PENDING, "paid 500"]
    assert guard.referral_status(receipt.decision_id).state == "ran"


@pytest.mark.parametrize("state", ["failed", "blocked", "approved"])
async def test_resume_leaves_the_status_that_tells_what_happened(desk, state):
    def pay(amount: int):
        raise RuntimeError("The bank is closed.")

    guard, desk.tools = guard_with(LARGE), []
    agent = desk.agent([PAY], guard, tools=[pay])
    receipt, _ = await approved(guard, agent)
    if state == "blocked":
        guard.freeze("clerk")

    await guard.resume(desk.agent([], guard) if state == "approved" else agent, receipt.decision_id)

    assert guard.referral_status(receipt.decision_id).state == state
    if state == "approved":  # That agent lacked the tool, and one that has it may still run it.
        await guard.resume(agent, receipt.decision_id)
        assert guard.referral_status(receipt.decision_id).state == "failed"


async def test_resume_refuses_a_pending_referral_and_another_agent(desk):
    guard = guard_with(LARGE)
    agent = desk.agent([PAY], guard)
    await agent.ask("go")
    (referral_id,) = guard.pending_referral_ids()
    with pytest.raises(ReferralError, match="is pending"):
        await guard.resume(agent, referral_id)
    resolve(guard)
    with pytest.raises(ValueError, match="is for agent 'clerk'"):
        await guard.resume(desk.agent([], guard, name="other"), referral_id)
    assert desk.ran == []


async def test_resume_delivers_an_approved_reply(desk):
    guard = guard_with({"type": "pii_block", "categories": ["email"], "action": "refer"})
    agent = desk.agent(["Write to ana@shop.example."], guard)
    receipt, _ = await approved(guard, agent)
    assert (await guard.resume(agent, receipt.decision_id)).body == "Write to ana@shop.example."


def resume_afresh(url, referral_id):
    guard, desk = guard_with(LARGE, backend=url), Desk(ScriptedConfig)
    try:
        asyncio.run(guard.resume(desk.agent([], guard), referral_id))
    except ReferralError:
        return "refused"
    return str(desk.ran)


def test_one_of_three_processes_that_never_saw_the_conversation_resumes_it(shared_url):
    guard = guard_with(LARGE, backend=shared_url)
    receipt, _ = asyncio.run(approved(guard, Desk(ScriptedConfig).agent([PAY], guard)))
    results = race(3, resume_afresh, shared_url, receipt.decision_id)
    assert sorted(results) == ["[('pay', 500, 'USD')]", "refused", "refused"]


@pytest.mark.parametrize("server", ["ag_ui", "a2a"])
async def test_a_servers_thread_names_the_conversation(desk, server):
    pytest.importorskip(server)
    module, guard = pytest.importorskip(f"ag2.{server}"), guard_with(LARGE)
    agent = desk.agent(lambda request: "done" if said(request, "tool") else PAY, guard)
    if server == "ag_ui":
        say = ag_ui_client(module.AGUIStream(agent))
    else:
        say = a2a_client(module.A2AServer(agent).build_jsonrpc(url="http://agent.invalid"))
    await check_threads(guard, say, desk.ran)
