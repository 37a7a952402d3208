"""An approval from its request to its end: statuses, lists, shares, labels and people who write."""

import time

import pytest

from tealtiger import ReferralError
from tealtiger.actions import Action, ToolFacts
from tealtiger.checks import referrals
from tealtiger.checks.agents import AGENTS
from tealtiger.policies.tools import ToolSpec
from tests.core.test_referrals import CAP, REVIEW, pay, run_resumed
from tests.support.core import SSN, entries_with, guard_with, model_call, stored_bytes

PAY = ToolSpec(
    "pay",
    schema={
        "properties": {"amount": {"type": "integer"}, "memo": {"type": "string"}},
        "required": ["amount"],
    },
)


def approved(guard, amount=500, **answer):
    referral_id = pay(guard, amount).decision_id
    guard.resolve_refer(referral_id, "ALLOW", by="ana", **answer)
    return referral_id


def next_turn(guard):
    return guard.decide(model_call(guard)).resumed


def person_writes(guard):
    guard.decide(Action("message", guard.actor("user"), payload="cancel that", from_person=True))


def days_pass(monkeypatch, days):
    monkeypatch.setattr("tealtiger_backends.memory.time_ns", lambda: time.time_ns() + days * 86_400 * 10**9)


@pytest.mark.parametrize(("outcome", "state"), [("executed", "ran"), ("failed", "failed")])
def test_a_status_follows_a_call_to_its_result(store_url, outcome, state):
    guard = guard_with(REVIEW, backend=store_url)
    referral_id = pay(guard, 900).decision_id
    assert guard.referral_status(referral_id).state == "pending"

    guard.resolve_refer(referral_id, "ALLOW", "ticket-1", by="ana", note="Half.", arguments={"amount": 450})
    assert guard.referral_status(referral_id).state == "approved"
    assert [receipt.tool_arguments for receipt in guard.approved_referrals()] == [{"amount": 450}]
    assert entries_with(guard, "REFER_RESOLVED")[0].metadata["by"] == "ana"

    call = run_resumed(guard, next_turn(guard).calls[0])
    guard.decide(Action("tool_result", guard.actor("coder"), "pay", "done", call=call, outcome=outcome))
    status = guard.referral_status(referral_id)
    assert (status.state, status.by, status.approval_id, status.note) == (state, "ana", "ticket-1", "Half.")
    assert status.edited and status.edited_arguments == ["amount"]
    assert status.issued_at <= status.resolved_at <= status.ended_at
    assert guard.approved_referrals() == []
    with pytest.raises(ReferralError, match=f"approved by 'ana' and {state}"):
        guard.resolve_refer(referral_id, "DENY", by="bo")
    with pytest.raises(ReferralError, match=state):
        guard.revoke_referral(referral_id, by="bo")


@pytest.mark.parametrize("obstacle", ["freeze", "policy"])
def test_an_approved_call_that_is_denied_ends_as_blocked(store_url, obstacle):
    guard = guard_with(REVIEW, CAP, backend=store_url)
    referral_id = approved(guard, arguments={"amount": 9999} if obstacle == "policy" else None)
    (call,) = next_turn(guard).calls
    if obstacle == "freeze":
        guard.freeze("coder")

    denied = run_resumed(guard, call)

    guard.unfreeze("coder")
    status = guard.referral_status(referral_id)
    assert (status.state, status.reason) == ("blocked", denied.reason)
    assert not run_resumed(guard, call).allowed


def test_a_made_up_call_id_ends_nobodys_approval():
    guard = guard_with(REVIEW, CAP)
    referral_id = approved(guard)
    (call,) = next_turn(guard).calls
    call.arguments["amount"] = 9999

    assert not run_resumed(guard, call).allowed
    assert guard.referral_status(referral_id).state == "approved"


def test_a_revoked_approval_never_runs_even_once_a_turn_has_picked_it_up(store_url):
    guard = guard_with(REVIEW, backend=store_url)
    referral_id = approved(guard)
    (call,) = next_turn(guard).calls

    guard.revoke_referral(referral_id, by="bo", note="Wrong account.")

    assert "revoked this. Wrong account." in next_turn(guard).notices[0]
    assert not run_resumed(guard, call).allowed and not pay(guard).allowed
    status = guard.referral_status(referral_id)
    assert (status.state, status.by, status.revoked_by) == ("revoked", "ana", "bo")
    assert entries_with(guard, "REFER_REVOKED")[0].metadata["by"] == "bo"
    assert guard.referral_counts() == {"pending": 0, "approved": 0}


def test_a_status_outlasts_its_referral_and_then_everything_expires(monkeypatch):
    guard = guard_with(REVIEW)
    unanswered, unused, rejected = pay(guard, 200).decision_id, approved(guard), pay(guard, 300).decision_id
    guard.resolve_refer(rejected, "DENY", by="bo")

    days_pass(monkeypatch, 30)
    states = [guard.referral_status(each).state for each in (unanswered, unused, rejected)]
    assert states == ["expired", "expired", "rejected"]

    days_pass(monkeypatch, 121)
    with pytest.raises(ReferralError, match="unknown"):
        guard.referral_status(unused)
    tables = (
        "referrals",
        "referred",
        "pending",
        "tealapproved",
        "tealstatuses",
        "tealinboxes",
        "tealwritings",
    )
    assert not any(map(guard.store.backend.scan, tables))


def test_lists_are_paged_and_filtered(store_url):
    guard, ids = guard_with(REVIEW, backend=store_url), []
    for index in range(25):
        with guard.scope(labels={"user": f"u-{index % 2}"}):
            ids.append(pay(guard, 200 + index).decision_id)
    for referral_id in ids[:3]:
        guard.resolve_refer(referral_id, "ALLOW", by="ana")

    def listed(listing, **options):
        return [receipt.decision_id for receipt in listing(**options)]

    assert listed(guard.pending_referrals, limit=21) == guard.pending_referral_ids(limit=21) == ids[3:24]
    assert listed(guard.pending_referrals, after=ids[23]) == ids[24:]
    assert listed(guard.pending_referrals, labels={"user": "u-1"}, agent="coder") == ids[3::2]
    assert listed(guard.approved_referrals, after=ids[0], limit=1) == ids[1:2]
    assert guard.referral_counts() == {"pending": 22, "approved": 3}
    with pytest.raises(ValueError, match="limit"):
        guard.pending_referrals(limit=0)


@pytest.mark.parametrize("is_approved", [False, True])
@pytest.mark.parametrize(
    ("greedy", "other"),
    [
        (lambda _: {"conversation": "a"}, {"conversation": "b"}),
        (lambda _: {"session": "a"}, {"session": "b"}),
        (lambda _: {"labels": {"user": "a"}}, {"labels": {"user": "b"}}),
        (lambda n: {"conversation": str(n), "labels": {"user": "a"}}, {"labels": {"user": "b"}}),
        (lambda _: {"conversation": "a", "labels": {"tenant": "t"}}, {"labels": {"tenant": "t"}}),
    ],
)
def test_one_user_cannot_crowd_out_another(store_url, monkeypatch, greedy, other, is_approved):
    monkeypatch.setattr(referrals, "MAX_OPEN", 4)
    monkeypatch.setattr(referrals, "MAX_OPEN_LABELLED", 2)
    guard = guard_with(REVIEW, backend=store_url)
    for index in range(5):
        with guard.scope(**greedy(index)):
            decision = pay(guard, 200 + index)
        if is_approved and decision.action == "REFER":
            guard.resolve_refer(decision.decision_id, "ALLOW", by="ana")
    assert decision.reason_codes == ["REFERRAL_LIMIT"]

    with guard.scope(**other):
        assert pay(guard).action == "REFER"


def test_an_answer_does_not_touch_its_agents_record():
    guard = guard_with(REVIEW)
    referral_id = pay(guard).decision_id
    before = guard.store.backend.get([(AGENTS.name, "coder")])
    guard.resolve_refer(referral_id, "ALLOW", by="ana")
    assert run_resumed(guard, next_turn(guard).calls[0]).allowed
    assert guard.store.backend.get([(AGENTS.name, "coder")]) == before


@pytest.mark.parametrize("labels", [{}, {"user": "b"}, {"user": "a", "tenant": "t"}])
def test_an_approval_covers_its_labels(store_url, labels):
    guard = guard_with(REVIEW, backend=store_url)
    with guard.scope(labels={"user": "a"}):
        approved(guard)
    with guard.scope(labels=labels):
        person_writes(guard)
        assert next_turn(guard) is None and not pay(guard).allowed
    with guard.scope(labels={"user": "a"}):
        (call,) = next_turn(guard).calls
    with guard.scope(labels=labels):
        assert not run_resumed(guard, call).allowed
    with guard.scope(labels={"user": "a"}):
        assert run_resumed(guard, call).allowed


def test_what_a_person_writes_in_one_process_holds_back_the_call_in_another(shared_url):
    guard, other = guard_with(REVIEW, backend=shared_url), guard_with(REVIEW, backend=shared_url)
    person_writes(other)
    referral_id = pay(guard).decision_id
    assert not guard.referral_status(referral_id).person_wrote
    person_writes(other)
    guard.resolve_refer(referral_id, "ALLOW", by="ana")

    resumed = next_turn(guard)

    assert resumed.calls == [] and '{"amount": 500}' in resumed.notices[0]
    assert guard.referral_status(referral_id).person_wrote and pay(guard).allowed


def test_a_notice_does_not_quote_what_a_policy_redacts():
    guard = guard_with(REVIEW, {"type": "pii_block", "action": "redact"})
    guard.resolve_refer(pay(guard, memo=SSN).decision_id, "ALLOW", by="ana")
    person_writes(guard)
    assert SSN not in next_turn(guard).notices[0]


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ({"ammount": 250}, "no argument 'ammount'. Did you mean 'amount'"),
        ({"amount": 250, "meno": "x"}, "Did you mean 'memo'"),
        ({"memo": "x"}, "'amount' is required"),
        ({"amount": "lots"}, "type integer"),
    ],
)
def test_another_process_refuses_an_edit_that_the_tool_cannot_take(shared_url, edit, error):
    guard, reviewer = guard_with(REVIEW, backend=shared_url), guard_with(backend=shared_url)
    guard.tools.declare("coder", [PAY])
    referral_id = pay(guard).decision_id

    with pytest.raises(ValueError, match=error):
        reviewer.resolve_refer(referral_id, "ALLOW", by="ana", arguments=edit)
    assert reviewer.referral_status(referral_id).state == "pending"


def test_nobody_is_asked_about_a_call_that_its_schema_rules_out():
    guard = guard_with(REVIEW)
    guard.tools.declare("coder", [PAY])
    assert pay(guard, memo=[]).reason_codes == ["TOOL_CALL_INVALID"] and guard.pending_referrals() == []


class Client:
    def __init__(self, user, requests=0):
        self.user, self.requests = user, requests


def test_injected_secrets_and_objects_are_covered_but_not_stored(shared_url, tmp_path):
    guard, key = guard_with(REVIEW, backend=shared_url), "sk-proj-" + "a1B2c3D4e5" * 6

    def call(**changes):
        given = {"login": {"name": "ana", "password": "hunter2"}, "llm": key, "client": Client("ana")}
        facts = ToolFacts(injected={"dependencies": given | changes})
        action = Action("tool_call", guard.actor("coder"), "pay", {"amount": 500}, tool_facts=lambda _: facts)
        return guard.decide(action)

    receipt = call().receipt
    assert receipt.injected["dependencies"] == {
        "login": {"name": "ana", "password": "[hidden]"},
        "llm": "[hidden]",
        "client": "<Client>",
    }
    assert not any(secret.encode() in stored_bytes(shared_url, tmp_path) for secret in ("hunter2", key))
    guard.resolve_refer(receipt.decision_id, "ALLOW", by="ana")
    assert not call(llm=key + "x").allowed and not call(client=Client("bo")).allowed
    assert call(client=Client("ana", requests=7)).allowed


def test_forgetting_a_label_removes_its_referrals_and_statuses(store_url):
    guard = guard_with(REVIEW, backend=store_url)
    with guard.scope(labels={"user": "a", "tenant": "t"}):
        ids = [pay(guard, 200).decision_id, approved(guard, 300), approved(guard)]
        assert pay(guard).allowed
    with guard.scope(labels={"user": "b", "tenant": "t"}):
        kept = pay(guard).decision_id

    assert guard.forget(labels={"user": "a"}) == 3

    for referral_id in ids:
        with pytest.raises(ReferralError, match="unknown"):
            guard.referral_status(referral_id)
    assert guard.pending_referral_ids() == [kept] and guard.approved_referrals() == []
    assert (
        guard.store.backend.scan("tealinboxes") == [] and len(guard.store.backend.scan("tealwritings")) == 1
    )
