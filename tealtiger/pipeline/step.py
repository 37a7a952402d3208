"""The step that decides an action: the checks object, the verdict is drawn, and all of it is recorded.

It runs in one transaction. During an outage the same step runs on the last values seen.
"""

from collections.abc import Mapping, Sequence
from time import monotonic

from msgspec import UNSET, Struct
from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Decision,
    GovernanceAction,
    Verdict,
    Violation,
    strongest,
)
from tealtiger.checks import Check, approvals
from tealtiger.checks.accounts import charge_for, write_entry
from tealtiger.checks.agents import FreezeCheck
from tealtiger.checks.approvals import ApprovalCheck, Resumption
from tealtiger.checks.context.check import ContextCheck
from tealtiger.checks.limits import PRICED_KINDS, LimitCheck
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.policies.plan import failure, well_formed
from tealtiger.storage import BackendUnavailable
from tealtiger.store.transaction import Transaction

UNAVAILABLE = Violation("backend", "deny", "BACKEND_UNAVAILABLE", "The governance store is unavailable.", 90)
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


class Wait(Struct, frozen=True):
    """There is no decision yet. Attempt the request again after this long."""

    seconds: float
    request: Request
    referred: Decision | None = None
    """The referral that this attempt recorded, and whose answer is now awaited."""


Attempt = Decision | Wait | Resumption
Failures = Mapping[tuple[type, str | None], Violation | None]
"""The checks that have raised, by class and id, each with the denial that stands for it."""


class _CheckFailed(Exception):
    """Its one argument is a `Failures` with that check."""


def run_step(request: Request, tx: Transaction) -> Attempt:
    """A check that raises may have left half its changes, so the step starts again without it."""
    failures: Failures = {}
    while True:
        try:
            return _judge(request, tx, failures)
        except _CheckFailed as failed:
            failures = {**failures, **failed.args[0]}
            tx.discard_changes()


def _judge(request: Request, tx: Transaction, failures: Failures) -> Attempt:
    action, verdict = request.action, request.verdict
    enforcing = request.policies.enforcing
    # A result's entry has the hash of its call's arguments, so only a stateful policy needs its own.
    is_hashed = verdict.encoded and (action.call is None or verdict.stateful)
    fingerprint = tx.namespace.keyed_hash(verdict.encoded) if is_hashed else ""
    decision = Decision(request.decision_id, action, payload=action.payload)
    if frozen := _run(_FREEZES, action, fingerprint, tx, failures):
        _conclude(decision, verdict, frozen + _outage_objections(request, frozen, tx), binding=True)
        return _record(request, decision, _FREEZES, fingerprint, tx, failures)
    if (
        action.resumable
        and enforcing
        and not tx.offline
        and (resolved := approvals.take_resolved(tx, action.actor))
    ):
        return Resumption(decision, resolved)
    limits, checks = _checks_for(request)
    violations = _run(checks, action, fingerprint, tx, failures)
    if limits is not None:
        decision.charge = limits.charge or charge_for(action.actor, (), [], tx.now)
    checks += _FREEZES
    if verdict.violations or failures:
        violations = [*verdict.violations, *violations, *filter(None, failures.values())]
    if not request.is_evaluated and strongest(violations) is not _DENY:
        return Wait(0.0, request)
    if tx.offline:
        violations += _outage_objections(request, violations, tx)
    if enforcing and (violations or approvals.is_resumed(action)):
        if seconds := _worth_waiting(violations, monotonic() - request.began):
            return Wait(seconds, request)
        verb = strongest(violations)
        if verb is _REFER or (verb is not _DENY and approvals.is_resumed(action)):
            return _review(request, decision, violations, checks, fingerprint, tx, failures)
    if violations:
        _conclude(decision, verdict, violations, binding=enforcing)
    return _record(request, decision, checks, fingerprint, tx, failures)


def _checks_for(request: Request) -> tuple[LimitCheck | None, list[Check]]:
    kind, policies, verdict = request.action.kind, request.policies, request.verdict
    checks = [policies.checks[policy_id] for policy_id in verdict.stateful] if verdict.stateful else []
    if kind in PRICED_KINDS:
        limits = LimitCheck(policies.budgets, verdict.limits, request.decision_id)
        return limits, [limits, *checks]
    if (rules := policies.engine.context_rules) is not None:
        checks.append(ContextCheck(rules, policies.mode, verdict.encoded))
    return None, checks


def _run(
    checks: Sequence[Check],
    action: Action,
    fingerprint: str,
    tx: Transaction,
    failures: Failures,
    passed: bool | None = None,
) -> list[Violation]:
    """Ask each check for its objections or, once it is known whether the action `passed`, to record it."""
    violations: list[Violation] = []
    for check in checks:
        if failures and (type(check), check.id) in failures:
            continue
        try:
            if passed is not None:
                check.record(action, fingerprint, tx, passed)
            elif (found := check.check_state(action, fingerprint, tx)) is not None and found != []:
                violations += map(well_formed, found if type(found) is list else [found])
        except Exception as error:
            is_outage = isinstance(error, BackendUnavailable)
            if is_outage and not tx.offline:
                raise
            # In an outage, a check that must read the store has nothing to say.
            denial = None if is_outage else failure(check.id or "", error)
            raise _CheckFailed({(type(check), check.id): denial}) from None
    return violations


def _outage_objections(request: Request, violations: list[Violation], tx: Transaction) -> list[Violation]:
    action = request.action
    # A result and a past message exist already, and to refuse one would only lose it.
    is_new = action.call is None and not action.recalled
    needs_store = is_new or request.verdict.stateful or strongest(violations) is _REFER
    return [UNAVAILABLE] if tx.offline and request.policies.enforcing and needs_store else []


def _worth_waiting(violations: list[Violation], waited: float) -> float:
    """How long to pause, if all that denies the action may lapse within its patience."""
    blocking = [v for v in violations if v.effect == "deny" or v.patience]
    if blocking and all(v.retry_after and waited + v.retry_after <= v.patience for v in blocking):
        return max(v.retry_after for v in blocking)
    return 0.0


def _review(
    request: Request,
    decision: Decision,
    violations: list[Violation],
    checks: list[Check],
    fingerprint: str,
    tx: Transaction,
    failures: Failures,
) -> Attempt:
    """The action needs a person's approval: use the one that it has, wait for one, or ask for one."""
    action, approval = request.action, ApprovalCheck()
    answer = _run([approval], action, fingerprint, tx, failures)
    referral = approval.referral
    if answer == [approvals.APPROVED] and referral is not None:
        decision.approval_id = referral.approval_id
        violations = [*(replace(v, effect="flag") if v.effect == "refer" else v for v in violations), *answer]
    elif answer:
        violations = answer
    elif request.pending is not None:
        return Wait(_REVIEW_POLL_SECONDS, request)
    else:  # An unanswered referral stands, even if the policy that opened it has gone.
        violations = violations if strongest(violations) is _REFER else [*violations, approvals.UNANSWERED]
    _conclude(decision, request.verdict, violations, binding=True)
    is_referred = decision.action is _REFER
    referral_id = referral.request.decision_id if referral else None
    # An action that waits for a person has not happened, so no check counts it yet.
    _record(
        request,
        decision,
        _FREEZES if is_referred else [*checks, approval],
        fingerprint,
        tx,
        failures,
        referral_id,
    )
    if is_referred and referral_id:
        decision.decision_id = referral_id
    elif is_referred and decision.row is not None:
        decision.receipt = approvals.refer(tx, action, decision.row, request.policies.referral_seconds)
    return decision


def _conclude(decision: Decision, verdict: Verdict, violations: list[Violation], *, binding: bool) -> None:
    decision.conclude(violations)
    if not binding:
        return
    if decision.action in (_DENY, _REFER):
        decision.allowed, decision.payload, decision.charge = False, None, None
    elif verdict.redacted is not UNSET:
        decision.payload, decision.modified = verdict.redacted, True


def _record(
    request: Request,
    decision: Decision,
    checks: Sequence[Check],
    fingerprint: str,
    tx: Transaction,
    failures: Failures,
    referral_id: str | None = None,
) -> Decision:
    """During an outage this only makes the row, which the caller keeps for later."""
    action, policies, call = request.action, request.policies, request.action.call
    decision.policy_digest = policies.engine.digest
    row = decision.row = policies.describer.row(decision, request.verdict.findings, fingerprint or None)
    row.timestamp_ms, row.mode = tx.now, policies.mode
    row.correlation_id = referral_id or row.correlation_id
    settled = call.charge if call else None
    if settled is not None and action.outcome == "executed":
        row.cost = settled.amount
    if not tx.offline:
        going_on = replace(action, payload=decision.payload) if decision.modified else action
        _run(checks, going_on, fingerprint, tx, failures, decision.action is not _DENY)
    row.evaluation_us = int((monotonic() - request.started) * 1e6) + 1
    if not tx.offline:
        write_entry(row, settled, tx)
    return decision
