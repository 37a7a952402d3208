"""Reads contexts from a store alone, with no need of the TealState that wrote them."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from operator import add, attrgetter
from typing import Any

from msgspec.structs import replace

from tealtiger.actions import TRUST_LEVELS
from tealtiger.checks.context.records import PRIORITIES, Entry, Header
from tealtiger.checks.context.tables import (
    CONTEXTS,
    ENDED,
    ENTRIES,
    LATEST,
    conversation_of,
    entry_key,
    path_of,
    standing_contexts,
    stored_entries,
)
from tealtiger.store.expiry import sweep_all
from tealtiger.store.store import Store
from tealtiger.store.tables import NEVER
from tealtiger.store.transaction import Reader

_SOON_MS = 5 * 60_000


@dataclass(frozen=True, slots=True)
class ContextBudget:
    """How full a context is."""

    max_tokens: int | None
    """The most tokens that it may hold. None when there is no limit."""
    used_tokens: int
    """The tokens that it holds."""
    remaining_tokens: int | None
    """How many more it may hold. None when there is no limit."""
    utilization_pct: float
    """`used_tokens` as a percentage of `max_tokens`, or 0 when there is no limit."""
    warning: bool
    """Whether it has reached `warning_threshold`."""
    entries: int
    """How many entries it holds."""


@dataclass(frozen=True, slots=True)
class ProvenanceRecord:
    """Where an entry came from. Times are ISO 8601 text, in UTC."""

    entry_id: str
    """The entry's id."""
    source: str
    """Its source, such as `user` or `web_search`."""
    trust_level: str
    """`untrusted`, `unverified`, `verified` or `trusted`."""
    added_at: str
    """When it was added."""
    added_by: str
    """The agent that added it."""
    tool: str | None
    """The tool whose result it is, if any."""
    correlation_id: str
    """The id that ties it to the audit trail."""
    content_hash: str
    """A keyed hash of its text."""
    expires_at: str | None
    """When it expires, or None if it does not."""
    modifications: list[dict[str, Any]]
    """Its last 100 updates, oldest first."""


@dataclass(frozen=True, slots=True)
class ContextEntry:
    """One message, result or added text in a context."""

    id: str
    """Its id, by which a mutation updates or removes it."""
    content: str | None
    """Its text. None for a chat's message, whose text only the agent's history holds."""
    tokens: int
    """Its size in tokens."""
    priority: str
    """`low`, `medium`, `high` or `critical`."""
    provenance: ProvenanceRecord
    """Where it came from."""
    derived_from: str | None
    """The id of a less trusted entry that its writer had read, whose taint it carries. Else None."""


@dataclass(frozen=True, slots=True)
class ContextAudit:
    """What a context holds, by trust."""

    total_entries: int
    """How many entries are live."""
    total_tokens: int
    """Their size in tokens, with any excess that `current_context_tokens` reported."""
    by_trust_level: dict[str, int]
    """How many entries have each level of trust."""
    expiring_soon: int
    """How many entries expire within five minutes."""
    untrusted_entries: list[ProvenanceRecord]
    """Where each `untrusted` entry came from."""


def iso_time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds")


def list_contexts(store: Store) -> dict[str, ContextBudget]:
    """By name. A conversation's is `agent/session/conversation`."""
    sweep_all(store)
    return {name: _budget(header) for name, header in store.scan(CONTEXTS)}


def contexts_of(store: Reader, name: str, session: str) -> list[str]:
    """What a name reads as: its own context and, for an agent, its latest conversation in the session."""
    return [*standing_contexts(name, session), *store.read(LATEST, [path_of(name, session)])]


def context_budget(store: Store, contexts: list[str], **limits: Any) -> ContextBudget:
    """Against the limits of the last writer, unless others are given."""
    sweep_all(store)
    return _budget(replace(_combined(store, contexts), **limits))


def live_entries(store: Store, contexts: list[str]) -> list[ContextEntry]:
    """Oldest first in each context."""
    return [
        ContextEntry(
            entry.id,
            entry.content,
            entry.tokens,
            PRIORITIES[entry.priority],
            _provenance(entry),
            _origin(entry),
        )
        for entry in _live(store, contexts)
    ]


def audit(store: Store, contexts: list[str]) -> ContextAudit:
    entries = _live(store, contexts)
    counts = Counter(entry.trust for entry in entries)
    soon = store.now() + _SOON_MS
    return ContextAudit(
        total_entries=len(entries),
        total_tokens=sum(entry.tokens for entry in entries) + _combined(store, contexts).untracked,
        by_trust_level={TRUST_LEVELS[trust]: counts[trust] for trust in sorted(counts, reverse=True)},
        expiring_soon=sum(entry.expires_at <= soon for entry in entries),
        untrusted_entries=[_provenance(e) for e in entries if TRUST_LEVELS[e.trust] == "untrusted"],
    )


def provenance(store: Store, entry_id: str, contexts: list[str] | None) -> ProvenanceRecord:
    sweep_all(store)
    if contexts is None:
        found = [entry for _, entry in islice(store.scan(ENTRIES, f"{entry_id}\n", page_size=2), 2)]
    else:
        found = store.read(ENTRIES, [entry_key(entry_id, context) for context in contexts])[-1:]
    found = found or [ended.entry for ended in store.read(ENDED, [entry_id])]
    if not found:
        raise KeyError(f"No live entry has the id {entry_id!r}.")
    if len(found) > 1:
        raise ValueError(f"Several contexts have an entry {entry_id!r}. Name one with agent_id.")
    return _provenance(found[0])


def _combined(store: Store, contexts: list[str]) -> Header:
    """The totals of standing contexts and of a conversation after them, with nothing counted twice."""
    total = Header("")
    for place, context in enumerate(contexts):
        for header in store.read(CONTEXTS, [context]):
            total = replace(
                header,
                tokens_by_priority=tuple(map(add, total.tokens_by_priority, header.tokens_by_priority)),
                entries_by_trust=tuple(map(add, total.entries_by_trust, header.entries_by_trust)),
                untracked=total.untracked + header.untracked - (header.borrowed if place else 0),
            )
    return total


def _live(store: Store, contexts: list[str]) -> list[Entry]:
    sweep_all(store)
    return [
        entry for name in contexts for entry in sorted(stored_entries(store, name), key=attrgetter("number"))
    ]


def _budget(header: Header) -> ContextBudget:
    limit, used = header.max_tokens, header.tokens
    return ContextBudget(
        max_tokens=limit,
        used_tokens=used,
        remaining_tokens=None if limit is None else max(0, limit - used),
        utilization_pct=0.0 if limit is None else round(100 * used / limit, 1),
        warning=header.warning,
        entries=header.entries,
    )


def _origin(entry: Entry) -> str | None:
    inherited = entry.taint is not None and entry.taint.entry_id != entry.id
    return entry.taint.entry_id if entry.taint and inherited else None


def _provenance(entry: Entry) -> ProvenanceRecord:
    return ProvenanceRecord(
        entry_id=entry.id,
        source=entry.source,
        trust_level=TRUST_LEVELS[entry.trust],
        added_at=iso_time(entry.added_at),
        added_by=entry.added_by,
        tool=entry.tool,
        correlation_id=entry.correlation_id or conversation_of(entry.context),
        content_hash=entry.content_hash,
        expires_at=None if entry.expires_at == NEVER else iso_time(entry.expires_at),
        modifications=list(entry.modifications),
    )
