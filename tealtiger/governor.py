"""Takes each action to its decision. The work is blocking, and async callers hop to a thread for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, Unpack

from tealtiger.actions import Action, Actor, Decision, GovernanceAction, GovernanceMode, Outcome, Usage
from tealtiger.audit.record import AuditEntry, event, new_id
from tealtiger.deciding import telemetry
from tealtiger.deciding.hooks import Hooks
from tealtiger.deciding.judge import Case
from tealtiger.deciding.proceedings import Proceedings
from tealtiger.deciding.settlement import Settler
from tealtiger.engine import TealEngine
from tealtiger.ledger.control import join_namespace
from tealtiger.ledger.opening import open_store
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.names import check_name
from tealtiger.operating.controls import Controls
from tealtiger.operating.spending import publish_limits
from tealtiger.review.referrals import EscalationReceipt, announce_again
from tealtiger.scope import Scope, current_scope, scope
from tealtiger.settings import Options, load_settings
from tealtiger.spend.quotes import WouldBlock
from tealtiger.storage import Backend

T = TypeVar("T")
OnDecision = TypeVar("OnDecision", bound=Callable[[AuditEntry], object])
OnReferral = TypeVar("OnReferral", bound=Callable[[EscalationReceipt], object])

_SMALL_PAYLOAD = 64 * 1024
_SMALL_COUNT = 2000
_NUMBERS = frozenset({int, float, bool, type(None)})

logger = logging.getLogger("tealtiger")


@dataclass(frozen=True, eq=False)
class PolicySet:
    engine: TealEngine
    mode: GovernanceMode


class Governor(Controls):
    """Policies, freezes, budgets, referrals and the audit trail, for any framework."""

    scope = staticmethod(scope)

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
        elif not isinstance(engine, TealEngine):
            raise ValueError(f"engine must be a TealEngine, not a {type(engine).__name__}.")
        # Policies that silently block nothing are a trap.
        mode = settings.mode or (
            GovernanceMode.ENFORCE if engine.policies or engine.state else GovernanceMode.OBSERVE
        )
        if opened is None and engine.state is not None:
            opened = engine.state.backend_for(settings)
        super().__init__(open_store(settings, mode, opened, partial(publish_limits, engine)))
        self._in_process = self.store.backend.in_process
        self._use(engine, mode)
        self._on_decision: Hooks[AuditEntry] = Hooks()
        self._on_referral: Hooks[EscalationReceipt] = Hooks()

    def _use(self, engine: TealEngine, mode: GovernanceMode) -> None:
        if engine.state is not None:
            engine.state.bind(self)
        self.store.mode = mode
        self.store.idle_writers.clear()
        self._proceedings = Proceedings(engine, self.store, self.settings)
        self._settler = Settler(self.store, self._proceedings.judge.quoter, self.settings)
        self.policy_set = PolicySet(engine, mode)
        """A new value whenever the engine or the mode changes, so a cache of verdicts can tell."""

    @property
    def engine(self) -> TealEngine:
        return self.policy_set.engine

    @engine.setter
    def engine(self, engine: TealEngine) -> None:
        self._use(engine, self.mode)

    @property
    def mode(self) -> GovernanceMode:
        return self.policy_set.mode

    @mode.setter
    def mode(self, mode: GovernanceMode | str) -> None:
        self._use(self.engine, GovernanceMode(mode.upper()))

    def on_decision(self, callback: OnDecision) -> OnDecision:
        """Call this with the entry of each decision. It may be async, and its failures are only logged."""
        self._on_decision.callbacks.append(callback)
        return callback

    def on_referral(self, callback: OnReferral) -> OnReferral:
        """Call this with the receipt of each referral that this guard opens."""
        self._on_referral.callbacks.append(callback)
        return callback

    def set_budget(self, agent_id: str, limit: float | None) -> None:
        super().set_budget(agent_id, limit)
        if limit is not None and self.mode is not GovernanceMode.ENFORCE:
            logger.warning(
                "The budget of %r blocks only in ENFORCE, and this guard is in %s.", agent_id, self.mode
            )

    def check_tool(self, agent_id: str, tool_name: str, arguments: dict[str, Any] | None = None) -> Decision:
        """Judge and record a call that you run yourself: if `allowed`, with the decision's `payload`."""
        if not isinstance(tool_name, str):
            raise ValueError(f"tool_name must be a string, not a {type(tool_name).__name__}.")
        actor = self.actor(agent_id)
        decision = self.decide(Action("tool_call", actor, tool_name, {} if arguments is None else arguments))
        if decision.charge is not None and decision.charge.amount:
            self.settle(decision)
        return decision

    def actor(self, agent: str, scope: Scope | None = None, conversation: str = "default") -> Actor:
        """An agent in a scope, by default the current one. A conversation that the scope names wins."""
        named = current_scope.get() if scope is None else scope
        return Actor(
            check_name("agent_id", agent),
            named.session or self.settings.session,
            named.conversation or conversation,
            context=named.context,
            labels=named.labels,
        )

    def keyed_hash(self, data: bytes) -> str:
        """A hash that only the guards on this store can compute. It needs no round trip."""
        return keyed_hash(join_namespace(self.store.offline_view()).secret, data)

    def decide(self, action: Action, *, wait_for_review: bool = True) -> Decision:
        """Without `wait_for_review`, a referral is answered as pending at once, whatever the settings."""
        case = Case(action, new_id())
        while True:
            decision = self._proceedings.attempt(case)
            if self._has_listeners():
                for hooks, news in self._news(case):
                    hooks.call(news)
            if decision is not None:
                return decision
            if case.awaiting is not None and not wait_for_review:
                return case.awaiting
            time.sleep(case.pause)

    async def a_decide(self, action: Action) -> Decision:
        case = Case(action, new_id(), self._in_process and _is_small(action.payload))
        while True:
            try:
                decision = (
                    self._proceedings.attempt(case) if case.on_loop else await self._attempt_in_thread(case)
                )
            except WouldBlock:
                case.on_loop = False
                continue
            if self._has_listeners():
                try:
                    for hooks, news in self._news(case):
                        await hooks.a_call(news)
                except asyncio.CancelledError:
                    await self.off_loop(self._abandon, case, decision)
                    raise
            if decision is not None:
                return decision
            await asyncio.sleep(case.pause)

    def settle(self, call: Decision, usage: Usage | None = None, outcome: Outcome = "executed") -> None:
        """End a model call, or a tool call with no result to judge: release its hold, charge its cost."""
        self._settler.settle(call, usage, outcome)

    async def a_settle(
        self, call: Decision, usage: Usage | None = None, outcome: Outcome = "executed"
    ) -> None:
        if self._in_process and self._settler.warm:
            self._settler.settle(call, usage, outcome)
        else:
            await self.off_loop(self._settler.settle, call, usage, outcome)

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
        row = event(kind, actor, code, reason, source="policy", policy_digest=self.engine.digest)
        row.tool = tool and self._proceedings.judge.describer.name(tool)
        if denied:
            row.action, row.outcome = GovernanceAction.DENY, "blocked"
        self.store.eventually(lambda tx: tx.log(row))
        subject = Action("model_call", actor)
        return Decision(
            row.decision_id, subject, row.action, reason=reason, reason_codes=[code], row=row
        ).denial

    async def off_loop(self, blocking: Callable[..., T], *arguments: Any) -> T:
        """Run in a thread, to the end even if the caller is cancelled."""
        return await asyncio.shield(_in_thread(blocking, *arguments))

    async def _attempt_in_thread(self, case: Case) -> Decision | None:
        ended: Future[Decision | None] = Future()

        def attempt() -> Decision | None:
            decision = None
            try:
                decision = self._proceedings.attempt(case)
            finally:
                ended.set_result(decision)
            return decision

        try:
            return await self.off_loop(attempt)
        except asyncio.CancelledError:
            # Handed to a thread at once, since the caller may be cancelled again while it waits.
            await self.off_loop(lambda: self._abandon(case, ended.result()))
            raise

    def _abandon(self, case: Case, decision: Decision | None) -> None:
        """The caller was cancelled before it could run what was allowed."""
        if decision is None:
            return
        if decision.resumed is not None:
            for referral in case.resolved:
                self.store.eventually(partial(announce_again, referral.request.decision_id))
        elif decision.charge is not None and decision.subject.kind != "speaker":
            self.settle(decision, None, "cancelled")

    def _has_listeners(self) -> bool:
        return bool(self._on_decision.callbacks or self._on_referral.callbacks) or telemetry.active()

    def _news(self, case: Case) -> Iterator[tuple[Hooks[Any], object]]:
        while case.recorded:
            row = case.recorded.pop(0).row
            assert row is not None
            if telemetry.active():
                telemetry.report(row)
            if self._on_decision.callbacks:
                yield self._on_decision, AuditEntry.from_row(row)
        opened, case.opened = case.opened, None
        if opened is not None:
            yield self._on_referral, opened.receipt()


def _in_thread(blocking: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    # A future, not a task: a loop that is shutting down cancels all tasks, and this work must finish.
    return asyncio.get_running_loop().run_in_executor(None, copy_context().run, blocking, *arguments)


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
