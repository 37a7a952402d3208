"""A policy that only flags never blocks, however its rule goes wrong, and the trail says what happened."""

import pytest

from tealtiger.actions import Action, Violation
from tealtiger.policies import Policy, StatefulPolicy
from tests.support.core import entries_with, guard_with

DENIAL = Violation("mine", "deny", "MINE", "No.", 50, retry_after=0.01, patience=0.05)


class Denies(Policy):
    type: str = "denies"

    def check(self, action):
        return DENIAL


class Raises(Policy):
    type: str = "raises"

    def check(self, action):
        return action.payload["absent"]


class DeniesFromState(StatefulPolicy):
    type: str = "denies_from_state"

    def check_state(self, action, fingerprint, tx):
        return [DENIAL]


class RaisesFromState(StatefulPolicy):
    type: str = "raises_from_state"

    def check_state(self, action, fingerprint, tx):
        tx.add("half_done", 1)
        raise KeyError


class RaisesInRecord(StatefulPolicy):
    type: str = "raises_in_record"

    def check_state(self, action, fingerprint, tx):
        return None

    def record(self, action, fingerprint, tx, passed):
        tx.add("half_done", 1)
        raise KeyError


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"type": "condition", "when": "args.absent > 1", "action": "flag"}, "CONDITION_ERROR"),
        (Denies(action="flag"), "MINE"),
        (DeniesFromState(action="flag"), "MINE"),
        (Raises(action="flag"), "ENGINE_ERROR"),
        (RaisesFromState(action="flag"), "ENGINE_ERROR"),
        (RaisesInRecord(action="flag"), "ENGINE_ERROR"),
    ],
)
def test_the_call_runs_and_the_finding_is_on_record(policy, code, store_url):
    guard = guard_with(policy, backend=store_url)
    assert guard.check_tool("clerk", "pay", {"amount": 1}).allowed
    assert [entry.action for entry in entries_with(guard, code)] == ["ALLOW"]
    assert guard.store.backend.counters(["half_done"]) == [0]


class JudgesResults(DeniesFromState):
    kinds = ("tool_result",)


@pytest.mark.parametrize(
    ("policy", "is_needed"),
    [(JudgesResults(), True), (JudgesResults(action="flag"), False), ({"type": "loop_limit"}, False)],
)
def test_only_a_policy_that_could_block_a_result_needs_the_store_for_it(policy, is_needed):
    guard = guard_with(policy)
    verdict = guard.engine.evaluate(Action("tool_result", guard.actor("clerk"), "pay", "paid"))
    assert (len(verdict.stateful), verdict.needs_store) == (1, is_needed)
