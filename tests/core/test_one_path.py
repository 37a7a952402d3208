"""A new guard, a practised guard and a guard in an outage give every kind of action the same verdict."""

from copy import deepcopy

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.checks.accounts import DAY_MS
from tealtiger.checks.context.mutation import Caller, Mutation
from tealtiger.items import Item
from tealtiger.storage import BackendUnavailable, open_backend
from tealtiger_backends import memory
from tests.support.core import PRICES, SSN, DrivenGuard, guard_with, model_call, spend

POLICIES = [
    {"type": "tool_blocklist", "blocked": ["shell"]},
    {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"},
    {"type": "pii_block", "categories": ["ssn"]},
    {"type": "pii_block", "categories": ["email"], "action": "redact"},
    {"type": "cost_limit", "max_per_session": 3},
    {"type": "cost_limit", "id": "coder's", "agents": ["coder"], "max_per_day": 2},
    {"type": "rate_limit", "tool": "search", "max_calls": 3, "window_seconds": 3600, "on_exceeded": "deny"},
    {"type": "loop_limit", "tools": ["poll"], "max_repeats": 1},
    {"type": "require_trust", "tools": ["mail"]},
    {"type": "speaker", "blocked": ["runner"]},
]
LONG = "many different words, " * 60
KINDS = ["tool_call", "tool_result", "lone_result", "message", "recalled", "model_call", "speaker"]
KINDS += ["mutation", "request"]


class Store:
    """A memory store that can be swapped for a copy, and that can go down at the commit that would write."""

    in_process, failing, down = False, False, False

    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(self.real, name)

    def copy(self):
        other = open_backend("memory://")
        vars(other).update(
            deepcopy({name: value for name, value in vars(self.real).items() if name != "_lock"})
        )
        return other

    def commit(self, batch):
        self.down = self.down or (self.failing and batch.entries and self.copy().commit(batch).applied)
        if self.down:
            raise BackendUnavailable("The store is down.")
        return self.real.commit(batch)


def guard_on(store, mode):
    state = TealState({"max_tokens": 100}, {"tool_sources": {"fetch": "web_search"}})
    options = {"prices": PRICES, "tool_costs": {"search": 0.5}, "budget_wait_seconds": 0}
    return DrivenGuard(TealEngine(POLICIES, modules=[state]), mode, store, **options)


def act(guard, call, kind, agent, tool, text, executor):
    """The verdict's codes, and what goes on, if anything."""
    actor = guard.actor(agent)
    if kind == "mutation":
        mutation = Mutation(type="add", entry={"content": text, "source": "user", "tokens": 0})
        decision = guard.engine.state._mutate(mutation, Caller(agent_id=agent))
        return {code for code in decision.reason_codes if not code.startswith("CONTEXT_")}, None
    if kind == "request":
        refusal = guard.view(actor, [Item("user", "hello")]).refusal
        return set(refusal.reason_codes if refusal else ()), None
    decision = guard.decide(
        {
            "tool_call": Action("tool_call", actor, tool, {"q": text}, executor=executor),
            "tool_result": Action("tool_result", actor, tool, text, call=call),
            "lone_result": Action("tool_result", actor, tool, text),
            "message": Action("message", actor, payload=text),
            "recalled": Action("message", actor, payload=text, recalled=True),
            "model_call": model_call(guard, agent, cap=0.5),
            "speaker": Action("speaker", actor),
        }[kind]
    )
    if decision.charge is not None and decision.charge.held:
        guard.settle(decision, None, "cancelled")
    return set(decision.reason_codes) - {"MESSAGE_DENIED", "RESULT_WITHHELD"}, (
        decision.allowed,
        decision.payload,
    )


AGENTS = st.sampled_from(["coder", "runner"])
TOOLS = st.sampled_from(["search", "shell", "pay", "poll", "fetch", "mail"])
ACTIONS = st.tuples(
    st.sampled_from(KINDS),
    AGENTS,
    TOOLS,
    st.sampled_from(["weather", SSN, "ana@example.org", LONG]),
    st.sampled_from([None, "runner"]),
)
CHANGES = st.one_of(
    st.tuples(st.sampled_from(["freeze", "unfreeze"]), AGENTS | st.just("*")),
    st.tuples(st.just("set_budget"), AGENTS, st.integers(0, 2)),
    st.tuples(st.sampled_from(["reset_budget", "spend", "spend"]), AGENTS),
    ACTIONS,
)


@settings(max_examples=200)
@given(st.sampled_from(["ENFORCE", "ENFORCE", "MONITOR", "OBSERVE"]), st.lists(CHANGES, max_size=5), ACTIONS)
@example("ENFORCE", [], ("tool_result", "coder", "fetch", LONG, None))
@example("ENFORCE", [("freeze", "coder")], ("lone_result", "coder", "fetch", "weather", None))
@example("MONITOR", [("spend", "coder")] * 2, ("model_call", "coder", "", "", None))
@example("MONITOR", [], ("speaker", "runner", "", "", None))
@example("MONITOR", [("spend", "runner")] * 3, ("speaker", "runner", "", "", None))
@example("MONITOR", [("unfreeze", "coder")] * 2, ("tool_call", "coder", "search", "weather", None))
@example("ENFORCE", [("unfreeze", "coder")], ("tool_call", "coder", "poll", "weather", None))
@example("ENFORCE", [("lone_result", "coder", "fetch", "hi", None)], ("tool_call", "coder", "mail", "", None))
def test_cold_warm_and_outage_agree(mode, changes, action):
    real = open_backend("memory://")
    other, warm, stricken = guard_on(Store(real), "ENFORCE"), *(guard_on(Store(real), mode) for _ in range(2))
    call = other.decide(Action("tool_call", other.actor("coder"), "read", {}))
    for name, *arguments in changes:
        for guard in (warm, stricken):
            act(guard, call, *action)
        if name in KINDS:
            act(other, call, name, *arguments)
        elif name == "spend":
            spend(other, 1, *arguments)
        else:
            getattr(other, name)(*arguments)
    cold = guard_on(Store(other.store.backend.copy()), mode)
    for guard in (warm, stricken):
        guard.store.backend.real = other.store.backend.copy()
    stricken.store.backend.failing = True

    expected, practised, (codes, going_on) = (act(guard, call, *action) for guard in (cold, warm, stricken))

    stricken.store.backend.failing = stricken.store.backend.down = False
    stricken.close()
    assert practised == expected
    assert codes - {"BACKEND_UNAVAILABLE"} == expected[0]
    assert "BACKEND_UNAVAILABLE" in codes or going_on == expected[1]
    assert warm.verify_audit_trail().ok and stricken.verify_audit_trail().ok


@pytest.mark.parametrize("fields", [{}, {"id": "daily", "agents": ["coder"]}])
def test_a_practised_guard_checks_tomorrows_budget_tomorrow(monkeypatch, fields):
    backend, daily = open_backend("memory://"), {"type": "cost_limit", "max_per_day": 1, **fields}
    practised, other = (guard_with(daily, backend=backend) for _ in range(2))
    assert all(practised.check_tool("coder", "search").allowed for _ in range(3))
    today = memory.time_ns
    monkeypatch.setattr(memory, "time_ns", lambda: today() + DAY_MS * 10**6)
    practised.store.sync()
    other.store.sync()

    spend(other, 1)

    assert not practised.check_tool("coder", "search").allowed
