"""A repeated action takes a short way, which must always end where the full judgement would."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tealtiger.actions import Action
from tealtiger.spend.accounts import DAY_MS
from tealtiger.storage import open_backend
from tealtiger_backends import memory
from tests.support.core import SSN, guard_with, spend

POLICIES = (
    {"type": "tool_allowlist", "allowed": ["search"]},
    {"type": "pii_block", "categories": ["ssn"]},
    {"type": "cost_limit", "max_per_session": 3},
)
AGENTS = st.sampled_from(["coder", "runner"])
CHANGES = st.one_of(
    st.builds(lambda name: lambda other: other.freeze(name), AGENTS | st.just("*")),
    st.builds(lambda name: lambda other: other.unfreeze(name), AGENTS | st.just("*")),
    st.builds(lambda name, limit: lambda other: other.set_budget(name, limit), AGENTS, st.integers(0, 2)),
    st.builds(lambda name: lambda other: other.reset_budget(name), AGENTS),
    st.builds(lambda name: lambda other: spend(other, 1, name), AGENTS),
)


@settings(max_examples=25)
@given(st.lists(CHANGES, max_size=8))
def test_a_practised_guard_decides_as_a_new_one_does(changes):
    backend = open_backend("memory://")
    practised, other = guard_with(*POLICIES, backend=backend), guard_with(*POLICIES, backend=backend)
    actions = [
        Action("tool_call", practised.actor("coder"), tool, {"q": text}, executor=executor)
        for tool in ("search", "shell")
        for text in ("weather", SSN)
        for executor in (None, "runner")
    ]
    for change in [lambda _: None, *changes]:
        change(other)
        for action in actions:
            fresh = guard_with(*POLICIES, backend=backend).decide(action)
            for _ in range(3):
                decided = practised.decide(action)
                assert (decided.allowed, decided.reason_codes) == (fresh.allowed, fresh.reason_codes)
    assert practised.verify_audit_trail().ok


def test_a_practised_guard_checks_tomorrows_budget_tomorrow(monkeypatch):
    backend = open_backend("memory://")
    practised, other = (
        guard_with({"type": "cost_limit", "max_per_day": 1}, backend=backend) for _ in range(2)
    )
    assert all(practised.check_tool("coder", "search").allowed for _ in range(3))
    today = memory.time_ns
    monkeypatch.setattr(memory, "time_ns", lambda: today() + DAY_MS * 10**6)
    practised.store.sync()
    other.store.sync()

    spend(other, 1)

    assert not practised.check_tool("coder", "search").allowed
