"""Optimistic transactions on a backend.

A step reads cached records and asks for changes. The commit checks every version that the step
read, so the usual transaction is one round trip and is never stale. On a conflict it runs again.
"""

import os
import random
import time
import weakref
from collections.abc import Callable, Iterator
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

import msgspec

from tealtiger.actions import GovernanceMode
from tealtiger.audit.chain import Sealer, Writer
from tealtiger.audit.record import HASH_LENGTH, Row
from tealtiger.ledger import control
from tealtiger.ledger.backlog import Backlog, CommitInDoubt
from tealtiger.ledger.recovery import Recovery, is_behind
from tealtiger.ledger.tables import MISSING, REMINDERS, TABLES, Reminder, Table, Versioned, timed_key
from tealtiger.storage import Backend, BackendUnavailable, Batch, Commit, Key

T = TypeVar("T")

_CONTENTION_SECONDS = 4.0
_MAX_CACHED = 50_000
_encode = msgspec.json.Encoder().encode


class Transaction(Batch, kw_only=True, gc=False):
    """A batch under construction. A step may run more than once, so it must change nothing else."""

    store: "Store"
    chain: Writer
    now: int
    """The store's clock, in ms."""
    refused: dict[str, int]
    """The counters that came back with this step's earlier conflicts."""
    seen: dict[Key, Versioned] = {}
    """What the step has read from the cache, which other threads may change meanwhile."""
    known: dict[Key, Versioned] = {}
    """What the step has fetched or written."""
    patience: float = _CONTENTION_SECONDS
    """For how many seconds the step runs again while other writers get in first."""

    def get(self, table: Table[T], key: str) -> T | None:
        """The cached value. It may be wrong, in which case the step runs again."""
        where = (table.name, key)
        versioned = self.known.get(where) or self.seen.get(where)
        if versioned is None:
            versioned = self.seen[where] = self.store.cache.get(where, MISSING)
            self.expect[where] = versioned[0]
        value: T | None = versioned[1]
        return value

    def fetch(self, table: Table[T], key: str) -> T | None:
        """The stored value, at the cost of a read."""
        where = (table.name, key)
        if where not in self.known:
            self.known[where] = table.load(self.store.backend.get([where])[0])
            self.expect.setdefault(where, self.known[where][0])
        return self.get(table, key)

    def put(self, table: Table[T], key: str, value: T) -> None:
        self.writes[table.name, key] = _encode(value)
        self.known[table.name, key] = (self.version, value)

    def delete(self, table: Table[Any], key: str) -> None:
        self.writes[table.name, key] = None
        self.known[table.name, key] = MISSING

    def expire(self, table: Table[Any], key: str, due_ms: int) -> None:
        """Have a record deleted once its `expires_at` has passed. Once per record is enough."""
        self.put(REMINDERS, timed_key(due_ms, f"{table.name}/{key}"), Reminder(table.name, key))

    def cancel_expiry(self, table: Table[Any], key: str, due_ms: int) -> None:
        self.delete(REMINDERS, timed_key(due_ms, f"{table.name}/{key}"))

    def add(self, counter: str, amount: int, limit: int | None = None) -> None:
        self.adds[counter] = self.adds.get(counter, 0) + amount
        if limit is not None:
            self.limits[counter] = min(limit, self.limits.get(counter, limit))

    def log(self, row: Row) -> None:
        row.timestamp_ms = row.timestamp_ms or self.now
        self.entries.append(self.chain.line(row, self.entries))


class Store:
    def __init__(self, backend: Backend, mode: GovernanceMode, audit_key: str | None = None) -> None:
        self.backend = backend
        self.mode = mode
        self.sealer = Sealer(audit_key)
        self.cache: dict[Key, Versioned] = {}
        self.counters: dict[str, int] = {}
        """The last value seen of each counter."""
        self.clock_offset = time.time() * 1000 - monotonic() * 1000
        self._can_lose_data = not backend.in_process
        self._recovery = Recovery(self)
        self._start_afresh()
        _STORES.add(self)

    def _start_afresh(self) -> None:
        """A forked child must not continue its parent's chains, nor write its backlog a second time."""
        self.idle_writers: list[Writer] = []
        self.backlog = Backlog(self)

    def now(self) -> int:
        """The store's clock in ms, carried forward from its last answer."""
        return int(monotonic() * 1000 + self.clock_offset)

    def remembers(self, writer: str, sequence: int) -> bool:
        """Whether the store still has a writer's commit. The answer also sets the clock."""
        answer = self.backend.commit(Batch(writer, sequence))
        self.clock_offset = answer.now_ms - monotonic() * 1000
        return answer.repeat

    def transact(self, step: Callable[[Transaction], T]) -> T:
        if self.backlog.waiting:
            self.backlog.catch_up()
        return self.commit(step)

    def sync(self) -> None:
        """Read the store's clock, and notice any loss of data."""
        self.transact(lambda _: None)

    def offline_view(self) -> Transaction:
        """For reading the last records seen. It is never committed."""
        return Transaction("", 0, store=self, chain=self._new_writer(), now=self.now(), refused={})

    def eventually(self, step: Callable[[Transaction], object]) -> None:
        """Commit a step exactly once: now, or when the store is back."""
        try:
            self.transact(step)
        except BackendUnavailable as error:
            self.backlog.keep(error, [step], if_applied=())

    def commit(self, step: Callable[[Transaction], T], *, restoring: bool = False) -> T:
        """Like `transact`, but ahead of the backlog."""
        writer = self._new_writer() if restoring else self._idle_writer()
        refused: dict[str, int] = {}
        first_conflict = 0.0
        while True:
            writer.sequence += 1
            tx = Transaction(
                writer.id,
                writer.sequence,
                after=writer.stored,
                store=self,
                chain=writer,
                now=self.now(),
                refused=refused,
            )
            try:
                if not restoring:
                    control.join_namespace(tx)
                result = step(tx)
            except BaseException:
                self.idle_writers.append(writer)
                raise
            commit = self._send(tx, writer)
            if commit.applied:
                self._cache_changes(tx)
                if self._can_lose_data:
                    self._recovery.note(tx, commit)
                return result
            if self._can_lose_data and not restoring and self._recovery.shows_loss(tx, commit):
                writer = self._recovery.new_writer()
            else:
                self._refresh(commit)
                refused.update(commit.counters)
            first_conflict = _back_off(first_conflict, tx.patience)

    def log_if(self, checks: Batch, row: Row) -> bool:
        """Log one row, provided that the expectations and limits of an earlier batch still hold."""
        # A store that has gone back in time would accept versions that this process knows to be old.
        if self._can_lose_data and not self._is_current(checks.expect):
            return False
        writer = self._idle_writer()
        writer.sequence += 1
        lines = [writer.line(row)]
        batch = Batch(
            writer.id,
            writer.sequence,
            checks.expect,
            checks.writes,
            checks.adds,
            checks.limits,
            lines,
            writer.stored,
        )
        commit = self._send(batch, writer)
        if not commit.applied:
            self.idle_writers.append(writer)
        elif self._can_lose_data:
            self._recovery.note(batch, commit)
        return commit.applied

    def _is_current(self, versions: dict[Key, str]) -> bool:
        return versions == {where: self.cache.get(where, MISSING)[0] for where in versions}

    def _new_writer(self) -> Writer:
        return Writer(self.sealer, self.mode)

    def _idle_writer(self) -> Writer:
        try:
            return self.idle_writers.pop()
        except IndexError:
            pass
        return self._recovery.new_writer() if self._can_lose_data else self._new_writer()

    def _send(self, batch: Batch, writer: Writer) -> Commit:
        """If the batch applies, its writer moves on and is idle again."""
        try:
            commit = self.backend.commit(batch)
        except BackendUnavailable as error:
            raise CommitInDoubt(str(error), batch) from None
        self.clock_offset = commit.now_ms - monotonic() * 1000
        if commit.applied:
            if lines := batch.entries:
                writer.entries += len(lines)
                writer.head = lines[-1][:HASH_LENGTH]
                writer.position = commit.position
            if self._can_lose_data and batch.changes_anything:
                writer.stored, writer.restores = batch.sequence, self._recovery.restores
            self.idle_writers.append(writer)
            self.counters |= commit.counters
        return commit

    def _cache_changes(self, tx: Transaction) -> None:
        for where, versioned in tx.known.items():
            if versioned is MISSING:
                self.cache.pop(where, None)
            elif TABLES[where[0]].cached:
                self.cache[where] = versioned

    def _refresh(self, commit: Commit) -> None:
        self.counters.update(commit.counters)
        for where, record in (commit.stale or {}).items():
            table = TABLES[where[0]]
            if table.cached:
                versioned, seen = table.load(record), self.cache.get(where, MISSING)[1]
                # A freeze or a budget leaves the cache only for a later one, since a restore reads it there.
                if not (table.name in control.TABLE_NAMES and is_behind(versioned[1], seen)):
                    self.cache[where] = versioned

    def scan(self, table: Table[T], page_size: int = 200) -> Iterator[tuple[str, T]]:
        after = ""
        while page := self.backend.scan(table.name, after, page_size):
            for after, record in page:
                yield after, table.decode(record.value)

    def shrink_cache(self) -> None:
        """Forget the oldest of what is cached, but never a freeze or a budget."""
        for where in islice(list(self.cache), max(0, len(self.cache) - _MAX_CACHED)):
            if where[0] not in control.TABLE_NAMES:
                self.cache.pop(where, None)
        for name in islice(list(self.counters), max(0, len(self.counters) - _MAX_CACHED)):
            self.counters.pop(name, None)
        self._recovery.shrink(_MAX_CACHED)


def _back_off(first_conflict: float, patience: float) -> float:
    """The first retry is at once, since a stale cache is the usual cause. Later ones are spread out."""
    now = monotonic()
    if not first_conflict:
        return now
    if now - first_conflict > patience:
        raise BackendUnavailable("Other writers kept changing the same records.")
    time.sleep(random.uniform(0, min(now - first_conflict, 0.005)))
    return first_conflict


_STORES: weakref.WeakSet[Store] = weakref.WeakSet()


def _after_fork() -> None:
    for store in _STORES:
        store._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
