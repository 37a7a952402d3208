"""Notices a store that has lost data, and puts back the freezes, budgets and spend that this process saw.

A loss shows in two ways. The store has forgotten a commit that it acknowledged to this process, or
it holds an older freeze or budget than this process has read.
"""

import logging
from heapq import nsmallest
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Actor
from tealtiger.audit.chain import Writer
from tealtiger.audit.record import event
from tealtiger.forks import new_lock
from tealtiger.ledger.backlog import CommitInDoubt
from tealtiger.ledger.control import (
    AGENTS,
    EVERYONE,
    NAMESPACE,
    NAMESPACE_KEY,
    RESETS,
    TABLE_NAMES,
    AgentState,
    Namespace,
)
from tealtiger.ledger.tables import MISSING, TABLES
from tealtiger.spend.accounts import SPENT, USED
from tealtiger.storage import BackendUnavailable, Batch, Commit

if TYPE_CHECKING:
    from tealtiger.ledger.store import Store, Transaction

Control = TypeVar("Control", Namespace, AgentState)

_REASON = "The store lost data. The freezes, budgets and spend that this process had seen were put back."
_WAIT_SECONDS = 1.0
_CHANGED_TOGETHER = (("freeze_ms", "freeze"), ("budget_ms", "budget"), ("reset_ms",))

logger = logging.getLogger("tealtiger")


class Sighting(Struct, frozen=True, order=True, gc=False):
    """Spend only rises between resets, so of two sightings the greater is the later."""

    reset_ms: int
    spent: int
    now_ms: int


class Recovery:
    def __init__(self, store: "Store") -> None:
        self.restores = 0
        self._lock = new_lock()
        self._store = store
        self._restores_due = 0
        self._last_change = ("nobody", 0)
        """The writer and sequence number of this process's latest commit."""
        self._last_seen_ms = 0
        self._spend: dict[str, Sighting] = {}

    def note(self, batch: Batch, commit: Commit) -> None:
        """Remember what an applied commit showed."""
        if batch.changes_anything:
            self._last_change = (batch.writer, batch.sequence)
        self._last_seen_ms = commit.now_ms
        reset_ms = self._store.cache[NAMESPACE.name, NAMESPACE_KEY][1].reset_ms
        for name, spent in commit.counters.items():
            if name.startswith(SPENT):
                sighting = Sighting(reset_ms, spent, commit.now_ms)
                self._spend[name] = max(sighting, self._spend.get(name, sighting))

    def shrink(self, most: int) -> None:
        spend = self._spend.copy()
        for name in nsmallest(len(spend) - most, spend, key=lambda name: spend[name].now_ms):
            self._spend.pop(name, None)

    def shows_loss(self, tx: "Transaction", conflict: Commit) -> bool:
        """If so, the writer's chain may be gone too. The caller takes a new one, which restores."""
        lost = conflict.forgotten or any(
            is_behind(TABLES[where[0]].load(record)[1], tx.seen.get(where, MISSING)[1])
            for where, record in (conflict.stale or {}).items()
            if where[0] in TABLE_NAMES
        )
        if lost:
            self._plan_restore(tx.chain.restores)
        return lost

    def new_writer(self) -> Writer:
        """The store cannot have forgotten a new writer, so ask it about the last one, and for the time."""
        restores, (writer, sequence) = self.restores, self._last_change
        if not self._store.remembers(writer, sequence) and sequence:
            self._plan_restore(restores)
        if self._restores_due > self.restores:
            self._restore()
        return Writer(self._store.sealer, self._store.mode, self.restores)

    def _plan_restore(self, restores_before: int) -> None:
        """Many threads may notice one loss, some of them after it has been put right."""
        if restores_before == self.restores:
            self._restores_due = restores_before + 1
            self._store.idle_writers.clear()

    def _restore(self) -> None:
        if not self._lock.acquire(timeout=_WAIT_SECONDS):
            raise BackendUnavailable("The store lost data, which is still being put back.")
        try:
            if self._restores_due > self.restores:
                self._store.commit(self._put_back, restoring=True)
                self.restores += 1
                logger.error(_REASON)
        except CommitInDoubt as doubt:
            # Restoring twice is harmless, and the doubt is not about the caller's own batch.
            raise BackendUnavailable(str(doubt)) from None
        finally:
            self._lock.release()

    def _put_back(self, tx: "Transaction") -> None:
        self._put_back_controls(tx)
        self._put_back_spend(tx)
        for table in list(TABLES.values()):
            if table.on_loss:
                for key, _ in self._store.scan(table):
                    table.on_loss(tx, key, self._last_seen_ms)
        tx.replicate = False  # A failover may have left no replica, and a second loss is noticed too.
        tx.log(event("audit", Actor(EVERYONE), "STORE_RESET", _REASON, source="store", risk=90))

    def _put_back_controls(self, tx: "Transaction") -> None:
        for (name, key), (_, seen) in self._store.cache.copy().items():
            if name == NAMESPACE.name or (name == AGENTS.name and is_behind(None, seen)):
                stored = tx.fetch(TABLES[name], key)
                if (merged := _merged(stored, seen)) != stored:
                    tx.put(TABLES[name], key, merged)

    def _put_back_spend(self, tx: "Transaction") -> None:
        spend = self._spend.copy()
        for (name, seen), stored in zip(spend.items(), self._store.backend.counters([*spend]), strict=True):
            account = name.removeprefix(SPENT)
            if stored < seen.spent and (tx.fetch(RESETS, account) or 0) <= seen.reset_ms:
                # The limit stops two processes from both adding what is missing.
                tx.add(name, seen.spent - stored, limit=seen.spent)
                tx.add(USED + account, seen.spent - stored)


def is_behind(stored: Control | None, seen: Control | None) -> bool:
    """Whether a record lacks something that an earlier reading of it had."""
    if seen is None:
        return False
    if isinstance(seen, Namespace) and not (isinstance(stored, Namespace) and stored.secret == seen.secret):
        return True
    return any(_is_older(stored, seen, fields[0]) for fields in _CHANGED_TOGETHER)


def _is_older(stored: Control | None, seen: Control, time_field: str) -> bool:
    return getattr(stored, time_field, 0) < getattr(seen, time_field, 0)


def _merged(stored: Control | None, seen: Control) -> Control:
    """The later freeze and the later budget, so that what an operator did since the loss stands."""
    if stored is None:
        return seen
    newer = [name for fields in _CHANGED_TOGETHER if _is_older(stored, seen, fields[0]) for name in fields]
    return replace(stored, **{name: getattr(seen, name) for name in newer})
