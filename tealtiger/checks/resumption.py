"""How an answer reaches its agent: at the conversation's next turn, or in a turn that is started for it."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, ApprovedCall, Decision, Resumed
from tealtiger.checks import inboxes, notices, referrals
from tealtiger.checks.approvals import call_id_for
from tealtiger.checks.freezes import FreezeCheck
from tealtiger.checks.referrals import Referral, ReferralError
from tealtiger.checks.statuses import STATUSES
from tealtiger.scope import Scope
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import storable

CLAIM_MS = 60_000
"""How long a `resume` that has died keeps others from trying."""


class Resumption(Struct, frozen=True):
    """Answers that go before an agent's model call, or take its place."""

    turn: Decision
    referrals: list[Referral]
    left_to_model: set[str]
    """The approved calls that a person may have called off."""
    notices: list[str]

    def deliveries(self) -> list[Action]:
        """The approved messages and results. Each is decided once more before it is delivered."""
        return [_approved_action(referral) for referral in self.referrals if self._is_delivered(referral)]

    def decision(self, delivered: Iterable[Decision]) -> Decision:
        """What the turn goes on with, given the decisions on the `deliveries`."""
        resumed, decisions = Resumed(list(self.notices)), iter(delivered)
        for referral in self.referrals:
            if self._is_delivered(referral):
                resumed.notices.append(notices.delivery(referral, next(decisions)))
            elif referral.status == "rejected":
                resumed.notices.append(notices.rejected(referral))
            elif referral.kind != "tool_call":
                resumed.reply = _own_reply(referral)
            elif referral.id in self.left_to_model:
                resumed.notices.append(notices.may_run(referral))
            else:
                resumed.calls.append(approved_call(referral))
                resumed.notices += [notices.runs_now(referral)] if referral.edited or referral.note else []
        return replace(self.turn, resumed=resumed)

    def offers(self) -> list[Step]:
        """For a turn that could not take them up, so that the next one does."""
        return [partial(referrals.announce_again, each.id) for each in self.referrals]

    def _is_delivered(self, referral: Referral) -> bool:
        is_reply = len(self.referrals) == 1 and _own_reply(referral) is not None
        return referral.status == "approved" and referral.kind != "tool_call" and not is_reply


def take_resolved(tx: Transaction, turn: Decision) -> Resumption | None:
    """The answers that wait for this agent in this conversation."""
    action = turn.subject
    if not (waiting := inboxes.take_all(tx, action.actor)):
        return None
    ids = [referral_id for referral_id, notice in waiting.items() if not notice]
    tx.prefetch([(referrals.REFERRALS.name, referral_id) for referral_id in ids])
    resolved = [
        referral
        for referral in filter(None, (referrals.live(tx, referral_id) for referral_id in ids))
        # An approved model call or speaker has nothing to deliver: the turn itself uses the approval.
        if not (referral.status == "approved" and referral.kind in ("model_call", "speaker"))
    ]
    left = {r.id for r in resolved if action.follows_person or inboxes.has_written_since(tx, r.writings)}
    texts = list(filter(None, waiting.values()))
    return Resumption(turn, resolved, left, texts) if resolved or texts else None


class Claim(Struct, frozen=True):
    """An approval that one caller is about to run, in a turn that no person has started."""

    referral: Referral
    refusal: str | None = None
    """The denial to answer with, if a freeze has ended the approval."""

    @property
    def scope(self) -> Scope:
        actor = self.referral.actor
        return Scope(actor.session, actor.conversation, actor.context, actor.labels)

    @property
    def opening(self) -> Resumed:
        """Any other kind of action is taken up by the turn's model call, as in any turn."""
        if self.referral.kind != "tool_call":
            return Resumed([notices.goes_on()])
        if self.refusal is not None:
            return Resumed([self.refusal])
        return Resumed([notices.runs_now(self.referral)], [approved_call(self.referral)])

    def injected(self, source: str) -> dict[str, Any]:
        """The values that the call was asked with, as far as they are plain data and no secret."""
        shown = json.loads(self.referral.injected)
        return {name: shown[source][name] for name in self.referral.injected_exact.get(source, ())}


def claim(referral_id: str, agent: str, tx: Transaction) -> Claim:
    referral = referrals.in_state(tx, referral_id, "approved")
    if referral.recipient != agent:
        raise ValueError(f"Referral {referral_id!r} is for agent {referral.recipient!r}, not {agent!r}.")
    if referral.claimed_until > tx.now:
        raise ReferralError(f"Referral {referral_id!r} is being resumed already.")
    tx.put(referrals.REFERRALS, referral_id, replace(referral, claimed_until=tx.now + CLAIM_MS))
    if referral.kind != "tool_call":
        referrals.tell(tx, referral)
        return Claim(referral)
    inboxes.withdraw(tx, referral.actor, agent, referral_id)
    action = referral.action(json.loads(referral.payload))
    if frozen := FreezeCheck().check_state(action, "", tx):
        referrals.end_unused(tx, referral, "blocked", frozen.code, frozen.reason)
        decision = Decision(referral_id, action, row=referral.request)
        decision.conclude([frozen])
        return Claim(referral, decision.denial)
    return Claim(referral)


@storable("end_claim")
def end_claim(referral_id: str, notice: str, until: int, tx: Transaction) -> None:
    """An approval that is still unused is offered again. Otherwise the conversation gets any `notice`."""
    referrals.announce_again(referral_id, tx)
    ended = tx.fetch(STATUSES, referral_id)
    if ended is not None and notice:
        if ended.status.state != "ran":
            notice = f"[GOVERNANCE DENIAL] The approved call to {ended.status.tool_name} did not succeed."
        inboxes.post(tx, ended.actor, ended.recipient, referral_id, notice, until)


def approved_call(referral: Referral) -> ApprovedCall:
    return ApprovedCall(call_id_for(referral.id), referral.tool or "", json.loads(referral.for_model))


def _approved_action(referral: Referral) -> Action:
    """The action again, to be judged once more before it is let through."""
    payload = json.loads(referral.payload)
    return Action(referral.kind, referral.actor, referral.tool, payload, call_id=call_id_for(referral.id))


def _own_reply(referral: Referral) -> str | None:
    """An approved message that its author can simply say again."""
    payload = json.loads(referral.payload)
    is_own = referral.kind == "message" and referral.recipient == referral.actor.agent
    return payload if is_own and isinstance(payload, str) else None
