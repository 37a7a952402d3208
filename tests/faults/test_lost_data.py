"""A store that comes back empty, or from an older snapshot, under running guards."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.support import MODES, approved, codes, money, resumed_calls
from tests.support.core import model_call, spend, usage_of

empty_or_older = pytest.mark.parametrize("snapshot", [False, True], ids=["empty", "older"])


@pytest.fixture
def start(open_guard, server):
    """Guards that have each spent $1, which is all that the server keeps if it takes a snapshot."""

    def start(snapshot, count=1, mode="ENFORCE"):
        guards = [open_guard(server.url, mode) for _ in range(count)]
        for guard in guards:
            spend(guard, 1)
        if snapshot:
            server.client().save()
        return guards

    return start


def is_stopped(guard, agent):
    return "AGENT_FROZEN" in guard.check_tool(agent, "search").reason_codes


@empty_or_older
@pytest.mark.parametrize("mode", MODES)
def test_freezes_budgets_and_spend_are_put_back_for_all(start, open_guard, server, snapshot, mode):
    [guard] = start(snapshot, mode=mode)
    guard.freeze("stopped", "On purpose.")
    guard.set_budget("coder", 7)
    spend(guard, 3)
    server.restart()

    assert guard.check_tool("bystander", "search").allowed

    newcomer = open_guard(server.url)
    assert newcomer.agent_status("stopped").freeze_reason == "On purpose."
    assert newcomer.get_budget_state("coder").remaining_budget == 3
    assert codes(newcomer).count("STORE_RESET") == 1 and newcomer.verify_audit_trail().ok


@empty_or_older
def test_lost_spend_is_noticed_before_the_next_call_however_much_others_wrote(
    start, open_guard, server, snapshot
):
    [guard] = start(snapshot)
    spend(guard, 8)
    server.restart()
    busy = open_guard(server.url)
    for _ in range(20):
        busy.check_tool("other", "search")

    assert not spend(guard, 2).allowed
    assert money(guard) == (9, 0) and guard.verify_audit_trail().ok


@empty_or_older
def test_what_was_spent_during_the_outage_comes_on_top(start, server, snapshot):
    [guard] = start(snapshot)
    spend(guard, 2)
    in_flight = guard.decide(model_call(guard, cap=5))
    server.kill()
    guard.settle(in_flight, usage_of(4))
    server.start()

    assert money(guard) == (7, 0)
    assert codes(guard).count("STORE_RESET") == 1 and guard.verify_audit_trail().ok


@empty_or_older
def test_many_guards_and_threads_restore_the_spend_once(start, server, snapshot):
    guards = start(snapshot, count=3)
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda guard: spend(guard, 0.25), guards * 4))
        server.restart()
        list(threads.map(lambda guard: guard.check_tool("coder", "search"), guards * 8))

    assert [money(guard) for guard in guards] == [(6, 0)] * 3
    assert codes(guards[0]).count("STORE_RESET") == 3 and guards[0].verify_audit_trail().ok


@empty_or_older
@pytest.mark.parametrize("agent", ["coder", "*"])
def test_a_later_unfreeze_wins_over_a_guard_that_wakes_late(start, server, snapshot, agent):
    operator, sleeper = start(snapshot, count=2)
    operator.freeze(agent)
    assert is_stopped(sleeper, "coder")
    server.restart()

    assert is_stopped(operator, "coder")
    operator.unfreeze(agent)

    assert not is_stopped(sleeper, "coder") and not is_stopped(operator, "coder")


@empty_or_older
@pytest.mark.parametrize("reset_first", [True, False])
def test_a_reset_is_not_undone(start, server, snapshot, reset_first):
    operator, other = start(snapshot, count=2)
    spend(other, 5)
    if reset_first:
        operator.reset_budget("coder")
        spend(other, 2)
    server.restart()
    if not reset_first:
        operator.reset_budget("coder")
        spend(operator, 2)

    assert money(other) == money(operator) == (2, 0)


@empty_or_older
def test_a_newcomer_that_sets_a_budget_does_not_lift_a_lost_freeze(start, open_guard, server, snapshot):
    [guard] = start(snapshot)
    guard.freeze("coder")
    server.restart()
    open_guard(server.url).set_budget("coder", 4)

    assert is_stopped(guard, "coder")
    assert guard.get_budget_state("coder").budget_limit == 4


def test_a_freeze_that_was_only_read_is_put_back(open_guard, server):
    guard = open_guard(server.url)
    for _ in range(3):
        guard.check_tool("coder", "search")
    server.client().save()
    open_guard(server.url).freeze("coder")
    assert guard.is_frozen("coder")
    server.restart()

    assert is_stopped(guard, "coder")


def test_an_approval_that_comes_back_does_not_run_again(open_guard, server):
    guard = open_guard(server.url)
    approved(guard)
    server.client().save()
    [call] = resumed_calls(guard)
    assert guard.decide(call).allowed
    server.restart()

    assert not resumed_calls(guard) and not guard.decide(call).allowed


def test_a_loss_that_is_noticed_while_the_store_is_full_is_put_right_later(start, server):
    [guard] = start(snapshot=True)
    spend(guard, 3)
    server.restart()
    server.client().config_set("maxmemory", 1)
    assert guard.check_tool("coder", "search").reason_codes == ["BACKEND_UNAVAILABLE"]

    server.client().config_set("maxmemory", 0)

    assert money(guard) == (4, 0)


def test_an_older_copy_of_a_sqlite_file_is_noticed(open_guard, tmp_path):
    guard, path = open_guard("sqlite:///store.db"), tmp_path / "store.db"
    spend(guard, 1)
    guard.close()
    copy = path.read_bytes()
    spend(guard, 3)
    guard.close()
    path.write_bytes(copy)

    assert money(guard) == (4, 0) and codes(guard) == ["STORE_RESET"]
