"""A commit that applied, but whose caller never heard so."""

import pytest

from tealtiger.actions import Action
from tealtiger.storage import BackendUnavailable
from tests.faults.support import Later, Tripwire, approved, codes, lose_answer, money, resumed_calls
from tests.support.core import model_call, spend, usage_of
from tests.support.proxy import LossyProxy

ONCE, ALSO_THE_RETRY, ALSO_THE_INQUIRY = 1, 2, 6


@pytest.fixture(params=["redis", "postgres"])
def proxy(request):
    with LossyProxy.before(request.getfixturevalue(f"{request.param}_url")) as proxy:
        yield proxy


@pytest.fixture
def open_warm(open_guard, proxy):
    """A guard whose next call to the store is the commit of its next decision, and applies."""

    def open_warm(mode="ENFORCE", **options):
        guard = open_guard(proxy.url, mode, **options)
        guard.check_tool("coder", "search")
        return guard

    return open_warm


def outcomes(guard):
    codes(guard)
    return [(entry.decision_id, entry.teec.execution_outcome) for entry in guard.audit_trail[1:]]


def test_one_lost_reply_goes_unnoticed(open_warm, proxy):
    guard = open_warm()
    proxy.replies_to_lose = ONCE

    assert spend(guard, 3).allowed
    assert (proxy.replies_to_lose, money(guard), len(outcomes(guard))) == (0, (3, 0), 2)


@pytest.mark.parametrize("lost", [ONCE, ALSO_THE_RETRY, ALSO_THE_INQUIRY])
def test_a_settlement_counts_once(open_warm, proxy, lost):
    guard = open_warm()
    call = guard.decide(model_call(guard, cap=5))
    proxy.replies_to_lose = lost

    guard.settle(call, usage_of(3))

    assert money(guard) == (3, 0) and len(outcomes(guard)) == 2
    assert proxy.replies_to_lose == 0 and guard.verify_audit_trail().ok


@pytest.mark.parametrize("lost", [ALSO_THE_RETRY, ALSO_THE_INQUIRY])
def test_enforce_denies_and_takes_back_the_entry_and_the_hold(open_warm, proxy, lost):
    guard = open_warm()
    proxy.replies_to_lose = lost

    call = guard.decide(model_call(guard, cap=5))

    (allowing, first), denial = outcomes(guard)
    assert not call.allowed and (first, denial) == ("allowed", (call.decision_id, "blocked"))
    assert guard.audit_trail[-1].correlation_id == allowing
    assert money(guard) == (0, 0)


@pytest.mark.parametrize("mode", ["MONITOR", "OBSERVE"])
def test_the_other_modes_go_on_under_the_id_that_is_on_record(open_warm, proxy, mode):
    guard = open_warm(mode)
    guard.check_tool("coder", "search")
    proxy.replies_to_lose = ALSO_THE_RETRY

    call = guard.check_tool("coder", "search")

    assert call.allowed and outcomes(guard)[1:] == [(call.decision_id, "allowed")]


def test_a_tools_cost_counts_once(open_warm, proxy):
    guard = open_warm(tool_costs={"fetch": 2})
    call = guard.decide(Action("tool_call", guard.actor("coder"), "fetch", {}))
    proxy.replies_to_lose = ALSO_THE_RETRY

    result = guard.decide(Action("tool_result", guard.actor("coder"), "fetch", "page", call=call))

    assert result.allowed and money(guard) == (2, 0)
    assert outcomes(guard)[1:] == [(result.decision_id, "executed")]


def test_an_operator_is_told_that_a_freeze_is_in_doubt(open_warm, proxy):
    guard = open_warm()
    proxy.replies_to_lose = ALSO_THE_RETRY

    with pytest.raises(BackendUnavailable):
        guard.freeze("coder")

    assert not guard.check_tool("coder", "search").allowed and guard.verify_audit_trail().ok


def test_a_commit_that_arrives_after_its_denial_does_not_apply(open_guard, shared_url):
    store, delayed = Tripwire(shared_url), []
    guard = open_guard(store)
    guard.check_tool("coder", "search")

    def delay(batch):
        delayed.append(batch)
        del store.commit
        lose_answer()

    store.commit = delay
    assert not guard.decide(model_call(guard)).allowed
    before = outcomes(guard)
    store.commit(*delayed)

    assert outcomes(guard) == before and money(guard) == (0, 0)


def test_a_settlement_that_never_arrived_counts_when_the_inquirys_reply_is_lost(open_guard, shared_url):
    guard = open_guard(store := Tripwire(shared_url))
    call = guard.decide(model_call(guard, cap=5))
    store.before = store.after = lose_answer

    guard.settle(call, usage_of(3))

    assert money(guard) == (3, 0) and store.after is None


def test_a_turn_that_took_an_approval_unawares_gives_it_back(open_guard, shared_url):
    guard = open_guard(store := Tripwire(shared_url))
    approved(guard)
    store.after = lose_answer
    assert not resumed_calls(guard)
    codes(guard)

    [call] = resumed_calls(guard)

    assert guard.decide(call).allowed and not guard.decide(call).allowed


def test_an_approval_that_was_used_unawares_is_spent(open_guard, shared_url):
    guard = open_guard(store := Tripwire(shared_url))
    approved(guard)
    [call] = resumed_calls(guard)
    store.after = lose_answer

    assert not guard.decide(call).allowed
    codes(guard)
    assert not resumed_calls(guard) and guard.decide(call).reason_codes[0] == "REFER_EXPIRED"


def test_a_monitored_tool_whose_commit_went_unanswered_is_charged_once(open_guard, shared_url):
    guard = open_guard(store := Tripwire(shared_url), "MONITOR", tool_costs={"fetch": 2})
    guard.check_tool("coder", "search")
    store.after = lose_answer

    assert guard.check_tool("coder", "fetch").allowed

    codes(guard)
    assert money(open_guard(Later(shared_url))) == (2, 0)
