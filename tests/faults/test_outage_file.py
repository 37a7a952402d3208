"""What outlives a process that ends while its store is down, or before the store is emptied."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tealtiger import TealEngine, TealState
from tealtiger.actions import Action
from tealtiger.store.outage_file import OutageFile
from tests.faults.support import (
    MODES,
    Later,
    Tripwire,
    codes,
    exit_code_of,
    kill_self,
    lose_answer,
    money,
)
from tests.support.core import SSN, DrivenGuard, model_call, spend, usage_of
from tests.support.redis_server import RedisServer, needs_real_redis

URL = "sqlite:///store.db"


@pytest.fixture(autouse=True)
def state_dir(own_settings, monkeypatch, tmp_path):
    monkeypatch.setenv("TEALTIGER_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


def killed_after(work):
    assert exit_code_of(lambda: (work(), kill_self())) == -9


def spend_in_an_outage(open_guard, url, calls):
    guard = open_guard(store := Tripwire(url), "OBSERVE")
    store.down = True
    for _ in range(calls):
        spend(guard, 0.25)


@pytest.mark.parametrize("mode", MODES)
def test_the_next_process_writes_what_a_killed_one_left(open_guard, shared_url, mode):
    def work():
        guard = open_guard(store := Tripwire(shared_url), mode)
        call = guard.decide(model_call(guard, cap=5))
        store.down = True
        guard.settle(call, usage_of(3))
        guard.check_tool("coder", "search")

    killed_after(work)

    for guard in (open_guard(shared_url), open_guard(Later(shared_url))):
        assert [entry.action_kind for entry in guard.audit_trail] == [
            "model_call",
            "model_result",
            "tool_call",
        ]
        assert money(guard) == (3, 0) and guard.verify_audit_trail().ok


def test_a_process_that_was_running_already_writes_it_too(open_guard, shared_url):
    guard = open_guard(shared_url)
    killed_after(lambda: spend_in_an_outage(open_guard, shared_url, 2))

    guard.check_tool("coder", "search")

    assert len(guard.audit_trail) == 5 and money(guard) == (0.5, 0)


def test_many_processes_that_start_together_write_it_once(open_guard, shared_url):
    killed_after(lambda: spend_in_an_outage(open_guard, shared_url, 20))

    with ThreadPoolExecutor(6) as threads:
        guards = list(threads.map(open_guard, [shared_url] * 6))

    assert len(guards[0].audit_trail) == 40 and money(guards[0]) == (5, 0)


def test_a_crash_between_the_store_and_the_file_doubles_nothing(open_guard, shared_url, monkeypatch):
    killed_after(lambda: spend_in_an_outage(open_guard, shared_url, 4))

    def write_and_die():
        monkeypatch.setattr(OutageFile, "trim", lambda *_: kill_self())
        open_guard(shared_url)

    assert exit_code_of(write_and_die) == -9
    guard = open_guard(shared_url)
    assert len(guard.audit_trail) == 8 and money(guard) == (1, 0)


@pytest.mark.parametrize("applied", [True, False])
def test_a_later_process_finds_out_whether_an_unanswered_commit_applied(open_guard, shared_url, applied):
    def work():
        guard = open_guard(store := Tripwire(shared_url))
        call = guard.decide(model_call(guard, cap=5))

        def fail():
            store.down = True
            lose_answer()

        setattr(store, "after" if applied else "before", fail)
        guard.settle(call, usage_of(3))

    killed_after(work)

    guard = open_guard(shared_url)
    assert len(guard.audit_trail) == 2 and money(guard) == (3, 0)


def test_a_call_that_began_and_died_in_an_outage_is_charged_its_estimate(open_guard, shared_url):
    def work():
        guard = open_guard(store := Tripwire(shared_url), "MONITOR")
        store.down = True
        guard.decide(model_call(guard, cap=5))

    killed_after(work)
    open_guard(shared_url)

    assert money(open_guard(Later(shared_url))) == (5, 0)


def test_another_store_or_namespace_gets_none_of_it(open_guard):
    killed_after(lambda: spend_in_an_outage(open_guard, URL, 1))

    assert not open_guard("sqlite:///other.db").audit_trail
    assert not open_guard(URL, namespace="other").audit_trail
    assert len(open_guard(f"sqlite:///{os.getcwd()}/store.db?synchronous=normal").audit_trail) == 2


def test_a_result_still_taints_and_the_file_holds_none_of_its_text(state_dir):
    def guard_on(backend):
        trust = {"type": "require_trust", "tools": ["send"], "min_trust": "verified"}
        state = TealState(provenance={"tool_sources": {}})
        return DrivenGuard(TealEngine([trust], modules=[state]), backend=backend)

    def work():
        guard = guard_on(store := Tripwire(URL))
        call = guard.decide(Action("tool_call", guard.actor("coder"), "web_search", {"q": SSN}))
        store.down = True
        guard.decide(Action("tool_result", guard.actor("coder"), "web_search", f"Found {SSN}.", call=call))
        guard.check_tool("coder", f"tool_{SSN}", {SSN: SSN})

    killed_after(work)

    held = b"".join(path.read_bytes() for path in state_dir.iterdir())
    assert b"web_search" in held and SSN.encode() not in held
    with guard_on(URL) as guard:
        assert guard.check_tool("coder", "send").reason_codes == ["TRUST_TOO_LOW"]


@needs_real_redis
def test_a_changed_password_finds_the_same_file_which_holds_neither(open_guard, state_dir):
    with RedisServer() as server, server.client() as client:
        client.config_set("requirepass", "first-secret")
        killed_after(lambda: spend_in_an_outage(open_guard, server.url.replace("//", "//:first-secret@"), 1))
        client.config_set("requirepass", "second-secret")

        assert money(open_guard(server.url.replace("//", "//:second-secret@"))) == (0.25, 0)
    assert not any(b"-secret" in path.read_bytes() + bytes(path) for path in state_dir.iterdir())
    assert state_dir.stat().st_mode & 0o077 == 0


def test_a_file_that_cannot_be_written_is_reported_once_and_memory_serves(open_guard, caplog):
    Path("taken").touch()
    with caplog.at_level(logging.WARNING):
        guard = open_guard(store := Tripwire(URL), "OBSERVE", state_dir="taken")
        store.down = True
        spend(guard, 1), spend(guard, 2)
        store.down = False

        assert money(guard) == (3, 0)
    assert caplog.text.count("Set state_dir") == 1


def test_a_file_is_used_again_as_soon_as_it_can_be_written(open_guard):
    def work():
        Path("taken").touch()
        guard = open_guard(store := Tripwire(URL), "OBSERVE", state_dir="taken")
        store.down = True
        guard.check_tool("coder", "search")
        Path("taken").unlink()
        spend(guard, 2)

    killed_after(work)

    assert money(open_guard(URL, state_dir="taken")) == (2, 0)


@pytest.mark.parametrize("snapshot", [False, True], ids=["empty", "older"])
def test_a_new_process_restores_a_store_that_lost_data(open_guard, server, snapshot):
    def work():
        guard = open_guard(server.url)
        spend(guard, 1)
        server.client().save() if snapshot else None
        guard.freeze("stopped", "On purpose.")
        guard.set_budget("coder", 4)
        spend(guard, 2)

    assert exit_code_of(work) == 0
    server.restart()

    guard = open_guard(server.url)
    assert guard.check_tool("stopped", "search").reason_codes == ["AGENT_FROZEN"]
    assert guard.get_budget_state("coder").remaining_budget == 1
    assert codes(open_guard(server.url)).count("STORE_RESET") == 1


@pytest.mark.parametrize("agent", ["coder", "*"])
def test_a_freeze_is_in_the_file_at_once_and_so_is_its_end(open_guard, agent):
    def after_a_loss():
        for path in Path().glob("store.db*"):
            path.unlink()
        with open_guard(URL, "OBSERVE") as guard:
            return guard.is_frozen("coder")

    killed_after(lambda: open_guard(URL).freeze(agent))
    assert after_a_loss()
    killed_after(lambda: open_guard(URL).unfreeze(agent))
    assert not after_a_loss()


def test_a_process_that_starts_in_an_outage_knows_the_freezes(open_guard):
    open_guard(URL).freeze("coder")
    (store := Tripwire(URL)).down = True

    assert not open_guard(store, "OBSERVE").check_tool("coder", "search").allowed


def test_an_unfreeze_from_another_machine_is_not_undone(open_guard, shared_url):
    open_guard(shared_url).freeze("coder")
    open_guard(shared_url, state_dir="another machine").unfreeze("coder")

    guard = open_guard(shared_url)
    assert guard.check_tool("coder", "search").allowed and "STORE_RESET" not in codes(guard)
