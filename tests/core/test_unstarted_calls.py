"""A call that is allowed and then never starts counts toward no limit."""

import asyncio
from contextlib import suppress

import pytest

from tealtiger.actions import Action
from tests.core.test_label_limits import ANA, DAILY_REFUNDS, ONCE_A_DAY, refund
from tests.faults.support import Tripwire, codes, lose_answer
from tests.support.core import guard_with

TWICE = {"type": "rate_limit", "id": "twice", "tool": "refund", "max_calls": 2, "period": "day"}
LIMITS = [DAILY_REFUNDS, TWICE, {**ONCE_A_DAY, "max_calls": 2}]


def used(guard):
    return [guard.limit_state(*each).used for each in (("refunds", ANA), ("twice",), ("once",))]


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("how", ["cancelled", "interrupted", "unanswered"])
async def test_its_counts_are_given_back(shared_url, how):
    guard, loop = guard_with(*LIMITS, backend=(store := Tripwire(shared_url))), asyncio.get_running_loop()
    assert refund(guard, ANA, 300).allowed

    if how == "cancelled":
        with guard.scope(labels=ANA):
            call = Action("tool_call", guard.actor("clerk"), "refund", {"amount": 700})
        task = asyncio.create_task(guard.a_decide(call))
        store.after = lambda: loop.call_soon_threadsafe(task.cancel)
        await asyncio.wait([task])
        assert task.cancelled()
    else:
        store.after = interrupt if how == "interrupted" else lose_answer
        with suppress(KeyboardInterrupt):
            assert not refund(guard, ANA, 700).allowed
    codes(guard)

    assert used(guard) == [300, 1, 1]
    assert [refund(guard, ANA, amount).allowed for amount in (700, 0)] == [True, False]


def test_a_reset_in_between_leaves_no_count_below_zero():
    guard = guard_with(*LIMITS)
    call = refund(guard, ANA, 700)
    for limit in (("refunds", ANA), ("twice",), ("once",)):
        guard.reset_limit(*limit)
    refund(guard, ANA, 1)

    guard.abandon(call)

    assert used(guard) == [1, 1, 1]
