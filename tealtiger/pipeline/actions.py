"""Attempts at deciding an action, with all that surrounds the step: expiry, outages and waits."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from msgspec.structs import replace

from tealtiger.actions import Action, Decision, GovernanceAction, GovernanceMode, Row, Verdict, new_id
from tealtiger.checks import approvals
from tealtiger.checks.holds import HoldKeeper
from tealtiger.checks.publishing import define
from tealtiger.checks.pushed import CURRENT, CURRENT_KEY, PushedPolicies
from tealtiger.checks.referrals import REFERRALS
from tealtiger.checks.resumption import Resumption, approved_call
from tealtiger.checks.running import Presence
from tealtiger.pipeline.context import ContextPipeline
from tealtiger.pipeline.outage import decide_offline, giving_back
from tealtiger.pipeline.policy_set import Following, PolicySet, compile_policies
from tealtiger.pipeline.settlement import Settler
from tealtiger.pipeline.step import Attempt, DecisionStep, Request, Wait
from tealtiger.policies.catalog import ToolCatalog
from tealtiger.policies.evaluator import Evaluator
from tealtiger.quotes import Quoter
from tealtiger.settings import Settings
from tealtiger.storage import BackendUnavailable
from tealtiger.store.expiry import sweep
from tealtiger.store.jobs import Job
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction
from tealtiger.store.waiting import log
from tealtiger.store.writers import harmless_twice
from tealtiger.usage import Reply

_SWEEP_SECONDS = 10.0
_SWEEP_SECONDS_WHILE_WAITING = 0.1


class Pipeline:
    def __init__(self, store: Store, settings: Settings, engine: Evaluator, mode: GovernanceMode) -> None:
        self.store = store
        self.settings = settings
        self.context = ContextPipeline(store)
        self._quoter = Quoter(settings)
        self.keeper = HoldKeeper(store, settings.hold_seconds)
        self.settler = Settler(store, self._quoter, self.keeper, settings)
        self.next_sweep = self._swept = 0.0
        self.tools = ToolCatalog(engine.policies)
        self.policies = compile_policies(engine, mode, self._quoter, self.keeper, settings, self.tools, None)
        self.on_push: Callable[[PushedPolicies], None] = lambda _: None
        """For a follower: it must end by calling `use` with that push's time."""
        self._defined: tuple[PolicySet, int] | None = None
        """The set whose limits the store was last told of, and how many restores there had been."""
        self.presence = (
            None if store.backend.in_process else Presence(f"{engine.digest}/{mode}", settings.tool_costs)
        )

    def use(self, engine: Evaluator, mode: GovernanceMode, following: Following | None) -> None:
        """From the next attempt on. Raises PolicyError if a policy cannot fit the tools that are known."""
        if (engine, mode, following) == (self.policies.engine, self.policies.mode, self.policies.following):
            return
        if engine is not self.policies.engine:
            self.tools.use(engine.policies)
        self.policies = compile_policies(
            engine, mode, self._quoter, self.keeper, self.settings, self.tools, following
        )
        self.store.mode = mode
        if self.policies.limits:  # Operators learn of them at the next sweep.
            self.next_sweep = 0.0

    def follow(self) -> None:
        """Take up the latest push, other than by deciding an action."""
        if self.policies.following is not None:
            with suppress(BackendUnavailable):
                self.store.transact(lambda tx: tx.get(CURRENT, CURRENT_KEY))
            if pushed := _newer(self.store.last_seen(CURRENT, CURRENT_KEY), self.policies):
                self.on_push(pushed)

    def begin(self, action: Action) -> Attempt:
        return self.store.run(self.first_attempt(action))

    def first_attempt(self, action: Action) -> Job[Attempt]:
        policies, now = self.policies, monotonic()
        if action.kind == "speaker" and not policies.observing:
            verdict = Verdict(limits=policies.engine.limits_for(action))
            return _AttemptJob(
                self, Request(action, new_id(), policies, verdict, now, now, is_evaluated=False)
            )
        try:
            return _AttemptJob(self, Request(action, new_id(), policies, policies.verdict(action), now, now))
        except (KeyboardInterrupt, SystemExit):
            _keep_interrupted(self, action, None, None)
            raise

    def retry(self, wait: Wait) -> Attempt:
        # What it waits for may be the hold of a dead process.
        self.next_sweep = min(self.next_sweep, self._swept + _SWEEP_SECONDS_WHILE_WAITING)
        return self.store.run(
            _AttemptJob(self, _up_to_date(replace(wait.request, started=monotonic()), self.policies))
        )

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
            for step in giving_back(attempt):
                self.store.eventually(step)
            self.store.run(self.settler.settlement(attempt, Reply("free"), "cancelled"))

    def sweep(self) -> None:
        self._swept = monotonic()
        self.next_sweep = self._swept + _SWEEP_SECONDS
        if self.presence is not None:
            self.presence.lapse_if_old()
        if self.store.backlog.waiting:
            return
        policies, restores = self.policies, self.store.restores
        if (policies, restores) != self._defined and policies.limits:
            with harmless_twice():
                self.store.transact(partial(define, policies.engine.digest, policies.limits))
            self._defined = policies, restores
        if sweep(self.store):  # There is more, for a request that starts after this one.
            self.next_sweep = monotonic()

    def note(self, row: Row) -> None:
        """Record something that is not a judged action."""
        policies = self.policies
        row.policy_digest, row.tool = policies.engine.digest, row.tool and policies.describer.name(row.tool)
        row.timestamp_ms = self.store.now()
        self.store.eventually(partial(log, row, policies.mode))


class _AttemptJob:
    """One attempt at a request, with all that follows from how its commit ends."""

    __slots__ = ("_news", "_pipeline", "_request", "_sent")

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self._pipeline, self._request = pipeline, request
        self._sent: Attempt | None = None
        """What the step last returned. It holds if its commit went unanswered and yet applied."""
        self._news: PolicySet | None = None

    def prepare(self) -> None:
        pipeline, request = self._pipeline, self._request
        if request.started >= pipeline.next_sweep:
            pipeline.sweep()
        if request.pending is not None:
            self._request = _with_edit(request, request.pending, pipeline.store)

    def step(self, tx: Transaction) -> None:
        pipeline, request = self._pipeline, self._request
        if request.policies.following and (pushed := _newer(tx.get(CURRENT, CURRENT_KEY), request.policies)):
            pipeline.on_push(pushed)
            request = self._request = _up_to_date(request, pipeline.policies)
        self._sent = DecisionStep(request, tx).run()
        if (presence := pipeline.presence) is not None and request.policies is not presence.announced:
            self._news = request.policies
            _announce(presence, request.policies, tx)

    def committed(self) -> Attempt:
        if self._news is not None and (presence := self._pipeline.presence) is not None:
            presence.confirm(self._news)
        assert self._sent is not None
        return self._carry_on(self._sent)

    def in_outage(self, error: BackendUnavailable) -> Attempt:
        return self._carry_on(decide_offline(self._pipeline.store, self._request, error, self._sent))

    def interrupted(self, tx: Transaction | None) -> None:
        _keep_interrupted(self._pipeline, self._request.action, tx, self._sent)

    def _carry_on(self, attempt: Attempt) -> Attempt:
        """What follows once an attempt is on record."""
        pipeline, request = self._pipeline, self._request
        if type(attempt) is not Decision:
            return (
                attempt
                if request.is_evaluated
                else pipeline.store.run(_AttemptJob(pipeline, request.evaluated()))
            )
        if attempt.charge is not None and attempt.charge.held:
            pipeline.keeper.keep(attempt.decision_id)
        elif (
            (call := request.action.call) is not None
            and attempt.row is not None
            and call.charge is not None
            and call.charge.amount
        ):
            pipeline.settler.after(call, attempt.row)
        if request.pending is not None:
            attempt.modified |= (
                attempt.allowed and request.action.payload is not request.pending.subject.payload
            )
        elif (
            not attempt.allowed
            and attempt.action is GovernanceAction.REFER
            and pipeline.settings.referral_wait_seconds
        ):
            return Wait(0.0, _awaiting(request, attempt), referred=attempt)
        return attempt


def _with_edit(request: Request, pending: Decision, store: Store) -> Request:
    """A reviewer may have changed the arguments, and those are judged anew."""
    for referral in store.read(REFERRALS, [pending.decision_id]):
        if referral.edited and request.action.payload is pending.subject.payload:
            arguments = approved_call(referral).arguments
            action = replace(request.action, payload=arguments, proposed=None)
            return replace(request, action=action, verdict=request.policies.verdict(action))
    return request


def _keep_interrupted(
    pipeline: Pipeline, action: Action, tx: Transaction | None, sent: Attempt | None
) -> None:
    """The caller gets no decision, so a call never runs. A result's tool has run, and is paid for."""
    call, unsent, applied = action.call, [], []
    if call is not None and call.charge is not None and call.charge.amount:
        unsent = [
            pipeline.settler.ending(
                call, Reply("answered" if action.outcome == "executed" else "free"), action.outcome
            )
        ]
    elif isinstance(sent, Resumption):
        applied = sent.offers()
    elif isinstance(sent, Decision) and sent.charge is not None and sent.charge.held:
        applied = [pipeline.settler.ending(sent, Reply("free"), "cancelled")]
    if isinstance(sent, Decision):
        applied += giving_back(sent)
    if unsent or applied:
        pipeline.store.backlog.keep_interrupted(tx, unsent, applied)


def _announce(presence: Presence, policies: PolicySet, tx: Transaction) -> None:
    refusal = policies.following and policies.following.refusal
    problem = policies.engine.scrub(refusal.advice or refusal.reason) if refusal else ""
    presence.announce(policies.engine, policies.mode, policies.following is not None, problem, tx)


def _newer(pushed: PushedPolicies | None, policies: PolicySet) -> PushedPolicies | None:
    return (
        pushed if pushed and policies.following and pushed.pushed_ms > policies.following.pushed_ms else None
    )


def _up_to_date(request: Request, policies: PolicySet) -> Request:
    return request if request.policies is policies else replace(request, policies=policies).evaluated()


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
