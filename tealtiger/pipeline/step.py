"""The step that decides an action: the checks object, the verdict is drawn, and all of it is recorded.

It runs in one transaction. During an outage the same step runs on the last values seen.
"""

from collections.abc import Sequence
from functools import partial
from time import monotonic

from msgspec import UNSET, Struct
from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Decision,
    Effect,
    GovernanceAction,
    Outcome,
    Row,
    Verdict,
    Violation,
    strongest,
)
from tealtiger.checks import Check, approvals, holds, inboxes, sequences, statuses
from tealtiger.checks.account_names import charge_for
from tealtiger.checks.approvals import ApprovalCheck, BlockedApproval
from tealtiger.checks.context.check import ContextCheck
from tealtiger.checks.freezes import FreezeCheck
from tealtiger.checks.holds import log_with_spend
from tealtiger.checks.limits import PRICED_KINDS, LimitCheck
from tealtiger.checks.origins import OriginRecorder
from tealtiger.checks.resumption import Resumption, take_resolved
from tealtiger.pipeline.placeholders import Exchange, exchange
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.policies.plan import failure, well_formed
from tealtiger.storage import BackendUnavailable
from tealtiger.store.transaction import Step, Transaction

UNAVAILABLE = Violation("backend", "deny", "BACKEND_UNAVAILABLE", "The governance store is unavailable.", 90)
_RAN_CHANGED = (
    "[GOVERNANCE NOTICE] {} The tool ran with a placeholder instead, NOT with what you wrote."
    " If it needed the real value, it has not worked: tell the user."
)
_FREEZES = (FreezeCheck(),)
_REVIEW_POLL_SECONDS = 0.1
_DENY, _REFER = GovernanceAction.DENY, GovernanceAction.REFER


class Request(Struct, frozen=True, gc=False):
    """An action on its way to a decision."""

    action: Action
    decision_id: str
    policies: PolicySet
    verdict: Verdict
    began: float
    started: float
    """When the first attempt began, and when this one did."""
    is_evaluated: bool = True
    """False for a speaker at first, so that no policy is asked about one who is frozen or out of budget."""
    pending: Decision | None = None
    """The referral whose answer it waits for, in place."""

    def evaluated(self) -> "Request":
        return replace(self, verdict=self.policies.verdict(self.action), is_evaluated=True)


class Wait(Struct, frozen=True):
    """There is no decision yet. Attempt the request again after this long."""

    seconds: float
    request: Request
    referred: Decision | None = None
    """The referral that this attempt recorded, and whose answer is now awaited."""


Attempt = Decision | Wait | Resumption


class _CheckFailed(Exception):
    """The step must start again, because a check that raised may have left half its changes."""


class DecisionStep:
    """Decides one request in one transaction. Its methods run from top to bottom."""

    __slots__ = ("_action", "_asked", "_exchange", "_failed", "_fingerprint", "_request", "_tx")

    def __init__(self, request: Request, tx: Transaction) -> None:
        self._asked = request
        """As it came. Only this one leaves the step, since the other may hold revealed values."""
        self._exchange: Exchange | None = None
        may_hold_placeholders = (
            tx.namespace.has_hidden and request.policies.enforcing and request.action.kind == "tool_call"
        )
        if (request.policies.reveals or may_hold_placeholders) and request.verdict.encoded:
            self._exchange = exchanged = exchange(request.policies, request.action, request.verdict, tx)
            request = replace(request, action=exchanged.action, verdict=exchanged.verdict)
        self._request, self._action, self._tx = request, request.action, tx
        # A result's entry has the hash of its call's arguments, so only a stateful policy needs its own.
        is_hashed = request.verdict.encoded and (request.action.call is None or request.verdict.stateful)
        self._fingerprint = tx.keyed_hash(request.verdict.encoded) if is_hashed else ""
        self._failed: dict[tuple[type, str | None], list[Violation]] = {}
        """The checks that have raised, by class and id, each with the objection that stands for it."""

    def run(self) -> Attempt:
        while True:
            try:
                return self._judge()
            except _CheckFailed:
                self._tx.discard_changes()

    def _judge(self) -> Attempt:
        request, action, tx = self._request, self._action, self._tx
        enforcing = request.policies.enforcing
        decision = Decision(request.decision_id, self._asked.action, payload=action.payload)
        if inboxes.is_writing(action) and not tx.offline:
            inboxes.note_writing(action.actor, tx)
        if frozen := self._each(_FREEZES):
            self._conclude(decision, self._with_outage(frozen), binding=True)
            return self._record(decision, _FREEZES)
        may_resume = action.resumable and enforcing and not tx.offline
        if may_resume and (resumption := take_resolved(tx, decision)):
            return resumption
        limits, checks = self._checks(decision)
        violations = [*request.verdict.violations, *self._each(checks)]
        checks += _FREEZES
        if limits is not None:
            decision.charge = limits.charge or charge_for(action.actor, (), [], tx.now)
        for denials in self._failed.values():
            violations += denials
        if not request.is_evaluated and strongest(violations) is not _DENY:
            return Wait(0.0, self._asked)
        violations = self._with_outage(
            without_referrals(violations, "flag") if action.approved else violations
        )
        if enforcing and (violations or approvals.is_resumed(action)):
            if seconds := _worth_waiting(violations, monotonic() - request.began):
                return Wait(seconds, self._asked)
            verdict = strongest(violations)
            if verdict is _REFER or (verdict is not _DENY and approvals.is_resumed(action)):
                return self._review(decision, violations, checks)
        if violations:
            self._conclude(decision, violations, binding=enforcing)
        if not enforcing and approvals.is_resumed(action) and not tx.offline:
            closing_step(action)(tx)
            return self._record(decision, checks, approvals.resumed_id(action))
        return self._record(decision, checks)

    def _checks(self, decision: Decision) -> tuple[LimitCheck | None, list[Check]]:
        policies, verdict = self._request.policies, self._request.verdict
        checks = [policies.checks[policy_id] for policy_id in verdict.stateful] if verdict.stateful else []
        if policies.sequences:
            checks.append(sequences.CallRecorder(policies.sequences, decision))
        if policies.traces_origins and policies.engine.context_rules is not None:
            checks.append(OriginRecorder(policies.engine.context_rules, verdict.encoded, decision))
        if self._exchange is not None:
            checks.append(self._exchange)
        if self._action.kind in PRICED_KINDS:
            limits = LimitCheck(policies.budgets, verdict.limits, self._request.decision_id)
            return limits, [limits, *checks]
        if (rules := policies.engine.context_rules) is not None:
            checks.append(ContextCheck(rules, policies.mode, verdict.encoded))
        return None, checks

    def _each(self, checks: Sequence[Check], decision: Decision | None = None) -> list[Violation]:
        """Ask each check for its objections or, given the decision, have it record the action."""
        action = self._action
        violations: list[Violation] = []
        if decision is not None and decision.modified:
            action = replace(action, payload=decision.payload)
        for check in checks:
            if self._failed and (type(check), check.id) in self._failed:
                continue
            try:
                if decision is not None:
                    check.record(action, self._fingerprint, self._tx, decision.action is not _DENY)
                elif (found := check.check_state(action, self._fingerprint, self._tx)) not in (None, []):
                    listed = found if type(found) is list else [found]
                    violations += [well_formed(each, self._only_flags(check)) for each in listed]
            except Exception as error:
                is_outage = isinstance(error, BackendUnavailable)
                if is_outage and not self._tx.offline:
                    raise
                # In an outage, a check that must read the store has nothing to say.
                failures = [] if is_outage else [failure(check.id or "", error, self._only_flags(check))]
                self._failed[type(check), check.id] = failures
                raise _CheckFailed from None
        return violations

    def _only_flags(self, check: Check) -> bool:
        return self._request.policies.flagging.get(check.id) is check

    def _with_outage(self, violations: list[Violation]) -> list[Violation]:
        if not (self._tx.offline and self._request.policies.enforcing):
            return violations
        # A result and a past message exist already, and to refuse one would only lose it.
        is_new = self._action.call is None and not self._action.recalled
        needs_store = is_new or self._request.verdict.needs_store or strongest(violations) is _REFER
        return [*violations, UNAVAILABLE] if needs_store else violations

    def _review(self, decision: Decision, violations: list[Violation], checks: list[Check]) -> Attempt:
        """The action needs a person's approval: use the one that it has, wait for one, or ask for one."""
        request, action = self._request, self._action
        tool = request.policies.tools.get(action.actor.agent, action.tool or "")
        approval = ApprovalCheck(tool if action.kind == "tool_call" else None, request.pending is not None)
        answer, referral = self._each([approval]), approval.referral
        if referral is not None and answer == [approvals.APPROVED]:
            decision.approval_id = referral.approval_id
            violations = without_referrals(violations, "flag") + answer
        elif answer:
            violations = answer
        elif self._request.pending is not None:
            return Wait(_REVIEW_POLL_SECONDS, self._asked)
        elif strongest(violations) is not _REFER:  # The referral stands, although its policy has gone.
            violations.append(approvals.UNANSWERED)
        self._conclude(decision, violations, binding=True)
        referral_id = referral.request.decision_id if referral else None
        if decision.action is not _REFER:
            return self._record(decision, [*checks, approval], referral_id)
        # An action that waits for a person has not happened, so no limit counts it yet.
        self._record(decision, _FREEZES, referral_id)
        if referral_id:
            decision.decision_id = referral_id
        elif decision.row is not None:
            seconds, is_redacted = request.policies.referral_seconds, request.verdict.redacted is not UNSET
            as_written = self._exchange.as_written if self._exchange else None
            decision.receipt = approval.refer(
                self._tx, action, decision.row, seconds, is_redacted, as_written
            )
            decision.referral_id = decision.decision_id
        return decision

    def _conclude(self, decision: Decision, violations: list[Violation], *, binding: bool) -> None:
        decision.conclude(violations)
        if binding and decision.action in (_DENY, _REFER):
            decision.allowed, decision.payload, decision.charge = False, None, None
        elif binding and (redacted := self._request.verdict.redacted) is not UNSET:
            decision.payload, decision.modified = redacted, True
            action = self._action
            if action.kind == "tool_call" and not (action.plumbing or action.delegates):
                decision.notice = _RAN_CHANGED.format(decision.reason)

    def _record(
        self, decision: Decision, checks: Sequence[Check], referral_id: str | None = None
    ) -> Decision:
        """During an outage this only makes the row, which the caller keeps for later."""
        request, action, tx = self._request, self._action, self._tx
        policies, settled = request.policies, action.call.charge if action.call else None
        decision.policy_digest = policies.engine.digest
        row = decision.row = policies.describer.row(
            decision, request.verdict.findings, self._fingerprint or None
        )
        row.timestamp_ms, row.mode = tx.now, policies.mode
        row.evaluation_us = int((monotonic() - request.started) * 1e6) + 1
        if self._exchange is not None and self._exchange.revealed and decision.allowed:
            decision.modified = True
            row.metadata = {**(row.metadata or {}), "revealed": self._exchange.revealed}
        if referral_id:
            row.correlation_id = decision.referral_id = referral_id
        elif not decision.allowed and approvals.is_resumed(action):
            checks = [*checks, BlockedApproval(decision)]
        if settled is not None and action.outcome == "executed":
            row.cost = settled.amount
        if not tx.offline:
            self._each(checks, decision)
            if type(checks[0]) is LimitCheck:
                decision.counted = checks[0].counted
            entry_step(action, row)(tx)
            for step in ending_steps(action.call, action.outcome, has_result=True) if action.call else ():
                step(tx)
        return decision


def entry_step(action: Action, row: Row) -> Step:
    """Logs an action's row, and settles the call that a result ends. It keeps no payload in memory."""
    call = action.call
    if call is None or call.charge is None or not call.charge.amount:
        return partial(log_with_spend, row)
    return holds.settlement(call.decision_id, call.charge, row)


def ending_steps(call: Decision, outcome: Outcome, *, has_result: bool) -> list[Step]:
    """Tell a call's sequences and referral how it ended. With no result, it is not known to have finished."""
    steps = [sequences.ending(call, has_result and outcome == "executed")] if call.is_in_sequence else []
    return [*steps, partial(statuses.call_ended, call.referral_id, outcome)] if call.referral_id else steps


def closing_step(action: Action) -> Step:
    """Ends the referral that an action waited for or resumes. It keeps no payload in memory."""
    referral_id = approvals.resumed_id(action)
    return partial(approvals.close_unused, referral_id, action.kind, action.actor.agent, action.tool)


def without_referrals(violations: Sequence[Violation], instead: Effect) -> list[Violation]:
    return [replace(each, effect=instead) if each.effect == "refer" else each for each in violations]


def _worth_waiting(violations: list[Violation], waited: float) -> float:
    """How long to pause, if all that denies the action may lapse within its patience."""
    blocking = [v for v in violations if v.effect == "deny" or v.patience]
    if blocking and all(v.retry_after and waited + v.retry_after <= v.patience for v in blocking):
        return max(v.retry_after for v in blocking)
    return 0.0
