"""The names and tables of contexts, and the changes that keep the tables in step.

A context is named `agent`, `agent/session` or `agent/session/conversation`, unless it is shared.
"""

import json
from collections.abc import Iterator
from hashlib import blake2b
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from msgspec.structs import replace

from tealtiger.actions import Actor, Labels, event
from tealtiger.checks.context.records import IDLE_MS, VERIFIED, Ended, Entry, Exposure, Header, Mark, Slot
from tealtiger.store.tables import NEVER, Table
from tealtiger.store.transaction import Reader, Transaction, forget_by_labels

DEFAULT_SESSION = "default"


def path_of(*names: str) -> str:
    return "/".join(quote(name, safe=" :@") for name in names)


def standing_contexts(agent: str, session: str) -> list[str]:
    """What an agent receives in every conversation of a session. Mutations in it go to the last one."""
    return [agent] if session == DEFAULT_SESSION else [agent, path_of(agent, session)]


def conversation_context(actor: Actor) -> str:
    """One agent's side of one conversation. Its name may come from a client, so its labels count too."""
    path = path_of(actor.agent, actor.session, actor.conversation)
    return f"{path}?{labels_id(actor)}" if actor.labels else path


def labels_id(actor: Actor) -> str:
    return context_id(json.dumps(actor.labels)) if actor.labels else ""


def session_path(conversation: str) -> str:
    """The `agent/session` that a conversation's context belongs to."""
    return conversation.rpartition("/")[0]


def conversation_of(context: str) -> str:
    """The name that `conversation_context` was given."""
    return unquote(context.rpartition("/")[2].partition("?")[0])


def outside_contexts(actor: Actor) -> list[str]:
    """All that an agent receives besides its conversation."""
    names = standing_contexts(actor.agent, actor.session)
    is_another = actor.context not in (*names, conversation_context(actor))
    return [*names, actor.context] if actor.context and is_another else names


def shared_from(actor: Actor) -> str:
    """The correlation id of what a conversation shares, by which it knows what it has already."""
    return f"shared from {actor.session}/{actor.conversation}"


_PAGE = 500


def context_id(name: str) -> str:
    return blake2b(name.encode(), digest_size=10).hexdigest()


def entry_key(entry_id: str, context: str) -> str:
    """The id comes first, so that an entry can be found without its context."""
    return f"{entry_id}\n{context_id(context)}"


def queue_of(context: str, priority: int) -> str:
    return f"{context_id(context)}{priority}"


def _slot_key(entry: Entry) -> str:
    return f"{queue_of(entry.context, entry.priority)}{entry.number:012d}"


def stored_entries(store: Reader, context: str) -> Iterator[Entry]:
    """By priority, then by age. Some may have expired."""
    slots = store.scan(SLOTS, context_id(context))
    while keys := [entry_key(slot.entry_id, context) for _, slot in islice(slots, _PAGE)]:
        yield from store.read(ENTRIES, keys)


class ContextEditor:
    """One context within one transaction. Its totals are written by `save`."""

    def __init__(self, tx: Transaction, name: str) -> None:
        self.tx = tx
        self.name = name
        self.header = tx.get(CONTEXTS, name) or Header(tx.version)

    def change(self, **fields: Any) -> None:
        self.header = replace(self.header, **fields)

    def take_number(self) -> int:
        self.change(next_number=self.header.next_number + 1)
        return self.header.next_number - 1

    def put(self, entry: Entry) -> None:
        key = entry_key(entry.id, self.name)
        self.tx.put(ENTRIES, key, entry)
        self.tx.put(SLOTS, _slot_key(entry), Slot(entry.number, entry.id, entry.tokens))
        if entry.expires_at != NEVER:
            self.tx.expire(ENTRIES, key, entry.expires_at)
        self._count(entry, 1)

    def drop(self, entry: Entry) -> None:
        _delete(self.tx, entry)
        self._count(entry, -1)
        self.keep_provenance(entry)

    def keep_provenance(self, entry: Entry) -> None:
        """Of a message that is no longer live, if taint starts at it."""
        taint = entry.taint
        if entry.content is None and taint and taint.entry_id == entry.id and taint.trust < VERIFIED:
            self.tx.put(ENDED, entry.id, Ended(entry, self.tx.now + IDLE_MS, self.header.labels))
            self.tx.expire(ENDED, entry.id, self.tx.now + IDLE_MS)

    def keep_conversation(self, labels: Labels) -> None:
        """A conversation has no end that we could see, so it is forgotten once it has long been idle."""
        if self.header.expires_at == NEVER:
            self.tx.expire(CONTEXTS, self.name, self.tx.now + IDLE_MS)
        self.change(expires_at=self.tx.now + IDLE_MS, labels=labels or self.header.labels)

    def save(self) -> None:
        self.change(revision=self.tx.version)
        if self.header.entries or self.header.untracked or self.header.expires_at != NEVER:
            self.tx.put(CONTEXTS, self.name, self.header)
        else:
            self.tx.delete(CONTEXTS, self.name)

    def _count(self, entry: Entry, sign: int) -> None:
        tokens, entries = list(self.header.tokens_by_priority), list(self.header.entries_by_trust)
        tokens[entry.priority] += sign * entry.tokens
        entries[entry.effective_trust] += sign
        self.change(tokens_by_priority=tuple(tokens), entries_by_trust=tuple(entries))


def _delete(tx: Transaction, entry: Entry) -> None:
    key = entry_key(entry.id, entry.context)
    tx.delete(ENTRIES, key)
    tx.delete(SLOTS, _slot_key(entry))
    if entry.expires_at != NEVER:
        tx.cancel_expiry(ENTRIES, key, entry.expires_at)
    tx.erase |= entry.content is not None


def _entry_expired(tx: Transaction, key: str, entry: Entry) -> None:
    tx.fetch(CONTEXTS, entry.context)
    editor = ContextEditor(tx, entry.context)
    editor.drop(entry)
    editor.save()
    if entry.expires_at > tx.now:  # It is being forgotten, which has an entry of its own.
        return
    details = {"context": entry.context, "content_hash": entry.content_hash, "tokens": entry.tokens}
    actor, reason = Actor(entry.added_by), "An entry's time ran out."
    tx.log(event("context_change", actor, "CONTEXT_ENTRY_EXPIRED", reason, source="store", metadata=details))


def _conversation_expired(tx: Transaction, name: str, header: Header) -> None:
    for entry in stored_entries(tx.store, name):
        _delete(tx, entry)
    for key, _ in tx.store.scan(SEEN, context_id(name)):
        tx.delete(SEEN, key)
    if tx.fetch(LATEST, session_path(name)) == name:
        tx.delete(LATEST, session_path(name))


CONTEXTS = Table("contexts", Header, on_expiry=_conversation_expired, on_forget=forget_by_labels("contexts"))
ENTRIES = Table(
    "entries", Entry, cached=False, on_expiry=_entry_expired, on_forget=forget_by_labels("entries")
)
SLOTS = Table("slots", Slot, cached=False)
SEEN = Table("seen", dict[int, str], cached=False)
"""The number and hash of each message that a turn brought, so that an evicted one is not taken for new."""
LATEST = Table("latest", str, cached=False)
"""By `agent/session`, the context of the conversation that had the last model request."""
ENDED = Table("ended", Ended, cached=False, on_forget=forget_by_labels("ended"))
EXPOSURES = Table("exposures", Exposure, on_forget=forget_by_labels("exposures"))
MARKS = Table("marks", Mark, cached=False)
