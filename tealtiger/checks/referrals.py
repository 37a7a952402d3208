"""Referrals as they are stored: opened by a decision, resolved by a person, and ended by use or expiry."""

import json
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, EscalationReceipt, GovernanceAction, Kind, Row, event
from tealtiger.checks.agents import AGENTS, agent_state
from tealtiger.payload import encode
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

MAX_OPEN = 1000
OPEN_COUNT = "referrals"


class ReferralError(ValueError):
    """The referral is unknown, has expired, or was resolved already."""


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


def identity_of(tx: Transaction, kind: str, actor: Actor, tool: str | None, text: str) -> str:
    """What makes two actions the same action, as far as an approval goes."""
    names = json.dumps([kind, actor.agent, actor.session, actor.conversation, tool])
    return tx.keyed_hash((names + text).encode())


def find(tx: Transaction, identity: str) -> Referral | None:
    referral_id = tx.fetch(BY_FINGERPRINT, identity)
    return live(tx, referral_id) if referral_id else None


def live(tx: Transaction, referral_id: str) -> Referral | None:
    referral = tx.fetch(REFERRALS, referral_id)
    return referral if referral is not None and referral.expires_at > tx.now else None


def open_referral(tx: Transaction, referral: Referral) -> None:
    referral_id = referral.request.decision_id
    tx.put(REFERRALS, referral_id, referral)
    tx.put(BY_FINGERPRINT, referral.fingerprint, referral_id)
    tx.put(PENDING, referral_id, referral.expires_at)
    tx.expire(REFERRALS, referral_id, referral.expires_at)
    tx.add(OPEN_COUNT, 1)


def pending(tx: Transaction, referral_id: str) -> Referral:
    referral = live(tx, referral_id)
    if referral is None:
        raise ReferralError(
            f"There is no referral {referral_id!r}: it is unknown, has expired or has been used."
        )
    if referral.status != "pending":
        raise ReferralError(
            f"Referral {referral_id!r} was already {referral.status} by {referral.approval_id!r}."
        )
    return referral


def resolve(
    referral_id: str, allowed: bool, arguments: dict[str, Any] | None, answer: dict[str, str], tx: Transaction
) -> None:
    """The `answer` holds an `approval_id` and a `note`. `arguments` replace those of an approved call."""
    referral = pending(tx, referral_id)
    if allowed:
        referral = _approve(tx, referral, arguments, **answer)
        row = referral.entry("REFER_RESOLVED", referral.note or "Approved.", outcome="approved")
    else:
        referral = _reject(tx, referral, **answer)
        row = referral.entry("REFER_DENIED", referral.note or "Rejected.", outcome="rejected")
        row.action = GovernanceAction.DENY
    row.approval_id = referral.approval_id
    if referral.edited:
        row.params_hash = tx.keyed_hash(encode(arguments))
        row.metadata = {"edited_arguments": True}
    tx.log(row)


def _approve(
    tx: Transaction, referral: Referral, arguments: dict[str, Any] | None, **answer: Any
) -> Referral:
    approved = replace(referral, status="approved", **answer)
    if arguments is not None:
        if referral.kind != "tool_call":
            raise ReferralError(f"Only a tool call has arguments to edit, and this is a {referral.kind}.")
        text = exact_text(arguments)
        edited = identity_of(tx, referral.kind, referral.actor, referral.tool, text)
        approved = replace(approved, payload=text, fingerprint=edited, edited=text != referral.payload)
        _unindex(tx, referral)
        tx.put(BY_FINGERPRINT, edited, referral.request.decision_id)
    _announce(tx, approved)
    return approved


def _reject(tx: Transaction, referral: Referral, **answer: Any) -> Referral:
    """A rejection stands until the referral's expiry, so that repeating the call asks nobody again."""
    rejected = replace(referral, status="rejected", payload="null", **answer)
    tx.add(OPEN_COUNT, -1)
    _announce(tx, rejected)
    return rejected


def _announce(tx: Transaction, referral: Referral) -> None:
    tx.put(REFERRALS, referral.request.decision_id, referral)
    tx.delete(PENDING, referral.request.decision_id)
    tx.erase = tx.replicate = True
    _put_in_inbox(tx, referral)


@storable("announce_again")
def announce_again(referral_id: str, tx: Transaction) -> None:
    """The turn that took a resolution was cancelled or met an outage, so the next one gets it."""
    referral = live(tx, referral_id)
    if referral is not None and referral.status != "pending":
        _put_in_inbox(tx, referral)


def _put_in_inbox(tx: Transaction, referral: Referral) -> None:
    referral_id, actor = referral.request.decision_id, referral.actor
    # The agent's record is checked by each of its decisions, so it learns of this at no cost.
    state = agent_state(tx, referral.recipient)
    inbox = {**state.inbox, referral_id: (actor.session, actor.conversation)}
    tx.put(AGENTS, referral.recipient, replace(state, inbox=inbox))


def mark_delivered(tx: Transaction, agent: str, referral_id: str) -> None:
    state = agent_state(tx, agent)
    if referral_id in state.inbox:
        inbox = {other: where for other, where in state.inbox.items() if other != referral_id}
        tx.put(AGENTS, agent, replace(state, inbox=inbox))


def close(tx: Transaction, referral: Referral) -> None:
    referral_id = referral.request.decision_id
    tx.delete(REFERRALS, referral_id)
    tx.delete(PENDING, referral_id)
    tx.cancel_expiry(REFERRALS, referral_id, referral.expires_at)
    _unindex(tx, referral)
    mark_delivered(tx, referral.recipient, referral_id)
    if referral.status != "rejected":
        tx.add(OPEN_COUNT, -1)
    tx.erase = tx.replicate = True


def _unindex(tx: Transaction, referral: Referral) -> None:
    if tx.fetch(BY_FINGERPRINT, referral.fingerprint) == referral.request.decision_id:
        tx.delete(BY_FINGERPRINT, referral.fingerprint)


def _end_unused(tx: Transaction, referral: Referral, reason: str) -> None:
    close(tx, referral)
    if referral.status != "rejected":
        tx.log(
            referral.entry(
                "REFER_EXPIRED", reason, action=GovernanceAction.DENY, outcome="blocked", source="approval"
            )
        )


def _on_expiry(tx: Transaction, _referral_id: str, referral: Referral) -> None:
    _end_unused(tx, referral, f"The referral expired while {referral.status}, and its action did not run.")


def _on_loss(tx: Transaction, referral_id: str, last_seen_ms: int) -> None:
    referral = live(tx, referral_id)
    if referral and referral.status == "approved" and referral.request.timestamp_ms <= last_seen_ms:
        _end_unused(
            tx, referral, "The store lost data, so this approval, which may have been used, was ended."
        )


REFERRALS = Table("referrals", Referral, cached=False, on_expiry=_on_expiry, on_loss=_on_loss)
BY_FINGERPRINT = Table("referred", str, cached=False)
PENDING = Table("pending", int, cached=False)
"""When each unanswered referral expires. It lists the queue without loading any payload."""
