"""An async caller leaves its loop for work that is slow, and never waits for the loop's own threads."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tealtiger.actions import Action
from tealtiger.usage import ModelRequest
from tests.state.support import Chat, add, governor
from tests.support.core import guard_with, model_call, usage_of


@pytest.mark.parametrize(
    ("text", "on_loop"), [("short", True), ("long " * 20_000, False)], ids=["short", "long"]
)
async def test_in_memory_only_much_text_or_a_first_model_call_takes_a_thread(monkeypatch, text, on_loop):
    guard = guard_with({"type": "cost_limit", "max_per_session": 100})
    seen, evaluate = [], guard.engine.evaluate

    def watched(action):
        seen.append(threading.current_thread() is threading.main_thread())
        return evaluate(action)

    monkeypatch.setattr(guard.engine, "evaluate", watched)
    await guard.a_decide(Action("message", guard.actor("coder"), payload=text))
    await guard.a_settle(await guard.a_decide(model_call(guard)), usage_of(1))
    request = ModelRequest("metered", lambda: [text], 10)
    await guard.a_decide(Action("model_call", guard.actor("coder"), request=request))
    assert seen == [on_loop, False, on_loop]


async def test_the_loop_runs_while_an_approved_message_is_delivered():
    guard = guard_with({"type": "pii_block", "action": "refer"})
    message = Action("message", guard.actor("user"), payload="a@example.com", recipient="coder")
    guard.resolve_refer(guard.decide(message).decision_id, "ALLOW", "ticket-1")
    heard = []

    @guard.on_decision
    async def hear(entry):
        await asyncio.sleep(0)
        heard.append((entry.action_kind, entry.teec.approval_id))

    turn = await guard.a_decide(model_call(guard))
    await guard.off_loop(guard.flush)
    assert "a@example.com" in turn.resumed.notices[0] and heard == [("message", "ticket-1")]


async def test_busy_tools_hold_up_no_decision(shared_url):
    guard, release = governor(backend=shared_url), threading.Event()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(6))
    tools = [asyncio.create_task(asyncio.to_thread(release.wait, 30)) for _ in range(6)]
    await asyncio.sleep(0)
    try:
        call = await guard.a_decide(Action("tool_call", guard.actor("coder"), "search", {}))
        await guard.a_settle(call)
        view = await guard.a_view(call.subject.actor, Chat(guard).history)
        mutation = await add(guard.engine.state)
        entries = await guard.engine.state.get_entries("bot")
        assert not any(tool.done() for tool in tools)
    finally:
        release.set()
    assert call.allowed and view.refusal is None and mutation.allowed and len(entries) == 1


AT_EXIT = """
import asyncio, atexit, sys, threading
from tealtiger.actions import Action
from tealtiger.governor import Governor, enforcer_of

guard = Governor(backend=sys.argv[1])
core = enforcer_of(guard)

async def work():
    decision = await core.a_decide(Action("tool_call", core.actor("coder"), "search", {"q": "a " * 50_000}))
    try:
        await core.off_loop(int, "x")
    except ValueError:
        print(decision.allowed, len(guard.audit_trail))

threading.Thread(target=lambda: (threading.main_thread().join(), asyncio.run(work()))).start()
atexit.register(lambda: asyncio.run(work()))
"""


def test_decisions_go_on_after_the_main_thread_has_ended(store_url):
    run = subprocess.run(
        [sys.executable, "-c", AT_EXIT, store_url], capture_output=True, text=True, timeout=60
    )
    assert run.stdout.splitlines() == ["True 1", "True 2"], run.stderr
