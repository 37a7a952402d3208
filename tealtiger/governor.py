"""A guard, as its user sees it."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, Unpack

from tealtiger.actions import (
    Action,
    Decision,
    EscalationReceipt,
    GovernanceMode,
)
from tealtiger.audit.entry import AuditEntry
from tealtiger.checks.placeholders.records import load
from tealtiger.checks.placeholders.revealer import Revealer
from tealtiger.checks.placeholders.streams import Revealing
from tealtiger.checks.published import Definition
from tealtiger.checks.publishing import define
from tealtiger.checks.pushed import PushedPolicies
from tealtiger.enforcer import Enforcer
from tealtiger.engine import TealEngine
from tealtiger.names import check_name
from tealtiger.operations.controls import Controls, push_document
from tealtiger.operations.opening import open_store
from tealtiger.pipeline.policy_set import limits_of
from tealtiger.scope import Names, Run, Scope, current_runs, current_scope, inside
from tealtiger.settings import Options, Settings, check_mode, load_settings
from tealtiger.storage import Backend
from tealtiger.switching import mode_for

OnDecision = TypeVar("OnDecision", bound=Callable[[AuditEntry], object])
OnReferral = TypeVar("OnReferral", bound=Callable[[EscalationReceipt], object])

logger = logging.getLogger("tealtiger")


class Governor(Controls):
    """A guard that knows nothing of AG2. It has all of `TealTigerGuard` that does not take an agent or a
    hub.

    Use it with `check_tool` in another framework, or in a process that only reviews and operates.
    """

    def __init__(
        self,
        engine: TealEngine | None = None,
        mode: GovernanceMode | str | None = None,
        backend: str | Backend | None = None,
        session: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        url, opened = (backend, None) if isinstance(backend, str) else (None, backend)
        settings = load_settings(mode=mode, backend=url, session=session, **options)
        self.settings: Settings = settings
        """The settings in force, from the arguments, the environment and `tealtiger.toml`."""
        if engine is None:
            engine = TealEngine.from_file(settings.policy_file) if settings.policy_file else TealEngine()
        mode = mode_for(_checked(engine), settings.mode, GovernanceMode.OBSERVE)
        if opened is None and engine.state is not None:
            opened = engine.state.backend_for(settings)
        super().__init__(open_store(settings, mode, opened))
        self._enforcer = Enforcer(self.store, settings, engine, mode)

    @property
    def engine(self) -> TealEngine:
        """The policies in force. Assign another engine, and it holds from this guard's next decision."""
        return self._enforcer.engine

    @engine.setter
    def engine(self, engine: TealEngine) -> None:
        self._enforcer.switch.use_engine(_checked(engine))

    @property
    def mode(self) -> GovernanceMode:
        """The mode in force. Assign another, and it holds from this guard's next decision."""
        return self._enforcer.mode

    @mode.setter
    def mode(self, mode: GovernanceMode | str) -> None:
        self._enforcer.switch.use_mode(check_mode("mode", mode))

    def push_policies(
        self, policies: TealEngine | str | os.PathLike[str], *, by: str | None = None
    ) -> PushedPolicies:
        """Send an engine or a policy file to every guard on this store that has `follow_policies=True`.

        Each one runs it from its next action. Raises `PolicyError` if it cannot be loaded, or does not fit
        the tools of this guard's agents.
        """
        engine = (
            TealEngine.from_file(policies) if isinstance(policies, str | os.PathLike) else _checked(policies)
        )
        self._enforcer.tools.check(engine.policies)
        pushed = push_document(self.store, engine.digest, engine.as_json(), by=by)
        # An operator can then set a new limit before any follower has acted.
        self.store.transact(partial(define, engine.digest, limits_of(engine)))
        self._enforcer.switch.follow()
        return pushed

    def rollback_policies(self, version: int | None = None, *, by: str | None = None) -> PushedPolicies:
        pushed = super().rollback_policies(version, by=by)
        self._enforcer.switch.follow()
        return pushed

    def _definition(self, policy_id: str) -> Definition:
        """This guard's own policy goes first."""
        self._enforcer.switch.follow()
        policies = self._enforcer.policy_set
        if limits := policies.limits.get(policy_id):
            return Definition(limits, policies.engine.digest)
        return super()._definition(policy_id)

    def _usual_session(self) -> str:
        return self.settings.session

    def on_decision(self, callback: OnDecision, *, wait: bool = False) -> OnDecision:
        """Have `callback` called with the entry of each decision and event of this guard. It works as a
        decorator.

        The callback may be async or slow. It gets entries in order, and an error in it is only logged. With
        `wait`, it gets only decisions, and each action waits until it returns.
        """
        self._enforcer.events.add(callback, of_referrals=False, wait=wait)
        return callback

    def on_referral(self, callback: OnReferral, *, wait: bool = False) -> OnReferral:
        """Have `callback` called with the receipt of each referral that this guard opens.

        It works like `on_decision`. A receipt holds raw arguments, so take care where you send it.
        """
        self._enforcer.events.add(callback, of_referrals=True, wait=wait)
        return callback

    def flush(self) -> None:
        try:
            self._enforcer.settle_for_closed_loops()
            super().flush()
        finally:
            self._enforcer.events.flush()

    def close(self) -> None:
        self._enforcer.settle_for_closed_loops()
        self._enforcer.events.flush()  # while a hook can still use the guard
        super().close()
        self._enforcer.events.flush()

    def set_budget(self, agent_id: str, limit: float | None, *, by: str | None = None) -> None:
        super().set_budget(agent_id, limit, by=by)
        if limit is not None and self.mode is not GovernanceMode.ENFORCE:
            logger.warning(
                "The budget of %r blocks only in ENFORCE, and this guard is in %s.", agent_id, self.mode
            )

    @contextmanager
    def scope(self, **names: Unpack[Names]) -> Iterator[Run]:
        """Name the `session`, `conversation`, TealState `context` or `labels` of whatever starts in this
        block.

        Use it as `with guard.scope(...) as run`. `run.denied` and `run.pending` list the actions that were
        stopped inside. An inner scope keeps what it does not name, and adds to the labels.
        """
        run = Run(self._enforcer, is_users=True)
        with inside(current_scope.get().updated(Scope.named(**names)), (*current_runs.get(), run)):
            yield run

    def reveal(self, text: str, *, secrets: bool = False, **names: Unpack[Names]) -> str:
        """Replace the placeholders in a text with their real values, before you show it to a person.

        Call it inside the conversation's `scope`, or give it the same names. Placeholders of other
        conversations stay as they are. So do secrets unless you pass `secrets=True`, since a reader could
        ask the model to repeat one.
        """
        if not isinstance(text, str):
            raise ValueError(f"reveal takes a string, not a {type(text).__name__}.")
        return str(self._revealer(Scope.named(**names), secrets)().reveal(text))

    def reveal_stream(self, *, secrets: bool = False, **names: Unpack[Names]) -> Revealing:
        """Like `reveal`, for a text that arrives in chunks, which may cut a placeholder in two."""
        return Revealing(self._revealer(Scope.named(**names), secrets))

    def _revealer(self, named: Scope, secrets: bool) -> Callable[[], Revealer]:
        scope = current_scope.get().updated(named)
        actor, runs = (
            self._enforcer.actor("user", scope),
            [run for run in current_runs.get() if run.guard is self._enforcer],
        )
        if scope.conversation is None and not runs:
            raise ValueError("Call reveal inside the guard.scope of the reply, or name its conversation.")

        def read() -> Revealer:
            latest = (scope.conversation is None and runs[-1].latest) or actor
            is_same_user = (latest.session, latest.labels) == (actor.session, actor.labels)
            values = self.store.transact(partial(load, actor=latest if is_same_user else actor))
            withheld = self._enforcer.policy_set.secret_kinds
            return Revealer(values, lambda hidden: secrets or withheld.isdisjoint(hidden.kinds))

        return read

    def check_tool(self, agent_id: str, tool_name: str, arguments: dict[str, Any] | None = None) -> Decision:
        """Judge and record a tool call that you run yourself.

        If the decision is `allowed`, run the call with its `payload`, which has any redactions. The tool's
        price in `tool_costs` is charged at once.
        """
        if not isinstance(tool_name, str):
            raise ValueError(f"tool_name must be a string, not a {type(tool_name).__name__}.")
        actor = self._enforcer.actor(check_name("agent_id", agent_id))
        decision = self._enforcer.decide(
            Action("tool_call", actor, tool_name, {} if arguments is None else arguments)
        )
        if decision.is_in_sequence or (decision.charge is not None and decision.charge.amount):
            self._enforcer.settle(decision)
        return decision


def enforcer_of(guard: Governor) -> Enforcer:
    """The side of a guard that adapters call."""
    return guard._enforcer


def _checked(engine: object) -> TealEngine:
    if not isinstance(engine, TealEngine):
        raise ValueError(f"engine must be a TealEngine, not a {type(engine).__name__}.")
    return engine
