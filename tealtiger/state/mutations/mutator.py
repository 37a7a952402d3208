"""Judges one mutation and applies it, with its evictions and its audit row, in one commit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tealtiger.actions import Actor, GovernanceAction, Violation
from tealtiger.audit.record import Row, new_id
from tealtiger.forks import new_lock
from tealtiger.ledger.backlog import CommitInDoubt
from tealtiger.ledger.control import freeze_of
from tealtiger.ledger.store import Store, Transaction
from tealtiger.state import audit_rows
from tealtiger.state.audit_rows import refusal
from tealtiger.state.config import Rules
from tealtiger.state.context_names import conversation_context, standing_contexts
from tealtiger.state.mutations.arguments import Caller, Mutation
from tealtiger.state.mutations.entries import Draft
from tealtiger.state.mutations.eviction import choose_victims
from tealtiger.state.mutations.screening import Screening
from tealtiger.state.records import Entry, Header
from tealtiger.state.reports import contexts_of, expire_due
from tealtiger.state.tables import CONTEXTS, ENTRIES, ContextEditor, entry_key, read_many
from tealtiger.storage import BackendUnavailable

_DONE = {"add": "CONTEXT_ENTRY_ADDED", "update": "CONTEXT_ENTRY_UPDATED", "remove": "CONTEXT_ENTRY_REMOVED"}
_PATIENCE_SECONDS = 60.0
"""Every writer of a context changes its header, so one of many may lose for long. That is no outage."""
_QUEUE_SECONDS = 0.25
_queues = [new_lock() for _ in range(64)]


@dataclass(frozen=True, slots=True)
class MutationDecision:
    allowed: bool
    action: GovernanceAction
    """The verdict. In MONITOR a policy's may be DENY while the mutation is still `allowed`."""
    reason: str
    reason_codes: list[str]
    decision_id: str
    entry_id: str
    new_context_size: int
    """Tokens, after the mutation. When it was refused, as they stand."""
    budget_remaining: int | None
    """None when there is no limit."""
    warning: bool
    evicted: list[str] = field(default_factory=list)


class Mutator:
    def __init__(
        self,
        rules: Rules,
        mutation: Mutation,
        screening: Screening,
        caller: Caller,
        actor: Actor,
        context: str,
        *,
        from_chat: bool = False,
    ) -> None:
        self._rules, self._mutation, self._screening = rules, mutation, screening
        self._actor, self._context = actor, context
        self._callers_total = caller.current_context_tokens
        self._id = mutation.target or f"ctx-{new_id()}"
        self._justification = rules.clean((mutation.justification or "").strip())
        self._draft = Draft(rules, screening.entry, actor, caller.correlation_id or new_id(), from_chat)
        self._resizes = self._draft.tokens() is not None

    def commit(self, store: Store) -> MutationDecision:
        try:
            with _queued(store, self._context):
                expire_due(store)
                self._find_message(store)
                return store.transact(self.step)
        except BackendUnavailable as error:
            row = self._refusal_row([audit_rows.UNAVAILABLE])
            if isinstance(error, CommitInDoubt):
                row.reason += " It gave no answer, so the mutation may have applied."
            store.backlog.keep(error, [lambda tx: tx.log(row)], vital=False)
            return self._decision(row, Header(""))

    def step(self, tx: Transaction) -> MutationDecision:
        tx.patience = _PATIENCE_SECONDS
        # The header is read first, so its version vouches for all that is read after it.
        tx.fetch(CONTEXTS, self._context)
        editor = ContextEditor(tx, self._context)
        editor.change(max_tokens=self._rules.max_tokens, warning_threshold=self._rules.warning_threshold)
        if self._callers_total is not None:
            untracked = max(0, self._callers_total - sum(editor.header.tokens_by_priority))
            editor.change(untracked=untracked, borrowed=0)
        old = tx.fetch(ENTRIES, entry_key(self._id, self._context)) if self._mutation.target else None
        if why := self._objection(tx, old):
            return self._refuse(editor, [why])
        if self._screening.refused:
            return self._refuse(editor, self._screening.objections)
        if old and self._mutation.type == "remove":
            editor.drop(old)
            return self._save(editor, old, [])
        draft = self._draft
        new = draft.updated(tx, old, self._justification) if old else draft.added(editor, self._id)
        victims = self._make_room(editor, old, new)
        if isinstance(victims, Violation):
            return self._refuse(editor, [victims])
        for entry in filter(None, (old, *victims)):
            editor.drop(entry)
        editor.put(new)
        return self._save(editor, new, [victim.id for victim in victims])

    def _find_message(self, store: Store) -> None:
        """An agent's name also reads as its latest conversation, so that one's messages can be named."""
        agent, session = self._actor.agent, self._actor.session
        if self._mutation.type == "add" or self._context != standing_contexts(agent, session)[-1]:
            return
        latest = contexts_of(store, agent, session)[-1]
        if any(entry.content is None for entry in read_many(store, ENTRIES, [entry_key(self._id, latest)])):
            self._context = latest

    def _objection(self, tx: Transaction, old: Entry | None) -> Violation | None:
        kind, given, rules = self._mutation.type, self._mutation.entry, self._rules
        if freeze_of(tx, self._actor.agent):
            return audit_rows.frozen(self._actor.agent)
        if kind not in rules.mutations.allowed_mutations:
            return refusal("UNAUTHORIZED_STATE_MUTATION", f"allowed_mutations does not list {kind!r}.")
        if rules.mutations.require_justification and not self._justification:
            return refusal("JUSTIFICATION_REQUIRED", "A mutation needs a justification.")
        if kind == "add":
            if rules.require_source and given.source is None:
                return refusal("SOURCE_REQUIRED", "An entry needs a source.")
            return refusal("ENTRY_EXISTS", "The context has an entry with this id.") if old else None
        if old is None:
            return refusal("ENTRY_NOT_FOUND", "The context has no live entry with this id.", 20)
        if kind == "update" and given.source and rules.trust_of(given.source) > old.trust:
            return refusal("TRUST_ESCALATION", "An update cannot raise an entry's trust.", 90)
        if kind == "update" and old.content is None and self._resizes:
            return refusal("ENTRY_READ_ONLY", "A message's text belongs to the agent's history.")
        return None

    def _make_room(self, editor: ContextEditor, old: Entry | None, new: Entry) -> list[Entry] | Violation:
        header, limit, max_entries = editor.header, self._rules.max_tokens, self._rules.mutations.max_entries
        needed = header.tokens + new.tokens - (old.tokens if old else 0)
        victims: list[Entry] | None = []
        if limit is not None and needed > limit and (old is None or new.tokens > old.tokens):
            victims = choose_victims(editor, new, needed - limit, self._rules.on_exceeded)
        if victims is None:
            return audit_rows.too_large(needed, limit)
        if old is None and max_entries is not None and header.entries - len(victims) >= max_entries:
            return audit_rows.too_many(max_entries)
        return victims

    def _save(self, editor: ContextEditor, entry: Entry, evicted: list[str]) -> MutationDecision:
        if self._context == conversation_context(self._actor):
            editor.keep_conversation()
        editor.save()
        clean, code = self._rules.clean, _DONE[self._mutation.type]
        details = self._details() | {"source": clean(entry.source), "tokens": entry.tokens}
        row = audit_rows.change_row(self._actor, code, editor.header, list(map(clean, evicted)), details)
        row.params_hash = entry.content_hash
        if self._screening.objections:
            audit_rows.add_objections(row, self._screening.objections)
        editor.tx.log(self._described(row))
        return self._decision(row, editor.header, evicted)

    def _refuse(self, editor: ContextEditor, why: Sequence[Violation]) -> MutationDecision:
        row = self._refusal_row(why)
        editor.tx.log(row)
        return self._decision(row, editor.header)

    def _refusal_row(self, why: Sequence[Violation]) -> Row:
        return self._described(audit_rows.refusal_row(self._actor, why, self._details()))

    def _described(self, row: Row) -> Row:
        row.correlation_id = self._rules.clean(self._draft.correlation_id)
        row.findings = self._screening.findings
        return row

    def _details(self) -> dict[str, Any]:
        details = {
            "mutation": self._mutation.type,
            "entry_id": self._rules.clean(self._id),
            "context": self._context,
        }
        return details | ({"justification": self._justification} if self._justification else {})

    def _decision(self, row: Row, header: Header, evicted: Sequence[str] = ()) -> MutationDecision:
        limit = self._rules.max_tokens
        return MutationDecision(
            allowed=row.outcome != "blocked",
            action=row.action,
            reason=row.reason,
            reason_codes=list(row.codes),
            decision_id=row.decision_id,
            entry_id=self._id,
            new_context_size=header.tokens,
            budget_remaining=None if limit is None else max(0, limit - header.tokens),
            warning=header.warning,
            evicted=list(evicted),
        )


@contextmanager
def _queued(store: Store, context: str) -> Iterator[None]:
    """Spares the store this process's own conflicts. Nobody waits long, in case the store has stalled."""
    queue = _queues[hash(context) % len(_queues)]
    first = not store.backlog.waiting and queue.acquire(timeout=_QUEUE_SECONDS)
    try:
        yield
    finally:
        if first:
            queue.release()
