"""What users and adapters call. The work is blocking, and async callers hop to a thread for it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from msgspec.structs import replace

from tealtiger.actions import (
    Action,
    Actor,
    Decision,
    EscalationReceipt,
    GovernanceAction,
    GovernanceMode,
    ModelRequest,
    Outcome,
    Reply,
    Usage,
    Violation,
    event,
)
from tealtiger.audit import telemetry
from tealtiger.audit.entry import AuditEntry
from tealtiger.checks.freezes import frozen_objection
from tealtiger.checks.placeholders.records import load
from tealtiger.checks.placeholders.revealer import Revealer
from tealtiger.checks.placeholders.streams import Revealing
from tealtiger.checks.published import Definition
from tealtiger.checks.publishing import define
from tealtiger.checks.pushed import PushedPolicies
from tealtiger.checks.resumption import Claim, Resumption
from tealtiger.engine import TealEngine
from tealtiger.forks import new_lock
from tealtiger.hooks.delivery import Hook
from tealtiger.hooks.events import Events
from tealtiger.items import Item, View
from tealtiger.names import check_agent, check_name
from tealtiger.operations.controls import Controls
from tealtiger.operations.opening import open_store
from tealtiger.pipeline.actions import Pipeline
from tealtiger.pipeline.offers import OfferPipeline, Withheld
from tealtiger.pipeline.policy_set import Following, PolicySet, limits_of
from tealtiger.pipeline.step import Attempt, Wait
from tealtiger.policies.tools import ToolSpec
from tealtiger.scope import Names, Run, Scope, current_runs, current_scope, inside, report
from tealtiger.settings import Options, check_mode, load_settings
from tealtiger.storage import Backend
from tealtiger.threads import Threads

T = TypeVar("T")
OnDecision = TypeVar("OnDecision", bound=Callable[[AuditEntry], object])
OnReferral = TypeVar("OnReferral", bound=Callable[[EscalationReceipt], object])

_SMALL_PAYLOAD = 64 * 1024
_SMALL_COUNT = 2000
_NUMBERS = frozenset({int, float, bool, type(None)})

_NOTHING_PUSHED = Violation(
    "policies",
    "deny",
    "POLICIES_UNAVAILABLE",
    "This guard follows pushed policies, and none have been pushed.",
    90,
)
_UNLOADABLE = replace(_NOTHING_PUSHED, reason="This guard cannot load the policies that were last pushed.")

logger = logging.getLogger("tealtiger")


class Governor(Controls):
    """Policies, freezes, budgets, referrals and the audit trail, for any framework."""

    def __init__(
        self,
        engine: TealEngine | None = None,
        mode: GovernanceMode | str | None = None,
        backend: str | Backend | None = None,
        session: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        url, opened = (backend, None) if isinstance(backend, str) else (None, backend)
        self.settings = settings = load_settings(mode=mode, backend=url, session=session, **options)
        if engine is None:
            engine = TealEngine.from_file(settings.policy_file) if settings.policy_file else TealEngine()
        self._chosen_mode = settings.mode
        mode = self._mode_for(_checked(engine), GovernanceMode.OBSERVE)
        if opened is None and engine.state is not None:
            opened = engine.state.backend_for(settings)
        super().__init__(open_store(settings, mode, opened))
        self._in_process = self.store.backend.in_process
        self._threads = Threads()
        self._changing = new_lock()
        self._modules = engine.modules
        self._events = Events(self.store)
        self._pipeline = Pipeline(self.store, settings, engine, mode)
        self._offers = OfferPipeline(self.store)
        self.tools = self._pipeline.tools
        """For adapters: what each agent's tools are, which the policies must fit."""
        self.engine = engine
        if settings.follow_policies:
            self._pipeline.on_push = self._take_up
            self._use(self.engine, Following(0, None if engine.policies else _NOTHING_PUSHED))
            self._pipeline.follow()

    @property
    def policy_set(self) -> PolicySet:
        """For adapters: a new value whenever the engine or the mode changes, so that a cache can tell."""
        return self._pipeline.policies

    @property
    def engine(self) -> TealEngine:
        """Another one holds from this guard's next decision. Other guards keep theirs."""
        return cast(TealEngine, self._pipeline.policies.engine)

    @engine.setter
    def engine(self, engine: TealEngine) -> None:
        with self._changing:
            following = self.policy_set.following
            self._use(_checked(engine), following and Following(following.pushed_ms))

    @property
    def mode(self) -> GovernanceMode:
        """Another one holds from this guard's next decision. Other guards keep theirs."""
        return self._pipeline.policies.mode

    @mode.setter
    def mode(self, mode: GovernanceMode | str) -> None:
        with self._changing:
            self._chosen_mode = check_mode("mode", mode)
            self._pipeline.use(self.engine, self._chosen_mode, self.policy_set.following)

    def push_policies(
        self, policies: TealEngine | str | os.PathLike[str], *, by: str | None = None
    ) -> PushedPolicies:
        """Give an engine or a policy file to every guard on this store that has `follow_policies=True`."""
        engine = (
            TealEngine.from_file(policies) if isinstance(policies, str | os.PathLike) else _checked(policies)
        )
        self.tools.check(engine.policies)
        pushed = self.push_document(engine.digest, engine.as_json(), by=by)
        # An operator can then set a new limit before any follower has acted.
        self.store.transact(partial(define, engine.digest, limits_of(engine)))
        self._pipeline.follow()
        return pushed

    def rollback_policies(self, version: int | None = None, *, by: str | None = None) -> PushedPolicies:
        pushed = super().rollback_policies(version, by=by)
        self._pipeline.follow()
        return pushed

    def _take_up(self, pushed: PushedPolicies) -> None:
        with self._changing:
            following = self.policy_set.following
            if following is None or pushed.pushed_ms <= following.pushed_ms:  # Another thread came first.
                return
            try:
                self._use(
                    TealEngine.from_json(pushed.document, modules=self._modules), Following(pushed.pushed_ms)
                )
            except Exception as error:
                advice = f"Version {pushed.version} of the pushed policies cannot be loaded here. {error}"
                logger.error("%s Every action is denied until another is pushed.", advice)
                self._use(self.engine, Following(pushed.pushed_ms, replace(_UNLOADABLE, advice=advice)))

    def _use(self, engine: TealEngine, following: Following | None) -> None:
        engine = engine.bound_to(self, self._pipeline)
        mode = self._mode_for(engine, GovernanceMode.ENFORCE if following else self.mode)
        self._pipeline.use(engine, mode, following)

    def _definition(self, policy_id: str) -> Definition:
        """This guard's own policy goes first."""
        self._pipeline.follow()
        policies = self.policy_set
        if limits := policies.limits.get(policy_id):
            return Definition(limits, policies.engine.digest)
        return super()._definition(policy_id)

    def _usual_session(self) -> str:
        return self.settings.session

    def _mode_for(self, engine: TealEngine, otherwise: GovernanceMode) -> GovernanceMode:
        # Policies that silently block nothing are a trap.
        return self._chosen_mode or (GovernanceMode.ENFORCE if engine.policies or engine.state else otherwise)

    def on_decision(self, callback: OnDecision, *, wait: bool = False) -> OnDecision:
        """Call this with the entry of each decision and event of this guard. It may be async, or slow.

        With `wait`, it hears only of decisions, and each action waits for it.
        """
        self._events.add(callback, of_referrals=False, wait=wait)
        return callback

    def on_referral(self, callback: OnReferral, *, wait: bool = False) -> OnReferral:
        """Call this with the receipt of each referral that this guard opens."""
        self._events.add(callback, of_referrals=True, wait=wait)
        return callback

    def flush(self) -> None:
        try:
            super().flush()
        finally:
            self._events.flush()

    def close(self) -> None:
        self._events.flush()  # while a hook can still use the guard
        super().close()
        self._events.flush()

    def set_budget(self, agent_id: str, limit: float | None, *, by: str | None = None) -> None:
        super().set_budget(agent_id, limit, by=by)
        if limit is not None and self.mode is not GovernanceMode.ENFORCE:
            logger.warning(
                "The budget of %r blocks only in ENFORCE, and this guard is in %s.", agent_id, self.mode
            )

    @contextmanager
    def scope(self, **names: Unpack[Names]) -> Iterator[Run]:
        """Name the session, conversation, shared TealState context or labels of whatever starts inside.

        It gives the outcome: the decisions in there that were `denied` or are `pending`.
        """
        run = Run(self, is_users=True)
        with inside(current_scope.get().updated(Scope.named(**names)), (*current_runs.get(), run)):
            yield run

    def reply_for(self, refusal: Decision) -> str:
        """What a customer reads in the place of an agent's reply."""
        is_pending = refusal.action is GovernanceAction.REFER
        text = self.settings.pending_text if is_pending else self.settings.denial_text
        return refusal.denial if text is None else text.replace("{decision_id}", refusal.decision_id)

    def reveal(self, text: str, *, secrets: bool = False, **names: Unpack[Names]) -> str:
        """The text with the real values for its placeholders. Those of other conversations stay as they are.

        Call it inside the conversation's `scope`, or give it the same names. What `secret_detection` has
        hidden stays hidden without `secrets`, since a reader could ask the model to repeat it.
        """
        if not isinstance(text, str):
            raise ValueError(f"reveal takes a string, not a {type(text).__name__}.")
        return str(self._revealer(Scope.named(**names), secrets)().reveal(text))

    def reveal_stream(self, *, secrets: bool = False, **names: Unpack[Names]) -> Revealing:
        """`reveal` for chunks, which may cut a placeholder in two. `feed` each, and then `close`."""
        return Revealing(self._revealer(Scope.named(**names), secrets))

    def _revealer(self, named: Scope, secrets: bool) -> Callable[[], Revealer]:
        scope = current_scope.get().updated(named)
        actor, runs = self.actor("user", scope), [run for run in current_runs.get() if run.guard is self]
        if scope.conversation is None and not runs:
            raise ValueError("Call reveal inside the guard.scope of the reply, or name its conversation.")

        def read() -> Revealer:
            latest = (scope.conversation is None and runs[-1].latest) or actor
            is_same_user = (latest.session, latest.labels) == (actor.session, actor.labels)
            values = self.store.transact(partial(load, actor=latest if is_same_user else actor))
            withheld = self.policy_set.secret_kinds
            return Revealer(values, lambda hidden: secrets or withheld.isdisjoint(hidden.kinds))

        return read

    def refusal_behind(self, text: object, run: Run) -> Decision | None:
        """The latest decision of a run for which this text stands."""
        refusals = reversed(list(run.refusals.values()))
        return next((each for each in refusals if text in (each.denial, self.reply_for(each))), None)

    def check_tool(self, agent_id: str, tool_name: str, arguments: dict[str, Any] | None = None) -> Decision:
        """Judge and record a call that you run yourself: if `allowed`, with the decision's `payload`."""
        if not isinstance(tool_name, str):
            raise ValueError(f"tool_name must be a string, not a {type(tool_name).__name__}.")
        actor = self.actor(check_name("agent_id", agent_id))
        decision = self.decide(Action("tool_call", actor, tool_name, {} if arguments is None else arguments))
        if decision.is_in_sequence or (decision.charge is not None and decision.charge.amount):
            self.settle(decision)
        return decision

    def actor(self, agent: str, scope: Scope | None = None, conversation: str = "default") -> Actor:
        """An agent in a scope, by default the current one. A conversation that the scope names wins."""
        named = current_scope.get() if scope is None else scope
        return Actor(
            check_agent(agent),
            named.session or self.settings.session,
            named.conversation or conversation,
            context=named.context,
            labels=named.labels,
        )

    def is_stopped(self, actor: Actor) -> bool:
        """For adapters: whether the actor's agent or labels are frozen."""
        return self.store.transact(partial(frozen_objection, actor=actor)) is not None

    def keyed_hash(self, data: bytes) -> str:
        """A hash that only the guards on this store can compute. It needs no round trip."""
        return self.store.offline().keyed_hash(data)

    def decide(self, action: Action, *, wait_for_review: bool = True) -> Decision:
        """Without `wait_for_review`, a referral is answered as pending at once, whatever the settings."""
        attempt = self._pipeline.begin(action)
        while True:
            try:
                for hook, news in self._news(attempt):
                    hook.hear(news)
            except (KeyboardInterrupt, SystemExit):
                self._pipeline.abandon(attempt)
                raise
            if isinstance(attempt, Decision):
                return attempt if attempt.allowed else _reported(attempt)
            if isinstance(attempt, Resumption):
                return attempt.decision(map(self.decide, attempt.deliveries()))
            if attempt.request.pending and (not wait_for_review or self._pipeline.has_waited_enough(attempt)):
                return _reported(attempt.request.pending)
            time.sleep(attempt.seconds)
            attempt = self._pipeline.retry(attempt)

    async def a_decide(self, action: Action) -> Decision:
        # In memory, a hop to a thread costs more than the decision, unless there is much to scan or count.
        if self._in_process and action.request is None and _is_small(action.payload):
            attempt = self._pipeline.begin(action)
        else:
            for hook in self._events.hooks:
                hook.expect_loop()
            attempt = await self._threads.run(self._pipeline.begin, action, undo=self._pipeline.abandon)
        while True:
            try:
                for hook, news in self._news(attempt):
                    await hook.a_hear(news)
                if isinstance(attempt, Decision):
                    return attempt if attempt.allowed else _reported(attempt)
                if isinstance(attempt, Resumption):
                    return attempt.decision([await self.a_decide(each) for each in attempt.deliveries()])
            except asyncio.CancelledError:
                await self.off_loop(self._pipeline.abandon, attempt)
                raise
            if attempt.request.pending and self._pipeline.has_waited_enough(attempt):
                return _reported(attempt.request.pending)
            await asyncio.sleep(attempt.seconds)
            attempt = await self._threads.run(self._pipeline.retry, attempt, undo=self._pipeline.abandon)

    async def a_claim_referral(self, decision_id: str, agent: str) -> Claim:
        undo = partial(self.release_referral, in_history=True)
        return await self._threads.run(self.claim_referral, decision_id, agent, undo=undo)

    def as_sent(self, call: Decision, request: ModelRequest) -> Decision | None:
        """For a model call whose request turns out to differ from the one that was judged.

        The decision to settle it with, or None if it could cost more than was held and must be decided anew.
        """
        return self._pipeline.settler.as_sent(call, request)

    def settle(
        self, call: Decision, usage: Usage | Reply | None = None, outcome: Outcome = "executed"
    ) -> None:
        """End a model call, or a tool call with no result to judge: release its hold, charge its cost.

        Give a `Reply` to say that a call which did not finish had been sent. Otherwise such a call is free.
        """
        self._pipeline.settler.settle(call, _as_reply(usage, outcome), outcome)

    async def a_settle(
        self, call: Decision, usage: Usage | Reply | None = None, outcome: Outcome = "executed"
    ) -> None:
        reply, settler = _as_reply(usage, outcome), self._pipeline.settler
        is_reported = reply.state == "answered" and reply.usage is not None and settler.has_priced
        if self._in_process and (is_reported or reply.state == "free" or call.subject.request is None):
            settler.settle(call, reply, outcome)
        else:
            await self.off_loop(settler.settle, call, reply, outcome)

    def abandon(self, call: Decision) -> None:
        """End an allowed call that never started. It counts toward no limit."""
        self._pipeline.abandon(call)

    def correct(self, call: Decision, reply: Reply) -> None:
        """Replace the estimate that a model call was settled with, now that its usage has arrived."""
        self._pipeline.settler.settle(call, reply, "executed", is_late=True)

    def withheld_tools(self, request: Action, specs: Sequence[ToolSpec]) -> Withheld:
        """For a model call, if `policy_set.screens_tools`: the tools that its model may not read about."""
        return self._offers.withheld(self.policy_set, request, specs)

    def view(self, actor: Actor, items: Sequence[Item]) -> View:
        """Give a model request's messages to TealState, if there is one, and learn which may be sent."""
        view = self._pipeline.context.view(self.policy_set, actor, items)
        if view.refusal is not None:
            report(view.refusal)
        return view

    async def a_view(self, actor: Actor, items: Sequence[Item]) -> View:
        return await self.off_loop(self.view, actor, items)

    def carry_over(self, source: Actor, target: Actor) -> None:
        """One conversation's words go into another, so its taint does too. Never raises."""
        self._pipeline.context.carry_over(source, target)

    def note(
        self,
        actor: Actor,
        kind: str,
        code: str,
        reason: str,
        *,
        denied: bool = False,
        tool: str | None = None,
    ) -> str:
        """Record something that is not a judged action, such as a chat with no speaker left.

        Returns the line to answer with, if it was denied.
        """
        row = event(kind, actor, code, reason, source="policy", tool=tool)
        if denied:
            row.action, row.outcome = GovernanceAction.DENY, "blocked"
        self._pipeline.note(row)
        subject = Action("model_call", actor)
        decision = Decision(
            row.decision_id, subject, row.action, not denied, reason=reason, reason_codes=[code], row=row
        )
        return (_reported(decision) if denied else decision).denial

    async def off_loop(self, blocking: Callable[..., T], *arguments: Any) -> T:
        """Run in one of the guard's own threads, to the end even if the caller is cancelled."""
        return await self._threads.run(blocking, *arguments)

    def _news(self, attempt: Attempt) -> Sequence[tuple[Hook, object]]:
        """What the hooks are to hear of a decision that an attempt recorded."""
        if not (self._events.hooks or telemetry.active()):
            return ()
        decision = attempt.referred if isinstance(attempt, Wait) else attempt
        if not isinstance(decision, Decision) or decision.row is None:
            return ()
        if telemetry.active():
            telemetry.report(decision.row)
        return self._events.decided(decision, decision.row) if self._events.hooks else ()


def _reported(refusal: Decision) -> Decision:
    report(refusal)
    return refusal


def _as_reply(usage: Usage | Reply | None, outcome: Outcome) -> Reply:
    if isinstance(usage, Reply):
        return usage
    is_billed = outcome == "executed" or (usage is not None and outcome != "cached")
    return Reply("answered", usage) if is_billed else Reply("free")


def _checked(engine: object) -> TealEngine:
    if not isinstance(engine, TealEngine):
        raise ValueError(f"engine must be a TealEngine, not a {type(engine).__name__}.")
    return engine


def _is_small(payload: object) -> bool:
    """Whether scanning it is quicker than a hop to a thread would be worth. Looks at a few values only."""
    if type(payload) is str:
        return len(payload) <= _SMALL_PAYLOAD
    size, level = 0, [payload]
    for value in level:
        if type(value) is str:
            size += len(value)
        elif type(value) is dict or type(value) is list:
            if len(level) + len(value) > _SMALL_COUNT:
                return False
            level += value.values() if type(value) is dict else value
        elif type(value) not in _NUMBERS:
            return False
    return size <= _SMALL_PAYLOAD
