"""Freezes of a tool or a label, and pushed policies, across guards."""

from decimal import Decimal
from pathlib import Path

import pytest

from tealtiger import Policy, TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.governor import Governor
from tealtiger.operations.controls import push_document
from tealtiger.policies import PolicyError
from tests.core.test_label_limits import ANA, BO, MONTHLY, pays, refund
from tests.faults.support import MODES, Counting, Tripwire, codes
from tests.support.core import guard_with, model_call


def blocking(*tools):
    return TealEngine([{"type": "tool_blocklist", "blocked": list(tools)}])


@pytest.mark.parametrize("mode", MODES)
def test_a_frozen_tool_or_label_stops_only_its_own_actions_everywhere(shared_url, mode):
    guard, operator = guard_with(backend=shared_url, mode=mode), guard_with(backend=shared_url)
    assert refund(guard, ANA).allowed

    operator.freeze(tool="Refund", by="lee")
    assert refund(guard, ANA).reason_codes == ["TOOL_FROZEN"] and guard.check_tool("clerk", "search").allowed
    operator.unfreeze(tool="refund")
    operator.freeze(labels={"user": "ana"})
    assert refund(guard, ANA).reason_codes == ["LABEL_FROZEN"] and refund(guard, BO).allowed
    with guard.scope(labels=ANA):
        assert not guard.decide(model_call(guard)).allowed
        assert not guard.decide(Action("message", guard.actor("clerk"), payload="Hello.")).allowed
    operator.unfreeze(labels={"user": "ana"})

    assert refund(guard, ANA).allowed
    assert (guard.audit_trail[1].tool_name, guard.audit_trail[1].metadata) == ("Refund", {"by": "lee"})


def test_a_freeze_of_several_things_needs_all_of_them():
    guard = guard_with()
    guard.freeze(labels=ANA)
    guard.freeze(tool="refund", labels={"tenant": "other"})

    asked = [ANA, BO, {**ANA, "tenant": "third"}, {**ANA, "plan": "free"}, {"tenant": "other"}]
    assert [refund(guard, labels).allowed for labels in asked] == [False, True, True, False, False]
    assert not guard.is_frozen(labels={"tenant": "other"}) and not guard.is_frozen(tool="refund")


@pytest.mark.parametrize("named", [{}, {"labels": {}}, {"agent_id": "a", "tool": "b"}, {"tool": "ref*"}])
def test_an_unclear_freeze_is_refused(named):
    with pytest.raises(ValueError, match=r"Name either|glob"):
        guard_with().freeze(**named)


def test_a_new_process_restores_freezes_overrides_counts_and_the_pushed_set():
    with guard_with(backend="sqlite:///store.db", follow_policies=True) as guard:
        guard.push_policies(TealEngine([MONTHLY]))
        guard.set_limit("monthly", ANA, 5)
        guard.freeze(labels={"user": "bo"})
        assert pays(guard, ANA, 4)
    for path in Path().glob("store.db*"):
        path.unlink()
    guard_with(backend="sqlite:///store.db", state_dir="another machine").freeze(tool="search")

    guard = guard_with(backend="sqlite:///store.db", follow_policies=True)

    assert [pays(guard, BO, 1), pays(guard, ANA, 2), pays(guard, ANA, 1)] == [False, False, True]
    assert guard.is_frozen(tool="search")


def test_a_push_holds_from_each_followers_next_action(shared_url):
    follower = Governor(backend=(store := Counting(shared_url)), follow_policies=True)
    operator, own_policies = Governor(backend=shared_url), Governor(blocking("other"), backend=shared_url)
    assert refund(follower, ANA).reason_codes == ["POLICIES_UNAVAILABLE"]

    operator.push_policies(blocking("shell"), by="lee")
    assert refund(follower, ANA).allowed
    pushed = operator.push_policies(blocking("refund"))
    assert not refund(follower, ANA).allowed and follower.engine.digest == pushed.digest

    store.calls = 0
    assert follower.check_tool("clerk", "search").allowed and store.calls == 1
    assert refund(own_policies, ANA).allowed and codes(operator).count("POLICIES_PUSHED") == 2
    assert Governor(backend=shared_url, follow_policies=True).engine.digest == pushed.digest


def test_each_rollback_goes_one_further_back():
    guard = Governor(follow_policies=True)
    for tool in "abc":
        guard.push_policies(blocking(tool), by="lee")

    assert guard.rollback_policies().restores == 2 and guard.rollback_policies().restores == 1
    assert [guard.check_tool("clerk", tool).allowed for tool in "abc"] == [False, True, True]
    with pytest.raises(ValueError, match="no earlier version"):
        guard.rollback_policies()
    guard.rollback_policies(3)
    assert [(each.version, each.by) for each in guard.policy_history()][2::3] == [(3, "lee"), (6, None)]
    assert not guard.check_tool("clerk", "c").allowed


def test_a_pushed_file_keeps_its_numbers_and_its_state(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "policies:\n"
        "- {type: arg_validation, tool: refund, constraints: {amount: {max: 0.1000000000000000001}}}\n"
        "- {type: rate_limit, max_calls: 9, per: all}\n"
        "state: {size_governance: {max_tokens: 500}, ttl: {default_ttl: 1h}}\n"
    )
    guard = Governor(TealEngine(modules=[TealState()]), follow_policies=True)

    guard.push_policies("p.yaml")

    assert (
        guard.engine.digest == TealEngine.from_file("p.yaml").digest
        and guard.engine.state.rules.max_tokens == 500
    )
    assert refund(guard, {}, Decimal("0.1000000000000000001")).allowed


def test_a_set_that_is_wrong_or_cannot_travel_is_not_pushed(tmp_path):
    class Local(Policy):
        type: str = "local"

        def check(self, action):
            return None

    (tmp_path / "p.yaml").write_text("policies: [{type: tool_blocklst}]")
    guard = Governor()
    for policies in ("p.yaml", TealEngine([Local()])):
        with pytest.raises(PolicyError):
            guard.push_policies(policies)
    assert guard.policy_history() == []


def test_a_follower_that_cannot_load_the_new_set_fails_closed_until_the_next(shared_url, caplog):
    follower, operator = (
        Governor(blocking("shell"), backend=shared_url, follow_policies=True),
        Governor(backend=shared_url),
    )
    assert refund(follower, ANA).allowed
    operator.push_policies(blocking("other"))

    push_document(operator.store, "0" * 16, '{"policies": [{"type": "from_a_newer_release"}]}')

    assert refund(follower, ANA).reason_codes == ["POLICIES_UNAVAILABLE"]
    assert "from_a_newer_release" in follower.audit_trail[-1].reason and "Version 2" in caplog.text
    operator.rollback_policies()
    assert refund(follower, ANA).allowed


def test_a_follower_that_starts_in_an_outage_has_the_set_last_seen():
    pushed = Governor(backend="sqlite:///store.db").push_policies(blocking("refund"))
    (store := Tripwire("sqlite:///store.db")).down = True

    with Governor(backend=store, follow_policies=True) as follower:
        assert follower.engine.digest == pushed.digest
