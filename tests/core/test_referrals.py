import threading
import time

import pytest

from tealtiger import ReferralError
from tealtiger.actions import Action
from tealtiger.checks import referrals
from tealtiger.storage import BackendUnavailable
from tests.faults.support import Clock, let_pass
from tests.support.core import SSN, entries_with, guard_with, model_call, race, spend, stored_bytes

REVIEW = {
    "type": "condition",
    "id": "large",
    "tools": ["pay"],
    "when": "args.amount > 100",
    "action": "refer",
}
CAP = {"type": "condition", "tools": ["pay"], "when": "args.amount > 9000"}


def pay(guard, amount=500, agent="coder", **more):
    return guard.check_tool(agent, "pay", {"amount": amount, **more})


def run_resumed(guard, call):
    return guard.decide(
        Action("tool_call", guard.actor("coder"), call.tool, call.arguments, call_id=call.call_id)
    )


def test_a_receipt_has_what_a_reviewer_needs_and_a_repeat_opens_no_other(store_url):
    guard = guard_with(REVIEW, backend=store_url)
    with guard.scope(conversation="ticket-1"):
        first, again = pay(guard), pay(guard)

    (receipt,) = guard.pending_referrals()
    assert not first.allowed and first.action == "REFER" and "PENDING" in first.denial
    assert receipt.decision_id == first.decision_id == again.decision_id
    assert (receipt.agent_id, receipt.tool_name, receipt.tool_arguments) == ("coder", "pay", {"amount": 500})
    assert receipt.conversation_id == "ticket-1"
    assert receipt.policy_context == {"policy_ids": ["large"], "policy_digest": guard.engine.digest}
    assert receipt.expires_at - receipt.issued_at == 86_400_000


def test_an_approval_covers_one_agent_one_set_of_arguments_once(store_url):
    guard = guard_with(REVIEW, backend=store_url)
    referred = pay(guard, memo=None)

    guard.resolve_refer(referred.decision_id, resolution="ALLOW", approval_id="reviewer-1", note="fine")

    others = [pay(guard, 501, memo=None), pay(guard, agent="other", memo=None), pay(guard, memo=float("nan"))]
    assert not any(decision.allowed for decision in others)
    assert [pay(guard, memo=None).allowed for _ in range(2)] == [True, False]
    story = [entry for entry in guard.audit_trail if entry.correlation_id == referred.decision_id]
    assert [(e.teec.execution_outcome, e.teec.approval_id) for e in story] == [
        ("pending", None),
        ("approved", "reviewer-1"),
        ("allowed", "reviewer-1"),
    ]
    assert all("large" in entry.policy_ids for entry in story)


def test_the_first_resolution_wins_and_a_rejection_stands(store_url):
    guard = guard_with(REVIEW, backend=store_url)
    referral_id = pay(guard).decision_id
    guard.resolve_refer(referral_id, "DENY", "reviewer-1", note="Ask finance.")

    with pytest.raises(ReferralError, match="already rejected by 'reviewer-1'"):
        guard.resolve_refer(referral_id, "ALLOW", "reviewer-2")

    (notice,) = guard.decide(model_call(guard)).resumed.notices
    assert "Ask finance." in notice and "REFER_DENIED" in notice
    assert pay(guard).reason_codes == ["REFER_DENIED"]
    assert guard.pending_referrals() == []


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"decision_id": "nope"}, "unknown"),
        ({"resolution": "maybe"}, "'ALLOW' or 'DENY'"),
        ({"approval_id": ""}, "approval_id"),
        ({"resolution": "DENY", "arguments": {}}, "Edited arguments"),
    ],
)
def test_a_bad_resolution_changes_nothing(answer, error):
    guard = guard_with(REVIEW)
    good = {"decision_id": pay(guard).decision_id, "resolution": "ALLOW", "approval_id": "reviewer-1"}

    with pytest.raises(ValueError, match=error):
        guard.resolve_refer(**(good | answer))
    assert len(guard.pending_referrals()) == 1


def test_an_approved_call_resumes_in_its_own_conversation_with_the_edits(store_url):
    guard = guard_with(REVIEW, backend=store_url)
    with guard.scope(conversation="ticket-1"):
        guard.resolve_refer(pay(guard).decision_id, "ALLOW", "reviewer-1", arguments={"amount": 50})
    assert guard.decide(model_call(guard)).resumed is None

    with guard.scope(conversation="ticket-1"):
        (call,) = guard.decide(model_call(guard)).resumed.calls
        assert guard.decide(model_call(guard)).resumed is None
        assert call.arguments == {"amount": 50}
        assert [run_resumed(guard, call).allowed for _ in range(2)] == [True, False]
        assert not pay(guard).allowed


@pytest.mark.parametrize("obstacle", ["AGENT_FROZEN", "BUDGET_EXCEEDED", "edit", "tampering", "expiry"])
def test_an_approval_is_checked_again_before_it_runs(obstacle):
    guard = guard_with(REVIEW, CAP, backend=Clock("memory://"), referral_seconds=60)
    edit = {"amount": 9999} if obstacle == "edit" else None
    guard.resolve_refer(pay(guard).decision_id, "ALLOW", "reviewer-1", arguments=edit)
    (call,) = guard.decide(model_call(guard)).resumed.calls
    {
        "AGENT_FROZEN": lambda: guard.freeze("coder"),
        "BUDGET_EXCEEDED": lambda: guard.set_budget("coder", 0),
        "tampering": lambda: call.arguments.update(amount=7),
        "expiry": lambda: let_pass(61, guard),
        "edit": lambda: None,
    }[obstacle]()

    assert run_resumed(guard, call).action == "DENY"


def test_nobody_is_asked_about_a_call_that_would_be_denied(store_url):
    guard = guard_with(REVIEW, CAP, backend=store_url)
    guard.set_budget("broke", 0)

    assert pay(guard, 9999).action == pay(guard, agent="broke").action == "DENY"
    assert guard.pending_referrals() == []


def test_monitor_opens_no_referral():
    guard = guard_with(REVIEW, mode="MONITOR")

    assert pay(guard).allowed
    assert guard.audit_trail[0].action == "REFER" and guard.pending_referrals() == []


@pytest.mark.parametrize("ending", ["used", "rejected", "expired", "edited"])
def test_raw_arguments_leave_the_store_with_their_referral(shared_url, tmp_path, ending):
    guard = guard_with(REVIEW, backend=Clock(shared_url), referral_seconds=60)
    referral_id = pay(guard, memo=SSN).decision_id
    assert SSN.encode() in stored_bytes(shared_url, tmp_path)

    if ending == "expired":
        let_pass(61, guard)
        with pytest.raises(ReferralError, match="expired"):
            guard.resolve_refer(referral_id, "ALLOW", "reviewer-1")
        assert len(entries_with(guard, "REFER_EXPIRED")) == 1
    elif ending == "rejected":
        guard.resolve_refer(referral_id, "DENY", "reviewer-1", note=f"{SSN} is not ours")
    elif ending == "edited":
        guard.resolve_refer(referral_id, "ALLOW", "reviewer-1", arguments={"amount": 500})
    else:
        guard.resolve_refer(referral_id, "ALLOW", "reviewer-1")
        assert pay(guard, memo=SSN).allowed

    assert SSN.encode() not in stored_bytes(shared_url, tmp_path)


def test_open_referrals_are_limited(monkeypatch):
    monkeypatch.setattr(referrals, "MAX_OPEN", 3)
    guard = guard_with(REVIEW)
    decisions = [pay(guard, 200 + index) for index in range(4)]
    assert [decision.action for decision in decisions] == ["REFER"] * 3 + ["DENY"]
    assert decisions[-1].reason_codes == ["REFERRAL_LIMIT"]

    guard.resolve_refer(decisions[0].decision_id, "DENY", "reviewer-1")

    assert pay(guard, 999).action == "REFER"


@pytest.mark.parametrize(
    ("answer", "action", "payload"),
    [
        (lambda g, id: g.resolve_refer(id, "ALLOW", "r"), "ALLOW", {"amount": 500}),
        (lambda g, id: g.resolve_refer(id, "ALLOW", "r", arguments={"amount": 5}), "ALLOW", {"amount": 5}),
        (lambda g, id: g.resolve_refer(id, "ALLOW", "r", arguments={"amount": 9999}), "DENY", None),
        (lambda g, id: g.resolve_refer(id, "DENY", "r"), "DENY", None),
        (lambda g, id: g.freeze("coder"), "DENY", None),
    ],
)
def test_a_call_can_wait_in_place(store_url, answer, action, payload):
    guard = guard_with(REVIEW, CAP, backend=store_url, referral_wait_seconds=30)
    guard.on_referral(lambda receipt: threading.Timer(0.02, answer, (guard, receipt.decision_id)).start())

    decision = pay(guard)

    assert (decision.action, decision.payload) == (action, payload)
    assert decision.modified is (payload == {"amount": 5})


@pytest.mark.parametrize("mode", ["MONITOR", "OBSERVE"])
@pytest.mark.parametrize("is_approved", [False, True])
def test_a_waiting_call_that_a_new_mode_lets_run_ends_its_referral(store_url, mode, is_approved):
    guard = guard_with(REVIEW, backend=store_url, referral_wait_seconds=30)

    @guard.on_referral
    def loosen(receipt):
        guard.mode = mode
        if is_approved:
            guard.resolve_refer(receipt.decision_id, "ALLOW", "r")

    assert pay(guard).allowed

    guard.mode, referral_id = "ENFORCE", guard.audit_trail[0].decision_id
    assert guard.pending_referrals() == [] and guard.decide(model_call(guard)).resumed is None
    with pytest.raises(ReferralError, match="ran"):
        guard.resolve_refer(referral_id, "ALLOW", "r")


def test_a_waiting_call_that_runs_during_an_outage_ends_its_referral_afterwards(shared_url, monkeypatch):
    guard = guard_with(REVIEW, backend=shared_url, referral_wait_seconds=30)

    def fail(*_):
        raise BackendUnavailable("down")

    with monkeypatch.context() as outage:

        @guard.on_referral
        def loosen(receipt):
            guard.mode = "MONITOR"
            outage.setattr(guard.store.backend, "get", fail)
            outage.setattr(guard.store.backend, "commit", fail)

        assert pay(guard).allowed

    deadline = time.monotonic() + 10
    while guard.store.backlog.waiting and time.monotonic() < deadline:
        time.sleep(0.02)
    assert guard.pending_referrals() == []


def test_a_wait_that_times_out_leaves_the_call_pending():
    guard = guard_with(REVIEW, referral_wait_seconds=0.15)

    decision = pay(guard)

    assert [receipt.decision_id for receipt in guard.pending_referrals()] == [decision.decision_id]
    assert len(guard.audit_trail) == 1


def test_a_referred_overrun_lets_one_model_call_pass():
    guard = guard_with({"type": "cost_limit", "max_per_session": 1, "action": "refer"})
    guard.resolve_refer(spend(guard, 2).decision_id, "ALLOW", "reviewer-1")

    assert [spend(guard, 2).action for _ in range(2)] == ["ALLOW", "REFER"]


def test_an_approved_message_reaches_its_recipient_once():
    guard = guard_with({"type": "pii_block", "categories": ["ssn"], "action": "refer"})
    referred = guard.decide(
        Action("message", guard.actor("user"), payload=f"Mine is {SSN}", recipient="coder")
    )
    guard.resolve_refer(referred.decision_id, "ALLOW", "reviewer-1")

    (notice,) = guard.decide(model_call(guard)).resumed.notices

    assert f"Mine is {SSN}" in notice
    assert guard.decide(model_call(guard)).resumed is None


def take_a_turn(url):
    guard = guard_with(REVIEW, backend=url)
    resumed = guard.decide(model_call(guard)).resumed
    return [run_resumed(guard, call).allowed for call in (resumed.calls if resumed else [])]


def repeat_the_call(url):
    return [pay(guard_with(REVIEW, backend=url)).allowed]


@pytest.mark.parametrize("work", [take_a_turn, repeat_the_call])
def test_one_of_eight_racing_processes_gets_the_approval(shared_url, work):
    guard = guard_with(REVIEW, backend=shared_url)
    guard.resolve_refer(pay(guard).decision_id, "ALLOW", "reviewer-1")

    assert sum(sum(runs) for runs in race(8, work, shared_url)) == 1
