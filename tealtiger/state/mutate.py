"""The step that judges one mutation and applies it, with its evictions and its audit row, in one commit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tealtiger.actions import Actor, GovernanceAction, Violation
from tealtiger.audit.record import Row, new_id
from tealtiger.ledger.backlog import CommitInDoubt
from tealtiger.ledger.control import freeze_of, join_namespace
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.ledger.store import Store, Transaction
from tealtiger.state import trail
from tealtiger.state.config import AGENT_SOURCE, Rules
from tealtiger.state.eviction import choose_victims
from tealtiger.state.exposure import exposure_of
from tealtiger.state.mutation import Caller, Mutation
from tealtiger.state.records import NEVER, PRIORITIES, Entry, Header, Taint, worst
from tealtiger.state.reports import expire_due, iso_time
from tealtiger.state.tables import CONTEXTS, ENTRIES, Book, conversation_context, entry_key
from tealtiger.storage import BackendUnavailable
from tealtiger.tokens import count_tokens

MAX_MODIFICATIONS = 100
_NO_SOURCE = "unknown"
_DONE = {"add": "CONTEXT_ENTRY_ADDED", "update": "CONTEXT_ENTRY_UPDATED", "remove": "CONTEXT_ENTRY_REMOVED"}


@dataclass(frozen=True, slots=True)
class MutationDecision:
    allowed: bool
    action: GovernanceAction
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
        clean: Callable[[str], str],
        mutation: Mutation,
        caller: Caller,
        actor: Actor,
        context: str,
        *,
        witnessed: bool = False,
    ) -> None:
        """`witnessed`: the guard saw all that the author read, so that alone decides an agent's taint."""
        self._witnessed = witnessed
        self._rules, self._clean, self._mutation, self._caller = rules, clean, mutation, caller
        self._actor, self._context = actor, context
        self._id = mutation.target or f"ctx-{new_id()}"
        self._correlation_id = caller.correlation_id or new_id()
        self._justification = clean((mutation.justification or "").strip())
        given = mutation.entry
        uncounted = given.tokens is None and given.content is not None
        self._tokens = count_tokens(given.content or "") if uncounted else given.tokens

    def commit(self, store: Store) -> MutationDecision:
        try:
            expire_due(store)
            return store.transact(self.step)
        except BackendUnavailable as error:
            row = self._refusal_row(trail.UNAVAILABLE)
            if isinstance(error, CommitInDoubt):
                row.reason += " It gave no answer, so the mutation may have applied."
            store.backlog.keep(error, [lambda tx: tx.log(row)], vital=False)
            return self._decision(row, Header(""))

    def step(self, tx: Transaction) -> MutationDecision:
        # The header is read first, so its version vouches for all that is read after it.
        tx.fetch(CONTEXTS, self._context)
        book = self._open(tx)
        before = book.header
        old = tx.fetch(ENTRIES, entry_key(self._id, self._context)) if self._mutation.target else None
        new, victims = None, []
        why = self._objection(tx, old)
        if why is None and self._mutation.type != "remove":
            new = self._updated(tx, old) if old else self._added(book)
            room = self._make_room(book, old, new)
            why, victims = (room, []) if isinstance(room, Violation) else (None, room)
        if why is not None:
            row = self._refusal_row(why)
            tx.log(row)
            return self._decision(row, before)
        for entry in filter(None, (old, *victims)):
            book.drop(entry)
        if new is not None:
            book.put(new)
        return self._save(book, new or old, [victim.id for victim in victims])

    def _refusal_row(self, why: Violation) -> Row:
        row = trail.refusal_row(self._actor, why, self._details())
        row.correlation_id = self._clean(self._correlation_id)
        return row

    def _decision(self, row: Row, header: Header, evicted: list[str] | None = None) -> MutationDecision:
        limit = self._rules.max_tokens
        return MutationDecision(
            allowed=row.action is GovernanceAction.ALLOW,
            action=row.action,
            reason=row.reason,
            reason_codes=list(row.codes),
            decision_id=row.decision_id,
            entry_id=self._id,
            new_context_size=header.tokens,
            budget_remaining=None if limit is None else max(0, limit - header.tokens),
            warning=header.warning,
            evicted=evicted or [],
        )

    def _open(self, tx: Transaction) -> Book:
        book = Book(tx, self._context)
        book.change(max_tokens=self._rules.max_tokens, warning_threshold=self._rules.warning_threshold)
        if (total := self._caller.current_context_tokens) is not None:
            book.change(untracked=max(0, total - sum(book.header.tokens_by_priority)))
        return book

    def _objection(self, tx: Transaction, old: Entry | None) -> Violation | None:
        kind, given, rules = self._mutation.type, self._mutation.entry, self._rules
        if freeze_of(tx, self._actor.agent):
            return trail.frozen(self._actor.agent)
        if kind not in rules.mutations.allowed_mutations:
            return trail.refusal("UNAUTHORIZED_STATE_MUTATION", f"allowed_mutations does not list {kind!r}.")
        if rules.mutations.require_justification and not self._justification:
            return trail.refusal("JUSTIFICATION_REQUIRED", "A mutation needs a justification.")
        if kind == "add":
            if rules.require_source and given.source is None:
                return trail.refusal("SOURCE_REQUIRED", "An entry needs a source.")
            return trail.refusal("ENTRY_EXISTS", "The context has an entry with this id.") if old else None
        if old is None:
            return trail.refusal("ENTRY_NOT_FOUND", "The context has no live entry with this id.", 20)
        if kind == "update" and given.source and rules.trust_of(given.source) > old.trust:
            return trail.refusal("TRUST_ESCALATION", "An update cannot raise an entry's trust.", 90)
        if kind == "update" and old.content is None and self._tokens is not None:
            return trail.refusal("ENTRY_READ_ONLY", "A message's text belongs to the agent's history.")
        return None

    def _added(self, book: Book) -> Entry:
        tx, given = book.tx, self._mutation.entry
        source = given.source or _NO_SOURCE
        entry = Entry(
            id=self._id,
            context=self._context,
            number=book.take_number(),
            source=source,
            trust=self._rules.trust_of(source),
            priority=PRIORITIES.index(given.priority or "medium"),
            tokens=self._tokens or 0,
            added_at=tx.now,
            added_by=self._actor.agent,
            correlation_id=self._correlation_id,
            content_hash=_hash(tx, given.content or ""),
            expires_at=self._rules.expiry(source, tx.now, given.ttl),
            tool=given.tool,
            content=given.content,
        )
        return self._tainted(tx, entry)

    def _updated(self, tx: Transaction, old: Entry) -> Entry:
        given = self._mutation.entry
        source = given.source or old.source
        by_source = self._rules.expiry(source, tx.now) if source != old.source else NEVER
        modification = {
            "modified_at": iso_time(tx.now),
            "modified_by": self._actor.agent,
            "correlation_id": self._correlation_id,
            "fields": given.given,
            "justification": self._justification or None,
            "previous_hash": old.content_hash,
            "previous_source": old.source,
        }
        entry = replace(
            old,
            source=source,
            trust=self._rules.trust_of(source) if given.source else old.trust,
            priority=PRIORITIES.index(given.priority) if given.priority else old.priority,
            tokens=old.tokens if self._tokens is None else self._tokens,
            expires_at=tx.now + given.ttl if given.ttl else min(old.expires_at, by_source),
            tool=given.tool or old.tool,
            modifications=(*old.modifications, modification)[-MAX_MODIFICATIONS:],
        )
        if given.content is not None:
            entry = replace(entry, content=given.content, content_hash=_hash(tx, given.content))
        return self._tainted(tx, entry) if given.source or given.content is not None else entry

    def _tainted(self, tx: Transaction, entry: Entry) -> Entry:
        """What an agent writes may come from what it has read, whatever source it is given."""
        clean = self._clean
        own = Taint(
            entry.trust,
            clean(entry.id),
            clean(entry.source),
            entry.added_by,
            entry.tool and clean(entry.tool),
        )
        labelled = None if self._witnessed and entry.source == AGENT_SOURCE else own
        return replace(entry, taint=worst([labelled, entry.taint, exposure_of(tx, self._actor)]))

    def _make_room(self, book: Book, old: Entry | None, new: Entry) -> list[Entry] | Violation:
        header, limit, max_entries = book.header, self._rules.max_tokens, self._rules.mutations.max_entries
        needed = header.tokens + new.tokens - (old.tokens if old else 0)
        victims: list[Entry] | None = []
        if limit is not None and needed > limit and (old is None or new.tokens > old.tokens):
            victims = choose_victims(book, new, needed - limit, self._rules.on_exceeded)
        if victims is None:
            return trail.too_large(needed, limit)
        if old is None and max_entries is not None and header.entries - len(victims) >= max_entries:
            return trail.too_many(max_entries)
        return victims

    def _save(self, book: Book, entry: Entry | None, evicted: list[str]) -> MutationDecision:
        assert entry is not None
        if self._context == conversation_context(self._actor):
            book.keep_conversation()
        book.save()
        details = self._details() | {"source": self._clean(entry.source), "tokens": entry.tokens}
        code = _DONE[self._mutation.type]
        row = trail.change_row(self._actor, code, book.header, list(map(self._clean, evicted)), details)
        row.correlation_id, row.params_hash = self._clean(self._correlation_id), entry.content_hash
        book.tx.log(row)
        return self._decision(row, book.header, evicted)

    def _details(self) -> dict[str, Any]:
        details = {
            "mutation": self._mutation.type,
            "entry_id": self._clean(self._id),
            "context": self._context,
        }
        return details | ({"justification": self._justification} if self._justification else {})


def _hash(tx: Transaction, content: str) -> str:
    return keyed_hash(join_namespace(tx).secret, content.encode())
