import asyncio
import logging
import threading
import time

import pytest

from tealtiger.pricing import warn_unpriced
from tealtiger.usage import Usage
from tests.support.core import entries_with, guard_with, model_call, race, spend, usage_of


def limit(**fields):
    return {"type": "cost_limit", **fields}


def test_an_agent_budget_blocks_until_it_is_reset(store_url):
    guard = guard_with(mode="ENFORCE", backend=store_url)
    guard.set_budget("coder", limit=5.0)

    assert [spend(guard, dollars).allowed for dollars in (4, 2, 1)] == [True, False, True]
    assert guard.check_tool("coder", "search").reason_codes == ["BUDGET_EXCEEDED"]
    assert spend(guard, 9, "other").allowed
    state = guard.get_budget_state("coder")
    assert (state.budget_limit, state.current_spend, state.remaining_budget, state.warning_emitted) == (
        5,
        5,
        0,
        True,
    )

    guard.reset_budget("coder")

    state = guard.get_budget_state("coder")
    assert (state.current_spend, state.remaining_budget, state.warning_emitted) == (0, 5, False)
    assert spend(guard, 5).allowed
    assert len(entries_with(guard, "BUDGET_WARNING")) == 2
    assert len(entries_with(guard, "BUDGET_RESET")) == 1


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("max_per_request", [True, True, True, True]),
        ("max_per_agent", [True, False, True, False]),
        ("max_per_session", [True, False, False, True]),
        ("max_per_day", [True, False, False, False]),
    ],
)
def test_each_limit_counts_its_own_scope(store_url, field, expected):
    guard = guard_with(limit(**{field: 3}), backend=store_url)

    allowed = [spend(guard, 2, agent).allowed for agent in ("coder", "coder", "other")]
    with guard.scope(session="another"):
        allowed.append(spend(guard, 2).allowed)
        assert not spend(guard, 4, "new").allowed

    assert allowed == expected


def test_a_limit_on_some_agents_counts_only_theirs():
    guard = guard_with(limit(max_per_session=3, agents=["team-*"]))

    assert [spend(guard, 2, agent).allowed for agent in ("other", "team-a", "team-b")] == [True, True, False]


def test_a_session_can_be_reset():
    guard = guard_with(limit(max_per_session=1))
    spend(guard, 1)

    guard.reset_budget(session="default")

    assert spend(guard, 1).allowed


def test_a_budget_set_later_sees_earlier_spend(store_url):
    guard = guard_with(mode="ENFORCE", backend=store_url)
    spend(guard, 3)
    guard.set_budget("coder", 4)

    assert not spend(guard, 2).allowed


def test_monitor_records_an_overrun_and_lets_it_happen():
    guard = guard_with(limit(max_per_session=3), mode="MONITOR")

    assert [spend(guard, 2).action for _ in range(2)] == ["ALLOW", "DENY"]
    assert guard.session_spend("default") == 4


def test_tools_cost_what_is_declared_and_the_trail_sums_to_the_spend(store_url):
    guard = guard_with(limit(max_per_session=1), backend=store_url, tool_costs={"search": 0.3})
    spend(guard, 0.2)

    assert [guard.check_tool("coder", "search").allowed for _ in range(3)] == [True, True, False]
    assert guard.summary == {
        "tools": {"search": {"calls": 2, "cost": 0.6}},
        "total_cost": 0.8,
        "total_calls": 2,
    }
    assert guard.get_budget_state("coder").current_spend == guard.audit_trail[-1].cumulative_cost == 0.8


@pytest.mark.parametrize("outcome", ["failed", "cancelled", "cached"])
def test_a_call_that_was_not_billed_gives_its_hold_back(store_url, outcome):
    guard = guard_with(limit(max_per_session=1), backend=store_url)
    call = guard.decide(model_call(guard))
    assert guard.get_budget_state("coder").held == 1

    guard.settle(call, usage_of(1) if outcome == "cached" else None, outcome)

    assert guard.get_budget_state("coder").held == 0
    assert spend(guard, 1).allowed


def test_a_call_waits_for_holds_in_flight(store_url):
    guard = guard_with(limit(max_per_session=1.5), backend=store_url)
    first = guard.decide(model_call(guard))
    threading.Timer(0.1, guard.settle, (first, usage_of(0.1))).start()

    assert spend(guard, 1).allowed
    assert not entries_with(guard, "BUDGET_EXCEEDED")


def test_the_wait_for_holds_is_brief():
    guard = guard_with(limit(max_per_session=1.5), budget_wait_seconds=0.1)
    guard.decide(model_call(guard))

    assert "in flight" in spend(guard, 1).reason


async def test_cancelling_a_caller_at_any_moment_leaks_no_hold(store_url):
    guard = guard_with(limit(max_per_session=100), backend=store_url)
    for delay in range(20):
        task = asyncio.create_task(guard.a_decide(model_call(guard)))
        await asyncio.sleep(delay / 20_000)
        task.cancel()
        (result,) = await asyncio.gather(task, return_exceptions=True)
        if not isinstance(result, asyncio.CancelledError):
            await guard.a_settle(result, None, "cancelled")

    assert guard.get_budget_state("coder").held == 0
    assert len(guard.audit_trail) == 40


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("gpt-4o", Usage("gpt-4o-2024-08-06", 1000, 100), 0.0035),
        ("gpt-4o", Usage("gpt-4o-2024-08-06", 1000, 100, cache_read_tokens=800), 0.0025),
        ("openai/gpt-4o", Usage("openai/gpt-4o", 1000, 100), 0.0035),
        ("my-deployment", Usage("gpt-4o-2024-08-06", 1000, 100), 0.0035),
        ("claude-sonnet-4-5", Usage("claude-sonnet-4-5", 1000, 0, 500, 400), 0.00195),
        ("own", Usage("gpt-4o", 1000, 100, 500), 0.00075),
    ],
)
def test_cost_is_reported_usage_at_the_right_price(model, usage, dollars):
    guard = guard_with(prices={"own": {"input": 1, "output": 2, "cache_read": 0.1}})

    guard.settle(guard.decide(model_call(guard, model=model)), usage)

    assert guard.get_budget_state("coder").current_spend == dollars


def test_an_unpriced_model_is_refused_under_a_budget_and_marked_elsewhere(caplog):
    warn_unpriced.cache_clear()
    limited, free = guard_with(limit(max_per_day=1)), guard_with()

    refusal = limited.decide(model_call(limited, model="homemade"))
    free.settle(free.decide(model_call(free, model="homemade")), Usage("homemade", 5, 5))

    advice = "prices={'homemade'"
    assert not refusal.allowed and advice not in refusal.denial
    assert advice in limited.audit_trail[-1].reason and caplog.text.count(advice) == 1
    assert free.audit_trail[-1].reason_codes == refusal.reason_codes == ["MODEL_UNPRICED"]


def test_unreported_usage_is_charged_at_the_cap():
    guard = guard_with(limit(max_per_session=5))

    guard.settle(guard.decide(model_call(guard, cap=2)), None)

    assert guard.session_spend("default") == 2
    assert guard.audit_trail[-1].reason_codes == ["USAGE_UNREPORTED", "USAGE_ESTIMATED"]


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "5", True, 1e12])
def test_a_bad_budget_is_refused(amount):
    with pytest.raises(ValueError, match="budget must be"):
        guard_with().set_budget("coder", amount)


def spend_until_denied(url):
    warnings = []
    handler = logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("tealtiger").addHandler(handler)
    guard, billed = guard_with(limit(max_per_session=50), backend=url), 0
    while (call := guard.decide(model_call(guard))).allowed:
        time.sleep(0.001)
        guard.settle(call, usage_of(0.5))
        billed += 0.5
    return billed, sum("BUDGET_WARNING" in message for message in warnings)


def test_racing_processes_stay_in_the_limit_and_warn_once(shared_url):
    guard = guard_with(limit(max_per_session=50), backend=shared_url)
    spend(guard, 0.5)

    bills, warnings = zip(*race(8, spend_until_denied, shared_url), strict=True)

    assert guard.session_spend("default") == guard.summary["total_cost"] == sum(bills) + 0.5 == 49.5
    assert sum(warnings) == len(entries_with(guard, "BUDGET_WARNING")) == 1
    assert guard.verify_audit_trail().ok


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        (
            {"max_per_session": 1},
            ["session budget of $1", "'ticket-7'", "'cap'", "reset_budget", "max_per_session"],
        ),
        ({"max_per_agent": 1, "agents": ["c*"]}, ["agent budget of $1", "'coder'", "'cap'", "max_per_agent"]),
        ({"max_per_day": 1}, ["daily budget of $1", "for 20", "'cap'", "midnight UTC", "max_per_day"]),
        ({"max_per_request": 1}, ["per-request budget of $1", "$2", "'cap'", "max_per_request"]),
        (None, ["agent budget of $1", "'coder'", "reset_budget", "set_budget"]),
    ],
)
def test_a_denial_names_the_limit_whose_it_is_and_how_to_lift_it(fields, names):
    guard = guard_with(*([limit(id="cap", **fields)] if fields else []), mode="ENFORCE", session="ticket-7")
    guard.set_budget("coder", None if fields else 1)

    denial = spend(guard, 2).denial

    assert [name for name in names if name not in denial] == []
