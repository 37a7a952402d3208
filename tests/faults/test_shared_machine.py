"""A worker and an operator's command share one outage file, through outages, losses and `forget`."""

import os
from pathlib import Path

import pytest

from tealtiger import TealEngine
from tealtiger.checks.placeholders.records import HIDDEN
from tealtiger.checks.sequences import CALLS
from tealtiger.operations import freezing
from tealtiger.operations.controls import Controls
from tealtiger.pipeline import actions
from tealtiger.storage import open_backend
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.tables import REMINDERS
from tests.faults.support import REFER_PAY, Tripwire, codes
from tests.policies.conversation import Conversation
from tests.support.core import SSN, guard_with

URL = "sqlite:///store.db"
DAILY = {"type": "rate_limit", "id": "daily", "max_calls": 5, "per": "user", "period": "month"}
USER = {"user": "customer-17"}


class Losing(Tripwire):
    def lose_all(self):
        self.real.close()
        self.real = open_backend("sqlite:///emptied.db", os.environ["TEALTIGER_NAMESPACE"])


@pytest.fixture
def start(own_settings, monkeypatch):
    """A guard and its backend. Each call stands for another process on the machine."""
    monkeypatch.setenv("TEALTIGER_STATE_DIR", "state")
    guards = []

    def start(*policies, **options):
        guards.append(guard_with(*policies, backend=(store := Losing(URL)), **{"mode": "ENFORCE"} | options))
        return guards[-1], store

    yield start
    for guard in guards:
        guard.close()


def chat_of(guard):
    return Conversation(guard, labels=tuple(USER.items()))


def test_a_worker_restores_what_a_command_did_although_it_never_read_that(start):
    (worker, store), (command, _) = start(DAILY), start(DAILY)
    chat_of(worker).call("search")
    command.freeze("other")
    command.freeze(tool="refund")
    command.set_limit("daily", {"user": "another"}, 2)
    command.close()

    store.lose_all()

    assert chat_of(worker).call("refund").reason_codes == ["TOOL_FROZEN"]
    assert worker.is_frozen("other") and worker.limit_state("daily", {"user": "another"}).limit == 2


def test_a_restore_does_not_bring_back_a_user_whom_a_command_forgot(start):
    (worker, store), (command, _) = start(DAILY), start(DAILY)
    chat_of(worker).call("search")
    worker.set_limit("daily", USER, 2)
    Conversation(worker, labels=(("user", "another"),)).call("search")
    worker.store._recovery.seen.save()

    command.forget(labels=USER)
    assert not any(b"customer-17" in path.read_bytes() for path in Path("state").iterdir())
    store.lose_all()

    state = worker.limit_state("daily", USER)
    assert (state.used, state.limit) == (0, 5)
    assert worker.limit_state("daily", {"user": "another"}).used == 1


def test_what_a_forgotten_user_does_later_is_restored(start):
    worker, store = start(DAILY)
    chat_of(worker).call("search")
    worker.forget(labels=USER)
    chat_of(worker).call("search")

    store.lose_all()

    assert worker.limit_state("daily", USER).used == 1


def test_operators_know_the_limits_again_after_a_loss(start, monkeypatch):
    monkeypatch.setattr(actions, "_SWEEP_SECONDS", 0)
    worker, store = start(DAILY)
    chat_of(worker).call("search")

    store.lose_all()
    chat_of(worker).call("search")
    chat_of(worker).call("search")

    assert Controls(worker.store).limit_state("daily", USER).used == 3


def test_a_push_after_a_loss_can_be_rolled_back(start):
    worker, store = start()
    good = worker.push_policies(TealEngine([DAILY]))

    store.lose_all()

    assert worker.policy_history() == [good]
    worker.push_policies(TealEngine([REFER_PAY]))
    assert worker.rollback_policies().digest == good.digest


def test_an_outage_file_that_was_deleted_and_made_anew_loses_nothing(start):
    worker, store = start()

    def three_calls_in_an_outage():
        store.down = True
        for _ in range(3):
            worker.check_tool("coder", "search")
        store.down = False
        worker.flush()

    three_calls_in_an_outage()
    for path in Path("state").iterdir():
        path.unlink()
    three_calls_in_an_outage()

    assert len(worker.audit_trail) == 6


def test_a_file_that_cannot_be_trimmed_is_still_written_to_its_end(start, monkeypatch):
    monkeypatch.setattr(OutageFile, "trim", lambda *_: None)
    worker, store = start()
    for expected in (1, 2):
        store.down = True
        worker.check_tool("coder", "search")
        store.down = False
        worker.flush()
        assert len(worker.audit_trail) == expected


def test_a_damaged_item_in_the_file_is_one_gap_and_stops_no_guard(start):
    worker, _ = start()
    worker.store._file.append([b'["queue", 1, [["lo'])

    newcomer, _ = start()

    assert newcomer.check_tool("coder", "search").allowed and codes(newcomer) == ["AUDIT_GAP"]


def test_a_person_who_writes_in_an_outage_has_written(start):
    worker, store = start(REFER_PAY)
    referral = chat_of(worker).call("pay").decision_id
    store.down = True
    chat_of(worker).user("Cancel that.")
    store.down = False
    worker.flush()

    assert worker.referral_status(referral).person_wrote


def test_a_history_that_is_read_in_an_outage_still_closes_a_tool(start):
    worker, store = start({"type": "sequence", "tool": "post", "not_after": ["read_payroll"]})
    store.down = True
    assert chat_of(worker).recall("read_payroll").allowed
    store.down = False
    worker.flush()

    assert chat_of(worker).call("post").reason_codes == ["SEQUENCE_FORBIDDEN"]


def test_values_that_are_hidden_while_their_user_is_being_forgotten_still_expire(start):
    hide = {"type": "pii_block", "categories": ["ssn"], "action": "tokenize"}
    (worker, _), (command, store) = start(hide), start()
    chat_of(worker).user(f"SSN {SSN}")
    store.after = lambda: chat_of(worker).user(f"SSN {SSN}")

    command.forget(labels=USER)

    [(key, _)] = worker.store.scan(HIDDEN)
    assert key in [due.key for _, due in worker.store.scan(REMINDERS)]


def test_forgetting_one_user_of_a_conversation_opens_no_tool_for_another(start):
    private = {"type": "sequence", "tool": "post", "not_after": ["read_payroll"], "requires": ["check"]}
    worker, _ = start(private)
    other = Conversation(worker, labels=(("user", "another"),))
    other.run("read_payroll")
    other.run("check")
    chat_of(worker).run("check")
    chat_of(worker).call("check")

    worker.forget(labels=USER)

    assert other.call("post").reason_codes == ["SEQUENCE_FORBIDDEN"]
    assert b"customer-17" not in worker.store.backend.scan(CALLS.name, "", 1)[0][1].value


def test_a_command_says_when_a_frozen_label_only_looks_like_a_conversation(start):
    (worker, _), (command, _) = start(), start()

    outcome = freezing.freeze(command, freezing.Subject(labels={"conversation": "chat"}), "", "ana")

    assert chat_of(worker).call("search").allowed
    assert "does not freeze the conversation" in outcome.warnings[0]
    assert not freezing.freeze(command, freezing.Subject(labels=USER), "", "ana").warnings
