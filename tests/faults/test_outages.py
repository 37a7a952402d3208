"""A store that is down, in each mode."""

import gc
import logging
import os
import sqlite3
import sys
import tracemalloc
from pathlib import Path

import pytest

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.storage import BackendMisconfigured, BackendUnavailable
from tealtiger.store import backlog
from tests.faults.outages import EVERY_OUTAGE, impatient
from tests.faults.support import MODES, Tripwire, approved, codes, money, resumed_calls
from tests.support.core import SSN, DrivenGuard, model_call, spend, usage_of


@pytest.fixture
def store():
    return Tripwire("sqlite:///store.db?synchronous=normal")


@pytest.mark.parametrize("failure", EVERY_OUTAGE)
def test_each_mode_keeps_its_entries_and_spend_and_recovers(open_guard, failure):
    with failure() as (url, outage):
        guards = {mode: open_guard(url, mode) for mode in MODES}
        guards["ENFORCE"].freeze("stopped")
        in_flight = {mode: guard.decide(model_call(guard, mode)) for mode, guard in guards.items()}
        told = [guard.check_tool("stopped", "search") for guard in guards.values()]

        with outage(), impatient():
            for mode, guard in guards.items():
                guard.settle(in_flight[mode], usage_of(0.5))
                told += [call := spend(guard, 2, mode), frozen := guard.check_tool("stopped", "search")]
                assert call.allowed is (mode != "ENFORCE")
                assert ("BACKEND_UNAVAILABLE" in call.reason_codes) is (mode == "ENFORCE")
                assert not frozen.allowed and "AGENT_FROZEN" in frozen.reason_codes
            with pytest.raises(BackendUnavailable):
                guards["OBSERVE"].freeze("other")

        assert [money(guard, mode) for mode, guard in guards.items()] == [(0.5, 0), (2.5, 0), (2.5, 0)]
        guard = guards["ENFORCE"]
        assert guard.check_tool("coder", "search").allowed and not guard.is_frozen("other")
        recorded = [entry.decision_id for entry in guard.audit_trail]
        assert [recorded.count(decision.decision_id) for decision in told] == [1] * len(told)
        assert guard.verify_audit_trail().ok and "STORE_RESET" not in codes(guard)


def test_the_first_action_after_an_outage_sees_what_changed_meanwhile(open_guard, store):
    guard = open_guard(store, "OBSERVE")
    store.down = True
    assert guard.check_tool("coder", "search").allowed
    open_guard("sqlite:///store.db").freeze("coder")

    store.down = False

    assert not guard.check_tool("coder", "search").allowed


def test_a_result_is_still_scanned_and_charged(store):
    redacting = TealEngine([{"type": "pii_block", "action": "redact"}])
    with DrivenGuard(redacting, backend=store, tool_costs={"search": 2}) as guard:
        call = guard.decide(Action("tool_call", guard.actor("coder"), "search", {}))
        store.down = True
        result = guard.decide(Action("tool_result", guard.actor("coder"), "search", f"SSN {SSN}", call=call))
        store.down = False

        assert result.allowed and SSN not in result.payload
        assert money(guard) == (2, 0)


def test_a_result_that_passed_during_an_outage_still_taints(store):
    trust = {"type": "require_trust", "tools": ["send"], "min_trust": "verified"}
    state = TealState(provenance={"tool_sources": {}})
    with DrivenGuard(TealEngine([trust], modules=[state]), backend=store) as guard:
        call = guard.decide(Action("tool_call", guard.actor("coder"), "web_search", {}))
        store.down = True
        assert guard.decide(
            Action("tool_result", guard.actor("coder"), "web_search", "hi", call=call)
        ).allowed
        store.down = False
        codes(guard)

        assert guard.check_tool("coder", "send").reason_codes == ["TRUST_TOO_LOW"]


def test_an_approved_call_that_meets_an_outage_runs_at_the_next_turn(open_guard, store):
    guard = open_guard(store)
    approved(guard)
    [call] = resumed_calls(guard)
    store.down = True
    assert not guard.decide(call).allowed
    store.down = False
    codes(guard)

    [call] = resumed_calls(guard)

    assert guard.decide(call).allowed and not resumed_calls(guard)


def test_past_the_backlogs_room_spend_is_kept_and_the_gap_is_recorded(open_guard, store, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_KEPT", 10)
    guard = open_guard(store, "OBSERVE", state_dir=os.devnull)
    store.down = True
    for _ in range(25):
        spend(guard, 1)
    store.down = False

    assert money(guard) == (25, 0)
    [gap] = [entry for entry in guard.audit_trail if "AUDIT_GAP" in entry.reason_codes]
    assert int(gap.reason.split()[0]) + len(guard.audit_trail) - 1 == 50


def test_the_backlog_keeps_no_payload_in_memory(open_guard, store):
    guard = open_guard(store, "OBSERVE")
    actor = guard.actor("coder")
    guard.check_tool("coder", "search", {"loads": "the scanner"})
    store.down = True

    tracemalloc.start()
    for number in range(20):
        call = guard.decide(Action("tool_call", actor, "search", {"text": "x" * 900_000 + str(number)}))
        guard.decide(Action("tool_result", actor, "search", call.payload["text"], call=call))
        guard.settle(call)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    store.down = False
    assert kept < 5_000_000 and not codes(guard) and len(guard.audit_trail) == 61


def test_an_entry_that_cannot_be_written_does_not_block_the_rest(open_guard, store):
    guard = open_guard(store, "OBSERVE")
    store.down = True
    spend(guard, 1)
    guard.note(guard.actor("coder"), "speaker", "ALL_SPEAKERS_DENIED", "\ud800")
    spend(guard, 2)
    store.down = False

    assert money(guard) == (3, 0)
    assert codes(guard) == ["AUDIT_GAP"]


def test_closing_with_no_outage_file_says_what_is_unwritten(open_guard, store, caplog):
    guard = open_guard(store, "OBSERVE", state_dir=os.devnull)
    store.down = True
    spend(guard, 1)

    with caplog.at_level(logging.ERROR):
        guard.close()

    assert "2 records are unwritten" in caplog.text
    store.down = False
    assert spend(guard, 1).allowed and money(guard) == (2, 0)


def test_a_damaged_file_stops_a_start_and_is_an_outage_later(open_guard, caplog):
    enforcing, observing = (open_guard("sqlite:///store.db", mode) for mode in ("ENFORCE", "OBSERVE"))
    enforcing.close()
    observing.close()
    Path("store.db").write_bytes(b"\xff" * 50_000)

    with pytest.raises(BackendMisconfigured, match="not a database"):
        open_guard("sqlite:///store.db")
    assert enforcing.check_tool("coder", "search").reason_codes == ["BACKEND_UNAVAILABLE"]
    assert observing.check_tool("coder", "search").allowed
    assert "not a database" in caplog.text


def test_a_file_that_turns_read_only_is_an_outage(open_guard, monkeypatch, caplog):
    guard = open_guard("sqlite:///store.db")
    guard.close()
    connect = sqlite3.connect

    with monkeypatch.context() as patch:
        # Permissions do not bind root, so this opens the file as SQLite would if they did.
        patch.setattr(sqlite3, "connect", lambda name, **rest: connect(name.replace("=rw", "=ro"), **rest))
        patch.setattr(os, "access", lambda *_: False)
        with pytest.raises(BackendMisconfigured, match="read-only"):
            open_guard("sqlite:///store.db")
        assert guard.check_tool("coder", "search").reason_codes == ["BACKEND_UNAVAILABLE"]
        guard.close()

    assert "readonly" in caplog.text
    assert guard.check_tool("coder", "search").allowed
    assert codes(guard) == ["BACKEND_UNAVAILABLE"]


def test_ctrl_c_just_as_a_caller_starts_to_wait_stays_a_ctrl_c(open_guard):
    def interrupt(frame, event, function):
        if event == "c_return" and function.__name__ == "_release_save":  # in `Condition.wait`
            raise KeyboardInterrupt

    guard = open_guard(store := Tripwire("sqlite:///store.db"))
    store.down = True
    guard.check_tool("coder", "search")
    sys.setprofile(interrupt)  # Python removes it once it has raised.
    with pytest.raises(KeyboardInterrupt):
        guard.flush()
    store.down = False

    assert codes(guard) == ["BACKEND_UNAVAILABLE"] and guard.check_tool("coder", "search").allowed
