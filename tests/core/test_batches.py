"""Decisions of one event loop share a commit, and are decided as if each had one of its own."""

import asyncio
import threading
from contextvars import ContextVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tealtiger import batching
from tealtiger.actions import Action, GovernanceMode
from tealtiger.checks.holds import HOLDS
from tealtiger.policies.base import Policy
from tealtiger.policies.tables import Table
from tealtiger.storage import open_backend
from tealtiger.store.store import Store
from tests.faults.support import BUDGET, Recording, Tripwire, lose_answer, money
from tests.support.core import SSN, entries_with, guard_with, model_call, spend, usage_of

NOTES = Table("batchnotes", int)
CALLER = ContextVar("caller")


@pytest.fixture(autouse=True)
def patient_stages(monkeypatch):
    """So that a busy machine splits no batch."""
    monkeypatch.setattr(batching, "_STAGE_SECONDS", 60)


def search(guard, **arguments):
    return guard.a_decide(Action("tool_call", guard.actor("coder"), "search", arguments))


async def test_decisions_that_come_together_share_a_commit(shared_url):
    guard = guard_with(BUDGET, {"type": "pii_block"}, backend=(store := Recording(shared_url)))
    await search(guard)
    store.batches.clear()

    decisions = await asyncio.gather(*(search(guard, q=SSN if n % 3 else "tides") for n in range(150)))

    assert [each.allowed for each in decisions] == [n % 3 == 0 for n in range(150)]
    assert len(store.batches) == 1
    assert {entry.decision_id for entry in guard.audit_trail[1:]} == {each.decision_id for each in decisions}
    assert len(guard.audit_trail) == 151 and guard.verify_audit_trail()


@pytest.mark.parametrize(
    "limit",
    [
        {"type": "cost_limit", "max_per_agent": 6},
        {"type": "rate_limit", "max_calls": 6, "window_seconds": 600},
        {"type": "rate_limit", "max_calls": 6, "period": "month"},
        {"type": "total_limit", "tool": "search", "argument": "amount", "max": 12, "per": "agent"},
    ],
)
async def test_a_limit_lets_exactly_so_many_through(store_url, limit):
    guard = guard_with(limit, backend=store_url, tool_costs={"search": 1}, budget_wait_seconds=0)
    first = await search(guard, amount=2)
    decisions = await asyncio.gather(*(search(guard, amount=2) for _ in range(40)))
    assert first.allowed and sum(each.allowed for each in decisions) == 5
    assert money(guard)[1] == 6 * (limit["type"] == "cost_limit")


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_batch_that_goes_unanswered_counts_each_job_once(shared_url, moment):
    guard = guard_with(BUDGET, backend=(store := Tripwire(shared_url)))
    calls = [await guard.a_decide(model_call(guard, cap=2)) for _ in range(3)]
    setattr(store, moment, lose_answer)

    *_, first, second = await asyncio.gather(
        *(guard.a_settle(call, usage_of(1)) for call in calls),
        *(guard.a_decide(model_call(guard, cap=1)) for _ in range(2)),
    )

    assert first.reason_codes == second.reason_codes == ["BACKEND_UNAVAILABLE"]
    assert money(guard) == (3, 0) and not list(guard.store.scan(HOLDS))
    assert sum(entry.cost_tracked for entry in guard.audit_trail) == 3 and guard.verify_audit_trail()
    assert {first.decision_id, second.decision_id} < {entry.decision_id for entry in guard.audit_trail}


async def test_each_job_has_its_own_context_error_and_cancellation(shared_url):
    class Exits(Policy):
        type: str = "exits"

        def check(self, action):
            seen.append((CALLER.get(), action.payload["n"]))
            if action.payload["n"] == 1:
                raise GeneratorExit

    async def call(n):
        CALLER.set(n)
        try:
            return (await search(guard, n=n)).allowed
        except GeneratorExit:
            return "raised"

    seen, guard = [], guard_with(BUDGET, Exits(), backend=shared_url, tool_costs={"search": 1})
    tasks = [asyncio.create_task(call(n)) for n in range(4)]
    await asyncio.sleep(0)
    tasks[2].cancel()
    await asyncio.wait(tasks)

    assert [task.cancelled() or task.result() for task in tasks] == [True, "raised", True, True]
    assert tasks[2].cancelled() and seen == [(n, n) for n in range(4)]
    assert money(guard) == (0, 2)


@pytest.mark.parametrize("query", ["tides", "a " * 50_000], ids=["small", "large"])
async def test_the_next_decision_sees_a_settlement_that_was_put_off(shared_url, query):
    guard, unsettled = guard_with(BUDGET, backend=shared_url), []
    call = await guard.a_decide(model_call(guard, cap=10))
    await guard.a_settle(call, usage_of(10), unsettled=unsettled)
    assert (await search(guard, q=query)).reason_codes == ["BUDGET_EXCEEDED"]
    assert unsettled[0].done()


async def test_a_settlement_that_no_decision_follows_is_sent_by_itself(shared_url):
    guard, unsettled = guard_with(BUDGET, backend=shared_url), []
    await guard.a_settle(await guard.a_decide(model_call(guard)), usage_of(1), unsettled=unsettled)
    await unsettled[0]
    assert money(guard) == (1, 0)


async def test_a_slow_policy_holds_up_no_other_decision_for_long(shared_url, monkeypatch):
    class Meets(Policy):
        type: str = "meets"

        def check(self, action):
            if "n" in action.payload:
                everyone.wait(30)

    async def late():
        await asyncio.sleep(0.01)
        return await search(guard, n=0)

    monkeypatch.setattr(batching, "_STAGE_SECONDS", 0.01)
    everyone, guard = threading.Barrier(2), guard_with(Meets(), backend=shared_url)
    decisions = await asyncio.gather(late(), *(search(guard, n=n) for n in range(3)))
    assert all(each.allowed for each in decisions)


async def test_a_hook_hears_each_decision_in_the_context_of_its_caller(shared_url):
    async def call(name):
        CALLER.set(name)
        await guard.a_decide(Action("tool_call", guard.actor(name), "search", {}))

    heard, guard = [], guard_with(BUDGET, backend=shared_url)
    guard.check_tool("coder", "search")
    guard.on_decision(lambda entry: heard.append((entry.agent_id, CALLER.get())))
    await asyncio.gather(*map(call, ["ann", "bo", "cy"]))
    guard.flush()
    assert heard == [("ann", "ann"), ("bo", "bo"), ("cy", "cy")]


async def test_a_batch_that_passes_the_warning_line_after_a_reset_warns_again(shared_url):
    guard, other = (guard_with(BUDGET, backend=shared_url) for _ in range(2))
    spend(guard, 9), other.reset_budget("coder"), spend(other, 7)
    calls = [guard.decide(model_call(guard, cap=0.9)) for _ in range(3)]
    await asyncio.gather(*(guard.a_settle(call, usage_of(0.9)) for call in calls))
    assert len(entries_with(guard, "BUDGET_WARNING")) == 2


async def test_a_decision_waits_for_a_settlement_that_left_with_another_chat(shared_url):
    guard, unsettled = guard_with(BUDGET, backend=(store := Tripwire(shared_url))), []
    await guard.a_settle(await guard.a_decide(model_call(guard, cap=10)), usage_of(10), unsettled=unsettled)
    store.before = lambda: threading.Event().wait(2 * batching._BATCH_SECONDS)
    with guard.scope(conversation="another"):
        other = asyncio.create_task(search(guard))
    await asyncio.sleep(0.01)
    assert (await search(guard)).reason_codes == (await other).reason_codes == ["BUDGET_EXCEEDED"]


def test_a_hold_is_one_record(shared_url):
    guard = guard_with(BUDGET, backend=(store := Recording(shared_url)))
    for _ in range(2):
        call = guard.decide(model_call(guard))
    assert list(store.batches[-1].writes) == [(HOLDS.name, call.decision_id)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(-3, 5), st.integers(95, 110), st.booleans()), max_size=30
    )
)
def test_joined_steps_do_what_they_would_one_after_another(moves):
    def step(number, tx):
        name, amount, most, takes_note = moves[number]
        fits[number] = amount < 0 or tx.has_room(name, amount, most)
        if fits[number]:
            tx.add(name, amount)
        if takes_note:
            tx.put(NOTES, name, (tx.get(NOTES, name) or 0) * 2 + fits[number])

    def opened():
        store = Store(open_backend("memory://"), GovernanceMode.ENFORCE)
        store.transact(lambda tx: (tx.add("a", 104), tx.add("b", 100)))
        return store

    def state(store):
        return dict(fits), store.backend.counters(["a", "b"]), list(store.scan(NOTES))

    fits, store, order, left = {}, opened(), [], list(range(len(moves)))
    while left:
        joined = store.transact(
            lambda tx, left=left: [n for n in left if tx.join(lambda own, n=n: step(n, own))]
        )
        order, left = order + joined, [n for n in left if n not in joined]
    together, store = state(store), opened()
    for number in order:
        store.transact(lambda tx, number=number: step(number, tx))
    assert state(store) == together
