"""TealState: the public API, and the call that adapters make before each model request."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from tealtiger.actions import Actor, GovernanceMode
from tealtiger.detect import scrub
from tealtiger.ledger.control import NAMESPACE, NAMESPACE_KEY
from tealtiger.ledger.opening import open_store
from tealtiger.ledger.store import Store
from tealtiger.names import check_name
from tealtiger.scope import current_scope
from tealtiger.settings import Settings, load_settings
from tealtiger.state import reports
from tealtiger.state.config import Rules, Sections, parse
from tealtiger.state.items import Item, View
from tealtiger.state.mutate import MutationDecision, Mutator
from tealtiger.state.mutation import Caller, Mutation
from tealtiger.state.reports import ContextAudit, ContextBudget, ContextEntry, ProvenanceRecord
from tealtiger.state.tables import conversation_context
from tealtiger.state.viewer import Viewer
from tealtiger.state.watch import Watch
from tealtiger.storage import Backend

if TYPE_CHECKING:
    from tealtiger.governor import Governor

T = TypeVar("T")
Section = Mapping[str, Any] | None

_TURNSTILES = 64

logger = logging.getLogger("tealtiger")


class TealState:
    """Governs what contexts hold: their size, provenance, lifetime and changes.

    An `agent_id` names the agent's own context, or a shared one. Within `guard.scope`, it stands
    for the scope's context, or else for the agent's side of the scope's conversation.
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
        self._opening = threading.Lock()
        self._turnstiles = [threading.Lock() for _ in range(_TURNSTILES)]
        self._viewers: WeakKeyDictionary[Store, Viewer] = WeakKeyDictionary()
        self.watch = Watch(Rules(Sections(**self._explicit)), _cleaner(scrub))

    async def evaluate_mutation(
        self, mutation: Mapping[str, Any], ctx: Mapping[str, Any]
    ) -> MutationDecision:
        """Add, update or remove an entry, if the rules allow it. A refusal changes nothing."""
        return await asyncio.to_thread(
            self._mutate, parse(Mutation, mutation, "mutation"), parse(Caller, ctx, "ctx")
        )

    async def get_context_budget(self, agent_id: str) -> ContextBudget:
        rules = self.watch.rules
        limits = {"max_tokens": rules.max_tokens, "warning_threshold": rules.warning_threshold}
        return await self._read(lambda store, name: reports.context_budget(store, name, **limits), agent_id)

    async def get_entries(self, agent_id: str) -> list[ContextEntry]:
        """The live entries, oldest first."""
        return await self._read(reports.live_entries, agent_id)

    async def audit_context(self, agent_id: str) -> ContextAudit:
        return await self._read(reports.audit, agent_id)

    async def get_provenance(self, entry_id: str, agent_id: str | None = None) -> ProvenanceRecord:
        """Raises KeyError unless the entry is live. `agent_id` is needed when several contexts use its id."""
        check_name("entry_id", entry_id)
        if agent_id is None:
            return await asyncio.to_thread(lambda: reports.provenance(self._store(), entry_id, None))
        return await self._read(lambda store, name: reports.provenance(store, entry_id, name), agent_id)

    async def list_contexts(self) -> dict[str, ContextBudget]:
        """By name. A conversation's is `agent/session/conversation`, which also serves as an `agent_id`."""
        return await asyncio.to_thread(lambda: reports.list_contexts(self._store()))

    def view(self, guard: "Governor", actor: Actor, items: Sequence[Item]) -> View:
        """For adapters: record a model request's messages, and tell which of them the model may receive."""
        viewer = self._viewers.get(guard.store) or self._viewers.setdefault(guard.store, Viewer())
        return viewer.view(guard.store, self.watch.rules, self.watch.clean, actor, items)

    async def a_view(self, guard: "Governor", actor: Actor, items: Sequence[Item]) -> View:
        return await guard.off_loop(self.view, guard, actor, items)

    def apply_defaults(self, sections: Mapping[str, Any]) -> None:
        """For the engine: take from its policy the sections that were not given here."""
        self.watch.rules = Rules(parse(Sections, sections, "state").model_copy(update=self._explicit))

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
        self.watch.clean = _cleaner(guard.engine.scrub)
        provenance = self.watch.rules.provenance
        if not provenance.tool_sources and any(p.type == "require_trust" for p in guard.engine.policies):
            logger.warning(
                "require_trust distrusts only tools named web_search or web_fetch."
                " Name the others in TealState's provenance.tool_sources."
            )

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

    def _locate(self, caller: Caller) -> tuple[Actor, str]:
        """Who acts, and in which context. What the caller names wins over the scope."""
        scope = current_scope.get()
        conversation = caller.conversation or scope.conversation
        shared = caller.context or (None if caller.conversation else scope.context)
        session = caller.session or scope.session or self._session
        actor = Actor(caller.agent_id, session, conversation or "default", context=shared)
        return actor, shared or (conversation_context(actor) if conversation else actor.agent)

    async def _read(self, report: Callable[[Store, str], T], agent_id: str) -> T:
        if not isinstance(agent_id, str) or not agent_id:
            raise ValueError(f"agent_id must be a non-empty string, not {agent_id!r:.40}.")
        caller = Caller.model_construct(agent_id=agent_id)
        return await asyncio.to_thread(lambda: report(self._store(), self._locate(caller)[1]))

    def _mutate(self, mutation: Mutation, caller: Caller) -> MutationDecision:
        store = self._store()
        actor, context = self._locate(caller)
        mutator = Mutator(self.watch.rules, self.watch.clean, mutation, caller, actor, context)
        # Changes to one context take turns anyway. Queueing here spares the store this process's conflicts.
        with self._turnstiles[hash(context) % _TURNSTILES]:
            return mutator.commit(store)


def _cleaner(scrubber: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: scrubber(text[:4096]).encode(errors="replace").decode() if text else ""


def _differ(one: Store, other: Store) -> bool:
    """Each namespace of each store has its own secret. During an outage we cannot tell."""
    first, second = (store.cache.get((NAMESPACE.name, NAMESPACE_KEY)) for store in (one, other))
    return bool(first and second and first[1].secret != second[1].secret)
