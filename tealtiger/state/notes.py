"""Entries that carry their own text, and the one message in which a model receives them.

They are read on each turn, since no process keeps their text.
"""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.ledger.store import Store, Transaction
from tealtiger.state.intake import FRAMING_TOKENS
from tealtiger.state.records import Entry
from tealtiger.state.tables import (
    ENTRIES,
    conversation_context,
    entry_key,
    read_many,
    shared_from,
    stored_entries,
)
from tealtiger.tokens import count_tokens

_HEADING = "Shared context:"


def shared_with(tx: Transaction, actor: Actor) -> list[Entry]:
    """The live entries of the actor's shared context, oldest first, counted as they are sent."""
    if actor.context is None or actor.context == conversation_context(actor):
        return []
    return [
        replace(entry, tokens=_tokens_sent(entry))
        for entry in sorted(stored_entries(tx.store, actor.context), key=attrgetter("number"))
        if entry.content is not None and entry.expires_at > tx.now and not _in_history(entry, actor)
    ]


def with_text(store: Store, entries: Iterable[Entry]) -> list[Entry]:
    """Those that mutations added, as they are stored."""
    keys = [entry_key(entry.id, entry.context) for entry in entries if entry.content is not None]
    return sorted(read_many(store, ENTRIES, keys), key=attrgetter("number"))


def understated(entries: list[Entry]) -> dict[int, int]:
    """By entry number, how many more tokens each takes to send than it was given."""
    return {entry.number: _tokens_sent(entry) - entry.tokens for entry in entries}


def heading_tokens() -> int:
    return count_tokens(_HEADING) + FRAMING_TOKENS


def message(entries: list[Entry]) -> str | None:
    return "\n".join([_HEADING, *map(_line, entries)]) if entries else None


def _in_history(entry: Entry, actor: Actor) -> bool:
    """An agent has its conversation's messages already, and its own tools' results."""
    from_here = entry.correlation_id == shared_from(actor)
    return from_here and (entry.tool is None or entry.added_by == actor.agent)


def _line(entry: Entry) -> str:
    # Indented, so that an entry's text cannot pass for another entry with a better source.
    return f"[{entry.source}] " + "\n  ".join((entry.content or "").splitlines())


def _tokens_sent(entry: Entry) -> int:
    """A caller may have given too few."""
    return max(entry.tokens, count_tokens(_line(entry)) + 1)
