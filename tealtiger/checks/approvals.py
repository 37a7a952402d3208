"""Where referrals meet decisions: opening one, and the check that uses its approval."""

import json
import uuid

from tealtiger.actions import Action, Decision, EscalationReceipt, Row, ToolFacts, Violation
from tealtiger.checks import inboxes, injected, notices, referrals
from tealtiger.checks.placeholders.edits import AsWritten
from tealtiger.checks.referrals import Referral, exact_text, identity_of
from tealtiger.policies.tools import ToolSpec
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import storable

CALL_PREFIX = "okay_"
"""Starts the id of a resumed tool call. With the referral's id it fits OpenAI's 40 characters."""
APPROVED = Violation("approval", "flag", "REFER_RESOLVED", "A reviewer approved this.", 0)
UNANSWERED = Violation("approval", "refer", "REFER_PENDING", "A reviewer has yet to answer.", 70)
_NOT_COVERED = "The approval has expired, has been used, or covers other arguments or injected values."


class ApprovalCheck:
    """For an action that the other checks would refer, or that resumes a referral. Made for one decision."""

    id = "approval"

    def __init__(self, tool: ToolSpec | None = None, is_waiting: bool = False) -> None:
        self.referral: Referral | None = None
        """The live referral that covers exactly this action."""
        self._tool = tool
        self._is_waiting = is_waiting
        self._facts = ToolFacts()
        self._injected = injected.Injected()

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        """A denial if the action can be neither run nor referred, and a flag if it is approved."""
        if action.kind == "tool_call" and action.tool_facts is not None:
            self._facts = action.tool_facts(action.payload if action.proposed is None else action.proposed)
            self._injected = injected.describe(self._facts.injected)
        if not self._facts.exists:
            return _denial(
                "TOOL_CALL_INVALID", "There is no such tool. Use one of those that you were given."
            )
        self.referral = referral = self._covering(tx, action)
        if referral is None:
            return (
                _denial("REFER_EXPIRED", _NOT_COVERED) if is_resumed(action) else self._obstacle(tx, action)
            )
        if referral.status == "rejected":
            return notices.rejection(referral)
        return APPROVED if referral.status == "approved" else None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        if (referral := self.referral) is None:
            return
        if passed:
            referrals.close(tx, referral, "ran", "The approved action was let through.")
            if self._is_waiting and action.kind == "tool_call" and (referral.edited or referral.note):
                referrals.tell(tx, referral, notices.has_run(referral))
        elif referral.status == "rejected":
            inboxes.withdraw(tx, referral.actor, referral.recipient, referral.id)

    def refer(
        self,
        tx: Transaction,
        action: Action,
        request: Row,
        seconds: float,
        is_redacted: bool,
        as_written: AsWritten | None,
    ) -> EscalationReceipt:
        actor, expires_at = action.actor, tx.now + int(seconds * 1000)
        referral = Referral(
            kind=action.kind,
            actor=actor,
            tool=action.tool,
            payload=exact_text(action.payload),
            fingerprint=self._identity(tx, action, action.payload),
            recipient=action.recipient if action.recipient and action.kind == "message" else actor.agent,
            request=request,
            expires_at=expires_at,
            counters=tuple(referrals.shares_of(actor)),
            writings=inboxes.watch(tx, action, expires_at),
            schema=json.dumps(dict(self._tool.schema) if self._tool else {}, default=str),
            injected=json.dumps(self._injected.shown),
            injected_exact=self._injected.exact,
            injected_digest=self._digest(tx),
            is_redacted=is_redacted,
            as_written=as_written,
            executor=action.executor,
            works_for=action.works_for,
            bound_by=action.bound_by,
        )
        referrals.open_referral(tx, referral)
        return referral.receipt()

    def _obstacle(self, tx: Transaction, action: Action) -> Violation | None:
        """Why nobody should be asked about it."""
        fault = self._facts.fault
        if self._tool is not None and not self._facts.is_checked:
            fault = self._tool.fault_in(action.payload)
        if fault:
            return _denial("TOOL_CALL_INVALID", f"{fault} Correct the arguments and call the tool again.")
        for counter, (most, whose) in referrals.shares_of(action.actor).items():
            if not tx.has_room(counter, 1, most):
                reason = f"{most} referrals are pending or approved but unused {whose}, which is the limit."
                return _denial("REFERRAL_LIMIT", reason)
        return None

    def _covering(self, tx: Transaction, action: Action) -> Referral | None:
        # AG2 may convert or fill in what a reviewer typed, so the proposal counts as well.
        forms = [action.payload] if action.proposed is None else [action.payload, action.proposed]
        same = list(dict.fromkeys(self._identity(tx, action, form) for form in forms))
        if not is_resumed(action):
            return next(filter(None, (referrals.find(tx, identity) for identity in same)), None)
        referral = referrals.live(tx, resumed_id(action))
        return referral if referral is not None and referral.fingerprint in same else None

    def _identity(self, tx: Transaction, action: Action, payload: object) -> str:
        return identity_of(tx, action.kind, action.actor, action.tool, exact_text(payload), self._digest(tx))

    def _digest(self, tx: Transaction) -> str:
        return self._injected.digest and tx.keyed_hash(self._injected.digest.encode())


class BlockedApproval(ApprovalCheck):
    """For a resumed action that a freeze, a limit or a policy denies. That ends its approval."""

    def __init__(self, decision: Decision) -> None:
        super().__init__()
        self._decision = decision

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        self.check_state(action, fingerprint, tx)
        if self.referral is not None and self.referral.status == "approved":
            referrals.close(tx, self.referral, "blocked", self._decision.reason)
            assert self._decision.row is not None
            self._decision.row.correlation_id = self.referral.id


@storable("close_unused")
def close_unused(referral_id: str, kind: str, agent: str, tool: str | None, tx: Transaction) -> None:
    """The action has gone ahead without its approval, which must not let it happen a second time."""
    referral = referrals.live(tx, referral_id)
    if referral is not None and (referral.kind, referral.actor.agent, referral.tool) == (kind, agent, tool):
        referrals.close(tx, referral, "ran", "The action went ahead, since its guard had left ENFORCE.")


def call_id_for(referral_id: str) -> str:
    return CALL_PREFIX + referral_id.replace("-", "")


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
