"""Commits transactions: again after a conflict, later after an outage, and once lost data is restored."""

import random
import threading
import time
from _thread import LockType
from collections.abc import Callable, Iterator
from contextvars import copy_context
from copy import copy
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tealtiger.actions import HASH_LENGTH, GovernanceMode
from tealtiger.forks import ForkAware
from tealtiger.storage import Backend, BackendUnavailable, Commit, Key
from tealtiger.store.backlog import Backlog, Contended
from tealtiger.store.chain import Writer
from tealtiger.store.jobs import Job, Write
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.recovery import CounterRestorer, Recovery
from tealtiger.store.tables import FORMAT_VERSION, NAMESPACE, NAMESPACE_KEY, TABLES, is_behind
from tealtiger.store.transaction import Reader, Step, Transaction
from tealtiger.store.writers import RENEWAL_MS, CommitInDoubt, renew_lease

T = TypeVar("T")

_CONTENTION_SECONDS = 60.0
_QUEUE_SECONDS = 0.25


class _Unreachable:
    """Stands for the backend during an outage, so that no read waits for it."""

    def __getattr__(self, name: str) -> Any:
        raise BackendUnavailable("The store is unavailable.")


class Store(Reader, ForkAware):
    def __init__(
        self,
        backend: Backend,
        mode: GovernanceMode,
        audit_key: str | None = None,
        restorer: CounterRestorer | None = None,
        file: OutageFile | None = None,
    ) -> None:
        super().__init__(backend, audit_key)
        self.mode = mode
        """For entries that name none."""
        self.closed = False
        self.on_written: Callable[[list[bytes]], None] | None = None
        """Told of the entries of each commit that applies."""
        self._file = file
        restore = partial(self._commit, restoring=True)
        self._recovery = None if backend.in_process else Recovery(self, restore, restorer, file)
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        """A forked child must not continue its parent's chains, nor write its backlog a second time."""
        if in_child:
            self._idle_writers: list[Writer] = []
            self._record_locks: WeakValueDictionary[Key, LockType] = WeakValueDictionary()
            self.backlog = Backlog(self.backend, self._commit, self._file)

    def close(self) -> None:
        self.closed = True
        self.backlog.close()
        self.backend.close()
        if self._recovery and self._file:
            self._recovery.seen.save()
            self._file.close()

    def transactions(self) -> Iterator[Transaction]:
        """Fill in each one. It is then committed, and another follows if it met a conflict."""
        if self.backlog.waiting:
            self.backlog.catch_up()
        return self._until_applied(restoring=False)

    def transact(self, step: Callable[[Transaction], T]) -> T:
        for tx in self.transactions():
            result = step(tx)
        return result

    def sync(self) -> None:
        """Read the store's clock, and notice any loss of data."""
        self.transact(lambda _: None)

    def run(self, job: Job[T]) -> T:
        tx = None
        try:
            job.prepare()
            for tx in self.transactions():
                job.step(tx)
            return job.committed()
        except BackendUnavailable as error:
            return job.in_outage(error)
        except (KeyboardInterrupt, SystemExit):
            job.interrupted(tx)
            raise

    def eventually(self, step: Step) -> None:
        """Commit a step exactly once: now, or when the store is back."""
        self.run(Write(self.backlog, [step]))

    @property
    def restores(self) -> int:
        """How often this process has put back what the store lost."""
        return self._recovery.restores if self._recovery else 0

    def forget_counters(self, names: list[str]) -> None:
        """So that this machine keeps no trace of them."""
        if self._recovery:
            self._recovery.seen.forget(names)

    def offline(self) -> Transaction:
        """For running a step on the last values seen. A read that needs the backend raises."""
        reader = copy(self)
        reader.backend = _Unreachable()
        chain, counters = Writer(self.hasher), self.counters
        tx = Transaction("", 0, store=reader, chain=chain, now=self.now(), mode=self.mode, refused=counters)
        tx.offline = True
        tx.begin()
        return tx

    def _commit(self, step: Step, restoring: bool = False) -> None:
        """Like `transact`, but it does not wait for the backlog. The backlog and a restore use it."""
        if restoring:
            self._idle_writers.clear()
        for tx in self._until_applied(restoring):
            step(tx)

    def _until_applied(self, restoring: bool) -> Iterator[Transaction]:
        writer = Writer(self.hasher) if restoring else self._idle_writer()
        refused: dict[str, int] = {}
        locks: list[LockType] = []
        first_conflict = 0.0
        try:
            while True:
                yield (tx := self._begin(writer, refused, restoring))
                if tx.writes and self._recovery and not locks and self._lock_records(tx, locks):
                    yield (tx := self._begin(writer, refused, restoring))
                    if not tx.writes:
                        _release(locks)
                commit = self._send(tx)
                if commit.applied:
                    return
                if self._recovery and not restoring and self._recovery.needs_new_writer(tx, commit):
                    self._idle_writers.clear()
                    writer = self._idle_writer()
                else:
                    self._refresh(commit)
                    refused.update(commit.counters)
                first_conflict = _back_off(first_conflict)
        except GeneratorExit:  # The caller's step raised, so the writer has sent nothing new.
            self._idle_writers.append(writer)
        finally:
            if locks:
                _release(locks)

    def _begin(self, writer: Writer, refused: dict[str, int], restoring: bool) -> Transaction:
        writer.sequence += 1
        tx = Transaction(
            writer.id,
            writer.sequence,
            after=writer.stored,
            store=self,
            chain=writer,
            now=int(monotonic() * 1000 + self.clock_offset),
            mode=self.mode,
            refused=refused,
        )
        if not restoring:
            tx.begin()
        return tx

    def _lock_records(self, tx: Transaction, locks: list[LockType]) -> bool:
        """Threads that change the same record take turns, since all but one would waste a round trip.

        True if this thread had to wait, so that its step has read old values.
        """
        waited, deadline = False, monotonic() + _QUEUE_SECONDS
        for where in sorted(tx.writes.keys() & tx.expect.keys()):
            lock = self._record_locks.setdefault(where, threading.Lock())
            if not lock.acquire(blocking=False):
                waited = True
                # Nobody waits long, in case the store has stalled the thread ahead.
                if not lock.acquire(timeout=max(0, deadline - monotonic())):
                    break
            locks.append(lock)
        return waited

    def _idle_writer(self) -> Writer:
        try:
            return self._idle_writers.pop()
        except IndexError:
            return Writer(self.hasher, self._recovery.check_for_loss() if self._recovery else 0)

    def _send(self, tx: Transaction) -> Commit:
        """If the batch applies, its changes are cached, and its writer moves on and is idle again."""
        writer = tx.chain
        renews = self._recovery and tx.now > writer.renewed_ms + RENEWAL_MS and tx.changes_anything
        if renews:
            renew_lease(tx)
        # Only a write upgrades a store, so that a look at it locks no older release out.
        if tx.namespace is not None and tx.namespace.format < FORMAT_VERSION and tx.changes_anything:
            namespace = tx.get(NAMESPACE, NAMESPACE_KEY) or tx.namespace
            tx.put(NAMESPACE, NAMESPACE_KEY, namespace.upgraded(self.hasher))
            tx.erase = True
        tx.may_have_applied = True
        try:
            commit = self._round_trip(tx)
        except BackendUnavailable as error:
            raise CommitInDoubt(str(error), tx) from None
        tx.may_have_applied = commit.applied
        for name, value in commit.counters.items():
            if self.counters.get(name) != value:
                self.counters.put(name, value)
        if commit.applied:
            if renews:
                writer.renewed_ms = tx.now
            if lines := tx.entries:
                writer.entries += len(lines)
                writer.head = lines[-1][:HASH_LENGTH]
                writer.position = commit.position
            for where, versioned in tx.changed.items():
                self.remember(where, versioned)
            if self._recovery:
                self._recovery.note(tx, commit)
            self._idle_writers.append(writer)
            if self.on_written is not None and lines:
                _tell_each_caller(self.on_written, tx)
        return commit

    def _refresh(self, conflict: Commit) -> None:
        for where, record in (conflict.stale or {}).items():
            table = TABLES[where[0]]
            if table.cached:
                versioned = table.load(record)
                # What a restore would put back leaves the cache only for something later.
                if not is_behind(table, versioned[1], self.last_seen(table, where[1])):
                    self.remember(where, versioned)


def _tell_each_caller(on_written: Callable[[list[bytes]], None], tx: Transaction) -> None:
    for context, lines in tx.joined or [(copy_context(), tx.entries)]:
        context.run(on_written, lines)


def _release(locks: list[LockType]) -> None:
    while locks:
        locks.pop().release()


def _back_off(first_conflict: float) -> float:
    """The first retry is at once, since a stale cache is the usual cause. Later ones are spread out."""
    now = monotonic()
    if not first_conflict:
        return now
    if now - first_conflict > _CONTENTION_SECONDS:
        raise Contended("Other writers kept changing the same records.")
    time.sleep(random.uniform(0, min(now - first_conflict, 0.005)))
    return first_conflict
