"""Judges one mutation and applies it, with its evictions and its audit row, in one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import Struct

from tealtiger.actions import Actor, GovernanceAction, Row, Violation, new_id
from tealtiger.checks.context import audit_rows
from tealtiger.checks.context.audit_rows import refusal
from tealtiger.checks.context.mutation import Caller, Draft, EntryFields, Mutation
from tealtiger.checks.context.records import PRIORITIES, Entry, Header, Slot
from tealtiger.checks.context.reports import contexts_of
from tealtiger.checks.context.tables import (
    CONTEXTS,
    ENTRIES,
    SLOTS,
    ContextEditor,
    conversation_context,
    entry_key,
    queue_of,
    standing_contexts,
)
from tealtiger.checks.freezes import frozen_objection
from tealtiger.policies.context import Rules
from tealtiger.store.transaction import Reader, Transaction

_DONE = {"add": "CONTEXT_ENTRY_ADDED", "update": "CONTEXT_ENTRY_UPDATED", "remove": "CONTEXT_ENTRY_REMOVED"}


@dataclass(frozen=True, slots=True)
class MutationDecision:
    """What became of a call to `evaluate_mutation`."""

    allowed: bool
    """Whether the change was made."""
    action: GovernanceAction
    """The verdict. In MONITOR a policy's may be DENY while the mutation is still `allowed`."""
    reason: str
    """Why, in words."""
    reason_codes: list[str]
    """What happened or why it was refused, as reason codes."""
    decision_id: str
    """The id of its audit entry."""
    entry_id: str
    """The id of the context's entry, which is generated if the mutation gave none."""
    new_context_size: int
    """The tokens that the context now holds."""
    budget_remaining: int | None
    """How many more tokens it may hold. None when there is no limit."""
    warning: bool
    """Whether the context has reached `warning_threshold`."""
    evicted: list[str] = field(default_factory=list)
    """The ids of the entries that were removed to make room."""


class Screening(Struct, frozen=True):
    """What the policies say of a mutation's content."""

    entry: EntryFields
    """What may be stored: the fields as given, with any redactions."""
    findings: tuple[str, ...] = ()
    objections: Sequence[Violation] = ()
    refused: bool = False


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

    def step(self, tx: Transaction) -> MutationDecision:
        # The header is read first, so its version vouches for all that is read after it.
        tx.fetch(CONTEXTS, self._context)
        editor = ContextEditor(tx, self._context)
        editor.change(max_tokens=self._rules.max_tokens, warning_threshold=self._rules.warning_threshold)
        if self._callers_total is not None:
            untracked = max(0, self._callers_total - sum(editor.header.tokens_by_priority))
            editor.change(untracked=untracked, borrowed=0)
        old = tx.fetch(ENTRIES, entry_key(self._id, self._context)) if self._mutation.target else None
        if why := self.objections(tx) or self._entry_objections(old):
            return self._refuse(editor, why)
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

    def find_message(self, store: Reader) -> None:
        """An agent's name also reads as its latest conversation, so that one's messages can be named."""
        agent, session = self._actor.agent, self._actor.session
        if self._mutation.type == "add" or self._context != standing_contexts(agent, session)[-1]:
            return
        latest = contexts_of(store, agent, session)[-1]
        if any(entry.content is None for entry in store.read(ENTRIES, [entry_key(self._id, latest)])):
            self._context = latest

    def objections(self, tx: Transaction) -> Sequence[Violation]:
        """Those that hold whatever the context has in it."""
        kind, rules = self._mutation.type, self._rules
        if frozen := frozen_objection(tx, self._actor):
            return [frozen]
        if kind not in rules.mutations.allowed_mutations:
            return [refusal("UNAUTHORIZED_STATE_MUTATION", f"allowed_mutations does not list {kind!r}.")]
        if rules.mutations.require_justification and not self._justification:
            return [refusal("JUSTIFICATION_REQUIRED", "A mutation needs a justification.")]
        if kind == "add" and rules.require_source and self._mutation.entry.source is None:
            return [refusal("SOURCE_REQUIRED", "An entry needs a source.")]
        return self._screening.objections if self._screening.refused else []

    def _entry_objections(self, old: Entry | None) -> list[Violation]:
        kind, source = self._mutation.type, self._mutation.entry.source
        if kind == "add":
            return [refusal("ENTRY_EXISTS", "The context has an entry with this id.")] if old else []
        if old is None:
            return [refusal("ENTRY_NOT_FOUND", "The context has no live entry with this id.", 20)]
        if kind == "update" and source and self._rules.trust_of(source) > old.trust:
            return [refusal("TRUST_ESCALATION", "An update cannot raise an entry's trust.", 90)]
        if kind == "update" and old.content is None and self._resizes:
            return [refusal("ENTRY_READ_ONLY", "A message's text belongs to the agent's history.")]
        return []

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
            editor.keep_conversation(self._actor.labels)
        editor.save()
        clean, code = self._rules.clean, _DONE[self._mutation.type]
        details = self._details() | {"source": clean(entry.source), "tokens": entry.tokens}
        row = audit_rows.change_row(self._actor, code, editor.header, list(map(clean, evicted)), details)
        row.params_hash = entry.content_hash
        if self._screening.objections:
            audit_rows.add_objections(row, self._screening.objections)
        editor.tx.log(self._described(row))
        return self.decision(row, editor.header, evicted)

    def _refuse(self, editor: ContextEditor, why: Sequence[Violation]) -> MutationDecision:
        row = self.refusal_row(why)
        editor.tx.log(row)
        return self.decision(row, editor.header)

    def refusal_row(self, why: Sequence[Violation]) -> Row:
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

    def decision(self, row: Row, header: Header, evicted: Sequence[str] = ()) -> MutationDecision:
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


_PAGE = 16


def choose_victims(editor: ContextEditor, newcomer: Entry, excess: int, strategy: str) -> list[Entry] | None:
    """Entries that free `excess` tokens, or None if the strategy cannot.

    It reads only the front of each queue, so a context's size costs nothing.
    """
    highest = newcomer.priority if strategy == "truncate_lowest_priority" else len(PRIORITIES)
    held = editor.header.tokens_by_priority[: highest + 1]
    if strategy == "deny" or sum(held) < excess:
        return None
    queues = [_queue(editor, priority) for priority, tokens in enumerate(held) if tokens]
    keys = []
    for slot in merge(*queues, key=attrgetter("number")) if strategy == "truncate_oldest" else chain(*queues):
        if slot.tokens and slot.entry_id != newcomer.id:
            keys.append(entry_key(slot.entry_id, editor.name))
            excess -= slot.tokens
            if excess <= 0:
                return editor.tx.store.read(ENTRIES, keys)
    return None


def _queue(editor: ContextEditor, priority: int) -> Iterator[Slot]:
    for key, slot in editor.tx.store.scan(SLOTS, queue_of(editor.name, priority), page_size=_PAGE):
        # After an outage, one commit holds many mutations, and an earlier one may have evicted it.
        if (SLOTS.name, key) not in editor.tx.writes:
            yield slot
