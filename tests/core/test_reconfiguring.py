"""A guard's mode and engine can change while it runs, and policies can be edited between runs."""

import gc
import json
import threading

import pytest

from tealtiger import Governor, TealEngine, TealState
from tealtiger.storage import Batch
from tests.state.support import Chat, add, ids_in, limit
from tests.support.core import DrivenGuard, guard_with, spend

NO_SHELL = {"type": "tool_blocklist", "blocked": ["shell"]}


def test_a_new_mode_holds_from_the_next_decision(store_url):
    guard = guard_with(NO_SHELL, mode="OBSERVE", backend=store_url)
    modes = ["OBSERVE", "ENFORCE", "MONITOR", "ENFORCE"]
    allowed = []
    for mode in modes:
        guard.mode = mode.lower()
        allowed += [guard.check_tool("coder", "shell").allowed for _ in range(2)]
    assert allowed == [True, True, False, False] * 2
    assert [entry.mode for entry in guard.audit_trail[::2]] == modes


def test_a_new_engine_holds_from_the_next_decision(store_url):
    guard = guard_with({"type": "pii_block"}, backend=store_url)
    assert all(guard.check_tool("coder", "shell").allowed for _ in range(3))
    guard.engine = engine = TealEngine([NO_SHELL])
    assert guard.engine is engine and not guard.check_tool("coder", "shell").allowed
    assert guard.audit_trail[-1].teec.policy_digest == engine.digest


@pytest.mark.parametrize(("chosen", "mode"), [(None, "ENFORCE"), ("OBSERVE", "OBSERVE")])
def test_policies_given_later_are_enforced_unless_a_mode_was_chosen(chosen, mode):
    guard = Governor(mode=chosen)
    guard.engine = TealEngine([NO_SHELL])
    assert guard.check_tool("coder", "shell").allowed is (mode == "OBSERVE")
    guard.engine = TealEngine()
    assert guard.mode == mode


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("mode", "ENFORSE", "Did you mean 'ENFORCE'"),
        ("mode", None, "cannot be None"),
        ("engine", [], "a list"),
    ],
)
def test_a_bad_value_changes_nothing(name, value, error):
    guard = guard_with(NO_SHELL)
    with pytest.raises(ValueError, match=error):
        setattr(guard, name, value)
    assert not guard.check_tool("coder", "shell").allowed


def test_a_call_that_waits_for_a_reviewer_meets_the_new_engine():
    guard = guard_with({**NO_SHELL, "action": "refer"}, referral_wait_seconds=30)

    @guard.on_referral
    def tighten_and_approve(receipt):
        guard.engine = TealEngine([NO_SHELL])
        guard.resolve_refer(receipt.decision_id, "ALLOW", "ticket-1")

    assert guard.check_tool("coder", "shell").action == "DENY"


def test_a_call_goes_on_waiting_when_the_policy_that_referred_it_is_removed():
    guard = guard_with({**NO_SHELL, "action": "refer"}, referral_wait_seconds=30)

    @guard.on_referral
    def loosen_and_reject(receipt):
        guard.engine = TealEngine()
        threading.Timer(0.2, guard.resolve_refer, (receipt.decision_id, "DENY", "ticket-1")).start()

    assert guard.check_tool("coder", "shell").reason_codes == ["REFER_DENIED"]


def spent_until_denied(guard):
    return sum(spend(guard, 0.5).allowed for _ in range(10)) * 0.5


@pytest.mark.parametrize("field", ["max_per_day", "max_per_session", "max_per_agent"])
@pytest.mark.parametrize(
    "selections",
    [(["coder"], ["coder", "clerk"], ["code*"]), (None, ["coder"], None), (["coder"], None, ["*"])],
)
def test_a_limit_with_an_id_keeps_its_count_through_edits(shared_url, field, selections):
    spent = 0
    for agents in selections:
        with guard_with(
            {"type": "cost_limit", "id": "cap", field: 2, "agents": agents}, backend=shared_url
        ) as guard:
            spent += spent_until_denied(guard)
    assert spent == 2


def test_the_tools_of_a_limit_with_an_id_can_be_edited_too():
    guard, allowed = guard_with(tool_costs={"search": 1}), 0
    for tools in (["search"], ["search", "fetch"], ["s*"]):
        guard.engine = TealEngine([{"type": "cost_limit", "id": "cap", "max_per_agent": 2, "tools": tools}])
        allowed += sum(guard.check_tool("coder", "search").allowed for _ in range(3))
    guard.reset_budget("coder")
    assert allowed == 2 and guard.check_tool("coder", "search").allowed


def test_limits_with_different_ids_count_apart():
    limits = [{"type": "cost_limit", "id": name, "max_per_day": 2, "agents": ["coder"]} for name in "ab"]
    guard = guard_with(*limits)
    guard.engine = TealEngine([limits[0], {**limits[1], "agents": ["clerk"]}])
    assert spent_until_denied(guard) == 2 and spend(guard, 2, "clerk").allowed


async def test_a_second_guard_on_an_engine_leaves_the_first_its_state(tmp_path):
    state = TealState()
    engine = TealEngine(modules=[state])
    first = Governor(engine, backend=f"sqlite:///{tmp_path}/first.db")
    await add(state, "before")
    second = Governor(engine, backend=f"sqlite:///{tmp_path}/second.db")
    await add(state, "after")
    await add(second.engine.state, "other")

    assert first.engine.state is state and await ids_in(state) == ["before", "after"]
    assert await ids_in(second.engine.state) == ["other"]
    assert (len(first.audit_trail), len(second.audit_trail)) == (2, 1)


@pytest.mark.parametrize("ending", ["closed", "dropped"])
async def test_a_state_passes_to_the_next_guard_once_the_first_has_ended(ending):
    engine = TealEngine(modules=[TealState()])
    guards = [Governor(engine), Governor(engine)]
    guards[0].close() if ending == "closed" else guards.pop(0)
    gc.collect()
    await add(engine.state, "note")
    assert await ids_in(guards[-1].engine.state) == ["note"] and len(guards[-1].audit_trail) == 1


async def test_a_state_leaves_the_guards_that_have_changed_their_engine():
    engine = TealEngine(modules=[TealState()])
    first, second, third = (Governor(engine) for _ in range(3))
    first.engine, second.engine = TealEngine(), TealEngine(modules=[TealState()])
    await add(engine.state, "one")
    first.engine = engine
    await add(engine.state, "two")
    assert await ids_in(third.engine.state) == ["one", "two"]
    assert not first.audit_trail and not second.audit_trail


async def test_a_state_passes_over_a_guard_that_only_awaits_collection():
    engine = TealEngine(modules=[TealState()])
    gc.disable()
    try:
        guard = Governor(engine)
        guard.cycle = guard
        assert "guard" in locals()  # AG2 reads its callers' locals too, which leaves a copy in the frame.
        guard = Governor(engine)
        await add(engine.state, "note")
    finally:
        gc.enable()
    assert await ids_in(guard.engine.state) == ["note"]


async def test_a_states_rules_change_with_the_guards_engine_and_not_before():
    state = TealState()
    guard = DrivenGuard(TealEngine(modules=[state]))
    strict = TealEngine(policy={"state": {"size_governance": limit(15, "deny")}}, modules=[state])
    assert (await add(state, tokens=20)).allowed and Chat(guard).hear("hi")
    guard.engine = strict
    assert guard.engine.state is state and not (await add(state, tokens=20)).allowed


def cap(policy_id=None, *agents, field="max_per_day", dollars=2):
    return {"type": "cost_limit", "id": policy_id, field: dollars, "agents": list(agents) or None}


@pytest.mark.parametrize("field", ["max_per_day", "max_per_session"])
@pytest.mark.parametrize(
    "edits",
    [
        [(None, "coder"), ("a", "coder"), ("a", "code*"), (None, "code*")],
        [("a", "coder"), ("b", "coder"), ("b", "code*"), ("a", "code*")],
        [("a", "coder"), (None, "coder"), ("b", "coder")],
        [(None,), ("a",), ("a", "coder")],
    ],
    ids=["added", "renamed", "removed", "added-then-narrowed"],
)
def test_a_limit_keeps_its_count_when_its_id_changes(store_url, field, edits):
    guard, spent = guard_with(backend=store_url), []
    for edit in edits:
        guard.engine = TealEngine([cap(*edit, field=field)])
        spent.append(spent_until_denied(guard))
    assert spent[0] == sum(spent) == 2


def test_a_limit_that_lost_its_id_can_be_raised_and_reset():
    guard = guard_with(cap("a", "coder", field="max_per_session"))
    assert spent_until_denied(guard) == 2
    guard.engine = TealEngine([cap(None, "coder", field="max_per_session", dollars=3)])
    assert spent_until_denied(guard) == 1
    guard.reset_budget(session="default")
    assert spent_until_denied(guard) == 3


@pytest.mark.parametrize(
    "edits",
    [
        [[cap("a", "coder")], [cap("b", "coder")], [cap("a", "clerk"), cap("b", "coder")]],
        [
            [cap(None, "coder")],
            [cap("a", "coder"), cap(None, "coder")],
            [cap("a", "clerk"), cap(None, "coder")],
        ],
        [
            [cap(None, "clerk")],
            [cap("a", "clerk")],
            [cap("a", "coder")],
            [cap("a", "coder"), cap("b", "clerk")],
        ],
    ],
)
def test_two_limits_of_one_engine_never_inherit_one_count(edits):
    guard = guard_with()
    for limits in edits:
        guard.engine = TealEngine(limits)
        guard.check_tool("coder", "search")
    assert spent_until_denied(guard) == 2 and spend(guard, 2, "clerk").allowed


@pytest.mark.parametrize("field", ["max_per_day", "max_per_session", "max_per_agent"])
@pytest.mark.parametrize("at_once", [True, False])
def test_a_limit_that_version_1_stored_keeps_its_count_when_it_is_narrowed(store_url, field, at_once):
    guard = guard_with(backend=store_url, tool_costs={"pay": 1, "buy": 1})
    stored = json.dumps([{"id": "a", field: 2.0}]).encode()
    guard.store.backend.commit(Batch("earlier", 1, writes={("costlimits", "0123456789abcdef"): stored}))
    assert guard.check_tool("coder", "pay").allowed and guard.check_tool("coder", "pay").allowed
    if not at_once:
        guard.engine = TealEngine([cap("a", field=field)])
        assert not guard.check_tool("coder", "pay").allowed

    guard.engine = TealEngine([{**cap("a", field=field), "tools": ["pay"]}])
    assert not guard.check_tool("coder", "pay").allowed

    guard.engine = TealEngine([{**cap("a", field=field, dollars=3), "tools": ["pay"]}])
    allowed = [guard.check_tool("coder", tool).allowed for tool in ("buy", "pay", "pay")]
    assert allowed == [True, True, False]
