"""Notices a store that has lost data, and puts back what this machine saw in it.

A loss shows in two ways. The store has forgotten a commit that it acknowledged, or it holds an older
record of a `restored` table than has been read from it.
"""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from tealtiger.actions import EVERYONE, Actor, event
from tealtiger.forks import new_lock
from tealtiger.storage import BackendUnavailable, Commit
from tealtiger.store.last_seen import Change, Count, LastSeen, merged
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.tables import MISSING, NAMESPACE, NAMESPACE_KEY, TABLES, is_behind
from tealtiger.store.transaction import Reader, Step, Transaction
from tealtiger.store.writers import REMEMBERED_MS, harmless_twice

_REASON = "The store lost data. The freezes, budgets and spend that this machine had seen were put back."
_WAIT_SECONDS = 1.0
_PAGE = 1000

logger = logging.getLogger("tealtiger")


class CounterRestorer(NamedTuple):
    """Only a counter's owner knows whether a lower value means that something was lost."""

    prefix: str
    put_back: Callable[[Mapping[str, Count], Transaction], None]


class Recovery:
    def __init__(
        self,
        store: Reader,
        commit: Callable[[Step], None],
        restorer: CounterRestorer | None,
        file: OutageFile | None,
    ) -> None:
        self._store = store
        self._commit = commit
        self._restorer = restorer or CounterRestorer("", lambda *_: None)
        self._file = file
        self.seen = LastSeen(store, file, self._restorer.prefix)
        self._lock = new_lock()
        self._restores = self._restores_due = 0
        self._last_seen_ms = self.seen.change.made_ms

    @property
    def restores(self) -> int:
        return self._restores

    def note(self, tx: Transaction, commit: Commit) -> None:
        """Remember what an applied commit showed."""
        if tx.changes_anything:
            tx.chain.stored, tx.chain.restores = tx.sequence, self._restores
            if tx.namespace is None and not tx.entries:  # A restore is half done, and must still look due.
                return
            self.seen.change = Change(commit.now_ms, tx.writer, tx.sequence)
        self._last_seen_ms = commit.now_ms
        namespace = self._store.last_seen(NAMESPACE, NAMESPACE_KEY)
        self.seen.note(namespace.reset_ms if namespace else 0, commit.counters, commit.now_ms)

    def needs_new_writer(self, tx: Transaction, conflict: Commit) -> bool:
        """After a loss, the writers' chains may be gone too. Taking a new writer then restores."""
        is_retired = conflict.now_ms > tx.chain.renewed_ms + REMEMBERED_MS
        lost = (conflict.forgotten and not is_retired) or any(
            is_behind(table, table.load(record)[1], tx.seen.get(where, MISSING)[1])
            for where, record in (conflict.stale or {}).items()
            if (table := TABLES[where[0]]).restored
        )
        if lost:
            self._plan_restore(tx.chain.restores)
        return lost or conflict.forgotten

    def check_for_loss(self) -> int:
        """For a new writer, which the store cannot have forgotten. Returns the number of restores so far."""
        restores, change = self._restores, self.seen.change
        answer = self._store.ask(change.writer, change.sequence)
        if change.sequence and not answer.repeat and answer.now_ms < change.made_ms + REMEMBERED_MS:
            self._plan_restore(restores)
        if self._restores_due > self._restores:
            with harmless_twice():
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
                last_seen_ms, counts = self._last_seen_ms, iter(self.seen.counts().items())
                while page := dict(islice(counts, _PAGE)):
                    self._commit(partial(self._restorer.put_back, page))
                self._commit(partial(self._put_back_records, last_seen_ms))
                self._restores += 1
                self.seen.save()
                hint = f" To start afresh, delete {self._file.path} with the store." if self._file else ""
                logger.error("%s%s", _REASON, hint)
        finally:
            self._lock.release()

    def _put_back_records(self, last_seen_ms: int, tx: Transaction) -> None:
        records = self.seen.records()
        tx.prefetch(list(records))
        for (name, key), seen in records.items():
            stored = tx.get(table := TABLES[name], key)
            if (latest := merged(table, stored, seen)) != stored:
                tx.put(table, key, latest)
        for table in list(TABLES.values()):
            if table.on_loss:
                restored = (key for name, key in records if name == table.name)
                for key in {*restored, *(key for key, _ in self._store.scan(table))}:
                    table.on_loss(tx, key, last_seen_ms)
        tx.replicate = False  # A failover may have left no replica, and a second loss is noticed too.
        tx.log(event("audit", Actor(EVERYONE), "STORE_RESET", _REASON, source="store", risk=90))
