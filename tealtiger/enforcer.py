"""A guard, as its adapters see it. The work is blocking, and async callers hop to a thread for it."""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tealtiger.actions import Action, Actor, Decision, GovernanceAction, GovernanceMode, Outcome, event
from tealtiger.audit import telemetry
from tealtiger.batching import Batcher
from tealtiger.checks import notices, resumption
from tealtiger.checks.freezes import frozen_objection
from tealtiger.checks.referrals import REFERRALS
from tealtiger.checks.resumption import Claim, Resumption
from tealtiger.engine import TealEngine
from tealtiger.hooks.delivery import Hook
from tealtiger.hooks.events import Events
from tealtiger.items import Item, View
from tealtiger.names import check_agent, check_name
from tealtiger.operations import reports
from tealtiger.pipeline.actions import Pipeline
from tealtiger.pipeline.offers import OfferPipeline, Withheld
from tealtiger.pipeline.policy_set import PolicySet
from tealtiger.pipeline.step import Attempt, Wait
from tealtiger.policies.tools import ToolSpec
from tealtiger.scope import Run, Scope, current_scope, report
from tealtiger.settings import Settings
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS
from tealtiger.switching import PolicySwitch
from tealtiger.threads import Threads
from tealtiger.tokens import has_tokeniser
from tealtiger.usage import ModelRequest, Reply, Usage

T = TypeVar("T")
Unsettled = list[asyncio.Future[None]]
"""Settlements that wait to be sent with the next decision."""

_SMALL_PAYLOAD = 64 * 1024
_SMALL_COUNT = 2000
_NUMBERS = frozenset({int, float, bool, type(None)})


class Enforcer:
    """Gets a decision for each action that an adapter brings, and settles the calls that it allowed."""

    def __init__(self, store: Store, settings: Settings, engine: TealEngine, mode: GovernanceMode) -> None:
        self.store = store
        self.settings = settings
        self.events = Events(store)
        self._in_process = store.backend.in_process
        self._threads = Threads()
        self._batcher = Batcher(store, self._threads)
        self._settling: WeakValueDictionary[Hashable, asyncio.Future[None]] = WeakValueDictionary()
        """By loop and conversation: the last settlement that was deferred, which decisions there follow."""
        self._pipeline = Pipeline(store, settings, engine, mode)
        self._offers = OfferPipeline(store)
        self.tools = self._pipeline.tools
        """What each agent's tools are, which the policies must fit."""
        self.switch = PolicySwitch(self._pipeline, engine)

    @property
    def policy_set(self) -> PolicySet:
        """A new value whenever the engine or the mode changes, so that a cache can tell."""
        return self._pipeline.policies

    @property
    def engine(self) -> TealEngine:
        return self.switch.engine

    @property
    def mode(self) -> GovernanceMode:
        return self._pipeline.policies.mode

    def reply_for(self, refusal: Decision) -> str:
        """What a customer reads in the place of an agent's reply."""
        is_pending = refusal.action is GovernanceAction.REFER
        text = self.settings.pending_text if is_pending else self.settings.denial_text
        return refusal.denial if text is None else text.replace("{decision_id}", refusal.decision_id)

    def refusal_behind(self, text: object, run: Run) -> Decision | None:
        """The latest decision of a run for which this text stands."""
        refusals = reversed(list(run.refusals.values()))
        return next((each for each in refusals if text in (each.denial, self.reply_for(each))), None)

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
        """Whether the actor's agent or labels are frozen."""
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
        is_small = _is_small(action.payload)
        # In memory, a hop to a thread costs more than the decision, unless there is much to scan or count.
        if (
            is_small
            and self._in_process
            and (action.request is None or self._is_quick_to_quote(action.request))
        ):
            attempt = self._pipeline.begin(action)
        else:
            attempt = await self._begin_off_loop(action, is_small)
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

    def _is_quick_to_quote(self, request: ModelRequest) -> bool:
        is_loaded = self._pipeline.settler.has_priced and has_tokeniser()
        return is_loaded and not request.media and _is_small(list(request.input_parts()))

    async def _begin_off_loop(self, action: Action, is_small: bool) -> Attempt:
        for hook in self.events.hooks:
            hook.expect_loop()
        # A long scan must hold up no other decision. In an outage, there is no commit to share.
        is_batched = is_small and not self.store.backlog.waiting
        # A result ends a call that has run. It would be lost if its caller were cancelled in this wait.
        settling = None if action.call else self._settling.get(_place_of(action))
        if settling and not settling.done() and not (is_batched and self._batcher.is_coming(settling)):
            self._batcher.hurry()
            await asyncio.wait([settling])
        if is_batched:
            work = self._batcher.add(partial(self._pipeline.first_attempt, action))
        else:
            work = self._threads.start(self._pipeline.begin, action)
        return await self._threads.finish(work, self._pipeline.abandon)

    def referral_state(self, decision_id: str) -> str | None:
        """Pending, approved or rejected, or None once it has been used or has expired."""
        return next((referral.status for referral in self.store.read(REFERRALS, [decision_id])), None)

    def claim_referral(self, decision_id: str, agent: str) -> Claim:
        """Take an approval in order to resume it. End with `release_referral`."""
        check_name("decision_id", decision_id)
        reports.catch_up(self.store)
        return self.store.transact(partial(resumption.claim, decision_id, agent))

    def release_referral(self, claim: Claim, in_history: bool) -> None:
        """Unless the resumed turn is `in_history`, the conversation's next one is told how it ended."""
        referral = claim.referral
        notice = "" if in_history or referral.kind != "tool_call" else notices.has_run(referral)
        self.store.eventually(partial(resumption.end_claim, referral.id, notice, self.store.now() + DAY_MS))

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
        self.store.run(self._pipeline.settler.settlement(call, _as_reply(usage, outcome), outcome))

    async def a_settle(
        self,
        call: Decision,
        usage: Usage | Reply | None = None,
        outcome: Outcome = "executed",
        unsettled: Unsettled | None = None,
    ) -> None:
        """Given `unsettled`, it may go with the next decision, and the caller owes a `finish_settling`."""
        reply, settler = _as_reply(usage, outcome), self._pipeline.settler
        settlement = partial(settler.settlement, call, reply, outcome)
        is_reported = reply.state == "answered" and reply.usage is not None
        # Any other needs an estimate, for which tokens are counted.
        is_quick = is_reported or reply.state == "free" or call.subject.request is None
        if self._in_process and is_quick and (settler.has_priced or not is_reported):
            self.store.run(settlement())
        elif self._in_process or not is_quick or self.store.backlog.waiting:
            await self.off_loop(self.settle, call, reply, outcome)
        elif unsettled is None:
            await self.finish_settling([self._batcher.add(settlement, is_deferred=True)])
        else:
            unsettled.append(future := self._batcher.add(settlement, is_deferred=True))
            self._settling[_place_of(call.subject)] = future

    async def finish_settling(self, unsettled: Unsettled) -> None:
        if unsettled and self._batcher.is_coming(unsettled[-1]):
            self._batcher.hurry()
        while unsettled:
            await self._threads.finish(unsettled.pop())

    def settle_for_closed_loops(self) -> None:
        self._batcher.end_closed_loops()

    def abandon(self, call: Decision) -> None:
        """End an allowed call that never started. It counts toward no limit."""
        self._pipeline.abandon(call)

    def correct(self, call: Decision, reply: Reply) -> None:
        """Replace the estimate that a model call was settled with, now that its usage has arrived."""
        self.store.run(self._pipeline.settler.settlement(call, reply, "executed", is_late=True))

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
        if not (self.events.hooks or telemetry.active()):
            return ()
        decision = attempt.referred if isinstance(attempt, Wait) else attempt
        if not isinstance(decision, Decision) or decision.row is None:
            return ()
        if telemetry.active():
            telemetry.report(decision.row)
        return self.events.decided(decision, decision.row) if self.events.hooks else ()


def _place_of(action: Action) -> Hashable:
    return asyncio.get_running_loop(), action.actor.session, action.actor.conversation


def _reported(refusal: Decision) -> Decision:
    report(refusal)
    return refusal


def _as_reply(usage: Usage | Reply | None, outcome: Outcome) -> Reply:
    if isinstance(usage, Reply):
        return usage
    is_billed = outcome == "executed" or (usage is not None and outcome != "cached")
    return Reply("answered", usage) if is_billed else Reply("free")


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
