"""Ctrl-C at any moment of a decision or a settlement."""

import inspect

import pytest

from tealtiger.actions import Action
from tests.faults.support import Later, Tripwire, codes, money
from tests.support.core import model_call, usage_of
from tests.support.interrupts import interrupted


def is_our_call_or_return(frame, event):
    is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
    return event in ("call", "return") and "tealtiger" in frame.f_globals["__name__"] and not is_generator


def tool_call(guard):
    call = guard.decide(Action("tool_call", guard.actor("coder"), "search", {}))
    guard.decide(Action("tool_result", guard.actor("coder"), "search", "found", call=call))


def paid_model_call(guard):
    guard.settle(guard.decide(model_call(guard, cap=0.002)), usage_of(0.001))


@pytest.mark.parametrize("work", [tool_call, paid_model_call])
def test_the_guard_goes_on_and_spend_equals_the_trail(open_guard, store_url, work):
    guard = open_guard(store_url, tool_costs={"search": 0.001})
    work(guard)
    number = 0
    while interrupted(lambda: work(guard), number, is_our_call_or_return):
        number += 3
    guard.flush()

    assert number > 100 and guard.check_tool("coder", "free").allowed
    assert not {"BACKEND_UNAVAILABLE", "STORE_RESET", "AUDIT_GAP"} & set(codes(guard))
    # In this order, since reading the spend also charges any hold that has run out.
    spent, entries = money(guard)[0], list(guard.audit_trail)
    assert spent == pytest.approx(sum(entry.cost_tracked for entry in entries))
    ended = [entry.correlation_id for entry in entries if entry.action_kind.endswith("_result")]
    assert len(ended) == len(set(ended)) and guard.verify_audit_trail().ok
    if store_url != "memory://":
        assert money(open_guard(Later(store_url)))[1] == 0


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_call_that_was_never_let_go_is_free_and_one_that_ran_is_paid(open_guard, shared_url, moment):
    def interrupt():
        raise KeyboardInterrupt

    guard = open_guard(store := Tripwire(shared_url))
    call = guard.decide(model_call(guard, cap=5))
    for work in (lambda: guard.decide(model_call(guard, cap=2)), lambda: guard.settle(call, usage_of(3))):
        setattr(store, moment, interrupt)
        with pytest.raises(KeyboardInterrupt):
            work()
        guard.flush()

    assert money(guard) == money(open_guard(Later(shared_url))) == (3, 0)
