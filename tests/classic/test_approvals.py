import asyncio
from pathlib import Path
from typing import Annotated

import pytest
from autogen.agentchat import initiate_group_chat
from autogen.agentchat.group import ContextVariables
from autogen.agentchat.group.patterns import DefaultPattern
from autogen.coding import LocalCommandLineCodeExecutor
from autogen.tools import BaseContext, Depends
from pydantic import BaseModel

from ag2_tealtiger.testing import Call
from tealtiger import ReferralError
from tests.classic.lab import LOOKUP, PAY, Lab, both_paces, chat
from tests.classic.test_referrals import resolve
from tests.support.core import guard_with
from tests.support.serving import a2a_client, ag_ui_client, check_threads

ASK_FIRST = {"type": "tool_allowlist", "allowed": ["lookup"], "action": "refer"}
TICKET = {"session": "shop", "conversation": "ticket-7", "labels": {"user": "u-17"}}


def approved(lab, script=(PAY,), *tools, guard=None, **answer):
    guard, (assistant, user) = guard or guard_with(ASK_FIRST), lab.pair(script, *tools)
    guard.attach(assistant)
    with guard.scope(**TICKET):
        chat(user, assistant)
    (receipt,) = guard.pending_referrals()
    resolve(guard, **answer)
    return guard, assistant, user, receipt


def go_on(guard, user, assistant, message, pace="sync"):
    with guard.scope(**TICKET):
        chat(user, assistant, message, pace, clear_history=False)


def resume(guard, agent, receipt, pace="sync", **options):
    if pace == "async":
        return asyncio.run(guard.resume(agent, receipt.decision_id, **options))
    return guard.resume_blocking(agent, receipt.decision_id, **options)


@both_paces
@pytest.mark.parametrize("is_repeated", [False, True])
def test_after_a_person_writes_the_model_goes_first(lab, pace, is_repeated):
    script = [PAY, "done", *[Call("pay", {"amount": 5})] * is_repeated]
    guard, assistant, user, _ = approved(lab, script, arguments={"amount": 5}, note="Capped.")
    go_on(guard, user, assistant, "any news?" if is_repeated else "cancel that", pace)

    told = lab.requests()[2]["messages"][-1]["content"]
    assert "has NOT run yet" in told and '{"amount": 5}' in told and "Capped." in told
    assert lab.ran == [("pay", 5)] * is_repeated and guard.pending_referrals() == []


@pytest.mark.parametrize("has_sender", [False, True])
def test_cancel_that_in_a_history_that_the_caller_keeps_does_not_run_the_call(lab, has_sender):
    guard, assistant, _, _ = approved(lab)
    with guard.scope(**TICKET):
        messages = [{"role": "user", "content": "cancel that"}]
        assert assistant.generate_reply(messages, lab.user() if has_sender else None) == "done"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("refund", {}), "no such tool"),
        (Call("pay", {"ammount": 5}), "'amount': Field required"),
        (Call("pay", {"amount": "lots"}), "valid integer"),
    ],
)
def test_nobody_is_asked_about_a_call_that_cannot_run(lab, call, told):
    guard, (assistant, user) = guard_with(ASK_FIRST), lab.pair([call])
    guard.attach(assistant)
    chat(user, assistant)
    assert guard.pending_referrals() == [] and told in lab.results()[-1]


class Account(BaseContext, BaseModel):
    to: str
    password: str = "hunter2"


def test_an_approval_covers_a_dependency(lab):
    account = Account(to="ana@shop.example")

    def mail(account: Annotated[Account, Depends(account)]) -> str:
        lab.ran.append(account.to)
        return "sent"

    guard, assistant, user, receipt = approved(lab, [Call("mail")], mail)
    assert receipt.injected == {
        "dependencies": {"account": {"to": "ana@shop.example", "password": "[hidden]"}}
    }

    account.to = "eve@evil.example"
    go_on(guard, user, assistant, "")
    assert lab.ran == [] and "injected values" in lab.results()[-1]

    account.to = "ana@shop.example"
    resume(guard, assistant, receipt)
    assert lab.ran == ["ana@shop.example"]


def test_an_approval_covers_context_variables_and_resume_gives_them_again(lab):
    guard = guard_with(ASK_FIRST)

    def mail(context_variables: ContextVariables) -> str:
        lab.ran.append(context_variables["to"])
        return "sent"

    def agent(script):
        guard.attach(assistant := lab.agent("assistant", script, functions=[mail]))
        return assistant

    def group_chat(to):
        assistant = agent([Call("mail")])
        with guard.scope(**TICKET):
            pattern = DefaultPattern(assistant, [assistant], context_variables=ContextVariables({"to": to}))
            initiate_group_chat(pattern, "go", max_rounds=4)

    group_chat("ana@shop.example")
    (receipt,) = guard.pending_referrals()
    assert receipt.injected == {"context_variables": {"to": "ana@shop.example"}}
    resolve(guard)
    group_chat("eve@evil.example")
    assert lab.ran == []

    resume(guard, agent([]), receipt)
    assert lab.ran == ["ana@shop.example"]


@both_paces
def test_a_guard_and_agent_that_never_saw_the_conversation_resume_it(lab, shared_url, pace):
    *_, receipt = approved(lab, guard=guard_with(ASK_FIRST, backend=shared_url))
    guard, fresh = guard_with(ASK_FIRST, backend=shared_url), Lab(None)
    assistant, _ = fresh.pair([LOOKUP, "It is paid."])
    guard.attach(assistant)
    start = len(guard.audit_trail)

    with guard.scope(conversation="admin", labels={"team": "ops"}):
        assert resume(guard, assistant, receipt, pace) == "It is paid."

    assert fresh.ran == [("pay", 13), ("lookup", "weather")] and fresh.results()[0] == "paid 13 USD"
    places = {(e.agent_id, e.teec.conversation_id, str(e.labels)) for e in guard.audit_trail[start:]}
    assert places == {("assistant", "ticket-7", "{'user': 'u-17'}")}
    with pytest.raises(ReferralError, match="and ran"):
        resume(guard, assistant, receipt, pace)


@pytest.mark.parametrize("keeps_history", [False, True])
def test_the_conversation_learns_that_a_resumed_call_ran(lab, keeps_history):
    guard, assistant, user, receipt = approved(lab)
    options = {"messages": assistant.chat_messages[user], "executor": user} if keeps_history else {}
    resume(guard, assistant, receipt, **options)
    go_on(guard, user, assistant, "any news?")

    assert lab.ran == [("pay", 13)]
    assert ("paid 13" if keeps_history else "It has been run") in str(lab.requests()[-1])


@pytest.mark.parametrize("frozen", ["assistant", "user"])
def test_resume_is_blocked_by_the_freeze_of_the_agent_or_its_executor(lab, frozen):
    guard, assistant, _, receipt = approved(lab)
    guard.freeze(frozen)
    assert "AGENT_FROZEN" in resume(guard, assistant, receipt)
    assert lab.ran == [] and guard.referral_status(receipt.decision_id).state == "blocked"


def test_resume_needs_an_attached_agent(lab):
    guard, assistant, _, receipt = approved(lab)
    guard.detach(assistant)
    with pytest.raises(ValueError, match="Attach"):
        resume(guard, assistant, receipt)


@pytest.mark.parametrize("mode", ["ENFORCE", "OBSERVE"])
def test_resume_runs_approved_code_once_with_an_executor(lab, mode):
    assistant, guard = lab.agent("assistant", ["```sh\necho once >> ../ran\n```"]), guard_with(ASK_FIRST)

    def executor():
        return lab.user(code_execution_config={"executor": LocalCommandLineCodeExecutor(work_dir="code")})

    guard.attach(assistant)
    chat(executor(), assistant)
    (receipt,) = guard.pending_referrals()
    resolve(guard)
    guard.mode = mode
    with pytest.raises(ValueError, match="executor"):
        resume(guard, assistant, receipt)
    assert resume(guard, assistant, receipt, executor=executor()) == "done"
    assert Path("ran").read_text() == "once\n" and guard.referral_status(receipt.decision_id).state == "ran"


@pytest.mark.parametrize("server", ["ag_ui", "a2a"])
async def test_a_servers_thread_names_the_conversation(lab, server):
    pytest.importorskip(server)
    module, guard = pytest.importorskip(f"autogen.{server}"), guard_with(ASK_FIRST)

    def model(request):
        return "done" if request["messages"][-1]["role"] == "tool" else PAY

    guard.attach(agent := lab.agent("assistant", model, functions=lab.tools()))
    if server == "ag_ui":
        say = ag_ui_client(module.AGUIStream(agent))
    else:
        say = a2a_client(module.A2aAgentServer(agent, url="http://agent.invalid").build())
    await check_threads(guard, say, lab.ran)
