"""Referrals as they are stored: opened by a decision, resolved by a person, and ended by use or expiry."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor, GovernanceAction, Kind
from tealtiger.audit.record import Row, event
from tealtiger.ledger.control import AGENTS, agent_state
from tealtiger.ledger.payload_text import fingerprint, from_text, to_text
from tealtiger.ledger.store import Transaction
from tealtiger.ledger.tables import Table

MAX_OPEN = 1000
OPEN_COUNT = "referrals"


class ReferralError(ValueError):
    """The referral is unknown, has expired, or was resolved already."""


@dataclass(frozen=True, slots=True)
class EscalationReceipt:
    """What a reviewer needs. `tool_arguments` is raw: for a message or a result it is `{"content": ...}`."""

    decision_id: str
    agent_id: str
    tool_name: str | None
    tool_arguments: dict[str, Any]
    conversation_id: str
    turn_id: int
    group_chat_id: str | None
    risk_score: int
    reason_codes: list[str]
    human_readable_summary: str
    policy_context: dict[str, Any]
    issued_at: int
    """Milliseconds since 1970, like `expires_at`."""
    expires_at: int
    action_kind: str
    session: str


class Referral(Struct, frozen=True):
    kind: Kind
    actor: Actor
    tool: str | None
    payload: str
    """Raw, as JSON. Emptied by a rejection, and erased with the referral."""
    fingerprint: str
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
        request, actor, payload = self.request, self.actor, from_text(self.payload)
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


def find(tx: Transaction, action_fingerprint: str) -> Referral | None:
    referral_id = tx.fetch(BY_FINGERPRINT, action_fingerprint)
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
    tx.add(OPEN_COUNT, 1, MAX_OPEN)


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


def approve(tx: Transaction, referral: Referral, arguments: dict[str, Any] | None, **answer: Any) -> Referral:
    approved = replace(referral, status="approved", **answer)
    if arguments is not None:
        if referral.kind != "tool_call":
            raise ReferralError(f"Only a tool call has arguments to edit, and this is a {referral.kind}.")
        text = to_text(arguments)
        edited = fingerprint(tx, referral.kind, referral.actor, referral.tool, text)
        approved = replace(approved, payload=text, fingerprint=edited, edited=text != referral.payload)
        _unindex(tx, referral)
        tx.put(BY_FINGERPRINT, edited, referral.request.decision_id)
    _announce(tx, approved)
    return approved


def reject(tx: Transaction, referral: Referral, **answer: Any) -> Referral:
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
