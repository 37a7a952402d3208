"""A request that was sent is charged, whether or not its usage arrives, and is charged once."""

import threading
import time

import pytest

from tealtiger.actions import Action
from tealtiger.checks import holds
from tealtiger.usage import ModelRequest, Reply
from tests.faults.support import MODES, Clock, Later, exit_code_of, kill_self, let_pass, money
from tests.support.core import entries_with, guard_with, model_call, spend, usage_of
from tests.support.redis_groups import wait_until

BUDGET = {"type": "cost_limit", "max_per_agent": 10}


def uncapped(guard):
    return Action("model_call", guard.actor("coder"), request=ModelRequest("metered", lambda: ["hello"]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("policies", [[], [BUDGET]])
def test_an_unfinished_call_is_charged_what_was_seen_or_else_its_cap(store_url, mode, policies):
    guard = guard_with(*policies, mode=mode, backend=store_url)
    guard.settle(guard.decide(model_call(guard, cap=2)), Reply("unfinished"), "cancelled")
    guard.settle(guard.decide(uncapped(guard)), Reply("unfinished"), "failed")
    guard.settle(guard.decide(uncapped(guard)), Reply("unfinished", output_seen=" the" * 100), "cancelled")
    guard.settle(guard.decide(uncapped(guard)), Reply("free"), "failed")

    capped, typical, seen = (entry.cost_tracked for entry in entries_with(guard, "USAGE_ESTIMATED"))
    assert (capped, typical) == (2, 1.024) and 0.1 <= seen <= 0.2
    assert money(guard) == (pytest.approx(capped + typical + seen), 0)


def test_the_input_is_charged_too():
    guard = guard_with()
    request = ModelRequest("gpt-4o", lambda: [" the" * 10_000], 1)
    guard.settle(
        guard.decide(Action("model_call", guard.actor("coder"), request=request)), Reply("unfinished")
    )
    assert money(guard)[0] == pytest.approx(0.025, rel=0.01)


@pytest.mark.parametrize(("late", "spent"), [(Reply("answered", usage_of(0.5)), 0.5), (Reply("free"), 0)])
def test_a_late_figure_replaces_the_estimate(store_url, late, spent):
    guard = guard_with(BUDGET, backend=store_url)
    guard.settle(call := guard.decide(model_call(guard, cap=2)), Reply("unfinished"), "cancelled")

    guard.correct(call, late)

    assert money(guard) == (spent, 0) and guard.summary["total_cost"] == spent
    assert guard.audit_trail[-1].metadata["replaces_estimate"] == 2


def test_a_call_that_outlasts_its_hold_keeps_its_place_and_is_charged_once(store_url):
    guard = guard_with({**BUDGET, "max_per_agent": 1.5}, backend=store_url, hold_seconds=0.05)
    late = guard.decide(model_call(guard))
    time.sleep(0.06)
    assert money(guard) == (1, 0) and not spend(guard, 1).allowed

    guard.settle(late, usage_of(0.5))

    assert money(guard) == (0.5, 0) and guard.summary["total_cost"] == 0.5
    assert [entry.correlation_id for entry in entries_with(guard, "HOLD_EXPIRED")] == [late.decision_id]


def test_a_late_figure_takes_nothing_back_from_an_account_that_was_reset(store_url):
    guard = guard_with(BUDGET, backend=store_url)
    guard.settle(call := guard.decide(model_call(guard, cap=2)), Reply("unfinished"), "cancelled")
    guard.reset_budget("coder")

    guard.correct(call, Reply("answered", usage_of(0.5)))

    assert money(guard) == (0.5, 0) and guard.session_spend("default") == 0.5


def die_in_calls(guard):
    def work():
        for _ in range(3):
            guard.decide(model_call(guard, cap=3))
        kill_self()

    exit_code_of(work)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("policies", [[], [BUDGET]])
def test_the_calls_of_a_dead_process_are_charged(shared_url, mode, policies):
    die_in_calls(guard_with(*policies, mode=mode, backend=shared_url))
    assert money(guard_with(backend=Later(shared_url))) == (9, 0)


@pytest.mark.parametrize("agents", [None, ["coder"]])
def test_after_a_reset_a_successor_waits_only_for_the_lease(shared_url, monkeypatch, agents):
    monkeypatch.setattr(holds, "LEASE_SECONDS", 0.5)
    guard = guard_with({"type": "cost_limit", "max_per_session": 10, "agents": agents}, backend=shared_url)
    die_in_calls(guard)
    guard.reset_budget(session="default")

    assert spend(guard, 10).allowed
    assert guard.session_spend("default") == 10 and money(guard) == (19, 0)


def test_a_living_process_keeps_its_holds_until_hold_seconds(shared_url, monkeypatch):
    store = Clock(shared_url)
    monkeypatch.setattr(holds, "LEASE_SECONDS", 600)
    monkeypatch.setattr(holds, "_RENEWALS_PER_LEASE", 30_000)
    monkeypatch.setattr(holds, "monotonic", lambda: time.monotonic() + store.ahead_days * 86_400)
    guard, other = guard_with(BUDGET, backend=store, hold_seconds=1000), guard_with(backend=store)
    others_threads = set(threading.enumerate())
    guard.decide(model_call(guard, cap=6))
    (keeper,) = (each for each in set(threading.enumerate()) - others_threads if "holds" in each.name)

    for _ in range(2):
        let_pass(450, guard, other)
        wait_until(
            lambda: dict(other.store.scan(holds.HOLDS)).popitem()[1].expires_at > other.store.now() + 500_000
        )
    assert money(other) == (0, 6)

    let_pass(200, guard, other)
    wait_until(lambda: not keeper.is_alive())
    let_pass(700, guard, other)
    assert money(other) == (6, 0)


@pytest.mark.parametrize("mode", MODES)
def test_a_priced_tool_that_its_process_died_in_is_charged(shared_url, mode):
    guard = guard_with(mode=mode, backend=shared_url, tool_costs={"search": 2})
    exit_code_of(lambda: (guard.decide(Action("tool_call", guard.actor("coder"), "search", {})), kill_self()))
    assert money(guard_with(backend=Later(shared_url))) == (2, 0)
