"""Where referrals meet decisions: opening one, the check that uses its approval, and resuming a turn."""

import json
import uuid
from collections.abc import Iterable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Actor,
    ApprovedCall,
    Decision,
    EscalationReceipt,
    Resumed,
    Row,
    Violation,
)
from tealtiger.checks import referrals
from tealtiger.checks.agents import agent_state
from tealtiger.checks.referrals import Referral, exact_text, identity_of
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import storable

CALL_PREFIX = "okay_"
"""Starts the id of a resumed tool call. With the referral's id it fits OpenAI's 40 characters."""
APPROVED = Violation("approval", "flag", "REFER_RESOLVED", "A reviewer approved this.", 0)
UNANSWERED = Violation("approval", "refer", "REFER_PENDING", "A reviewer has yet to answer.", 70)


class ApprovalCheck:
    """For an action that the other checks would refer, or that resumes a referral. Made for one decision."""

    id = "approval"

    def __init__(self) -> None:
        self.referral: Referral | None = None
        """The live referral that covers exactly this action."""

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        """A denial if the action can be neither run nor referred, and a flag if it is approved."""
        self.referral = referral = _referral_for(tx, action)
        if referral is None:
            if is_resumed(action):
                return _denial(
                    "REFER_EXPIRED", "The approval has expired, has been used, or covers other arguments."
                )
            if not tx.has_room(referrals.OPEN_COUNT, 1, referrals.MAX_OPEN):
                return _denial(
                    "REFERRAL_LIMIT", f"{referrals.MAX_OPEN} referrals are open already, which is the limit."
                )
        elif referral.status == "rejected":
            return _denial("REFER_DENIED", _rejection(referral))
        elif referral.status == "approved":
            return APPROVED
        return None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        if (referral := self.referral) is None:
            return
        if passed:
            referrals.close(tx, referral)
        elif referral.status == "rejected":
            referrals.mark_delivered(tx, referral.recipient, referral.request.decision_id)


class Resumption(Struct, frozen=True):
    """Resolved referrals that take the place of an agent's model call."""

    turn: Decision
    referrals: list[Referral]

    def deliveries(self) -> list[Action]:
        """The approved messages and results. Each is decided once more before it is delivered."""
        return [_approved_action(referral) for referral in self.referrals if self._is_delivered(referral)]

    def decision(self, delivered: Iterable[Decision]) -> Decision:
        """What the turn goes on with, given the decisions on the `deliveries`."""
        resumed, decisions = Resumed(), iter(delivered)
        for referral in self.referrals:
            if self._is_delivered(referral):
                resumed.notices.append(_delivery_notice(referral, next(decisions)))
            elif referral.status == "rejected":
                resumed.notices.append(_rejection_notice(referral))
            elif referral.kind == "tool_call":
                resumed.calls.append(approved_call(referral))
            else:
                resumed.reply = _own_reply(referral)
        return replace(self.turn, resumed=resumed)

    def offers(self) -> list[Step]:
        """For a turn that could not take them up, so that the next one does."""
        return [partial(referrals.announce_again, each.request.decision_id) for each in self.referrals]

    def _is_delivered(self, referral: Referral) -> bool:
        is_reply = len(self.referrals) == 1 and _own_reply(referral) is not None
        return referral.status == "approved" and referral.kind != "tool_call" and not is_reply


def take_resolved(tx: Transaction, actor: Actor) -> list[Referral]:
    """The resolutions that wait for this conversation. Of many racing processes, one gets each."""
    resolved = []
    for referral_id, where in agent_state(tx, actor.agent).inbox.items():
        if where == (actor.session, actor.conversation):
            referrals.mark_delivered(tx, actor.agent, referral_id)
            referral = referrals.live(tx, referral_id)
            # An approved model call or speaker has nothing to deliver: the turn itself uses the approval.
            if referral and not (
                referral.status == "approved" and referral.kind in ("model_call", "speaker")
            ):
                resolved.append(referral)
    return resolved


def refer(tx: Transaction, action: Action, request: Row, seconds: float) -> EscalationReceipt:
    referral = Referral(
        kind=action.kind,
        actor=action.actor,
        tool=action.tool,
        payload=exact_text(action.payload),
        fingerprint=_identity(tx, action, action.payload),
        recipient=action.recipient if action.recipient and action.kind == "message" else action.actor.agent,
        request=request,
        expires_at=tx.now + int(seconds * 1000),
    )
    referrals.open_referral(tx, referral)
    return referral.receipt()


@storable("close_unused")
def close_unused(referral_id: str, kind: str, agent: str, tool: str | None, tx: Transaction) -> None:
    """The action has gone ahead without its approval, which must not let it happen a second time."""
    referral = referrals.live(tx, referral_id)
    if referral is not None and (referral.kind, referral.actor.agent, referral.tool) == (kind, agent, tool):
        referrals.close(tx, referral)


def call_id_for(referral_id: str) -> str:
    return CALL_PREFIX + referral_id.replace("-", "")


def approved_call(referral: Referral) -> ApprovedCall:
    return ApprovedCall(
        call_id_for(referral.request.decision_id), referral.tool or "", json.loads(referral.payload)
    )


def _approved_action(referral: Referral) -> Action:
    """The action again, to be judged once more before it is let through."""
    payload = json.loads(referral.payload)
    return Action(
        referral.kind,
        referral.actor,
        referral.tool,
        payload,
        call_id=call_id_for(referral.request.decision_id),
    )


def _own_reply(referral: Referral) -> str | None:
    """An approved message that its author can simply say again."""
    payload = json.loads(referral.payload)
    is_own = referral.kind == "message" and referral.recipient == referral.actor.agent
    return payload if is_own and isinstance(payload, str) else None


def _delivery_notice(referral: Referral, decision: Decision) -> str:
    if not decision.allowed:
        return decision.denial
    what = f"Result of {referral.request.tool}" if referral.tool else f"Message from {referral.actor.agent}"
    content = decision.payload if isinstance(decision.payload, str) else exact_text(decision.payload)
    return f"[GOVERNANCE APPROVED] {what}: {content}"


def _identity(tx: Transaction, action: Action, payload: object) -> str:
    return identity_of(tx, action.kind, action.actor, action.tool, exact_text(payload))


def _referral_for(tx: Transaction, action: Action) -> Referral | None:
    """The live referral that covers exactly this action."""
    own = _identity(tx, action, action.payload)
    if not is_resumed(action):
        return referrals.find(tx, own)
    referral = referrals.live(tx, resumed_id(action))
    # AG2 may convert or fill in what a reviewer typed, so the proposal counts as well.
    same = {own} if action.proposed is None else {own, _identity(tx, action, action.proposed)}
    return referral if referral is not None and referral.fingerprint in same else None


def is_resumed(action: Action) -> bool:
    return action.call_id is not None and action.call_id.startswith(CALL_PREFIX)


def resumed_id(action: Action) -> str:
    """The referral that a resumed action names. A model may have made up the call's id."""
    try:
        return str(uuid.UUID(str(action.call_id).removeprefix(CALL_PREFIX)))
    except ValueError:
        return ""


def _denial(code: str, reason: str) -> Violation:
    return Violation("approval", "deny", code, reason, 70)


def _rejection(referral: Referral) -> str:
    return f"A reviewer rejected this. {referral.note}".strip()


def _rejection_notice(referral: Referral) -> str:
    action = Action(referral.kind, referral.actor)
    decision = Decision(referral.request.decision_id, action, row=referral.request)
    decision.conclude([_denial("REFER_DENIED", _rejection(referral))])
    return decision.denial
