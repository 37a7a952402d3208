"""TealState: governed context, which processes share and which decides what a model receives."""

import dataclasses
import gc
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from tealtiger.actions import Actor, GovernanceMode
from tealtiger.checks.context import reports
from tealtiger.checks.context.mutation import Caller, Mutation
from tealtiger.checks.context.mutator import MutationDecision
from tealtiger.checks.context.reports import ContextAudit, ContextBudget, ContextEntry, ProvenanceRecord
from tealtiger.checks.context.tables import conversation_context, standing_contexts
from tealtiger.forks import new_lock
from tealtiger.names import check_name
from tealtiger.operations.opening import open_store
from tealtiger.paths import url_from
from tealtiger.pipeline.actions import Pipeline
from tealtiger.policies.context import Rules, Sections, parse
from tealtiger.policies.evaluator import Evaluator
from tealtiger.scope import current_scope
from tealtiger.settings import Settings, load_settings
from tealtiger.storage import Backend
from tealtiger.store.store import Store
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY
from tealtiger.threads import Threads

__all__ = [
    "ContextAudit",
    "ContextBudget",
    "ContextEntry",
    "MutationDecision",
    "ProvenanceRecord",
    "TealState",
]

T = TypeVar("T")
Section = Mapping[str, Any] | None


class _Binding(NamedTuple):
    guard: ref[object]
    pipeline: Pipeline
    state: "TealState"
    """The one that the guard was given."""


class TealState:
    """Governs what agents' contexts hold: how much, from where, for how long, and who changes it.

    The first four arguments are the sections in `docs/tealstate.md`. Pass it in
    `TealEngine(modules=[...])`, and it uses the guard's store and decides what each model receives. Alone,
    it uses `backend`.

    A method's `agent_id` may be an agent's name. That covers the agent's own entries and one conversation,
    which is the one in `guard.scope`, or else its latest. It may also be a name from `list_contexts`.
    """

    def __init__(
        self,
        size_governance: Section = None,
        provenance: Section = None,
        ttl: Section = None,
        mutations: Section = None,
        backend: str | Backend | None = None,
    ) -> None:
        given = {
            "size_governance": size_governance,
            "provenance": provenance,
            "ttl": ttl,
            "mutations": mutations,
        }
        self._explicit = {name: section for name, section in parse(Sections, given, "A section") if section}
        self._backend = url_from(Path(), backend) if isinstance(backend, str) else backend  # It opens later.
        self._engine = Evaluator((), Sections(**self._explicit))
        self._own: Pipeline | None = None
        """On the store that it opened itself, if it has."""
        self._guards: list[_Binding] = []
        self._may_be_replaced = False
        """A guard on another store has come since the first was last known to be in use."""
        self._opening = new_lock()
        self._threads = Threads()

    @property
    def rules(self) -> Rules:
        """Internal: what the sections come to, with those that its guard's engine adds."""
        self._forget_replaced_guard()
        rules = self._engine_in_force().context_rules
        assert rules is not None
        return rules

    async def evaluate_mutation(
        self, mutation: Mapping[str, Any], ctx: Mapping[str, Any]
    ) -> MutationDecision:
        """Add, update or remove an entry, if the rules allow it. A refusal changes nothing.

        `mutation` has a `type` of `add`, `update` or `remove`, an `entry` or `entry_id`, and an optional
        `justification`. Sections and freezes bind it in every mode. The fields of `entry` are:

        - `content`, the text. Policies judge it as a result of `tool` if you give one, or else as a
          message. A policy that refers it refuses it.
        - `id` and `tokens`, which are generated and counted if you leave them out.
        - `priority`, which is `low`, `medium` (the default), `high` or `critical`.
        - `source` and `ttl`. An `update` may change any field, but may not raise the entry's trust.

        The fields of `ctx` are:

        - `agent_id` (required), who makes the change, and `correlation_id`, an id for the audit trail.
        - `context`, `conversation` and `session`, which choose the context. They default to the scope's.
        - `current_context_tokens`, your own total. Its excess over the entries counts toward the limit.
        """
        return await self._run(self._mutate, parse(Mutation, mutation, "mutation"), parse(Caller, ctx, "ctx"))

    async def get_context_budget(self, agent_id: str) -> ContextBudget:
        """Read how many tokens a context holds, and how many more it may."""
        rules = self.rules
        limits = {"max_tokens": rules.max_tokens, "warning_threshold": rules.warning_threshold}
        return await self._read(lambda store, names: reports.context_budget(store, names, **limits), agent_id)

    async def get_entries(self, agent_id: str) -> list[ContextEntry]:
        """List a context's live entries, oldest first."""
        return await self._read(reports.live_entries, agent_id)

    async def audit_context(self, agent_id: str) -> ContextAudit:
        """Count a context's entries by trust, and list the untrusted ones."""
        return await self._read(reports.audit, agent_id)

    async def get_provenance(self, entry_id: str, agent_id: str | None = None) -> ProvenanceRecord:
        """Read where an entry came from. Give `agent_id` if several contexts use the id.

        Raises `KeyError` unless the entry is live, or is a message that tainted others.
        """
        check_name("entry_id", entry_id)
        if agent_id is None:
            return await self._run(lambda: reports.provenance(self._pipeline().store, entry_id, None))
        return await self._read(lambda store, names: reports.provenance(store, entry_id, names), agent_id)

    async def list_contexts(self) -> dict[str, ContextBudget]:
        """Map each context's name to its size. A conversation's name is `agent/session/conversation`."""
        return await self._run(lambda: reports.list_contexts(self._pipeline().store))

    def sections_over(self, sections: Mapping[str, Any]) -> Sections:
        """Internal: the sections that were given here, and an engine's own for the rest."""
        return parse(Sections, sections, "state").model_copy(update=self._explicit)

    def join(self, engine: Evaluator) -> None:
        """Internal: obey this engine, until a guard has one."""
        self._engine = engine

    def backend_for(self, settings: Settings) -> Backend | None:
        """Internal: for a guard with no shared backend, the one that was given here or is in use already."""
        if not self._has_own_store() or settings.backend != Settings().backend:
            return None
        own = self._open_own(settings.namespace)
        return own.store.backend if own.settings.namespace == settings.namespace else None

    def bind(self, guard: object, pipeline: Pipeline) -> "TealState":
        """Internal: the TealState on a guard's store. That is this one, unless an earlier guard has it."""
        if self._has_own_store() and _differ(
            self._open_own(pipeline.settings.namespace).store, pipeline.store
        ):
            raise ValueError(
                "This TealState uses another store than the guard, so its entries would reach no agent."
                " Give the backend to only one of them, and make the guard before the first mutation."
            )
        with self._opening:
            guards = {binding.pipeline: binding for binding in self._open_guards()}
            first, state = next(iter(guards), pipeline), self
            if first is not pipeline:
                state = TealState()
                state._explicit, state._engine = self._explicit, self._engine
                state._guards = [_Binding(ref(guard), pipeline, state)]
                self._may_be_replaced |= _differ(first.store, pipeline.store)
            guards[pipeline] = _Binding(ref(guard), pipeline, state)
            self._guards = [*guards.values()]
        return state

    def _open_guards(self) -> list[_Binding]:
        """Those that are alive and open, and have not changed to an engine with another TealState."""
        return [
            binding
            for binding in self._guards
            if binding.guard() is not None
            and not binding.pipeline.store.closed
            and getattr(binding.pipeline.policies.engine, "state", None) in (self, binding.state)
        ]

    def _pipeline(self) -> Pipeline:
        """That of the first guard which is still in use, or else of the last, or else its own."""
        guards = self._open_guards() or self._guards[-1:]
        return guards[0].pipeline if guards else self._open_own()

    def _forget_replaced_guard(self) -> None:
        """`bind` is too early, since `guard = Guard(...)` drops the old one only once the new one is made."""
        if self._may_be_replaced and len(self._open_guards()) > 1:
            _collect_garbage()
        self._may_be_replaced = False

    async def _run(self, blocking: Callable[..., T], *arguments: Any) -> T:
        self._forget_replaced_guard()
        return await self._threads.run(blocking, *arguments)

    def _engine_in_force(self) -> Evaluator:
        engine = self._pipeline().policies.engine if self._guards else self._engine
        return engine if engine.context_rules else self._engine

    def _has_own_store(self) -> bool:
        return self._backend is not None or self._own is not None

    def _open_own(self, namespace: str | None = None) -> Pipeline:
        url, opened = (self._backend, None) if isinstance(self._backend, str) else (None, self._backend)
        with self._opening:
            if self._own is None:
                settings, mode = load_settings(backend=url, namespace=namespace), GovernanceMode.ENFORCE
                self._own = Pipeline(open_store(settings, mode, opened), settings, self._engine, mode)
            return self._own

    def _actor(self, caller: Caller) -> tuple[Actor, bool]:
        """Who acts, and whether in a named conversation. What the caller names wins over the scope."""
        scope = current_scope.get()
        conversation = caller.conversation or scope.conversation
        shared = caller.context or (None if caller.conversation else scope.context)
        session = caller.session or scope.session or self._pipeline().settings.session
        actor = Actor(
            caller.agent_id, session, conversation or "default", context=shared, labels=scope.labels
        )
        return actor, bool(conversation)

    async def _read(self, report: Callable[[Store, list[str]], T], agent_id: str) -> T:
        if not isinstance(agent_id, str) or not agent_id:
            raise ValueError(f"agent_id must be a non-empty string, not {agent_id!r:.40}.")
        return await self._run(lambda: report(self._pipeline().store, self._contexts_read_as(agent_id)))

    def _contexts_read_as(self, agent_id: str) -> list[str]:
        actor, in_conversation = self._actor(Caller.model_construct(agent_id=agent_id))
        if actor.context:
            return [actor.context]
        if in_conversation:
            return [*standing_contexts(agent_id, actor.session), conversation_context(actor)]
        return reports.contexts_of(self._pipeline().store, agent_id, actor.session)

    def _mutate(self, mutation: Mutation, caller: Caller) -> MutationDecision:
        pipeline = self._pipeline()
        pipeline.follow()
        actor, in_conversation = self._actor(caller)
        standing = standing_contexts(actor.agent, actor.session)[-1]
        context = actor.context or (conversation_context(actor) if in_conversation else standing)
        policies = dataclasses.replace(pipeline.policies, engine=self._engine_in_force())
        return pipeline.context.mutate(policies, mutation, caller, actor, context)


def _collect_garbage() -> None:
    """After a chat, a dropped guard lives on in reference cycles, and in its caller's frame."""
    # AG2 reads each caller's `f_locals`. Before Python 3.13, that keeps a copy until the next read.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        frame.f_locals  # noqa: B018
    gc.collect()


def _differ(one: Store, other: Store) -> bool:
    """Each namespace of each store has its own secret. During an outage we cannot tell."""
    first, second = (store.last_seen(NAMESPACE, NAMESPACE_KEY) for store in (one, other))
    return bool(first and second and first.identity != second.identity)
