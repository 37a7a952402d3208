import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

import pytest

from tealtiger.checks.windows import WINDOWS, Window
from tealtiger.store.expiry import sweep
from tests.faults.support import Clock, let_pass
from tests.support.core import guard_with, race


def limit(max_calls, window_seconds=600, **fields):
    return {"type": "rate_limit", "max_calls": max_calls, "window_seconds": window_seconds, **fields}


def test_calls_past_the_limit_are_denied_and_other_tools_are_not(store_url):
    guard = guard_with(limit(2, tool="db_*", on_exceeded="deny"), backend=store_url)
    decisions = [
        guard.check_tool("coder", tool) for tool in ("db_read", "search", "db_write", "db_read", "search")
    ]
    assert [decision.reason_codes for decision in decisions] == [[], [], [], ["RATE_LIMIT_EXCEEDED"], []]


@pytest.mark.parametrize(
    ("per", "allowed"),
    [("all", [True, False, False]), ("agent", [True, True, False]), ("session", [True, False, True])],
)
def test_who_shares_an_allowance(per, allowed):
    guard = guard_with(limit(1, per=per, on_exceeded="deny"))
    decisions = [guard.check_tool("coder", "search"), guard.check_tool("clerk", "search")]
    with guard.scope(session="other"):
        decisions.append(guard.check_tool("coder", "search"))
    assert [decision.allowed for decision in decisions] == allowed


def test_a_denied_call_uses_no_allowance():
    guard = guard_with(limit(1, on_exceeded="deny"), {"type": "tool_blocklist", "blocked": ["shell"]})
    assert [guard.check_tool("coder", tool).allowed for tool in ("shell", "search", "search")] == [
        False,
        True,
        False,
    ]


def test_a_call_waits_for_room_by_default(store_url):
    guard = guard_with(limit(1, 0.1), backend=store_url)
    assert all(guard.check_tool("coder", "search").allowed for _ in range(2))
    first, second = (entry.timestamp_ms for entry in guard.audit_trail)
    assert second - first >= 100


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    ("fields", "mode", "action"),
    [
        ({"max_wait_seconds": 60}, "ENFORCE", "DENY"),
        ({"action": "refer"}, "ENFORCE", "REFER"),
        ({"action": "flag"}, "ENFORCE", "ALLOW"),
        ({}, "MONITOR", "DENY"),
    ],
)
def test_no_call_waits_in_vain(fields, mode, action):
    guard = guard_with(limit(1, **fields), mode=mode)
    guard.check_tool("coder", "search")
    decision = guard.check_tool("coder", "search")
    assert (decision.action, decision.reason_codes) == (action, ["RATE_LIMIT_EXCEEDED"])


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda guard: guard.freeze("coder"), "AGENT_FROZEN"),
        (lambda guard: guard.set_budget("coder", 1.5), "BUDGET_EXCEEDED"),
    ],
)
def test_freeze_and_budget_are_checked_again_after_a_wait(change, code, monkeypatch):
    guard = guard_with(limit(1, 0.5), tool_costs={"search": 1.0})
    sleep = time.sleep
    changes = [change]

    def sleep_through_a_change(seconds):
        if changes:
            changes.pop()(guard)
        sleep(seconds)

    assert guard.check_tool("coder", "search").allowed
    monkeypatch.setattr(time, "sleep", sleep_through_a_change)
    assert guard.check_tool("coder", "search").reason_codes == [code]


def count_allowed(url):
    guard = guard_with(limit(50, on_exceeded="deny"), backend=url)
    return sum(guard.check_tool("coder", "search").allowed for _ in range(30))


def test_racing_processes_share_one_allowance_exactly(shared_url):
    assert sum(race(4, count_allowed, shared_url)) == 50


def attempt(policy, now, tx):
    """How long the call must wait, or 0 if it was counted."""
    tx.now = now
    window = Window(*policy.limits(), "key", tx)
    if not (seconds := window.seconds_until_room()):
        window.add_call()
    return seconds


@pytest.mark.parametrize(("max_calls", "lateness_ms"), [(1, 1), (32, 1), (500, 17)])
def test_no_window_holds_too_many_calls_and_no_call_is_refused_with_room_to_spare(max_calls, lateness_ms):
    guard = guard_with(limit(max_calls, 1))
    (policy,) = guard.engine.policies
    random, now, passed = Random(max_calls), 0, []
    for _ in range(3000):
        now += int(random.expovariate(max_calls / 1000) * random.choice([0, 1, 1]))
        if seconds := guard.store.transact(partial(attempt, policy, now)):
            assert len(passed) - bisect_left(passed, now - 1000 - lateness_ms) >= max_calls
            if random.random() < 0.5:
                continue
            now += round(seconds * 1000)
            assert guard.store.transact(partial(attempt, policy, now)) == 0
        passed.append(now)
        assert len(passed) - bisect_left(passed, now - 1000) <= max_calls
    ((_, window),) = guard.store.scan(WINDOWS)
    assert len(passed) < 3000
    assert len(window.buckets) < 100


@pytest.mark.parametrize("max_calls", [5, 50])
def test_a_shortened_window_blocks_for_no_longer_than_its_new_length(store_url, max_calls):
    guard = guard_with(backend=store_url)
    daily, short = (guard_with(each).engine.policies[0] for each in (limit(999, 86_400), limit(max_calls, 1)))

    def waits(policy, now, calls):
        return [guard.store.transact(partial(attempt, policy, now)) for _ in range(calls)]

    assert not any(waits(daily, 0, max_calls))
    assert 1 <= waits(short, 5000, 1)[0] < 1.1
    *passed, refused = waits(short, 6100, max_calls + 1)
    assert not any(passed) and 1 <= refused < 1.1


def test_a_lengthened_window_outlasts_its_old_length(store_url):
    guard = guard_with(limit(1, 60, id="r", on_exceeded="deny"), backend=Clock(store_url))
    longer = guard_with(limit(1, 600, id="r", on_exceeded="deny")).engine
    assert guard.check_tool("coder", "search").allowed
    guard.engine = longer
    assert not guard.check_tool("coder", "search").allowed
    let_pass(70, guard)
    sweep(guard.store)
    assert not guard.check_tool("coder", "search").allowed


def test_an_idle_window_leaves_the_store():
    guard = guard_with(limit(1, 0.01))
    guard.check_tool("coder", "search")
    assert list(guard.store.scan(WINDOWS))
    time.sleep(0.03)
    sweep(guard.store)
    assert not list(guard.store.scan(WINDOWS)) and not guard.store.backend._counters


@pytest.mark.parametrize("window_seconds", [1, 600])
def test_many_threads_under_a_high_limit_make_one_commit_each(shared_url, window_seconds, monkeypatch):
    guard, commits = guard_with(limit(10**6, window_seconds), backend=shared_url), []
    commit = guard.store.backend.commit
    monkeypatch.setattr(guard.store.backend, "commit", lambda batch: commits.append(1) or commit(batch))

    with ThreadPoolExecutor(48) as threads:
        assert all(threads.map(lambda _: guard.check_tool("coder", "search").allowed, range(2400)))

    # Each thread's first commit may check the store and warm the cache, and each new bucket is a write.
    assert len(commits) < 2400 * (1.2 if window_seconds == 600 else 1.9)


def test_threads_share_an_allowance_exactly(store_url):
    guard = guard_with(limit(100, on_exceeded="deny"), backend=store_url)
    with ThreadPoolExecutor(48) as threads:
        codes = list(threads.map(lambda _: guard.check_tool("coder", "search").reason_codes, range(300)))
    assert (codes.count([]), codes.count(["RATE_LIMIT_EXCEEDED"])) == (100, 200)
