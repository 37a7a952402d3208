"""Notices a store that has lost data, and puts back what this process saw in it.

A loss shows in two ways. The store has forgotten a commit that it acknowledged to this process, or
it holds an older record of a `restored` table than this process has read.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from tealtiger.actions import EVERYONE, Actor, event
from tealtiger.forks import new_lock
from tealtiger.storage import BackendUnavailable, Batch, Commit
from tealtiger.store.backlog import CommitInDoubt
from tealtiger.store.tables import MISSING, NAMESPACE, NAMESPACE_KEY, TABLES, Namespace, Table
from tealtiger.store.transaction import Reader, Step, Transaction

_REASON = "The store lost data. The freezes, budgets and spend that this process had seen were put back."
_WAIT_SECONDS = 1.0

logger = logging.getLogger("tealtiger")


class CounterRestorer(Protocol):
    """Only a counter's owner knows whether a lower value means that something was lost."""

    def note(self, namespace: Namespace, counters: Mapping[str, int]) -> None: ...

    def put_back(self, tx: Transaction) -> None: ...


class Recovery:
    def __init__(
        self, store: Reader, commit: Callable[[Step], None], restorers: Sequence[CounterRestorer]
    ) -> None:
        self._store = store
        self._commit = commit
        self._restorers = restorers
        self._lock = new_lock()
        self._restores = self._restores_due = 0
        self._last_change = ("nobody", 0)
        """The writer and sequence number of this process's latest commit."""
        self._last_seen_ms = 0

    def note(self, tx: Transaction, commit: Commit) -> None:
        """Remember what an applied commit showed."""
        if tx.changes_anything:
            self._last_change = (tx.writer, tx.sequence)
            tx.chain.stored, tx.chain.restores = tx.sequence, self._restores
        self._last_seen_ms = commit.now_ms
        namespace = self._store.last_seen(NAMESPACE, NAMESPACE_KEY)
        assert namespace is not None
        for restorer in self._restorers:
            restorer.note(namespace, commit.counters)

    def shows_loss(self, tx: Transaction, conflict: Commit) -> bool:
        """If so, the writers' chains may be gone too. The caller takes a new one, which restores."""
        lost = conflict.forgotten or any(
            is_behind(table, table.load(record)[1], tx.seen.get(where, MISSING)[1])
            for where, record in (conflict.stale or {}).items()
            if (table := TABLES[where[0]]).restored
        )
        if lost:
            self._plan_restore(tx.chain.restores)
        return lost

    def check_for_loss(self) -> int:
        """For a new writer, which the store cannot have forgotten. Returns the number of restores so far."""
        restores, (writer, sequence) = self._restores, self._last_change
        answer = self._store.backend.commit(Batch(writer, sequence))
        self._store.clock_offset = answer.now_ms - monotonic() * 1000
        if sequence and not answer.repeat:
            self._plan_restore(restores)
        if self._restores_due > self._restores:
            self._restore()
        return self._restores

    def _plan_restore(self, restores_before: int) -> None:
        """Many threads may notice one loss, some of them after it has been put right."""
        if restores_before == self._restores:
            self._restores_due = restores_before + 1

    def _restore(self) -> None:
        if not self._lock.acquire(timeout=_WAIT_SECONDS):
            raise BackendUnavailable("The store lost data, which is still being put back.")
        try:
            if self._restores_due > self._restores:
                self._commit(self._put_back)
                self._restores += 1
                logger.error(_REASON)
        except CommitInDoubt as doubt:
            # Restoring twice is harmless, and the doubt is not about the caller's own batch.
            raise BackendUnavailable(str(doubt)) from None
        finally:
            self._lock.release()

    def _put_back(self, tx: Transaction) -> None:
        for (name, key), (_, seen) in self._store.restorable.copy().items():
            if is_behind(table := TABLES[name], None, seen):
                stored = tx.fetch(table, key)
                if (merged := _merged(table, stored, seen)) != stored:
                    tx.put(table, key, merged)
        for restorer in self._restorers:
            restorer.put_back(tx)
        for table in list(TABLES.values()):
            if table.on_loss:
                for key, _ in self._store.scan(table):
                    table.on_loss(tx, key, self._last_seen_ms)
        tx.replicate = False  # A failover may have left no replica, and a second loss is noticed too.
        tx.log(event("audit", Actor(EVERYONE), "STORE_RESET", _REASON, source="store", risk=90))


def is_behind(table: Table[Any], stored: object, seen: object) -> bool:
    """Whether a record lacks something that an earlier reading of it had."""
    if isinstance(seen, Namespace) and getattr(stored, "secret", None) != seen.secret:
        return True
    return bool(_newer_fields(table, stored, seen))


def _newer_fields(table: Table[Any], stored: object, seen: object) -> list[str]:
    newer = (group for group in table.restored if getattr(stored, group[0], 0) < getattr(seen, group[0], 0))
    return [name for group in newer for name in group]


def _merged(table: Table[Any], stored: Any, seen: Any) -> Any:
    """The later of each group of fields, so that what an operator did since the loss stands."""
    if stored is None:
        return seen
    return replace(stored, **{name: getattr(seen, name) for name in _newer_fields(table, stored, seen)})
