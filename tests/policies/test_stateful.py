"""A user's own policy with shared state, written to the interface that every check has."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import Struct

from tealtiger.policies import StatefulPolicy, Table
from tealtiger.storage import Batch
from tealtiger.store.expiry import sweep_all
from tealtiger.store.tables import TABLES, timed_key
from tests.support.core import guard_with, race


class Paid(Struct):
    expires_at: int


PAID = Table("paidinvoices", Paid)


class PayOnce(StatefulPolicy):
    type: str = "pay_once"
    milliseconds: int = 60_000

    def check_state(self, action, fingerprint, tx):
        paid = tx.get(PAID, fingerprint)
        if paid and paid.expires_at > tx.now:
            return self.violation("PAID_ALREADY", "This invoice has been paid.", 80)
        return None

    def record(self, action, fingerprint, tx, passed):
        if passed:
            tx.put(PAID, fingerprint, Paid(tx.now + self.milliseconds))
            tx.expire(PAID, fingerprint, tx.now + self.milliseconds)


class MaxRows(StatefulPolicy):
    type: str = "max_rows"

    def check_state(self, action, fingerprint, tx):
        if not tx.has_room("rows", action.payload["rows"], 100):
            return self.violation("TOO_MANY_ROWS", "The limit is 100 rows.", 60)
        return None

    def record(self, action, fingerprint, tx, passed):
        if passed:
            tx.add("rows", action.payload["rows"])


def pay_and_read(url):
    guard = guard_with(PayOnce(tools=["pay"]), MaxRows(tools=["read"]), backend=url)
    paid = sum(guard.check_tool("clerk", "pay", {"invoice": number}).allowed for number in range(10))
    return paid, sum(guard.check_tool("clerk", "read", {"rows": 7}).allowed for _ in range(10))


def test_records_and_counters_are_exact_across_processes(shared_url):
    assert tuple(map(sum, zip(*race(4, pay_and_read, shared_url), strict=True))) == (10, 14)


def test_threads_that_want_one_record_take_turns(store_url):
    guard = guard_with(PayOnce(), backend=store_url)
    with ThreadPoolExecutor(24) as threads:
        decisions = list(threads.map(lambda n: guard.check_tool("clerk", "pay", {"n": n // 24}), range(240)))
    assert sum(decision.allowed for decision in decisions) == 10
    assert {code for decision in decisions for code in decision.reason_codes} == {"PAID_ALREADY"}


def test_a_denied_or_referred_call_is_not_recorded_as_passed():
    guard = guard_with(PayOnce(), {"type": "condition", "when": "agent == 'intern'", "action": "refer"})
    guard.freeze("thief")
    actions = [guard.check_tool(agent, "pay").action for agent in ("thief", "intern", "clerk", "clerk")]
    assert actions == ["DENY", "REFER", "ALLOW", "DENY"]


def test_its_records_expire(store_url):
    guard = guard_with(PayOnce(milliseconds=1), backend=store_url)
    guard.check_tool("clerk", "pay")
    time.sleep(0.02)
    sweep_all(guard.store)
    assert not list(guard.store.scan(PAID))


class Broken(StatefulPolicy):
    type: str = "broken"
    fault: str

    def check_state(self, action, fingerprint, tx):
        if self.fault == "check_state":
            raise LookupError(action.payload)
        return True if self.fault == "answer" else None

    def record(self, action, fingerprint, tx, passed):
        tx.put(PAID, "half", Paid(0))
        tx.add("half", 1)
        tx.put(PAID, "whole", object())


@pytest.mark.parametrize("fault", ["check_state", "answer", "record"])
@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
def test_one_that_raises_is_a_recorded_denial_and_leaves_nothing_behind(store_url, mode, fault, caplog):
    budget = {"type": "cost_limit", "max_per_day": 5}
    guard = guard_with(
        Broken(id="freeze", fault=fault), budget, mode=mode, backend=store_url, tool_costs={"pay": 1}
    )

    decision = guard.check_tool("clerk", "pay", {"q": "private words"})

    entry, state = guard.audit_trail[0], guard.get_budget_state("clerk")
    assert (entry.action, entry.reason_codes, entry.policy_ids) == ("DENY", ["ENGINE_ERROR"], ["freeze"])
    assert decision.allowed is (mode == "MONITOR") and (state.current_spend, state.held) == (
        decision.allowed,
        0,
    )
    assert not list(guard.store.scan(PAID)) and guard.store.backend.counters(["half"]) == [0]
    assert "private words" not in entry.reason + caplog.text and guard.verify_audit_trail().ok


SLIPS = {
    "get": lambda tx: tx.get(PAID, 7),
    "fetch": lambda tx: tx.fetch(PAID, None),
    "put": lambda tx: tx.put(PAID, 7, Paid(0)),
    "delete": lambda tx: tx.delete(PAID, 1.5),
    "expire": lambda tx: tx.expire(PAID, 7, 0),
    "due": lambda tx: tx.expire(PAID, "a", 0.5),
    "name": lambda tx: tx.add(7, 1),
    "float": lambda tx: tx.add("rows", 0.9),
    "bool": lambda tx: tx.add("rows", True),
    "huge": lambda tx: tx.add("rows", 10**30),
    "nan": lambda tx: tx.has_room("rows", float("nan"), 100),
    "bound": lambda tx: tx.has_room("rows", 1, 99.5),
}


class Slips(StatefulPolicy):
    type: str = "slips"

    def check_state(self, action, fingerprint, tx):
        SLIPS[action.payload["slip"]](tx)


@pytest.mark.parametrize("mode", ["ENFORCE", "MONITOR"])
def test_a_bad_key_or_number_fails_only_its_own_check(store_url, mode):
    guard = guard_with(Slips(tools=["pay"]), mode=mode, backend=store_url)

    allowed = {guard.check_tool("clerk", "pay", {"slip": slip}).allowed for slip in SLIPS}

    assert allowed == {mode == "MONITOR"}
    assert [entry.reason_codes for entry in guard.audit_trail] == [["ENGINE_ERROR"]] * len(SLIPS)
    assert guard.store.backend.counters(["rows"]) == [0] and not reminders(guard)
    assert guard.check_tool("clerk", "search").allowed


def test_a_counter_that_would_overflow_fails_only_its_own_check(store_url):
    guard = guard_with(MaxRows(), backend=store_url)
    codes = [guard.check_tool("clerk", "read", {"rows": rows}).reason_codes for rows in (-(2**62),) * 3]
    assert codes == [[], [], ["ENGINE_ERROR"]]


@pytest.mark.parametrize("damaged", [b'["paidinvoices",7]', b"{"])
def test_a_reminder_that_cannot_be_decoded_stops_nothing(store_url, damaged):
    guard = guard_with(backend=store_url)
    writes = {("reminders", timed_key(0, "paidinvoices/7")): damaged, (PAID.name, "7"): b'{"expires_at":0}'}
    guard.store.backend.commit(Batch("someone", 1, writes=writes))
    assert guard.check_tool("clerk", "pay").allowed
    assert not reminders(guard) and not list(guard.store.scan(PAID))


class NeedsRecord(StatefulPolicy):
    type: str = "needs_record"

    def check_state(self, action, fingerprint, tx):
        return self.violation("EARLY", "Not yet.", 10) if tx.get(PAID, "known").expires_at else None


@pytest.mark.parametrize(("stored", "codes"), [(b'{"expires_at":0}', []), (b"[]", ["ENGINE_ERROR"])])
def test_it_is_judged_on_what_the_store_holds_and_not_on_an_empty_cache(store_url, stored, codes):
    guard = guard_with(NeedsRecord(), backend=store_url)
    guard.store.backend.commit(Batch("someone", 1, writes={(PAID.name, "known"): stored}))
    assert guard.check_tool("clerk", "pay").reason_codes == codes


def test_a_record_that_cannot_expire_stops_nothing():
    guard, notes = guard_with(), Table("plainnotes", str)
    guard.store.transact(lambda tx: (tx.put(notes, "a", "text"), tx.expire(notes, "a", 0)))
    assert guard.check_tool("clerk", "pay").allowed and not reminders(guard)


@pytest.mark.parametrize(("name", "error"), [("paidinvoices", "is taken"), ("My table", "one word")])
def test_a_table_needs_a_name_of_its_own(name, error):
    with pytest.raises(ValueError, match=error):
        Table(name, int)


def test_no_table_of_ours_can_be_shared_even_with_the_same_type():
    ours = [name for name, table in TABLES.items() if not isinstance(table, Table)]
    assert {"pending", "resets"} <= set(ours)
    for name in ours:
        with pytest.raises(ValueError, match="taken by TealTiger"):
            Table(name, int)


def reminders(guard):
    """Apart from those that every guard has."""
    keys = [key for key, _ in guard.store.backend.scan("reminders")]
    return [key for key in keys if not key[14:].startswith("teal")]
