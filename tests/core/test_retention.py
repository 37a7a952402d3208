"""What expires, what is pruned or forgotten, and what must stay."""

import asyncio
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.items import Item
from tealtiger.storage import Batch
from tealtiger.store.tables import TABLES
from tests.core.test_label_limits import DAILY_REFUNDS, MONTHLY, ONCE_A_DAY, pays, refund
from tests.faults.support import Clock, codes
from tests.support.core import guard_with, spend

PER_SESSION = {"type": "cost_limit", "max_per_session": 1}
SOON = datetime.now(UTC) + timedelta(days=1)


def spend_in(guard, session, dollars=1, agent="coder"):
    with guard.scope(session=session):
        return spend(guard, dollars, agent).allowed


def stored_text(guard):
    records = (item for name in TABLES for item in guard.store.backend.scan(name))
    return "".join(key + record.value.decode() for key, record in records)


def test_idle_sessions_past_periods_and_dead_writers_expire(shared_url):
    with guard_with(MONTHLY, backend=shared_url) as guard, guard.scope(session="finished"):
        pays(guard, {"user": "ana"}, 17)
        writer, counters = guard.store.backend.scan("tealwriters")[0][0], list(guard.store.counters)
    later = guard_with(backend=(store := Clock(shared_url)))

    store.ahead_days = 29
    assert later.session_spend("finished") == 17 and store.commit(Batch(writer, 1)).repeat
    store.ahead_days = 70
    assert later.session_spend("finished") == 0 and not store.commit(Batch(writer, 1)).repeat
    assert "finished" not in stored_text(later) and '"ana' not in stored_text(later)
    assert later.get_budget_state("coder").current_spend == 17
    store.ahead_days = 420
    assert later.agents() == [] and not any(store.counters(counters))


def test_a_guard_that_was_idle_until_its_writer_expired_sees_no_loss(shared_url):
    idle, other = (guard_with(backend=Clock(shared_url)) for _ in range(2))
    idle.check_tool("coder", "search")
    idle.store.backend.ahead_days = other.store.backend.ahead_days = 40
    other.agents()

    assert idle.check_tool("coder", "search").allowed
    assert not codes(idle) and idle.verify_audit_trail().ok


def test_a_limit_that_still_binds_is_never_forgotten(store_url):
    lasting = {**MONTHLY, "id": "lasting", "period": None, "max": 1}
    guard = guard_with(PER_SESSION, lasting, backend=(store := Clock(store_url)))
    guard.set_budget("paid", 1)
    with guard.scope(labels={"user": "ana"}):
        assert spend_in(guard, "used up", agent="paid")

    store.ahead_days = 4000
    guard.prune_accounts(before=SOON + timedelta(days=4000))

    with guard.scope(labels={"user": "bo"}):
        assert not spend_in(guard, "used up") and not spend_in(guard, "new", agent="paid")
    assert not pays(guard, {"user": "ana"}, 1)


def test_pruning_removes_idle_accounts_and_limited_ones_only_when_asked(store_url):
    guard = guard_with(PER_SESSION, {"type": "cost_limit", "max_per_day": 3}, backend=store_url)
    guard.set_budget("paid", 5)
    assert spend_in(guard, "one") and spend_in(guard, "two", agent="paid")

    assert guard.prune_accounts(before=SOON - timedelta(days=2), limited=True) == 0
    assert guard.prune_accounts(before=SOON) == 1 and not spend_in(guard, "one")
    assert guard.prune_accounts(before=SOON, limited=True, by="lee") == 3

    assert '"session:' not in stored_text(guard) and guard.audit_trail[-1].metadata == {"by": "lee"}
    assert guard.get_budget_state("paid").current_spend == 1
    assert spend_in(guard, "one") and not spend_in(guard, "three")


def test_agents_come_in_pages(store_url):
    guard = guard_with(backend=store_url)
    for name in "cabed":
        guard.check_tool(name, "search")

    pages = [guard.agents(limit=2), guard.agents(after="b", limit=2), guard.agents(after="d", limit=2)]

    assert ["".join(each.agent_id for each in page) for page in pages] == ["ab", "cd", "e"]


def leave_traces(guard, user):
    labels = {"user": user, "tenant": "acme"}
    with guard.scope(labels=labels, conversation=f"chat of {user}"):
        assert refund(guard, {}).allowed and spend(guard, 17).allowed
        actor = guard.actor("clerk")
        guard.view(actor, [Item("user", "Hello."), Item("tool", "A page.", tool="web_search")])
        guard.decide(Action("tool_result", actor, "web_search", "A page."))
    with guard.scope(labels=labels):
        note = {"type": "add", "entry": {"content": f"A note on {user}.", "source": "system"}}
        assert asyncio.run(guard.engine.state.evaluate_mutation(note, {"agent_id": "clerk"})).allowed
    guard.set_limit("monthly", {"user": user}, 30)
    guard.freeze(labels={"user": user})


def test_forget_removes_all_of_one_label_but_the_trail(store_url):
    guard = guard_with(backend=store_url, state_dir="state")
    policies = [MONTHLY, DAILY_REFUNDS, {**ONCE_A_DAY, "per": ["tenant", "user"]}]
    guard.engine = TealEngine(policies, modules=[TealState(provenance={"tool_sources": {}})])
    leave_traces(guard, "u-17"), leave_traces(guard, "u-170")
    other = guard_with(backend=store_url) if store_url != "memory://" else guard
    assert other.is_frozen(labels={"user": "u-17"})

    assert guard.forget(labels={"user": "u-17"}, by="lee") > 0

    assert "u-17" not in stored_text(guard).replace("u-170", "") and "A note on u-170" in stored_text(guard)
    last = guard.audit_trail[-1]
    assert (last.reason_codes, last.labels, last.metadata) == (
        ["LABEL_FORGOTTEN"],
        {"user": "u-17"},
        {"by": "lee"},
    )
    states = [guard.limit_state("monthly", {"user": user}) for user in ("u-17", "u-170")]
    assert [(state.used, state.limit) for state in states] == [(0, 20), (17, 30)]
    assert guard.limit_state("refunds", {"tenant": "acme"}).used == 2
    assert not other.is_frozen(labels={"user": "u-17"}) and "STORE_RESET" not in codes(guard)
    assert refund(guard, {"user": "u-17", "tenant": "acme"}).allowed
    if os.path.exists("store.db"):
        assert b"A note on u-17." not in b"".join(path.read_bytes() for path in Path().glob("store.db*"))


@pytest.mark.parametrize("labels", [{}, None, {"user": ""}])
def test_forget_needs_a_label(labels):
    with pytest.raises(ValueError, match=r"(?i)label"):
        guard_with().forget(labels=labels)
