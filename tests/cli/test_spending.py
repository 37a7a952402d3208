"""The command knows no policies, yet shows spend against the cost limits of the guards."""

import time

import pytest

from tealtiger.operations import spending
from tealtiger.storage import Batch
from tests.cli.support import HOSTILE, REFER_PAYMENTS, refer, tealtiger
from tests.faults.support import Tripwire
from tests.support.core import guard_with, spend

CAPS = {"type": "cost_limit", "id": "caps", "max_per_day": 50, "max_per_session": 5}


@pytest.fixture(autouse=True)
def _backend(shared_url, monkeypatch):
    monkeypatch.setenv("TEALTIGER_BACKEND", shared_url)


def shown():
    return [tuple(line.values()) for line in tealtiger("status", "--json").json["spending"]]


def test_each_kind_of_limit_is_shown_with_what_it_counts():
    coders = {"type": "cost_limit", "id": "coders", "agents": ["code*"], "action": "refer"}
    with guard_with(
        CAPS, {**coders, "max_per_session": 4, "max_per_agent": 3, "max_per_request": 2}
    ) as guard:
        spend(guard, 1)
        spend(guard, 2, "critic")
        with guard.scope(session="night"):
            spend(guard, 4, "critic")
    assert shown() == [
        ("day", None, 7, 50, "caps", "deny"),
        ("session", "default", 3, 5, "caps", "deny"),
        ("session", "default", 1, 4, "coders", "refer"),
        ("session", "night", 4, 5, "caps", "deny"),
        ("agent", "coder", 1, 3, "coders", "refer"),
        ("request", None, None, 2, "coders", "refer"),
    ]
    for command in ("status", "budget show"):
        rows = [line.split() for line in tealtiger(*command.split()).out.splitlines()]
        assert ["session", "'night'", "$4.00", "$5.00", "deny", "caps"] in rows


def test_only_the_limits_in_force_are_shown():
    for limit, mode, action in [(5, "ENFORCE", "deny"), (9, "MONITOR", "flag"), (5, "ENFORCE", "deny")]:
        with guard_with({**CAPS, "max_per_session": limit}, mode=mode) as guard:
            spend(guard, 1)
            guard.freeze("critic")
        assert [line[3:] for line in shown()] == [(50, "caps", action), (limit, "caps", action)]
    with guard_with() as guard:
        spend(guard, 1)
    assert shown() == [("day", None, 4, None, None, None), ("session", "default", 4, None, None, None)]


def test_only_the_latest_sessions_are_shown(monkeypatch):
    monkeypatch.setattr(spending, "MAX_SESSIONS", 2)
    with guard_with(CAPS) as guard:
        for session in ("a", "b", HOSTILE, "a"):
            with guard.scope(session=session):
                spend(guard, 1)
    assert [line[1] for line in shown()] == [None, HOSTILE, "a"]
    assert "\x1b" not in tealtiger("status").out


def test_the_queue_is_counted_without_loading_a_payload(guard, monkeypatch):
    approved, rejected, waiting = (refer(guard, {"amount": amount}) for amount in range(3))
    guard.resolve_refer(approved, "ALLOW", "me")
    guard.resolve_refer(rejected, "DENY", "me")
    monkeypatch.setattr("tealtiger.checks.referrals.REFERRALS.decode", None)
    assert guard.pending_referral_ids() == [waiting]
    assert tealtiger("status", "--json").json["pending_referrals"] == 1


@pytest.mark.parametrize("selection", [{"agents": ["code*"]}, {"tools": ["search"]}], ids=str)
@pytest.mark.parametrize(
    ("field", "whose"), [("max_per_session", "--session default"), ("max_per_agent", "coder")]
)
def test_a_reset_frees_a_limit_on_some_agents_or_tools(selection, field, whose):
    with guard_with({"type": "cost_limit", field: 1, **selection}, tool_costs={"search": 1}) as guard:
        for _ in range(2):
            assert [guard.check_tool("coder", "search").allowed for _ in range(2)] == [True, False]
            assert tealtiger("budget", "reset", *whose.split()).code == 0


def test_an_expired_referral_leaves_the_queue():
    with guard_with(REFER_PAYMENTS, referral_seconds=0.01) as guard:
        refer(guard, {})
        time.sleep(0.03)
        assert guard.pending_referral_ids() == []


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
def test_a_guard_that_started_in_an_outage_shows_and_resets_its_limits(shared_url, mode):
    store = Tripwire(shared_url)
    store.down = True
    with guard_with(
        {"type": "cost_limit", "agents": ["coder"], "max_per_session": 1}, backend=store, mode=mode
    ) as guard:
        store.down = mode == "MONITOR"  # which goes on, and writes its spend later
        assert spend(guard, 1).allowed
        store.down = False
        guard.store.backlog.flush()
        assert ("session", "default", 1, 1) in [line[:4] for line in shown()]

        assert tealtiger("budget", "reset", "--session", "default").code == 0

        assert spend(guard, 1).action == "ALLOW"


def test_a_damaged_entry_is_left_for_verify_to_report():
    with guard_with(CAPS, REFER_PAYMENTS) as guard:
        spend(guard, 1)
        assert guard.check_tool("clerk", "search", {}).allowed
        waiting = refer(guard, {})
        before = shown()
        guard.store.backend.commit(Batch("damage", 1, entries=[b"not an entry"]))
    assert shown() == before
    for command in ("budget show", "limit list", "spending", "policy suggest"):
        assert tealtiger(*command.split()).code == 0, command
    assert tealtiger("referrals", "approve", waiting).code == 0
    assert "breaks at position" in tealtiger("audit", "verify").out
