"""Referrals as they are stored: opened by a decision, and ended by use or expiry."""

import json
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Actor,
    EscalationReceipt,
    GovernanceAction,
    Kind,
    Labels,
    Row,
    event,
    has_labels,
)
from tealtiger.checks import inboxes, statuses
from tealtiger.checks.placeholders.edits import AsWritten
from tealtiger.checks.statuses import STATUSES, ReferralStatus, State
from tealtiger.payload import encode
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import storable

MAX_OPEN = 1000
"""For one agent in a conversation without labels, and for one set of labels in all its conversations."""
MAX_OPEN_LABELLED = 100
"""For one agent in a conversation with labels. Those may be shared, as a tenant's are."""
FORMAT_1_COUNT = "referrals"
"""Counts the open referrals of format 1, which `APPROVED` may not list."""


class ReferralError(ValueError):
    """The referral is unknown, or not in a state that allows this. The message says how it stands."""


class Referral(Struct, frozen=True):
    kind: Kind
    actor: Actor
    tool: str | None
    payload: str
    """Raw, as JSON. Emptied by a rejection, and erased with the referral."""
    fingerprint: str
    """From `identity_of`."""
    recipient: str
    """The agent whose next turn takes up the resolution."""
    request: Row
    """The entry that opened the referral."""
    expires_at: int
    status: Literal["pending", "approved", "rejected"] = "pending"
    approval_id: str | None = None
    note: str = ""
    edited: bool = False
    counters: tuple[str, ...] = (FORMAT_1_COUNT,)
    """Those that count it until it is rejected or ends."""
    writings: dict[str, int] = {}
    """From `inboxes.watch`."""
    schema: str = "{}"
    """The tool's, as JSON, by which any process can check an edit."""
    injected: str = "{}"
    injected_exact: dict[str, list[str]] = {}
    injected_digest: str = ""
    """As in `Injected`. The first is raw JSON like `payload`, and the digest is keyed."""
    is_redacted: bool = False
    """A policy redacts something in the payload, so no notice may quote it."""
    executor: str | None = None
    works_for: tuple[str, ...] = ()
    bound_by: tuple[str, ...] = ()
    by: str | None = None
    resolved_at: int | None = None
    edited_arguments: tuple[str, ...] = ()
    revoked_by: str | None = None
    revoked_at: int | None = None
    """A revoked referral stands as a rejected one does."""
    claimed_until: int = 0
    """Until then, a `resume` is about to run it."""
    as_written: AsWritten | None = None
    edited_numbers: dict[str, list[int | float]] = {}

    @property
    def id(self) -> str:
        return self.request.decision_id

    @property
    def for_model(self) -> str:
        """The payload as a conversation may hold it."""
        return self.payload if self.as_written is None else exact_text(self.as_written.arguments)

    def action(self, payload: Any) -> Action:
        """With the other agents whose freezes and limits bind it, which a later turn does not know."""
        return Action(
            self.kind,
            self.actor,
            self.tool,
            payload,
            executor=self.executor,
            works_for=self.works_for,
            bound_by=self.bound_by,
        )

    def receipt(self) -> EscalationReceipt:
        request, actor, payload = self.request, self.actor, json.loads(self.payload)
        what = (
            f"call {request.tool}"
            if self.kind == "tool_call"
            else f"go on with a {self.kind.replace('_', ' ')}"
        )
        return EscalationReceipt(
            decision_id=request.decision_id,
            agent_id=actor.agent,
            tool_name=self.tool,
            tool_arguments=payload
            if self.kind == "tool_call"
            else {}
            if payload is None
            else {"content": payload},
            conversation_id=actor.conversation,
            turn_id=actor.turn,
            group_chat_id=actor.group_chat,
            risk_score=request.risk,
            reason_codes=list(request.codes),
            human_readable_summary=f"{actor.agent} asks to {what}. {request.reason}",
            policy_context={"policy_ids": list(request.policy_ids), "policy_digest": request.policy_digest},
            issued_at=request.timestamp_ms,
            expires_at=self.expires_at,
            action_kind=self.kind,
            session=actor.session,
            labels=dict(actor.labels),
            injected=json.loads(self.injected),
        )

    def summary(self, tx: Transaction, ending: State | None = None, reason: str = "") -> ReferralStatus:
        """Its status as it stands, or as it now ends."""
        ended_at = None if ending is None else tx.now
        if self.status == "rejected":
            ending, reason = "revoked" if self.revoked_by else "rejected", ""
            ended_at = self.revoked_at or self.resolved_at
        return ReferralStatus(
            decision_id=self.id,
            state=ending or self.status,
            reason=reason,
            agent_id=self.actor.agent,
            tool_name=self.request.tool,
            action_kind=self.kind,
            session=self.actor.session,
            conversation_id=self.actor.conversation,
            labels=dict(self.actor.labels),
            issued_at=self.request.timestamp_ms,
            expires_at=self.expires_at,
            by=self.by or self.approval_id,
            approval_id=self.approval_id,
            note=self.note,
            resolved_at=self.resolved_at,
            edited=self.edited,
            edited_arguments=list(self.edited_arguments),
            person_wrote=inboxes.has_written_since(tx, self.writings),
            revoked_by=self.revoked_by,
            ended_at=ended_at,
            edited_numbers=self.edited_numbers,
        )

    def entry(self, code: str, reason: str, **fields: Any) -> Row:
        """An entry about this referral, tied to the one that opened it."""
        request = self.request
        about = {
            "tool": request.tool,
            "policy_ids": request.policy_ids,
            "policy_digest": request.policy_digest,
        }
        fields = {"params_hash": request.params_hash, **about, **fields}
        return event("referral", self.actor, code, reason, correlation_id=request.decision_id, **fields)


def exact_text(payload: Any) -> str:
    """Unlike `encode`, this tells NaN from null: an approval covers exactly one set of arguments."""
    try:
        return json.dumps(payload, sort_keys=True)
    except TypeError:
        return json.dumps(json.loads(encode(payload)), sort_keys=True)


def identity_of(tx: Transaction, kind: str, actor: Actor, tool: str | None, text: str, injected: str) -> str:
    """What makes two actions the same action, as far as an approval goes."""
    names: list[object] = [kind, actor.agent, actor.session, actor.conversation, tool]
    names += [actor.labels, injected] if actor.labels or injected else []
    return tx.keyed_hash((json.dumps(names) + text).encode())


def find(tx: Transaction, identity: str) -> Referral | None:
    referral_id = tx.fetch(BY_FINGERPRINT, identity)
    return live(tx, referral_id) if referral_id else None


def live(tx: Transaction, referral_id: str) -> Referral | None:
    referral = tx.fetch(REFERRALS, referral_id)
    return referral if referral is not None and referral.expires_at > tx.now else None


def status_of(referral_id: str, tx: Transaction) -> ReferralStatus:
    if (referral := tx.fetch(REFERRALS, referral_id)) is not None:
        return referral.summary(tx, None if referral.expires_at > tx.now else "expired")
    if (ended := tx.fetch(STATUSES, referral_id)) is not None:
        return ended.status
    raise ReferralError(
        f"There is no referral {referral_id!r}: it is unknown, or ended over {statuses.KEPT_DAYS} days ago."
    )


def in_state(tx: Transaction, referral_id: str, *states: str) -> Referral:
    referral = live(tx, referral_id)
    if referral is None or referral.status not in states:
        raise ReferralError(str(status_of(referral_id, tx)))
    return referral


def shares_of(actor: Actor) -> dict[str, tuple[int, str]]:
    """The counters of open referrals, each with its limit and whose it is. Strangers share none."""
    own = f"referrals:{inboxes.conversation_key(actor, actor.agent)}"
    if not actor.labels:
        return {own: (MAX_OPEN, "in this conversation")}
    labels = f"referrals:{inboxes.key_of(actor.labels)}"
    return {own: (MAX_OPEN_LABELLED, "in this conversation"), labels: (MAX_OPEN, "under these labels")}


def open_referral(tx: Transaction, referral: Referral) -> None:
    tx.put(REFERRALS, referral.id, referral)
    tx.put(BY_FINGERPRINT, referral.fingerprint, referral.id)
    tx.put(PENDING, referral.id, referral.expires_at)
    tx.expire(REFERRALS, referral.id, referral.expires_at)
    count(tx, referral, 1)


def tell(tx: Transaction, referral: Referral, notice: str = "") -> None:
    """Leave a notice, or else the referral's answer, for the next turn in its conversation."""
    inboxes.post(tx, referral.actor, referral.recipient, referral.id, notice, referral.expires_at)


@storable("announce_again")
def announce_again(referral_id: str, tx: Transaction) -> None:
    """The turn that took a resolution was cancelled or met an outage, so the next one gets it."""
    referral = live(tx, referral_id)
    if referral is not None and referral.status != "pending":
        tx.put(REFERRALS, referral_id, replace(referral, claimed_until=0))
        tell(tx, referral)


def close(tx: Transaction, referral: Referral, ending: State, reason: str) -> None:
    statuses.keep(tx, referral.summary(tx, ending, reason), referral.actor, referral.recipient)
    erase(tx, referral)


def erase(tx: Transaction, referral: Referral) -> None:
    for table in (REFERRALS, PENDING, APPROVED):
        tx.delete(table, referral.id)
    tx.cancel_expiry(REFERRALS, referral.id, referral.expires_at)
    unindex(tx, referral)
    inboxes.withdraw(tx, referral.actor, referral.recipient, referral.id)
    if referral.status != "rejected":
        count(tx, referral, -1)
    tx.erase = tx.replicate = True


def count(tx: Transaction, referral: Referral, change: int) -> None:
    for counter in referral.counters:
        tx.add(counter, change)


def unindex(tx: Transaction, referral: Referral) -> None:
    if tx.fetch(BY_FINGERPRINT, referral.fingerprint) == referral.id:
        tx.delete(BY_FINGERPRINT, referral.fingerprint)


def end_unused(tx: Transaction, referral: Referral, ending: State, code: str, reason: str) -> None:
    close(tx, referral, ending, reason)
    if referral.status != "rejected":
        tx.log(
            referral.entry(code, reason, action=GovernanceAction.DENY, outcome="blocked", source="approval")
        )


def _on_expiry(tx: Transaction, _referral_id: str, referral: Referral) -> None:
    reason = f"The referral expired while {referral.status}, and its action did not run."
    end_unused(tx, referral, "expired", "REFER_EXPIRED", reason)


def _on_loss(tx: Transaction, referral_id: str, last_seen_ms: int) -> None:
    referral = live(tx, referral_id)
    if referral and referral.status == "approved" and referral.request.timestamp_ms <= last_seen_ms:
        reason = "The store lost data, so this approval, which may have been used, was ended."
        end_unused(tx, referral, "expired", "REFER_EXPIRED", reason)


def _on_forget(referral_id: str, referral: Referral, labels: Labels) -> Step | None:
    def step(tx: Transaction) -> None:
        if (stored := tx.fetch(REFERRALS, referral_id)) is not None:
            erase(tx, stored)
        statuses.forget(referral_id, referral.actor, referral.recipient, tx)  # It may have just ended.
        tx.replicate = True

    return step if has_labels(referral.actor.labels, labels) else None


REFERRALS = Table(
    "referrals", Referral, cached=False, on_expiry=_on_expiry, on_loss=_on_loss, on_forget=_on_forget
)
BY_FINGERPRINT = Table("referred", str, cached=False)
PENDING = Table("pending", int, cached=False)
APPROVED = Table("tealapproved", int, cached=False)
"""When each unanswered referral, and each unused approval, expires. They list them without any payload."""
