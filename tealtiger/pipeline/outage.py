"""An action while the store is down: the same step on the last values seen, and what to write later."""

from functools import partial

from msgspec.structs import replace

from tealtiger.actions import (
    Decision,
    new_id,
)
from tealtiger.checks import approvals, holds, inboxes, sequences
from tealtiger.checks.context.check import ContextCheck
from tealtiger.checks.counts import give_back
from tealtiger.checks.holds import log_with_spend
from tealtiger.checks.referrals import announce_again
from tealtiger.checks.resumption import Resumption
from tealtiger.pipeline.step import (
    Attempt,
    DecisionStep,
    Request,
    Wait,
    closing_step,
    ending_steps,
    entry_step,
)
from tealtiger.storage import BackendUnavailable
from tealtiger.store.store import Store
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.writers import CommitInDoubt


def decide_offline(
    store: Store, request: Request, error: BackendUnavailable, sent: Attempt | None
) -> Decision:
    """Decide on the last values seen, and keep what must be written once the store is back.

    `sent` is what the step last returned. It holds if its commit went unanswered and yet applied.
    """
    decision = DecisionStep(request, tx := store.offline()).run()
    if isinstance(decision, Wait):
        decision = DecisionStep(request.evaluated(), store.offline()).run()
    assert isinstance(decision, Decision) and decision.row is not None
    offers: list[Step] = sent.offers() if isinstance(sent, Resumption) else []
    if approvals.is_resumed(request.action):
        again = partial(announce_again, approvals.resumed_id(request.action))
        offers.append(closing_step(request.action) if decision.allowed else again)
    steps = _late_steps(request, decision, tx)
    if_applied = steps
    if isinstance(error, CommitInDoubt) and isinstance(sent, Decision):
        if_applied = _corrections(request, decision, sent)
    vital = bool(offers or decision.row.cost)
    store.backlog.keep(error, [*steps, *offers], [*if_applied, *offers], vital=vital)
    return decision


def _late_steps(request: Request, decision: Decision, offline: Transaction) -> list[Step]:
    action, policies, row, charge = request.action, request.policies, decision.row, decision.charge
    assert row is not None
    steps = [entry_step(action, row)]
    if charge is not None and charge.held:
        hold = holds.hold_for(action.actor, charge, offline)
        steps = [partial(holds.log_with_hold, row, hold, policies.budgets.lease_ms)]
    if action.call is not None:
        steps += ending_steps(action.call, action.outcome, has_result=True)
    steps += sequences.ran_elsewhere(policies.sequences, action)
    if inboxes.is_writing(action):
        steps.append(partial(inboxes.note_writing, action.actor))
    if charge is not None and charge.limits:
        steps += policies.budgets.publishing()
    # The other modes let everything through, and so many payloads must not stay in memory.
    if (rules := policies.engine.context_rules) and policies.enforcing and decision.allowed:
        steps += ContextCheck(rules, policies.mode, b"").steps(replace(action, payload=decision.payload))
    return steps


def _corrections(request: Request, decision: Decision, sent: Decision) -> list[Step]:
    """What the trail needs if the unanswered commit applied, so that it ends with what happened."""
    row, first = decision.row, sent.row
    assert row is not None and first is not None
    if first.outcome == row.outcome and (first.action is row.action or not request.policies.enforcing):
        if sent.charge is not None and sent.charge.held:  # Its settlement must release that hold.
            decision.charge = sent.charge
        return []
    decision.decision_id = row.decision_id = new_id()
    correction = replace(row, cost=0, correlation_id=request.decision_id)
    steps: list[Step] = [partial(log_with_spend, correction)]
    if sent.charge is not None and sent.charge.held:  # The call never ran, so no estimate may stand either.
        steps = [holds.settlement(request.decision_id, sent.charge, correction)]
    return steps if decision.allowed else steps + giving_back(sent)


def giving_back(call: Decision) -> list[Step]:
    return [partial(give_back, call.counted)] if call.counted else []
