"""Model calls whose process, or whose store, fails while they are in flight."""

from threading import Event

import pytest

from tealtiger.actions import Action
from tealtiger.store.backlog import _ITEMS_PER_COMMIT
from tealtiger.usage import ModelRequest, Reply
from tests.faults.support import BUDGET, Later, Tripwire, exit_code_of, kill_self, lose_answer, money
from tests.support.core import guard_with, model_call, usage_of


def test_under_a_limit_a_dead_call_with_no_cap_is_charged_all_that_it_could_have_billed(shared_url):
    def die_in_a_call(mode):
        guard = guard_with(BUDGET, mode=mode, backend=shared_url)
        request = ModelRequest("gpt-4o", lambda: ["hello"], can_cap=True)
        assert guard.decide(Action("model_call", guard.actor(mode), request=request)).charge.cap is None
        kill_self()

    exit_code_of(lambda: die_in_a_call("ENFORCE"))
    exit_code_of(lambda: die_in_a_call("MONITOR"))

    with guard_with(backend=Later(shared_url)) as successor:
        largest_reply, typical_reply = (money(successor, agent)[0] for agent in ("ENFORCE", "MONITOR"))
    assert 0.16384 < largest_reply < 0.164 and 0.01024 < typical_reply < 0.0104


@pytest.mark.parametrize("mode", ["MONITOR", "OBSERVE"])
def test_a_call_whose_decision_went_unanswered_is_charged_once(open_guard, shared_url, mode):
    guard = open_guard(backend := Tripwire(shared_url), mode)
    guard.check_tool("coder", "search")
    backend.after = lose_answer

    guard.settle(guard.decide(model_call(guard, cap=5)), usage_of(3))

    assert money(guard) == money(open_guard(Later(shared_url))) == (3, 0)


@pytest.mark.parametrize("mode", ["MONITOR", "OBSERVE"])
def test_a_call_that_began_in_an_outage_is_charged_if_its_process_dies_after_it(open_guard, shared_url, mode):
    def work():
        guard = open_guard(backend := Tripwire(shared_url), mode)
        backend.down = True
        guard.decide(model_call(guard, cap=5))
        backend.down = False
        guard.store.backlog.flush()
        kill_self()

    exit_code_of(work)

    assert money(open_guard(Later(shared_url))) == (5, 0)


def test_a_settlement_does_not_overtake_the_hold_that_waits_for_the_store(open_guard, shared_url):
    guard = open_guard(backend := Tripwire(shared_url), "MONITOR")
    backend.down = True
    for _ in range(_ITEMS_PER_COMMIT):
        guard.note(guard.actor("coder"), "chat", "NO_SPEAKER", "This fills the backlog's first commit.")
    call = guard.decide(model_call(guard, cap=5))
    is_draining, is_settled = Event(), Event()

    def stall_the_second_commit():
        backend.before = lambda: (is_draining.set(), is_settled.wait(10))

    backend.after, backend.down = stall_the_second_commit, False
    assert is_draining.wait(10)
    guard.settle(call, usage_of(3))
    is_settled.set()

    assert money(guard) == money(open_guard(Later(shared_url))) == (3, 0)


def test_a_true_figure_that_overtakes_its_estimate_is_all_that_is_charged(open_guard, shared_url):
    guard = open_guard(backend := Tripwire(shared_url))
    call = guard.decide(model_call(guard, cap=5))
    backend.down = True
    guard.settle(call, Reply("unfinished"), "cancelled")

    open_guard(shared_url, state_dir="another machine").correct(call, Reply("answered", usage_of(3)))
    backend.down = False

    assert money(guard) == (3, 0) and sum(entry.cost_tracked for entry in guard.audit_trail) == 3
