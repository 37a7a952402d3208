"""The step that decides an action: freezes, verdict, limits, approvals and its entry, in one commit."""

import time
from collections.abc import Sequence
from functools import partial

from msgspec import UNSET, Struct, field
from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Decision,
    GovernanceAction,
    GovernanceMode,
    Verdict,
    Violation,
    strongest,
)
from tealtiger.audit.describe import Describer
from tealtiger.audit.record import Row
from tealtiger.engine import TealEngine
from tealtiger.ledger.backlog import Step
from tealtiger.ledger.control import AGENTS, AgentState, agent_state, join_namespace
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.ledger.store import Transaction
from tealtiger.review import approvals, referrals
from tealtiger.review.referrals import Referral
from tealtiger.settings import Settings
from tealtiger.spend.accounts import SPENT, agent_account
from tealtiger.spend.budgets import Charge
from tealtiger.spend.quotes import Quoter, WouldBlock

_PRICED_KINDS = ("tool_call", "model_call", "speaker")
_UNAVAILABLE = Violation("backend", "deny", "BACKEND_UNAVAILABLE", "The governance store is unavailable.", 90)
_REVIEW_POLL_SECONDS = 0.1


class Case(Struct, gc=False):
    """One action on its way to a decision."""

    action: Action
    decision_id: str
    on_loop: bool = False
    """It is being attempted on the caller's event loop, so it raises WouldBlock rather than be slow."""
    verdict: Verdict = field(default_factory=Verdict)
    payload_hash: str = ""
    began: float = 0.0
    started: float = 0.0
    """When the first attempt began, and when this one did."""
    pause: float = 0.0
    """With no decision: how long to wait before the next attempt."""
    preliminary: bool = False
    """The policies have not been asked yet, so only a denial is recorded."""
    awaiting: Decision | None = None
    """The referral that this action waits on, in place."""
    awaiting_until: float = 0.0
    resolved: Sequence[Referral] = ()
    """With no decision: the resolutions that take this turn's place."""
    opened: Referral | None = None
    recorded: list[Decision] = []
    """What listeners have yet to hear of, like `opened`."""


class Judge:
    def __init__(self, engine: TealEngine, mode: GovernanceMode, settings: Settings) -> None:
        self.quoter = Quoter(settings, estimates=mode is not GovernanceMode.OBSERVE)
        self.describer = Describer(engine.scrub)
        self._digest = engine.digest
        self._settings = settings
        self._context = engine.state
        self._enforcing = mode is GovernanceMode.ENFORCE
        self._observing = mode is GovernanceMode.OBSERVE

    def rule(self, case: Case, tx: Transaction) -> Decision | None:
        """None when there is no decision yet: the case says why."""
        action, verdict = case.action, case.verdict
        case.opened, case.resolved, case.pause = None, (), 0.0
        decision = self._draft(case, tx)
        violations = list(verdict.violations)
        # A result is never held up by a freeze: its tool has run, and hiding that invites a repeat.
        if action.call is None:
            state = self._acting_agent(tx, action.actor.agent)
            if frozen := _frozen(tx, action, state):
                self._conclude(decision, verdict, [frozen], binding=True)
                return self._record(tx, case, decision)
            if action.resumable and state.inbox and self._enforcing:
                if case.on_loop:  # delivering a resolution may wait on a rate limit
                    raise WouldBlock
                case.resolved = approvals.take_resolved(tx, action.actor, state)
                if case.resolved:
                    return None
            if action.kind in _PRICED_KINDS:
                decision.charge = self._quote(tx, case, state, violations)
        for policy in verdict.limits:
            if violation := policy.check_state(action, case.payload_hash, tx):
                violations.append(violation)
        if self._context and action.kind == "tool_result" and not self._observing:
            violations += self._context.objections_to_result(action, verdict.encoded)
        if violations or case.preliminary or approvals.is_resumed(action):
            return self._rule_on_objections(tx, case, decision, violations)
        return self._record(tx, case, decision)

    def rule_offline(self, case: Case, tx: Transaction) -> Decision:
        """Decide from the last freezes seen. `tx` is only read."""
        action, verdict = case.action, case.verdict
        decision = self._draft(case, tx)
        state = agent_state(tx, action.actor.agent)
        frozen = _frozen(tx, action, state) if action.call is None else None
        violations = [frozen] if frozen else list(verdict.violations)
        # A result and a past message exist already, and to refuse one would only lose it.
        is_new = action.call is None and not action.recalled
        needs_store = is_new or verdict.limits or strongest(violations) is GovernanceAction.REFER
        if self._enforcing and needs_store:
            violations.append(_UNAVAILABLE)
        if violations:
            self._conclude(decision, verdict, violations, binding=self._enforcing or frozen is not None)
        if decision.allowed and action.kind in _PRICED_KINDS:
            decision.charge = self._quote(tx, case, state, [])
        decision.row = self._row(tx, case, decision)
        return decision

    def late_steps(self, decision: Decision) -> list[Step]:
        """What records a decision of `rule_offline`, once the store is back."""
        assert decision.row is not None
        steps: list[Step] = [partial(write, decision.row, without_data(decision.subject.call))]
        if self._context and self._enforcing and decision.allowed:
            steps.append(partial(self._context.record_allowed, decision))
        return steps

    def _draft(self, case: Case, tx: Transaction) -> Decision:
        action, encoded = case.action, case.verdict.encoded
        case.payload_hash = keyed_hash(join_namespace(tx).secret, encoded) if encoded else ""
        return Decision(case.decision_id, action, payload=action.payload, policy_digest=self._digest)

    def _acting_agent(self, tx: Transaction, agent: str) -> AgentState:
        state = agent_state(tx, agent)
        if not state.seen:
            state = replace(state, seen=True)
            tx.put(AGENTS, agent, state)
        return state

    def _quote(self, tx: Transaction, case: Case, state: AgentState, violations: list[Violation]) -> Charge:
        charge, unpriced = self.quoter.quote(
            tx, case.action, state.budget, case.verdict.cost_limits, case.on_loop
        )
        if charge.limits and not self._observing:
            violations += unpriced
            violations += charge.objections(tx.refused, self._settings.budget_wait_seconds)
            charge.require_room(tx)
        return charge

    def _rule_on_objections(
        self, tx: Transaction, case: Case, decision: Decision, violations: list[Violation]
    ) -> Decision | None:
        action = case.action
        if self._enforcing and (pause := _worth_waiting(violations, time.monotonic() - case.began)):
            case.pause = pause
            return None
        verdict = strongest(violations)
        if case.preliminary and verdict is not GovernanceAction.DENY:
            return None
        referred = verdict is GovernanceAction.REFER or approvals.is_resumed(action)
        if self._enforcing and referred and verdict is not GovernanceAction.DENY:
            return self._rule_on_referral(tx, case, decision, violations)
        if violations:
            self._conclude(decision, case.verdict, violations, binding=self._enforcing)
        return self._record(tx, case, decision)

    def _rule_on_referral(
        self, tx: Transaction, case: Case, decision: Decision, violations: list[Violation]
    ) -> Decision | None:
        referral = approvals.referral_for(tx, case.action)
        if obstacle := approvals.obstacle(tx, case.action, referral):
            violations = [obstacle]
            if referral is not None:
                referrals.mark_delivered(tx, referral.recipient, referral.request.decision_id)
        elif referral is not None and referral.status == "approved":
            referrals.close(tx, referral)
            decision.approval_id = referral.approval_id
            violations = [replace(v, effect="flag") if v.effect == "refer" else v for v in violations]
            violations.append(Violation("approval", "flag", "REFER_RESOLVED", "A reviewer approved this.", 0))
        elif case.awaiting is not None:
            case.pause = _REVIEW_POLL_SECONDS
            return None
        self._conclude(decision, case.verdict, violations, binding=True)
        self._record(tx, case, decision, referral)
        if decision.action is GovernanceAction.REFER:
            if referral is None:
                case.opened = approvals.refer(tx, decision, self._settings.referral_seconds)
            else:
                decision.decision_id = referral.request.decision_id
        return decision

    def _conclude(
        self, decision: Decision, verdict: Verdict, violations: list[Violation], *, binding: bool
    ) -> None:
        decision.conclude(violations)
        if not binding:
            return
        if decision.action in (GovernanceAction.DENY, GovernanceAction.REFER):
            decision.allowed, decision.payload, decision.charge = False, None, None
        elif verdict.redacted is not UNSET:
            decision.payload, decision.modified = verdict.redacted, True

    def _record(
        self, tx: Transaction, case: Case, decision: Decision, referral: Referral | None = None
    ) -> Decision:
        action, charge = case.action, decision.charge
        if decision.action is not GovernanceAction.REFER:
            for policy in case.verdict.limits:
                policy.record(action, case.payload_hash, tx, decision.action is not GovernanceAction.DENY)
        if self._context and decision.allowed:
            self._context.record_allowed(decision, tx)
        if (
            charge is not None
            and charge.amount
            and charge.limits
            and self._enforcing
            and action.kind != "speaker"
        ):
            charge.hold(tx, decision.decision_id, action.actor, self._settings.hold_seconds)
            decision.charge = replace(charge, held=True)
        row = decision.row = self._row(tx, case, decision)
        if referral is not None:
            row.correlation_id = referral.request.decision_id
        write(row, action.call, tx)
        return decision

    def _row(self, tx: Transaction, case: Case, decision: Decision) -> Row:
        row = self.describer.row(decision, case.verdict.findings, case.payload_hash or None)
        row.timestamp_ms = tx.now
        row.evaluation_us = int((time.monotonic() - case.started) * 1e6) + 1
        call = case.action.call
        if call is not None and call.charge is not None and case.action.outcome == "executed":
            row.cost = call.charge.amount
        return row


def write(row: Row, settled: Decision | None, tx: Transaction) -> None:
    """Log a row. With the call that it ends, charge the row's cost, so the trail sums to the spend."""
    spent = SPENT + agent_account(row.actor.agent)
    if settled is not None and settled.charge is not None:
        settled.charge.settle(tx, settled.decision_id, row.cost)
    row.cumulative_cost = tx.store.counters.get(spent, 0) + tx.adds.setdefault(spent, 0)
    tx.log(row)


def without_data(call: Decision | None) -> Decision | None:
    """As much of a call as `write` needs. The rest would stay in memory for the length of an outage."""
    return call and Decision(
        call.decision_id, Action(call.subject.kind, call.subject.actor), charge=call.charge
    )


def _frozen(tx: Transaction, action: Action, state: AgentState) -> Violation | None:
    if action.recalled:
        return None
    agent, freeze = action.actor.agent, state.freeze or join_namespace(tx).freeze
    for other in (action.executor, *action.works_for):
        if freeze is None and other is not None:
            agent, freeze = other, agent_state(tx, other).freeze
    if freeze is None:
        return None
    return Violation("freeze", "deny", "AGENT_FROZEN", f"Agent {agent!r} is frozen.", 100)


def _worth_waiting(violations: list[Violation], waited: float) -> float:
    """How long to pause, if all that denies the action may lapse within its patience."""
    blocking = [v for v in violations if v.effect == "deny" or v.patience]
    if blocking and all(v.retry_after and waited + v.retry_after <= v.patience for v in blocking):
        return max(v.retry_after for v in blocking)
    return 0.0
