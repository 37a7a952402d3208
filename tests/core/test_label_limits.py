"""Limits on cost, calls and totals for each user, tenant or other label."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tealtiger import TealEngine
from tealtiger.checks.account_names import period_end
from tealtiger.policies import PolicyError
from tests.faults.support import Clock, Counting, codes
from tests.support.core import guard_with, spend

MONTHLY = {"type": "cost_limit", "id": "monthly", "max": 20, "per": "user", "period": "month"}
REFUNDS = {"type": "total_limit", "id": "refunds", "tool": "refund", "argument": "amount", "max": 1000}
DAILY_REFUNDS = {**REFUNDS, "per": "tenant", "period": "day"}
ONCE_A_DAY = {"type": "rate_limit", "id": "once", "tool": "refund", "max_calls": 1, "window_seconds": 86400}
ANA, BO = {"user": "ana", "tenant": "acme"}, {"user": "bo", "tenant": "acme"}


def pays(guard, labels, dollars):
    with guard.scope(labels=labels):
        return spend(guard, dollars).allowed


def refund(guard, labels, amount=1, **arguments):
    with guard.scope(labels=labels):
        return guard.check_tool("clerk", "refund", {"amount": amount, **arguments})


def test_each_user_has_a_budget_and_the_tenant_has_one_over_them(store_url):
    guard = guard_with(MONTHLY, {**MONTHLY, "id": "tenant", "max": 30, "per": "tenant"}, backend=store_url)

    assert [pays(guard, ANA, 15), pays(guard, ANA, 6), pays(guard, BO, 15), pays(guard, BO, 1)] == [
        1,
        0,
        1,
        0,
    ]
    assert pays(guard, {"user": "cy", "tenant": "other"}, 20)
    state = guard.limit_state("monthly", {"user": "ana"})
    assert (state.used, state.limit, state.remaining, state.resets_at.day) == (15, 20, 5, 1)
    assert guard.limit_state("tenant", ANA).used == 30 and codes(guard).count("BUDGET_WARNING") == 2


@pytest.mark.parametrize("policy", [MONTHLY, DAILY_REFUNDS, {**ONCE_A_DAY, "per": ["tenant", "user"]}])
@pytest.mark.parametrize(("action", "verdict"), [("deny", "DENY"), ("refer", "DENY"), ("flag", "ALLOW")])
def test_an_action_without_the_label_falls_into_no_shared_account(policy, action, verdict):
    decision = refund(guard_with({**policy, "action": action}), {"region": "eu"})

    assert (decision.action, decision.reason_codes) == (verdict, ["LABEL_MISSING"])


def test_a_limit_for_each_conversation_needs_one_and_tells_sessions_apart():
    guard = guard_with({"type": "rate_limit", "id": "calls", "max_calls": 1, "per": "Conversation"})

    def call(**scope):
        with guard.scope(**scope):
            return guard.check_tool("clerk", "search").reason_codes

    assert [
        call(),
        call(conversation="1"),
        call(conversation="1"),
        call(conversation="1", session="other"),
    ] == [
        ["LABEL_MISSING"],
        [],
        ["RATE_LIMIT_EXCEEDED"],
        [],
    ]
    assert guard.limit_state("calls", {"conversation": "1"}).used == 1


@pytest.mark.parametrize(
    ("period", "now", "end"),
    [
        ("hour", "2027-03-14T01:59:59.999", "2027-03-14T02:00"),
        ("day", "2027-03-14T00:00", "2027-03-15T00:00"),
        ("week", "2027-01-03T23:59", "2027-01-04T00:00"),
        ("week", "2027-01-04T00:00", "2027-01-11T00:00"),
        ("month", "2027-12-31T23:59", "2028-01-01T00:00"),
        ("month", "2028-02-29T12:00", "2028-03-01T00:00"),
    ],
)
def test_periods_end_by_the_calendar_in_utc(period, now, end):
    now_ms, end_ms = (
        round(datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp() * 1000) for t in (now, end)
    )

    assert period_end(period, now_ms) == end_ms


def test_a_new_period_starts_from_zero_and_an_override_goes_on(store_url):
    guard = guard_with(MONTHLY, backend=(store := Clock(store_url)))
    guard.set_limit("monthly", {"user": "ana"}, 50, by="lee")
    assert [pays(guard, ANA, 50), pays(guard, ANA, 1), pays(guard, BO, 21)] == [True, False, False]

    store.ahead_days = 31
    assert guard.limit_state("monthly", ANA).used == 0 and pays(guard, ANA, 50)
    guard.set_limit("monthly", {"user": "ana"}, None)
    guard.reset_limit("monthly", {"user": "ana"})
    assert [pays(guard, ANA, 21), pays(guard, ANA, 20)] == [False, True]
    assert guard.audit_trail[0].metadata == {"by": "lee"} and guard.audit_trail[0].labels == {"user": "ana"}


@pytest.mark.parametrize("policy", [{**DAILY_REFUNDS, "max": 1}, {**ONCE_A_DAY, "per": "tenant"}])
def test_an_operator_with_no_policies_sees_changes_and_resets_a_limit(shared_url, policy):
    guard, operator = guard_with(policy, backend=shared_url), guard_with(backend=shared_url)
    name, acme = policy["id"], {"tenant": "acme"}
    assert refund(guard, ANA).allowed and not refund(guard, BO).allowed

    operator.set_limit(name, acme, 2)
    assert refund(guard, BO).allowed and not refund(guard, BO).allowed
    state = operator.limit_state(name, acme)
    assert (state.used, state.limit, state.overridden) == (2, 2, True) and state.resets_at > datetime.now(UTC)

    operator.reset_limit(name, acme)
    assert refund(guard, ANA).allowed
    operator.set_limit(name, {"tenant": "none"}, 0)
    assert not refund(guard, {"tenant": "none"}).allowed


def test_a_mistyped_limit_or_label_changes_nothing():
    guard = guard_with(MONTHLY, {"type": "cost_limit", "id": "daily", "max_per_day": 5})
    pays(guard, ANA, 1)
    for name, labels, limit, problem in [
        ("montly", ANA, 1, "Did you mean 'monthly'"),
        ("monthly", {"usr": "ana"}, 1, "needs labels such as {'user'"),
        ("daily", {"user": "ana"}, 1, "needs labels such as {}"),
        ("monthly", ANA, -1, "must be a number"),
    ]:
        with pytest.raises(ValueError, match=problem):
            guard.set_limit(name, labels, limit)
    assert guard.limit_state("daily").used == 1


def test_the_short_forms_are_the_same_limits():
    guard = guard_with({"type": "cost_limit", "id": "each", "max_per_agent": 5})
    spend(guard, 4)
    guard.engine = TealEngine([{"type": "cost_limit", "id": "each", "max": 5, "per": "agent"}])

    assert not spend(guard, 2).allowed and guard.limit_state("each", {"agent": "coder"}).used == 4
    guard.set_limit("each", {"agent": "coder"}, 6)
    assert spend(guard, 2).allowed


@pytest.mark.parametrize("named", [{}, {"id": None}])
def test_an_edit_of_the_amount_keeps_the_count(named):
    guard = guard_with({**MONTHLY, **named})
    pays(guard, ANA, 15)
    guard.engine = TealEngine([{**MONTHLY, **named, "max": 16}])

    assert [pays(guard, ANA, 2), pays(guard, ANA, 1)] == [False, True]


def test_a_total_is_exact_and_counts_only_what_ran():
    guard = guard_with({**REFUNDS, "max": 0.3})

    assert [refund(guard, {}, n).allowed for n in (0.1, 0.3, Decimal("0.1"), "0.1", 1e-12, 0)] == [
        1,
        0,
        1,
        1,
        0,
        1,
    ]
    assert refund(guard, {}, 10**400).reason_codes == ["TOTAL_EXCEEDED"]


@pytest.mark.parametrize("amount", [-1, -1e-9, float("nan"), float("inf"), None, True, "ten", "1e3", [1], {}])
def test_a_total_refuses_what_is_no_amount(amount):
    guard = guard_with(REFUNDS)

    assert refund(guard, {}, amount).reason_codes == ["AMOUNT_INVALID"]
    assert guard.check_tool("clerk", "refund", {}).reason_codes == ["AMOUNT_INVALID"]


def test_a_total_sums_a_path_and_one_that_flags_never_blocks():
    guard = guard_with({**REFUNDS, "argument": "items.*.price", "action": "flag"})

    assert refund(guard, {}, items=[{"price": 600}, {"price": 400}]).reason_codes == []
    assert all(
        refund(guard, {}, items=[{"price": 1e300}]).reason_codes == ["TOTAL_EXCEEDED"] for _ in range(12)
    )


def test_an_argument_named_like_a_path_hides_nothing_from_a_total():
    guard = guard_with({**REFUNDS, "argument": "order.sum"})

    assert refund(guard, {}, order={"sum": 5000}, **{"order.sum": 0}).reason_codes == ["TOTAL_EXCEEDED"]
    assert refund(guard, {}, **{"order.sum": 7}).allowed and guard.limit_state("refunds").used == 7


def test_a_referred_call_counts_once_it_is_approved():
    guard = guard_with({**REFUNDS, "action": "refer"})
    pending = refund(guard, {}, 1500)
    assert guard.limit_state("refunds").used == 0

    guard.resolve_refer(pending.decision_id, "ALLOW", "lee")

    assert refund(guard, {}, 1500).allowed and guard.limit_state("refunds").used == 1500


def test_racing_guards_never_pass_a_total(shared_url):
    guards = [guard_with(DAILY_REFUNDS, backend=shared_url) for _ in range(3)]

    with ThreadPoolExecutor(12) as threads:
        allowed = list(threads.map(lambda guard: refund(guard, ANA, 70).allowed, guards * 10))

    assert sum(allowed) == 14


def test_a_new_user_under_several_limits_is_one_round_trip(shared_url):
    policies = MONTHLY, DAILY_REFUNDS, {**ONCE_A_DAY, "per": ["tenant", "user"]}
    guard = guard_with(*policies, backend=(store := Counting(shared_url)))
    guard.set_limit("monthly", {"user": "someone"}, 1)
    guard.freeze(labels={"user": "someone"})
    refund(guard, ANA)

    store.calls = 0
    assert refund(guard, BO).allowed and store.calls == 1


def test_a_long_wait_is_a_denial():
    guard = guard_with(ONCE_A_DAY)
    refund(guard, {})
    began = time.monotonic()

    assert refund(guard, {}).reason_codes == ["RATE_LIMIT_EXCEEDED"] and time.monotonic() - began < 30


def test_a_window_recovers_from_a_clock_that_was_an_hour_ahead_for_one_call(store_url):
    policy = {"type": "rate_limit", "max_calls": 3, "window_seconds": 0.2, "on_exceeded": "deny"}
    guard = guard_with(policy, backend=(store := Clock(store_url)))
    store.ahead_days = 1 / 24
    guard.store.sync()
    assert all(refund(guard, {}).allowed for _ in range(3))
    store.ahead_days = 0
    guard.store.sync()
    refund(guard, {})

    time.sleep(0.25)

    assert refund(guard, {}).allowed


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        ({**MONTHLY, "per": "tenant, user"}, "its own item"),
        ({**MONTHLY, "per": ["all", "user"]}, "'all' cannot"),
        ({**MONTHLY, "period": "year"}, "period"),
        ({**MONTHLY, "max_per_day": 5}, "policy of its own"),
        ({"type": "cost_limit", "max_per_day": 5, "per": "user"}, "go with 'max'"),
        ({**REFUNDS, "tool": None}, "Give 'tool'"),
        ({**ONCE_A_DAY, "period": "day"}, "not both"),
    ],
)
def test_a_limit_that_could_be_misread_is_refused(policy, problem):
    with pytest.raises(PolicyError, match=problem):
        TealEngine([policy])
