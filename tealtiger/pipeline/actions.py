"""Attempts at deciding an action, with all that surrounds the step: expiry, outages, waits and settlement."""

import logging
from collections.abc import Callable
from functools import cache, partial
from time import monotonic

import msgspec
from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Decision,
    GovernanceAction,
    GovernanceMode,
    Outcome,
    Row,
    Usage,
    Verdict,
    new_id,
)
from tealtiger.audit import telemetry
from tealtiger.checks import approvals
from tealtiger.checks.accounts import release_hold, warn_if_near, write_entry
from tealtiger.checks.approvals import Resumption
from tealtiger.checks.context.check import ContextCheck
from tealtiger.checks.referrals import REFERRALS, announce_again
from tealtiger.pipeline.context import ContextPipeline
from tealtiger.pipeline.policy_set import compile_policies
from tealtiger.pipeline.step import Attempt, Request, Wait, run_step
from tealtiger.policies.evaluator import Evaluator
from tealtiger.pricing import Quoter, cost_of, how_to_price
from tealtiger.settings import Settings
from tealtiger.storage import BackendUnavailable
from tealtiger.store.backlog import CommitInDoubt
from tealtiger.store.expiry import sweep
from tealtiger.store.store import Store
from tealtiger.store.transaction import Step, Transaction

_SWEEP_SECONDS = 10.0

logger = logging.getLogger("tealtiger")


class Pipeline:
    def __init__(self, store: Store, settings: Settings, engine: Evaluator, mode: GovernanceMode) -> None:
        self.store = store
        self.settings = settings
        self.context = ContextPipeline(store)
        self.has_priced = False
        """The price list is loaded, which takes long enough to stall an event loop."""
        self._quoter = Quoter(settings)
        self._next_sweep = 0.0
        self.policies = compile_policies(engine, mode, self._quoter, settings)

    def use(self, engine: Evaluator, mode: GovernanceMode) -> None:
        """From the next attempt on."""
        self.policies = compile_policies(engine, mode, self._quoter, self.settings)
        self.store.mode = mode

    def begin(self, action: Action) -> Attempt:
        policies, now = self.policies, monotonic()
        if action.kind == "speaker" and not policies.observing:
            verdict = Verdict(limits=policies.engine.limits_for(action))
            return self._attempt(Request(action, new_id(), policies, verdict, now, now, is_evaluated=False))
        return self._attempt(Request(action, new_id(), policies, policies.verdict(action), now, now))

    def retry(self, wait: Wait) -> Attempt:
        request = replace(wait.request, started=monotonic())
        if request.policies is not (policies := self.policies):
            request = replace(request, policies=policies, verdict=policies.verdict(request.action))
        self._next_sweep = 0.0  # What it waits for may be the hold of a dead process.
        return self._attempt(request)

    def has_waited_enough(self, wait: Wait) -> bool:
        """For a reviewer's answer."""
        return monotonic() > wait.request.began + self.settings.referral_wait_seconds

    def abandon(self, attempt: Attempt) -> None:
        """The caller was cancelled before it could act on what an attempt returned."""
        if isinstance(attempt, Resumption):
            self.store.eventually(attempt.offer_again)
        elif (
            isinstance(attempt, Decision) and attempt.charge is not None and attempt.subject.kind != "speaker"
        ):
            self.settle(attempt, None, "cancelled")

    def _attempt(self, request: Request) -> Attempt:
        try:
            if request.started >= self._next_sweep:
                self._sweep()
            if request.pending is not None:
                request = self._with_edit(request, request.pending)
            attempt = _judged(request, self.store.transact)
        except BackendUnavailable as error:
            attempt = self._in_outage(request, error)
        if type(attempt) is not Decision:
            return attempt
        call, row = request.action.call, attempt.row
        if call is not None and call.charge is not None and row is not None and row.cost:
            warn_if_near(self.store, call.subject.actor, call.charge, row.cost)
        if request.pending is not None:
            attempt.modified |= (
                attempt.allowed and request.action.payload is not request.pending.subject.payload
            )
        elif (
            not attempt.allowed
            and attempt.action is GovernanceAction.REFER
            and self.settings.referral_wait_seconds
        ):
            return Wait(0.0, _awaiting(request, attempt), referred=attempt)
        return attempt

    def _sweep(self) -> None:
        self._next_sweep = monotonic() + _SWEEP_SECONDS
        if not self.store.backlog.waiting and sweep(self.store):
            self._next_sweep = 0.0

    def _with_edit(self, request: Request, pending: Decision) -> Request:
        """A reviewer may have changed the arguments, and those are judged anew."""
        for referral in self.store.read(REFERRALS, [pending.decision_id]):
            if referral.edited and request.action.payload is pending.subject.payload:
                arguments = approvals.approved_call(referral).arguments
                action = replace(request.action, payload=arguments, proposed=None)
                return replace(request, action=action, verdict=request.policies.verdict(action))
        return request

    def _in_outage(self, request: Request, error: BackendUnavailable) -> Decision:
        """Decide on the last values seen, and keep what must be written once the store is back."""
        decision = _judged(request, lambda step: step(self.store.offline()))
        assert isinstance(decision, Decision) and decision.row is not None
        sent = error.result if isinstance(error, CommitInDoubt) else None
        offers: list[Step] = [sent.offer_again] if isinstance(sent, Resumption) else []
        if approvals.is_resumed(request.action):
            offers.append(partial(announce_again, approvals.resumed_id(request.action)))
        steps = _late_steps(request, decision)
        if_applied = _corrections(request, decision, sent) if isinstance(sent, Decision) else steps
        vital = bool(offers or decision.row.cost)
        self.store.backlog.keep(error, [*steps, *offers], [*if_applied, *offers], vital=vital)
        return decision

    def note(self, row: Row) -> None:
        """Record something that is not a judged action."""
        policies = self.policies
        row.policy_digest, row.tool = policies.engine.digest, row.tool and policies.describer.name(row.tool)
        self.store.eventually(lambda tx: tx.log(row, policies.mode))

    def settle(self, call: Decision, usage: Usage | None, outcome: Outcome) -> None:
        """The end of a call: its hold is released, and its real cost is charged and recorded."""
        action, charge = call.subject, call.charge
        assert call.row is not None
        row = Row(
            new_id(),
            "tool_result" if action.request is None else "model_result",
            action.actor,
            outcome=outcome,
            source="budget",
            policy_digest=call.policy_digest,
            tool=call.row.tool,
            correlation_id=call.decision_id,
            timestamp_ms=self.store.now(),
            mode=call.row.mode,
            approval_id=call.approval_id,
            trace_id=call.row.trace_id,
        )
        if usage is not None and outcome != "cached":
            self._price(row, call, usage)
        elif outcome == "executed" and charge is not None:
            row.cost = charge.amount
            if action.request is not None:
                row.codes = ("USAGE_UNREPORTED",)
                row.reason = "The provider reported no usage, so the cost is the estimate, if one was made."
        self.store.eventually(partial(write_entry, row, charge))
        if row.cost and charge is not None:
            warn_if_near(self.store, action.actor, charge, row.cost)
        if telemetry.active():
            telemetry.report(row)

    def _price(self, row: Row, call: Decision, usage: Usage) -> None:
        request, charge = call.subject.request, call.charge
        assert request is not None and charge is not None
        cost = cost_of(request, usage, self.settings.prices)
        self.has_priced = True
        row.metadata = msgspec.structs.asdict(usage)
        if cost is None:
            row.codes, row.reason = ("MODEL_UNPRICED",), how_to_price(usage.model)
            _warn_once(row.reason)
        else:
            row.cost = max(0, cost)
        self._quoter.learn(row.actor.agent, request, charge.input_tokens, usage)


def _judged(request: Request, run: Callable[[Callable[[Transaction], Attempt]], Attempt]) -> Attempt:
    attempt = run(partial(run_step, request))
    if request.is_evaluated or type(attempt) is not Wait:
        return attempt
    verdict = request.policies.verdict(request.action)
    return run(partial(run_step, replace(request, verdict=verdict, is_evaluated=True)))


def _awaiting(request: Request, referred: Decision) -> Request:
    """The same action, as the one that the referral's approval will cover."""
    action = request.action
    call = action.call and replace(action.call, charge=None)  # A result's call has been charged.
    action = replace(action, call_id=approvals.call_id_for(referred.decision_id), resumable=False, call=call)
    verdict = request.verdict if request.is_evaluated else request.policies.verdict(action)
    return Request(
        action, new_id(), request.policies, verdict, request.started, request.started, pending=referred
    )


def _late_steps(request: Request, decision: Decision) -> list[Step]:
    assert decision.row is not None
    action, policies = request.action, request.policies
    steps: list[Step] = [partial(write_entry, decision.row, action.call.charge if action.call else None)]
    if decision.charge is not None and decision.charge.limits:
        steps.append(policies.budgets.publish)
    # The other modes let everything through, and so many payloads must not stay in memory.
    if (rules := policies.engine.context_rules) and policies.enforcing and decision.allowed:
        check, going_on = ContextCheck(rules, policies.mode, b""), replace(action, payload=decision.payload)
        steps.append(lambda tx: check.record(going_on, "", tx, True))
    return steps


def _corrections(request: Request, decision: Decision, sent: Decision) -> list[Step]:
    """What the trail needs if the unanswered commit applied, so that it ends with what happened."""
    row, first = decision.row, sent.row
    assert row is not None and first is not None
    if first.outcome == row.outcome and (
        first.action is row.action or row.mode is not GovernanceMode.ENFORCE
    ):
        return []
    decision.decision_id = row.decision_id = new_id()
    correction = replace(row, cost=0, correlation_id=request.decision_id)
    return [partial(write_entry, correction, None), partial(release_hold, request.decision_id)]


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)
