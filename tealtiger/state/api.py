"""The TealState class: what users call, and what adapters, the engine and the guard call."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from tealtiger.actions import Action, Actor, Decision, GovernanceMode, Violation
from tealtiger.forks import new_lock
from tealtiger.ledger.control import NAMESPACE, NAMESPACE_KEY
from tealtiger.ledger.opening import open_store
from tealtiger.ledger.store import Store, Transaction
from tealtiger.names import check_name
from tealtiger.policies.require_trust import RequireTrust
from tealtiger.scope import current_scope
from tealtiger.settings import Settings, load_settings
from tealtiger.state import reports
from tealtiger.state.chat import decisions
from tealtiger.state.chat.requests import Requests
from tealtiger.state.config import Rules, Sections, parse
from tealtiger.state.context_names import conversation_context, standing_contexts
from tealtiger.state.items import Item, View
from tealtiger.state.mutations.arguments import Caller, Mutation
from tealtiger.state.mutations.mutator import MutationDecision, Mutator
from tealtiger.state.mutations.screening import screen
from tealtiger.state.reports import ContextAudit, ContextBudget, ContextEntry, ProvenanceRecord
from tealtiger.state.taint.conversations import carry_over
from tealtiger.storage import Backend

if TYPE_CHECKING:
    from tealtiger.engine import TealEngine
    from tealtiger.governor import Governor

T = TypeVar("T")
Section = Mapping[str, Any] | None


class TealState:
    """Governs what contexts hold: their size, provenance, lifetime and changes.

    To a reader, an agent's name means its standing context and its conversation: the one in
    `guard.scope`, or else its latest. Any other context's name means that context.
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
        self._backend = backend
        self._own_store: Store | None = None
        self._guard: Governor | None = None
        self._session = self._namespace = "default"
        self._opening = new_lock()
        self._engine: TealEngine | None = None
        self._requests: WeakKeyDictionary[Store, Requests] = WeakKeyDictionary()
        self.rules = Rules(Sections(**self._explicit))

    async def evaluate_mutation(
        self, mutation: Mapping[str, Any], ctx: Mapping[str, Any]
    ) -> MutationDecision:
        """Add, update or remove an entry, if the rules allow it. A refusal changes nothing."""
        return await asyncio.to_thread(
            self._mutate, parse(Mutation, mutation, "mutation"), parse(Caller, ctx, "ctx")
        )

    async def get_context_budget(self, agent_id: str) -> ContextBudget:
        rules = self.rules
        limits = {"max_tokens": rules.max_tokens, "warning_threshold": rules.warning_threshold}
        return await self._read(lambda store, names: reports.context_budget(store, names, **limits), agent_id)

    async def get_entries(self, agent_id: str) -> list[ContextEntry]:
        """The live entries, oldest first."""
        return await self._read(reports.live_entries, agent_id)

    async def audit_context(self, agent_id: str) -> ContextAudit:
        return await self._read(reports.audit, agent_id)

    async def get_provenance(self, entry_id: str, agent_id: str | None = None) -> ProvenanceRecord:
        """Raises KeyError unless the entry is live, or is a message that tainted others.

        `agent_id` is needed when several contexts use the id.
        """
        check_name("entry_id", entry_id)
        if agent_id is None:
            return await asyncio.to_thread(lambda: reports.provenance(self._store(), entry_id, None))
        return await self._read(lambda store, names: reports.provenance(store, entry_id, names), agent_id)

    async def list_contexts(self) -> dict[str, ContextBudget]:
        """By name. A conversation's is `agent/session/conversation`, which also serves as an `agent_id`."""
        return await asyncio.to_thread(lambda: reports.list_contexts(self._store()))

    def view(self, guard: "Governor", actor: Actor, items: Sequence[Item]) -> View:
        """For adapters: record a model request's messages, and tell which of them the model may receive."""
        requests = self._requests.get(guard.store) or self._requests.setdefault(guard.store, Requests())
        return requests.view(guard.store, self.rules, actor, items)

    async def a_view(self, guard: "Governor", actor: Actor, items: Sequence[Item]) -> View:
        return await guard.off_loop(self.view, guard, actor, items)

    def carry_over(self, guard: "Governor", source: Actor, target: Actor) -> None:
        """For adapters: one conversation's words go into another, so its taint does too. Never raises."""
        guard.store.eventually(partial(carry_over, source, target))

    def join(self, engine: "TealEngine", sections: Mapping[str, Any]) -> None:
        """For an engine: obey its policies, and take from it the sections that were not given here."""
        rules = Rules(parse(Sections, sections, "state").model_copy(update=self._explicit), engine.scrub)
        for policy in engine.policies:
            if isinstance(policy, RequireTrust):
                policy.check_sources(rules)
        self._engine, self.rules = engine, rules

    def objections_to_result(self, result: Action, encoded: bytes) -> list[Violation]:
        """For a guard: why a tool's result cannot enter the context."""
        return decisions.objections_to_result(self.rules, result, encoded)

    def record_allowed(self, decision: Decision, tx: Transaction) -> None:
        """For a guard: track a result or a message, in the commit that lets it through."""
        decisions.record_allowed(self.rules, decision, tx)

    def backend_for(self, settings: Settings) -> Backend | None:
        """For a guard with no shared backend: the one that was given here, or that is in use already."""
        if not self._has_own_store() or settings.backend != Settings().backend:
            return None
        store = self._open_own_store(settings.namespace)
        return store.backend if self._namespace == settings.namespace else None

    def bind(self, guard: "Governor") -> None:
        """For a guard: use its store from now on."""
        if self._has_own_store() and _differ(self._open_own_store(guard.settings.namespace), guard.store):
            raise ValueError(
                "This TealState uses another store than the guard, so its entries would reach no agent."
                " Give the backend to only one of them, and make the guard before the first mutation."
            )
        self._guard, self._session = guard, guard.settings.session

    def _store(self) -> Store:
        return self._open_own_store() if self._guard is None else self._guard.store

    def _has_own_store(self) -> bool:
        return self._backend is not None or self._own_store is not None

    def _open_own_store(self, namespace: str | None = None) -> Store:
        url, opened = (self._backend, None) if isinstance(self._backend, str) else (None, self._backend)
        with self._opening:
            if self._own_store is None:
                settings = load_settings(backend=url, namespace=namespace)
                self._session, self._namespace = settings.session, settings.namespace
                self._own_store = open_store(settings, GovernanceMode.ENFORCE, opened)
            return self._own_store

    def _actor(self, caller: Caller) -> tuple[Actor, bool]:
        """Who acts, and whether in a named conversation. What the caller names wins over the scope."""
        scope = current_scope.get()
        conversation = caller.conversation or scope.conversation
        shared = caller.context or (None if caller.conversation else scope.context)
        session = caller.session or scope.session or self._session
        return Actor(caller.agent_id, session, conversation or "default", context=shared), bool(conversation)

    async def _read(self, report: Callable[[Store, list[str]], T], agent_id: str) -> T:
        if not isinstance(agent_id, str) or not agent_id:
            raise ValueError(f"agent_id must be a non-empty string, not {agent_id!r:.40}.")
        return await asyncio.to_thread(lambda: report(self._store(), self._contexts_read_as(agent_id)))

    def _contexts_read_as(self, agent_id: str) -> list[str]:
        actor, in_conversation = self._actor(Caller.model_construct(agent_id=agent_id))
        if actor.context:
            return [actor.context]
        if in_conversation:
            return [*standing_contexts(agent_id, actor.session), conversation_context(actor)]
        return reports.contexts_of(self._store(), agent_id, actor.session)

    def _mutate(self, mutation: Mutation, caller: Caller) -> MutationDecision:
        store = self._store()
        actor, in_conversation = self._actor(caller)
        standing = standing_contexts(actor.agent, actor.session)[-1]
        context = actor.context or (conversation_context(actor) if in_conversation else standing)
        screening = screen(self._engine, store.mode, actor, mutation.entry)
        return Mutator(self.rules, mutation, screening, caller, actor, context).commit(store)


def _differ(one: Store, other: Store) -> bool:
    """Each namespace of each store has its own secret. During an outage we cannot tell."""
    first, second = (store.cache.get((NAMESPACE.name, NAMESPACE_KEY)) for store in (one, other))
    return bool(first and second and first[1].secret != second[1].secret)
