import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from autogen.agentchat.remote import AgentService, RequestMessage

from ag2_tealtiger import GovernedGroupChat
from ag2_tealtiger.testing import ScriptedModel
from tests.classic.lab import (
    LOOKUP,
    NO_SSN,
    ONLY_LOOKUP,
    PAY,
    Lab,
    chat,
    entries,
    manager_of,
    served,
    spend,
    verdicts,
)
from tests.support.core import SSN, entries_with, guard_with, race

pytest.importorskip("a2a")
uvicorn = pytest.importorskip("uvicorn")

BUDGET = {"type": "cost_limit", "max_per_session": 0.03}
NAMES = ["ann", "bob", "cyd"]


def ask(agent, text="go", **request):
    async def responses():
        service = AgentService(agent)
        return [
            r async for r in service(RequestMessage(messages=[{"role": "user", "content": text}], **request))
        ]

    return asyncio.run(responses())[-1]


def test_a_server_judges_what_an_ungoverned_caller_sends_and_gets(lab):
    assistant, guard = lab.agent("assistant", [f"it is {SSN}"]), guard_with(NO_SSN)
    guard.attach(assistant)
    result = chat(lab.user(), served(assistant), f"mine is {SSN}", "async", max_turns=1)
    assert SSN not in lab.received() + result.summary
    assert verdicts(guard, "message") == [("user", None, "DENY"), ("assistant", None, "DENY")]


@pytest.mark.parametrize(("policies", "records"), [([NO_SSN], 4), ([], 4 + 2 + 4)])
def test_a_server_judges_again_only_if_its_policies_differ(lab, policies, records):
    assistant, user = lab.agent("assistant", ["one", "two"]), lab.user(default_auto_reply="more")
    guard_with(NO_SSN, backend="sqlite:///store.db").attach(assistant)
    caller = guard_with(*policies, backend="sqlite:///store.db")
    caller.attach(user)
    with caller.scope(session="alice"):
        chat(user, served(assistant), pace="async", max_turns=2)
    assert len(entries(caller, "message")) == records
    assert caller.session_spend("alice") == pytest.approx(lab.bill)
    assert len({entry.teec.conversation_id for entry in caller.audit_trail}) == 1


def test_a_caller_without_the_signature_chooses_no_session_and_skips_no_check(lab):
    assistant, guard = lab.agent("assistant"), guard_with(NO_SSN)
    guard.attach(assistant)
    place = json.dumps([["assistant", "alice"], f"ENFORCE {guard.engine.digest}"])
    ask(assistant, SSN, context={"tealtiger": f"{'0' * 32} {place}"})
    assert guard.session_spend("default") == pytest.approx(lab.bill)
    assert SSN not in lab.received()


def test_a_server_without_a_guard_leaves_no_trace_of_ours_in_the_context(lab):
    user, remote = lab.user(), served(lab.agent("assistant"))
    guard_with().attach(user)
    assert chat(user, remote, pace="async").summary == "done"
    assert user.context_variables.data == remote.context_variables.data == {}


def test_a_served_model_that_repeats_a_denied_call_is_stopped(lab):
    assistant = lab.agent("assistant", lambda _: PAY, functions=lab.tools(), max_consecutive_auto_reply=3)
    guard_with(ONLY_LOOKUP).attach(assistant)
    assert "TOOL_NOT_ALLOWED" in ask(assistant).message["content"]
    assert (len(lab.requests()), lab.ran) == (4, [])


def serve(name, url, listener, bill):
    from autogen.a2a import A2aAgentServer

    def script(request):
        return "more" if request["messages"][-1]["role"] == "tool" else [LOOKUP, PAY]

    class BilledModel(ScriptedModel):
        def complete(self, request):
            completion = super().complete(request)
            bill.value = self.bill
            return completion

    lab = Lab(None)
    agent = lab.agent(name, BilledModel(script, output_tokens=100), functions=lab.tools())
    guard_with(BUDGET, ONLY_LOOKUP, backend=url).attach(agent)
    app = A2aAgentServer(agent, url=address(listener)).build()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def address(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def agents_elsewhere(shared_url):
    from autogen.a2a import A2aRemoteAgent

    context = multiprocessing.get_context("fork")
    remotes, bills, processes = [], [], []
    for name in NAMES:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            bills.append(context.Value("d", 0.0))
            processes.append(context.Process(target=serve, args=(name, shared_url, listener, bills[-1])))
            processes[-1].start()
            remotes.append(A2aRemoteAgent(address(listener), name))
    yield remotes, bills
    for process in processes:
        process.kill()
        process.join()


def set_frozen(url, frozen):
    guard = guard_with(backend=url)
    (guard.freeze if frozen else guard.unfreeze)("bob")


def test_three_processes_chat_while_a_fourth_freezes_one(lab, shared_url, agents_elsewhere):
    remotes, bills = agents_elsewhere
    guard = guard_with(BUDGET, ONLY_LOOKUP, backend=shared_url)

    def operate(entry):
        if entry.action_kind == "message" and entry.teec.turn_id in (3, 5):
            race(1, set_frozen, shared_url, entry.teec.turn_id == 3)

    guard.on_decision(operate, wait=True)

    group = GovernedGroupChat(remotes, guard=guard, speaker_selection_method="round_robin", max_round=50)
    chat(lab.user(), manager_of(group), pace="async")

    spoke = [message["name"] for message in group.messages if message["content"] == "more"]
    assert spoke[:8] == ["ann", "bob", "cyd", "ann", "cyd", "ann", "bob", "cyd"]
    assert len(group.messages) < 20
    assert len(entries_with(guard, "ALL_SPEAKERS_DENIED")) == 1
    bill = sum(bill.value for bill in bills)
    assert 0.025 < bill <= 0.03
    assert spend(guard) == bill
    assert {(tool, verdict) for _, tool, verdict in verdicts(guard)} == {("lookup", "ALLOW"), ("pay", "DENY")}
    assert len(entries(guard, "message")) == len(group.messages)
    assert guard.verify_audit_trail().ok


def test_the_example_takes_its_store_from_the_configuration(redis_url):
    example = Path(__file__).parents[2] / "examples" / "classic_group_chat.py"
    settings = {**os.environ, "TEALTIGER_BACKEND": redis_url}
    shown = subprocess.run(
        [sys.executable, example], env=settings, capture_output=True, text=True, check=True
    )
    assert "coder is skipped: AGENT_FROZEN" in shown.stdout
    assert entries_with(guard_with(backend=redis_url), "ALL_SPEAKERS_DENIED")
