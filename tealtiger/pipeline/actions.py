"""Attempts at deciding an action, with all that surrounds the step: expiry, outages and waits."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Decision,
    GovernanceAction,
    GovernanceMode,
    Reply,
    Row,
    Verdict,
    new_id,
)
from tealtiger.checks import approvals, holds, inboxes, sequences, statuses
from tealtiger.checks.context.check import ContextCheck
from tealtiger.checks.counts import give_back
from tealtiger.checks.holds import HoldKeeper, log_with_spend
from tealtiger.checks.publishing import define
from tealtiger.checks.pushed import CURRENT, CURRENT_KEY, PushedPolicies
from tealtiger.checks.referrals import REFERRALS, announce_again
from tealtiger.checks.resumption import Resumption, approved_call
from tealtiger.checks.running import Presence
from tealtiger.pipeline.context import ContextPipeline
from tealtiger.pipeline.policy_set import Following, PolicySet, compile_policies
from tealtiger.pipeline.settlement import Settler
from tealtiger.pipeline.step import Attempt, DecisionStep, Request, Wait, closing_step, entry_step
from tealtiger.policies.catalog import ToolCatalog
from tealtiger.policies.evaluator import Evaluator
from tealtiger.quotes import Quoter
from tealtiger.settings import Settings
from tealtiger.storage import BackendUnavailable
from tealtiger.store.expiry import sweep
from tealtiger.store.store import Store
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import log
from tealtiger.store.writers import CommitInDoubt, harmless_twice

_SWEEP_SECONDS = 10.0


class Pipeline:
    def __init__(self, store: Store, settings: Settings, engine: Evaluator, mode: GovernanceMode) -> None:
        self.store = store
        self.settings = settings
        self.context = ContextPipeline(store)
        self._quoter = Quoter(settings)
        self._keeper = HoldKeeper(store, settings.hold_seconds)
        self.settler = Settler(store, self._quoter, self._keeper, settings)
        self._next_sweep = 0.0
        self.tools = ToolCatalog(engine.policies)
        self.policies = compile_policies(engine, mode, self._quoter, self._keeper, settings, self.tools, None)
        self.on_push: Callable[[PushedPolicies], None] = lambda _: None
        """For a follower: it must end by calling `use` with that push's time."""
        self._defined: tuple[PolicySet, int] | None = None
        """The set whose limits the store was last told of, and how many restores there had been."""
        self._presence = (
            None if store.backend.in_process else Presence(f"{engine.digest}/{mode}", settings.tool_costs)
        )

    def use(self, engine: Evaluator, mode: GovernanceMode, following: Following | None) -> None:
        """From the next attempt on. Raises PolicyError if a policy cannot fit the tools that are known."""
        if (engine, mode, following) == (self.policies.engine, self.policies.mode, self.policies.following):
            return
        if engine is not self.policies.engine:
            self.tools.use(engine.policies)
        self.policies = compile_policies(
            engine, mode, self._quoter, self._keeper, self.settings, self.tools, following
        )
        self.store.mode = mode
        if self.policies.limits:  # Operators learn of them at the next sweep.
            self._next_sweep = 0.0

    def follow(self) -> None:
        """Take up the latest push, other than by deciding an action."""
        if self.policies.following is not None:
            with suppress(BackendUnavailable):
                self.store.transact(lambda tx: tx.get(CURRENT, CURRENT_KEY))
            if pushed := _newer(self.store.last_seen(CURRENT, CURRENT_KEY), self.policies):
                self.on_push(pushed)

    def begin(self, action: Action) -> Attempt:
        policies, now = self.policies, monotonic()
        if action.kind == "speaker" and not policies.observing:
            verdict = Verdict(limits=policies.engine.limits_for(action))
            return self._attempt(Request(action, new_id(), policies, verdict, now, now, is_evaluated=False))
        try:
            request = Request(action, new_id(), policies, policies.verdict(action), now, now)
        except (KeyboardInterrupt, SystemExit):
            self._interrupted(action, None, None)
            raise
        return self._attempt(request)

    def retry(self, wait: Wait) -> Attempt:
        self._next_sweep = 0.0  # What it waits for may be the hold of a dead process.
        return self._attempt(self._up_to_date(replace(wait.request, started=monotonic())))

    def _up_to_date(self, request: Request) -> Request:
        policies = self.policies
        return request if request.policies is policies else _evaluated(replace(request, policies=policies))

    def has_waited_enough(self, wait: Wait) -> bool:
        """For a reviewer's answer."""
        return monotonic() > wait.request.began + self.settings.referral_wait_seconds

    def abandon(self, attempt: Attempt) -> None:
        """The caller was cancelled before it could act on what an attempt returned."""
        if isinstance(attempt, Resumption):
            for offer in attempt.offers():
                self.store.eventually(offer)
        elif (
            isinstance(attempt, Decision) and attempt.charge is not None and attempt.subject.kind != "speaker"
        ):
            for step in _giving_back(attempt):
                self.store.eventually(step)
            self.settler.settle(attempt, Reply("free"), "cancelled")

    def _attempt(self, request: Request) -> Attempt:
        sent = tx = news = None
        presence = self._presence
        try:
            if request.started >= self._next_sweep:
                self._sweep()
            if request.pending is not None:
                request = self._with_edit(request, request.pending)
            for tx in self.store.transactions():
                if request.policies.following and (
                    pushed := _newer(tx.get(CURRENT, CURRENT_KEY), request.policies)
                ):
                    self.on_push(pushed)
                    request = self._up_to_date(request)
                attempt = sent = DecisionStep(request, tx).run()
                if presence is not None and request.policies is not presence.announced:
                    _announce(presence, news := request.policies, tx)
            if presence is not None and news is not None:
                presence.confirm(news)
            return self._carry_on(request, attempt)
        except BackendUnavailable as error:
            return self._carry_on(request, self._in_outage(request, error, sent))
        except (KeyboardInterrupt, SystemExit):
            self._interrupted(request.action, tx, sent)
            raise

    def _carry_on(self, request: Request, attempt: Attempt) -> Attempt:
        """What follows once an attempt is on record."""
        if type(attempt) is not Decision:
            return attempt if request.is_evaluated else self._attempt(_evaluated(request))
        if attempt.charge is not None and attempt.charge.held:
            self._keeper.keep(attempt.decision_id)
        elif (
            (call := request.action.call) is not None
            and attempt.row is not None
            and call.charge is not None
            and call.charge.amount
        ):
            self.settler.after(call, attempt.row)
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
        if self._presence is not None:
            self._presence.lapse_if_old()
        if self.store.backlog.waiting:
            return
        policies, restores = self.policies, self.store.restores
        if (policies, restores) != self._defined and policies.limits:
            with harmless_twice():
                self.store.transact(partial(define, policies.engine.digest, policies.limits))
            self._defined = policies, restores
        if sweep(self.store):
            self._next_sweep = 0.0

    def _with_edit(self, request: Request, pending: Decision) -> Request:
        """A reviewer may have changed the arguments, and those are judged anew."""
        for referral in self.store.read(REFERRALS, [pending.decision_id]):
            if referral.edited and request.action.payload is pending.subject.payload:
                arguments = approved_call(referral).arguments
                action = replace(request.action, payload=arguments, proposed=None)
                return replace(request, action=action, verdict=request.policies.verdict(action))
        return request

    def _in_outage(self, request: Request, error: BackendUnavailable, sent: Attempt | None) -> Decision:
        """Decide on the last values seen, and keep what must be written once the store is back.

        `sent` is what the step last returned. It holds if its commit went unanswered and yet applied.
        """
        decision = DecisionStep(request, tx := self.store.offline()).run()
        if isinstance(decision, Wait):
            decision = DecisionStep(_evaluated(request), self.store.offline()).run()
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
        self.store.backlog.keep(error, [*steps, *offers], [*if_applied, *offers], vital=vital)
        return decision

    def _interrupted(self, action: Action, tx: Transaction | None, sent: Attempt | None) -> None:
        """The caller gets no decision, so a call never runs. A result's tool has run, and is paid for."""
        call, unsent, applied = action.call, [], []
        if call is not None and call.charge is not None and call.charge.amount:
            unsent = [
                self.settler.ending(
                    call, Reply("answered" if action.outcome == "executed" else "free"), action.outcome
                )
            ]
        elif isinstance(sent, Resumption):
            applied = sent.offers()
        elif isinstance(sent, Decision) and sent.charge is not None and sent.charge.held:
            applied = [self.settler.ending(sent, Reply("free"), "cancelled")]
        if isinstance(sent, Decision):
            applied += _giving_back(sent)
        if unsent or applied:
            self.store.backlog.keep_interrupted(tx, unsent, applied)

    def note(self, row: Row) -> None:
        """Record something that is not a judged action."""
        policies = self.policies
        row.policy_digest, row.tool = policies.engine.digest, row.tool and policies.describer.name(row.tool)
        row.timestamp_ms = self.store.now()
        self.store.eventually(partial(log, row, policies.mode))


def _announce(presence: Presence, policies: PolicySet, tx: Transaction) -> None:
    refusal = policies.following and policies.following.refusal
    problem = policies.engine.scrub(refusal.advice or refusal.reason) if refusal else ""
    presence.announce(policies.engine, policies.mode, policies.following is not None, problem, tx)


def _newer(pushed: PushedPolicies | None, policies: PolicySet) -> PushedPolicies | None:
    return (
        pushed if pushed and policies.following and pushed.pushed_ms > policies.following.pushed_ms else None
    )


def _evaluated(request: Request) -> Request:
    return replace(request, verdict=request.policies.verdict(request.action), is_evaluated=True)


def _awaiting(request: Request, referred: Decision) -> Request:
    """The same action, as the one that the referral's approval will cover."""
    action = request.action
    call = action.call and replace(action.call, charge=None)  # A result's call has been charged.
    action = replace(action, call_id=approvals.call_id_for(referred.decision_id), resumable=False, call=call)
    return Request(
        action,
        new_id(),
        request.policies,
        request.verdict,
        request.started,
        request.started,
        pending=referred,
    )


def _late_steps(request: Request, decision: Decision, offline: Transaction) -> list[Step]:
    action, policies, row, charge = request.action, request.policies, decision.row, decision.charge
    assert row is not None
    steps = [entry_step(action, row)]
    if charge is not None and charge.held:
        hold = holds.hold_for(action.actor, charge, offline)
        steps = [partial(holds.log_with_hold, row, hold, policies.budgets.lease_ms)]
    if action.call is not None and action.call.is_in_sequence:
        steps.append(sequences.ending(action.call, action.outcome == "executed"))
    if action.call is not None and (referral_id := action.call.referral_id):
        steps.append(partial(statuses.call_ended, referral_id, action.outcome))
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
    return steps if decision.allowed else steps + _giving_back(sent)


def _giving_back(call: Decision) -> list[Step]:
    return [partial(give_back, call.counted)] if call.counted else []
