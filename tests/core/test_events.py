"""What hooks hear, and that a slow one holds nothing up."""

import asyncio
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tealtiger.actions import Action
from tealtiger.hooks import delivery
from tests.support.core import guard_with, spend

REVIEW = {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"}


def call(guard, tool):
    return Action("tool_call", guard.actor("coder"), tool, {})


def test_a_hook_hears_of_events_in_the_trails_order(store_url):
    guard, heard = guard_with(REVIEW, backend=store_url), []
    guard.on_decision(heard.append)
    guard.set_budget("coder", 1)
    spend(guard, 0.9)
    guard.resolve_refer(guard.check_tool("coder", "pay").decision_id, "DENY", "ana")
    guard.freeze("coder")
    guard.prune_audit_trail(keep=100)
    guard.flush()

    assert heard == [entry for entry in guard.audit_trail if entry.action_kind != "model_result"]
    assert {"BUDGET_WARNING", "REFER_DENIED", "AGENT_FROZEN"} <= {
        code for e in heard for code in e.reason_codes
    }


def test_a_decision_in_an_outage_is_heard_at_once_and_only_once():
    guard, heard = guard_with(backend="sqlite:///store.db"), []
    guard.on_decision(lambda entry: heard.append(entry.tool_name))
    Path("store.db").rename("away.db")
    guard.check_tool("coder", "read")
    assert heard == ["read"]
    Path("away.db").rename("store.db")
    guard.flush()
    assert heard.count("read") == 1 and len(guard.audit_trail) >= 1


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stalled_hook_delays_neither_decisions_nor_other_hooks(is_async):
    guard, go_on, slow, quick = guard_with(), threading.Event(), [], []

    def stall(entry):
        assert go_on.wait(60)
        slow.append(entry.tool_name)

    async def a_stall(entry):
        assert asyncio.get_running_loop() is loop
        await asyncio.to_thread(stall, entry)

    loop, names = asyncio.get_running_loop(), [str(number) for number in range(50)]
    guard.on_decision(a_stall if is_async else stall)
    guard.on_decision(lambda entry: quick.append(entry.tool_name))
    for name in names:
        await guard.a_decide(call(guard, name))
    assert slow == [] and quick
    go_on.set()
    await asyncio.to_thread(guard.close)
    assert slow == quick == names


@pytest.mark.parametrize("ending", ["flush on the loop", "the loop ends"])
def test_an_async_hook_is_delivered_when_its_loop_cannot_run_it(ending):
    guard, heard, go_on = guard_with(), [], threading.Event()

    @guard.on_decision
    async def hear(entry):
        while not go_on.is_set():
            await asyncio.sleep(0.001)
        heard.append(entry.tool_name)

    async def main():
        for name in "abc":
            await guard.a_decide(call(guard, name))
        if ending == "flush on the loop":
            go_on.set()
            guard.flush()
            assert heard == list("abc")

    asyncio.run(main())
    go_on.set()
    guard.flush()
    assert heard == list("abc")


@pytest.mark.parametrize("iterations", range(5))
def test_an_async_hook_that_never_waits_is_called_once_whenever_its_loop_stops(iterations):
    guard, heard, loop = guard_with(), [], asyncio.new_event_loop()

    @guard.on_decision
    async def hear(entry):
        heard.append(entry.tool_name)

    def decide():
        guard.decide(call(guard, "a"))
        time.sleep(0.1)  # The hook's thread hands the call to this loop.
        stop_after(iterations)

    def stop_after(left):
        if left:
            loop.call_soon(stop_after, left - 1)
        else:
            loop.stop()

    loop.call_soon(decide)
    loop.run_forever()
    guard.flush()
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()
    assert heard == ["a"]


def test_a_full_queue_drops_new_events_and_says_how_many(monkeypatch, caplog):
    monkeypatch.setattr(delivery, "MAX_QUEUED", 3)
    guard, go_on, heard = guard_with(), threading.Event(), []
    guard.on_decision(lambda entry: go_on.wait(60) and heard.append(entry.tool_name))
    for name in "abcde":
        guard.check_tool("coder", name)
    go_on.set()
    guard.flush()
    assert heard == list("abc") and "3 events behind" in caplog.text and "missed 2 events" in caplog.text


def test_a_hook_may_act_on_its_guard_and_flush_it():
    guard = guard_with(REVIEW)
    guard.on_referral(lambda asked: (guard.resolve_refer(asked.decision_id, "ALLOW", "rule"), guard.flush()))
    guard.check_tool("coder", "pay")
    guard.flush()
    assert guard.check_tool("coder", "pay").approval_id == "rule"


FORKING = """
import multiprocessing, os, time
from tealtiger import Governor

guard = Governor()
guard.on_decision(lambda entry: (time.sleep(0.1), os.write(1, entry.tool_name.encode())))
for name in "ab":
    guard.check_tool("coder", name)
child = multiprocessing.get_context("fork").Process(target=lambda: [guard.check_tool("c", n) for n in "xy"])
child.start()
child.join()
guard.check_tool("coder", "c")
"""


def test_each_process_delivers_its_own_queue_before_it_exits():
    done = subprocess.run(
        [sys.executable, "-c", FORKING], capture_output=True, text=True, check=True, timeout=60
    )
    assert sorted(done.stdout) == list("abcxy")
