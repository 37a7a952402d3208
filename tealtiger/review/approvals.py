"""Where referrals meet decisions: opening one, using its approval, and resuming an agent's turn."""

import uuid

from tealtiger.actions import Action, Actor, ApprovedCall, Decision, Violation
from tealtiger.ledger.control import AgentState
from tealtiger.ledger.payload_text import fingerprint, from_text, to_text
from tealtiger.ledger.store import Store, Transaction
from tealtiger.review import referrals
from tealtiger.review.referrals import REFERRALS, Referral

CALL_PREFIX = "okay_"
"""Starts the id of a resumed tool call. With the referral's id it fits OpenAI's 40 characters."""


def call_id_for(referral_id: str) -> str:
    return CALL_PREFIX + referral_id.replace("-", "")


def approved_call(referral: Referral) -> ApprovedCall:
    return ApprovedCall(
        call_id_for(referral.request.decision_id), referral.tool or "", from_text(referral.payload)
    )


def approved_action(referral: Referral) -> Action:
    """The action again, to be judged once more before it is let through."""
    payload = from_text(referral.payload)
    return Action(
        referral.kind,
        referral.actor,
        referral.tool,
        payload,
        call_id=call_id_for(referral.request.decision_id),
    )


def own_reply(referral: Referral) -> str | None:
    """An approved message that its author can simply say again."""
    payload = from_text(referral.payload)
    is_own = referral.kind == "message" and referral.recipient == referral.actor.agent
    return payload if is_own and isinstance(payload, str) else None


def delivery_notice(referral: Referral, decision: Decision) -> str:
    if not decision.allowed:
        return decision.denial
    what = f"Result of {referral.request.tool}" if referral.tool else f"Message from {referral.actor.agent}"
    content = decision.payload if isinstance(decision.payload, str) else to_text(decision.payload)
    return f"[GOVERNANCE APPROVED] {what}: {content}"


def peek(store: Store, referral_id: str) -> Referral | None:
    referral: Referral | None = REFERRALS.load(store.backend.get([(REFERRALS.name, referral_id)])[0])[1]
    return referral


def _fingerprint(tx: Transaction, action: Action, payload: object) -> str:
    return fingerprint(tx, action.kind, action.actor, action.tool, to_text(payload))


def referral_for(tx: Transaction, action: Action) -> Referral | None:
    """The live referral that covers exactly this action."""
    own = _fingerprint(tx, action, action.payload)
    if not is_resumed(action):
        return referrals.find(tx, own)
    referral = referrals.live(tx, resumed_id(action))
    # AG2 may convert or fill in what a reviewer typed, so the proposal counts as well.
    same = {own} if action.proposed is None else {own, _fingerprint(tx, action, action.proposed)}
    return referral if referral is not None and referral.fingerprint in same else None


def is_resumed(action: Action) -> bool:
    return action.call_id is not None and action.call_id.startswith(CALL_PREFIX)


def resumed_id(action: Action) -> str:
    """The referral that a resumed action names. A model may have made up the call's id."""
    try:
        return str(uuid.UUID(str(action.call_id).removeprefix(CALL_PREFIX)))
    except ValueError:
        return ""


def obstacle(tx: Transaction, action: Action, referral: Referral | None) -> Violation | None:
    """Why a referred action can be neither run nor referred."""
    if referral is not None:
        return _denial("REFER_DENIED", _rejection(referral)) if referral.status == "rejected" else None
    if is_resumed(action):
        return _denial("REFER_EXPIRED", "The approval has expired, has been used, or covers other arguments.")
    if tx.refused.get(referrals.OPEN_COUNT, 0) >= referrals.MAX_OPEN:
        return _denial(
            "REFERRAL_LIMIT", f"{referrals.MAX_OPEN} referrals are open already, which is the limit."
        )
    return None


def _denial(code: str, reason: str) -> Violation:
    return Violation("approval", "deny", code, reason, 70)


def _rejection(referral: Referral) -> str:
    return f"A reviewer rejected this. {referral.note}".strip()


def rejection_notice(referral: Referral) -> str:
    action = Action(referral.kind, referral.actor)
    decision = Decision(referral.request.decision_id, action, row=referral.request)
    decision.conclude([_denial("REFER_DENIED", _rejection(referral))])
    return decision.denial


def refer(tx: Transaction, decision: Decision, seconds: float) -> Referral:
    action = decision.subject
    assert decision.row is not None
    referral = Referral(
        kind=action.kind,
        actor=action.actor,
        tool=action.tool,
        payload=to_text(action.payload),
        fingerprint=_fingerprint(tx, action, action.payload),
        recipient=action.recipient if action.recipient and action.kind == "message" else action.actor.agent,
        request=decision.row,
        expires_at=tx.now + int(seconds * 1000),
    )
    referrals.open_referral(tx, referral)
    return referral


def take_resolved(tx: Transaction, actor: Actor, state: AgentState) -> list[Referral]:
    """The resolutions that wait for this conversation. Of many racing processes, one gets each."""
    resolved = []
    for referral_id, where in state.inbox.items():
        if where == (actor.session, actor.conversation):
            referrals.mark_delivered(tx, actor.agent, referral_id)
            referral = referrals.live(tx, referral_id)
            # An approved model call or speaker has nothing to deliver: the turn itself uses the approval.
            if referral and not (
                referral.status == "approved" and referral.kind in ("model_call", "speaker")
            ):
                resolved.append(referral)
    return resolved
