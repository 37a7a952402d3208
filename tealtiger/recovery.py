"""Notices a store that has lost data, and puts back the freezes, budgets and spend that this process saw."""

import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tealtiger.accounts import SPENT, USED
from tealtiger.actions import Actor
from tealtiger.audit.record import event
from tealtiger.backlog import CommitInDoubt
from tealtiger.control import EVERYONE, TABLE_NAMES, AgentState, Namespace
from tealtiger.storage import BackendUnavailable, Batch, Commit, Key, Record
from tealtiger.tables import MISSING, TABLES

if TYPE_CHECKING:
    from tealtiger.store import Store, Transaction

_REASON = "The store lost data. The freezes, budgets and spend that this process had seen were put back."

logger = logging.getLogger("tealtiger")


class Recovery:
    def __init__(self, store: "Store") -> None:
        self._store = store
        self._lock = threading.Lock()

    def restore_if_lost(self, tx: "Transaction", conflict: Commit) -> bool:
        """True when the conflict showed a loss. The writer's chain may be gone with it."""
        stale = {where: record for where, record in (conflict.stale or {}).items() if where[0] in TABLE_NAMES}
        if not any(self._went_back(where, record) for where, record in stale.items()):
            return False
        with self._lock:
            # What looked older may only have been overtaken by another thread's write or restore.
            current = self._store.backend.get(list(stale))
            if any(map(self._went_back, stale, current)) and self._unchanged_since(tx, stale):
                self._restore()
        return True

    def restore_after_rollback(self, applied: Batch) -> None:
        """The log was shorter than this writer left it, so the store is back at an older state."""
        for name, amount in applied.adds.items():
            if name in self._store.counters:
                self._store.counters[name] += amount
        # The commit has applied, so its caller must not hear of a failure here.
        with self._lock, suppress(BackendUnavailable):
            self._restore()

    def _unchanged_since(self, tx: "Transaction", stale: dict[Key, Record | None]) -> bool:
        return all(self._store.cache.get(where, MISSING)[0] == tx.expect[where] for where in stale)

    def _went_back(self, where: Key, record: Record | None) -> bool:
        seen: Namespace | AgentState | None = self._store.cache.get(where, MISSING)[1]
        if seen is None:
            return False
        stored = TABLES[where[0]].load(record)[1]
        if stored is None or stored.changed_ms < seen.changed_ms:
            return True
        return isinstance(seen, Namespace) and seen.secret != stored.secret

    def _restore(self) -> None:
        logger.error(_REASON)
        self._store.idle_writers.clear()
        try:
            self._store.commit(self._put_back, recovering=True)
        except CommitInDoubt as doubt:
            # Restoring twice is harmless, and the doubt is not about the caller's own batch.
            raise BackendUnavailable(str(doubt)) from None

    def _put_back(self, tx: "Transaction") -> None:
        for (name, key), (_, seen) in list(self._store.cache.items()):
            if name in TABLE_NAMES and seen is not None:
                stored = tx.fetch(TABLES[name], key)
                if stored is None or stored.changed_ms < seen.changed_ms:
                    in_use = {"secret": stored.secret} if isinstance(stored, Namespace) else {}
                    tx.put(TABLES[name], key, replace(seen, **in_use))
        spend = {name: seen for name, seen in list(self._store.counters.items()) if name.startswith(SPENT)}
        for (name, seen), stored in zip(
            spend.items(), self._store.backend.counters(list(spend)), strict=True
        ):
            if stored < seen:
                # The limit stops two processes from both adding what is missing.
                tx.add(name, seen - stored, limit=seen)
                tx.add(USED + name.removeprefix(SPENT), seen - stored)
        tx.replicate = True
        tx.log(event("audit", Actor(EVERYONE), "STORE_RESET", _REASON, source="store", risk=90))
