"""Processes that die, fork, exit, are cancelled, or have the wrong time."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.faults.support import (
    Later,
    Tripwire,
    approved,
    codes,
    exit_code_of,
    kill_self,
    lose_answer,
    money,
    resumed_calls,
)
from tests.support.core import guard_with, model_call, spend, usage_of

URL = "sqlite:///store.db?synchronous=normal"


@pytest.mark.parametrize(
    ("step", "moment", "spent", "held"),
    [
        ("hold", "before", 0, 0),
        ("hold", "after", 0, 6),
        ("settle", "before", 0, 6),
        ("settle", "after", 4, 0),
    ],
)
def test_a_kill_leaves_a_whole_hold_or_a_whole_charge(open_guard, shared_url, step, moment, spent, held):
    guard = open_guard(store := Tripwire(shared_url))
    guard.check_tool("coder", "search")

    def die_in_a_call():
        setattr(store, moment, kill_self if step == "hold" else None)
        call = guard.decide(model_call(guard, cap=6))
        setattr(store, moment, kill_self)
        guard.settle(call, usage_of(4))

    assert exit_code_of(die_in_a_call) == -signal.SIGKILL
    assert money(guard) == (spent, held)

    assert spend(open_guard(Later(shared_url)), 4).allowed
    assert codes(guard).count("HOLD_EXPIRED") == codes(guard).count("USAGE_ESTIMATED") == bool(held)
    assert money(guard) == (spent + held + 4, 0) and guard.verify_audit_trail().ok


def test_a_worker_that_was_taken_for_dead_is_charged_once_even_through_an_outage(open_guard, shared_url):
    slow = open_guard(store := Tripwire(shared_url))
    call = slow.decide(model_call(slow, cap=6))
    store.down = True
    slow.settle(call, usage_of(4))
    open_guard(Later(shared_url), state_dir="another machine").check_tool("other", "search")
    store.down = False

    assert money(slow) == (4, 0) and codes(slow) == ["HOLD_EXPIRED", "USAGE_ESTIMATED"]


async def cancelled_in_its_commit(guard, store, cancellations):
    entered, released = threading.Event(), threading.Event()
    store.before = lambda: (entered.set(), released.wait(30))
    deciding = asyncio.create_task(guard.a_decide(model_call(guard, cap=6)))
    await asyncio.to_thread(entered.wait, 30)
    for _ in range(cancellations):
        deciding.cancel()
        await asyncio.sleep(0.001)
    released.set()
    with pytest.raises(asyncio.CancelledError):
        await deciding


@pytest.mark.parametrize("cancellations", [1, 3])
def test_a_cancelled_caller_gives_back_its_hold_and_its_approval(open_guard, shared_url, cancellations):
    guard = open_guard(store := Tripwire(shared_url))

    asyncio.run(cancelled_in_its_commit(guard, store, cancellations))
    assert [entry.teec.execution_outcome for entry in guard.audit_trail] == ["allowed", "cancelled"]
    assert money(guard) == (0, 0)

    approved(guard)
    asyncio.run(cancelled_in_its_commit(guard, store, cancellations))
    assert len(resumed_calls(guard)) == 1


def test_a_settlement_outlives_its_event_loop(open_guard, shared_url):
    guard = open_guard(store := Tripwire(shared_url))
    call = guard.decide(model_call(guard, cap=6))
    store.before = lambda: time.sleep(0.05)

    async def leave_at_once():
        settling = asyncio.create_task(guard.a_settle(call, usage_of(4)))
        await asyncio.sleep(0)
        assert not settling.done()

    asyncio.run(leave_at_once())

    assert money(guard) == (4, 0)


def test_forks_while_threads_work_share_no_chain_id_or_lock(open_guard, shared_url):
    guard, stop = open_guard(shared_url), threading.Event()
    spend(guard, 0.001)

    def keep_spending():
        count = 0
        while not stop.wait(0.001):
            count += spend(guard, 0.001).allowed
        return count

    def spend_in_child():
        assert all(spend(guard, 0.001).allowed for _ in range(3))

    with ThreadPoolExecutor(3) as threads:
        counts = [threads.submit(keep_spending) for _ in range(3)]
        exit_codes = [exit_code_of(spend_in_child) for _ in range(5)]
        stop.set()

    calls = 1 + 5 * 3 + sum(count.result() for count in counts)
    assert exit_codes == [0] * 5 and money(guard) == (calls / 1000, 0)
    assert len({entry.decision_id for entry in guard.audit_trail}) == 2 * calls
    assert guard.verify_audit_trail().ok


def test_a_fork_in_the_middle_of_a_scan_does_not_hang_the_child():
    # RE2 builds a new state for nearly every letter of such text, and holds a mutex while it does.
    guard = guard_with({"type": "pii_block", "patterns": {"costly": "a[ab]{24}c"}})
    letters, stop = Random(1), threading.Event()

    def scan():
        assert guard.check_tool("coder", "search", {"text": "".join(letters.choices("ab", k=5000))}).allowed

    def keep_scanning():
        while not stop.is_set():
            scan()

    with ThreadPoolExecutor(2) as threads:
        scanners = [threads.submit(keep_scanning) for _ in range(2)]
        all_ended = all(exit_code_of(scan) == 0 for _ in range(10))
        stop.set()

    assert all_ended and not any(scanner.exception() for scanner in scanners)


def test_a_child_and_its_parent_write_what_waits_once(open_guard):
    guard = open_guard(store := Tripwire(URL), "OBSERVE")
    store.down = True
    spend(guard, 1)

    def spend_and_leave_as_the_outage_ends():
        spend(guard, 2)
        store.down = False

    assert exit_code_of(spend_and_leave_as_the_outage_ends) == 0
    assert money(open_guard(URL, state_dir="another machine")) == (3, 0)
    store.down = False
    assert money(guard) == (3, 0)


PROGRAM = """
import os, sys, time
from tealtiger.governor import Governor

guard = Governor(backend="sqlite:///store.db", tool_costs={"search": 1})
guard.check_tool("coder", "search")
os.rename("store.db", "away.db")
guard.check_tool("coder", "search")
if not os.fork():
    os.rename("away.db", "store.db") if sys.argv[1] == "ends" else None
    sys.exit()
os.wait()
print(time.monotonic())
"""


@pytest.mark.parametrize("outage", ["ends", "lasts"])
def test_a_program_exits_promptly_without_close(open_guard, outage):
    program = subprocess.run(
        [sys.executable, "-c", PROGRAM, outage], capture_output=True, text=True, check=True
    )

    assert time.monotonic() - float(program.stdout) < 5
    assert ("will write what waits in" in program.stderr) is (outage == "lasts")
    if outage == "lasts":
        os.rename("away.db", "store.db")
    assert money(open_guard(URL)) == (2, 0)


def test_a_stalled_store_does_not_keep_a_process_alive(open_guard):
    guard = open_guard(store := Tripwire(URL))

    def stall(batch):
        time.sleep(0.4)
        lose_answer()

    def meet_the_outage():
        store.commit = stall
        assert not guard.check_tool("coder", "search").allowed

    assert exit_code_of(meet_the_outage) == 0


@pytest.mark.parametrize("skew", [400 * 86_400, -400 * 86_400])
@pytest.mark.parametrize("starts_in_an_outage", [False, True])
def test_a_wrong_clock_expires_nothing_early_or_late(
    open_guard, redis_url, monkeypatch, skew, starts_in_an_outage
):
    honest = open_guard(redis_url)
    honest.check_tool("coder", "pay")
    honest.decide(model_call(honest, cap=3))
    true_time, store = time.time, Tripwire(redis_url)
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    store.down = starts_in_an_outage
    skewed = open_guard(store)
    store.down = False

    skewed.decide(model_call(skewed, cap=2))
    spend(skewed, 1)

    assert len(honest.pending_referrals()) == 1 and money(honest) == (1, 5) and honest.day_spend() == 1
    assert skewed.audit_trail[-1].timestamp_ms == pytest.approx(true_time() * 1000, abs=60_000)
    open_guard(Later(redis_url)).pending_referrals()
    assert money(honest) == (6, 0)
